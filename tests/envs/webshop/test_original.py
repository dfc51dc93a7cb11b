"""The `WebAgentTextEnv` backend, against a stand-in that answers from the original's recordings."""

import random

import pytest
import webshop_original
from webshop_original import RecordedEnv, recorded_server
from webshop_tiny import play

from escalate._base.errors import BadInput, RequestFailed
from escalate._chat.messages import as_message
from escalate.envs._webshop.environment import WebShop


@pytest.fixture(scope="module")
def server(reference):
    episodes = [row for row in reference("ref_episodes") if row["kind"] in ("browse", "near_miss")]
    return recorded_server(episodes, reference("ref_goals_synthetic"))


@pytest.fixture
def shop_of(monkeypatch):
    def shop_of(factory, **options):
        monkeypatch.setattr(webshop_original, "factory", factory, raising=False)
        return WebShop(factory="webshop_original:factory", **options)

    return shop_of


def test_two_visits_to_each_goal_at_once_on_two_pooled_objects(server, shop_of):
    made = []

    def factory():
        made.append(RecordedEnv(server))
        return made[-1]

    shop, state = shop_of(factory, max_steps=None), random.getstate()
    assert shop.equivalences == ("parsed",)
    assert len(server.episodes) > 50
    for goal, recording in server.episodes.items():
        episodes = [play(shop, goal), play(shop, goal)]
        for step in recording["steps"]:
            for episode in episodes:
                assert episode.step(as_message(step["action"])) == step["observation"]
                assert episode.outcome().score == step["reward"]
        for episode in episodes * 2:
            episode.close()
    assert [env.price_draw for env in made] == [random.Random(0).random()] * 2
    assert random.getstate() == state


def test_tasks_are_split_by_the_servers_products(server, shop_of):
    tasks = shop_of(lambda: RecordedEnv(server)).tasks()
    assert {task.id: task.scenario for task in tasks} == {
        str(goal["index"]): goal["asin"] for goal in server.goals
    }


def test_a_crash_fails_one_episode(server, shop_of):
    with pytest.raises(RequestFailed, match="KeyError"):
        play(shop_of(lambda: RecordedEnv(server)), min(server.episodes), "search[not recorded]")


@pytest.mark.parametrize(
    ("factory", "advice"),
    [
        (lambda: RecordedEnv(None, observation_mode="html"), "observation_mode='text'"),
        (dict, "gave a dict"),
        (RecordedEnv, "take no arguments"),
    ],
)
def test_bad_factories(shop_of, factory, advice):
    with pytest.raises(BadInput, match=advice):
        shop_of(factory)
