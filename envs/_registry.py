"""Builds the environment that a job names, from the options in its `[tasks]` table."""

import inspect
from pkgutil import resolve_name
from typing import Any

from pydantic import ConfigDict, ValidationError, create_model

from escalate._base.errors import BadInput, suggestion
from escalate._base.imports import import_named, names_code
from escalate._base.validation import explain
from escalate._tasks import Environment

BUNDLED = {
    "acecode": "escalate.envs._code.environment:AceCode",
    "bfcl": "escalate.envs._bfcl.multi_turn:BfclMultiTurn",
    "bfcl_single_turn": "escalate.envs._bfcl.single_turn:BfclSingleTurn",
    "jsonl": "escalate.envs._files.jsonl:JsonlTasks",
    "math": "escalate.envs._math.environment:Math",
    "recorded": "escalate.envs._files.recorded:Recorded",
    "spider": "escalate.envs._spider.environment:Spider",
    "webshop": "escalate.envs._webshop.environment:WebShop",
}


def load_environment(name: str, /, **options: Any) -> Environment:
    """A bundled environment or `module:name`, with the options of a job's `[tasks]` table."""
    if name not in BUNDLED and not names_code(name):
        raise BadInput(
            f"Unknown environment {name!r}. {suggestion(name, [*BUNDLED, 'module:name'])}"
        )
    factory = resolve_name(BUNDLED[name]) if name in BUNDLED else import_named(name)
    fields: dict[str, Any] = {
        key: (
            Any if parameter.annotation is parameter.empty else parameter.annotation,
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for key, parameter in inspect.signature(factory, eval_str=True).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    config = ConfigDict(extra="forbid", arbitrary_types_allowed=True, hide_input_in_errors=True)
    try:
        checked = create_model("Options", __config__=config, **fields).model_validate(options)
    except ValidationError as error:
        raise BadInput(explain(error, lambda _: {*fields, "env", "limit"}, ("tasks",))) from None
    environment: Environment = factory(**{key: getattr(checked, key) for key in options})
    if Environment not in type(environment).__mro__:
        raise BadInput(f"{name} must give a subclass of escalate.envs.Environment.")
    return environment
