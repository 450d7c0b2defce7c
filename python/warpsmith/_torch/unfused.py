"""A call taken apart into steps that each have derivatives. Only a bias that comes first stays fused."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _core
from .._arrays import type_name
from .._core import InputError
from .._dispatch import EXTENTS
from .._operations import Conv, Matmul
from .._shapes import Shape, broadcast, per_axis
from .operators import Call, apply

_SPELT_OTHERWISE: dict[str, Callable[..., Tensor]] = {"gelu_tanh": functools.partial(F.gelu, approximate="tanh")}
"""Any other step without an operand is PyTorch's function of its name."""


def _upsampling(call: Call) -> Shape:
    conv = call.operation
    return per_axis("upsample", conv.upsample, conv.axes, 1) if isinstance(conv, Conv) else ()


def is_bare(call: Call) -> bool:
    """Whether it has nothing to take apart."""
    return call.settings.epilogue.steps in ("", "bias") and set(_upsampling(call)) <= {1}


def aligned(call: Call, role: str, operand: Tensor) -> Tensor:
    """A step's operand, with the axes that make it broadcast to the result."""
    shape, extent = call.result_shape(), EXTENTS[role]
    has_columns = not isinstance(call.operation, Matmul) or call.tensors["second"].ndim > 1
    channels = call.operation.channel_axis(shape)
    axis = len(shape) - 1 if channels is None else channels
    given, fits = list(operand.shape), True
    if extent == "scalar":
        operand = operand.reshape(())
    elif extent == "rows":
        fits = isinstance(call.operation, Matmul)
        operand = operand[..., None] if has_columns else operand
    elif extent == "channels":
        fits = given == [shape[axis] if has_columns else 1]
        operand = operand.reshape(-1, *[1] * (len(shape) - axis - 1)) if has_columns else operand.sum()
    if not fits or broadcast(tuple(operand.shape), shape) != shape:
        raise InputError(f"{role} has shape {given}, which does not fit a result of shape {list(shape)}")
    return operand


def _step(call: Call, value: Tensor, name: str, numbers: list[float]) -> Tensor:
    if name not in _core.step_operands:
        function = _SPELT_OTHERWISE.get(name) or getattr(F, name, None) or getattr(torch, name, None)
        if function is None:
            raise NotImplementedError(f"the step {name} has no derivative. Apply it to the result instead.")
        return function(value, *numbers)
    if name not in call.tensors:
        raise InputError(f"the epilogue needs {name}, which was not given")
    operand = aligned(call, name, call.tensors[name]).to(value.dtype)
    _, multiplies = _core.step_operands[name]
    return value * operand if multiplies else torch.add(value, operand, alpha=numbers[0] if numbers else 1)


def unfused(call: Call) -> Tensor:
    operation, tensors, settings = call
    steps = _core.parse_steps(settings.epilogue.steps)
    if unused := tensors.keys() - {"first", "second", "offsets", *(name for name, _ in steps)}:
        raise InputError(f"the epilogue has a {unused.pop()} tensor that no step uses")
    fused: dict[str, Tensor] = {role: tensors[role] for role in ("first", "second", "offsets") if role in tensors}
    for axis, factor in enumerate(reversed(_upsampling(call))):
        fused["first"] = fused["first"].repeat_interleave(factor, -1 - axis) if factor > 1 else fused["first"]
    if isinstance(operation, Conv):
        operation = operation._replace(upsample=1)

    # A sum may fit the result's type only once it is scaled, so it is rounded last, as a kernel does.
    dtype = working = call.result_dtype()
    rest = steps[1:] if steps and steps[0][0] == "bias" else steps
    if fused["first"].dtype == torch.float64:
        working = torch.float64
    elif dtype.itemsize == 1 or any(numbers or name in EXTENTS for name, numbers in rest):
        working = torch.float32
    if rest is not steps and "bias" in tensors:
        fused["bias"] = tensors["bias"] if working == dtype else tensors["bias"].to(working)
    bare = Call(operation, fused, settings._replace(out_dtype=type_name(working)))
    value = apply(bare.with_steps("" if rest is steps else "bias", fused))
    for name, numbers in rest:
        value = _step(call, value, name, numbers)
    if dtype == torch.float8_e4m3fn:  # which saturates, though PyTorch's cast does only from 2.12
        value = value.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return value.to(dtype)
