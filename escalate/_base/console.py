"""Where messages go: a command's to the terminal, and a library's to the log."""

import logging

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
log = logging.getLogger("escalate")
