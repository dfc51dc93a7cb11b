"""Compares our parser and verdicts with BFCL's own, on recorded single-turn replies.

Usage: python benchmarks/bfcl_parser.py single_turn.jsonl.gz
"""

import gzip
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from escalate import parse_action
from escalate.envs import Task, load_environment


def differences(rows: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """The rows on which the calls, and those on which the verdicts, differ from BFCL's."""
    categories = sorted({row["category"] for row in rows})
    environment = load_environment("bfcl_single_turn", categories=categories)
    found = defaultdict(list)
    for row in rows:
        episode = environment.start(Task(row["id"]))
        action = parse_action(row["result"], episode.prompt().tools)
        ours = [{call.name: call.arguments} for call in action.calls]
        if comparable(ours) != comparable(row["decoded"]):
            found["calls"].append(row | {"ours": action.error or ours})
        episode.step({"role": "assistant", "content": row["result"]})
        if episode.outcome().success != row["valid"]:
            found["verdicts"].append(row | {"ours": action.error or ours})
    return found


def comparable(calls: list[dict[str, Any]]) -> str:
    named = [{name.replace(".", "_"): value for name, value in call.items()} for call in calls]
    return json.dumps(named, sort_keys=True)


def decoded_rows(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [row for row in map(json.loads, lines) if row["decoded"] is not None]


if __name__ == "__main__":
    rows = decoded_rows(Path(sys.argv[1]))
    for kind, different in differences(rows).items():
        for row in different:
            print(json.dumps({"differs": kind} | row))
        same = len(rows) - len(different)
        print(f"{kind}: {same:,} of {len(rows):,} ({same / len(rows):.2%})", file=sys.stderr)
