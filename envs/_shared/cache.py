"""Where environments keep what they fetch or build once."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """`ESCALATE_CACHE`, or else the user's cache folder."""
    folder = Path(os.environ.get("ESCALATE_CACHE") or user_cache_path("escalate"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder
