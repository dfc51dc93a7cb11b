import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from escalate._chat.history import neutral_history


def calling(*ids, arguments="{}"):
    function = {"name": "f", "arguments": arguments}
    calls = [{"id": name, "type": "function", "function": function} for name in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(name):
    return {"role": "tool", "tool_call_id": name, "content": "<think>kept</think>"}


def test_ids_are_unique_still_paired_and_stable_as_the_history_grows():
    history = [calling("a", "b"), result("b"), result("a"), calling("a"), result("a")]
    history += [calling("", ""), result(""), result("")]
    names = [f"call0000{n}" for n in range(6)]
    assert neutral_history(history) == [
        *(calling(names[1], names[2]), result(names[2]), result(names[1])),
        *(calling(names[3]), result(names[3])),
        *(calling(names[4], names[5]), result(names[4]), result(names[5])),
    ]
    assert neutral_history(history[:5]) == neutral_history(history)[:5]


@pytest.mark.parametrize(
    ("given_as", "content"),
    [
        ({"content": "Hi", "reasoning": "hm", "tool_calls": [], "refusal": None}, "Hi"),
        ({"content": "\n<think>\nhm</think>\n\nHi <think>"}, "Hi <think>"),
        ({"content": [{"type": "thinking"}, {"type": "text"}]}, [{"type": "text"}]),
        ({"content": None, "reasoning_content": "hm", "thinking_blocks": [{}]}, ""),
    ],
)
def test_reasoning_is_left_out(given_as, content):
    assert neutral_history([{"role": "assistant", **given_as}]) == [
        {"role": "assistant", "content": content}
    ]


@pytest.mark.parametrize(
    ("arguments", "sent"),
    [
        ('{"a":  1}', '{"a":  1}'),
        ("", "{}"),
        ('{"a', '{"unparsed": "{\\"a"}'),
        ({"a": 1}, '{"a": 1}'),
    ],
)
def test_arguments_are_always_a_json_object(arguments, sent):
    assert neutral_history([calling("a", arguments=arguments)]) == [
        calling("call00001", arguments=sent)
    ]


KEYS = st.sampled_from(["content", "tool_calls", "tool_call_id", "id", "function", "arguments"])
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(st.tuples(st.sampled_from(["assistant", "tool"]), st.dictionaries(KEYS, VALUES))))
def test_messages_of_any_shape_pass_and_are_not_changed_in_place(parts):
    messages = [{"role": role, **fields} for role, fields in parts]
    before = copy.deepcopy(messages)
    assert [m["role"] for m in neutral_history(messages)] == [role for role, _ in parts]
    assert messages == before
