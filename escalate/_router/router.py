"""From a step's features to its score."""

from dataclasses import dataclass

import numpy as np

from escalate._base.arrays import Floats
from escalate._features import Part, Parts
from escalate._router.method import expected_gain
from escalate._router.probes import DisagreementRouter


@dataclass(frozen=True)
class Predictions:
    """f_d by state and weak sample, and f_g by state and, for `default`, by sample."""

    f_d: Floats
    f_g: Floats

    @property
    def scores(self) -> Floats:
        """A score for each weak sample, as if it were the one drawn at run time."""
        return expected_gain(self.f_d, self.f_g)


@dataclass(frozen=True)
class Router:
    """Two probes, and the parts that they read: `inputs`, or without any, the paper's states."""

    probes: DisagreementRouter
    inputs: tuple[Part, ...] = ()
    text_range: Floats | None = None
    """The least and greatest of each text cue in fitting. No trend is followed past them."""

    def score(self, parts: Parts) -> float:
        """Of one reply."""
        for_d, for_g = self._vectors(parts)
        return expected_gain(self.probes.f_d._of_one(for_d), self.probes.f_g._of_one(for_g))

    def predict(self, parts: Parts) -> Predictions:
        """Of any number."""
        for_d, for_g = self._vectors(parts)
        return Predictions(self.probes.f_d.predict(for_d), self.probes.f_g.predict(for_g))

    def _vectors(self, parts: Parts) -> tuple[Floats, Floats]:
        """What f_d and f_g read."""
        if not self.inputs:
            return parts["reply"], parts["prompt"]
        if self.text_range is not None:
            parts = {**parts, "text": np.clip(parts["text"], *self.text_range)}
        rows = parts["reply"].shape[:-1]
        columns = [np.broadcast_to(parts[n], (*rows, parts[n].shape[-1])) for n in self.inputs]
        joined = np.concatenate(columns, axis=-1)
        return joined, joined
