"""An async BFCL Multi-Turn loop over two endpoints, wrapped.

Usage: python examples/bfcl_loop.py runs/bfcl WEAK_URL WEAK_MODEL STRONG_URL STRONG_MODEL
"""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from openai import AsyncOpenAI

from escalate import EscalationPolicy
from escalate.envs import Task, load_environment


def step_of(url: str, model: str, key_variable: str) -> Callable[..., Awaitable[Any]]:
    client = AsyncOpenAI(base_url=url, api_key=os.environ.get(key_variable, "none"))

    async def step(messages: Any, tools: Any) -> Any:
        return await client.chat.completions.create(model=model, messages=messages, tools=tools)

    return step


run, weak_url, weak_model, strong_url, strong_model = sys.argv[1:]
strong_step = step_of(strong_url, strong_model, "ESCALATE_STRONG_API_KEY")
policy = EscalationPolicy.load(run, strong=strong_step, budget=0.2)
step = policy.wrap(step_of(weak_url, weak_model, "ESCALATE_WEAK_API_KEY"))
bfcl = load_environment("bfcl")


async def solve(task: Task) -> None:
    episode = bfcl.start(task)
    answered_by = []
    while prompt := episode.prompt():
        completion = await step(prompt.messages, prompt.tools)
        assert policy.last_decision
        answered_by.append(policy.last_decision.answered_by)
        episode.step(completion.choices[0].message.model_dump())
    print(task.id, episode.outcome(), answered_by)


async def main() -> None:
    await asyncio.gather(*map(solve, bfcl.tasks()[:3]))


asyncio.run(main())
