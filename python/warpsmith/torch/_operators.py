"""The custom operators `torch.ops.warpsmith.*`, with their fake tensors and gradients.

Each takes its tensors, then the settings that all share, then its own arguments.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _devices, _dispatch
from .._arrays import type_name
from .._core import InputError
from .._operations import Conv, ConvTranspose, Epilogue, Geometry, Gradient, Matmul, Operation, Pool
from .._shapes import dense_strides, per_axis
from ._gradients import conv_gradients, is_channels_last, matmul_gradients, pool_gradient

ROLES = ("first", "second", "scale", "bias", "residual", "gate")
_SHARED = (
    "Tensor first, Tensor? second, Tensor? scale, Tensor? bias, Tensor? residual, Tensor? gate, "
    "float alpha, str steps, str precision, bool fast_math, "
    "ScalarType? out_dtype, bool channels_last, str kernel, int? max_workspace, str device"
)
_OWN = 15
"""Where an operator's own arguments start."""


def _conv(stride: list[int], padding: list[int], dilation: list[int], groups: int, upsample: list[int]) -> Operation:
    return Conv(tuple(stride), tuple(padding) or "same", tuple(dilation), groups, tuple(upsample), len(stride))


def _conv_transpose(
    stride: list[int], padding: list[int], extra: list[int], groups: int, dilation: list[int]
) -> Operation:
    return ConvTranspose(tuple(stride), tuple(padding), tuple(extra), groups, tuple(dilation), len(stride))


def _gradient(
    of_weight: bool,
    shape: list[int],
    stride: list[int],
    before: list[int],
    after: list[int],
    dilation: list[int],
    groups: int,
) -> Operation:
    return Gradient(
        of_weight, tuple(shape), Geometry(tuple(stride), tuple(before), tuple(after), tuple(dilation), (1,), groups)
    )


def _pool(
    maximum: bool,
    window: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil: bool,
    zeros: bool,
    divisor: int | None,
) -> Operation:
    return Pool(
        maximum, tuple(window), tuple(stride), tuple(padding), tuple(dilation), ceil, zeros, divisor, len(window)
    )


_OPERATORS: dict[str, tuple[str, Callable[..., Operation]]] = {
    "matmul": ("bool linear", Matmul),
    "conv": ("int[] stride, int[] padding, int[] dilation, int groups, int[] upsample", _conv),
    "conv_transpose": (
        "int[] stride, int[] padding, int[] output_padding, int groups, int[] dilation",
        _conv_transpose,
    ),
    "conv_gradient": (
        "bool of_weight, SymInt[] shape, int[] stride, int[] before, int[] after, int[] dilation, int groups",
        _gradient,
    ),
    "pool": (
        "bool maximum, int[] window, int[] stride, int[] padding, int[] dilation, bool ceil, bool zeros, int? divisor",
        _pool,
    ),
}


class Unpacked(NamedTuple):
    operation: Operation
    tensors: dict[str, Tensor]
    settings: _dispatch.Settings


def unpack(name: str, arguments: Sequence[Any]) -> Unpacked:
    tensors = {role: tensor for role, tensor in zip(ROLES, arguments, strict=False) if tensor is not None}
    settings = _dispatch.Settings._make([Epilogue(*arguments[6:10]), *arguments[10:14], arguments[14] or None])
    return Unpacked(_OPERATORS[name][1](*arguments[_OWN:]), tensors, settings)


def _own_arguments(operation: Operation) -> tuple[str, tuple[Any, ...]]:
    if isinstance(operation, Matmul):
        return "matmul", tuple(operation)
    if isinstance(operation, Gradient):
        return "conv_gradient", (
            operation.of_weight,
            operation.shape,
            *operation.geometry[:4],
            operation.geometry.groups,
        )
    if isinstance(operation, Pool):
        return "pool", (
            operation.maximum,
            *operation.windows(),
            operation.ceil_mode,
            operation.count_include_pad,
            operation.divisor_override,
        )
    if isinstance(operation, ConvTranspose):
        g = operation.geometry()
        return "conv_transpose", (
            g.stride,
            g.before,
            per_axis("output_padding", operation.output_padding, operation.axes, 0),
            g.groups,
            g.dilation,
        )
    assert isinstance(operation, Conv)
    g = operation.geometry((1,) * operation.axes)
    return "conv", (g.stride, () if operation.padding == "same" else g.before, g.dilation, g.groups, g.upsample)


def pack(operation: Operation, tensors: dict[str, Any], settings: _dispatch.Settings) -> tuple[Any, tuple[Any, ...]]:
    """The operator and its arguments."""
    name, own = _own_arguments(operation)
    out_dtype = None if settings.out_dtype is None else getattr(torch, type_name(settings.out_dtype))
    device = "" if settings.device is None else str(settings.device)
    shared = (
        float(settings.epilogue.alpha),
        *settings.epilogue[1:],
        out_dtype,
        bool(settings.channels_last),
        settings.kernel,
        settings.max_workspace,
        device,
    )
    return getattr(torch.ops.warpsmith, name).default, (*[tensors.get(role) for role in ROLES], *shared, *own)


def _apply(operation: Operation, tensors: dict[str, Tensor], settings: _dispatch.Settings) -> Tensor:
    operator, arguments = pack(operation, tensors, settings)
    return operator(*arguments)  # type: ignore[no-any-return]


def _fake(call: Unpacked) -> Tensor:
    first, second = call.tensors["first"], call.tensors.get("second")
    shape = call.operation.result_shape(tuple(first.shape), () if second is None else tuple(second.shape))
    dtype = _dispatch.result_dtype(type_name(first.dtype), second is not None, call.settings.out_dtype)
    strides = dense_strides(shape, call.operation.channel_axis(shape) if call.settings.channels_last else None)
    return first.new_empty_strided(shape, strides, dtype=getattr(torch, dtype))


_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "mul": torch.mul,
    "relu": F.relu,
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "elu": F.elu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "silu": F.silu,
    "hardswish": F.hardswish,
    "gelu": F.gelu,
    "gelu_tanh": lambda v: F.gelu(v, approximate="tanh"),
}


def _unfused(call: Unpacked) -> Tensor:
    """The same in steps that each have a gradient. Only a bias that comes first stays fused."""
    operation, tensors, settings = call
    epilogue = settings.epilogue
    steps = [step.strip().lower() for step in re.split(r"\+(?!\d)", epilogue.steps) if step.strip()]
    if unused := tensors.keys() - {"first", "second", *(step.partition(":")[0] for step in steps)}:
        raise InputError(f"the epilogue has a {unused.pop()} tensor that no step uses")
    fused: dict[str, Tensor] = {role: tensors[role] for role in ("first", "second") if role in tensors}
    if steps[:1] == ["bias"] and "bias" in tensors:
        fused[steps.pop(0)] = tensors["bias"]
    if isinstance(operation, Conv):
        for axis, factor in enumerate(per_axis("upsample", operation.upsample, operation.axes, 1), -operation.axes):
            fused["first"] = fused["first"].repeat_interleave(factor, axis) if factor > 1 else fused["first"]
        operation = operation._replace(upsample=1)
    value = _apply(
        operation, fused, settings._replace(epilogue=epilogue._replace(steps="bias" if "bias" in fused else ""))
    )

    channels = operation.channel_axis(tuple(value.shape))
    for step in steps:
        name, _, number = step.partition(":")
        numbers = [float(number)] if number else []
        if name in _ACTIVATIONS:
            value = _ACTIVATIONS[name](value, *numbers)
            continue
        if name not in tensors:
            raise InputError(f"the epilogue's step {step!r} is unknown, or needs a tensor that was not given")
        operand = tensors[name]
        if name in ("bias", "scale") and channels is not None:
            operand = operand.reshape(-1, *[1] * (value.ndim - channels - 1))
        value = (
            value * operand
            if name in ("scale", "gate")
            else torch.add(value, operand, alpha=numbers[0] if numbers else 1)
        )
    return value


def call(operation: Operation, roles: Sequence[str], arrays: Sequence[Tensor], settings: _dispatch.Settings) -> Tensor:
    """What the functions on arrays do when PyTorch must see the call."""
    tensors = dict(zip(roles, arrays, strict=True))
    for role, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"{_dispatch.ARGUMENT_NAMES.get(role, role)} must be a Tensor like input, not {type(tensor).__name__}"
            )
    out, first, second = tensors.pop("result", None), tensors["first"], tensors.get("second")
    wants_grad = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in arrays)
    if out is not None and wants_grad:
        raise InputError("functions with out= don't support automatic differentiation, but an argument requires grad")
    shape = operation.result_shape(tuple(first.shape), () if second is None else tuple(second.shape))
    axis = operation.channel_axis(shape)
    if settings.channels_last is None and axis is not None:
        settings = settings._replace(
            channels_last=is_channels_last(first, axis) or (second is not None and is_channels_last(second, 1))
        )
    if wants_grad:
        return _unfused(Unpacked(operation, tensors, settings))
    if out is None:
        return _apply(operation, tensors, settings)
    if tuple(out.shape) != shape:
        raise InputError(f"out has shape {list(out.shape)}, but the result has {list(shape)}")
    return out.copy_(_apply(operation, tensors, settings._replace(out_dtype=out.dtype)))


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    operation, settings, (first, second) = ctx.operation, ctx.settings, ctx.saved_tensors
    if (
        settings.epilogue.steps not in ("", "bias")
        or isinstance(operation, Gradient)
        or (isinstance(operation, Conv) and set(operation.geometry((1,) * operation.axes).upsample) != {1})
    ):
        raise NotImplementedError(
            "this operator has no gradient. Call warpsmith.conv or its kin, which unfuse what needs one."
        )
    plain = _dispatch.Settings(
        settings.epilogue._replace(steps=""), max_workspace=settings.max_workspace, device=settings.device
    )

    def run(operation: Operation, a: Tensor, b: Tensor, channels_last: bool = False) -> Tensor:
        return _apply(operation, {"first": a, "second": b}, plain._replace(channels_last=channels_last))

    gradients: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
    narrowed = grad.to(first.dtype)
    if isinstance(operation, Pool):
        gradients[0] = pool_gradient(operation, first, narrowed * settings.epilogue.alpha)
    elif isinstance(operation, Matmul):
        gradients[:2] = matmul_gradients(operation.linear, first, second, narrowed, run, ctx.needs_input_grad)
    else:
        gradients[:2] = conv_gradients(operation, first, second, narrowed, run, ctx.needs_input_grad)
    if ctx.needs_input_grad[ROLES.index("bias")]:
        channels = operation.channel_axis(tuple(grad.shape))
        by_channel = (
            grad[..., None]
            if isinstance(operation, Matmul) and second.ndim == 1
            else grad.movedim(-1 if channels is None else channels, -1)
        )
        gradients[ROLES.index("bias")] = by_channel.sum_to_size(by_channel.shape[-1:])
    return tuple(gradients)


def _define(name: str, own: str) -> None:
    def run(*arguments: Any) -> Tensor:
        operation, tensors, settings = unpack(name, arguments)
        return _dispatch.run(operation, list(tensors), list(tensors.values()), settings)  # type: ignore[no-any-return]

    def save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        ctx.operation, _, settings = unpack(name, inputs)
        # The gradient may be taken after `emulate` has ended.
        ctx.settings = settings if output.is_cuda or settings.device else settings._replace(device=_devices.default)
        ctx.save_for_backward(*inputs[:2])

    operator = torch.library.custom_op(
        f"warpsmith::{name}", run, mutates_args=(), schema=f"({_SHARED}, {own}) -> Tensor"
    )
    operator.register_fake(lambda *arguments: _fake(unpack(name, arguments)))
    operator.register_autograd(_backward, setup_context=save)


for _name, (_own, _) in _OPERATORS.items():
    _define(_name, _own)
