"""Reads a JSON Lines file that a user wrote, and says where it is wrong."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from escalate._errors import BadInput

T = TypeVar("T")

MAX_LINE = 16 * 1024**2
MAX_DEPTH = 64


def read_json_lines(path: Path, read: Callable[[dict[str, Any]], T]) -> list[T]:
    """`read` of each row, whose keys are lower-cased. Its `BadInput` gains the line number."""
    results = []
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
                try:
                    results += [read(_row(line))] if line.strip() else []
                except BadInput as error:
                    end = "" if str(error).endswith((".", "?")) else "."
                    raise BadInput(f"{path}, line {number}: {error}{end}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Unpack it, or save it as UTF-8.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if not results:
        raise BadInput(f"{path} is empty. It should hold one JSON object on each line.")
    return results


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
