"""What the proxy's flags and the clients' arguments set."""

from collections.abc import Callable
from typing import Any

from pydantic import Field, ValidationError

from escalate._base.errors import BadInput
from escalate._base.settings import Settings, Url
from escalate._base.validation import explain
from escalate._chat.apis import ApiName
from escalate._policy import BURST


class Routing(Settings):
    weak: Url | None = None
    strong: Url | None = None
    weak_api: ApiName | None = None
    strong_api: ApiName | None = None
    budget: float | None = Field(default=None, ge=0, le=1)
    weak_model: str | None = None
    strong_model: str | None = None
    features_url: Url | None = None
    features: Callable[..., Any] | None = None
    adapt: bool = True
    cap: bool = True
    burst: int = Field(default=BURST, ge=1)
    uncapped_fallback: bool = False
    weak_timeout: float = Field(default=300, gt=0)
    strong_timeout: float | None = Field(default=None, gt=0)
    """The default depends on whether the model may think first."""
    features_timeout: float = Field(default=10, gt=0)
    strong_omit: tuple[str, ...] = ()

    @classmethod
    def of(cls, **given: object) -> "Routing":
        """None stands for a default."""
        try:
            return cls.model_validate({k: v for k, v in given.items() if v is not None})
        except ValidationError as error:
            raise BadInput(explain(error, lambda _: cls.model_fields)) from None
