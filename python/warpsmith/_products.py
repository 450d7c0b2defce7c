"""Quantised and grouped products on arrays, and the packing of a checkpoint's weights."""

import math
import sys
from typing import Literal, NamedTuple

from typing_extensions import Unpack

from . import _core
from ._arrays import TYPES, Array, NumPy, Torch, framework_of, type_name
from ._core import InputError
from ._functions import ArrayT, Options, _call
from ._operations import Product
from ._shapes import Shape

BLOCK = 128


def _groups(offsets: Array) -> int:
    if offsets is None:
        return 0
    if len(getattr(offsets, "shape", ())) != 1 or offsets.shape[0] < 1:
        raise InputError("offsets must be an int32 array with one axis, of each group's end")
    return offsets.shape[0]  # type: ignore[no-any-return]


def grouped_matmul(
    input: ArrayT, other: ArrayT, offsets: ArrayT, *, bias: ArrayT | None = None, **options: Unpack[Options]
) -> ArrayT:
    """As `torch.nn.functional.grouped_mm`. `offsets` is int32, on the device, and has each group's end.

    [m, k] times [groups, k, n] cuts the rows, and gives [m, n]. [m, k] times [k, n] cuts the sum, and gives
    [groups, m, n].
    """
    return _call(Product(groups=_groups(offsets)), input, other, bias, options, offsets=offsets)


def scale_block(shape: Shape, outer: int, k: int) -> Shape | None:
    """The block that scales of shape (outer blocks, k blocks) are for. It is () where a whole sum shares its scale."""
    if shape[1] == 1 and (shape[0] == outer or shape[0] == 1):
        return ()
    if shape[1] != (k + BLOCK - 1) // BLOCK:
        return None
    return (1, BLOCK) if shape[0] == outer else (BLOCK, BLOCK) if shape[0] == (outer + BLOCK - 1) // BLOCK else None


def _sorted_scale(name: str, scale: Array, operand: Shape, groups: int) -> tuple[Shape, Array]:
    """Its block, and the array as a problem takes it. `groups` is 0 unless each group has scales of its own."""
    shape, is_a = tuple(getattr(scale, "shape", ())), name == "scale_a"
    if not hasattr(scale, "reshape") or type_name(scale.dtype) != "float32":
        raise InputError(f"{name} must be a float32 array; got {getattr(scale, 'dtype', type(scale).__name__)}")
    outer, k = operand[-2:] if is_a else operand[:-3:-1]
    if math.prod(shape) == 1:
        return (), scale.reshape(1)
    if len(shape) == len(operand) and not (groups and len(operand) == 2):
        block = scale_block(shape[-2:] if is_a else shape[:-3:-1], outer, k)
        if block is not None:
            return block, scale if block else scale[..., 0] if is_a else scale[..., 0, :]
    elif shape in ((groups, outer), (max(groups, 1) * outer,)):
        return (), scale.reshape(groups, outer) if groups else scale
    raise InputError(
        f"{name} has shape {list(shape)}, which does not fit an operand of shape {list(operand)}. It may have one "
        f"scale, one for each {'row' if is_a else 'column'}, or one for each block of 1 or {BLOCK} by {BLOCK} terms."
    )


def scaled_matmul(
    input: ArrayT,
    other: ArrayT,
    scale_a: ArrayT,
    scale_b: ArrayT,
    *,
    bias: ArrayT | None = None,
    offsets: ArrayT | None = None,
    **options: Unpack[Options],
) -> ArrayT:
    """As `torch._scaled_mm`, or with `offsets` as `torch._scaled_grouped_mm`, for fp8 or 8-bit integers.

    The scales' shapes say what they are for. The result is bfloat16 unless `out_dtype` says otherwise.
    """
    groups, a, b = _groups(offsets), tuple(input.shape), tuple(other.shape)  # type: ignore[attr-defined]
    result = Product(groups=groups).result_shape(a, b)
    a_block, for_a = _sorted_scale("scale_a", scale_a, a, groups if len(result) == 3 else 0)
    b_block, for_b = _sorted_scale("scale_b", scale_b, b, groups)
    own = {} if offsets is None else {"offsets": offsets}
    factors: dict[str, Array] = {}
    for block, role, step, scale in ((a_block, "a_scale", "row_scale", for_a), (b_block, "b_scale", "scale", for_b)):
        if not block and (options.get(step) is not None or step in options.get("operands", ())):
            raise InputError(f"the scales already take the step {step}. Multiply your {step} into them.")
        (own if block else factors)[role if block else step] = scale
    options = {**options, **factors}  # type: ignore[typeddict-item]
    if "epilogue" in options:
        options["epilogue"] = "+".join(filter(None, [*factors, options["epilogue"]]))
    if options.get("out") is None and options.get("out_dtype") is None:
        options["out_dtype"] = "bfloat16"
    return _call(Product(False, False, a_block, b_block, groups), input, other, bias, options, **own)


class QuantisedWeights(NamedTuple):
    """A linear layer's weights, each of which stands for (value - zero point) * scale."""

    values: Array
    """[n, k] of int8, uint8 or fp8. For 4 bits, [n, k / 2] of uint8 as `pack_weights` lays them out."""
    scales: Array = None
    """[groups, n, 2], in the activations' type: each scale, and its zero point, which is a whole number."""
    group_size: int = BLOCK
    bits: int = 8
    order: Array = None
    """For act-order checkpoints: the input's column that each of k goes with."""

    def to(self, device: object) -> "QuantisedWeights":
        """For PyTorch's tensors."""
        return QuantisedWeights(*(item.to(device) if hasattr(item, "to") else item for item in self))


def pack_weights(
    weights: Array,
    scales: Array,
    zeros: Array = None,
    g_idx: Array = None,
    *,
    format: Literal["gptq", "gptq_v2", "awq", "compressed-tensors"],
    bits: int = 4,
    group_size: int | None = None,
    dtype: object = None,
) -> QuantisedWeights:
    """Lays out one layer of a checkpoint for `quantised_linear`, on the host. Call it once, as the model loads.

    It takes PyTorch's or NumPy's arrays, and gives its own where `weights` is. `dtype` is the activations', if that is
    not the scales'.
    """
    named = {"weights": weights, "scales": scales, "zeros": zeros, "g_idx": g_idx}
    given = {name: array for name, array in named.items() if array is not None}
    framework = framework_of(list(given.values()), list(given))
    if type(framework) not in (Torch, NumPy):
        raise TypeError(f"pack_weights takes PyTorch's or NumPy's arrays, not {type(weights).__name__}")
    is_torch, activations = isinstance(framework, Torch), type_name(scales.dtype if dtype is None else dtype)
    given = {name: framework.readable(array.detach().cpu() if is_torch else array) for name, array in given.items()}
    views = {name: (framework.address(array), framework.view(array)) for name, array in given.items()}
    tensors = {name: (address, TYPES[v.dtype][0], v.shape, v.strides) for name, (address, v) in views.items()}
    # GPTQ's configurations write -1 for one group.
    n, group_size, values, pairs, order = _core.pack_weights(
        tensors, format, bits, max(group_size or 0, 0), activations
    )

    def array_of(memory: bytearray, type_: str, *shape: int) -> Array:
        if not is_torch:
            return sys.modules["numpy"].frombuffer(memory, type_).reshape(shape).copy()
        torch = sys.modules["torch"]
        return torch.frombuffer(memory, dtype=getattr(torch, type_)).reshape(shape).to(weights.device, copy=True)

    return QuantisedWeights(
        array_of(values, "uint8", n, -1),
        array_of(pairs, activations, -1, n, 2),
        group_size,
        bits,
        array_of(order, "int32", -1) if order else None,
    )


def quantised_linear(
    input: ArrayT, weights: QuantisedWeights, bias: ArrayT | None = None, **options: Unpack[Options]
) -> ArrayT:
    """As `linear`, for float16 or bfloat16 activations and weights of 4 or 8 bits."""
    if not isinstance(weights, QuantisedWeights):
        raise TypeError(f"weights must be QuantisedWeights, as pack_weights gives, not {type(weights).__name__}")
    if weights.bits not in (4, 8) or (weights.bits == 4 and type_name(weights.values.dtype) != "uint8"):
        raise InputError(f"bits is 8, or 4 for uint8 values; got {weights.bits} for {weights.values.dtype}")
    if weights.scales is not None and type_name(weights.scales.dtype) != type_name(input.dtype):  # type: ignore[attr-defined]
        raise InputError(f"the weights' scales are {weights.scales.dtype}, unlike the input. Pack them with its dtype.")
    operation = Product(True, weights.bits == 4, (), () if weights.scales is None else (1, weights.group_size))
    if weights.order is not None:
        operation.result_shape(tuple(input.shape), tuple(weights.values.shape))  # type: ignore[attr-defined]
        input = input[..., weights.order]  # type: ignore[index]
    own = {} if weights.scales is None else {"b_scale": weights.scales}
    return _call(operation, input, weights.values, bias, options, **own)
