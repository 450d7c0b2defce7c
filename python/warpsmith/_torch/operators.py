"""The schemas of `torch.ops.warpsmith.*`, and the way between their arguments and a call.

Each takes its tensors, then the settings that all share, then its own arguments, then any further tensors by name.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _dispatch
from .._arrays import type_name
from .._core import InputError
from .._operations import (
    Conv,
    ConvTranspose,
    Epilogue,
    Geometry,
    Gradient,
    Matmul,
    Norm,
    Operation,
    Pool,
    PoolGradient,
    Product,
    follows_channels_last,
)
from .._shapes import Shape, per_axis

ROLES = ("first", "second", "scale", "bias", "residual", "gate")
_SHARED = (
    "Tensor first, Tensor? second, Tensor? scale, Tensor? bias, Tensor? residual, Tensor? gate, "
    "float alpha, str steps, str precision, bool fast_math, "
    "ScalarType? out_dtype, bool channels_last, str kernel, int? max_workspace, str device"
)
_OWN = 15
"""Where an operator's own arguments start."""
_FURTHER = 'bool batch_invariant=False, Tensor[]? operands=None, str operand_names=""'


class Call(NamedTuple):
    operation: Operation
    tensors: dict[str, Tensor]
    settings: _dispatch.Settings

    def result_shape(self) -> Shape:
        second = self.tensors.get("second")
        return self.operation.result_shape(
            tuple(self.tensors["first"].shape), () if second is None else tuple(second.shape)
        )

    def result_dtype(self) -> torch.dtype:
        first = type_name(self.tensors["first"].dtype)
        name = _dispatch.result_dtype(first, "second" in self.tensors, self.settings.out_dtype)
        return getattr(torch, name)  # type: ignore[no-any-return]

    def with_steps(self, steps: str, tensors: dict[str, Tensor]) -> "Call":
        epilogue = self.settings.epilogue._replace(steps=steps)
        return Call(self.operation, tensors, self.settings._replace(epilogue=epilogue))


class _Kind(NamedTuple):
    schema: str
    """Of its own arguments."""
    operation: type
    build: Callable[..., Operation]
    arguments: Callable[[Any], tuple[Any, ...]]


def _conv(stride: Shape, before: Shape, dilation: Shape, groups: int, upsample: Shape, after: Shape | None) -> Conv:
    padding = tuple(zip(before, after, strict=True)) if after else before or "same"
    return Conv(stride, padding, dilation, groups, upsample, len(stride))


def _conv_arguments(conv: Conv) -> tuple[Any, ...]:
    g = conv.geometry((1,) * conv.axes)
    before = () if isinstance(conv.padding, str) and conv.padding == "same" else g.before
    return g.stride, before, g.dilation, g.groups, g.upsample, None if g.after == g.before else g.after


def _transpose(stride: Shape, padding: Shape, extra: Shape, groups: int, dilation: Shape) -> ConvTranspose:
    return ConvTranspose(stride, padding, extra, groups, dilation, len(stride))


def _transpose_arguments(conv: ConvTranspose) -> tuple[Any, ...]:
    g = conv.geometry()
    return g.stride, g.before, per_axis("output_padding", conv.output_padding, conv.axes, 0), g.groups, g.dilation


def _gradient(
    of_weight: bool, shape: Shape, stride: Shape, before: Shape, after: Shape, dilation: Shape, groups: int
) -> Gradient:
    return Gradient(of_weight, shape, Geometry(stride, before, after, dilation, (1,), groups))


def _gradient_arguments(gradient: Gradient) -> tuple[Any, ...]:
    return gradient.of_weight, gradient.shape, *gradient.geometry[:4], gradient.geometry.groups


def _pool(maximum: bool, window: Shape, *rest: Any) -> Pool:
    return Pool._make([maximum, window, *rest, len(window)])


def _pool_arguments(pool: Pool) -> tuple[Any, ...]:
    return pool.maximum, *pool.windows(), pool.ceil_mode, pool.count_include_pad, pool.divisor_override


_POOL = "bool maximum, int[] window, int[] stride, int[] padding, int[] dilation, bool ceil, bool zeros, int? divisor"
KINDS = {
    "matmul": _Kind("bool linear", Matmul, Matmul, tuple),
    "product": _Kind("bool linear, bool nibbles, int[] a_block, int[] b_block, SymInt groups", Product, Product, tuple),
    "conv": _Kind(
        "int[] stride, int[] padding, int[] dilation, int groups, int[] upsample, int[]? padding_after=None",
        Conv,
        _conv,
        _conv_arguments,
    ),
    "conv_transpose": _Kind(
        "int[] stride, int[] padding, int[] output_padding, int groups, int[] dilation",
        ConvTranspose,
        _transpose,
        _transpose_arguments,
    ),
    "conv_gradient": _Kind(
        "bool of_weight, SymInt[] shape, int[] stride, int[] before, int[] after, int[] dilation, int groups",
        Gradient,
        _gradient,
        _gradient_arguments,
    ),
    "pool": _Kind(_POOL, Pool, _pool, _pool_arguments),
    "pool_gradient": _Kind(
        f"SymInt[] shape, {_POOL}",
        PoolGradient,
        lambda shape, *pool: PoolGradient(shape, _pool(*pool)),
        lambda gradient: (gradient.shape, *_pool_arguments(gradient.pool)),
    ),
    "norm": _Kind("str kind, int groups, float eps, bool is_gradient", Norm, Norm, tuple),
}


def schema(name: str) -> str:
    return f"{name}({_SHARED}, {KINDS[name].schema}, {_FURTHER}) -> Tensor"


def completed(name: str, arguments: Sequence[Any]) -> list[Any]:
    """The dispatcher drops the last arguments where they have their defaults, which all come to None."""
    count = _OWN + KINDS[name].schema.count(",") + 4
    return [*arguments, *[None] * (count - len(arguments))]


def by_role(arguments: Sequence[Any], names: str | None) -> dict[str, Any]:
    """What stands in the tensors' places, among all of an operator's arguments."""
    found = {role: value for role, value in zip(ROLES, arguments, strict=False) if value is not None}
    roles, further = (names or "").split(), arguments[-2] or ()
    if len(set(roles) - set(ROLES)) != len(further):
        raise InputError(f"operand_names needs a new name for each of the {len(further)} operands; got {names!r}")
    return found | dict(zip(roles, further, strict=True))


def unpack(name: str, arguments: Sequence[Any]) -> Call:
    arguments = completed(name, arguments)
    dtype, last, kernel, cap, device = arguments[10:_OWN]
    epilogue, out_dtype = Epilogue(*arguments[6:10]), None if dtype is None else type_name(dtype)
    settings = _dispatch.Settings(epilogue, out_dtype, last, kernel, cap, device or None, bool(arguments[-3]))
    own = [tuple(value) if isinstance(value, list) else value for value in arguments[_OWN:-3]]
    return Call(KINDS[name].build(*own), by_role(arguments, arguments[-1]), settings)


def pack(call: Call) -> tuple[Any, tuple[Any, ...]]:
    """The operator and its arguments."""
    operation, tensors, settings = call
    (name,) = [name for name, kind in KINDS.items() if type(operation) is kind.operation]
    shared = (
        *settings.epilogue,
        None if settings.out_dtype is None else getattr(torch, settings.out_dtype),
        bool(settings.channels_last),
        settings.kernel,
        settings.max_workspace,
        "" if settings.device is None else str(settings.device),
    )
    arguments = (*[tensors.get(role) for role in ROLES], *shared, *KINDS[name].arguments(operation))
    further = [role for role in tensors if role not in ROLES]
    if further or settings.batch_invariant:
        arguments = (*arguments, settings.batch_invariant)
    if further:
        arguments = (*arguments, [tensors[role] for role in further], " ".join(further))
    return getattr(torch.ops.warpsmith, name).default, arguments


def apply(call: Call) -> Tensor:
    operator, arguments = pack(call)
    return operator(*arguments)  # type: ignore[no-any-return]


def call(operation: Operation, roles: Sequence[str], arrays: Sequence[Tensor], settings: _dispatch.Settings) -> Tensor:
    """What the functions on arrays do when PyTorch must see the call."""
    tensors = dict(zip(roles, arrays, strict=True))
    for role, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"{_dispatch.ARGUMENT_NAMES.get(role, role)} must be a Tensor like input, not {type(tensor).__name__}"
            )
    out = tensors.pop("result", None)
    shape = Call(operation, tensors, settings).result_shape()
    if settings.channels_last is None:
        inputs = [(tensors[role].shape, tensors[role].stride()) for role in ("first", "second") if role in tensors]
        settings = settings._replace(channels_last=follows_channels_last(operation, shape, inputs))
    if out is None:
        return apply(Call(operation, tensors, settings))

    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in arrays):
        raise InputError("functions with out= don't support automatic differentiation, but an argument requires grad")
    dtype = type_name(out.dtype)
    if tuple(out.shape) != shape or settings.out_dtype not in (None, dtype):
        raise InputError(
            f"out is {dtype} of shape {list(out.shape)}, "
            f"but the result is {settings.out_dtype or dtype} of shape {list(shape)}"
        )
    with torch.autocast("cuda" if out.is_cuda else "cpu", enabled=False):  # as for PyTorch's own out=
        return out.copy_(apply(Call(operation, tensors, settings._replace(out_dtype=dtype))))
