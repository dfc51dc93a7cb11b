"""What serving takes from the job in a run's folder: where things are."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from escalate._base.console import log
from escalate._chat.messages import SIDES, Body, Side
from escalate._features import FeatureSettings
from escalate._models import ModelSettings

JOB_FILE = "job.toml"


@dataclass(frozen=True)
class FolderJob:
    """Unlike a router file, a job is trusted as code is: it may name keys and functions."""

    models: dict[Side, ModelSettings]
    features: FeatureSettings
    imports: list[Path]

    @classmethod
    def of(cls, folder: Path) -> "FolderJob | None":
        if not (file := folder / JOB_FILE).is_file():
            return None
        try:
            table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            return cls(
                {side: _model(table[side]) for side in SIDES},
                FeatureSettings.model_validate(table.get("features", {})),
                [folder, *(folder / path for path in table.get("imports", ()))],
            )
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            log.warning("%s is not a whole job, so serving takes nothing from it.", file)
            return None


def _model(table: Body) -> ModelSettings:
    known = table.keys() & ModelSettings.model_fields.keys()
    return ModelSettings.model_validate({name: table[name] for name in known})
