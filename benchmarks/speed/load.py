"""256 clients and 100,000 requests, against upstreams that throttle, hang, cut streams and die."""

import asyncio
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import aiohttp
import psutil
import uvloop
from common import WIDTH, Row, endpoint, write_router
from proxies import proxy_for

from escalate._features.settings import FeatureSettings
from escalate._models.settings import ModelSettings

CLIENTS, REQUESTS, DOWN_SECONDS = 256, 100_000, 3


def measure(folder: Path) -> Iterator[Row]:
    flags = ("--echo", "--faults", 0.04)
    with ExitStack() as stack:
        sides = {name: stack.enter_context(endpoint(*flags)) for name in ("weak", "strong")}
        settings = ModelSettings(model="scripted", url=sides["weak"])
        write_router(folder, settings, FeatureSettings(plugin=True), WIDTH, bias=1)
        timeouts = ("--weak-timeout", 2, "--strong-timeout", 2)
        proxy = stack.enter_context(proxy_for(folder, *sides.values(), *timeouts))
        deaths = {
            REQUESTS * tenths // 10: partial(_kill_and_revive, sides[side], stack)
            for tenths, side in [(3, "strong"), (6, "weak")]
        }
        outcomes, memory = uvloop.run(_drive(proxy.url, psutil.Process(proxy.process.pid), deaths))
        share = round(proxy.metric("share_escalated"), 4)
        yield {"name": "load", "outcomes": outcomes, "share": share, "MiB at each tenth": memory}


async def _drive(
    url: str, proxy: psutil.Process, deaths: dict[int, Callable[[], None]]
) -> tuple[Row, list[int]]:
    outcomes: Counter[str] = Counter()
    memory, numbers = [], iter(range(1, REQUESTS + 1))

    async def client(session: aiohttp.ClientSession) -> None:
        for number in numbers:
            if number % (REQUESTS // 10) == 0:
                memory.append(proxy.memory_info().rss >> 20)
            if number in deaths:
                await asyncio.to_thread(deaths[number])
            said = f"Request {number}" + " and more" * (number * 7919 % 61)
            body = {"messages": [{"role": "user", "content": said}], "stream": number % 2 == 0}
            async with session.post(f"{url}/chat/completions", json=body) as response:
                outcomes[_outcome(response, await response.text(), said)] += 1

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(client(session) for _ in range(CLIENTS)))
    return dict(sorted(outcomes.items())), memory


def _outcome(response: aiohttp.ClientResponse, text: str, said: str) -> str:
    """Anything but a whole reply to this request, or an error in OpenAI's shape, ends the run."""
    streamed = response.content_type == "text/event-stream"
    *events, last = [part.removeprefix("data: ") for part in text.strip().split("\n\n")]
    if last != "[DONE]" and "error" in (body := json.loads(last)):
        assert body["error"].keys() == {"message", "type", "param", "code"}
        return f"error {'in a stream' if streamed else response.status}"
    if streamed:
        assert last == "[DONE]"
        heard = "".join(json.loads(e)["choices"][0]["delta"].get("content", "") for e in events)
    else:
        heard = body["choices"][0]["message"]["content"]
    assert heard == said
    return response.headers["x-escalate-reason"]


def _kill_and_revive(url: str, stack: ExitStack) -> None:
    port = url.rpartition(":")[2].removesuffix("/v1")
    [server] = [child for child in psutil.Process().children() if port in child.cmdline()[2:3]]
    command = server.cmdline()
    server.kill()
    server.wait()
    time.sleep(DOWN_SECONDS)
    revived = subprocess.Popen([sys.executable, *command[1:]], stdout=subprocess.DEVNULL)
    stack.callback(revived.kill)
