"""The example job of each single-turn benchmark, from collection to report."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from commands import Project
from exercises import NUMBERS, write_rows

EXAMPLES = Path(__file__).parents[2] / "examples"


def math_tasks(folder):
    rows = ({"problem": f"Halve the number {n}.", "answer": f"{n}/2"} for n in NUMBERS)
    return write_rows(folder / "test.jsonl", rows)


def spider_tasks(folder):
    (folder / "database/shop").mkdir(parents=True)
    with closing(sqlite3.connect(folder / "database/shop/shop.sqlite")) as database, database:
        database.execute("CREATE TABLE item (id int)")
        database.executemany("INSERT INTO item VALUES (?)", [(n,) for n in range(30)])
    question, query = "How many are under the number {}?", "SELECT count(*) FROM item WHERE id < {}"
    rows = (
        {"db_id": "shop", "question": question.format(n), "query": query.format(n)} for n in NUMBERS
    )
    return write_rows(folder / "dev.jsonl", rows).parent


def acecode_tasks(folder):
    rows = (
        {"id": n, "question": f"Add the number {n}.", "test_cases": [f"assert add(1) == {n + 1}"]}
        for n in NUMBERS
    )
    return write_rows(folder / "tasks.jsonl", rows)


@pytest.mark.parametrize(
    ("name", "tasks"),
    [
        ("math", math_tasks),
        ("spider", spider_tasks),
        pytest.param("acecode", acecode_tasks, marks=pytest.mark.needs("bwrap")),
    ],
)
def test_from_collection_to_report(tmp_path, name, tasks):
    project = Project(tmp_path, (EXAMPLES / f"{name}.toml").read_text())
    models = [f"{side}.model=exercises:{side}_{name}" for side in ("weak", "strong")]
    project("run", f"tasks.path={tasks(tmp_path)}", *models, "features.model=exercises:features")
    report = project.report
    assert (report["weak"], report["strong"]) == (0.5, 1)
    assert [report["labels"][key] for key in ("states", "mean_d", "mean_g")] == [12, 0.5, 0]
