"""Says what the figures mean, a loss as plainly as a win."""

from typing import Any

from escalate.collect._results import Results

MIN_TASKS = 30
"""With fewer, bootstrap intervals are too narrow to call a winner by."""


def verdict(results: Results) -> str:
    gap, lead = results.gap, results.signals["corrected"].apgr_over_random
    if results.tasks < MIN_TASKS:
        return f"There are too few test tasks ({results.tasks}) to say whether routing helps."
    if gap.low is None or gap.low <= 0 or lead.low is None or lead.high is None:
        return "The strong model is not measurably better here, so routing is not shown to help."
    if lead.low > 0:
        return "The corrected score beats random escalation."
    if lead.high < 0:
        return "The corrected score does worse than random escalation."
    return "The corrected score is not measurably different from random escalation."


def summary(report: dict[str, Any]) -> str:
    """What the command line prints at the end."""
    corrected, random = report["signals"]["corrected"], report["signals"]["random"]
    metric = (
        "Agreement with the strong model" if report["metric"] == "agreement" else report["metric"]
    )
    lines = [
        f"{metric.capitalize()} on {report['tasks']} tasks ({report['protocol']}): "
        f"weak {report['weak']:.1%}, strong {report['strong']:.1%}.",
        f"APGR: corrected {area(corrected)}, random {area(random)}.",
        *(
            f"  budget {point['budget']:4.0%}: spent {point['realized']:5.1%}, "
            f"{report['metric']} {point['success']:5.1%}, "
            f"over random {points(point['over_random'])}"
            for point in corrected["points"]
        ),
        report["verdict"],
    ]
    for side, model in report["models"].items():
        if model["is_function"]:
            lines.append(f"The {side} side is the Python function {model['name']}.")
    if report["failures"]:
        lines.append(f"Failed episodes: {len(report['failures'])}. The report lists them.")
    if report["not_collected"]:
        lines.append(f"Tasks not collected yet, and left out: {report['not_collected']}.")
    return "\n".join(lines)


def area(signal: dict[str, Any]) -> str:
    if signal["apgr"] is None:
        return "undefined"
    if signal["apgr_low"] is None:
        return f"{signal['apgr']:.2f} (95% interval unbounded)"
    low, high = f"{signal['apgr_low']:.2f}", f"{signal['apgr_high']:.2f}"
    return f"{signal['apgr']:.2f}" + (f" (95% interval {low} to {high})" if low != high else "")


def points(estimate: dict[str, float]) -> str:
    """A difference of two rates, in percentage points."""
    value, low, high = (100 * estimate[key] for key in ("value", "low", "high"))
    return f"{value:+z.1f} points ({low:+z.1f} to {high:+z.1f})"
