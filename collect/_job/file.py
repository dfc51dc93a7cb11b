"""Reads a job from a TOML file or by its bundled name, with `--set` applied."""

import json
import re
import sys
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from escalate._base.errors import BadInput, suggestion
from escalate._base.validation import Location, explain, is_deeper
from escalate.collect._job.job import SIDES, Job

MAX_BYTES = 1024**2
MAX_DEPTH = 64
_BUNDLED = Path(__file__).with_name("jobs")


def read_job(name: str, overrides: Sequence[str] = ()) -> Job:
    """The job, with modules beside it and in the current folder made importable."""
    try:
        table = _read_toml(file := _find(name))
    except OSError as error:
        raise BadInput(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    tasks = table.get("tasks")
    if isinstance(tasks, dict) and isinstance(tasks.get("path"), str):
        beside = file.parent / tasks["path"]
        tasks["path"] = tasks["path"] if tasks["path"].startswith("~") else str(beside)
    for override in overrides:
        _apply(table, override)
    try:
        job = _checked(table)
    except BadInput as error:
        raise BadInput(f"In the job {name}: {error}") from None
    for folder in {Path.cwd(), file.parent.resolve()} - {_BUNDLED.resolve()}:
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
    return job


def _find(name: str) -> Path:
    bundled = {file.stem: file for file in _BUNDLED.glob("*.toml")}
    if Path(name).is_file():
        return Path(name)
    if name not in bundled:
        raise BadInput(f"{name} is neither a file nor a bundled job. {suggestion(name, bundled)}")
    return bundled[name]


def _read_toml(file: Path) -> dict[str, Any]:
    if file.stat().st_size > MAX_BYTES:
        raise BadInput(f"{file} is over 1 MiB, so it is no job. Tasks go in `tasks.path`.")
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise BadInput(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(
            f"{file} is not valid TOML: {error}. Put that line right. Curly quotes, no-break "
            "spaces and backslashes between double quotes are the usual causes."
        ) from None


def _apply(table: dict[str, Any], override: str) -> None:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not (key and equals):
        raise BadInput(f"--set takes key=value, such as tasks.limit=40, not {override!r}.")
    *parents, name = key.split(".")
    for parent in parents:
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise BadInput(f"--set {key}: {parent} is a value, not a table.")
    if text:
        table[name] = _value_of(text, _type_at((*parents, name)) in (str, str | None))
    else:
        table.pop(name, None)


def _value_of(text: str, wants_text: bool) -> object:
    """A TOML value, or else plain text. A model called 1.10 is no number."""
    try:
        [value] = tomllib.loads(f"value = {text}").values()
    except (ValueError, RecursionError):
        return text
    return text if wants_text and not isinstance(value, str) else value


def _checked(table: dict[str, Any]) -> Job:
    if is_deeper(table, MAX_DEPTH):
        raise BadInput(f"a setting is nested more than {MAX_DEPTH} deep. Remove or flatten it.")
    _require_storable(table)
    try:
        job = Job.model_validate(table)
    except ValidationError as error:
        raise BadInput(explain(error, _keys_of)) from None
    if re.search(r"[\0-\x1f]", job.tasks.path or ""):
        raise BadInput(
            "tasks.path holds a control character, such as \\t or \\n. "
            "Put a path that has backslashes between single quotes."
        )
    for side in SIDES:
        try:
            json.dumps(job.side(side).extra_body, allow_nan=False)
        except (TypeError, ValueError):
            raise BadInput(
                f"{side}.extra_body is sent as JSON, which has no dates, nan or inf. "
                "Put that value between quotes, or leave it out."
            ) from None
    return job


def _require_storable(table: dict[str, Any]) -> None:
    """A command line may hold bytes that are no text, and TOML a number too long to print."""
    try:
        json.dumps(table, ensure_ascii=False, default=str).encode()
    except UnicodeEncodeError:
        raise BadInput("a path or a --set is not UTF-8 text. Use other characters.") from None
    except ValueError:
        raise BadInput("a number has thousands of digits. Use a smaller one.") from None


def _type_at(key: Location) -> Any:
    """What a setting or a table holds, or None where the job leaves that open."""
    kind: Any = Job
    for name in key:
        field = getattr(kind, "model_fields", {}).get(name)
        kind = field.annotation if field else None
    return kind


def _keys_of(table: Location) -> Iterable[str]:
    return list(_type_at(table).model_fields)
