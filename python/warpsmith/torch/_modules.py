"""Modules that run on warpsmith in eager mode. Each keeps its parameters, state_dict, hooks and class's methods."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode

from .. import _functions
from ._support import can_run, precision_for

ModuleT = TypeVar("ModuleT", bound=nn.Module)

_LAYERS = (
    nn.Linear,
    *(getattr(nn, f"{kind}{axes}d") for kind in ("Conv", "ConvTranspose", "MaxPool", "AvgPool") for axes in (1, 2, 3)),
)


def _operands(*tensors: Tensor | None) -> list[Any] | None:
    """Cast as autocast does. None if they are for PyTorch: of a subclass, sparse, or not of one type."""
    given = [tensor for tensor in tensors if tensor is not None]
    if not all(type(tensor) in (Tensor, nn.Parameter) and can_run(tensor) for tensor in given):
        return None
    kind = given[0].device.type
    if torch.is_autocast_enabled(kind):
        dtype = torch.get_autocast_dtype(kind)
        tensors = tuple(t if t is None or t.dtype == torch.float64 else t.to(dtype) for t in tensors)
    return list(tensors) if len({t.dtype for t in tensors if t is not None}) == 1 else None


def _linear(channels_last: bool, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    operands = _operands(input, weight, bias)
    if operands is None or weight.ndim != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        return NotImplemented
    return _functions.linear(*operands, precision=precision_for(operands[0], False))


def _convolve(
    function: Callable[..., Any],
    channels_last: bool,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *geometry: Any,
    **keywords: Any,
) -> Any:
    if (operands := _operands(input, weight, bias)) is None:
        return NotImplemented
    if channels_last:
        operands[1] = operands[1].movedim(1, -1).contiguous().movedim(-1, 1)
        keywords["channels_last"] = True
    return function(*operands, *geometry, **keywords, precision=precision_for(operands[0], True))


def _pool(
    function: Callable[..., Any], axes: int, channels_last: bool, input: Tensor, *window: Any, **keywords: Any
) -> Any:
    plain = type(input) is Tensor and can_run(input) and input.ndim == axes + 2
    if not plain or keywords.pop("return_indices", False):
        return NotImplemented
    return function(input, *window, **keywords)


_REDIRECTIONS: dict[object, Callable[..., Any]] = {F.linear: _linear}
for _axes in (1, 2, 3):
    for _name in ("conv", "conv_transpose"):
        _REDIRECTIONS[getattr(F, f"{_name}{_axes}d")] = functools.partial(_convolve, getattr(_functions, _name))
    for _name in ("max_pool", "avg_pool"):
        _REDIRECTIONS[getattr(F, f"{_name}{_axes}d")] = functools.partial(_pool, getattr(_functions, _name), _axes)


class _Redirect(TorchFunctionMode):
    """Catches PyTorch's functions, however a subclass's `forward` comes to call them."""

    def __init__(self, channels_last: bool) -> None:
        self.channels_last = channels_last

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        redirection, kwargs = _REDIRECTIONS.get(func), kwargs or {}
        result = NotImplemented if redirection is None else redirection(self.channels_last, *args, **kwargs)
        return func(*args, **kwargs) if result is NotImplemented else result


class _Converted(nn.Module):
    _original: ClassVar[type[nn.Module]]
    _channels_last: ClassVar[bool]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # the back end finds the layer, and fuses its neighbours too
            return super().forward(*args, **kwargs)
        with _Redirect(self._channels_last):
            return super().forward(*args, **kwargs)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _blank, (self._original, self._channels_last), self.__getstate__()  # type: ignore[no-untyped-call]


@functools.cache
def _converted(original: Any, channels_last: bool) -> Any:
    if issubclass(original, _Converted):
        return _converted(original._original, channels_last)
    return type(original.__name__, (_Converted, original), {"_original": original, "_channels_last": channels_last})


def _blank(original: Any, channels_last: bool) -> nn.Module:
    return nn.Module.__new__(_converted(original, channels_last))  # type: ignore[no-any-return]


def convert(model: ModuleT, *, channels_last: bool = True) -> ModuleT:
    """Makes the model's linear, convolution and pooling modules run on warpsmith, in place, and returns it.

    With `channels_last`, convolutions give their images in that layout. That is fastest, but `view` cannot flatten
    such images: use `reshape`, or turn it off.
    """
    for module in model.modules():
        if not isinstance(module, _LAYERS):
            continue
        ours = _converted(parametrize.type_before_parametrizations(module), channels_last)
        if parametrize.is_parametrized(module):  # PyTorch expects the class with the properties to come last
            ours = type(type(module).__name__, (ours,), dict(vars(type(module))))
        elif getattr(module, "cls_to_become", None):  # a lazy module takes that class at its first call
            module.cls_to_become = _converted(module.cls_to_become, channels_last)
        module.__class__ = ours
    return model
