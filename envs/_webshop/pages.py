"""Pages as a model sees them: laid out from the original's text, and read back from a prompt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from escalate.envs._webshop.backend import SEPARATOR, Screen

BACK, PREVIOUS, NEXT, BUY = "Back to Search", "< Prev", "Next >", "Buy Now"
DETAILS = ("Description", "Features", "Reviews")
MORE = "..."


class Limits(NamedTuple):
    """How much of a page is shown. None is all of it."""

    results: int | None = None
    title_words: int | None = None
    option_values: int | None = None
    detail_words: int | None = None


class Listing(NamedTuple):
    asin: str
    title: str
    price: str


@dataclass(frozen=True)
class Page:
    """What can be read off a laid-out page."""

    kind: Literal["search", "results", "item", "details"]
    buttons: list[str]
    instruction: str = ""
    listings: list[Listing] = field(default_factory=list)
    title: str = ""
    price: str = ""
    options: dict[str, list[str]] = field(default_factory=dict)
    abridged: bool = False
    """Whether the page has clickable things that are not shown."""

    def may_offer(self, target: str) -> bool:
        values = (value for group in self.options.values() for value in group)
        shown = [*self.buttons, *(listing.asin for listing in self.listings), *values]
        return self.abridged or target in map(str.lower, shown)


def words_of(text: str) -> set[str]:
    return set(re.findall(r"\w+(?:\.\d+)?", text.lower()))


def lay_out(screen: Screen, limits: Limits) -> str:
    """A page with one thing to a line, and what can be clicked in square brackets."""
    # Spaces inside an option's value stay, because a click must repeat them.
    parts = [part.replace("\n", " ") for part in screen.text.split(SEPARATOR)]
    if BACK not in parts:
        return f"Instruction: {parts[-2]}\nSearch page."
    instruction, body = parts[parts.index(BACK) - 1], parts[parts.index(BACK) + 1 :]
    if NEXT.lower() in screen.clickables:
        return _results(body, screen.clickables, limits)
    if BUY.lower() in screen.clickables:
        return _item(body[1:], screen.clickables, instruction, limits)
    text = _clipped(" ".join(body[1:]), limits.detail_words) or "none"
    return f"Details: {text}\n{_bracketed([BACK, PREVIOUS])}"


def _results(body: list[str], clickables: Sequence[str], limits: Limits) -> str:
    end = body.index(NEXT) + 1
    rows: list[list[str]] = []
    for part in body[end:]:
        if part.lower() in clickables and (not rows or len(rows[-1]) > 1):
            rows.append([part])
        else:
            rows[-1].append(part)
    lines = [
        f"[{asin}] {_clipped(' '.join(title), limits.title_words)} | {price}"
        for asin, *title, price in rows[: limits.results]
    ]
    hidden = [MORE] if len(lines) < len(rows) else []
    return "\n".join([body[0], *lines, *hidden, _bracketed([BACK, *body[1:end]])])


def _item(body: list[str], clickables: Sequence[str], instruction: str, limits: Limits) -> str:
    price_at = max(i for i, part in enumerate(body) if part.startswith("Price: "))
    values = set(clickables)
    groups: dict[str, list[str]] = {}
    name = "option"
    for part in body[: price_at - 1]:
        if part in values:
            groups.setdefault(name, []).append(part)
        else:
            name = part
    lines = [f"Product: {_clipped(body[price_at - 1], limits.title_words)}", body[price_at]]
    for name, group in groups.items():
        shown = _nearest(group, instruction, limits.option_values)
        lines.append(f"{name}: {_bracketed(shown)}" + f" {MORE}" * (len(shown) < len(group)))
    return "\n".join([*lines, _bracketed([BACK, PREVIOUS, *DETAILS, BUY])])


def _nearest(values: list[str], instruction: str, limit: int | None) -> list[str]:
    """The values most like the instruction, in the page's order, so that a cut hides no answer."""
    if limit is None or len(values) <= limit:
        return values
    asked, text = words_of(instruction), instruction.lower()

    def likeness(value: str) -> tuple[int, int]:
        return len(value) * (value in text), len(words_of(value) & asked)

    kept = sorted(values, key=likeness, reverse=True)[:limit]
    return [value for value in values if value in kept]


def _clipped(text: str, words: int | None) -> str:
    return " ".join(text.split()[:words])


def _bracketed(labels: Sequence[str]) -> str:
    return " ".join(f"[{label}]" for label in labels)


def read_page(text: str) -> Page | None:
    """The page that `lay_out` wrote as `text`, or None if it is some other message."""
    first, *lines = text.split("\n")
    if not lines:
        return None
    buttons = lines.pop()[1:-1].split("] [")
    abridged = any(line.endswith(MORE) for line in lines)
    if first.startswith("Instruction: "):
        return Page("search", [], instruction=first.removeprefix("Instruction: "))
    if first.startswith("Details: "):
        return Page("details", buttons)
    if first.startswith("Page "):
        rows = (re.fullmatch(r"\[(.+?)\] (.*) \| (.*)", line) for line in lines)
        listings = [Listing(*row.groups()) for row in rows if row]
        return Page("results", buttons, listings=listings, abridged=abridged)
    if first.startswith("Product: ") and lines:
        groups = (re.match(r"(.*?): \[(.*)\]", line) for line in lines[1:])
        return Page(
            "item",
            buttons,
            title=first.removeprefix("Product: "),
            price=lines[0].removeprefix("Price: "),
            options={group[1]: group[2].split("] [") for group in groups if group},
            abridged=abridged,
        )
    return None
