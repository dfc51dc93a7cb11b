"""Three SDKs run a tool-calling loop through the proxy, between two strict vendors."""

import asyncio
import json
import re

import dial
import openai
import pytest
from fake_server import error, serving
from proxies import proxy_for

PLAN = [dial.HIGH, dial.LOW, dial.HIGH]
"""What the tool returns, and so the score of the next step."""
STORY = "weak, strong, weak, and strong"


def vendor(side, call_id, reasoning):
    def reply(body, rng):
        calls = [call for m in body["messages"] for call in m.get("tool_calls", ())]
        callers = [json.loads(call["function"]["arguments"])["caller"] for call in calls]
        if len(calls) == len(PLAN):
            return f"{', '.join(callers)}, and {side}"
        arguments = json.dumps({"step": len(calls), "caller": side})
        call = {
            "id": call_id,
            "type": "function",
            "function": {"name": "look", "arguments": arguments},
        }
        return {"role": "assistant", "content": None, "tool_calls": [call], **reasoning}

    return reply


def strict(body):
    ids = [call["id"] for m in body["messages"] for call in m.get("tool_calls", ())]
    answered = [m["tool_call_id"] for m in body["messages"] if m["role"] == "tool"]
    if (
        ids != answered
        or len(set(ids)) < len(ids)
        or not all(re.fullmatch(r"\w{9}", i) for i in ids)
    ):
        return error(400, "bad call ids")
    return error(400, "unknown field") if "ponder" in json.dumps(body) else None


@pytest.fixture(scope="module")
def url(router):
    thinks = {"reasoning_content": "ponder", "content": "<think>ponder</think>"}
    with (
        serving("small", vendor("weak", "functions.look:0", thinks)) as weak,
        serving("large", vendor("strong", "toolu_" + "x" * 50, {"reasoning": "ponder"})) as strong,
    ):
        weak.fault = strong.fault = strict
        flags = ("--features", "dial:features", "--no-cap", "--no-adapt")
        with proxy_for(router, weak.url, strong.url, *flags) as proxy:
            yield proxy.url


@pytest.fixture(autouse=True)
def only_the_base_url_is_changed(url, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


def look(step: int, caller: str) -> str:
    """Look around."""
    return f"{PLAN[step]} was seen"


@pytest.mark.parametrize("streamed", [False, True])
def test_the_openai_client(streamed):
    completions, messages = openai.OpenAI().chat.completions, dial.say(dial.LOW)
    tools = [{"type": "function", "function": {"name": "look"}}]
    while True:
        if streamed:
            with completions.stream(model="any", messages=messages, tools=tools) as stream:
                reply = stream.get_final_completion()
        else:
            reply = completions.create(model="any", messages=messages, tools=tools)
        messages.append(message := reply.choices[0].message)
        if not message.tool_calls:
            break
        for call in message.tool_calls:
            result = look(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    assert message.content == STORY


@pytest.mark.parametrize("streamed", [False, True])
def test_the_agents_sdk(streamed):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool

    async def run():
        model = OpenAIChatCompletionsModel("any", openai.AsyncOpenAI())
        agent = Agent("Looker", model=model, tools=[function_tool(look)])
        if not streamed:
            return await Runner.run(agent, f"{dial.LOW} Go")
        result = Runner.run_streamed(agent, f"{dial.LOW} Go")
        assert [event async for event in result.stream_events()]
        return result

    assert asyncio.run(run()).final_output == STORY


@pytest.mark.parametrize("streamed", [False, True])
def test_langchain(streamed):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(model="any", streaming=streamed), [look])
    assert agent.invoke({"messages": dial.say(dial.LOW)})["messages"][-1].content == STORY
