"""Stands in for `WebAgentTextEnv`: its interface and traps, answering from recorded episodes."""

import random
from types import SimpleNamespace


class RecordedEnv:
    """Visits are filed by session name on a server that all objects share, as in the original."""

    def __init__(self, server, observation_mode="text"):
        self.server = server
        self.observation_mode = observation_mode
        self.session_prefix = ""
        self.price_draw = random.random()

    def reset(self, session):
        assert type(session) is int, "anything else picks a random goal"
        self.session = f"{self.session_prefix}{session}"
        recording = self.server.episodes[session]
        self.server.visits[self.session] = [recording["reset"], *recording["steps"]]
        return recording["reset"]["observation"], None

    def step(self, action):
        visit = self.server.visits[self.session]
        visit.pop(0)
        if visit[0]["action"] != action:
            raise KeyError(action)
        return visit[0]["observation"], visit[0]["reward"], visit[0]["done"], None

    def get_available_actions(self):
        return self.server.visits[self.session][0]["available"]


def recorded_server(episodes, goals):
    by_goal = {episode["goal_index"]: episode for episode in episodes}
    return SimpleNamespace(episodes=by_goal, goals=goals, visits={})
