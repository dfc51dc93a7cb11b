"""The report, as a page and in words."""

from escalate.collect._report.page import render_page
from escalate.collect._report.words import summary, verdict

__all__ = ["render_page", "summary", "verdict"]
