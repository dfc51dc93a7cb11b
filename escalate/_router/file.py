"""`router.safetensors`: arrays, and one JSON header that says what they mean. No pickle."""

from pathlib import Path

import numpy as np
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from escalate._base.errors import BadInput
from escalate._base.settings import Settings
from escalate._features.backend import FeatureSpec
from escalate._features.parts import Part
from escalate._features.settings import FeatureSettings
from escalate._models.settings import ModelSettings
from escalate._router.probe import ProbabilityProbe
from escalate._router.router import DisagreementRouter
from escalate._router.scorer import Scorer

FILE_NAME = "router.safetensors"
FORMAT_VERSION = 2
"""Format 2 adds the vLLM plugin as a source. Any other router is still written in format 1."""


class RouterHeader(Settings):
    spec: FeatureSpec
    """The features that the probes were fitted on."""
    features: FeatureSettings
    """How to open their source."""
    inputs: tuple[Part, ...] = ()
    """What the `default` signal's probes read. Empty for `corrected`."""
    weak: ModelSettings
    """The weak model and how it was sampled."""
    weak_names: list[str]
    """What the weak model called itself in its replies."""
    budget: float = Field(ge=0, le=1)
    """The budget to use when none is given."""
    fitted_on: str
    """A digest of the labelled states and settings behind the probes."""

    @property
    def names(self) -> list[str]:
        return [self.weak.model, *self.weak_names]


def router_bytes(scorer: Scorer, header: RouterHeader) -> bytes:
    router = scorer.router
    arrays = {
        "f_d.weights": router.f_d.weights,
        "f_d.bias": [router.f_d.bias],
        "f_g.weights": router.f_g.weights,
        "f_g.bias": [router.f_g.bias],
        "validation_scores": router.validation_scores,
        "thresholds": router.thresholds,
        "text_range": scorer.text_range,
    }
    # A file from elsewhere must not choose which variable is sent out as a key.
    left_out = {"weak": {"api_key_env", "replicas", "device"}}
    if not (plugin := header.features.plugin):
        left_out["features"] = {"plugin"}
    return save(
        {k: np.ascontiguousarray(v, dtype=np.float64) for k, v in arrays.items() if v is not None},
        metadata={
            "format_version": str(FORMAT_VERSION if plugin else 1),
            "escalate": header.model_dump_json(exclude=left_out),
        },
    )


def read_router(path: Path) -> tuple[Scorer, RouterHeader]:
    """Open a router file, or the one in a run's folder."""
    file = path / FILE_NAME if path.is_dir() else path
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
        header = RouterHeader.model_validate_json(metadata["escalate"])
    except BadInput:
        raise
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise BadInput(
            f"{file} is damaged, or is not an Escalate router. `escalate fit` makes it again."
        ) from error
    router = DisagreementRouter(f_d, f_g, arrays["validation_scores"], arrays.get("thresholds"))
    return Scorer(router, header.inputs, arrays.get("text_range")), header.model_copy(
        update={"weak": header.weak.model_copy(update={"api_key_env": None})}
    )
