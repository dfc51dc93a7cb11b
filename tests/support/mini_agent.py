"""Runs mini-swe-agent, in the Python that has it, on a model that LiteLLM knows by this name."""

import sys

from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models import get_model

if __name__ == "__main__":
    config = get_config_from_spec("mini.yaml")
    for name in sys.argv[1:]:
        model = get_model(name, config["model"])
        agent = DefaultAgent(model, LocalEnvironment(), **config["agent"] | {"step_limit": 6})
        print("Submitted:", agent.run("Look around.")["submission"].strip())
