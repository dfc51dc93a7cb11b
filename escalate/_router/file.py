"""`router.safetensors`: arrays, and one JSON header that says what they mean. No pickle."""

import json
from pathlib import Path

import numpy as np
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from escalate._base.errors import BadInput
from escalate._base.settings import Settings
from escalate._chat.messages import Body
from escalate._features import FeatureSettings, FeatureSpec, Part
from escalate._models import SAMPLING, ModelSettings, ServedSettings
from escalate._router.probe import ProbabilityProbe
from escalate._router.probes import DisagreementRouter
from escalate._router.router import Router

ROUTER_FILE = "router.safetensors"
FORMAT_VERSION = 3
"""Format 2 added the vLLM plugin as a source, and 3 the strong model's settings."""

_OF_THE_MACHINE = {
    "weak": ("api_key_env", "replicas", "device"),
    "strong": ("api_key_env", "replicas", "device", "url"),
}
"""Neither written nor read: a file from elsewhere must not choose a key, or who is paid."""


class RouterHeader(Settings):
    spec: FeatureSpec
    """The features that the probes were fitted on."""
    features: FeatureSettings
    """How to open their source."""
    inputs: tuple[Part, ...] = ()
    """What the `default` signal's probes read. Empty for `corrected`."""
    weak: ServedSettings
    strong: ServedSettings | None = None
    weak_names: list[str]
    """What the weak model called itself in its replies."""
    budget: float = Field(ge=0, le=1)
    """The budget to use when none is given."""
    fitted_on: str
    """A digest of the labelled states and settings behind the probes."""

    @property
    def is_early(self) -> bool:
        """Formats 1 and 2 score a wrapped step's messages as they are given, and nothing else."""
        return self.strong is None

    @property
    def names(self) -> list[str]:
        return [self.weak.model, *self.weak_names]


def router_bytes(router: Router, header: RouterHeader) -> bytes:
    probes = router.probes
    arrays = {
        "f_d.weights": probes.f_d.weights,
        "f_d.bias": [probes.f_d.bias],
        "f_g.weights": probes.f_g.weights,
        "f_g.bias": [probes.f_g.bias],
        "validation_scores": probes.validation_scores,
        "thresholds": probes.thresholds,
        "text_range": router.text_range,
    }
    left_out = {side: set(fields) for side, fields in _OF_THE_MACHINE.items()}
    return save(
        {k: np.ascontiguousarray(v, dtype=np.float64) for k, v in arrays.items() if v is not None},
        metadata={
            "format_version": str(FORMAT_VERSION),
            "escalate": header.model_dump_json(exclude=left_out),
        },
    )


def read_router(path: Path) -> tuple[Router, RouterHeader]:
    """Open a router file, or the one in a run's folder."""
    file = path / ROUTER_FILE if path.is_dir() else path
    if not file.exists():
        raise BadInput(f"There is no router at {file}. `escalate fit` or `escalate run` makes one.")
    try:
        with safe_open(file, "numpy") as opened:
            metadata = opened.metadata() or {}
            version = int(metadata["format_version"])
            if version > FORMAT_VERSION:
                raise BadInput(f"{file} has format {version}. Upgrade Escalate to read it.")
            arrays = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
        f_d, f_g = (
            ProbabilityProbe(arrays[f"{name}.weights"], arrays[f"{name}.bias"].item())
            for name in ("f_d", "f_g")
        )
        probes = DisagreementRouter(f_d, f_g, arrays["validation_scores"], arrays.get("thresholds"))
        header = _header(json.loads(metadata["escalate"]), version)
    except BadInput:
        raise
    except (SafetensorError, OSError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise BadInput(
            f"{file} is damaged, or is not an Escalate router. `escalate fit` makes it again."
        ) from error
    return Router(probes, header.inputs, arrays.get("text_range")), header


def _header(table: Body, version: int) -> RouterHeader:
    for side, fields in _OF_THE_MACHINE.items():
        for name in fields:
            (table.get(side) or {}).pop(name, None)
    if version < 3:
        weak = ModelSettings.model_validate(table["weak"])
        table["weak"] = ServedSettings.of(weak, ["max_tokens"])
        if not weak.is_sampled:
            table["weak"] = table["weak"].model_copy(update={"left_open": SAMPLING})
    return RouterHeader.model_validate(table)
