"""Says what a text is, when it is not the JSON Lines that it should be."""

import re
from json import JSONDecodeError
from pathlib import Path

_SEPARATOR = re.compile(r'[,;\t|]|""')
_PYTHON = re.compile(r"'|(True|False|None)\b")


def what_file_is(path: Path, lines: list[str]) -> str:
    """For a file whose first line starts no row. A title may stand above a table's header."""
    if any(line.startswith('{"') for line in lines):
        return "this is not a JSON object. Remove any title or comment above the rows"
    if {".csv", ".tsv"} & {*map(str.lower, path.suffixes)} or any(map(_SEPARATOR.search, lines)):
        return (
            "this looks like a CSV or TSV table, not JSON. Save it as JSON Lines: one object for "
            "each row, with the columns as keys, and lists as JSON lists rather than as text"
        )
    return "not valid JSON. Each line should hold one whole JSON object"


def what_line_is(error: JSONDecodeError) -> str:
    read, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :].strip()
    if python := as_python(error):
        return python
    if not rest and read.lstrip().removeprefix("\ufeff") == "[":
        return "an array starts here, after rows on lines of their own. Save it as JSON Lines too"
    if not rest and read.endswith(("{", "[", ",")):
        return (
            "the object goes on past the end of the line, as in pretty-printed JSON. Put each "
            "object on one line, as `jq -c .` does, or put them all in one array"
        )
    if rest == "," and read.endswith("}"):
        return "a comma follows the object. Remove it, since JSON Lines has none between rows"
    return (
        f"not valid JSON ({error.msg}, at column {error.colno}). "
        "Each line should hold one whole JSON object"
    )


def as_python(error: Exception) -> str | None:
    if isinstance(error, JSONDecodeError) and _PYTHON.match(error.doc, error.pos):
        return "this is Python's notation, not JSON. Save each row with `json.dumps`, not `str`"
    return None
