"""Scripted models for small MATH, Spider and code tasks, each about one number.

The strong model is always right. The weak one, in other words, is right for even numbers only.
"""

import json
import re

NUMBERS = range(10, 22)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def said(text):
    return {"role": "assistant", "content": text}


def is_correct(environment, task, text):
    episode = environment.start(task)
    episode.step(said(text))
    return episode.outcome().success


def _number(messages):
    return int(re.search(r"number (\d+)", messages[-1]["content"])[1])


def _guess(messages):
    return _number(messages) + _number(messages) % 2


def weak_math(messages, tools):
    return f"It is {_guess(messages) / 2}."


def strong_math(messages, tools):
    return rf"\boxed{{\frac{{{_number(messages)}}}{{2}}}}"


def weak_spider(messages, tools):
    return f"select count(*) from item where id <= {_guess(messages)} - 1"


def strong_spider(messages, tools):
    return f"```sql\nSELECT count(id) FROM item WHERE id < {_number(messages)};\n```"


def weak_acecode(messages, tools):
    return f"def add(x):\n    return {_guess(messages)} + x"


def strong_acecode(messages, tools):
    return f"```python\ndef add(n):\n    return sum([n, {_number(messages)}])\n```"


def features(messages, tools, reply):
    state = [_number(messages) % 2, _number(messages) / 20]
    return state, state
