"""A tool-calling agent that knows nothing of Escalate. OPENAI_BASE_URL says where its model is.

Usage: python plain_agent.py FIRST_QUESTION NUMBER_OF_QUESTIONS
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from random import Random

from openai import OpenAI

STOCK = {"bolts": 120, "nuts": 0, "washers": 45, "screws": 800, "hinges": 12}
ITEM = {"type": "object", "properties": {"item": {"enum": [*STOCK]}}, "required": ["item"]}
ITEM |= {"additionalProperties": False}
TOOL = {"name": "count_stock", "description": "How many we have of an item.", "parameters": ITEM}
TOOL |= {"strict": True}  # Or a tiny model writes whatever it likes.
QUESTIONS = [
    "Order {number} needs {item}. How many do we have?",
    "Order {number} is for {item}, not {other}. Check its stock.",
    "We counted the {other} for order {number}. Now count the {item}.",
]

client = OpenAI()
model = client.models.list().data[0].id


def answer(number: int) -> str | None:
    luck = Random(number)
    item, other = luck.sample([*STOCK], 2)
    question = luck.choice(QUESTIONS).format(number=number, item=item, other=other)
    messages = [{"role": "user", "content": question}]
    for tool_choice in {"type": "function", "function": {"name": TOOL["name"]}}, "none":
        reply = client.chat.completions.create(
            model=model,
            messages=messages,
            tools=[{"type": "function", "function": TOOL}],
            tool_choice=tool_choice,
            temperature=0.7,
            max_tokens=48,
        )
        messages.append(message := reply.choices[0].message)
        for call in message.tool_calls or ():
            try:
                result = STOCK[json.loads(call.function.arguments)["item"]]
            except (ValueError, KeyError, TypeError):
                result = "no such item"
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})
    return f"{question} {message.content!r}"


first, count = map(int, sys.argv[1:])
with ThreadPoolExecutor(8) as pool:
    print(*pool.map(answer, range(first, first + count)), sep="\n")
