"""The run store: every raw reply and all that was made of it, in one SQLite file."""

import json
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np

from escalate._base.arrays import Floats
from escalate._base.errors import BadInput, Unavailable
from escalate._chat.apis import ClientRequest
from escalate._chat.completion import Completion, Features, Reply
from escalate._chat.messages import Prompt, Role, Side
from escalate.collect._store.schema import FORMAT_VERSION, SCHEMA
from escalate.collect._store.spare_room import SpareRoom
from escalate.collect._store.state import Move, State, as_stored

STORE_FILE = "store.sqlite"
_PROMPT = -1
_FIRST_SAMPLES = "sample >= 0 AND sample < ?"
_EXTRAS = ("blend", "confidence")
_BUSY_SECONDS = 60
"""`escalate fit` may share a store with collect mode."""

Statement = tuple[str, Sequence[Sequence[object]]]
"""SQL, and the rows to run it for."""


class Store:
    """Safe across threads. A write outlives the process, and a reply outlives a power cut too."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / STORE_FILE
        self._lock = threading.Lock()
        self._db = sqlite3.connect(self._file, _BUSY_SECONDS, check_same_thread=False)
        self._spare = SpareRoom(folder)
        [(version,)] = self._read("PRAGMA user_version")
        if version > FORMAT_VERSION:
            raise BadInput(f"{self._file} has format {version}. Upgrade Escalate to read it.")
        with self._using() as db:
            db.execute("PRAGMA journal_mode = WAL")
            if version == 0:
                db.executescript(SCHEMA)
            elif version < FORMAT_VERSION:
                db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def close(self) -> None:
        with self._lock:
            self._db.close()
            self._spare.give_up()

    def require_room(self, size: int) -> None:
        """Hold this much of the disk for writes that would fail without it."""
        with self._lock:
            self._spare.require(size)

    def note(self, name: str) -> Any:
        rows = self._read("SELECT value FROM notes WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def put_note(self, name: str, value: object) -> None:
        self._write(("REPLACE INTO notes VALUES (?, ?)", [(name, json.dumps(value))]))

    def splits(self) -> dict[str, Any]:
        return dict(self._read("SELECT scenario, split FROM splits"))

    def put_splits(self, splits: Mapping[str, str]) -> None:
        self._write(("INSERT OR IGNORE INTO splits VALUES (?, ?)", [*splits.items()]))

    def forget_splits(self) -> None:
        self._write(("DELETE FROM splits", [()]))

    def state(self, key: str) -> State:
        [(task, prompt)] = self._read("SELECT task, prompt FROM states WHERE key = ?", key)
        stored = _unpacked(prompt)
        original = ClientRequest(*stored["original"]) if "original" in stored else None
        return State(
            task, Prompt(stored["messages"], stored["tools"], stored.get("_options"), original)
        )

    def state_keys(self) -> dict[str, list[str]]:
        """By task."""
        rows = self._read("SELECT task, group_concat(key) FROM states GROUP BY task")
        return {task: keys.split(",") for task, keys in rows}

    def prompt_token_ids(self, key: str) -> list[int] | None:
        [(packed,)] = self._read("SELECT token_ids FROM states WHERE key = ?", key)
        return _unpacked(packed) if packed else None

    def replies(self, key: str, side: Role) -> dict[int, Reply]:
        rows = self._read(
            "SELECT sample, reply FROM replies WHERE state = ? AND side = ?", key, side
        )
        return {sample: Reply(**json.loads(reply)) for sample, reply in rows}

    def has(self, table: Literal["replies", "effects"], key: str, counts: dict[Side, int]) -> bool:
        """Whether the table holds that many of each side's first samples."""
        query = f"SELECT count(*) FROM {table} WHERE state = ? AND side = ? AND {_FIRST_SAMPLES}"
        return all(self._read(query, key, side, n) == [(n,)] for side, n in counts.items())

    def put_replies(self, state: State, side: Role, first: int, completion: Completion) -> None:
        """Store one request's replies, numbered from `first`, together with what they cost."""
        statements = [_adding(state)]
        if side == "weak" and completion.prompt_token_ids:
            token_ids = (_packed(completion.prompt_token_ids), state.key)
            statements.append(("UPDATE states SET token_ids = ? WHERE key = ?", [token_ids]))
        cost = (side, completion.model, completion.prompt_tokens, completion.completion_tokens)
        replies = [
            (state.key, side, sample, json.dumps(vars(reply), default=str))
            for sample, reply in completion.numbered(first).items()
        ]
        self._write(
            *statements,
            ("INSERT INTO requests VALUES (NULL, ?, ?, ?, ?)", [cost]),
            ("INSERT INTO replies VALUES (?, ?, ?, (SELECT max(id) FROM requests), ?)", replies),
            flushed=True,
        )

    def usage(self, side: Role) -> dict[str, int]:
        """What has been bought from one side."""
        [row] = self._read(
            "SELECT count(*), total(prompt_tokens), total(completion_tokens) "
            "FROM requests WHERE side = ?",
            side,
        )
        return dict(
            zip(("requests", "prompt_tokens", "completion_tokens"), map(int, row), strict=True)
        )

    def mean_tokens(self, key: str, side: Side) -> tuple[float, float]:
        """The tokens in a state's prompt, and in one of its replies."""
        [(prompt, reply)] = self._read(
            "SELECT max(prompt_tokens), total(completion_tokens) / sum(count) FROM requests JOIN "
            "(SELECT request, count(*) AS count FROM replies WHERE state = ? AND side = ? "
            "GROUP BY request) ON request = id",
            key,
            side,
        )
        return prompt or 0, reply or 0

    def model_names(self, side: Side) -> list[str]:
        query = "SELECT DISTINCT model FROM requests WHERE side = ? AND model NOT NULL ORDER BY 1"
        return [name for (name,) in self._read(query, side)]

    def effects(self, key: str, side: Side) -> dict[int, str | None]:
        query = "SELECT sample, effect FROM effects WHERE state = ? AND side = ?"
        return dict(self._read(query, key, side))

    def put_effects(self, key: str, side: Side, effects: Mapping[int, str | None]) -> None:
        rows = [(key, side, sample, effect) for sample, effect in effects.items()]
        self._write(("REPLACE INTO effects VALUES (?, ?, ?, ?)", rows))

    def features(self, source: str, key: str, samples: Sequence[int]) -> Features | None:
        """The features of these weak samples, if all are stored."""
        if not (rows := self._vectors(source, key, (_PROMPT, *samples))):
            return None
        extras = {name: self._vectors(f"{source} {name}", key, samples) for name in _EXTRAS}
        return Features(
            rows[0], np.array(rows[1:]), **{k: np.array(v) for k, v in extras.items() if v}
        )

    def has_features(self, source: str, key: str, count: int) -> bool:
        query = f"SELECT count(*) FROM features WHERE source = ? AND state = ? AND {_FIRST_SAMPLES}"
        return self._read(query, source, key, count) == [(count,)]

    def _vectors(self, source: str, key: str, samples: Sequence[int]) -> list[Floats]:
        query = "SELECT sample, vector FROM features WHERE source = ? AND state = ?"
        vectors = dict(self._read(query, source, key))
        if not vectors.keys() >= set(samples):
            return []
        return [np.frombuffer(vectors[sample], "<f4") for sample in samples]

    def put_features(self, source: str, key: str, samples: Sequence[int], new: Features) -> None:
        # Stored vectors stay: made again in another batch, they would differ in the last bits.
        tables = {source: new.replies} | {f"{source} {n}": getattr(new, n) for n in _EXTRAS}
        vectors = [(source, _PROMPT, new.prompt)] + [
            (name, sample, vector)
            for name, table in tables.items()
            if table is not None
            for sample, vector in zip(samples, table, strict=True)
        ]
        rows = [(name, key, sample, v.astype("<f4").tobytes()) for name, sample, v in vectors]
        self._write(("INSERT OR IGNORE INTO features VALUES (?, ?, ?, ?)", rows))

    def states_with_features(self, source: str, limit: int) -> list[str]:
        query = "SELECT DISTINCT state FROM features WHERE source = ? LIMIT ?"
        return [key for (key,) in self._read(query, source, limit)]

    def forget_features(self, source: str) -> None:
        self._write(("DELETE FROM features WHERE source = ?", [(source,)]))

    def steps(self, phase: int, task: str) -> list[Move]:
        query = (
            "SELECT state, side, sample FROM steps WHERE phase = ? AND task = ? ORDER BY position"
        )
        return [Move(*row) for row in self._read(query, phase, task)]

    def visits(self, phase: int) -> list[tuple[str, str]]:
        """The task and the state's key of every step."""
        return self._read("SELECT task, state FROM steps WHERE phase = ?", phase)

    def put_step(
        self, phase: int, task: str, position: int, step: Move, state: State | None = None
    ) -> None:
        """Record a step. Whatever an earlier attempt did from there on no longer holds."""
        place = (phase, task, position)
        self._write(
            *([_adding(state)] if state else []),
            ("DELETE FROM episodes WHERE phase = ? AND task = ?", [(phase, task)]),
            ("DELETE FROM steps WHERE phase = ? AND task = ? AND position >= ?", [place]),
            ("INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?)", [(*place, *vars(step).values())]),
        )

    def episodes(self, phase: int) -> dict[str, str | None]:
        """The tasks whose episode has ended, each with its error if it failed."""
        return dict(self._read("SELECT task, error FROM episodes WHERE phase = ?", phase))

    def put_episode(self, phase: int, task: str, error: str | None) -> None:
        self._write(("REPLACE INTO episodes VALUES (?, ?, ?)", [(phase, task, error)]))

    def _read(self, query: str, *values: object) -> list[Any]:
        with self._using() as db:
            return db.execute(query, values).fetchall()

    def _write(self, *statements: Statement, flushed: bool = False) -> None:
        """All or none of them."""

        def commit() -> None:
            with db:
                for query, rows in statements:
                    db.executemany(query, rows)

        with self._using() as db:
            db.execute(f"PRAGMA synchronous = {'FULL' if flushed else 'NORMAL'}")
            try:
                commit()
            except sqlite3.OperationalError:
                # A full disk is not always called that: it may fail a flush, or a mapped file.
                if not self._spare.give_up():
                    raise
                commit()

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                yield self._db
        except sqlite3.DatabaseError as error:
            raise Unavailable(
                f"Cannot use {self._file}: {error}. Check that it is a run store and that the "
                "disk has room, then run this again."
            ) from error


def _adding(state: State) -> Statement:
    stored = as_stored(state.prompt)
    if original := state.prompt.original:
        stored["original"] = [original.api.name, original.body, original.betas]
    packed = _packed({key: value for key, value in stored.items() if value or key != "_options"})
    return "INSERT OR IGNORE INTO states VALUES (?, ?, ?, NULL)", [(state.key, state.task, packed)]


def _packed(value: object) -> bytes:
    return zlib.compress(json.dumps(value).encode())


def _unpacked(blob: bytes) -> Any:
    return json.loads(zlib.decompress(blob))
