"""Writes episodes in the layout that `bfcl evaluate` reads."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from escalate.envs._bfcl.checker import Turn

# `bfcl evaluate` takes only the models that it knows. The name picks a decoder, nothing more.
DECODER_MODEL = "gpt-4.1-2025-04-14-FC"


def write_results(folder: Path, turns_by_task: Mapping[str, Sequence[Turn]]) -> None:
    """The evaluator runs `eval` on each call, so `turns_by_task` must hold only vetted names.

    Arguments go as JSON, which it turns into literals. Prose is left out.
    """
    lines = defaultdict(list)
    for task_id, turns in turns_by_task.items():
        result = [
            [[{call.name: call.json_arguments} for call in calls] for calls in turn]
            for turn in turns
        ]
        category, _, number = task_id.rpartition("_")
        lines[category].append((int(number), json.dumps({"id": task_id, "result": result})))
    target = folder / "result" / DECODER_MODEL / "multi_turn"
    target.mkdir(parents=True, exist_ok=True)
    # The evaluator would score an earlier export's categories as part of this one.
    for stale in target.glob("BFCL_v4_multi_turn_*_result.json"):
        stale.unlink()
    for category, numbered in lines.items():
        text = "".join(f"{line}\n" for _, line in sorted(numbered))
        (target / f"BFCL_v4_{category}_result.json").write_text(text, encoding="utf-8")
