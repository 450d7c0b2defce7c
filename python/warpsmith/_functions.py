"""The functions on arrays. They have PyTorch's argument names and logical shapes, whatever the framework."""

import sys
from typing import Literal, TypedDict, TypeVar, cast

from typing_extensions import Unpack

from . import _dispatch, _eager
from ._arrays import Array, framework_of
from ._core import InputError
from ._devices import Device
from ._operations import Conv, ConvTranspose, Epilogue, Matmul, Operation, Pool
from ._shapes import PerAxis

ArrayT = TypeVar("ArrayT")
ValueT = TypeVar("ValueT")


class PoolOptions(TypedDict, total=False):
    alpha: float
    out: Array
    out_dtype: object
    channels_last: bool
    kernel: str
    max_workspace: int
    device: Device


class Options(PoolOptions, total=False):
    """The result is activation((alpha * sum * scale + bias + residual) * gate), unless `epilogue` lists the steps."""

    activation: str | None
    scale: Array
    residual: Array
    gate: Array
    epilogue: str
    precision: Literal["tf32", "tf32x3"] | None
    math: Literal["exact", "fast"]


_POOL_OPTIONS = frozenset(PoolOptions.__annotations__)
_OPTIONS = frozenset(Options.__annotations__)


def _hashable(value: ValueT) -> ValueT:
    return tuple(value) if isinstance(value, list) else value  # type: ignore[return-value]


def _settings(options: Options, tensors: list[str]) -> _dispatch.Settings:
    activation, precision, math = options.get("activation"), options.get("precision"), options.get("math", "exact")
    if "epilogue" in options and activation:
        raise InputError("give the activation as the last step of epilogue, or drop epilogue")
    if precision not in (None, "tf32", "tf32x3") or math not in ("exact", "fast"):
        raise InputError(f"precision is 'tf32' or 'tf32x3', and math 'exact' or 'fast'; got {precision!r} and {math!r}")
    steps = options.get("epilogue", "+".join([*tensors, activation] if activation else tensors))
    return _dispatch.Settings(
        Epilogue(options.get("alpha", 1), steps, precision or "", math == "fast"),
        options.get("out_dtype"),
        options.get("channels_last"),
        options.get("kernel", ""),
        options.get("max_workspace"),
        options.get("device"),
    )


_PLAIN, _BIASED = _settings({}, []), _settings({}, ["bias"])


def _take_options(options: Options, roles: list[str], arrays: list[Array], known: frozenset[str]) -> _dispatch.Settings:
    """Adds the options' arrays, in the order of the epilogue's steps."""
    for name in options:
        if name not in known:
            raise TypeError(f"unexpected keyword argument {name!r}. The options are: {', '.join(sorted(known))}.")
    if options.get("scale") is not None:
        roles.insert(2, "scale")
        arrays.insert(2, options["scale"])
    for role, array in (("residual", options.get("residual")), ("gate", options.get("gate"))):
        if array is not None:
            roles.append(role)
            arrays.append(array)
    settings = _settings(options, roles[2:])
    if options.get("out") is not None:
        roles.append("result")
        arrays.append(options["out"])
    return settings


def _call(operation: Operation, first: ArrayT, second: Array, bias: Array, options: Options) -> ArrayT:
    known = _OPTIONS
    arrays: list[Array]
    if type(operation) is Pool:
        roles, arrays, settings, known = ["first"], [first], _PLAIN, _POOL_OPTIONS
    elif bias is None:
        roles, arrays, settings = ["first", "second"], [first, second], _PLAIN
    else:
        roles, arrays, settings = ["first", "second", "bias"], [first, second, bias], _BIASED
    if options:
        settings = _take_options(options, roles, arrays, known)

    torch = sys.modules.get("torch")
    if torch is not None and isinstance(first, torch.Tensor):
        result = _eager.call(torch, operation, roles, arrays, settings)
        if result is None:
            from .torch import _operators

            result = _operators.call(operation, roles, arrays, settings)
        return result  # type: ignore[return-value]
    return _dispatch.run(operation, roles, arrays, settings)  # type: ignore[no-any-return]


def _rank(array: Array, name: str) -> int:
    rank: int | None = getattr(array, "ndim", None)
    if rank is not None:
        return rank
    return len(framework_of([array], [name]).view(array).shape)


def matmul(input: ArrayT, other: ArrayT, *, bias: ArrayT | None = None, **options: Unpack[Options]) -> ArrayT:
    """As `torch.matmul`: batch axes broadcast, and either side may be a vector."""
    return _call(Matmul(False), input, other, bias, options)


def linear(input: ArrayT, weight: ArrayT, bias: ArrayT | None = None, **options: Unpack[Options]) -> ArrayT:
    """As `torch.nn.functional.linear`: input [..., k] and weight [n, k] give [..., n]."""
    return _call(Matmul(True), input, weight, bias, options)


def conv(
    input: ArrayT,
    weight: ArrayT,
    bias: ArrayT | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    upsample: PerAxis = 1,
    **options: Unpack[Options],
) -> ArrayT:
    """As `conv1d`, `conv2d` or `conv3d`, by the weight's axes. `upsample` first repeats the input's pixels."""
    if list in (type(stride), type(padding), type(dilation), type(upsample)):
        stride, padding, dilation, upsample = (
            _hashable(stride),
            _hashable(padding),
            _hashable(dilation),
            _hashable(upsample),
        )
    operation = Conv(stride, padding, dilation, groups, upsample, _rank(weight, "weight") - 2)
    return _call(operation, input, weight, bias, options)


def conv_transpose(
    input: ArrayT,
    weight: ArrayT,
    bias: ArrayT | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    **options: Unpack[Options],
) -> ArrayT:
    """As `conv_transpose1d`, `conv_transpose2d` or `conv_transpose3d`, by the weight's axes."""
    operation = ConvTranspose(
        _hashable(stride),
        _hashable(padding),
        _hashable(output_padding),
        groups,
        _hashable(dilation),
        _rank(weight, "weight") - 2,
    )
    return _call(operation, input, weight, bias, options)


def _pooled_axes(input: Array, kernel_size: PerAxis) -> int:
    return (
        len(kernel_size)
        if isinstance(kernel_size, (tuple, list)) and len(kernel_size) > 1
        else _rank(input, "input") - 2
    )


def max_pool(
    input: ArrayT,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    **options: Unpack[PoolOptions],
) -> ArrayT:
    """As `max_pool1d`, `max_pool2d` or `max_pool3d`. Without a batch axis, give a kernel_size for each axis."""
    operation = Pool(
        True,
        _hashable(kernel_size),
        _hashable(stride),
        _hashable(padding),
        _hashable(dilation),
        ceil_mode,
        False,
        None,
        _pooled_axes(input, kernel_size),
    )
    return _call(operation, input, None, None, cast(Options, options))


def avg_pool(
    input: ArrayT,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    **options: Unpack[PoolOptions],
) -> ArrayT:
    """As `avg_pool1d`, `avg_pool2d` or `avg_pool3d`. Without a batch axis, give a kernel_size for each axis."""
    operation = Pool(
        False,
        _hashable(kernel_size),
        _hashable(stride),
        _hashable(padding),
        1,
        ceil_mode,
        count_include_pad,
        divisor_override,
        _pooled_axes(input, kernel_size),
    )
    return _call(operation, input, None, None, cast(Options, options))
