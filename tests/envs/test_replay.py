import json

import pytest
from commands import escalate
from files import read_jsonl_gz


def replay(tmp_path, name, rows, *options, ok=True):
    file = tmp_path / "actions.jsonl"
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    output = escalate("replay", name, file, *options, ok=ok)
    return [json.loads(line) for line in output.splitlines()] if ok else output


def test_webshop_gives_the_original_s_pages_and_rewards(tmp_path, test_data):
    recorded = read_jsonl_gz(test_data / "webshop/ref_episodes.jsonl.gz")
    episodes = [
        (episode["goal_index"], [step for step in episode["steps"] if "raises" not in step])
        for episode in recorded
        if episode["goal_set"] == "synthetic"
    ]
    rows = [{"task": goal, "actions": [s["action"] for s in steps]} for goal, steps in episodes]
    results = replay(tmp_path, "webshop", rows, "--data", test_data / "webshop")
    for (goal, steps), result in zip(episodes, results, strict=True):
        assert result["task"] == goal
        assert result["observations"] == [step["observation"] for step in steps]
        assert result["score"] == pytest.approx(steps[-1]["reward"] if steps else 0)


def test_webshop_reads_each_format(tmp_path, test_data):
    call = {"name": "search_action", "arguments": {"keywords": "red shoes"}}
    replies = [
        "search[red shoes]",
        "Thought: I need shoes.\nAction: search[red shoes]",
        "<think>Shoes.</think><action>search[red shoes]</action>",
        f"<tool_call>{json.dumps(call)}</tool_call>",
    ]
    rows = [{"task": 0, "actions": [reply]} for reply in replies]
    results = replay(tmp_path, "webshop", rows, "--data", test_data / "webshop")
    assert "Page 1" in results[0]["observations"][0] and results == [results[0]] * 4


def test_bfcl_gives_the_official_verdict_on_its_own_result_format(tmp_path, test_data):
    recorded = read_jsonl_gz(test_data / "bfcl/multi_turn.jsonl.gz")[::12]
    recorded = [row for row in recorded if isinstance(row["result"], list)]
    steps = [[step for turn in row["result"] for step in turn] for row in recorded]
    rows = [
        {"task": row["id"], "actions": [s if isinstance(s, str) else json.dumps(s) for s in taken]}
        for row, taken in zip(recorded, steps, strict=True)
    ]
    results = replay(tmp_path, "bfcl", rows)
    assert [result["success"] for result in results] == [row["valid"] for row in recorded]
    assert [len(result["observations"]) for result in results] == list(map(len, steps))


@pytest.mark.parametrize(
    ("name", "row", "words"),
    [
        ("bfcl", {"task": "nope", "actions": []}, 'line 1: bfcl has no task "nope"'),
        ("bfcl", {"task": "multi_turn_base_0", "actions": "ls()"}, "should be a list"),
        ("webshop", {"task": 0, "actions": []}, "--data"),
        ("shop", {}, "Did you mean 'webshop'"),
    ],
)
def test_bad_input(tmp_path, name, row, words):
    assert words in replay(tmp_path, name, [row], ok=False)
