"""`report.html`, which works offline and runs no script, and the exports beside it."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from escalate.collect._report import figures, numbers, words
from escalate.collect._report.tables import csv_tables

OPTIONAL_FILES = [
    *(f"figures/{n}.{kind}" for n in ("baselines", "money", "learning") for kind in ("pdf", "svg")),
    *(f"tables/{name}.csv" for name in ("selection", "steps", "failures")),
]
"""Not every report has these, and one must not be left over from an earlier report."""

_MEDIA_TYPES = {".svg": "image/svg+xml", ".pdf": "application/pdf", ".csv": "text/csv"}

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    function.__name__: function
    for function in (
        numbers.area,
        numbers.lead,
        numbers.money,
        numbers.points,
        numbers.share,
        words.spoken,
    )
} | {"percent": "{:.1%}".format, "count": "{:,}".format}


def report_files(
    report: dict[str, Any], episodes: list[dict[str, Any]], shown: int
) -> dict[str, bytes]:
    """By path in the run's folder. The page's browser has the first `shown` episodes."""
    files = {f"tables/{name}.csv": text for name, text in csv_tables(report, episodes).items()}
    for name, figure in figures.draw(report).items():
        files[f"figures/{name}.pdf"] = figures.saved(figure, "pdf")
        files[f"figures/{name}.svg"] = figures.saved(figure, "svg")

    def embedded(path: str) -> str:
        return f"data:{_MEDIA_TYPES[Path(path).suffix]};base64,{b64encode(files[path]).decode()}"

    page = _templates.get_template("report.html.jinja").render(
        report,
        files=files,
        embedded=embedded,
        advice=words.advice(report),
        prose_warning=words.uncompared(report),
        more_data=words.more_data(report),
        metric_name=words.METRIC_NAMES[report["metric"]],
        names=words.distinct_signals(report),
        episodes=episodes[:shown],
        all_episodes=len(episodes),
    )
    return files | {"report.html": page.encode(errors="replace")}
