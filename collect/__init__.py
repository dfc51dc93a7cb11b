"""What happens offline or in the background: collection, fitting, evaluation and the report."""

from escalate._base.errors import needs_extra

with needs_extra("collect"):
    from escalate.collect._traffic import Collector

__all__ = ["Collector"]
