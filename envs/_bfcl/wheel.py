"""BFCL's tasks and checkers, from its own wheel, fetched into a cache on first use.

A full install of `bfcl-eval` is 1.5 GB and pins old libraries, so the wheel is unpacked alone.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import zipfile
from collections import defaultdict
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from escalate._base.errors import Unavailable, needs_extra
from escalate.envs._shared.cache import cache_folder

VERSION = "2026.3.23"
SHA256 = "3bb6dfa5f0c68ad403c9ec50b00db2bb3b4cc9b38ab1ff33f48fe30d853d3a0a"

_importing = threading.Lock()


@cache
def wheel_folder() -> Path:
    """The folder that holds the unpacked `bfcl_eval` package."""
    with needs_extra("bfcl"):
        from filelock import FileLock

    folder = cache_folder() / f"bfcl-eval-{VERSION}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                with zipfile.ZipFile(_download(Path(scratch))) as wheel:
                    wheel.extractall(Path(scratch, "unpacked"))
                Path(scratch, "unpacked").rename(folder)
    return folder


def _download(folder: Path) -> Path:
    # pip knows the user's index, proxy and certificates, and it checks the hash.
    pin = folder / "requirements.txt"
    pin.write_text(f"bfcl-eval=={VERSION} --hash=sha256:{SHA256}\n")
    options = ["--quiet", "--no-deps", "--only-binary=:all:", "--require-hashes"]
    command = [sys.executable, "-m", "pip", "download", *options, "-r", pin, "-d", folder]
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    if result.returncode:
        raise Unavailable(
            f"Could not fetch bfcl-eval {VERSION}, which holds BFCL's tasks. Check that pip can "
            f"reach its index, then run this again. pip said: {result.stderr.strip()[-400:]}"
        )
    return next(folder.glob("*.whl"))


def read_rows(name: str) -> list[dict[str, Any]]:
    """The rows of one file under the wheel's `data` folder."""
    with (wheel_folder() / "bfcl_eval" / "data" / name).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def official(module: str) -> Any:
    """Import a module of `bfcl_eval`, such as `eval_checker.ast_eval.ast_checker`."""
    with _importing, needs_extra("bfcl"):
        _prepare_import()
        return importlib.import_module(f"bfcl_eval.{module}")


@cache
def _prepare_import() -> None:
    folder = wheel_folder()
    # Importing makes `result/` and `score/` folders under this root.
    os.environ.setdefault("BFCL_PROJECT_ROOT", str(folder))
    sys.path.insert(0, str(folder))
    # The real table imports every vendor's SDK. The checker reads one flag from it, which is
    # off here because calls reach it under their schema's own names.
    table: Any = ModuleType("bfcl_eval.constants.model_config")
    table.MODEL_CONFIG_MAPPING = defaultdict(lambda: SimpleNamespace(underscore_to_dot=False))
    sys.modules.setdefault(table.__name__, table)
    # The module that writes BFCL's prompts imports these two, which need an old tree-sitter.
    # Only the Java and JavaScript categories call them.
    for module, language in ("java", "java"), ("js", "javascript"):
        parser = ModuleType(f"bfcl_eval.model_handler.parser.{module}_parser")
        setattr(parser, f"parse_{language}_function_call", None)
        sys.modules.setdefault(parser.__name__, parser)
