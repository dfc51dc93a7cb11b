"""Calls a script's functions in helper processes, under limits, from any thread."""

import json
import os
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from escalate._base.errors import Unavailable, needs_extra

MEMORY = 1024**3
CACHED_CALLS = 50_000

Seconds = Annotated[float, Field(gt=0, le=10**9)]
"""A limit on CPU time that the system's timer can hold."""

_SERVER = Path(__file__).with_name("serve.py")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def require_posix() -> None:
    if os.name != "posix":
        raise Unavailable("This environment needs Linux or macOS. On Windows, use WSL.")


def require(package: str, extra: str) -> None:
    """Check for a package that only helper processes import."""
    with needs_extra(extra):
        if find_spec(package) is None:
            raise ModuleNotFoundError(name=package)


class Workers:
    """`call(name, *arguments)` gives None if it runs out of CPU time or memory. It is cached."""

    def __init__(self, script: Path, seconds: float) -> None:
        require_posix()
        self._command = [sys.executable, "-P", *map(str, (_SERVER, script, seconds, MEMORY))]
        self._slots = threading.BoundedSemaphore(min(usable_cores(), 4))
        # One is started now, so that a broken install shows before anything is bought.
        self._idle = [self._start()]
        weakref.finalize(self, _stop, self._idle)
        self.call = lru_cache(CACHED_CALLS)(self._call)

    def _call(self, name: str, *arguments: object) -> Any:
        with self._slots:
            try:
                worker = self._idle.pop()
            except IndexError:
                worker = self._start()
            line = _exchange(worker, json.dumps([name, *arguments]) + "\n")
            if not line:
                # Anything else, such as the system's memory killer, says nothing of the reply.
                if -worker.returncode in (signal.SIGPROF, signal.SIGSEGV, signal.SIGABRT):
                    return None
                raise Unavailable(
                    f"A helper process was ended from outside (status {worker.returncode}). "
                    "Check that memory is free, and the same command resumes."
                )
            self._idle.append(worker)
        answer = json.loads(line)
        if "fault" in answer:
            raise Unavailable(f"A helper process failed with {answer['fault']}")
        return answer["result"]

    def _start(self) -> subprocess.Popen[str]:
        variables = {key: os.environ[key] for key in os.environ.keys() & {"LD_LIBRARY_PATH"}}
        variables |= {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "0"}
        try:
            # In a session of its own, so that Ctrl-C lets calls in flight finish.
            worker = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=variables,
                text=True,
                start_new_session=True,
            )
        except OSError as error:
            raise Unavailable(f"A helper process could not start: {error}") from error
        said = ""
        while (line := _exchange(worker, "")) != "ready\n":
            if not line:
                raise Unavailable(f"A helper process could not start: {said}")
            said = line.strip()
        return worker


def _exchange(worker: subprocess.Popen[str], request: str) -> str:
    """The worker's next line. If there is none, the worker has ended and been waited for."""
    assert worker.stdin and worker.stdout
    line = ""
    try:
        with suppress(BrokenPipeError):
            worker.stdin.write(request)
            worker.stdin.flush()
        line = worker.stdout.readline()
    finally:
        if not line:
            _stop([worker])
    return line


def _stop(workers: list[subprocess.Popen[str]]) -> None:
    for worker in workers:
        with suppress(BrokenPipeError), worker:
            worker.kill()
