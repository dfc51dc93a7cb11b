"""Takes a run's folder for this process, if the job is the one that filled it."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from escalate._base.errors import BadInput
from escalate._chat.messages import SIDES
from escalate._models import SAMPLING, ModelSettings
from escalate.collect._job import Job
from escalate.collect._store.store import Store

_BEFORE_FORMAT_2 = {"weak.api": "chat", "strong.api": "chat"}


@contextmanager
def open_store(job: Job, folder: Path, live: bool = False) -> Iterator[tuple[Job, Store]]:
    """The lock ends with the process, however it dies. A `live` one may work beside a command."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            lock = folder / (".collecting" if live else ".lock")
            stack.enter_context(FileLock(lock, timeout=0, thread_local=False))
        except Timeout:
            raise BadInput(
                f"Another Escalate process is using {folder}. Wait for it, or use another --out."
            ) from None
        store = stack.enter_context(closing(Store(folder)))
        job = _with_first_defaults(job, store)
        _require_same_identity(job, store, folder)
        yield job, store


def write_whole(file: Path, content: bytes) -> None:
    """Replace a file in one move, so that no reader ever sees half of it."""
    file.parent.mkdir(exist_ok=True)
    unfinished = file.with_name(f".{file.name}.partial")
    unfinished.write_bytes(content)
    unfinished.replace(file)


def _with_first_defaults(job: Job, store: Store) -> Job:
    """A folder that began before a model's habits were known keeps sending what it sent."""
    before = store.note("identity") or {}
    sides: dict[str, ModelSettings] = {}
    for side in (side for side in SIDES if store.usage(side)["requests"]):
        settings = job.side(side)
        sent = {
            name: value
            for name in set(SAMPLING) - settings.model_fields_set
            if before.get(f"{side}.{name}")
            == (value := getattr(settings, name))
            != settings.sampling.get(name)
        }
        if sent:
            sides[side] = settings.model_copy(update=sent)
    return job.model_copy(update=sides)


def _require_same_identity(job: Job, store: Store, folder: Path) -> None:
    """A setting binds once a reply depends on it, so a first mistake can be put right."""
    before, now = _BEFORE_FORMAT_2 | (store.note("identity") or {}), job.identity()
    unused = tuple(f"{side}." for side in SIDES if not store.usage(side)["requests"])
    changes = [
        f"{key} was {before.get(key)!r} and is now {now.get(key)!r}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and not key.startswith(unused)
    ]
    if len(unused) == len(SIDES):
        store.forget_splits()
    elif changes:
        raise BadInput(
            f"The replies in {folder} were collected with other settings: {'; '.join(changes)}. "
            "Restore them, or use a new --out folder."
        )
    store.put_note("identity", now)
