"""The scripted shopper's success on the original's test goals, 0 to 499.

python benchmarks/webshop_shopper.py WebShop/data
"""

import argparse
from pathlib import Path
from statistics import mean

from escalate.envs import Task, scripted_shopper
from escalate.envs._webshop.environment import WebShop


def outcome_of(shop, goal):
    episode = shop.start(Task(str(goal)))
    while prompt := episode.prompt():
        episode.step({"role": "assistant", "content": scripted_shopper(prompt.messages)})
    return episode.outcome()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for style in ("full", "compact"):
        shop = WebShop(path=folder, prompt=style)
        outcomes = [outcome_of(shop, goal) for goal in range(500)]
        success, score = mean(o.success for o in outcomes), mean(o.score for o in outcomes)
        print(f"{style}: success {success:.1%}, mean reward {score:.3f}")
