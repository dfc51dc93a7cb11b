"""Starts `escalate serve` as a user would."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import httpx2
import openai
from prometheus_client.parser import text_string_to_metric_families


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return found


@dataclass
class Proxy:
    process: subprocess.Popen
    port: int
    output: object

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def log(self):
        return os.pread(self.output.fileno(), 10**7, 0).decode()

    def client(self, key="the client's key"):
        return openai.OpenAI(base_url=self.url, api_key=key, max_retries=0)

    def get(self, path, **options):
        return httpx2.get(f"http://127.0.0.1:{self.port}{path}", **options)

    def post(self, **options):
        return httpx2.post(f"{self.url}/chat/completions", timeout=60, **options)

    def metric(self, name, headers=None, **labels):
        families = text_string_to_metric_families(self.get("/metrics", headers=headers).text)
        samples = [s for f in families for s in f.samples if s.name == f"escalate_{name}"]
        return sum(s.value for s in samples if labels.items() <= s.labels.items())

    def is_up(self):
        assert self.process.poll() is None, self.log
        try:
            return self.get("/health").is_success
        except httpx2.TransportError:
            return False


@contextmanager
def proxy_for(folder, weak, strong, *flags, **variables):
    port = free_port()
    command = [sys.executable, "-m", "escalate", "serve", folder, "--port", port, *flags]
    command += ["--weak", weak, "--strong", strong] if weak else []
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | variables
    with TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=variables)
        try:
            wait_for((proxy := Proxy(process, port, log)).is_up, 180)
            yield proxy
            assert "Traceback" not in proxy.log, proxy.log
        finally:
            process.kill()
            process.wait()
