"""Hidden states from a model in this process: the weak model itself, or an encoder."""

from typing import TYPE_CHECKING

from escalate._chat.completion import Completion, Features
from escalate._chat.messages import Prompt
from escalate._features.backend import FeatureSpec, Source

if TYPE_CHECKING:
    from escalate._models.local.model import LocalModel


class InProcessFeatures:
    def __init__(self, model: "LocalModel", source: Source, name: str, window: int | None) -> None:
        self.model = model
        self.spec = FeatureSpec(source, name, model.template, model.layer, window=window)

    def read(self, prompt: Prompt, completion: Completion) -> Features:
        return self.model.read(prompt, completion)
