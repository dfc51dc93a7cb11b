"""A scripted multi-step world, most of which lies behind a door that the weak model never opens.

Four halls lead to the door. Behind it are ten rooms, two of them traps that the weak model fails.
"""

import os
from pathlib import Path
from random import Random

from escalate.envs import Environment, Episode, Outcome, Prompt, Task

PLACES = ("hall", "door", "room", "trap")
calls = {"strong": 0, "fail_after": None}


class Walk(Episode):
    def __init__(self, name):
        inside = ["room"] * 8 + ["trap"] * 2
        Random(name).shuffle(inside)
        self.name, self.path, self.at, self.lost = name, ["hall"] * 4 + ["door", *inside], 0, False

    def prompt(self):
        if self.lost or self.at == len(self.path):
            return None
        return Prompt([{"role": "user", "content": f"{self.path[self.at]} {self.name} {self.at}"}])

    def step(self, reply):
        self.lost = self.effect(reply) == "lost"
        self.at += 1
        return ""

    def effect(self, reply):
        tricky = self.path[self.at] in ("door", "trap")
        return "lost" if tricky and reply["content"] != "[unlock()]" else "onward"

    def outcome(self):
        return Outcome(not self.lost, float(not self.lost))


class Vault(Environment):
    equivalences = ("parsed", "effect")

    def __init__(self, count: int = 60):
        self.count = count

    def tasks(self):
        return [Task(f"v{number}") for number in range(self.count)]

    def start(self, task):
        return Walk(task.id)


class Watched(Vault):
    """Each process that plays an episode leaves its id in the folder `path`."""

    def __init__(self, count: int, path: str):
        self.count, self.folder = count, Path(path)

    def start(self, task):
        (self.folder / f"{os.getpid()}.pid").touch()
        return super().start(task)


def weak(messages, tools):
    return "[walk()]"


def strong(messages, tools):
    if calls["strong"] == calls["fail_after"]:
        raise KeyboardInterrupt
    calls["strong"] += 1
    return "[unlock()]" if messages[-1]["content"].startswith(("door", "trap")) else "[walk()]"


def showy(messages, tools):
    """Says something other than the weak model does at every step, mostly to the same effect."""
    return "[unlock()]"


def features(messages, tools, reply):
    text = messages[-1]["content"]
    noise = Random(text)
    state = [float(text.startswith(place)) for place in PLACES]
    state += [noise.gauss(0, 1) for _ in range(3)]
    return state, state


def always(score, phase):
    return 1.0


def is_tricky(step):
    return step.prompt.messages[-1]["content"].startswith(("door", "trap"))
