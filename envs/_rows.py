"""Reads a file of rows that a user wrote or fetched, and says where it is wrong."""

import gzip
import json
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO, TypeVar

from escalate._errors import BadInput, needs_extra

T = TypeVar("T")

MAX_LINE = 16 * 1024**2
MAX_DEPTH = 64
MAX_ARRAY = 256 * 1024**2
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


def read_rows(path: Path, read: Callable[[dict[str, Any]], T], columns: Collection[str]) -> list[T]:
    """As `read_json_lines`, but also of a JSON array, or of these `columns` of a Parquet file."""
    if path.suffix.lower() == ".parquet":
        rows = _parquet_rows(path, columns)
    elif _holds_array(path):
        rows = _array_rows(path)
    else:
        return read_json_lines(path, read)
    results = []
    for number, row in enumerate(rows, 1):
        with _located(f"{path}, row {number}"):
            if not isinstance(row, dict):
                raise BadInput("each row should be a JSON object")
            results.append(read(_checked(row)))
    if not results:
        raise BadInput(f"{path} has no rows. Fetch it again, or name another file.")
    return results


def file_in(path: Path, stems: Sequence[str]) -> Path:
    """`path` itself, or if it is a folder, its file of rows with the first of these names."""
    if not path.is_dir():
        return path
    for stem in stems:
        for ending in ".json", ".jsonl", ".json.gz", ".jsonl.gz":
            if (file := path / (stem + ending)).is_file():
                return file
    raise BadInput(
        f"{path} holds no {stems[0]}.json or {stems[0]}.jsonl, plain or gzipped. "
        "Set tasks.path to the file of tasks itself."
    )


def text_at(row: dict[str, Any], key: str) -> str:
    """A field that must hold text."""
    if key not in row:
        found = ", ".join(list(row)[:12]) or "no keys"
        raise BadInput(f"`{key}` is missing (the row has {found}). Check tasks.env and tasks.path")
    if not (isinstance(value := row[key], str) and value.strip()):
        raise BadInput(f"`{key}` should be text, and not empty")
    return value


def _holds_array(path: Path) -> bool:
    with _text(path) as file:
        return file.read(4096).lstrip().startswith("[")


def _array_rows(path: Path) -> Iterator[object]:
    with _text(path) as file:
        text = file.read(MAX_ARRAY + 1)
    if len(text) > MAX_ARRAY:
        raise BadInput(f"{path} is an array of over {MAX_ARRAY:,} characters. Use JSON Lines.")
    try:
        yield from json.loads(text, parse_constant=_refuse_constant)
    except (RecursionError, ValueError) as error:
        raise BadInput(
            f"{path} is not a valid JSON array ({error}). Put that right, or fetch it again."
        ) from None


def _parquet_rows(path: Path, columns: Collection[str]) -> Iterator[object]:
    with needs_extra("acecode"):
        import pyarrow  # type: ignore[import-untyped]
        from pyarrow import parquet

    size = 0
    try:
        with path.open("rb") as source, parquet.ParquetFile(source) as file:
            wanted = [name for name in file.schema_arrow.names if name.strip().lower() in columns]
            # Small batches, since a value that repeats is stored once and unpacked many times.
            for batch in file.iter_batches(batch_size=64, columns=wanted or None):
                _limit_unpacked(path, size := size + batch.nbytes)
                yield from batch.to_pylist()
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise BadInput(
            f"Cannot read {path} as Parquet ({error}). Check the path, and that the whole file "
            "was fetched, not its Git LFS pointer."
        ) from None


def _limit_unpacked(path: Path, size: int) -> None:
    if size > MAX_UNPACKED:
        raise BadInput(
            f"{path} unpacks to over {MAX_UNPACKED:,} bytes. "
            "If that is as it should be, save it as plain JSON Lines."
        )


def _lines(path: Path) -> Iterator[str]:
    size = 0
    with _text(path) as file:
        for line in iter(partial(file.readline, MAX_LINE + 1), ""):
            if _is_packed(path):
                _limit_unpacked(path, size := size + len(line))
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
    except json.JSONDecodeError as error:
        raise BadInput(
            f"not valid JSON ({error.msg}, at column {error.colno}). "
            "Each line should hold one whole JSON object"
        ) from None
    except (RecursionError, ValueError) as error:
        raise BadInput(f"it cannot be read ({error})") from None
    if not isinstance(row, dict):
        raise BadInput("each line should hold one JSON object, and no array around them")
    return _checked(row)


def _checked(row: dict[str, Any]) -> dict[str, Any]:
    level: list[Any] = [row]
    for _ in range(MAX_DEPTH):
        level = [item for value in level for item in _children(value)]
    if level:
        raise BadInput(f"it is nested more than {MAX_DEPTH} deep")
    try:
        size = len(json.dumps(row, ensure_ascii=False, default=str).encode())
    except UnicodeEncodeError:
        raise BadInput("it holds half of a Unicode surrogate pair. Remove that escape") from None
    if size > 4 * MAX_LINE:
        raise BadInput(f"it is over {4 * MAX_LINE:,} bytes. Put one task in each row")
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
