"""The functions on arrays. They have PyTorch's argument names and logical shapes, whatever the framework."""

import sys
from collections.abc import Mapping
from typing import Literal, TypedDict, TypeVar, cast

from typing_extensions import Unpack

from . import _dispatch, _eager
from ._arrays import Array, framework_of, lies_with, type_name
from ._core import InputError
from ._devices import Device
from ._operations import Conv, ConvTranspose, Epilogue, Matmul, Norm, Operation, Pool
from ._shapes import Padding, PerAxis

ArrayT = TypeVar("ArrayT")


class PoolOptions(TypedDict, total=False):
    alpha: float | Array
    out: Array
    out_dtype: object
    channels_last: bool
    kernel: str
    max_workspace: int
    device: Device


class Options(PoolOptions, total=False):
    """Unless `epilogue` lists the steps, the result is
    activation((alpha * sum * row_scale * scale + bias + residual) * gate).
    """

    activation: str | None
    row_scale: Array
    scale: Array
    residual: Array
    gate: Array
    operands: Mapping[str, Array]
    epilogue: str
    precision: Literal["tf32", "tf32x3"] | None
    math: Literal["exact", "fast"]
    batch_invariant: bool


_POOL_OPTIONS = frozenset(PoolOptions.__annotations__)
_OPTIONS = frozenset(Options.__annotations__)
_USUAL_ORDER = ("row_scale", "scale", "bias", "residual", "gate")
_TENSOR_ALPHA = "tensor_scale"

_PLAIN, _BIASED = _dispatch.Settings(), _dispatch.Settings(Epilogue(steps="bias"))
_MATMUL, _LINEAR = Matmul(False), Matmul(True)


def _epilogue(options: Options, first: Array, bias: Array) -> tuple[Epilogue, dict[str, Array]]:
    """And its operands."""
    activation, precision, math = options.get("activation"), options.get("precision"), options.get("math", "exact")
    if "epilogue" in options and activation:
        raise InputError("give the activation as the last step of epilogue, or drop epilogue")
    if precision not in (None, "tf32", "tf32x3") or math not in ("exact", "fast"):
        raise InputError(f"precision is 'tf32' or 'tf32x3', and math 'exact' or 'fast'; got {precision!r} and {math!r}")
    operands: dict[str, Array] = {}
    for name in _USUAL_ORDER:
        array = bias if name == "bias" else options.get(name)
        if array is not None:
            operands[name] = array
    steps = options.get("epilogue", "+".join([*operands, activation] if activation else operands))

    further = list(options["operands"].items()) if "operands" in options else []
    alpha = options.get("alpha", 1.0)
    if lies_with(alpha, first):
        further.append((_TENSOR_ALPHA, alpha))
        steps = f"{_TENSOR_ALPHA}+{steps}" if steps else _TENSOR_ALPHA
        alpha = 1.0
    for name, array in further:
        if name not in _dispatch.EXTENTS:
            raise InputError(f"no step reads an operand {name!r}. There are: {', '.join(_dispatch.EXTENTS)}.")
        if name in operands:
            raise InputError(f"{name} is given twice. An array as alpha counts as {_TENSOR_ALPHA}.")
        operands[name] = array
    return Epilogue(float(alpha), steps, precision or "", math == "fast"), operands


def _settings(options: Options, epilogue: Epilogue) -> _dispatch.Settings:
    dtype, last, device = options.get("out_dtype"), options.get("channels_last"), options.get("device")
    return _dispatch.Settings(
        epilogue,
        None if dtype is None else type_name(dtype),
        None if last is None else bool(last),
        options.get("kernel", ""),
        options.get("max_workspace"),
        None if device is None else str(device),
        bool(options.get("batch_invariant")),
    )


def _call(operation: Operation, first: ArrayT, second: Array, bias: Array, options: Options, **own: Array) -> ArrayT:
    """`own` are the operation's further inputs."""
    pools = type(operation) is Pool
    alone = pools or type(operation) is Norm
    roles = ["first"] if alone else ["first", "second"]
    arrays: list[Array] = [first] if alone else [first, second]
    if own:
        roles += own
        arrays += own.values()
    if options:
        known = _POOL_OPTIONS if pools else _OPTIONS
        for name in options:
            if name not in known:
                raise TypeError(f"unexpected keyword argument {name!r}. The options are: {', '.join(sorted(known))}.")
        epilogue, operands = _epilogue(options, first, bias)
        if options.get("out") is not None:
            operands["result"] = options["out"]
        roles += list(operands)
        arrays += list(operands.values())
        settings = _settings(options, epilogue)
    elif bias is None:
        settings = _PLAIN
    else:
        roles.append("bias")
        arrays.append(bias)
        settings = _BIASED

    torch = sys.modules.get("torch")
    if torch is not None and isinstance(first, torch.Tensor):
        return _eager.call(torch, operation, roles, arrays, settings)  # type: ignore[no-any-return]
    return _dispatch.run(operation, roles, arrays, settings)  # type: ignore[no-any-return]


def _pool_and_scale(operation: Pool, input: Array, options: PoolOptions) -> Array:
    """Pooling has no epilogue to read an array, so the framework multiplies, before the result is rounded."""
    out, asked = options.get("out"), options.get("out_dtype")
    dtype = type_name(asked if asked is not None else input.dtype if out is None else out.dtype)
    if dtype not in ("float16", "bfloat16", "float32", "float64"):
        raise InputError(f"pooling into {dtype} takes only a number as alpha, not an array")
    wide = "float64" if type_name(input.dtype) == "float64" else "float32"
    pooled = _pool(operation, input, {**options, "alpha": 1.0, "out": None, "out_dtype": wide})
    scaled = pooled * options["alpha"].reshape(())  # type: ignore[union-attr]
    if out is None:
        return scaled.astype(dtype) if hasattr(scaled, "astype") else scaled.to(getattr(sys.modules["torch"], dtype))
    if tuple(out.shape) != tuple(scaled.shape):
        raise InputError(f"out has shape {list(out.shape)}, but the result has {list(scaled.shape)}")
    out[...] = scaled
    return out


def _pool(operation: Pool, input: ArrayT, options: PoolOptions) -> ArrayT:
    if options and lies_with(options.get("alpha"), input):
        return _pool_and_scale(operation, input, options)  # type: ignore[no-any-return]
    return _call(operation, input, None, None, cast(Options, options))


def _rank(array: Array, name: str) -> int:
    rank: int | None = getattr(array, "ndim", None)
    if rank is not None:
        return rank
    return len(framework_of([array], [name]).view(array).shape)


def matmul(input: ArrayT, other: ArrayT, *, bias: ArrayT | None = None, **options: Unpack[Options]) -> ArrayT:
    """As `torch.matmul`: batch axes broadcast, and either side may be a vector."""
    return _call(_MATMUL, input, other, bias, options)


def linear(input: ArrayT, weight: ArrayT, bias: ArrayT | None = None, **options: Unpack[Options]) -> ArrayT:
    """As `torch.nn.functional.linear`: input [..., k] and weight [n, k] give [..., n]."""
    return _call(_LINEAR, input, weight, bias, options)


def conv(
    input: ArrayT,
    weight: ArrayT,
    bias: ArrayT | None = None,
    stride: PerAxis = 1,
    padding: Padding | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    upsample: PerAxis = 1,
    **options: Unpack[Options],
) -> ArrayT:
    """As `conv1d`, `conv2d` or `conv3d`, by the weight's axes.

    An axis's `padding` may be the pair (before, after). `upsample` first repeats the input's pixels.
    """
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
    operation = ConvTranspose(stride, padding, output_padding, groups, dilation, _rank(weight, "weight") - 2)
    return _call(operation, input, weight, bias, options)


def _pooled_axes(input: Array, kernel_size: PerAxis) -> int:
    if isinstance(kernel_size, (tuple, list)) and len(kernel_size) > 1:
        return len(kernel_size)
    return max(_rank(input, "input") - 2, 1)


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
        kernel_size,
        stride,
        padding,
        dilation,
        bool(ceil_mode),
        False,
        None,
        _pooled_axes(input, kernel_size),
    )
    return _pool(operation, input, options)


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
        kernel_size,
        stride,
        padding,
        1,
        bool(ceil_mode),
        bool(count_include_pad),
        divisor_override,
        _pooled_axes(input, kernel_size),
    )
    return _pool(operation, input, options)
