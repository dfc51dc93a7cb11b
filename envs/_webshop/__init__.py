"""WebShop: one adapter over an embedded engine, AgentGym's server and the original."""

from escalate.envs._webshop.environment import WebShop
from escalate.envs._webshop.shopper import scripted_shopper

__all__ = ["WebShop", "scripted_shopper"]
