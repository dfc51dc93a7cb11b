"""The original's reward for a purchase, quirks included."""

import re
from collections.abc import Iterable

from escalate._base.errors import needs_extra
from escalate.envs._webshop.colours import COLOURS
from escalate.envs._webshop.goals import Goal
from escalate.envs._webshop.nouns import Nouns
from escalate.envs._webshop.products import Product

with needs_extra("webshop"):
    from rapidfuzz.fuzz import token_set_ratio

_CATEGORY_SEPARATOR = "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}"


def reward(goal: Goal, bought: Product, price: float, chosen: Iterable[str], nouns: Nouns) -> float:
    """The share of the goal's demands that are met, scaled down for the wrong type of product."""
    texts = [text.lower() for text in (bought.title, " ".join(bought.bullets), bought.description)]
    attributes = sum(
        any(wanted in text for text in texts) or _resembles(wanted, bought.attributes)
        for wanted in goal.attributes
    )
    values = [_as_colour(value) for value in chosen]
    options = sum(_resembles(_as_colour(wanted), values) for wanted in goal.options)
    met = attributes + options + (price <= goal.price_limit)
    demands = len(goal.attributes) + len(goal.options) + 1
    return met / demands * _type_factor(goal.product, bought, nouns) if met else 0.0


def _type_factor(wanted: Product, bought: Product, nouns: Nouns) -> float:
    named = nouns(wanted.title)
    overlap = len(set(named) & set(nouns(bought.title))) / len(named) if named else 0.2
    if overlap < 0.1:
        return 0.1 if overlap else 0.0
    related = wanted.query == bought.query or len(_categories(wanted) & _categories(bought)) >= 2
    return 1.0 if related or overlap > 0.2 else 0.5


def _categories(product: Product) -> set[str]:
    return {part.strip() for part in product.category_path.split(_CATEGORY_SEPARATOR)}


def _as_colour(option: str | tuple[str, str]) -> str:
    # A pair must hold the colour whole, and is otherwise compared as it prints. That is why the
    # very product that a synthetic goal describes can score under 1.
    return next((colour for colour in COLOURS if colour in option), str(option))


def _resembles(wanted: str, offered: Iterable[str]) -> bool:
    return any(round(token_set_ratio(wanted, text, processor=_words)) > 85 for text in offered)


def _words(text: str) -> str:
    """Text as thefuzz prepares it: it drops Latin-1 letters, and keeps underscores."""
    return re.sub(r"\W", " ", re.sub(r"[\x80-\xff]", "", text)).lower().strip()
