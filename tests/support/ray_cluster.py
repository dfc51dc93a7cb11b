"""A real Ray cluster on loopback, which reports nothing and probes nothing."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from proxies import free_port, wait_for

QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""The second keeps Ray on loopback, on Linux too. Whatever connects needs these as well."""
QUIET |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}


@contextmanager
def ray_cluster():
    """Gives its address."""
    port = free_port()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks cloud metadata services where it is, even with reports off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block"]
        command += [f"--port={port}", "--num-cpus=0", "--num-gpus=0", f"--temp-dir={home}"]
        command += ["--include-dashboard=false", f"--object-store-memory={2**27}"]
        log = Path(home, "log")
        variables = os.environ | QUIET | {"HOME": home, "PYTHONUNBUFFERED": "1"}
        # It also reports that reports are off. An empty address makes that fail at once.
        variables["RAY_USAGE_STATS_REPORT_URL"] = ""
        with log.open("w") as output:
            options = {"stdout": output, "stderr": output, "start_new_session": True}
            head = subprocess.Popen(command, env=variables, **options)
        try:
            wait_for(lambda: head.poll() is not None or "runtime started" in log.read_text(), 180)
            assert head.poll() is None, log.read_text()
            yield f"127.0.0.1:{port}"
        finally:
            head.terminate()
            with suppress(subprocess.TimeoutExpired):
                head.wait(15)
            with suppress(ProcessLookupError):
                os.killpg(head.pid, signal.SIGKILL)
