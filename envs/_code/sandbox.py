"""Runs one program and its tests in a process of their own, under limits."""

import itertools
import marshal
import os
import re
import secrets
import selectors
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, Literal

from escalate._base.errors import Unavailable
from escalate.envs._code import bubblewrap
from escalate.envs._shared.worker.pool import CACHED_CALLS, require_posix, usable_cores

WALL_FACTOR = 20
"""Programs are held to CPU time. The clock is only for those that sleep, so load fails none."""
START_SECONDS = 120
MAX_THREADS = 32
MAX_FILE_BYTES = 8 * 1024**2
MAX_REPORT_BYTES = 64 * 1024

_slots = threading.BoundedSemaphore(usable_cores())
# Ids that no account has. Each run takes the next, so runs do not share a count of threads.
_SPARE_USERS = range(65000, 65500)
_runs = itertools.count(os.getpid() * 64)


class Sandbox:
    """`run(prelude, program, entry, tests)` gives a digest of what the tests noted, and is cached.

    It gives None unless the program loads, defines `entry`, and lets every test run to its end.
    """

    def __init__(self, kind: Literal["bubblewrap", "none"], seconds: int, memory_mb: int) -> None:
        require_posix()
        self._bwrap = bubblewrap.find() if kind == "bubblewrap" else None
        self._seconds = seconds
        self._harness = Path(__file__).with_name("harness.py").read_text(encoding="utf-8")
        self._limits = {"CPU": seconds, "FSIZE": MAX_FILE_BYTES, "NOFILE": 64, "CORE": 0}
        if sys.platform == "linux":
            self._limits["AS"] = memory_mb * 1024**2
        # Outside a sandbox, it would count all of the user's own processes.
        if self._bwrap:
            self._limits["NPROC"] = MAX_THREADS
        self.run = lru_cache(CACHED_CALLS)(self._run)
        if self.run("", "import json, math, re", "", ()) is None:
            raise Unavailable(
                "Python cannot load its standard library in the sandbox. Raise tasks.memory_mb, "
                f"or make {bubblewrap.library_folder()} readable by every user."
            )

    def _run(self, prelude: str, program: str, entry: str, tests: tuple[str, ...]) -> str | None:
        # The program is not told this, so nothing that it prints passes for a report.
        token = secrets.token_hex(16)
        with _slots, ExitStack() as stack:
            try:
                process = self._start(stack, (token, prelude, program, entry, tests))
            except OSError as error:
                raise self._failure(str(error)) from error
            said = self._listen(process, f"{token} started\n".encode())
        if f"{token} started\n" not in said:
            raise self._failure(said.strip()[-300:] or "it gave no reason")
        finished = re.search(rf"{token} finished (\w+)\n", said)
        return finished[1] if finished else None

    def _start(self, stack: ExitStack, work: tuple[Any, ...]) -> subprocess.Popen[bytes]:
        command = [str(bubblewrap.interpreter()), "-sSBP", "-c", self._harness]
        descriptors, user = [], None
        if self._bwrap:
            if os.geteuid() == 0:
                user = _SPARE_USERS[next(_runs) % len(_SPARE_USERS)]
            descriptors = [_file_of(stack, bubblewrap.call_filter()).fileno()]
            command = bubblewrap.wrapper(self._bwrap, descriptors[0], user is not None) + command
            outside, folder = "/", "/scratch"
        else:
            outside = folder = stack.enter_context(
                tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            )
        variables = {
            "HOME": folder,
            "TMPDIR": folder,
            "PYTHONHASHSEED": "0",
            "PYTHONUTF8": "1",
            # Otherwise each thread reserves 64 MB of the memory limit.
            "MALLOC_ARENA_MAX": "1",
        }
        process = subprocess.Popen(
            command,
            stdin=_file_of(stack, marshal.dumps((self._limits, user, *work))),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=descriptors,
            cwd=outside,
            env=variables,
            start_new_session=True,
        )
        stack.enter_context(process)
        stack.callback(_kill, process)
        return process

    def _listen(self, process: subprocess.Popen[bytes], started: bytes) -> str:
        assert process.stdout
        said, deadline = b"", time.monotonic() + START_SECONDS
        with selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ)
            while len(said) < MAX_REPORT_BYTES and selector.select(deadline - time.monotonic()):
                if not (chunk := os.read(process.stdout.fileno(), MAX_REPORT_BYTES)):
                    break
                if started not in said:
                    deadline = time.monotonic() + self._seconds * WALL_FACTOR
                said += chunk
        return said.decode(errors="replace")

    def _failure(self, reason: str) -> Unavailable:
        if self._bwrap:
            return Unavailable(f"The sandbox did not start: {reason}. {bubblewrap.REMEDY}")
        return Unavailable(f"Python could not be started to run a program: {reason}.")


def _file_of(stack: ExitStack, content: bytes) -> IO[bytes]:
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
