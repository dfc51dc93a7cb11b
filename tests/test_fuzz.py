"""What must hold for any input. `benchmarks/fuzz.py` runs the same checks for longer."""

import ast
import json
import re
import sqlite3
import sys
import tempfile
from contextlib import closing, contextmanager
from functools import reduce
from pathlib import Path
from unittest.mock import patch

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from escalate import parse_action, same_action
from escalate._base.errors import BadInput
from escalate.collect._job.file import read_job
from escalate.collect._job.job import IDENTITY, RUNTIME
from escalate.collect._job.overrides import from_flags
from escalate.envs import load_environment
from escalate.envs._code.calls import calls_of
from escalate.envs._replay import replay

PARAMETERS = {"properties": {"a": {"default": [1]}, "from": {"type": "string"}}, "required": ["a"]}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": PARAMETERS}}, {"name": "g.h"}]
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
MESSAGES = [
    {"role": "assistant", "content": [{"type": "text", "text": "Hi"}], "tool_calls": [CALL]},
    {"content": None, "function_call": {"name": "f", "arguments": {"a": [1], "from": {"b": 2}}}},
    {"tool_calls": [{"type": "custom", "custom": {"name": "f", "input": "x"}}], "refusal": "No."},
    {"content": "", "reasoning": "<f><a>1</a></f>"},
    {"choices": [{"finish_reason": "stop", "message": {"content": "[f(1), g.h()]"}}]},
]
REPLIES = [
    '<think>Hm.</think>[f(a=-1 + 2 * 3, from="x"), g.h({"k": (1, None)}, d["k"])]',
    '<tool_call>{"name": "f", "arguments": {"a": [1.5, true]}}</tool_call>',
    "Sure:\n```json\n[{'f': '{\"a\": 1}'}]\n```\nf(1); g_h()",
    '<function=f>{"a": 1}</function> [TOOL_CALLS]f[ARGS]{}',
    "<tool_call><function=f><parameter=a>[1]</parameter></function></tool_call><f a='1'/>",
    '<|tool_call>call:f{a:1,from:<|"|>x<|"|>}<tool_call|><tool_call>g.h</tool_call>',
    "Thought: Hm.\nAction: f\nAction Input: a=1\nAction: f[2]\n```bash\ncat <<a\n```\na\n```",
]
PIECES = [
    *"[](){}=,:;.'\"\n`\\ -*#1ax\0é\u0301\u0323\ud800",
    *("f(", "[f(", "a=", "g.h", '"a"', "'''", "**", "1e9", "0x", " if ", " for ", "not ", "from"),
    *("lambda ", "print ", '{"name": "f", "arguments": ', '{"f": ', "```", "```json\n"),
    *("<tool_call>", "</tool_call>", "<think>", "</think>", "<function=f>", "[TOOL_CALLS]f[ARGS]"),
    *("f", "f{", "a:", "<f>", "</f>", "<a>", "</a>", "<parameter=a>", "</parameter>", "<f a="),
    *("</function>", '<invoke name="f">', "<arg_key>", "<|tool_sep|>", '<|"|>', "to=functions."),
    *("call:", "print(", "<|python_tag|>", "analysis", "```bash\n", "```py\n", "<<a\n", "<code>"),
    *("\nAction: ", "\nAction Input: ", "Thought: ", "<action>", '{"tool": "f", "input": '),
]
UNIT_TESTS = [
    "assert (b := Box(1)).f() and isclose(sorted(b.g[0]), 2) in [f(x) + f(1) for x in (1, 2)]",
    "import m\ntry:\n a, b = f()\n assert (lambda y: y.z == P(a))(b), 'x'\nexcept E as e: g(e)",
]
JOB = """seed = 1
[tasks]
path = "tasks.jsonl"
[weak]
model = "a/b"
extra_body = { top_k = 5 }
[strong]
model = "c"
url = "http://127.0.0.1:9/v1"
stop = ["x"]
"""
HISTORY = [{"role": "user", "content": "Hi"}, MESSAGES[0], {"role": "tool", "content": "1"}]
ROWS = {
    "jsonl": [
        {"id": 1, "scenario": "s", "messages": HISTORY, "tools": TOOLS},
        {"system": [{"type": "text", "text": "Hi"}], "messages": HISTORY, "tools": TOOLS}
        | {"tool_choice": {"type": "any"}, "parallel_tool_calls": True, "stop": ["x"]}
        | {"response_format": {"type": "json_schema", "name": "a", "schema": {}}},
    ],
    "recorded": [
        {"system": "Add.", "prompt": "2 + 2?", "weak": ["5"], "strong": ["4", "Four"]}
        | {"weak_answers": [5], "strong_answers": [4, None]}
        | {"weak_correct": [False], "strong_correct": [True, 1]}
    ],
    "replay": [{"task": "multi_turn_base_0", "actions": ["[cd(folder='document')]", *MESSAGES]}],
    "math": [{"unique_id": "a/1", "problem": "1 + 1?", "answer": "$2$"}],
    "spider": [{"db_id": "shop", "question": "How many?", "query": "SELECT count(*) FROM item"}],
    "acecode": [
        {"id": 1, "source": "s", "question": "Add.", "test_cases": ["assert abs(f(1) - 2) < 1"]},
        {"task_id": 2, "text": "Add.", "test_list": ["x = f(1)\nassert all(y for y in x)"]}
        | {"test_setup_code": "import os", "test_imports": ["import re"]},
        {"prompt": "def f():\n", "entry_point": "f", "test": "def check(candidate): candidate()"},
    ],
}
# A malformed URL is described in urllib's words, after its key.
_ADVICE = re.compile(
    r"should|needs|takes|Did you mean|Choose|Check|Fetch|Give|give|Put|Remove|Save|save|Set|set "
    r"|Add|End|Use|leave|write|go in|Its first"
)


def check_reply(reply, tools=TOOLS):
    action = parse_action(reply, tools)
    assert same_action(action, parse_action(reply, tools)) == action.valid
    # Environments and chat templates write calls out again.
    for call in action.calls:
        written = json.dumps(call.arguments, allow_nan=False, ensure_ascii=False)
        assert json.loads(written) == call.arguments


def check_job(content, overrides=()):
    with _only_advice(), _saved("job.toml", content) as file, patch("sys.path", [*sys.path]):
        job = read_job(str(file), from_flags(overrides))
        _check_sendable([job.identity(), job.weak.extra_body, job.strong.extra_body])
        assert "\0" not in (job.tasks.path or "")


def check_tasks(kind, content, name="tasks.jsonl"):
    """Helper processes and the sandbox are left out, since reading gives them no work."""
    with (
        _only_advice(),
        _saved(name, content) as file,
        patch("escalate.envs._shared.worker.pool.Workers.__init__", return_value=None),
        patch("escalate.envs._code.sandbox.Sandbox.__init__", return_value=None),
    ):
        if kind == "replay":
            json.dumps(list(replay("bfcl", file, None)), allow_nan=False)
            return
        if kind == "spider":
            (folder := file.parent / "database/shop").mkdir(parents=True)
            with closing(sqlite3.connect(folder / "shop.sqlite")) as database:
                database.executescript("PRAGMA synchronous = OFF; CREATE TABLE item (id)")
        environment = load_environment(kind, path=file)
        tasks = environment.tasks()
        assert len({task.id for task in tasks if task.id}) == len(tasks) > 0
        for task in tasks:
            prompt = environment.start(task).prompt()
            _check_sendable([task.id, task.scenario, prompt.messages, prompt.tools, prompt.options])
            check_reply("[f(1)]", prompt.tools)
            if kind == "recorded":
                _check_sendable([environment.recorded(task.id, s) for s in ("weak", "strong")])


def check_unit_test(source):
    """AceCode rewrites each one, and what it makes must be Python."""
    for test in calls_of([source]).tests:
        ast.parse(test)


def as_lines(rows):
    # Python reads 1e999 as infinity, though it is valid JSON.
    return "".join(json.dumps(row).replace("Infinity", "1e999") + "\n" for row in rows).encode()


def as_parquet(rows):
    sink = pyarrow.BufferOutputStream()
    parquet.write_table(pyarrow.Table.from_pylist(rows), sink, compression="none")
    return sink.getvalue().to_pybytes()


def _check_sendable(value):
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()


@contextmanager
def _only_advice():
    try:
        yield
    except BadInput as error:
        assert _ADVICE.search(str(error)), str(error)


@contextmanager
def _saved(name, content):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        yield Path(folder, name)


def _places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _places(value[key], (*path, key))


def _replaced(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = _replaced(value[path[0]], path[1:], new)
    if copy[path[0]] is ...:
        del copy[path[0]]
    return copy


@st.composite
def damaged(draw, samples, values):
    """One of `samples`, with a few of its parts taken out or replaced by `values`."""
    sample = draw(st.sampled_from(samples))
    places = list(_places(sample))[1:]
    # Later places first, so that the earlier ones are still where they were.
    for place in sorted(draw(st.sets(st.sampled_from(range(len(places))), max_size=3)))[::-1]:
        sample = _replaced(sample, places[place], draw(st.just(...) | values))
    return sample


def _nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), [])


def _trees(leaves, keys):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=5,
    )


texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
names = st.sampled_from(["name", "function", "arguments", "text", "content", "default", "f", " "])
scalars = st.sampled_from(
    [None, True, 0, 1, -1.5, 1.0, float("inf"), float("nan"), 10**400, "", "$", "x" * 5000]
)
json_values = _trees(scalars | names | texts | st.just(70).map(_nested), names)
oddities = st.sampled_from([lambda: {1}, lambda: b"x", lambda: 10**5000, lambda: _nested(3000)])
any_values = _trees(json_values | oddities.map(lambda make: make()), names | scalars)
toml_values = st.sampled_from(
    [
        *("", "0", "-1", "0.5", "inf", "nan", "true", "x", "~x", "2024-01-01", "10:00:00", "[]"),
        *("{}", "{ a = [nan] }", '["a", 1]', '"\\u0000"', "\udcff", "http://[", "http://a:b"),
        *("9" * 5000, "0x" + "f" * 5000, "[" * 300 + "]" * 300, "1\nseed = 2"),
    ]
)
job_keys = st.builds(
    str.__add__,
    st.sampled_from([*sorted(IDENTITY | RUNTIME), "tasks", "weak", "tasks.x", "x", ""]),
    st.sampled_from(["", "", "", ".", ".x", ".x" * 400]),
)
job_settings = st.lists(st.builds("{}={}".format, job_keys, toml_values), max_size=2)


@given(texts, st.sampled_from([TOOLS, None]))
def test_any_text(text, tools):
    check_reply(text, tools)


@given(st.sampled_from(REPLIES), st.integers(0, 90), st.integers(0, 9), texts)
def test_any_damaged_reply(reply, start, length, text):
    for tools in TOOLS, None:
        check_reply(reply[:start] + text + reply[start + length :], tools)


@given(damaged(MESSAGES, any_values))
def test_any_message(message):
    check_reply(message)


@given(st.sampled_from(REPLIES + MESSAGES), damaged([TOOLS], any_values))
def test_any_tools(reply, tools):
    check_reply(reply, tools)


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
@given(st.sampled_from(UNIT_TESTS), st.integers(0, 90), st.integers(0, 9), st.sampled_from(PIECES))
def test_any_unit_test(source, start, length, piece):
    check_unit_test(source[:start] + piece + source[start + length :])


@given(job_settings, job_settings)
def test_any_job(lines, overrides):
    check_job("\n".join([*lines, JOB]).encode(errors="replace"))
    check_job(JOB.encode(), overrides)


@pytest.mark.parametrize("kind", ROWS)
@given(st.data())
def test_any_rows(kind, data):
    rows = data.draw(st.lists(damaged(ROWS[kind], json_values), min_size=1, max_size=2))
    check_tasks(kind, as_lines(rows))
