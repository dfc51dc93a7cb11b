"""What earlier releases stored still opens whole.

Format 1 is a run of the scripted vault. Format 2 is collect mode on vLLM, with the plugin.
"""

import json
import shutil
from pathlib import Path

import pytest
import vault
from commands import Project, escalate

from escalate import EscalationPolicy
from escalate._router.file import read_router

VAULT, TRAFFIC = (Path(__file__).with_name("released") / f"format-{n}" for n in (1, 2))


def test_a_router_still_decides_the_same():
    policy = EscalationPolicy.load(VAULT / "run", strong=print, features=vault.features)
    stored = json.loads((VAULT / "run/report.json").read_text())
    assert policy.tau == stored["signals"]["corrected"]["points"][0]["tau"]
    for place, reason in ("trap", "escalated"), ("room", "kept"):
        policy.wrap(vault.weak)([{"role": "user", "content": f"{place} v0 6"}], None)
        assert policy.last_decision.reason == reason


def test_a_store_still_resumes_with_its_job_and_buys_no_label_again(tmp_path):
    project = Project(tmp_path, (VAULT / "job.toml").read_text())
    shutil.copytree(VAULT / "run", project.out)
    stored, calls = project.report, vault.calls["strong"]
    project("collect")
    assert vault.calls["strong"] == calls
    project("eval")
    assert project.report["labels"] == pytest.approx(stored["labels"])


def test_collected_traffic_and_its_router_open_without_their_server(tmp_path):
    router, header = read_router(TRAFFIC)
    assert (header.spec.source, header.spec.layer) == ("plugin", "last")
    assert router.inputs == ("prompt", "reply", "text", "logprobs")
    folder = shutil.copytree(TRAFFIC, tmp_path / "run")
    escalate("eval", "--out", folder)  # It refuses a router that is not of these very labels.
    assert json.loads((folder / "report.json").read_text())["labels"]["states"] == 10
