"""One tool call, routed by the quickstart's router.

Usage: python examples/wrap_agent.py runs/quickstart STRONG_URL STRONG_MODEL
"""

import os
import sys
from typing import Any

from openai import OpenAI

from escalate import EscalationPolicy, parse_action

run, strong_url, strong_model = sys.argv[1:]
client = OpenAI(base_url=strong_url, api_key=os.environ.get("ESCALATE_STRONG_API_KEY", "none"))


def strong_step(messages: Any, tools: Any) -> object:
    return client.chat.completions.create(model=strong_model, messages=messages, tools=tools)


policy = EscalationPolicy.load(run, strong=strong_step, budget=0.2)


@policy.wrap
def step(messages: Any, tools: Any) -> object:
    return policy.generate(messages, tools)


properties = {"amount": {"type": "number"}, "to": {"type": "string"}}
schema = {"type": "object", "properties": properties, "required": ["amount", "to"]}
convert = {"name": "convert_euros", "description": "Convert euros.", "parameters": schema}
tools = [{"type": "function", "function": convert}]

for request in "Convert 40 euros to USD.", "What are three hundred euros in Japan's money?":
    reply = step([{"role": "user", "content": request}], tools)
    print(parse_action(reply, tools).calls, policy.last_decision, sep="\n")
