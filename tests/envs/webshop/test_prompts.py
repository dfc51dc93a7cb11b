import random

import pytest
from webshop_tiny import KETTLE, LAMP, TEAPOT, finish, play, task_asking

from escalate._base.errors import BadInput
from escalate._chat.messages import as_message
from escalate.envs import scripted_shopper
from escalate.envs._webshop.environment import WebShop

STYLES = ["full", "compact", "tools"]
BLUNDERS = [
    *("search[mug]", "search[brindle]", "search[lamp]", "search[zzz]", "nonsense", "think[hm]"),
    *(f"click[{label}]" for label in (KETTLE, LAMP, TEAPOT, "B0MUG00001", "blue", "shade 9")),
    *("click[Next >]", "click[< Prev]", "click[Back to Search]", "click[Features]"),
]


@pytest.mark.parametrize("style", STYLES)
def test_prompts_only_grow(folder, style):
    episode = play(WebShop(path=folder, prompt=style, max_steps=None), 0)
    for reply in random.Random(0).choices(BLUNDERS, k=60):
        before = episode.prompt().messages
        episode.step(as_message(reply))
        assert episode.prompt().messages[:-2] == before


def test_the_history_holds_actions_and_choices(shop, kettle):
    replies = ["<think>x</think>search[kettle]", f"Action: click[{KETTLE}]", "click[Red] now"]
    episode = play(shop, kettle, *replies, "think[good]", "click[green]")
    assert [message["content"] for message in episode.prompt().messages[-10:]] == [
        "search[kettle]",
        f"Page 1 (Total results: 1)\n[{KETTLE}] Brindle Steel Kettle | $20.0 to $28.0\n"
        "[Back to Search] [Next >]",
        f"click[{KETTLE}]",
        "Product: Brindle Steel Kettle\nPrice: $20.0 to $28.0\ncolor: [red] [blue]\n"
        "size: [small] [1 | 2 gallon]\n"
        "[Back to Search] [< Prev] [Description] [Features] [Reviews] [Buy Now]",
        *("click[Red]", "Selected red.", "think[good]", "OK."),
        *("click[green]", "Invalid action. The page is unchanged."),
    ]


@pytest.mark.parametrize("reply", ["\ud83d", "search[mug \ud83d]"])
def test_half_a_surrogate_pair_does_not_reach_the_next_request(shop, reply):
    assert play(shop, 0, reply).prompt().messages[-2]["content"] == reply.replace("\ud83d", "?")


def test_tool_calls_are_answered_by_id(folder):
    prompt = play(WebShop(path=folder, prompt="tools"), 0, "search[mug]").prompt()
    [call], answer = prompt.messages[-2]["tool_calls"], prompt.messages[-1]
    assert call["function"] == {"name": "search_action", "arguments": '{"keywords": "mug"}'}
    assert (answer["role"], answer["tool_call_id"]) == ("tool", call["id"])
    assert [tool["function"]["name"] for tool in prompt.tools] == ["search_action", "click_action"]


def test_compact_pages_keep_the_option_asked_for(folder):
    shop = WebShop(path=folder, prompt="compact")
    episode = play(shop, task_asking(shop, "shade 17"), "search[lamp]", f"click[{LAMP}]")
    page = episode.prompt().messages[-1]["content"]
    assert page.count("[shade") == 6
    assert "[shade 17]" in page
    assert "[shade 12]" not in page
    assert shop.action(episode.prompt(), as_message("click[shade 12]")) is not None


@pytest.mark.parametrize("style", STYLES)
def test_the_shopper_recovers_from_any_blunders(folder, style):
    shop, draws = WebShop(path=folder, prompt=style, max_steps=20), random.Random(0)
    tasks = [task_asking(shop, words) for words in ("red, and size: small", "shade 17", "teapots")]
    for _ in range(300):
        blunders = draws.choices(BLUNDERS, k=draws.randrange(14))
        assert finish(play(shop, draws.choice(tasks), *blunders), scripted_shopper).success, (
            blunders
        )


def test_the_shopper_picks_a_human_goals_options(folder):
    assert finish(play(WebShop(path=folder, goals="human"), 0), scripted_shopper).success


def test_the_shopper_refuses_other_prompts():
    with pytest.raises(BadInput, match="WebShop"):
        scripted_shopper([{"role": "user", "content": "What is 2 + 2?"}])
