"""What the plugin needs of vLLM's internals, any of which a release may change."""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from pkgutil import resolve_name
from typing import Any

from escalate._base.errors import Unavailable

OLDEST, NEWEST = (0, 32), (0, 36)
"""The versions tested. A later one is judged by its interfaces."""

Needs = Mapping[str, Iterable[str]]
"""The members of each module or class. A method that we override has its parameters after it."""

_BASE = "vllm.distributed.kv_transfer.kv_connector.v1.base"
EVERYWHERE: Needs = {
    f"{_BASE}:KVConnectorBase_V1": (
        "__init__(vllm_config, role, kv_cache_config)",
        "build_connector_meta(scheduler_output)",
        "get_finished(finished_req_ids)",
        "get_finished_count()",
        "get_required_kvcache_layout(vllm_config)",
        "register_kv_caches(kv_caches)",
        "has_connector_metadata",
        "_get_connector_metadata",
        "_vllm_config",
    ),
    f"{_BASE}:SupportsHMA": ("request_finished_all_groups(request, block_ids)",),
    _BASE: ("KVConnectorMetadata",),
    "vllm.config": ("get_layers_from_vllm_config",),
    "vllm.config:ModelConfig": ("get_total_num_hidden_layers",),
    "vllm.config:ParallelConfig": ("data_parallel_size", "pipeline_parallel_size"),
    "vllm.config:SchedulerConfig": ("async_scheduling", "max_num_seqs"),
    "vllm.config:SpeculativeConfig": ("draft_model_config",),
    "vllm.distributed.kv_transfer": ("get_kv_transfer_group",),
    "vllm.distributed.parallel_state": ("get_tensor_model_parallel_rank",),
    "vllm.engine.protocol:EngineClient": ("collective_rpc",),
    "vllm.model_executor.models.extract_hidden_states": ("CacheOnlyAttentionLayer",),
    "vllm.platforms:current_platform": ("is_cpu",),
    "vllm.v1.core.sched.async_scheduler": ("AsyncScheduler",),
    "vllm.v1.core.sched.scheduler": ("Scheduler",),
    "vllm.v1.kv_cache_interface": ("HiddenStateCacheSpec",),
    "vllm.v1.kv_cache_interface:KVCacheConfig": ("kv_cache_groups",),
    "vllm.v1.request:Request": (
        "kv_transfer_params",
        "num_prompt_tokens",
        "num_tokens",
        "request_id",
    ),
}


def require_supported(version: str) -> None:
    release = re.match(r"(\d+)\.(\d+)", version)
    if release and (int(release[1]), int(release[2])) < OLDEST:
        raise _refusal(f"needs a later vLLM than {version}")
    require(EVERYWHERE)


def require(needs: Needs) -> None:
    if missing := [name for path, members in needs.items() for name in _missing(path, members)]:
        raise lacking("; ".join(missing))


def require_complete(subclass: type) -> None:
    if added := sorted(getattr(subclass, "__abstractmethods__", ())):
        raise _refusal(f"lacks what this vLLM asks of a connector: {', '.join(added)}")


def lacking(what: str) -> Unavailable:
    return _refusal(f"needs what this vLLM does not have: {what}")


def _refusal(reason: str) -> Unavailable:
    oldest, newest = ("{}.{}".format(*version) for version in (OLDEST, NEWEST))
    return Unavailable(
        f"Escalate's plugin {reason}. It is tested with vLLM {oldest} and {newest}. "
        f"Install 'vllm=={newest}.*', or use a pooling server instead."
    )


def _missing(path: str, members: Iterable[str]) -> Iterator[str]:
    module, _, name = path.partition(":")
    try:
        owner = resolve_name(f"{module}:")
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # The installation is broken, which another version would not mend.
        yield module
        return
    dotted = path.replace(":", ".")
    if name and (owner := getattr(owner, name, None)) is None:
        yield dotted
    else:
        yield from (f"{dotted}.{member}" for member in members if not _has(owner, member))


def _has(owner: Any, member: str) -> bool:
    name, is_overridden, _ = member.partition("(")
    if not hasattr(owner, name):
        return not is_overridden and name in _instance_attributes(owner)
    if not is_overridden:
        return True
    parameters = [p for p in inspect.signature(getattr(owner, name)).parameters if p != "self"]
    return member == f"{name}({', '.join(parameters)})"


def _instance_attributes(owner: Any) -> Iterator[str]:
    """With no instance at hand: a dataclass's fields, and the names that `__init__` uses."""
    yield from getattr(owner, "__dataclass_fields__", ())
    for parent in getattr(owner, "__mro__", ()):
        if code := getattr(inspect.unwrap(parent.__init__), "__code__", None):
            yield from code.co_names
