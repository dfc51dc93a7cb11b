"""Where hidden states come from: a generation pass, a pooling server, an encoder, a function."""

from escalate._completion import FeatureSource, Source
from escalate._errors import BadInput
from escalate._features.function import FunctionFeatures
from escalate._features.plugin import PluginFeatures
from escalate._features.pooling import PoolingFeatures
from escalate._imports import import_named, names_code
from escalate._models import open_local
from escalate._settings import FeatureSettings, ModelSettings

HALF_DEPTH = 0.5


def source_of(features: FeatureSettings, weak: ModelSettings) -> Source:
    """The kind of source that these settings ask for."""
    is_function = bool(features.model and names_code(features.model))
    if features.plugin:
        if features.model or features.url or features.window or not weak.url:
            raise BadInput(
                "features.plugin takes hidden states from the server at weak.url. Set that, and "
                "leave out features.model, features.url and features.window."
            )
        return "plugin"
    if features.window and (features.url or is_function):
        raise BadInput("Only an encoder has a window. Leave features.window out.")
    if features.url:
        if features.layer not in (None, "last"):
            raise BadInput("A pooling server gives the last layer only. Leave features.layer out.")
        return "pooling"
    if is_function:
        return "function"
    if weak.is_function and not features.model:
        raise BadInput(
            f"The weak model {weak.model} is a function, which has no hidden states. Set "
            "features.model to an encoder, such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    own_pass = weak.in_process and features.model in (None, weak.model) and not features.window
    return "generation" if own_pass else "encoder"


def open_features(features: FeatureSettings, weak: ModelSettings) -> FeatureSource:
    name = features.model or weak.model
    layer = features.layer or HALF_DEPTH
    match source_of(features, weak):
        case "plugin":
            return PluginFeatures(features, weak)
        case "pooling":
            return PoolingFeatures(features, weak)
        case "function":
            return FunctionFeatures(import_named(name), name)
        case "generation":
            return open_local(weak, layer)
        case "encoder":
            try:
                encoder = weak.model_copy(update={"model": name})
                return open_local(encoder, layer, generates=False, window=features.window)
            except BadInput as error:
                raise BadInput(
                    f"{error} It is wanted for hidden states: set features.model to an encoder "
                    "that can run here, or with vLLM, set features.plugin or features.url."
                ) from error
