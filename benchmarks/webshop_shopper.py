"""The scripted shopper's success on the original's test goals, 0 to 499, and its prompts' size.

python benchmarks/webshop_shopper.py WebShop/data
"""

import argparse
from pathlib import Path
from statistics import mean

from transformers import AutoTokenizer

from escalate.envs import Task, scripted_shopper
from escalate.envs._webshop.environment import WebShop


def outcome_of(shop, goal, prompts):
    episode = shop.start(Task(str(goal)))
    while prompt := episode.prompt():
        prompts.append("\n".join(message["content"] for message in prompt.messages))
        episode.step({"role": "assistant", "content": scripted_shopper(prompt.messages)})
    return episode.outcome()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    for style in ("full", "compact"):
        shop, prompts = WebShop(path=folder, prompt=style), []
        outcomes = [outcome_of(shop, goal, prompts) for goal in range(500)]
        success, score = mean(o.success for o in outcomes), mean(o.score for o in outcomes)
        print(f"{style}: success {success:.1%}, mean reward {score:.3f}")
        tokens = mean(map(len, tokenizer(prompts, verbose=False).input_ids))
        print(f"  {len(prompts) / len(outcomes):.1f} steps a goal, {tokens:.0f} tokens a prompt")
