"""Loads a model once for each process, on the best device and in the fastest exact-enough type."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import transformers

from escalate._base.errors import BadInput
from escalate._models.local import attention
from escalate._models.local.engine import Engine

ARCHITECTURES = (
    "llama",
    "mistral",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "smollm3",
    "gemma3_text",
)
"""Those for which the engine, which replaces attention, is tested against transformers' own."""


@dataclass(frozen=True)
class Loaded:
    engine: Engine
    tokenizer: Any
    depth: int
    context: int
    stop_ids: frozenset[int]


@cache
def load(name: str, batch_size: int) -> Loaded:
    device, dtype = _placement()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        config = transformers.AutoConfig.from_pretrained(name)
        _require_support(name, config)
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, attn_implementation=attention.NAME
        )
    except BadInput:
        raise
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0].rstrip(".")
        raise BadInput(
            f"Could not load the model {name!r}: {reason}. Give a Hugging Face name or a folder, "
            "or a `url` if a server runs it."
        ) from error
    if not tokenizer.chat_template:
        raise BadInput(f"{name} has no chat template. Use its instruction-tuned version.")
    stop = model.generation_config.eos_token_id
    stop_ids = {tokenizer.eos_token_id, *(stop if isinstance(stop, list) else [stop])} - {None}
    if (device, dtype) == ("cpu", torch.float32):
        _lay_out_by_column(model)
    blocks = model.base_model.layers
    engine = Engine(model.to(device).eval(), blocks, batch_size)
    return Loaded(
        engine, tokenizer, len(blocks), config.max_position_embeddings, frozenset(stop_ids)
    )


def _require_support(name: str, config: Any) -> None:
    if config.model_type not in ARCHITECTURES:
        raise BadInput(
            f"{name} is a {config.model_type} model, and only {', '.join(ARCHITECTURES)} models "
            "run in process. Serve it with vLLM and give its `url`."
        )


def _lay_out_by_column(model: Any) -> None:
    """The same weights, in the order that a CPU multiplies twice as fast by a few rows."""
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight = torch.nn.Parameter(module.weight.T.contiguous().T, requires_grad=False)


def _placement() -> tuple[str, torch.dtype]:
    if torch.cuda.is_available():
        return "cuda", torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float32
    # Without the instruction, bfloat16 is emulated and several times slower than float32.
    return "cpu", torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
