"""What the probes read. `corrected` reads the paper's two states, and `default` much more."""

from dataclasses import dataclass

import numpy as np

from escalate._base.arrays import Floats
from escalate._base.errors import RequestFailed
from escalate._chat.confidence import TOP_LOGPROBS
from escalate._features.parts import Part, Parts
from escalate._router.router import DisagreementRouter


@dataclass(frozen=True)
class Scorer:
    """A router, and the parts that it was fitted on."""

    router: DisagreementRouter
    inputs: tuple[Part, ...] = ()
    text_range: Floats | None = None
    """The least and greatest of each text cue in fitting. No trend is followed past them."""

    def representations(self, parts: Parts) -> tuple[Floats, Floats]:
        """What f_g and f_d read: h(p) and h(p, y), or with `inputs`, those parts side by side."""
        if not self.inputs:
            return parts["prompt"], parts["reply"]
        if "logprobs" in self.inputs and "logprobs" not in parts:
            raise RequestFailed(
                "This router reads the weak reply's log-probabilities. Ask for them with "
                f"logprobs=True and top_logprobs={TOP_LOGPROBS}, and return the whole completion."
            )
        if self.text_range is not None:
            parts = {**parts, "text": np.clip(parts["text"], *self.text_range)}
        rows = parts["reply"].shape[:-1]
        columns = [np.broadcast_to(parts[n], (*rows, parts[n].shape[-1])) for n in self.inputs]
        joined = np.concatenate(columns, axis=-1)
        return joined, joined

    def score(self, parts: Parts) -> float:
        """The score of one state's first reply."""
        for_g, for_d = self.representations(parts)
        return self.router.f_d._predict_one(for_d[0]) - self.router.f_g._predict_one(for_g[0])
