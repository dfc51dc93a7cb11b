"""A helper process: `serve.py SCRIPT SECONDS BYTES` answers calls to the script's functions.

It and the scripts import nothing of Escalate's, so that a killed one is soon replaced.
"""

import json
import os
import resource
import runpy
import signal
import sys
from contextlib import suppress


def main(script: str, seconds: str, memory: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    functions = runpy.run_path(script)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    # macOS refuses this one, and so does any system whose own limit is lower.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (int(memory), int(memory)))
    for stream in 1, 2:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    print("ready", file=answers, flush=True)

    for line in sys.stdin:
        name, *arguments = json.loads(line)
        # Unhandled, the signal ends the process even inside C code. It counts CPU time only.
        signal.setitimer(signal.ITIMER_PROF, float(seconds))
        try:
            answer = {"result": functions[name](*arguments)}
        except (MemoryError, RecursionError):
            answer = {"result": None}
        except Exception as error:
            answer = {"fault": f"{type(error).__name__}: {error}"}
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
