"""Errors whose message tells the user what to do next. The command line prints them bare."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class EscalateError(Exception):
    """Something that the user can put right."""


class BadInput(EscalateError, ValueError):
    """A job, task file, router file or argument that cannot be used as it is."""


class RouterMismatch(BadInput):
    """A router was offered features other than those that it was fitted on."""


class RequestFailed(EscalateError):
    """One request failed for a reason of its own, so other tasks may still succeed."""


class GaveUp(RequestFailed):
    """A request met a passing fault on every attempt."""


class Unavailable(EscalateError):
    """A model or server cannot answer any request, so there is no point in going on."""


def described(error: Exception) -> str:
    """An error as text that can be stored and printed."""
    kind = "" if isinstance(error, EscalateError) else f"{type(error).__name__}: "
    return f"{kind}{error}".encode(errors="replace").decode()


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise Unavailable(
            f"This needs the package {error.name!r}. "
            f"From a clone of Escalate, run: pip install '.[{extra}]'"
        ) from error


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    choices = sorted(known)
    completions = [choice for choice in choices if choice.startswith(word.lower())]
    if close := completions or get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices)}."
