"""Steps at which both models answer in words."""

import json

import pytest
import quiz
from fake_server import error, serving


def says(easy, other):
    def reply(body, rng):
        verdict = easy if "easy" in body["messages"][-1]["content"] else other
        return rng.choice([f"Your claim is {verdict}.", f"It has been {verdict}."])

    return reply


def grouping(body, rng):
    question = body["messages"][-1]["content"]
    replies = json.loads(question[question.index("{") : question.rindex("}") + 1])["replies"]
    return f"Here: {[int('approved' in reply) for reply in replies]}"


@pytest.fixture
def claims(project, weak_server, strong_server, tmp_path):
    weak_server.reply, strong_server.reply = (
        says("approved", "approved"),
        says("approved", "denied"),
    )
    tasks = quiz.write_tasks(tmp_path / "tasks.jsonl", 40)
    return lambda command, *more, **ok: project(
        command, "tasks.env=", f"tasks.path={tasks}", "eval.signals=[]", *more, **ok
    )


@pytest.fixture
def judge():
    with serving("referee", grouping) as server:
        server.settings = ["equivalence=judge", "judge.model=referee", f"judge.url={server.url}"]
        yield server


def test_prose_is_counted_as_uncompared_and_proves_nothing(
    claims, project, weak_server, strong_server
):
    for server in weak_server, strong_server:
        server.reply = lambda body, rng, prose=server.reply: (
            "[answer(1)]" if "easy" in body["messages"][-1]["content"] else prose(body, rng)
        )
    output = claims("run")
    assert project.report["uncompared"] == 0.5 and "50% of steps went uncompared" in output
    assert "cannot be told: 50% of steps are prose" in project.report["verdict"]
    assert "went uncompared: both models" in (project.out / "report.html").read_text()


def test_a_judge_tells_approved_from_denied_and_is_asked_once(
    claims, project, judge, strong_server
):
    claims("collect")
    claims("run", *judge.settings)
    report, asked = project.report, len(judge.requests)
    assert (report["labels"]["mean_d"], report["labels"]["mean_g"]) == (0.5, 0)
    assert report["uncompared"] == 0 and "the router beats random" in report["verdict"]
    assert 20 <= asked == report["judge"]["requests"] <= 40 == len(strong_server.requests)
    claims("run", *judge.settings)
    assert len(judge.requests) == asked


def test_the_judge_is_under_the_cap(claims, judge, strong_server):
    for _ in range(2):
        output = claims(
            "run",
            *judge.settings,
            "judge.max_tokens=20",
            "collect.max_strong_tokens=4000",
            ok=False,
        )
    assert "could pass the cap" in output and judge.tokens
    assert (
        judge.tokens + strong_server.tokens
        <= 4000
        < strong_server.tokens / len(strong_server.requests) * 40 + judge.tokens
    )
    assert f"used {judge.tokens + strong_server.tokens:,} tokens" in output


def test_a_judge_that_cannot_be_read_leaves_prose_uncompared(claims, project, judge):
    judge.reply = lambda body, rng: "They are all lovely."
    assert "the judge gave no readable answer" in claims("run", *judge.settings, "tasks.limit=8")
    assert project.report["uncompared"] > 0.8 and project.report["labels"]["mean_d"] == 0


def test_the_strong_model_judges_unless_another_is_named(claims, project, strong_server):
    prose = strong_server.reply
    strong_server.reply = lambda body, rng: (prose if "tools" in body else grouping)(body, rng)
    claims("run", "equivalence=judge", "tasks.limit=8")
    assert (project.report["labels"]["mean_d"], project.report["judge"]["name"]) == (0.5, "large")
    assert "Set that too" in claims("run", "judge.model=large", ok=False)


def test_states_that_ask_the_same_question_lose_no_answer_and_a_refusal_stops_nothing(
    claims, project, judge, tmp_path
):
    rows = [{"id": n, "scenario": n, "messages": quiz.question(2)} for n in range(8)]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    judge.delay, judge.fault = 0.1, lambda body: error(400, "Flagged by moderation.")
    claims("run", *judge.settings)
    assert project.report["uncompared"] == 1
    judge.fault, refused = lambda body: None, len(judge.requests)
    claims("run", *judge.settings)
    assert project.report["judge"]["requests"] == len(judge.requests) - refused == 8
