"""Prices and goals, drawn in the original's order from a generator that we seed."""

import math
import random
from array import array
from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from escalate.envs._webshop.catalogue import Catalogue
from escalate.envs._webshop.products import Product

_SHUFFLE_SEED = 233
_LIMITS = range(10, 1000, 10)
_NO_LIMIT = 1_000_000


@dataclass(frozen=True)
class Goal:
    product: Product
    instruction: str
    attributes: list[str]
    options: list[str] | list[tuple[str, str]]
    """Values in a human goal, and (name, value) pairs in a synthetic one."""
    price_limit: float


class Goals:
    """Goals by index. Each is made on demand, as a full catalogue has millions."""

    def __init__(self, catalogue: Catalogue, kind: str, seed: int) -> None:
        self._catalogue = catalogue
        draws = random.Random(seed)
        self.prices = catalogue.listings["low"].copy()
        """What each product costs, by its number."""
        highs = catalogue.listings["high"]
        for number in np.flatnonzero(~np.isnan(highs)):
            self.prices[number] = draws.uniform(self.prices[number], highs[number])
        self._wishes = catalogue.wishes(kind)
        self._limits = [
            _draw_limit(p, draws) for p in self.prices[self._wishes["product"]].tolist()
        ]
        self._ends = np.cumsum(self._wishes["goal_count"])
        self._places = array("I", range(self._wishes["goal_count"].sum()))
        random.Random(_SHUFFLE_SEED).shuffle(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Goal:
        place = self._places[index]
        row = int(self._ends.searchsorted(place, side="right"))
        wish, number, goal_count = self._wishes[row].tolist()
        product, limit = self._catalogue.product(number), self._limits[row]
        text, attributes, written = self._catalogue.wording(wish)
        pairs = []
        if written is None:
            pairs = _combination(product.options, place - int(self._ends[row]) + goal_count)
        if pairs:
            text += " with " + ", and ".join(f"{name}: {value}" for name, value in pairs)
        if limit != _NO_LIMIT:
            text += f", and price lower than {limit:.2f} dollars"
        return Goal(product, text, attributes, written or pairs, limit)

    def products(self) -> np.ndarray:
        """The number of the product behind each goal."""
        unshuffled = np.repeat(self._wishes["product"], self._wishes["goal_count"])
        return unshuffled.take(self._places)


def _draw_limit(price: float, draws: random.Random) -> int:
    above = _LIMITS[bisect_right(_LIMITS, math.floor(price)) :][:4]
    return max(draws.sample(above, 2)) if len(above) >= 2 else _NO_LIMIT


def _combination(options: dict[str, list[str]], place: int) -> list[tuple[str, str]]:
    """One choice for every option, counting as an odometer does over the sorted names."""
    pairs = []
    for name in sorted(options, reverse=True):
        place, choice = divmod(place, len(options[name]))
        pairs.append((name, options[name][choice]))
    return pairs[::-1]
