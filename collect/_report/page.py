"""`report.html`: one file that works offline and runs no script."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from escalate.collect._report.plot import AXIS_NAMES, curves_svg
from escalate.collect._report.words import area, points

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "area": area,
    "points": points,
    "percent": "{:.1%}".format,
    "count": "{:,}".format,
}


def render_page(report: dict[str, Any]) -> str:
    return _templates.get_template("report.html.jinja").render(
        report, figure=curves_svg(report), metric_name=AXIS_NAMES[report["metric"]]
    )
