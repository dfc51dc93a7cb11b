"""Pydantic's complaints about a job, in the job's own words."""

from collections.abc import Callable, Iterable

from pydantic import ValidationError

from escalate._errors import suggestion

Location = tuple[int | str, ...]


def explain(
    error: ValidationError, known_keys: Callable[[Location], Iterable[str]], table: Location = ()
) -> str:
    """One line for each wrong key. `known_keys` lists what a table may hold."""
    problems = error.errors()
    unknown = [problem["loc"] for problem in problems if problem["type"] == "extra_forbidden"]
    # A misspelt key also leaves the right one missing, which is no second mistake.
    if unknown:
        return "\n".join(
            f"Unknown key {_dotted((*table, *key))}. "
            + suggestion(str(key[-1]), known_keys(key[:-1]))
            for key in unknown
        )
    lines = []
    for problem in problems:
        key = _dotted((*table, *problem["loc"]))
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if problem["type"] == "missing":
            lines.append(f"{key} is missing. Add it to the job, or give it with --set.")
        else:
            lines.append(f"{key}: {reason.rstrip('.')}." if key else reason)
    return "\n".join(lines)


def _dotted(location: Location) -> str:
    return ".".join(map(str, location))
