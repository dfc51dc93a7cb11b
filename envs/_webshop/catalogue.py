"""Looks things up in a built index. Products stay on disk until they are asked for."""

import json
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from escalate.envs._shared.replies import encodable
from escalate.envs._webshop.products import Product

_LISTING = np.dtype([("asin", "U10"), ("length", "i8"), ("low", "f8"), ("high", "f8")])
_WISH = np.dtype([("id", "i8"), ("product", "i8"), ("goal_count", "i8")])


class Catalogue:
    """Products go by their number, which is their place in the file. Safe across threads."""

    def __init__(self, index: Path) -> None:
        uri = f"{index.resolve().as_uri()}?immutable=1"
        self._database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._lock = threading.Lock()
        self.listings = self._table(
            _LISTING, "SELECT asin, length, low, high FROM listings ORDER BY number"
        )
        """By product: ASIN, count of search terms, and price range (`high` may be NaN)."""
        self.product = lru_cache(maxsize=4096)(self._product)

    def _product(self, number: int) -> Product:
        [(fields,)] = self._rows("SELECT fields FROM products WHERE number = ?", number)
        return Product(*json.loads(fields))

    def filed_under(self, column: Literal["category", "query"], value: str) -> tuple[int, ...]:
        query = f"SELECT number FROM listings WHERE {column} = ? ORDER BY number"
        return tuple(number for (number,) in self._rows(query, encodable(value)))

    def postings(self, term: str) -> np.ndarray:
        """A row of (product, occurrences) for each product that has `term`."""
        rows = self._rows("SELECT products_and_counts FROM postings WHERE term = ?", term)
        return np.frombuffer(b"".join(blob for (blob,) in rows), np.uintc).reshape(-1, 2)

    def wishes(self, kind: str) -> np.ndarray:
        query = "SELECT id, product, goal_count FROM wishes WHERE kind = ? ORDER BY id"
        return self._table(_WISH, query, kind)

    def wording(self, wish: int) -> tuple[str, list[str], list[str] | None]:
        """A wish's text and attributes, and its options if a person wrote it."""
        [(wording,)] = self._rows("SELECT wording FROM wishes WHERE id = ?", wish)
        text, attributes, options = json.loads(wording)
        return text, attributes, options

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._database.execute(query, values).fetchall()

    def _table(self, dtype: np.dtype, query: str, *values: object) -> np.ndarray:
        with self._lock:
            rows: Iterator[Any] = self._database.execute(query, values)
            return np.fromiter(rows, dtype)
