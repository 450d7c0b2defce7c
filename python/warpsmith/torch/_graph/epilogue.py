"""Grows a layer's epilogue over the operators that read its result."""

import functools
import math
from collections.abc import Callable, Container
from typing import Any

import torch
from torch.fx import Node

from ..._core import InputError, Problem
from .._support import FLOATS
from . import activations, products
from .broadcasts import Operand, carry_back, fit, runs_of
from .fusion import Formula, Fusion, Vector
from .layers import Layer
from .nodes import (
    CAST,
    VIEWS_TO_A_SHAPE,
    arguments_of,
    aten,
    hint,
    is_backward,
    is_view,
    readers_of,
    region_of,
    same,
    same_sizes,
    target_of,
    value_of,
)

_RESHAPES = (
    *VIEWS_TO_A_SHAPE,
    *(aten.unsqueeze.default, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.alias.default),
)
_COPY = "copy:1"
_TILE_ROWS = 128
_SMALL_FLOPS = 10**8


@functools.cache
def _is_legal(steps: tuple[str, ...]) -> bool:
    """The library knows how many steps there may be, and which numbers."""
    try:
        Problem(f"gemm f32 m=1 n=1 k=1 epilogue={'+'.join(steps)}")
    except InputError:
        return False
    return True


def _with_steps(fusion: Fusion, steps: str) -> Fusion | None:
    return fusion.but(steps=(*fusion.steps, *steps.replace("e+", "e").split("+"))) if steps else None


def _is_number(item: object) -> bool:
    """A constant that f32 holds to its full precision."""
    return type(item) in (int, float) and isinstance(item, int | float) and 1e-37 < abs(item) < 1e37


def _times(fusion: Fusion, factor: Any) -> Fusion | None:
    if factor == 1:
        return fusion
    return _with_steps(fusion, f"mul:{float(factor)!r}") if _is_number(factor) else None


def _with_vector(fusion: Fusion, name: str, vector: Vector) -> Fusion | None:
    """A further `scale` or `bias` is folded into the one that there is, if no other step has come between."""
    if name in fusion.layer.inputs:
        return None
    if name not in fusion.vectors:
        return fusion.but(steps=(*fusion.steps, name), vectors={**fusion.vectors, name: vector})
    vectors = dict(fusion.vectors)
    count = len(vectors.keys() & {"scale", "bias"})
    tail = fusion.steps[-count:]
    if name not in ("scale", "bias") or not {"scale", "bias"}.issuperset(tail):
        return None
    if tail == ("bias", "scale"):
        vectors["bias"] = Formula(aten.mul.Tensor, (vectors["bias"], vectors["scale"]))
    for folded in vectors.keys() & {name, "bias"}:
        vectors[folded] = Formula(aten.mul.Tensor if name == "scale" else aten.add.Tensor, (vectors[folded], vector))
    return fusion.but(steps=(*fusion.steps[:-count], *sorted(tail, reverse=True)), vectors=vectors)


def _cut_into_batch(fusion: Fusion, operand: Operand) -> Fusion | None:
    """Tokens of several samples are one matrix, but an operand that varies by sample needs an axis for each."""
    if not fusion.layer.is_product or fusion.layer.is_scaled_or_grouped or len(fusion.shape) != 2:
        return None
    (rows, columns), samples = fusion.shape, operand.runs[0][0]
    tokens = rows // samples
    if not same(samples * tokens, rows):
        return None
    tiled_rows = math.ceil(hint(tokens) / _TILE_ROWS) * _TILE_ROWS
    if tiled_rows > 1.1 * hint(tokens) and fusion.layer.flops > _SMALL_FLOPS:
        return None
    return fusion.but(shape=(samples, tokens, columns))


def _with_operand(fusion: Fusion, operand: Operand, multiplies: bool, factor: Any = 1) -> Fusion | None:
    """v·operand, or v + factor·operand."""
    if fit(operand.runs, fusion.shape) is None:
        fusion = _cut_into_batch(fusion, operand) or fusion
    if (shape := fit(operand.runs, fusion.shape)) is None:
        return None
    varying = [axis for axis, size in enumerate(shape) if not same(size, 1)]
    vector = operand if factor == 1 else Formula(aten.mul.Tensor, (operand, factor))
    if not varying and multiplies and (scaled := _with_vector(fusion, "tensor_scale", vector)):
        return scaled
    if varying in ([], [fusion.channel_axis]):
        if grown := _with_vector(fusion, "scale" if multiplies else "bias", vector):
            return grown
    elif fusion.layer.is_product and varying == [len(shape) - 2]:
        return _with_vector(fusion, "row_scale" if multiplies else "row_bias", vector)
    name = "gate" if multiplies else "residual"
    # The kernels read these in whole runs of channels.
    if name in fusion.tensors or not same(shape[fusion.channel_axis], fusion.shape[fusion.channel_axis]):
        return None
    step = name if factor == 1 else f"{name}:{float(factor)!r}"
    return _with_steps(fusion.but(tensors={**fusion.tensors, name: operand}), step)


def _with_tensor(fusion: Fusion, reader: Node, other: object, multiplies: bool, factor: Any = 1) -> Fusion | None:
    value = value_of(other)
    if not isinstance(other, Node) or not isinstance(value, torch.Tensor) or other is fusion.last:
        return None
    if value.dtype not in FLOATS or value.device != value_of(reader).device or not _is_number(factor):
        return None
    operand = carry_back(other, reader, fusion.permutes)
    return operand and _with_operand(fusion, operand, multiplies, factor)


def _add(fusion: Fusion, node: Node) -> Fusion | None:
    left, right, alpha = arguments_of(node).values()
    if not _is_number(alpha):
        return None
    factor = -alpha if node.target is aten.sub.Tensor else alpha
    if left is fusion.last and type(right) in (int, float) and right == 0:
        return fusion
    if left is fusion.last:
        return _with_tensor(fusion, node, right, False, factor)
    scaled = _times(fusion, factor)
    return scaled and _with_tensor(scaled, node, left, False)


def _multiply(fusion: Fusion, node: Node) -> Fusion | None:
    other = node.args[1] if node.args[0] is fusion.last else node.args[0]
    return _with_tensor(fusion, node, other, True) if isinstance(other, Node) else _times(fusion, other)


def _divide(fusion: Fusion, node: Node) -> Fusion | None:
    divisor: Any = node.args[1]
    return _times(fusion, 1 / divisor) if _is_number(divisor) else None


def _add_product(fusion: Fusion, node: Node) -> Fusion | None:
    addend, first, second, factor = arguments_of(node).values()
    scaled = _times(fusion, factor) if fusion.last in (first, second) else None
    gated = scaled and _with_tensor(scaled, node, second if first is fusion.last else first, True)
    return gated and _with_tensor(gated, node, addend, False)


def _batch_norm(fusion: Fusion, node: Node) -> Fusion | None:
    arguments, full = arguments_of(node), value_of(fusion.last).shape
    results = readers_of(node)
    if arguments["input"] is not fusion.last or fusion.permutes or [item.args[1] for item in results] != [0]:
        return None
    runs = runs_of([full[1]] + [1] * (len(full) - 2), full)
    channels = [size if axis == fusion.channel_axis else 1 for axis, size in enumerate(fusion.shape)]
    if runs is None or not same_sizes(fit(runs, fusion.shape) or [], channels) or isinstance(arguments["eps"], Node):
        return None
    gain, shift, mean, variance = (
        arguments[name] and Operand(arguments[name], (), runs)
        for name in ("weight", "bias", "running_mean", "running_var")
    )
    scale = Formula(aten.rsqrt.default, (Formula(aten.add.Tensor, (variance, arguments["eps"])),))
    scale = scale if gain is None else Formula(aten.mul.Tensor, (scale, gain))
    offset = Formula(aten.mul.Tensor, (Formula(aten.neg.default, (mean,)), scale))
    offset = offset if shift is None else Formula(aten.add.Tensor, (offset, shift))
    scaled = _with_vector(fusion, "scale", scale)
    return scaled and _with_vector(scaled, "bias", offset)


def _cast(fusion: Fusion, node: Node) -> Fusion | None:
    """The epilogue rounds once. To round and then widen again is taken to be meant."""
    narrowed = fusion.dtype.itemsize < max(value_of(earlier).dtype.itemsize for earlier in _results(fusion))
    return None if narrowed else fusion


def _results(fusion: Fusion) -> list[Node]:
    return [node for node in fusion.nodes if isinstance(value_of(node), torch.Tensor)]


def _changes_nothing(fusion: Fusion, node: Node) -> Fusion | None:
    new, old = value_of(node), value_of(fusion.last)
    return fusion if same_sizes(new.shape, old.shape) and same_sizes(new.stride(), old.stride()) else None


def _clone(fusion: Fusion, node: Node) -> Fusion | None:
    """PyTorch's RMS norm packs its result before it rounds it."""
    return fusion if fusion.layer.is_norm else _changes_nothing(fusion, node)


_MATCHERS: dict[object, Callable[[Fusion, Node], Fusion | None]] = {
    **dict.fromkeys(_RESHAPES, lambda fusion, node: fusion),
    aten.permute.default: lambda fusion, node: fusion.but(permutes=(*fusion.permutes, node)),
    **dict.fromkeys((aten.slice.Tensor, aten.expand.default), _changes_nothing),
    aten.clone.default: _clone,
    CAST: _cast,
    aten.add.Tensor: _add,
    aten.sub.Tensor: _add,
    aten.mul.Tensor: _multiply,
    aten.mul.Scalar: _multiply,
    aten.div.Tensor: _divide,
    aten.div.Scalar: _divide,
    aten.neg.default: lambda fusion, node: _times(fusion, -1),
    aten.addcmul.default: _add_product,
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
}


def _derivative(fusion: Fusion, node: Node) -> Fusion | None:
    gradient, saved = node.all_input_nodes
    operand = carry_back(saved, node, fusion.permutes)
    if gradient is not fusion.last or "saved" in fusion.tensors or not operand or not operand.is_full:
        return None
    return _with_steps(fusion.but(tensors={**fusion.tensors, "saved": operand}), activations.derivative_of(node))


def _kept_for_gradient(fusion: Fusion, readers: list[Node]) -> Fusion | None:
    """An activation's gradient needs its input, or its result, which the call then stores too."""
    forward = [reader for reader in readers if not is_backward(reader)]
    goes_on = len(forward) == 1 and (forward[0].target is CAST or activations.step_of(forward[0]))
    if not goes_on or not all(activations.derivative_of(reader) for reader in readers if is_backward(reader)):
        return None
    return fusion.but(steps=(*fusion.steps, _COPY), kept=(*fusion.kept, fusion.last))


def _advance(fusion: Fusion) -> Fusion | None:
    """With the next operator, or the next formula, if the epilogue can do its work."""
    known = fusion.steps
    steps, nodes = activations.written_out(fusion.last)
    if not steps:
        nodes = readers_of(fusion.last)
        if len(nodes) > 1 and (kept := _kept_for_gradient(fusion, nodes)):
            fusion, nodes = kept, [node for node in nodes if not is_backward(node)]
        if len(nodes) != 1:
            return None
        steps = activations.step_of(nodes[0])
    matcher = _derivative if activations.derivative_of(nodes[0]) else _MATCHERS.get(target_of(nodes[0]))
    grown = _with_steps(fusion, steps) if steps else matcher and matcher(fusion, nodes[0])
    if not grown:
        return None
    if not isinstance(value_of(nodes[-1]), torch.Tensor):
        nodes = [*nodes, *readers_of(nodes[-1])]
    result, before = value_of(nodes[-1]), value_of(fusion.last)
    doubles = (result.dtype == torch.float64) != (before.dtype == torch.float64)
    if result.dtype not in FLOATS or doubles or not (is_view(nodes[-1]) or same_sizes(result.shape, before.shape)):
        return None
    grown = grown.but(nodes=(*fusion.nodes, *nodes))
    if grown.steps != known and not (fusion.layer.takes_steps and _is_legal(grown.steps)):
        return None
    return grown


def _can_end(fusion: Fusion, claimed: Container[Node]) -> bool:
    for name, operand in fusion.tensors.items():
        if name == "saved" and operand.node in claimed and fusion.dtype == fusion.layer.dtype:
            continue  # under autocast, the forward call has stored it in this type
        # These have the result's type. One that broadcasts is small enough to widen first.
        dtype = value_of(operand.node).dtype
        if dtype != fusion.dtype and (operand.is_full or torch.promote_types(dtype, fusion.dtype) != fusion.dtype):
            return False
    if is_view(fusion.last):
        return False
    # A kernel of Inductor's that reads the result can widen it for nothing, and from half the bytes.
    widens = fusion.dtype.itemsize > value_of(fusion.layer.node).dtype.itemsize
    needed = any(operand.is_full for operand in fusion.tensors.values())
    return not widens or needed or all(reader.op == "output" for reader in readers_of(fusion.last))


def start(layer: Layer) -> Fusion | None:
    """The layer with its own gain and addend, unless the epilogue cannot read those."""
    fusion = Fusion(layer, tuple(value_of(layer.inputs["x"] if layer.is_norm else layer.node).shape), (layer.node,))
    if layer.is_product:
        fusion = fusion.but(steps=products.first_steps(layer))
        return _with_tensor(fusion, layer.node, layer.addend, False, layer.beta) if layer.addend else fusion
    channels = [size if axis == fusion.channel_axis else 1 for axis, size in enumerate(fusion.shape)]
    runs = runs_of(channels, fusion.shape) or ()
    if layer.is_norm and layer.is_gradient:
        return fusion.but(vectors={"weight": Operand(layer.gain, (), runs)} if layer.gain else {})
    given = {"scale": layer.gain, "bias": layer.addend}
    vectors = {name: Operand(node, (), runs) for name, node in given.items() if node is not None}
    return fusion.but(steps=tuple(vectors), vectors=vectors)


def grow(fusion: Fusion, claimed: Container[Node]) -> Fusion:
    """The longest epilogue that takes none of the nodes that other layers have."""
    best, region = fusion, region_of(fusion.layer.node)
    if fusion.dtype not in FLOATS or fusion.layer.is_pooling:
        return fusion
    # The call stands where its last node did, and must come before whatever reads its other results.
    waiting = [reader for node in fusion.layer.further for reader in readers_of(node)]
    while grown := _advance(fusion):
        if any(reader < grown.last for reader in waiting):
            break
        if any(node in claimed or region_of(node) != region for node in grown.nodes[len(fusion.nodes) :]):
            break
        fusion = grown
        best = fusion if _can_end(fusion, claimed) else best
    return best.but(steps=best.steps[:-1]) if best.steps[-1:] == (_COPY,) else best


def stops_for_gradient(fusion: Fusion) -> bool:
    """Whether the epilogue ends, or stores more, only because the backward pass reads its values too."""
    if fusion.kept:
        return True
    node = fusion.last
    while len(readers := readers_of(node)) == 1 and is_view(readers[0]):
        node = readers[0]
    forward = [reader for reader in readers if region_of(reader) == region_of(node)]
    fusible = len(forward) == 1 and (forward[0].target in _MATCHERS or bool(activations.step_of(forward[0])))
    return fusible and len(readers) > 1
