import json

import pytest
from quiz import TOOLS, question

from escalate._base.errors import BadInput
from escalate.envs import Prompt, Task, load_environment

ROWS = [json.dumps({"messages": question(n), "tools": TOOLS}) for n in range(2)]
REQUIRES_A_LIST = {"name": "f", "parameters": {"required": [["a"]]}}
CLEAN = "\n".join(ROWS) + "\n"


def read(tmp_path, content):
    path = tmp_path / "tasks.jsonl"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    environment = load_environment("jsonl", path=path)
    return {task: environment.start(task).prompt() for task in environment.tasks()}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        "\n" + CLEAN.replace("\n", "  \n\t\n"),
        "\n".join(reversed(ROWS)),
        CLEAN.replace('"messages"', '"Messages"').replace('"user"', '"User"'),
        CLEAN.replace('"role"', '"Role"').replace('"content"', '"Content"'),
        CLEAN.replace(json.dumps(TOOLS), json.dumps([TOOLS[0]["function"]])),
        CLEAN.replace('{"messages"', '{"source": "logs", "id": null, "messages"'),
        json.dumps([json.loads(row) for row in ROWS], indent=2),
    ],
    ids=range(10),
)
def test_a_file_as_users_save_it_gives_the_same_tasks(tmp_path, saved):
    clean = read(tmp_path, CLEAN)
    assert list(clean.values()) == [Prompt(question(n), TOOLS) for n in range(2)]
    assert read(tmp_path, saved) == clean


def test_a_repeated_prompt_is_one_scenario(tmp_path):
    first, second, third = read(tmp_path, CLEAN + ROWS[0])
    assert first.scenario == third.scenario != second.scenario and first.id != third.id


def test_labels_as_pandas_and_macos_save_them(tmp_path):
    labels = [{"id": 1.0, "scenario": "caf\u00e9"}, {"id": 2, "scenario": "cafe\u0301"}]
    saved = "\n".join(json.dumps(label | {"messages": question(0)}) for label in labels)
    assert list(read(tmp_path, saved)) == [Task("1", "café"), Task("2", "café")]


def test_a_unicode_line_separator_is_text(tmp_path):
    [prompt] = read(tmp_path, ROWS[0].replace("easy 0", "a\u2028b")).values()
    assert prompt.messages[0]["content"] == "a\u2028b"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (ROWS[0][:-1], "not valid JSON"),
        (f"[{ROWS[0]}]", "no array"),
        ('{"prompt": "Hi"}', "`messages` should be a list"),
        (ROWS[0].replace('"tools"', '"tool"'), "Did you mean 'tools'"),
        (ROWS[0].replace('"tools"', '"functions"'), "Did you mean 'tools'"),
        (ROWS[0].replace('"user"', '"human"'), "needs a `role`"),
        (ROWS[0].replace('"user"', '"assistant"'), "before the reply"),
        (ROWS[0].replace('"content"', '"text"'), "`content`"),
        (ROWS[0].replace('"name"', '"title"'), "tool 1 needs a `name`"),
        (ROWS[0].replace("easy", "\\ud83d"), "surrogate"),
        (ROWS[0].replace('"easy 0"', "NaN"), "NaN"),
        (ROWS[0].replace('"easy 0"', "[" * 70 + "]" * 70), "nested"),
        (ROWS[0].replace('"easy 0"', "1e999"), "finite"),
        (ROWS[0].replace('"content"', '"tool_calls"'), "`tool_calls` should be a list"),
        (json.dumps({"messages": question(0), "tools": [REQUIRES_A_LIST]}), "list of names"),
        ("[" * 100_000, "cannot be read"),
        ("x" * 2**24, "is over"),
    ],
    ids=range(17),
)
def test_a_bad_line_is_named(tmp_path, line, words):
    with pytest.raises(BadInput, match=f"line 4: .*{words}"):
        read(tmp_path, f"{CLEAN}\n{line}\n")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("\n", "is empty"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace('{"messages"', '{"id": 1, "messages"'), "used twice"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, words):
    with pytest.raises(BadInput, match=words):
        read(tmp_path, content)
