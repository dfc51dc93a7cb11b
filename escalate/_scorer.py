"""What the probes read. `corrected` reads the paper's two states, and `default` much more."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from escalate._completion import Features, Floats, Reply
from escalate._confidence import TOP_LOGPROBS
from escalate._cues import text_cues
from escalate._errors import RequestFailed
from escalate._messages import Prompt
from escalate._router import DisagreementRouter

Part = Literal["prompt", "reply", "blend", "text", "confidence", "logprobs"]
Parts = Mapping[Part, Floats]
"""Each has a row for each reply, but for `prompt`, which has one. States may be stacked above."""
CUES: tuple[Part, ...] = ("text", "confidence", "logprobs")
"""The parts that are a few telling numbers, and no hidden state."""


def parts_of(
    prompt: Prompt,
    replies: Sequence[Reply],
    features: Features,
    wanted: Container[Part] = get_args(Part),
) -> Parts:
    """The paper's two states, and as many of the `wanted` parts as there are."""
    parts: dict[Part, Floats] = {"prompt": features.prompt[None], "reply": features.replies}
    if "text" in wanted:
        parts["text"] = np.array(text_cues(prompt, replies), dtype=np.float32)
    if features.blend is not None:
        parts["blend"] = features.blend
    if features.confidence is not None:
        parts["confidence"] = np.log1p(features.confidence)
    if "logprobs" in wanted and all(reply.confidence for reply in replies):
        parts["logprobs"] = np.log1p(np.array([r.confidence for r in replies], dtype=np.float32))
    return parts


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
