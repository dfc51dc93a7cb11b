"""A run's folder and its store: states, replies, features and splits."""

from escalate.collect._store.folder import open_store, write_whole
from escalate.collect._store.splits import (
    MIN_SCENARIOS,
    Splits,
    folds_of,
    scenario_of,
    shuffled,
    split_tasks,
)
from escalate.collect._store.state import GREEDY, Move, State, as_stored, task_named_for
from escalate.collect._store.store import STORE_FILE, Store

__all__ = [
    "GREEDY",
    "MIN_SCENARIOS",
    "STORE_FILE",
    "Move",
    "Splits",
    "State",
    "Store",
    "as_stored",
    "folds_of",
    "open_store",
    "scenario_of",
    "shuffled",
    "split_tasks",
    "task_named_for",
    "write_whole",
]
