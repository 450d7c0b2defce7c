"""Modules that run on warpsmith in eager mode. Each keeps its parameters, state_dict, hooks and base class."""

from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import _functions
from ._support import can_run, precision_for

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def _autocast(*tensors: Tensor | None) -> list[Any]:
    """As PyTorch casts the arguments of its own convolutions and products."""
    kind = next(tensor for tensor in tensors if tensor is not None).device.type
    if not torch.is_autocast_enabled(kind):
        return list(tensors)
    dtype = torch.get_autocast_dtype(kind)
    return [t if t is None or t.dtype == torch.float64 else t.to(dtype) for t in tensors]


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Any:
        if not can_run(input):
            return super().forward(input)
        x, weight, bias = _autocast(input, self.weight, self.bias)
        return _functions.linear(x, weight, bias, precision=precision_for(x, False))


def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    if not can_run(input):
        return self.original._conv_forward(self, input, weight, bias)
    padding = self.padding
    if self.padding_mode != "zeros":
        input, padding = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode), 0
    x, weight, bias = _autocast(input, weight, bias)
    return _functions.conv(
        x, weight, bias, self.stride, padding, self.dilation, self.groups, precision=precision_for(x, True)
    )


def _conv_transpose_forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Any:
    if not can_run(input):
        return self.original.forward(self, input, output_size)
    extra = self._output_padding(
        input, output_size, self.stride, self.padding, self.kernel_size, len(self.stride), self.dilation
    )
    x, weight, bias = _autocast(input, self.weight, self.bias)
    return _functions.conv_transpose(
        x, weight, bias, self.stride, self.padding, extra, self.groups, self.dilation, precision=precision_for(x, True)
    )


def _pool_forward(self: Any, input: Tensor) -> Any:
    # Training needs PyTorch's own pooling for its gradient, and that would pool a second time.
    batched = input.ndim == self.axes + 2
    if (
        not can_run(input)
        or not batched
        or getattr(self, "return_indices", False)
        or (input.requires_grad and torch.is_grad_enabled())
    ):
        return self.original.forward(self, input)
    if hasattr(self, "dilation"):
        return _functions.max_pool(input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)
    divisor = getattr(self, "divisor_override", None)
    return _functions.avg_pool(
        input, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad, divisor
    )


_REPLACEMENTS: dict[type[nn.Module], type[nn.Module]] = {nn.Linear: Linear}
_METHODS: dict[str, dict[str, Any]] = {
    "Conv": {"_conv_forward": _conv_forward},
    "ConvTranspose": {"forward": _conv_transpose_forward},
    "MaxPool": {"forward": _pool_forward},
    "AvgPool": {"forward": _pool_forward},
}
for _axes in (1, 2, 3):
    for _kind, _methods in _METHODS.items():
        _original = getattr(nn, f"{_kind}{_axes}d")
        _members = {**_methods, "original": _original, "axes": _axes, "__module__": __name__}
        # Under its name in this module too, so that converted models can be pickled.
        _REPLACEMENTS[_original] = globals()[_original.__name__] = type(_original.__name__, (_original,), _members)


def convert(model: ModuleT, *, channels_last: bool = True) -> ModuleT:
    """Makes the model's linear, convolution and pooling modules run on warpsmith, in place, and returns it.

    With `channels_last`, filters are stored that way, and so are the images that they give. That is fastest, but
    `view` cannot flatten such images: use `reshape`, or turn it off.
    """
    for module in model.modules():
        if type(module) not in _REPLACEMENTS:
            continue
        module.__class__ = _REPLACEMENTS[type(module)]
        weight = getattr(module, "weight", None)
        if channels_last and isinstance(weight, nn.Parameter) and weight.ndim > 2:
            weight.data = weight.data.movedim(1, -1).contiguous().movedim(-1, 1)
    return model
