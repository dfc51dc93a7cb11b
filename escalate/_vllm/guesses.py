"""Keeps the guesses that `extract_hidden_states` makes away from vLLM's CPU sampler.

That method is speculative only in name: its guess is the last token again. On a CPU, checking a
guess reads its temperature and `top_k` from memory that was never written, and doubles the work.
"""

import sys
from typing import Any

from vllm.platforms import current_platform
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler

from escalate._vllm.interfaces import require

_SCHEDULER = "vllm.v1.core.sched.scheduler:Scheduler"
_OLD_RUNNER = "vllm.v1.worker.cpu_model_runner"


class _WithoutGuesses(Scheduler):  # type: ignore[misc]
    def __init__(self, **arguments: Any) -> None:
        require({_SCHEDULER: ("dynamic_sd_lookup", "update_draft_token_ids(draft_token_ids)")})
        super().__init__(**arguments)
        # With any such table, a wholly cached prompt is not padded with a guess either.
        self.dynamic_sd_lookup = [1] * (self.scheduler_config.max_num_seqs + 1)

    def update_draft_token_ids(self, draft_token_ids: Any) -> None:
        return


def scheduler(**arguments: Any) -> Any:
    """On any other platform, the one that vLLM would choose."""
    if current_platform.is_cpu():
        return _WithoutGuesses(**arguments)
    is_async = arguments["vllm_config"].scheduler_config.async_scheduling
    return (AsyncScheduler if is_async else Scheduler)(**arguments)


def sample_plainly() -> None:
    """In a worker. vLLM's old CPU runner checks guesses even with none, and fails on `top_k`."""
    if current_platform.is_cpu() and (old := sys.modules.get(_OLD_RUNNER)):
        require({f"{_OLD_RUNNER}:CPUModelRunner": ("_sample(logits, spec_decode_metadata)",)})
        usual = old.CPUModelRunner._sample
        old.CPUModelRunner._sample = lambda runner, logits, guesses: usual(runner, logits, None)
