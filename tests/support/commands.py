"""Runs the command line in this process, and reads what it wrote."""

import json
import sqlite3
from contextlib import closing

from typer.testing import CliRunner

from escalate._cli import app


def escalate(*arguments, ok=True):
    """The command's output. A traceback fails the test, whatever `ok` is."""
    result = CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)
    assert (result.exit_code == 0) == ok, result.output
    return result.output


class Project:
    """A job file and its run folder."""

    def __init__(self, folder, job):
        folder.mkdir(exist_ok=True)
        self.job, self.out = folder / "job.toml", folder / "run"
        self.job.write_text(job)

    def arguments(self, command, *settings):
        options = [part for setting in settings for part in ("--set", setting)]
        return [command, str(self.job), "--out", str(self.out), *options]

    def __call__(self, command, *settings, ok=True):
        return escalate(*self.arguments(command, *settings), ok=ok)

    @property
    def report(self):
        return json.loads((self.out / "report.json").read_text())

    def query(self, sql):
        with closing(sqlite3.connect(self.out / "store.sqlite")) as db:
            return db.execute(sql).fetchall()


def point(report, signal, budget):
    return next(p for p in report["signals"][signal]["points"] if p["budget"] == budget)
