"""Sets aside a finished request's hidden states, before vLLM frees their blocks."""

# ruff: noqa: E402 (vLLM's internals are checked before they are imported)
import re
import time
from dataclasses import dataclass
from typing import Any

import torch
import vllm

from escalate._base.errors import BadInput
from escalate._vllm.interfaces import lacking, require_complete, require_supported

require_supported(vllm.__version__)

from vllm.config import get_layers_from_vllm_config
from vllm.distributed.kv_transfer.kv_connector.v1 import base
from vllm.distributed.parallel_state import get_tensor_model_parallel_rank
from vllm.model_executor.models.extract_hidden_states import CacheOnlyAttentionLayer
from vllm.v1.kv_cache_interface import HiddenStateCacheSpec

from escalate._vllm.guesses import sample_plainly

UNCLAIMED_SECONDS = 600
"""A request's first sample may end this long before its last."""


@dataclass(frozen=True)
class Ended:
    """One sample, and where its states lie: from the last prompt token on."""

    request_id: str
    ticket: str
    positions: range
    blocks: list[int]

    @property
    def index(self) -> int:
        """vLLM names the samples of a request with n > 1 `0_ID`, `1_ID` and so on."""
        number = re.match(r"(\d+)_", self.request_id)
        return int(number[1]) if number else 0


@dataclass
class EndedSinceLastStep(base.KVConnectorMetadata):  # type: ignore[misc]
    samples: list[Ended]


class StatesConnector(base.KVConnectorBase_V1, base.SupportsHMA):  # type: ignore[misc]
    """vLLM makes one for its scheduler, and one for each worker."""

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        _require_usable(vllm_config)
        specs = [_spec(group) for group in kv_cache_config.kv_cache_groups]
        own = [n for n, spec in enumerate(specs) if isinstance(spec, HiddenStateCacheSpec)]
        if not own and len(specs) > 1:
            raise lacking("a cache group for the hidden states alone")
        self._group = own[0] if own else 0
        self._block_size = specs[self._group].block_size
        self._ended: list[Ended] = []
        self._expiry: dict[str, float] = {}
        self._set_aside: dict[str, dict[int, torch.Tensor]] = {}

    # In the scheduler.

    def request_finished_all_groups(
        self, request: Any, block_ids: tuple[list[int], ...]
    ) -> tuple[bool, None]:
        """Whether the blocks must be kept for one more step."""
        match request.kv_transfer_params:
            case {"escalate_ticket": [str(ticket), int(prompt_tokens)]} if block_ids:
                blocks = list(block_ids[self._group])
            case _:
                return False, None
        first = (prompt_tokens or request.num_prompt_tokens) - 1
        end = min(request.num_tokens - 1, len(blocks) * self._block_size)
        if not 0 <= first < end:
            return False, None
        self._ended.append(Ended(request.request_id, ticket, range(first, end), blocks))
        return True, None

    def build_connector_meta(self, scheduler_output: Any) -> EndedSinceLastStep:
        ended, self._ended = self._ended, []
        return EndedSinceLastStep(ended)

    def get_finished_count(self) -> int:
        return 1  # Every worker has the same states, and only the first reports.

    # In a worker.

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        sample_plainly()
        [name] = get_layers_from_vllm_config(
            self._vllm_config, CacheOnlyAttentionLayer, list(kv_caches)
        )
        self._cache = kv_caches[name]
        if self._cache.shape[1:-1] != (1, self._block_size):
            raise lacking("hidden states cached by block, layer, place in the block and width")

    def get_finished(self, finished_req_ids: set[str]) -> tuple[set[str] | None, None]:
        if not self.has_connector_metadata() or get_tensor_model_parallel_rank():
            return None, None
        samples = self._get_connector_metadata().samples
        for sample in samples:
            self._drop_unclaimed()
            positions = torch.tensor(sample.positions)
            blocks = torch.tensor(sample.blocks)[positions // self._block_size]
            rows = self._cache[blocks, 0, positions % self._block_size].cpu()
            self._set_aside.setdefault(sample.ticket, {})[sample.index] = rows
            self._expiry.setdefault(sample.ticket, time.monotonic() + UNCLAIMED_SECONDS)
        return {sample.request_id for sample in samples} or None, None

    def claim(self, ticket: str, count: int) -> list[torch.Tensor] | None:
        """Each sample's rows, once all `count` are there."""
        if len(self._set_aside.get(ticket, ())) < count:
            return None
        del self._expiry[ticket]
        return [rows for _, rows in sorted(self._set_aside.pop(ticket).items())]

    def _drop_unclaimed(self) -> None:
        now = time.monotonic()
        while self._expiry and self._expiry[oldest := next(iter(self._expiry))] < now:
            del self._expiry[oldest], self._set_aside[oldest]

    # Nothing is loaded, or saved layer by layer.

    def get_num_new_matched_tokens(self, *_: Any) -> tuple[int, bool]:
        return 0, False

    def _nothing(self, *_: Any, **__: Any) -> None:
        return

    update_state_after_alloc = start_load_kv = wait_for_layer_load = _nothing
    save_kv_layer = wait_for_save = _nothing

    @classmethod
    def get_required_kvcache_layout(cls, vllm_config: Any) -> str:
        return "LBNHC"


require_complete(StatesConnector)


def _spec(group: Any) -> Any:
    """Of any one layer: the hidden states have a group to themselves, or there is only one."""
    match group:
        case object(kv_cache_specs=by_layer):
            return next(iter(by_layer.values()))
        case object(kv_cache_spec=shared):
            return shared
    raise lacking(f"{type(group).__name__}.kv_cache_specs")


def _require_usable(config: Any) -> None:
    [layer] = (
        config.speculative_config.draft_model_config.hf_config.eagle_aux_hidden_state_layer_ids
    )
    if layer > (depth := config.model_config.get_total_num_hidden_layers()):
        raise BadInput(f"Escalate's plugin is set to layer {layer}, but the model has {depth}.")
    parallel = config.parallel_config
    if parallel.data_parallel_size > 1 or parallel.pipeline_parallel_size > 1:
        raise BadInput(
            "Escalate's plugin works with neither data nor pipeline parallelism. "
            "Start several servers, and list them as weak.replicas."
        )
