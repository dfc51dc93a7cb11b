"""The collector where a request of K replies takes one slot, so the endpoint is K times faster."""

from collections.abc import Iterator
from pathlib import Path

from collector import FLAGS, SECONDS, SLOTS, collecting, on_ray
from common import Row, endpoint, rate


def measure(folder: Path) -> Iterator[Row]:
    with endpoint(*FLAGS, "--slot-per-request") as url:
        local = collecting(url, folder, 3000, "collect.concurrency=128")
        yield rate("busy_collector", local, SLOTS / SECONDS / 2)
        yield rate("busy_ray", on_ray(url, folder, 1500, "collect.concurrency=128"), local)
