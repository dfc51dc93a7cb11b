"""Seconds for a kept step on a real vLLM: plain, with the plugin, and with a pooling server."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import openai
from common import SMALL, Row, duration, episode, server, write_router

import escalate
from escalate._features.settings import FeatureSettings
from escalate._models.settings import ModelSettings
from escalate._vllm import server_flags

EPISODES, STEPS = 6, 6
POOLING = ["--runner", "pooling", "--convert", "embed"]
POOLING += ["--pooler-config", '{"task":"token_embed","use_activation":false}']


def measure(folder: Path) -> Iterator[Row]:
    serve = ["bash", Path(os.environ["ESCALATE_TEST_VLLM"], "serve.sh"), SMALL, "PORT"]
    for package in "escalate", "tenacity":
        (folder / package).symlink_to(Path(find_spec(package).origin).parent)
    with ExitStack() as stack:
        plain, plugin, before_pooling, pooling = (
            stack.enter_context(server([*serve, *flags], {"PYTHONPATH": str(folder)}))
            for flags in ([], server_flags(15), [], POOLING)
        )

        def routed(url: str, features: FeatureSettings) -> openai.OpenAI:
            router = write_router(
                folder / "run", ModelSettings(model=SMALL, url=url), features, 576
            )
            return escalate.OpenAI(router, weak=url, strong=url, features_timeout=60)

        clients = {
            "plain": openai.OpenAI(base_url=plain, api_key="none"),
            "plugin": routed(plugin, FeatureSettings(plugin=True)),
            "pooling": routed(before_pooling, FeatureSettings(url=pooling)),
        }
        seconds = dict.fromkeys(clients, 0.0)
        for number in range(1 + EPISODES):
            for name, client in clients.items():
                spent = _play(client.chat.completions.with_raw_response.create, number)
                seconds[name] += spent / (EPISODES * STEPS) * (number > 0)
    for name in "plugin", "pooling":
        yield duration(f"served_step_{name}", seconds[name], seconds["plain"])


def _play(create: Callable[..., object], number: int) -> float:
    started = time.perf_counter()
    for messages in episode(str(number), STEPS):
        options = {"temperature": 0, "max_tokens": 32, "extra_body": {"ignore_eos": True}}
        reply = create(model=SMALL, messages=messages, **options)
        assert reply.headers.get("x-escalate-reason", "kept") == "kept"
    return time.perf_counter() - started
