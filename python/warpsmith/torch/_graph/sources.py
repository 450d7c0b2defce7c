"""Sees through the zero padding and nearest upsampling in front of a convolution, which its loader does for nothing."""

from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_symbols

from .nodes import (
    BORDERS,
    CAST,
    arguments_of,
    aten,
    hint,
    input_of,
    prims,
    readers_of,
    region_of,
    same,
    target_of,
    value_of,
)

_MOST_REPEATS = 8
"""Up to here 1/n rounds up in f32, so that PyTorch's index floor(i·(1/n)) is i // n at any size."""
_INDEX_ARITHMETIC = (
    *(prims.iota, prims.convert_element_type, aten.scalar_tensor, aten.unsqueeze),
    *(aten.add, aten.mul, aten.div, aten.true_divide),
)


class Source(NamedTuple):
    node: Node
    before: list[int]
    after: list[int]
    upsample: list[int]
    absorbed: tuple[Node, ...] = ()


def _unpadded(source: Source, node: Node) -> Source | None:
    arguments, axes = arguments_of(node), len(source.before)
    pads = [*arguments["pad"], *[0] * 2 * axes]
    plain = arguments["value"] == 0 and all(isinstance(pad, int) and pad >= 0 for pad in pads)
    if not plain or any(pads[2 * axes :]) or max(source.upsample) > 1 or min(source.after) < 0:
        return None
    before = [pad + pads[2 * (axes - 1 - axis)] for axis, pad in enumerate(source.before)]
    after = [pad + pads[2 * (axes - 1 - axis) + 1] for axis, pad in enumerate(source.after)]
    return source._replace(before=before, after=after)


def _evaluate(node: Node, growth: int) -> Any:
    """Works out indices that depend on nothing but sizes, with each symbolic size `growth` more than it now is."""
    value = value_of(node)
    if isinstance(value, torch.SymInt | torch.SymFloat):
        hints = {symbol: value.node.shape_env.backed_var_to_val.get(symbol) for symbol in free_symbols(value)}
        if not all(size is not None and symbol.is_integer for symbol, size in hints.items()):
            raise LookupError(node)
        number = value.node.expr.xreplace({symbol: size + growth for symbol, size in hints.items()})
        return int(number) if isinstance(value, torch.SymInt) else float(number)
    if getattr(target_of(node), "overloadpacket", None) not in _INDEX_ARITHMETIC:
        raise LookupError(node)
    args, kwargs = map_arg((node.args, node.kwargs), lambda other: _evaluate(other, growth))
    return target_of(node)(*args, **{key: "cpu" if key == "device" else item for key, item in kwargs.items()})


def _repeats(index: Node, factor: int) -> bool:
    """Whether these are the indices i // factor."""
    try:
        with unset_fake_temporarily():
            trials = [_evaluate(index, growth).flatten() for growth in (0, 101)]
            return all(torch.equal(trial, torch.arange(len(trial), device="cpu") // factor) for trial in trials)
    except LookupError:
        return False


def factors_of(node: Node) -> list[int] | None:
    """For each axis of an image, if the node is nearest upsampling."""
    if target_of(node) is not aten._unsafe_index.Tensor:
        return None
    arguments, axes = arguments_of(node), value_of(node).ndim - 2
    small, large, indices = value_of(arguments["self"]), value_of(node), arguments["indices"]
    if not small.ndim == large.ndim == len(indices):
        return None
    if [index is None for index in indices] != [True, True] + [False] * axes:
        return None
    factors = [hint(new) // max(hint(old), 1) for new, old in zip(large.shape[2:], small.shape[2:], strict=True)]
    for axis, factor in enumerate(factors, 2):
        lies_along_axis = value_of(indices[axis]).ndim == large.ndim - axis and same(
            value_of(indices[axis]).shape[0], large.shape[axis]
        )
        whole = 1 <= factor <= _MOST_REPEATS and same(large.shape[axis], factor * small.shape[axis])
        if not (lies_along_axis and whole and _repeats(indices[axis], factor)):
            return None
    return factors


def _not_upsampled(source: Source, node: Node) -> Source | None:
    factors = factors_of(node) if len(readers_of(node)) == 1 and max(source.upsample) == 1 else None
    return source._replace(upsample=factors) if factors else None


def _without_empty_border(source: Source, node: Node) -> Source | None:
    return source if all(width == 0 for width in arguments_of(node)["padding"]) else None


_STEPS = {
    aten.constant_pad_nd.default: _unpadded,
    aten._unsafe_index.Tensor: _not_upsampled,
    **dict.fromkeys(BORDERS, _without_empty_border),
}


def source_of(layer: Node, source: Source) -> Source:
    """The earliest tensor that the convolution can read instead. It may have to be cast to the layer's type."""
    node, passed, dtype = source.node, source.absorbed, value_of(layer).dtype
    while region_of(node) == region_of(layer):
        target = target_of(node)
        if target in _STEPS and (further := _STEPS[target](source, node)):
            passed = (*passed, node)
            source = further._replace(node=input_of(node), absorbed=passed)
        elif target is aten.clone.default or (target is CAST and value_of(node).dtype == dtype):
            passed = (*passed, node)
        elif target is CAST and source.absorbed and _widens(node, dtype):
            return source._replace(node=input_of(node), absorbed=(*passed, node))
        else:
            break
        node = input_of(node)
    return source


def _widens(cast: Node, dtype: torch.dtype) -> bool:
    return bool(value_of(input_of(cast)).dtype == dtype and value_of(cast).dtype in (torch.float32, torch.float64))
