"""Fuzzes the action parser and the readers, with the checks in tests/test_fuzz.py.

Usage: python benchmarks/fuzz.py shapes EXAMPLES [TEST...]   the tests, on fresh random inputs
       python benchmarks/fuzz.py growth SECONDS              replies that take over linear time
       python benchmarks/fuzz.py bytes TARGET [FLAG...]      guided by coverage; needs atheris

TARGET is reply, message, job, jsonl, recorded, replay, math, spider, acecode, parquet, or assert
(AceCode's unit tests). The flags are libFuzzer's, such as -max_total_time=60. An input that fails
is saved in the current folder; give its path as a flag to run it again.
"""

import json
import random
import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

TESTS = Path(__file__).parents[1] / "tests/test_fuzz.py"
SURROUNDINGS = [
    *[("", "")] * 3,
    *(("[f(a=", ")]"), ('{"f": {"a": ', "}}"), ("f{a:", "}"), ("<f><a>", "</a></f>")),
    *(("```py\n", "\n```"), ("Action: ", "")),
]


def shapes(examples: str, *tests: str) -> None:
    import pytest
    from hypothesis import HealthCheck, settings

    quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    settings.register_profile("long", max_examples=int(examples), **quiet)
    options = ["-q", "--noconftest", "--hypothesis-profile=long", "-k", " or ".join(tests)]
    sys.exit(pytest.main([str(TESTS), *options]))


def growth(seconds: str) -> None:
    """Repeats two random runs of pieces, more often each time, as a model in a loop would."""
    checks, deadline = _checks(), time.process_time() + float(seconds)

    def cost(reply: str) -> float:
        start = time.process_time()
        checks.parse_action(reply, checks.TOOLS)
        checks.parse_action(reply)
        return time.process_time() - start

    tried = 0
    while time.process_time() < deadline:
        tried += 1
        head, tail = random.choice(SURROUNDINGS)
        left, middle, right = (
            "".join(random.choices(checks.PIECES, k=random.randint(0, 3))) for _ in range(3)
        )
        last = 1.0
        for times in 4, 16, 64, 256, 1024, 4096:
            taken = cost(reply := head + left * times + middle + right * times + tail)
            if taken > max(0.01, 10 * last) and cost(reply) > 10 * last:
                print(f"{taken:.2f} s at {times}: {(head, left, middle, right, tail)!a}")
                break
            last = taken
    print(f"{tried:,} patterns")


def guided(target: str, *flags: str) -> None:
    import atheris

    with atheris.instrument_imports(include=["escalate", "tomllib"]):
        seeds, check = _target(target)
        check(seeds[0])
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        words = [*_checks().PIECES, "null", "1e999", "NaN", r"\ud800", r"\u0000", "[]", "{}"]
        escaped = ("".join(f"\\x{b:02x}" for b in word.encode(errors="replace")) for word in words)
        (dictionary := Path(corpus, "words")).write_text("".join(f'"{e}"\n' for e in escaped))
        inputs = [] if any(not flag.startswith("-") for flag in flags) else [corpus]
        atheris.Setup([target, f"-dict={dictionary}", "-timeout=10", *flags, *inputs], check)
        atheris.Fuzz()


def _target(name: str) -> tuple[list[bytes], Callable[[bytes], None]]:
    checks = _checks()

    def reply(data: bytes) -> None:
        checks.check_reply(data.decode(errors="surrogateescape"), len(data) % 2 * checks.TOOLS)

    def message(data: bytes) -> None:
        try:
            value = json.loads(data)
        except (ValueError, RecursionError):
            return
        match value:
            case [dict(body), list(tools)]:
                checks.check_reply(body, tools)

    def job(data: bytes) -> None:
        content, *overrides = data.split(b"--set ")
        checks.check_job(content, [text.decode(errors="surrogateescape") for text in overrides])

    match name:
        case "reply":
            return [text.encode() for text in checks.REPLIES], reply
        case "message":
            return [json.dumps([m, checks.TOOLS]).encode() for m in checks.MESSAGES], message
        case "job":
            return [f"{checks.JOB}--set tasks.limit=4--set eval.budgets=[0.1]".encode()], job
        case "assert":
            seeds = [test.encode() for test in checks.UNIT_TESTS]
            return seeds, lambda data: checks.check_unit_test(data.decode(errors="replace"))
        case "parquet":
            seeds = [checks.as_parquet([row]) for row in checks.ROWS["acecode"]]
            return seeds, partial(checks.check_tasks, "acecode", name="tasks.parquet")
    rows = checks.ROWS[name]
    seeds = [*(checks.as_lines([row]) for row in rows), json.dumps(rows).encode()]
    return seeds, partial(checks.check_tasks, name)


@cache
def _checks() -> Any:
    return SimpleNamespace(**runpy.run_path(str(TESTS)))


if __name__ == "__main__":
    modes: dict[str, Callable[..., None]] = {"shapes": shapes, "growth": growth, "bytes": guided}
    if len(sys.argv) < 3 or sys.argv[1] not in modes:
        sys.exit(__doc__)
    modes[sys.argv[1]](*sys.argv[2:])
