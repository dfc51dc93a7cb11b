"""Runs the `recorded` job on each file, and prints every signal's APGR as a Markdown table.

Usage: python benchmarks/recorded_signals.py OUT_FOLDER REPLIES.jsonl.gz...
"""

import json
import subprocess
import sys
from pathlib import Path

from escalate.collect._job.signals import SIGNALS
from escalate.collect._report.numbers import area
from escalate.collect._report.words import spoken

out, *files = map(Path, sys.argv[1:])
reports = {}
for file in files:
    name = file.name.partition(".jsonl")[0]
    command = [sys.executable, "-m", "escalate", "run", "recorded", "--out", str(out / name)]
    settings = ["--set", f"tasks.path={file}", "--set", "split.method=cross-validation"]
    subprocess.run(command + settings, check=True, stdout=sys.stderr)
    reports[name] = json.loads((out / name / "report.json").read_text())

rows = [["", *(f"`{name}`" for name in reports)], ["---"] * (1 + len(reports))]
rows.append(["Weak, strong", *(f"{r['weak']:.1%}, {r['strong']:.1%}" for r in reports.values())])
for signal, described in SIGNALS.items():
    found = [report["signals"].get(signal) for report in reports.values()]
    label = spoken(signal) + " †" * described.reference
    rows.append([label, *(area(result) if result else "" for result in found)])
for row in rows:
    print("|", " | ".join(row), "|")
