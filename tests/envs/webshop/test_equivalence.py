import json

import pytest
from webshop_tiny import KETTLE, play

from escalate._chat.messages import as_message
from escalate.envs._webshop import engine
from escalate.envs._webshop.actions import ShopAction, read_action
from escalate.envs._webshop.environment import WebShop

OPEN_KETTLE = ("search[kettle]", f"click[{KETTLE}]")


def calling(*calls):
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    return {"role": "assistant", "tool_calls": [{"function": function} for function in functions]}


@pytest.mark.parametrize(
    "reply",
    [
        "click[Buy Now]",
        " click[buy now] please\nclick[Reviews]",
        "Action: click[Buy Now]",
        "Thought: not click[red].\nAction 3: click[Buy Now]\nObservation: x\nAction: click[red]",
        "Thought:\nIt fits.\n\nAction:\nclick[Buy Now]",
        "think[It fits.]\nAction: click[Buy Now]",
        "**Action:** `click[Buy Now]`",
        "<think>Or <action>click[red]</action>?</think>\n<action> click[Buy Now] </action>",
        "<think>Action: click[red]</think>\n\nclick[Buy Now]",
        'click_action("Buy Now")',
        '<tool_call>{"name": "click_action", "arguments": {"value": "Buy Now"}}</tool_call>',
        calling(("click_action", {"value": "Buy Now"})),
        calling(("click", {"value": "BUY NOW"})),
    ],
)
def test_formats(reply):
    assert {read_action(as_message(reply))} == {ShopAction("click", "buy now")}


@pytest.mark.parametrize(
    "reply",
    [
        *("", "buy now", "click[]", "click[buy now", "choose[red]", "click[a] click[b]"),
        *("search[<a> wash]", "search[<c>]", "<think>click[red]", "<action>click[red]"),
        calling(("click_action", {"value": "red"}), ("click_action", {"value": "small"})),
        calling(("search_action", {"keywords": ["red"]})),
        calling(("buy", {"value": "red"})),
    ],
)
def test_invalid_replies(shop, kettle, reply):
    episode, message = play(shop, kettle, *OPEN_KETTLE), as_message(reply)
    before = episode.observation
    assert shop.action(episode.prompt(), message) is None
    assert episode.effect(message) is None
    assert episode.step(message) == before


def test_strict_reading_ignores_what_the_original_ignores(folder):
    shop = WebShop(path=folder, actions="strict")
    assert "Total results" not in play(shop, 0, "Action: search[mug]", " search[mug]").observation
    assert "Total results" in play(shop, 0, "search[mug]").observation


def test_a_click_must_be_on_the_page(shop, kettle):
    episode, reply = play(shop, kettle), as_message("click[red]")
    assert episode.effect(as_message("click[search]")) is None
    for step in OPEN_KETTLE:
        assert episode.effect(reply) is None
        assert shop.action(episode.prompt(), reply) is None
        episode.step(as_message(step))
    assert episode.effect(reply) is not None
    assert shop.action(episode.prompt(), reply) == ShopAction("click", "red")


def test_searches_with_the_same_results_have_the_same_effect(shop):
    replies = [as_message(f"search[{words}]") for words in ("kettle", "the steel kettles", "mug")]
    first, second, other = map(play(shop, 0).effect, replies)
    assert first == second != other
    assert read_action(replies[0]) != read_action(replies[1])
    assert shop.equivalences == ("effect", "parsed")


def test_chosen_options_are_part_of_the_state(shop, kettle):
    def effect(*replies):
        return play(shop, kettle, *OPEN_KETTLE, *replies[:-1]).effect(as_message(replies[-1]))

    assert effect("click[red]") != effect("click[blue]")
    assert effect("click[red]", "click[small]") == effect("click[small]", "click[red]")
    assert effect("click[red]", "click[red]") == effect("click[red]", "think[done?]")
    assert effect("click[red]", "click[buy now]") != effect("click[buy now]")
    assert effect("click[< prev]") == effect("search[kettle]")


def test_trying_an_action_changes_nothing_and_consults_no_goal(shop, kettle, monkeypatch):
    monkeypatch.delattr(engine, "reward")
    episode, buy = play(shop, kettle, *OPEN_KETTLE), as_message("click[Buy Now]")
    before = episode.prompt(), episode.effect(buy)
    episode.effect(as_message("click[red]"))
    assert (episode.prompt(), episode.effect(buy)) == before
    for task in shop.tasks():
        assert play(shop, task, *OPEN_KETTLE).effect(buy) == before[1]
