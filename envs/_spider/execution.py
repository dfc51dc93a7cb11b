"""Runs in a helper process: executes a query read-only, and names its result."""

import hashlib
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, groupby, permutations, product, takewhile

from sqlparse.lexer import tokenize

MAX_ROWS = 250_000
MAX_VALUE_BYTES = 10_000_000

Column = tuple[str, ...]

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE)
_UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer")
_FILE_FAULTS = ("SQLITE_CANTOPEN", "SQLITE_CORRUPT", "SQLITE_IOERR", "SQLITE_NOTADB")
_THIS_YEAR = re.compile(r"YEAR\s*\(\s*CURDATE\s*\(\s*\)\s*\)", re.IGNORECASE)


def result(uri: str, query: str, keep_distinct: bool, ordered: bool) -> str | None:
    """A digest that two results share if they match, or None if the query fails."""
    rows = _rows(uri, _prepared(query, keep_distinct))
    if rows is None:
        return None
    columns = list(zip(*(map(_spelling, row) for row in rows), strict=True))
    # Rows that are all alike have no order, so a top-1 query can match an aggregate.
    if ordered and len(set(rows)) > 1:
        form = "ordered", sorted(columns)
    else:
        form = "bag", min(sorted(zip(*order, strict=True)) for order in _orders(columns))
    return hashlib.sha256(repr(form).encode()).hexdigest()[:32]


def _prepared(query: str, keep_distinct: bool) -> str:
    """The first statement, with the repairs that the official evaluator makes."""
    query = _THIS_YEAR.sub("2020", re.sub(r"([<>!]) =", r"\1=", query))
    tokens = tokenize(query)  # type: ignore[no-untyped-call]
    words = takewhile(lambda word: word != ";", (word for _, word in tokens))
    return "".join(word for word in words if keep_distinct or word.lower() != "distinct")


def _rows(uri: str, query: str) -> list[tuple[object, ...]] | None:
    with closing(sqlite3.connect(uri, uri=True)) as database:
        # Some of Spider's own databases hold text that is not UTF-8.
        database.text_factory = lambda raw: raw.decode(errors="ignore")
        # A large sort then counts against the memory limit, and never fills a disk.
        database.execute("PRAGMA temp_store = MEMORY")
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        database.set_authorizer(_authorize)
        try:
            cursor = database.execute(query)
            rows = cursor.fetchmany(MAX_ROWS + 1)
        except (sqlite3.Error, ValueError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_FILE_FAULTS):
                raise OSError(f"{error}, in {uri}. Fetch that database again.") from error
            return None
        return rows if cursor.description and len(rows) <= MAX_ROWS else None


def _authorize(action: int, _: str | None, name: str | None, *context: str | None) -> int:
    is_safe_call = action == sqlite3.SQLITE_FUNCTION and name not in _UNSAFE_FUNCTIONS
    return sqlite3.SQLITE_OK if is_safe_call or action in _READING else sqlite3.SQLITE_DENY


def _spelling(value: object) -> str:
    """The same for values that Python holds equal, such as 2 and 2.0."""
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _orders(columns: Sequence[Column]) -> Iterator[list[Column]]:
    """The columns, sorted by the values that they hold. Ties are tried in every order."""
    ties = [list(group) for _, group in groupby(sorted(columns, key=sorted), key=sorted)]
    choices = [
        [
            [column for column in order for _ in range(tied.count(column))]
            for order in permutations(set(tied))
        ]
        for tied in ties
    ]
    return (list(chain(*choice)) for choice in product(*choices))
