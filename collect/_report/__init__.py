"""The report: a page, figures, tables and words, all made from what `report.json` holds."""

from escalate.collect._report.files import OPTIONAL_FILES, report_files
from escalate.collect._report.transcripts import transcripts
from escalate.collect._report.verdict import verdict
from escalate.collect._report.words import summary

__all__ = ["OPTIONAL_FILES", "report_files", "summary", "transcripts", "verdict"]
