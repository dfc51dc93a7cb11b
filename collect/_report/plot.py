"""The budget-accuracy figure."""

import io
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

# Colour, line and marker all differ, for print and for colour-blind readers.
STYLES = {
    "random": ("#666666", ":", "D"),
    "raw": ("#d55e00", "--", "s"),
    "corrected": ("#0072b2", "-", "o"),
}
AXIS_NAMES = {
    "accuracy": "Accuracy",
    "success": "Success rate",
    "agreement": "Agreement with the strong model",
}


def curves_svg(report: dict[str, Any]) -> str:
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    for name, (colour, line, marker) in STYLES.items():
        signal = report["signals"][name]
        share, success, low, high = _columns(signal["curve"], "share", "success", "low", "high")
        axes.fill_between(share, low, high, color=colour, alpha=0.11, linewidth=0)
        axes.plot(share, success, line, color=colour)
        spent, reached = _columns(signal["points"], "realized", "success")
        axes.plot(spent, reached, marker, color=colour, markeredgecolor="white", markersize=7)
        axes.plot([], [], line, color=colour, marker=marker, label=name)
    axes.set(
        xlim=(0, 1),
        xlabel="Share of steps answered by the strong model",
        ylabel=AXIS_NAMES[report["metric"]],
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, reverse=True, loc="upper left")
    svg = io.StringIO()
    # A fixed salt and no date, so that the same run draws the same bytes.
    with matplotlib.rc_context({"svg.hashsalt": "escalate"}):
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _columns(rows: list[dict[str, float]], *names: str) -> list[list[float]]:
    return [[row[name] for row in rows] for name in names]
