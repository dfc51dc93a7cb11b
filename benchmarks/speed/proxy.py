"""What a proxy adds to a kept step, and how many it serves: ours, LiteLLM's and Switchyard's."""

import asyncio
import json
import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import aiohttp
import uvloop
from common import WIDTH, Row, duration, endpoint, episode, note, rate, server, write_router

from escalate._features.settings import FeatureSettings
from escalate._models.settings import ModelSettings

PEERS = Path(os.environ.get("ESCALATE_BENCH_PEERS", ".venv/peers")).resolve() / "bin"
KEY = f"sk-{os.urandom(16).hex()}"
CLIENTS, SECONDS = 32, 15
FIELDS = {"query": {"type": "string", "description": "Words to find."}, "page": {"type": "integer"}}
TOOL = {"description": "Search the shop.", "parameters": {"type": "object", "properties": FIELDS}}
TOOLS = [{"type": "function", "function": {"name": f"tool_{n}", **TOOL}} for n in range(5)]
BODY = json.dumps({"model": "scripted", "messages": episode("one", 6)[-1], "tools": TOOLS})


def measure(folder: Path) -> Iterator[Row]:
    added, served = {}, {}
    with endpoint() as upstream:
        for start in escalate, litellm, switchyard:
            with start(folder, upstream) as url:
                name = start.__name__
                added[name], served[name] = uvloop.run(_drive(url, upstream))
            note(f"{name}: {added[name]:.2f} ms added, {served[name]:.0f} requests a second")
    yield duration("proxy_latency", added["escalate"], added["litellm"])
    yield rate("proxy_throughput", served["escalate"], served["litellm"])


def escalate(folder: Path, upstream: str) -> AbstractContextManager[str]:
    weak = ModelSettings(model="scripted", url=upstream)
    write_router(folder, weak, FeatureSettings(plugin=True), WIDTH)
    command = [sys.executable, "-m", "escalate", "serve", folder, "--port", "PORT"]
    return server(
        [*command, "--weak", upstream, "--strong", upstream], {"ESCALATE_PROXY_API_KEY": KEY}
    )


def litellm(folder: Path, upstream: str) -> AbstractContextManager[str]:
    """As its production checklist says, for one worker with no database."""
    target = {"model": "openai/scripted", "api_base": upstream, "api_key": "none"}
    config = {
        "model_list": [{"model_name": "scripted", "litellm_params": target}],
        "litellm_settings": {"set_verbose": False, "json_logs": True, "request_timeout": 600},
        "router_settings": {"routing_strategy": "simple-shuffle"},
    }
    (file := folder / "litellm.yaml").write_text(json.dumps(config))
    fetched = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
    variables = {f"LITELLM_LOCAL_{name}": "True" for name in fetched.split()}
    variables |= {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR", "LITELLM_MASTER_KEY": KEY}
    command = [PEERS / "litellm", "--config", file, "--host", "127.0.0.1", "--port", "PORT"]
    return server([*command, "--num_workers", 1, "--telemetry", False], variables)


def switchyard(folder: Path, upstream: str) -> AbstractContextManager[str]:
    """Its stage router, which like ours decides at each step without calling a third model."""
    (file := folder / "routes.toml").write_text(f"""
        schema_version = 1
        llm_clients.local = {{ format = "openai_chat", base_url = "{upstream}" }}
        targets.weak = {{ id = "small", llm_client = "local" }}
        targets.strong = {{ id = "large", llm_client = "local" }}
        [routes.scripted]
        id = "scripted"
        type = "stage_router"
        picker = "efficient_first"
        efficient_target = "weak"
        capable_target = "strong"
        confidence_threshold = 0.5
    """)
    code = "import sys, time, switchyard_rust.server as s\n"
    code += "with s.Server(sys.argv[1], int(sys.argv[2])): time.sleep(3600)"
    return server([PEERS / "python", "-c", code, file, "PORT"], {"RUST_LOG": "error"})


async def _drive(url: str, upstream: str) -> tuple[float, float]:
    """Milliseconds added at the median, for one client, and then requests a second for many."""
    headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
    async with aiohttp.ClientSession(headers=headers) as session:

        async def seconds(base: str) -> float:
            started = time.perf_counter()
            async with session.post(f"{base}/chat/completions", data=BODY) as response:
                assert b"ceramic" in (reply := await response.read()), reply
                assert response.headers.get("x-escalate-reason", "kept") == "kept"
            return time.perf_counter() - started

        async def client(until: float) -> int:
            count = 0
            while time.perf_counter() < until:
                count += bool(await seconds(url))
            return count

        pairs = [(await seconds(url), await seconds(upstream)) for _ in range(2200)][200:]
        through, direct = map(statistics.median, zip(*pairs, strict=True))
        started = time.perf_counter()
        counts = await asyncio.gather(*(client(started + SECONDS) for _ in range(CLIENTS)))
        return 1000 * (through - direct), sum(counts) / (time.perf_counter() - started)
