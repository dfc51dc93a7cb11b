"""Runs inside the sandbox: sets limits, loads a program, and runs tests on it.

It is handed over as text, and has only the standard library. Imports are few, since every
program pays for them.
"""

import marshal
import os
import random
import resource
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Set
from hashlib import sha256
from itertools import islice
from numbers import Number

MAX_ITEMS = 100_000


def describe(value: object, path: tuple[int, ...] = ()) -> object:
    """The same for values that a test would hold equal, and free of memory addresses."""
    if id(value) in path:
        return "cycle", path.index(id(value))
    if value is None or isinstance(value, str | bytes):
        return value
    if isinstance(value, Number):
        return _number(value)
    path = (*path, id(value))
    if isinstance(value, Mapping):
        return "mapping", sorted(repr(describe(item, path)) for item in value.items())
    if isinstance(value, Set):
        return "set", sorted(repr(describe(item, path)) for item in value)
    for kind in list, tuple, deque, Iterator:
        if isinstance(value, kind):
            return kind.__name__, [describe(item, path) for item in islice(value, MAX_ITEMS)]
    if callable(value):
        return "callable"
    slots = getattr(value, "__slots__", ())
    fields = getattr(value, "__dict__", {name: getattr(value, name, None) for name in slots})
    if type(value).__module__ == "program":
        return type(value).__name__, describe(fields, path)
    return repr(value).partition(" at 0x")[0]


def _number(value: Number) -> str:
    if isinstance(value, int):
        return hex(value)
    number = complex(value)  # type: ignore[call-overload]
    # The last digits depend on the order of a sum, and tests allow for that.
    real, imaginary = (float(f"{part:.10g}") for part in (number.real, number.imag))
    if not imaginary and real.is_integer():
        return hex(int(number.real if number.real.is_integer() else real))
    return repr((real, imaginary))


def confine(limits: dict[str, int], user: int | None) -> None:
    if user is not None:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    for name, limit in limits.items():
        kind = getattr(resource, f"RLIMIT_{name}")
        ceiling = resource.getrlimit(kind)[1]
        limit = limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling)
        resource.setrlimit(kind, (limit, limit))


def run(prelude: str, program: str, entry: str, tests: list[str]) -> str:
    """A digest of all that the tests noted. Raises if the program or a test does."""
    module = sys.modules["program"] = type(sys)("program")
    names, notes = vars(module), sha256()
    random.seed(0)
    exec(prelude, names)  # noqa: S102
    names.pop(entry, None)
    exec(program, names)  # noqa: S102
    if entry and entry not in names:
        raise NameError(entry)
    names["__returned__"] = lambda value: notes.update(f"{describe(value)!a}\n".encode())
    names["__raised__"] = lambda: notes.update(f"raised {type(sys.exception())!a}\n".encode())
    for test in tests:
        random.seed(0)
        exec(test, names)  # noqa: S102
    return notes.hexdigest()[:32]


def main() -> None:
    limits, user, token, *work = marshal.loads(sys.stdin.buffer.read())
    confine(limits, user)
    report, write, leave = os.dup(1), os.write, os._exit
    # A file, so that the limit on file size caps what is printed.
    output = os.open("output", os.O_WRONLY | os.O_CREAT)
    os.unlink("output")  # noqa: PTH108
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    write(report, f"{token} started\n".encode())
    try:
        write(report, f"\n{token} finished {run(*work)}\n".encode())
    finally:
        # The program's threads and exit hooks get no more time.
        leave(0)


if __name__ == "__main__":
    main()
