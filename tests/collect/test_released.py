"""What earlier releases stored still opens whole. The runs are of the scripted vault."""

import json
import shutil
from pathlib import Path

import pytest
import vault
from commands import Project

from escalate import EscalationPolicy

RELEASES = sorted(Path(__file__).with_name("released").iterdir())


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_router_still_decides_the_same(release):
    policy = EscalationPolicy.load(release / "run", strong=print, features=vault.features)
    stored = json.loads((release / "run/report.json").read_text())
    assert policy.tau == stored["signals"]["corrected"]["points"][0]["tau"]
    for place, reason in ("trap", "escalated"), ("room", "kept"):
        policy.wrap(vault.weak)([{"role": "user", "content": f"{place} v0 6"}], None)
        assert policy.last_decision.reason == reason


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_store_still_resumes_with_its_job_and_buys_no_label_again(release, tmp_path):
    project = Project(tmp_path, (release / "job.toml").read_text())
    shutil.copytree(release / "run", project.out)
    stored, calls = project.report, vault.calls["strong"]
    project("collect")
    assert vault.calls["strong"] == calls
    project("eval")
    assert project.report["labels"] == pytest.approx(stored["labels"])
