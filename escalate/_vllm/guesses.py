"""Keeps the guesses that `extract_hidden_states` makes away from vLLM's CPU sampler.

That method is speculative only in name: its guess is the last token again. On a CPU, checking a
guess reads its temperature and `top_k` from memory that was never written, and doubles the work.
"""

from typing import Any

from vllm.platforms import current_platform
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler


class _WithoutGuesses(Scheduler):  # type: ignore[misc]
    def __init__(self, **arguments: Any) -> None:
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
    """In a worker. The sampler that checks guesses fails on `top_k` even when it has none."""
    if current_platform.is_cpu():
        from vllm.v1.worker.cpu_model_runner import CPUModelRunner

        usual = CPUModelRunner._sample
        CPUModelRunner._sample = lambda runner, logits, guesses: usual(runner, logits, None)
