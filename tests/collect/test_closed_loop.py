import csv
from collections import Counter

import numpy as np
import pytest
import vault
from commands import Project, point
from fake_server import error, serving

from escalate import calibrate_budget
from escalate._router.file import read_router
from escalate.collect._eval.step_scores import by_router
from escalate.collect._fit.calibration import roll_out, strong_share
from escalate.collect._job.file import read_job
from escalate.collect._sampling.episodes import play
from escalate.collect._stages.run import open_run

JOB = """
    tasks = { env = "vault:Vault", count = 100 }
    weak = { model = "vault:weak", samples = 2 }
    strong = { model = "vault:strong", samples = 2 }
    features.model = "vault:features"
    collect.concurrency = 1
    split = { validation = 0.3, test = 0.4 }
    fit = { signal = "corrected", penalties = [0.01] }
    eval.budgets = [0.2]
"""
STEPS = "SELECT * FROM steps ORDER BY 1, 2, 3"


@pytest.fixture(autouse=True)
def fresh_counts():
    vault.calls.update(strong=0, fail_after=None)


@pytest.fixture
def small(tmp_path):
    return Project(tmp_path, JOB.replace("100", "12"))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The same job with weak-only collection, and with DAgger."""
    projects = [Project(tmp_path_factory.mktemp("vault"), JOB) for _ in range(2)]
    for phases, project in enumerate(projects, 1):
        project("run", f"collect.phases={phases}")
    return projects


def test_dagger_beats_weak_only_collection_at_the_same_budget(runs):
    weak_only, dagger = (point(project.report, "corrected", 0.2) for project in runs)
    assert dagger["realized"] <= 0.22
    assert dagger["low"] > weak_only["high"] and dagger["success"] > 0.9


def test_closed_loop_calibration_lands_nearer_its_budget_than_open_loop(runs):
    project = runs[0]
    scorer, _ = read_router(project.out)
    open_loop = calibrate_budget(scorer.router.validation_scores, 0.2)
    with open_run(read_job(str(project.job)), vault.Vault(100), project.out) as run:
        score_of = by_router(run, scorer)
        spent = strong_share(roll_out(run, "", run.splits.test, lambda t: score_of(t) > open_loop))
    closed_loop = point(project.report, "corrected", 0.2)["realized"]
    assert abs(closed_loop - 0.2) < 0.05 and abs(spent - 0.2) > 0.2


def test_random_is_rolled_out_at_the_realised_rate(runs):
    report = runs[1].report
    routed, random = (point(report, signal, 0.2) for signal in ("corrected", "random"))
    assert (report["weak"], report["strong"], report["protocol"]) == (0, 1, "closed loop")
    assert random["realized"] == pytest.approx(routed["realized"], abs=0.06)
    assert routed["over_random"]["value"] == pytest.approx(routed["success"] - random["success"])


def test_the_weak_model_acts_alone_first_and_test_tasks_are_never_labelled(runs):
    project = runs[1]
    acted = set(project.query("SELECT phase, side, sample FROM steps"))
    assert acted == {(1, "weak", 0), (2, "weak", 2), (2, "strong", 2)}
    labelled = "SELECT DISTINCT split FROM splits JOIN states ON task = scenario JOIN replies "
    labelled += "ON key = state WHERE side = 'strong' AND sample = 1 ORDER BY 1"
    assert project.query(labelled) == [("train",), ("validation",)]
    # Halls score about 0, which the paper's schedule escalates half of the time.
    halls = project.query("SELECT side FROM steps WHERE phase = 2 AND position < 4")
    assert Counter(halls)[("strong",)] / len(halls) == pytest.approx(0.5, abs=0.1)


def test_running_again_buys_nothing_and_reports_the_same(runs):
    before = runs[1].report
    runs[1]("run")
    assert vault.calls["strong"] == 0 and runs[1].report == before


def test_other_budgets_lie_between_the_calibrated_ones(runs):
    router = read_router(runs[1].out)[0].router
    taus = [router.tau(budget) for budget in np.linspace(0, 1, 21)]
    assert taus == sorted(taus, reverse=True) and taus[-1] == 0
    assert router.tau(0.2) == point(runs[1].report, "corrected", 0.2)["tau"]


def test_collection_resumes_in_the_middle_of_an_episode(small, tmp_path):
    undisturbed = Project(tmp_path / "again", small.job.read_text())
    undisturbed("collect")
    total = vault.calls["strong"]
    vault.calls.update(strong=0, fail_after=total - 12)
    small("collect", ok=False)
    unfinished = "SELECT 1 FROM steps LEFT JOIN episodes e USING (phase, task) WHERE e.task IS NULL"
    assert small.query(unfinished + " AND phase = 2")
    vault.calls["fail_after"] = None
    small("collect")
    assert vault.calls["strong"] == total and small.query(STEPS) == undisturbed.query(STEPS)


def test_an_endpoint_acts_greedily_and_its_faults_do_not_skew_tau(small):
    with serving("large", lambda body, rng: vault.strong(body["messages"], None)) as server:
        strong = ("strong.model=large", f"strong.url={server.url}", "strong.attempts=1")
        small("collect", *strong, "collect.phases=1")
        server.fault = lambda body: error(429, "slow down")
        assert "would skew tau" in small("fit", *strong, "collect.phases=1", ok=False)
    assert server.requests[-1]["temperature"] == 0
    assert not (small.out / "router.safetensors").exists()


def test_the_default_router_and_baselines_get_rollouts_of_their_own(small):
    prices = ("strong.input_price=1000", "weak.input_price=100")
    assert "single-turn" in small("run", "eval.signals=['oracle']", ok=False)
    assert "weak.logprobs" in small("run", "eval.signals=['entropy']", ok=False)
    small("run", "fit.signal=default", "eval.signals=['self_consistency']", *prices)
    report = small.report
    assert list(report["signals"]) == ["default", "corrected", "self_consistency", "random"]
    assert report["signals"]["self_consistency"]["weak_samples"] == 2
    assert read_router(small.out)[0].router.tau(0.2) == point(report, "default", 0.2)["tau"]
    assert 0 < report["weak_cost"] < point(report, "default", 0.2)["cost"] < report["strong_cost"]
    with (small.out / "tables/steps.csv").open() as file:
        steps = list(csv.DictReader(file))
    sent = [step["answered_by"] == "strong" for step in steps]
    assert sent == [float(step["score"]) > float(step["tau"]) for step in steps]
    assert np.mean(sent) == pytest.approx(point(report, "default", 0.2)["realized"])


def test_the_schedule_can_be_swapped(small):
    small("collect", "collect.schedule=vault:always")
    assert small.query("SELECT DISTINCT side FROM steps WHERE phase = 2") == [("strong",)]


def test_comparing_by_effect_later_retraces_the_episodes_for_free(small):
    small("run", "strong.model=vault:showy")
    parsed, steps = small.report["labels"], small.query(STEPS)
    bought = small.query("SELECT count(*) FROM requests")
    small("collect", "strong.model=vault:showy", "equivalence=effect")
    assert (small.query(STEPS), small.query("SELECT count(*) FROM requests")) == (steps, bought)
    small("run", "strong.model=vault:showy", "equivalence=effect")
    assert parsed["mean_d"] == 1 and 0.1 < small.report["labels"]["mean_d"] < 0.3


def test_an_environment_that_cannot_be_copied_says_so(small, monkeypatch):
    monkeypatch.setattr(vault.Vault, "equivalences", ("parsed",))
    assert "cannot be copied" in small("run", "equivalence=effect")
    assert small.report["equivalence"] == "parsed"


def test_an_episode_that_fails_is_a_listed_failure(small):
    small("run", "collect.max_steps=14")
    report = small.report
    failed = [failure for failure in report["failures"] if failure["stage"] == "strong"]
    assert report["strong"] == 0 and len(failed) == report["tasks"] > 0
    assert "collect.max_steps" in failed[0]["error"]
    assert "calibrating corrected" in {failure["stage"] for failure in report["failures"]}


@pytest.mark.parametrize("escalated", [False, True])
def test_no_sample_acts_twice_when_a_state_repeats(small, monkeypatch, escalated):
    monkeypatch.setattr(vault.Walk, "step", lambda self, reply: "")
    job = read_job(str(small.job), ["collect.max_steps=5"])
    with open_run(job, vault.Vault(), small.out) as run:
        task = run.splits.train[0]
        episodes = [play(run, task, attempt, lambda t: t.step(escalated)) for attempt in range(3)]
    steps = [step for episode in episodes for step in episode.steps]
    assert len({step.state for step in steps}) == 1 and len({step.sample for step in steps}) == 15
