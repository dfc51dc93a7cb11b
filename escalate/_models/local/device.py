"""Where a model runs, and in which type."""

import os

import torch

from escalate._base.errors import BadInput

VARIABLE = "ESCALATE_DEVICE"


def choose_device(setting: str | None) -> str:
    """The setting, or else the variable, or else the fastest."""
    kind = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    count = torch.accelerator.device_count() if kind else 0
    present = [*(f"{kind.type}:{index}" for index in range(count) if kind), "cpu"]
    name = setting or os.environ.get(VARIABLE) or present[0]
    for device in present:
        if name in (device, device.partition(":")[0]):
            return device
    raise BadInput(
        f"{'`device`' if setting else VARIABLE} is {name!r}, but torch {torch.__version__} finds "
        f"no such device here. Choose from: {', '.join(present)}."
    )


def fastest_dtype(device: str) -> torch.dtype:
    """Without hardware for it, bfloat16 is emulated and several times slower than float32."""
    if device.startswith("cuda"):
        with torch.cuda.device(device):
            native = torch.cuda.is_bf16_supported()
    else:
        native = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
