import json
import time
from datetime import date
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage

from escalate import parse_action, same_action

PROPERTIES = {
    "to": {"type": "string"},
    "seats": {"type": "number"},
    "class": {"type": "string", "default": "second"},
    "flexible": {"type": "boolean", "default": False},
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "rail.book", "parameters": {"properties": PROPERTIES}},
    }
]
ARGUMENTS = '{"to": "Oslo", "seats": 2}'
JSON_CALL = f'{{"name": "rail.book", "arguments": {ARGUMENTS}}}'
PYTHON_CALL = 'rail.book(to="Oslo", seats=2)'
BOTTOMLESS = reduce(lambda inner, _: [inner], range(5000), [])


def parse(reply):
    return parse_action(reply, TOOLS)


def structured(arguments, content=None):
    function = {"name": "rail_book", "arguments": arguments}
    call = {"id": "1", "type": "function", "function": function}
    return {"role": "assistant", "content": content, "tool_calls": [call]}


@pytest.mark.parametrize(
    "reply",
    [
        structured(ARGUMENTS, "Booking now."),
        ChatCompletionMessage(**structured(ARGUMENTS)),
        {"choices": [{"message": structured(ARGUMENTS), "finish_reason": "tool_calls"}]},
        {"content": [{"type": "text", "text": PYTHON_CALL}], "tool_calls": []},
        f"<tool_call>\n{JSON_CALL}\n</tool_call>",
        f"I'll book it. <tool_call>{JSON_CALL}</tool_call> Done.",
        f"<think>Maybe [rail.book(to='Rome')]</think>\n\n[{PYTHON_CALL}]",
        f"The template opened this.</think>[{PYTHON_CALL}]",
        f"```python\n[{PYTHON_CALL}]\n```",
        f"Here:\r\n```json\r\n{JSON_CALL}\r\n```\r\nThat is all.",
        f"```xml\n<tool_call>{JSON_CALL}</tool_call>\n```",
        f"`{PYTHON_CALL}`",
        f"I will call this:\n[{PYTHON_CALL}]",
        f"I will call [{PYTHON_CALL}].",
        f"[{JSON_CALL}]",
        f"Sure: {JSON_CALL}",
        f"Thought: it's time.\nAction: {PYTHON_CALL}",
        f"1. `{PYTHON_CALL}`",
        f"[{PYTHON_CALL}] That should do it.",
        f"```python\n    {PYTHON_CALL}\n```",
        f"<function=rail.book>{ARGUMENTS}</function>",
        f"[TOOL_CALLS]rail_book[ARGS]{ARGUMENTS}",
        f'<|python_tag|>{{"name": "rail.book", "parameters": {ARGUMENTS}}}',
        json.dumps([{"rail_book": ARGUMENTS}]),
        json.dumps([{"rail.book": json.loads(ARGUMENTS)}]),
        "{'name': 'rail.book', 'arguments': {'to': 'Oslo', 'seats': 2, 'flexible': False}}",
        '[rail_book(seats=2.0, to="Oslo")]',
        '[rail.book("Oslo", 2)]',
        '[rail.book("Oslo", seats=4/2, class="second", flexible=false)]',
    ],
)
def test_every_spelling_of_a_call_is_one_action(reply):
    assert same_action(parse(reply), parse(f"[{PYTHON_CALL}]"))
    assert parse(reply).calls[0].name == "rail.book"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ('[rail.book(to="Oslo")]', '[rail.book(to="oslo")]'),
        ('[rail.book(to="Oslo")]', '[rail.book(to="Oslo", class="first")]'),
        ("[rail.book(seats=1)]", '[rail.book(seats="1")]'),
        ("[rail.book(seats=1)]", "[rail.book(seats=True)]"),
        ("[rail.book(flexible=0)]", "[rail.book()]"),
        ("[rail.book(to=None)]", "[rail.book()]"),
        ("[rail.book(to=[1, 2])]", "[rail.book(to=[2, 1])]"),
        ("[rail.book(to=[])]", "[rail.book(to={})]"),
        ("[cd(to='a'), rm(name='b')]", "[rm(name='b'), cd(to='a')]"),
        ("[rail.book()]", "[rail.book(), rail.book()]"),
        ("[rail.book()]", "No."),
    ],
)
def test_what_could_change_a_call_is_not_ignored(a, b):
    assert parse(a).valid and parse(b).valid
    assert not same_action(parse(a), parse(b))


def test_two_tools_that_differ_only_by_a_dot_stay_apart():
    tools = [{"name": "a.b"}, {"name": "a_b"}]
    assert not same_action(parse_action("[a.b()]", tools), parse_action("[a_b()]", tools))


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "[]",
        "```json\n[]\n```",
        {"role": "assistant", "content": None},
        "Which day (or days) do you mean?",
        "f(x) = 2x + 1",
        "[Timetable](https://example.org) has it.",
        "[1, 2, 3]",
        '{"temperature": 20}',
        "I could use rail.book(to, seats), but I need a date.",
        "Try:\n```python\nprint(2 + 2)\n```",
        "<think>[rail.book()]</think>No.",
        "[rail.book help](https://example.org) shows nothing.",
        "rail.book(to) needs a place. Which one?",
        'Add this:\n```json\n{"command": "npx", "args": ["-y"]}\n```',
        'Try:\n```python\nprint("hi", end="")\n[round(x, ndigits=1) for x in xs]\n```',
    ],
)
def test_every_reply_without_a_call_is_one_action(reply):
    assert same_action(parse(reply), parse("Sorry, I cannot help."))


@pytest.mark.parametrize(
    "reply",
    [
        '[rail.book(to="Oslo"',
        f"[{PYTHON_CALL}, rail.book(to=]",
        f"[{PYTHON_CALL}, 3]",
        "[rail.book",
        f"<tool_call>{JSON_CALL}",
        f"<tool_call>{JSON_CALL}</tool_call><tool_call>{{</tool_call>",
        '<tool_call>{"name": "rail.book", "arguments": {"to": Oslo}}</tool_call>',
        '<tool_call>{"to": "Oslo"}</tool_call>',
        "<tool_call></tool_call>",
        JSON_CALL[:-1],
        structured('{"to": '),
        structured("[1]"),
        structured('{"seats": NaN}'),
        structured({"seats": float("nan")}),
        pytest.param(structured({"seats": 10**5000}), id="a number too long to print"),
        pytest.param({"content": BOTTOMLESS}, id="bottomless content"),
        structured(ARGUMENTS, "<tool_call>{"),
        {"choices": [{"message": {"content": "Well, I"}, "finish_reason": "length"}]},
        "<think>I am still",
        f'```\n[{PYTHON_CALL}]\n```\n<tool_call>{{"name": "rm", "arguments": {{</tool_call>',
        f'<tool_call>{JSON_CALL}</tool_call>{{"name": "rail.book", "arguments": {{"t',
        f"First [rail.book(to=] then\n[{PYTHON_CALL}]",
        JSON_CALL + ', "flexible": true}',
        "[rail.book(to=2024-10-15)]",
        '[rail.book(to=f"{a}")]',
        "[rail.book(to=x[0x" + "f" * 5000 + "])]",
        '{"a' * 100_000,
        {"choices": [{"delta": {}}]},
        '[rail.book("Oslo", to="Rome")]',
        "[rail.book(1, 2, 3, 4, 5)]",
        "[rail.book(**options)]",
        "[rail.book(seats=9**9**9)]",
        "[rail.book(seats=1/0)]",
        "[rail.book(to='a' * 10**10)]",
        "[rail.book(to=" + "[" * 5000 + "]" * 5000 + ")]",
        structured('{"to": ' + "[" * 100 + "]" * 100 + "}"),
        "x" * 1_000_001,
    ],
    ids=lambda reply: str(reply)[:50],
)
def test_an_invalid_reply_equals_nothing(reply):
    action = parse(reply)
    assert not same_action(action, action)
    assert not same_action(action, parse("No."))


@pytest.mark.parametrize(
    "reply",
    [
        "First [cd(to='a')] then\n[rail.book(to='</think>')]",
        "Sure.\n[cd(to='a'), rail.book(to='</think>')]",
        "cd(to='a'); rail.book(to='</think>')",
        "```python\n  cd(to='a')\n  rail.book(to='</think>')\n```",
    ],
)
def test_no_call_of_several_is_dropped(reply):
    assert [call.arguments["to"] for call in parse(reply).calls] == ["a", "</think>"]


def test_arguments_that_a_function_gives_as_objects_are_read_as_json():
    action = parse(structured({"to": date(2026, 1, 2), "seats": {1: (2,)}}))
    assert same_action(action, parse('[rail.book("2026-01-02", {"1": [2]})]'))


@pytest.mark.parametrize("default", [{1}, BOTTOMLESS, {10**5000: 1}], ids=range(3))
def test_a_broken_schema_does_not_spoil_the_reply(default):
    parameters = {"properties": {"a": {"default": default}, "b": {"default": (2,)}}}
    tools = [None, "f", {"name": ["f"]}, {"name": "f", "parameters": parameters}]
    assert same_action(parse_action("[f(1, [2])]", tools), parse_action("[f(a=1)]", tools))


def test_quotes_in_long_strings_and_comments_hide_nothing():
    assert parse(r'[rail.book(to="""a \""" b""", from=1)]').calls[0].arguments == {
        "to": 'a """ b',
        "from": 1,
    }
    block = "<tool_call>[rail.book(to=1,  # it's\n from=2)]</tool_call>"
    assert parse(block).calls[0].arguments == {"to": 1, "from": 2}


@pytest.mark.parametrize(
    "argument",
    ["x" + "\u0301\u0323" * 100_000, "# it's\nf'" + "{a}" * 100_000 + "'"],
    ids=["accents", "f-string"],
)
def test_what_python_is_slow_to_parse_is_refused_at_once(argument):
    start = time.process_time()
    assert not parse(f"<tool_call>rail.book(to={argument})</tool_call>").valid
    assert time.process_time() - start < 2


def test_nothing_runs(tmp_path):
    target = tmp_path / "made"
    assert not parse(f"[rail.book(to=1 + open({str(target)!r}, 'w').write('x'))]").valid
    assert not target.exists()


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**20), 10**20)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.sampled_from(["</tool_call>", "<tool_call>", "</think>", "```", "class=1", "a.from"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(values)
def test_any_value_survives_every_format(value):
    as_json = json.dumps({"name": "rail.book", "arguments": {"from": value}})
    as_python = f"[rail.book(from={value!r})]"
    for reply in as_json, as_python, f"<tool_call>{as_json}</tool_call>", f"```\n{as_python}\n```":
        assert parse(reply).calls[0].arguments == {"from": value}
