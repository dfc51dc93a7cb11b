"""Says what the figures mean, a loss as plainly as a win."""

from typing import Any

Report = dict[str, Any]

METRIC_NAMES = {
    "accuracy": "Accuracy",
    "success": "Success rate",
    "agreement": "Agreement with the strong model",
}
MAIN_SIGNALS = ("default", "corrected", "raw", "random")
MIN_TASKS = 30
"""With fewer, bootstrap intervals are too narrow to call a winner by."""
SMALL_GAP = 0.03
"""A lead of less than this is not worth a second model."""
SMALL_GAIN = 0.05
"""Twice the data is not worth buying for less than this part of the router's lead."""


def verdict(report: Report) -> str:
    gap, over_random = report["gap"], report["signals"]["default"]["apgr_over_random"]
    if report["tasks"] < MIN_TASKS:
        return f"There are too few test tasks ({report['tasks']}) to say whether routing helps."
    if gap["low"] <= 0 and report["over_both"]["low"] > 0:
        if report["over_both"]["value"] < SMALL_GAP:
            return (
                "Routing does not help this pair much: the strong model is no better than the weak "
                f"one, and routing gains only {points(report['over_both'])} over the better."
            )
        return (
            "Routing helps this pair: the strong model is no better alone, but routing beats both."
        )
    if gap["low"] <= 0 and gap["high"] < SMALL_GAP:
        return "Routing does not help this pair: the strong model is no better than the weak one."
    if not _has_gap(report):
        return "Routing is not shown to help this pair: the strong model is not measurably better."
    if over_random["low"] > 0:
        if not any(p["over_random"]["value"] > 0 for p in report["signals"]["default"]["points"]):
            return "Routing is not shown to help this pair: no tested budget beats random."
        return "Routing helps this pair: the router beats random escalation."
    if over_random["high"] < 0:
        return "Routing does not help this pair: the router does worse than random escalation."
    return (
        "Routing is not shown to help this pair: the router is not measurably better than random."
    )


def advice(report: Report) -> list[str]:
    """What the job's budget buys and saves, and what other budgets would."""
    signal = report["signals"]["default"]
    point = next(point for point in signal["points"] if point["budget"] == report["budget"])
    sentences = [
        f"At a budget of {point['budget']:.0%}, the router sent {point['realized']:.1%} of steps "
        f"to the strong model and scored {point['success']:.1%}, which is "
        f"{points(point['over_random'])} over random."
    ]
    if strong := report["strong_cost"]:
        change = point["cost"] / strong - 1
        sentences.append(
            f"1,000 tasks then cost {money(point['cost'])}, which is {abs(change):.0%} "
            f"{'more' if change > 0 else 'less'} than the strong model alone at {money(strong)}. "
            f"The weak model alone costs {money(report['weak_cost'])}."
        )
    if report["tasks"] >= MIN_TASKS and _has_gap(report):
        sentences.append(
            f"Half of the gap takes {share(signal['cpt_50'])} of steps, and four fifths of it "
            f"{share(signal['cpt_80'])}."
        )
        if report["reach"] is not None and report["reach"] < signal["cpt_80"]["value"]:
            sentences.append(
                f"But at no budget does this router escalate over {report['reach']:.0%}, since it "
                "expects no gain from the rest."
            )
    return sentences


def more_data(report: Report) -> str:
    if (added := report["last_doubling"]) is None:
        return "There are too few training scenarios to say whether more collection would pay."
    finding = f"The last doubling of the data added {points(added)}"
    if added["low"] <= 0:
        return f"More collection is not shown to pay. {finding}."
    if added["value"] < SMALL_GAIN * report["learning"][-1]["lead"]["value"]:
        return f"More collection would add little. {finding}."
    return f"More collection would probably pay. {finding}."


def summary(report: Report) -> str:
    """What the command line prints at the end."""
    signals, saved = report["signals"], report["signal"]
    lines = [
        f"{METRIC_NAMES[report['metric']]} on {report['tasks']} tasks ({report['protocol']}): "
        f"weak {report['weak']:.1%}, strong {report['strong']:.1%}.",
        "APGR, with 95% intervals:",
        *(
            f"  {name:9} {area(signals[name])}"
            + (f", over random {lead(signals[name]['apgr_over_random'])}" * (name != "random"))
            for name in distinct_signals(report)
            if name in MAIN_SIGNALS
        ),
        f"The saved router ({saved}):",
        *(
            f"  budget {point['budget']:4.0%}: spent {point['realized']:5.1%}, "
            f"{report['metric']} {point['success']:5.1%}, "
            f"over random {points(point['over_random'])}"
            for point in signals[saved]["points"]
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


def distinct_signals(report: Report) -> list[str]:
    """Without `default`, where that is only another name for `corrected`."""
    return [name for name in report["signals"] if name != "default" or name == report["signal"]]


def spoken(name: str) -> str:
    return {"self_consistency": "self-consistency", "lowest_f_d": "lowest f_d"}.get(
        name, name.replace("_", " ")
    )


def area(signal: Report) -> str:
    ends = {"low": signal["apgr_low"], "high": signal["apgr_high"]}
    return _with_interval({"value": signal["apgr"]} | ends, ".2f")


def lead(estimate: Report | None) -> str:
    return _with_interval(estimate, "+z.2f")


def share(estimate: Report | None) -> str:
    return _with_interval(estimate, ".0%")


def points(estimate: Report | None) -> str:
    """A difference of two rates, in percentage points."""
    scaled = estimate and {key: 100 * value for key, value in estimate.items()}
    return _with_interval(scaled, "+z.1f", " points")


def money(cost_of_one_task: float) -> str:
    """The cost of 1,000 tasks."""
    cost = 1000 * cost_of_one_task
    return f"{cost:,.2f}" if cost >= 0.1 else f"{cost:.2g}"


def _with_interval(estimate: Report | None, style: str, unit: str = "") -> str:
    if estimate is None:
        return ""
    if estimate["value"] is None:
        return "undefined"
    value = format(estimate["value"], style) + unit
    if estimate["low"] is None:
        return f"{value} (unbounded)"
    if estimate["high"] - estimate["low"] < 1e-9:
        return value
    return f"{value} ({estimate['low']:{style}} to {estimate['high']:{style}})"


def _has_gap(report: Report) -> bool:
    bounded = report["signals"]["default"]["apgr_over_random"]["low"] is not None
    return bounded and bool(report["gap"]["low"] > 0)
