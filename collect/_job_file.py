"""Reads a job from a TOML file or by its bundled name, with `--set` applied."""

import sys
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from escalate._errors import BadInput, suggestion
from escalate._validation import Location, explain
from escalate.collect._job import Job

MAX_BYTES = 1024**2
_BUNDLED = Path(__file__).with_name("jobs")


def read_job(name: str, overrides: Sequence[str] = ()) -> Job:
    """The job, with modules beside it and in the current folder made importable."""
    file = _find(name)
    table = _read_toml(file)
    tasks = table.get("tasks")
    if isinstance(tasks, dict) and isinstance(tasks.get("path"), str):
        beside = file.parent / tasks["path"]
        tasks["path"] = tasks["path"] if tasks["path"].startswith("~") else str(beside)
    for override in overrides:
        _apply(table, override)
    try:
        job = Job.model_validate(table)
    except ValidationError as error:
        raise BadInput(f"In the job {name}: {explain(error, _keys_of)}") from None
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
    except (tomllib.TOMLDecodeError, RecursionError) as error:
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
    if not text:
        table.pop(name, None)
        return
    try:
        table[name] = tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        table[name] = text


def _keys_of(table: Location) -> Iterable[str]:
    model: Any = Job
    for name in table:
        model = model.model_fields[name].annotation
    return list(model.model_fields)
