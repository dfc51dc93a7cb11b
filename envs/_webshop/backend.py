"""What the adapter needs from a shop, wherever it runs."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from escalate.envs._webshop.actions import ShopAction

SEPARATOR = " [SEP] "


class Screen(NamedTuple):
    """A page in the original's text mode, what can be clicked on it, and the verdict so far."""

    text: str
    clickables: Sequence[str]
    reward: float = 0.0
    done: bool = False


class Browser(Protocol):
    """One visit at a time to the shop."""

    def open(self, goal: int) -> Screen:
        """Start over, on the search page."""

    def act(self, action: ShopAction) -> Screen:
        """Carry out a search, or a click on something that the page offers."""
