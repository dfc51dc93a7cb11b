"""A WebShop loop, wrapped. The strong side is the scripted shopper, as in the `webshop` job.

Usage: python examples/webshop_loop.py runs/shop WebShop/data GOAL_INDEX
"""

import sys
from typing import Any

from escalate import EscalationPolicy
from escalate.envs import Task, load_environment, scripted_shopper

run, data, goal = sys.argv[1:]
policy = EscalationPolicy.load(run, strong=scripted_shopper, budget=0.4)


@policy.wrap
def step(messages: Any, tools: Any) -> str:
    return policy.generate(messages, tools)


shop = load_environment("webshop", path=data, prompt="compact", max_steps=8)
episode = shop.start(Task(goal))
while prompt := episode.prompt():
    action = step(prompt.messages, prompt.tools)
    print(action, policy.last_decision, sep="\n  ")
    # The action is carried out here, outside the wrapped step, and so only once.
    episode.step({"role": "assistant", "content": action})
print(episode.outcome())
