"""The plugin's parts that need no vLLM. `test_vllm.py` runs it in a real server."""

import ast
import base64
import sys
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
import pytest
import torch

from escalate._base.errors import Unavailable
from escalate._vllm import interfaces
from escalate._vllm.worker import pooled

ROWS = torch.tensor([[1.0, 0], [2, 2], [4, 6], [90, 90]])
ENGINE = """
from dataclasses import dataclass

@dataclass
class Config:
    groups: list

class Parent:
    def __init__(self):
        self.table = None

class Runner(Parent):
    def __init__(self, config):
        super().__init__()

    def sample(self, logits, guesses): ...

    @classmethod
    def layout(cls, config): ...
"""


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """A module in vLLM's place."""
    (tmp_path / "some_engine.py").write_text(ENGINE)
    (tmp_path / "broken_engine.py").write_text("import absent_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("some_engine", None)


@pytest.mark.parametrize("version", ["0.32.0", "0.36.1+cpu", "0.100.0rc1", "1.0.0", "dev"])
def test_a_version_is_judged_by_its_interfaces_unless_it_is_too_old(version, engine, monkeypatch):
    monkeypatch.setattr(interfaces, "EVERYWHERE", {"some_engine": ["Runner"]})
    interfaces.require_supported(version)
    for old in "0.31.2", "0.9.0":
        with pytest.raises(Unavailable, match=f"later vLLM than {old}"):
            interfaces.require_supported(old)
    monkeypatch.setattr(interfaces, "EVERYWHERE", {"some_engine": ["Walker"]})
    with pytest.raises(Unavailable, match=r"some_engine\.Walker.*'vllm==0\.\d+\.\*'.*pooling"):
        interfaces.require_supported(version)


def test_all_that_is_missing_is_named_and_nothing_else(engine):
    there = ["sample", "sample(logits, guesses)", "layout(config)", "table"]
    needs = {
        "some_engine:Runner": [*there, "chair", "sample(logits)", "table()"],
        "some_engine:Config": ["groups", "layers"],
        "some_engine:Gone": ["one", "two"],
        "absent_engine.worker:Runner": ["one", "two"],
    }
    with pytest.raises(Unavailable) as refusal:
        interfaces.require(needs)
    assert str(refusal.value).split(": ")[1].split(". ")[0].split("; ") == [
        "some_engine.Runner.chair",
        "some_engine.Runner.sample(logits)",
        "some_engine.Runner.table()",
        "some_engine.Config.layers",
        "some_engine.Gone",
        "absent_engine.worker",
    ]


def test_a_broken_installation_is_not_blamed_on_the_version(engine):
    with pytest.raises(ModuleNotFoundError, match="absent_dependency"):
        interfaces.require({"broken_engine": ["Runner"]})


def test_a_method_that_connectors_must_now_have_is_named():
    class Base(ABC):
        @abstractmethod
        def flush(self): ...

    interfaces.require_complete(type("Whole", (Base,), {"flush": print}))
    with pytest.raises(Unavailable, match=r"flush.*pooling server"):
        interfaces.require_complete(type("Partial", (Base,), {}))


def test_every_name_imported_from_vllm_is_checked_first():
    checked = {
        f"{path.replace(':', '.')}.{member}."
        for path, members in interfaces.EVERYWHERE.items()
        for member in members
    }
    imported = {
        f"{node.module}.{alias.name}."
        for file in Path(interfaces.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "vllm"
        for alias in node.names
    }
    assert imported
    assert [name for name in imported if not any(c.startswith(name) for c in checked)] == []


def test_rows_past_the_reply_are_left_out_and_an_empty_reply_takes_the_prompt_s():
    states = pooled([ROWS, ROWS], [3, 1], lambda rows: rows)
    vectors = np.frombuffer(base64.b64decode(states["vectors"]), "<f4").reshape(3, -1)
    assert vectors.tolist() == [[1, 0], [3, 4], [1, 0]]


@pytest.mark.parametrize(("rows", "words"), [(0 * ROWS, "all-zero"), (ROWS[:2], "freed")])
def test_states_that_are_zero_or_missing_are_refused_by_name(rows, words):
    assert words in pooled([ROWS, rows], [3, 3], lambda rows: rows)["error"]
