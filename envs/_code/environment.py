"""Programming tasks, scored by their unit tests."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from escalate._chat.messages import Message, Prompt, digest
from escalate._tasks import Environment, Episode, SingleTurn, Task
from escalate.envs._code.calls import calls_of
from escalate.envs._code.problems import Problem, read_problems
from escalate.envs._code.sandbox import Sandbox
from escalate.envs._shared.replies import answer_text, fenced

INSTRUCTION = "Reply with the Python code only, in one code block, with no tests or examples."
MAX_EXAMPLE = 300

_LANGUAGES = ("python", "python3", "py")


class AceCode(Environment):
    single_turn = True
    equivalences = ("effect", "parsed")

    def __init__(
        self,
        path: Path,
        sandbox: Literal["bubblewrap", "none"] = "bubblewrap",
        shown_tests: NonNegativeInt = 0,
        seconds: Annotated[int, Field(gt=0, le=100_000)] = 20,
        memory_mb: Annotated[int, Field(ge=64, le=2**32)] = 1024,
    ) -> None:
        self._sandbox = Sandbox(sandbox, seconds, memory_mb)
        self._problems = read_problems(path)
        self._shown_tests = shown_tests

    def tasks(self) -> list[Task]:
        return [Task(name, digest(problem.question)) for name, problem in self._problems.items()]

    def start(self, task: Task) -> Episode:
        problem = self._problems[task.id]
        calls = calls_of(problem.tests, problem.setup)
        run = partial(self._run, problem, problem.completes or calls.entry)
        content = f"{self._request(problem, calls.example)}\n{INSTRUCTION}"
        return SingleTurn(
            Prompt([{"role": "user", "content": content}]),
            is_correct=lambda reply: run(problem.tests, reply) is not None,
            effect=partial(run, calls.tests),
        )

    def action(self, prompt: Prompt, reply: Message) -> str | None:
        return program_in(reply, "").strip() or None

    def _request(self, problem: Problem, example: str) -> str:
        if problem.completes:
            return f"Complete this function.\n```python\n{problem.question.strip()}\n```"
        if shown := problem.tests[: self._shown_tests]:
            return "\n".join([problem.question, "It should pass these tests:", *shown])
        example = example if len(example) <= MAX_EXAMPLE else f"{example[:MAX_EXAMPLE]}..."
        return problem.question + (f"\nIt will be called like this: {example}" if example else "")

    def _run(
        self, problem: Problem, entry: str, tests: tuple[str, ...], reply: Message
    ) -> str | None:
        if not (program := program_in(reply, entry)).strip():
            return None
        prelude = ""
        if problem.completes:
            # Taken before the tests define `check`, which may be its name too.
            tests = (f"__candidate__ = {entry}", *tests, "check(__candidate__)")
            if program.lstrip("\n")[0].isspace() and not _defines(program, entry):
                program = f"{problem.question}\n{program}"
            else:
                prelude = problem.question
        return self._sandbox.run(prelude, program, entry, (problem.setup, *tests))


def program_in(reply: Message, entry: str) -> str:
    """The last code block that defines `entry`, or else the first, or else the whole reply."""
    text = answer_text(reply)
    blocks = fenced(text, _LANGUAGES) or [text]
    return next((block for block in reversed(blocks) if _defines(block, entry)), blocks[0])


def _defines(code: str, name: str) -> bool:
    pattern = rf"^(?:async def|def|class)[ \t]+{re.escape(name)}\b"
    return re.search(pattern, code, re.MULTILINE) is not None
