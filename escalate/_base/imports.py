"""Loads the user's own code, named as `module:name`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from escalate._base.errors import BadInput


def names_code(spec: str) -> bool:
    """Whether `spec` has the form `module:name`."""
    module, _, name = spec.partition(":")
    return all(part.isidentifier() for part in [*module.split("."), *name.split(".")])


def import_named(spec: str) -> Any:
    """The function or class that `module:name` names."""
    if not names_code(spec):
        raise BadInput(f"{spec!r} should have the form module:name, such as my_agent:step.")
    try:
        found = resolve_name(spec)
    except Exception as error:
        raise BadInput(
            f"Could not load {spec!r}: {type(error).__name__}: {error}. The module must be "
            "installed, or lie beside the job file or in the current folder."
        ) from error
    if not callable(found):
        raise BadInput(f"{spec!r} is a {type(found).__name__}. Name a function or a class.")
    return found


def look_in(folders: Iterable[Path]) -> None:
    """Make modules importable from these folders too, and from the current one."""
    for folder in map(str, map(Path.resolve, [Path.cwd(), *folders])):
        if folder not in sys.path:
            sys.path.append(folder)
