"""The ways in which models write an action, beyond JSON and Python."""

import gzip
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from escalate import parse_action, same_action


def tool(name, **properties):
    return {
        "type": "function",
        "function": {"name": name, "parameters": {"properties": properties}},
    }


TOOLS = [
    tool("ferry", port={"type": "string"}, seats={"type": "integer"}),
    tool("search", query={"type": "string"}),
    tool("log_out"),
    {"type": "custom", "custom": {"name": "run_sql"}},
]
ARGUMENTS = '{"port": "Bodø", "seats": 3}'
PARAMETERS = '<parameter name="port">Bodø</parameter>\n<parameter name="seats">3</parameter>'
QWEN = (
    "<function=ferry>\n<parameter=port>\nBodø\n</parameter>\n<parameter=seats>\n3\n</parameter>\n"
)
QWEN += "</function>"
HARMONY = "<|start|>assistant to=functions.ferry<|channel|>commentary json<|message|>"

MARKED = [
    f"<tool_call>\n{QWEN}\n</tool_call>",
    f"{QWEN}\n</tool_call>",
    f"<seed:tool_call>{QWEN}</seed:tool_call>",
    f'<function_calls>\n<invoke name="ferry">\n{PARAMETERS}\n</invoke>\n</function_calls>',
    f"<minimax:tool_call><invoke name=ferry>{PARAMETERS}</invoke></minimax:tool_call>",
    '<|tool_call_begin|>function<|tool_sep|><s:invoke name="ferry"><s:parameter name="port">Bodø'
    '</s:parameter><s:parameter name="seats">3</s:parameter></s:invoke><|tool_call_end|>',
    "<tool_call>ferry<arg_key>port</arg_key><arg_value>Bodø</arg_value>"
    "<arg_key>seats</arg_key><arg_value>3</arg_value></tool_call>",
    "<invoke><tool_name>ferry</tool_name><parameters><port>Bodø</port><seats>3</seats>"
    "</parameters></invoke>",
    "<x_tool_call>ferry<tool_sep><x_arg_key>port</x_arg_key><x_arg_value>Bodø</x_arg_value>"
    "<x_arg_key>seats</x_arg_key><x_arg_value>3</x_arg_value></x_tool_call>",
    f'{{"thought": "Go.", "action": {{"tool": "ferry", "args": {ARGUMENTS}}}}}',
    f"<tool_call>ferry\n{ARGUMENTS}\n</tool_call>",
    f"<tool_call><function=ferry>{ARGUMENTS}</function></tool_call>",
    f'<function name="ferry">{ARGUMENTS}</function>',
    f"[TOOL_CALLS]ferry[CALL_ID]a1b2c3d4e[ARGS]{ARGUMENTS}",
    f"<|tool_call_begin|>functions.ferry:7<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>",
    f"{HARMONY}{ARGUMENTS}<|call|>",
    "<start_function_call>call:ferry{port:<escape>Bodø<escape>,seats:3}<end_function_call>",
    f'<|START_ACTION|>[{{"tool_call_id": "0", "tool_name": "ferry", "parameters": {ARGUMENTS}}}]',
    f'<|tool_call|>[{{"name": "ferry", "arguments": {ARGUMENTS}}}]<|/tool_call|>',
    f'{{"function_call": {{"name": "ferry", "arguments": {ARGUMENTS}}}}}',
    f'{{"type": "tool_use", "id": "1", "name": "ferry", "input": {ARGUMENTS}}}',
    '<|python_tag|>ferry.call(port="Bodø", seats=3)<|eom_id|>',
]
UNMARKED = [
    "<ferry>\n<port>Bodø</port>\n<seats>3</seats>\n</ferry>",
    "<ferry><port><![CDATA[Bodø]]></port><seats> 3 </seats></ferry>",
    '<ferry port="Bodø" seats="3"/>',
    f"<ferry>{ARGUMENTS}</ferry>",
    f"<tool_call><name>ferry</name><arguments>{ARGUMENTS}</arguments></tool_call>",
    '<function_call>ferry(port="Bodø", seats=3)</function_call>',
    f"<tool>ferry</tool>\n<tool_input>{ARGUMENTS}</tool_input>",
    f"ferry{ARGUMENTS}",
    f"functionferry\n```json\n{ARGUMENTS}\n```",
    f"functions.ferry:0{ARGUMENTS}",
    f">>>ferry\n{ARGUMENTS}",
    f"Tool: ferry\nArguments: {ARGUMENTS}",
    'ferry {port: "Bodø", seats: 3}',
    '```tool_code\nprint(default_api.ferry(port="Bodø", seats=3))\n```',
    f'{{"tool_uses": [{{"recipient_name": "functions.ferry", "parameters": {ARGUMENTS}}}]}}',
    f'Action:\n```json\n{{"action": "ferry", "action_input": {ARGUMENTS}}}\n```',
    f"Thought: maybe ferry('Moss')\nAction: ferry\nAction Input: {ARGUMENTS}",
    '**Action:** `ferry`\n**Action Input:** port="Bodø", seats=3',
]


def parse(reply):
    return parse_action(reply, TOOLS)


def calls(reply, tools=TOOLS):
    action = parse_action(reply, tools)
    assert action.valid, action.error
    return [(call.name, call.arguments) for call in action.calls]


FERRY = ("ferry", json.loads(ARGUMENTS))


def test_recorded_dialects(test_data):
    rows = map(json.loads, (test_data / "dialects/calls.jsonl").read_text("utf-8").splitlines())
    for row in rows:
        expected = [(call["name"], call["arguments"]) for call in row["calls"]]
        assert calls(row["reply"], row["tools"]) == expected, row["form"]
        assert calls(f"Let me see.\n{row['reply']}\n{row['reply']}", row["tools"]) == 2 * expected


@pytest.mark.parametrize("form", MARKED + UNMARKED)
def test_a_form_is_read_alone_among_prose_and_twice(form):
    assert calls(form) == calls(f"One moment.\n{form}") == [FERRY]
    assert calls(f"{form}\n{form}") == [FERRY, FERRY]


@pytest.mark.parametrize("form", MARKED)
def test_a_marked_call_needs_no_schema(form):
    assert calls(form, None) == [FERRY]


@pytest.mark.parametrize("form", MARKED + UNMARKED)
def test_a_call_that_stops_short_is_no_plain_answer(form):
    assert not parse(form[: form.index("Bodø") + 2]).valid


@pytest.mark.parametrize(
    "reply",
    [
        "<tool_call>\n<function=log_out>\n</function>\n</tool_call>",
        "<tool_call>log_out</tool_call>",
        '<invoke name="log_out"></invoke>',
        "<log_out>\n</log_out>",
        "<log_out/>",
        "<|tool_call>call:log_out{}<tool_call|>",
        "<|tool_call_begin|>functions.log_out:0<|tool_call_end|>",
        "Action: log_out\nAction Input: None",
    ],
)
def test_a_call_without_arguments(reply):
    assert calls(reply) == [("log_out", {})]


@pytest.mark.parametrize(
    "reply",
    [
        "Action: Search[ferries to Bodø]",
        "Thought 1: I must look. Action 1: search[ferries to Bodø]\nObservation 1: x\nAction: a[b]",
        'Action: search\nAction Input: "ferries to Bodø"\nObservation: None sail.',
        '{"action": "search", "action_input": "ferries to Bodø"}',
        "<search>ferries to Bodø</search>",
        "```search\nferries to Bodø\n```",
    ],
)
def test_bare_text_is_the_first_argument(reply):
    assert calls(reply) == [("search", {"query": "ferries to Bodø"})]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "string"}, "true", "true"),
        ({"type": "string"}, '\n  say("</think>\n\n', '  say("</think>\n'),
        ({"type": "string"}, '{"a": 1}', '{"a": 1}'),
        ({"type": "integer"}, "many", "many"),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": "boolean"}, "True", True),
        ({"type": "array"}, "['a', 1]", ["a", 1]),
        ({"type": ["string", "null"]}, "5", "5"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "null", None),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({}, "2024-10", "2024-10"),
    ],
)
def test_the_schema_types_text(schema, text, value):
    reply = f"<tool_call><function=f><parameter=input>{text}</parameter></function></tool_call>"
    [(_, arguments)] = calls(reply, [tool("f", input=schema)])
    assert repr(arguments) == repr({"input": value})


@given(st.lists(st.sampled_from([*"\"'{}[]<>\\\n :,a", "```bash\n", "\nAction: search[a]"])))
def test_any_text_survives_the_forms_that_do_not_escape_it(pieces):
    text = "".join(pieces)
    for reply in (
        f"<tool_call><function=search><parameter=query>\n{text}\n</parameter></function></tool_call>",
        f'<|tool_call>call:search{{query:<|"|>{text}<|"|>}}<tool_call|>',
    ):
        assert calls(reply) == [("search", {"query": text})]


@pytest.mark.parametrize(
    "reply",
    [
        "I will run ferry('Bodø') now.",
        "ferry port=Bodø seats=3",
        "Calling ferry with port='Bodø'.",
        "ferry --port Bodø",
        'ferry "Bodø" 3',
        "ferry[Bodø, 3] should do.",
        "/ferry Bodø",
        "@ferry(port: Bodø)",
        '(ferry :port "Bodø")',
        "GET /ferry?port=Bodø",
        "tool: ferry\nargs:\n  port: Bodø",
        "- name: ferry\n  arguments:\n    port: Bodø",
        "ferry:\n  port: Bodø",
        "CALL log_out",
        "ferry|Bodø|3",
        "Ferry(port='Bodø') it is.",
        "好的 调用ferry(port='Bodø')",
        "[Called ferry with port Bodø]",
        "{\u201cname\u201d: \u201cferry\u201d, \u201carguments\u201d: {\u201cport\u201d: 1}}",
        "TOOL: ferry Bodø",
        "ferry Bodø 3",
        "So ferry(Bodø) it is.",
        f'ferry{ARGUMENTS}ferry{{"po',
        "Action: ferry",
        "Action: ferry Bodø",
        "[[ferry | port: Bodø]]",
        "<|act|>ferry<|with|>Bodø<|done|>",
        "[TOOL]ferry;Bodø[/TOOL]",
        "<use_tool>ferry</use_tool><with>Bodø</with>",
        '<step kind="ferry"><port>Bodø</port></step>',
        '{"op": "ferry", "port": "Bodø"}',
        '{"op": "log_out"}',
        '["ferry", {"port": "Bodø"}]',
        '{"with": {"port": "Bodø"}, "do": "ferry"}',
        'ferry {"harbour": "Bodø"}',
        "ferry{port:Bodø}",
        "<|python_tag|>import os",
        f"{QWEN}\n<function=ferry>\n<parameter=port>\nMo",
        f"{HARMONY}{ARGUMENTS}<|call|>{HARMONY}Moss<|call|>",
        "<ferry><port>Bodø</port><port>Moss</port></ferry>",
    ],
)
def test_what_looks_like_a_call_and_cannot_be_read_is_invalid(reply):
    assert not parse(reply).valid


@pytest.mark.parametrize(
    "reply",
    [
        "The ferry leaves at 9. Shall I search for another?",
        "ferry",
        "I can call `ferry` or `search()`, but not log_out.",
        "The ferry (3 seats left) is late.",
        "I have these tools:\n- ferry: books a ferry\n- **search**: finds pages\n- `log_out`",
        "To use ferry, I need:\n- port: where to?\n- seats: how many?",
        "Your ferry:\nPort: Bodø\nSeats: 3",
        'The search for "Bodø" found nothing, so the "ferry" tool is of no use.',
        'Here is your ferry: {"departs": "09:00"}',
        "See [search](https://example.org/search?page=2) or <b>search</b> again.",
        "Wrap it in a <search> tag.",
        "search failed",
        "ferry(port: str) books one.",
        "The ferry[1] is at https://example.org/ferry?port=1",
        "Run this:\n```bash\nls\n```",
        "Action: none\nFinal Answer: Take the ferry.",
        '{"action": "Final Answer", "action_input": "Take the ferry"}',
        "<|channel|>analysis<|message|>ferry('Moss')?<|end|><|channel|>final<|message|>No.",
        "[THINK]ferry('Moss')\n[/THINK]No.",
        "[TOOL_CALLS][]",
        {"content": "No.", "reasoning": QWEN},
        {"content": "", "reasoning": "The ferry has left."},
        {"content": "No.", "refusal": "", "function_call": {"name": "", "arguments": ""}},
    ],
)
def test_prose_about_a_tool_is_prose(reply):
    assert parse(reply)._is_prose


@pytest.mark.parametrize(
    "reply",
    [
        {"content": None, "reasoning": f"I should book.\n<tool_call>{QWEN}</tool_call>"},
        {"content": "\n", "reasoning_content": f"ferry{ARGUMENTS}"},
        f"<think>I should book.\n{QWEN}</think>\n",
        f"I should book.\n{QWEN}</think>",
        f"<think>I should book.\n<tool_call>{QWEN}</tool_call>",
    ],
)
def test_a_call_in_the_reasoning_counts_if_nothing_else_is_said(reply):
    assert calls(reply) == [FERRY]


def test_a_custom_tool_takes_free_text():
    def called(text):
        call = {"id": "1", "type": "custom", "custom": {"name": "run_sql", "input": text}}
        return {"content": None, "tool_calls": [call]}

    assert calls(called("{ not JSON")) == [("run_sql", {"input": "{ not JSON"})]
    assert same_action(parse(called("SELECT 1")), parse('run_sql("SELECT 1")'))
    assert not same_action(parse(called("SELECT 1")), parse(called("SELECT 2")))


def test_a_refusal_is_an_action_of_its_own():
    refusal = parse({"content": None, "refusal": "I can't."})
    assert same_action(refusal, parse({"content": [{"type": "refusal", "refusal": "No."}]}))
    assert not same_action(refusal, parse("I can't."))
    assert not any(action._is_prose for action in (refusal, parse("[log_out()]"), parse("[f(")))


HEREDOC = "cat <<'EOF' > README.md\n```\nmake\n```\nEOF"


@pytest.mark.parametrize(
    ("reply", "name", "argument"),
    [
        ("THOUGHT: [f(a=]\n```python\ng(b=1)\n```\n```bash\nls -l\n```\nThen on.", "bash", "ls -l"),
        ("Look: ```sh\r\nls -l\r\n```", "bash", "ls -l"),
        ("1. Look:\n   ```shell\n   cd a\n   ls\n   ```", "bash", "cd a\nls"),
        ("```bash ls -l```", "bash", "ls -l"),
        ("DISCUSSION\nLook.\n```\nls -l\n```", "bash", "ls -l"),
        (f"```bash\n{HEREDOC}\n```", "bash", HEREDOC),
        ("```bash\necho '\n```py\n1\n```\n' > a\n```", "bash", "echo '\n```py\n1\n```\n' > a"),
        ("Look.\n<execute_bash>\nls -l\n</execute_bash>", "bash", "ls -l"),
        ("Code:\n```py\nx = f(a=1)\nprint(x)\n```<end_code>", "python", "x = f(a=1)\nprint(x)"),
        (
            "Thought: hm.\nAction: Search[a [b]]\nObservation: c\nAction: Finish[d]",
            "Search",
            "a [b]",
        ),
        ("Action: Search\nAction Input: a b", "Search", "a b"),
        ("click[Buy Now]", "click", "Buy Now"),
        ("Thought: it is there.\nAction: go to desk 1\nThat should do.", "action", "go to desk 1"),
        ("It is there. <action>go to desk 1</action>", "action", "go to desk 1"),
        ("Thought: g(a=1)\nAction: click('12')", "click", "12"),
        ("Not g(a=1), so:\n```python\nclick('12')\n```", "click", "12"),
        ("Action: click(\n\n'12')", "click", "12"),
        ("```python\n[click('12')]\n```", "click", "12"),
        ("<read_file>\n<path>a.py</path>\n</read_file>", "read_file", "a.py"),
        (
            "<function=save><parameter=a>```sh\nls\n```</parameter></function>",
            "save",
            "```sh\nls\n```",
        ),
    ],
)
def test_an_agent_without_tools_acts(reply, name, argument):
    [call] = parse_action(reply).calls
    assert (call.name, *call.arguments.values()) == (name, argument)


@pytest.mark.parametrize(
    "reply",
    [
        "Run `ls` to see.",
        'Action:\n```json\n{"action": "Final Answer", "action_input": "4"}\n```',
        "Thought: I know it.\nFinal Answer: 4",
        '```json\n{"total": 4}\n```',
        "```text\nA poem\n```",
        "<final_answer>4</final_answer>",
    ],
)
def test_an_agent_without_tools_also_answers(reply):
    assert parse_action(reply)._is_prose


def test_a_command_that_stops_short_is_invalid():
    assert not parse_action("```bash\nrm -r bu").valid


def test_every_logged_command_is_read(test_data):
    with gzip.open(test_data / "logs/swe_gemini3pro.jsonl.gz", "rt", encoding="utf-8") as lines:
        messages = [message for line in lines for message in json.loads(line)["messages"]]
    replies = [message["content"] for message in messages if message["role"] == "assistant"]
    found = {reply: re.findall(r"```bash\s*\n(.*?)\n```", reply, re.DOTALL) for reply in replies}
    single = {reply: commands[0] for reply, commands in found.items() if len(commands) == 1}
    assert len(single) > 3000
    for reply, command in single.items():
        assert calls(reply, None) == [("bash", {"command": command.strip()})]
