"""Reads the official product files one record at a time: the largest is over 5 GB."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Any, NamedTuple

from escalate._base.errors import BadInput, needs_extra

with needs_extra("webshop"):
    import ijson  # type: ignore[import-untyped]

_UNLISTED_PRICE = 100.0


class Product(NamedTuple):
    asin: str
    title: str
    description: str
    bullets: list[str]
    options: dict[str, list[str]]
    prices: list[float]
    """One price, or the two ends of a range."""
    attributes: list[str]
    category: str
    category_path: str
    query: str
    """The Amazon search that the product was scraped from."""

    @property
    def price_label(self) -> str:
        return " to ".join(f"${price}" for price in self.prices)

    @property
    def document(self) -> str:
        """The text that searches match."""
        options = (f"{name}: {', '.join(values)}" for name, values in self.options.items())
        return " ".join([self.title, self.description, *self.bullets[:1], ", and ".join(options)])


class ProductFiles(NamedTuple):
    items: Path
    attributes: Path
    human_goals: Path | None


def find_files(path: Path) -> ProductFiles:
    """The files in a folder, the full catalogue first, or those that go with one items file."""
    if path.is_file() and path.name.startswith("items_shuffle"):
        items: Path | None = path
    else:
        items = _find(path, "items_shuffle") or _find(path, "items_shuffle_1000")
    if items is None:
        raise BadInput(
            f"There is no items_shuffle.json or items_shuffle_1000.json in {path}. Set `path` to "
            "the data folder that WebShop's setup.sh fills (github.com/princeton-nlp/WebShop)."
        )
    name = items.name.partition(".")[0].replace("items_shuffle", "items_ins_v2")
    if (attributes := _find(items.parent, name)) is None:
        raise BadInput(f"{items} needs {name}.json beside it. WebShop's setup.sh fetches both.")
    return ProductFiles(items, attributes, _find(items.parent, "items_human_ins"))


def _find(folder: Path, name: str) -> Path | None:
    candidates = (folder / f"{name}.json", folder / f"{name}.json.gz")
    return next((path for path in candidates if path.is_file()), None)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame `path` for what goes wrong while its records are taken apart."""
    unreadable = (ijson.JSONError, gzip.BadGzipFile, zlib.error, EOFError, PermissionError)
    try:
        yield
    except (*unreadable, LookupError, TypeError, AttributeError, ValueError) as error:
        detail = f"{type(error).__name__}: {error}".splitlines()[0]
        raise BadInput(
            f"{path} is cut short or is not in WebShop's format ({detail}). Download it again."
        ) from error


def read_items(path: Path) -> Iterator[dict[str, Any]]:
    """The records of a list of products, less those with no usable ASIN."""
    with _open(path) as file:
        for item in ijson.items(file, "item"):
            if item["asin"] != "nan" and len(item["asin"]) <= 10:
                yield item


def read_by_asin(path: Path) -> Iterator[tuple[str, Any]]:
    with _open(path) as file:
        yield from ijson.kvitems(file, "", use_float=True)


def _open(path: Path) -> BufferedIOBase:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def as_product(item: dict[str, Any], attributes: list[str] | None) -> Product:
    bullets = item["small_description"]
    amounts = (item.get("pricing") or "").split("$")[1:3]
    return Product(
        asin=item["asin"],
        title=item["name"],
        description=item["full_description"],
        bullets=bullets if isinstance(bullets, list) else [bullets],
        options={
            name.lower(): [choice["value"].strip().replace("/", " | ").lower() for choice in group]
            for name, group in (item["customization_options"] or {}).items()
            if group is not None
        },
        prices=[float(re.sub(r"[^\d.]", "", amount)) for amount in amounts] or [_UNLISTED_PRICE],
        attributes=["DUMMY_ATTR"] if attributes is None else attributes,
        category=item["category"],
        category_path=item["product_category"],
        query=item["query"].lower().strip(),
    )
