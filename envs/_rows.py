"""Reads a JSON Lines file that a user wrote, and says where it is wrong."""

import gzip
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO, TypeVar

from escalate._errors import BadInput

T = TypeVar("T")

MAX_LINE = 16 * 1024**2
MAX_DEPTH = 64
MAX_UNPACKED = 2 * 1024**3


def read_json_lines(path: Path, read: Callable[[dict[str, Any]], T]) -> list[T]:
    """`read` of each row, whose keys are lower-cased. Its `BadInput` gains the line number."""
    results = []
    for number, line in enumerate(_lines(path), 1):
        with _located(f"{path}, line {number}"):
            results += [read(_row(line))] if line.strip() else []
    if not results:
        raise BadInput(f"{path} is empty. It should hold one JSON object on each line.")
    return results


def _lines(path: Path) -> Iterator[str]:
    size = 0
    with _text(path) as file:
        for line in iter(partial(file.readline, MAX_LINE + 1), ""):
            size += len(line)
            if size > MAX_UNPACKED and _is_packed(path):
                raise BadInput(
                    f"{path} unpacks to over {MAX_UNPACKED:,} characters. "
                    "If that is as it should be, unpack it and name the result."
                )
            yield line


def _is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def _text(path: Path) -> Iterator[TextIO]:
    try:
        with (gzip.open if _is_packed(path) else open)(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Unpack it, or save it as UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise BadInput(
            f"{path} is not a whole gzip file. Fetch it again, or if it is already unpacked, "
            "take .gz off its name."
        ) from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None


@contextmanager
def _located(place: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        end = "" if str(error).endswith((".", "?")) else "."
        raise BadInput(f"{place}: {error}{end}") from None


def _row(line: str) -> dict[str, Any]:
    if len(line) > MAX_LINE:
        raise BadInput(f"the line is over {MAX_LINE:,} characters. Put one object on each line")
    try:
        row = json.loads(line, parse_constant=_refuse_constant)
        json.dumps(row, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise BadInput(
            f"not valid JSON ({error.msg}, at column {error.colno}). "
            "Each line should hold one whole JSON object"
        ) from None
    except UnicodeEncodeError:
        raise BadInput("it holds half of a Unicode surrogate pair. Remove that escape") from None
    except (RecursionError, ValueError) as error:
        raise BadInput(f"it cannot be read ({error})") from None
    if not isinstance(row, dict):
        raise BadInput("each line should hold one JSON object, and no array around them")
    level: list[Any] = [row]
    for _ in range(MAX_DEPTH):
        level = [item for value in level for item in _children(value)]
    if level:
        raise BadInput(f"it is nested more than {MAX_DEPTH} deep")
    return {key.strip().lower(): value for key, value in row.items()}


def _children(value: object) -> list[Any]:
    return (
        list(value.values())
        if isinstance(value, dict)
        else value
        if isinstance(value, list)
        else []
    )


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON; write null")
