"""Draws a run's calibrated budgets as a figure of your own.

Usage: python examples/budget_curve.py runs/quickstart curve.pdf
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

run, output = sys.argv[1:]
report = json.loads(Path(run, "report.json").read_text())

figure = Figure(figsize=(6, 4), layout="constrained")
axes = figure.subplots()
for name in "default", "corrected", "random":
    points = report["signals"][name]["points"]
    # The share that was spent, which is not the budget that was asked for.
    spent = [point["realized"] for point in points]
    axes.plot(spent, [point["success"] for point in points], marker="o", label=name)
    axes.fill_between(spent, [p["low"] for p in points], [p["high"] for p in points], alpha=0.15)
for side, line in ("weak", ":"), ("strong", "--"):
    axes.axhline(report[side], color="grey", linestyle=line, label=f"{side} alone")
axes.set(xlabel="share of steps escalated", ylabel=report["metric"], xlim=(0, None))
axes.legend()
figure.savefig(output)
