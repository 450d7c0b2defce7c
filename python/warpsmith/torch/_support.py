"""Which of PyTorch's calls warpsmith takes over, and how exactly."""

from typing import Literal

import torch

from .. import _devices

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def is_plain(tensor: torch.Tensor) -> bool:
    return tensor.dtype in FLOATS and tensor.layout == torch.strided and not tensor.is_nested


def can_run(tensor: torch.Tensor) -> bool:
    return is_plain(tensor) and (tensor.is_cuda or (tensor.is_cpu and str(_devices.default).startswith("emulator")))


def precision_for(tensor: torch.Tensor, convolves: bool) -> Literal["tf32"] | None:
    """tf32 where PyTorch's own settings would let it use TF32."""
    if not tensor.is_cuda or tensor.dtype != torch.float32:
        return None
    # Reading the older flags is an error once the newer settings have been used.
    setting = getattr(
        getattr(torch.backends.cudnn, "conv", None) if convolves else torch.backends.cuda.matmul, "fp32_precision", None
    )
    if setting is not None:
        return "tf32" if setting == "tf32" else None
    return "tf32" if (torch.backends.cudnn if convolves else torch.backends.cuda.matmul).allow_tf32 else None
