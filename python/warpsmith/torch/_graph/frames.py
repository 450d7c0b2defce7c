"""Spells what joins or pads a convolution's input as plain concatenations, so that those can be written in place."""

from collections.abc import Callable, Container
from typing import Any, NamedTuple

from torch.fx import Node

from .builder import Builder
from .nodes import (
    BORDERS,
    arguments_of,
    aten,
    bytes_of,
    hint,
    input_of,
    inverse,
    region_of,
    same_sizes,
    target_of,
    value_of,
)

_DEEPEST = 16
_MOST_COPIES = 4
LEAST_PADDED_BYTES = 32 << 20
"""Below this, one pass over the whole image is quicker than a launch for each border."""


class Piece(NamedTuple):
    node: Node
    start: int
    stop: int


def axis_of(cat: Node) -> int:
    return int(arguments_of(cat)["dim"] % value_of(cat).ndim)


def memory_order_of(cat: Node) -> list[int] | None:
    """Its axes in memory: channels last, with the joined axis last, or as they come."""
    whole, axis = value_of(cat), axis_of(cat)
    for last in (*([1] if whole.ndim in (4, 5) and axis > 1 else []), axis, whole.ndim - 1):
        order = [*(other for other in range(whole.ndim) if other != last), last]
        if whole.permute(order).is_contiguous():
            return order
    return None


def _joins_along(node: Node, axis: int) -> bool:
    parts, along = arguments_of(node).values()
    whole = value_of(node)
    alike = all((value_of(part).ndim, value_of(part).dtype) == (whole.ndim, whole.dtype) for part in parts)
    return alike and along % whole.ndim == axis and all(isinstance(value_of(p).shape[axis], int) for p in parts)


def _made_of(node: Node, axis: int) -> list[Piece] | None:
    """The pieces of its inputs that it lays along the axis, if it does no more than that."""
    target, shape = target_of(node), value_of(node).shape
    if target is aten.cat.default:
        parts: Any = node.args[0]
        return [Piece(part, 0, value_of(part).shape[axis]) for part in parts] if _joins_along(node, axis) else None
    if target is aten.unsqueeze.default and target_of(node.args[0]) is aten.select.int:
        source, along, index = arguments_of(input_of(node)).values()
        length = value_of(source).shape[axis]
        puts_back = along % len(shape) == arguments_of(node)["dim"] % len(shape) == axis
        if puts_back and isinstance(index, int) and isinstance(length, int):
            return [Piece(source, index % length, index % length + 1)]
    if target not in (aten.clone.default, aten.alias.default, aten.slice.Tensor, aten.repeat.default):
        return None
    source, old = input_of(node), value_of(input_of(node)).shape
    if len(old) != len(shape) or not isinstance(old[axis], int):
        return None
    if not same_sizes(old[:axis] + old[axis + 1 :], shape[:axis] + shape[axis + 1 :]):
        return None
    if old[axis] == shape[axis] or (target is aten.repeat.default and shape[axis] <= _MOST_COPIES * old[axis]):
        return [Piece(source, 0, old[axis])] * (shape[axis] // max(old[axis], 1))
    if target is not aten.slice.Tensor or len(node.all_input_nodes) > 1 or arguments_of(node)["step"] != 1:
        return None
    start = slice(arguments_of(node)["start"], None).indices(old[axis])[0]
    return [Piece(source, start, start + shape[axis])]


def _pieces(piece: Piece, axis: int, opens: Callable[[Node], bool], depth: int = _DEEPEST) -> list[Piece]:
    inner = _made_of(piece.node, axis) if depth and opens(piece.node) else None
    if inner is None:
        return [piece]
    pieces, offset = [], 0
    for node, start, stop in inner:
        low, high = max(start, start + piece.start - offset), min(stop, start + piece.stop - offset)
        if low < high:
            pieces += _pieces(Piece(node, low, high), axis, opens, depth - 1)
        offset += stop - start
    return pieces


def _channels_last(node: Node, builder: Builder) -> Node:
    """PyTorch joins images channels-last only if all of them are."""
    order = [0, *range(2, value_of(node).ndim), 1]
    strides = [hint(value_of(node).stride(axis)) for axis in order]
    return node if strides[-1] == 1 and strides == sorted(strides, reverse=True) else builder.in_order(node, order)


def joined(cat: Node, fused: Container[Node], stand_in: Callable[[Node], Node], builder: Builder) -> Node | None:
    """A concatenation of frames, straight from where each was made. A cache of frames then needs no copy of its own."""
    whole, axis = value_of(cat), axis_of(cat)
    if whole.ndim not in (4, 5) or axis < 2 or not _joins_along(cat, axis) or not whole.shape[axis]:
        return None
    pieces = _pieces(
        Piece(cat, 0, whole.shape[axis]), axis, lambda n: n not in fused and region_of(n) == region_of(cat)
    )
    parts = []
    for node, start, stop in pieces:
        part = stand_in(node)
        if stop - start < value_of(node).shape[axis]:
            part = builder.add(aten.slice.Tensor, part, axis, start, stop)
        parts.append(_channels_last(part, builder))
    return builder.add(aten.cat.default, parts, axis)


def padded(pad: Node, x: Node, builder: Builder) -> Node | None:
    """Replicate or reflect padding of `x`, as one concatenation for each axis."""
    value, widths = value_of(x), arguments_of(pad)["padding"]
    if value.ndim != 2 + len(widths) // 2 or value.ndim < 4 or bytes_of(value) < LEAST_PADDED_BYTES:
        return None
    if not all(isinstance(width, int) and 0 <= width <= _MOST_COPIES for width in widths):
        return None
    step = BORDERS[pad.target]
    for axis in range(2, value.ndim):
        before, after = widths[2 * (value.ndim - 1 - axis) :][:2]
        indices = [*(step * i for i in range(before, 0, -1)), *(-1 - step * i for i in range(1, after + 1))]
        if indices:
            edges = {i: builder.add(aten.slice.Tensor, x, axis, i, i + 1 or None) for i in sorted(set(indices))}
            border = [edges[index] for index in indices]
            x = builder.add(aten.cat.default, [*border[:before], x, *border[before:]], axis)
    return x


def gathered(pad: Node, x: Node, builder: Builder) -> Node | None:
    """The same as one gather, channels-last. PyTorch's takes an axis at a time, and may keep each result in f32."""
    value, widths = value_of(x), arguments_of(pad)["padding"]
    if value.ndim != 2 + len(widths) // 2 or not all(isinstance(width, int) for width in widths):
        return None
    indices = []
    for axis in range(2, value.ndim):
        last, before = builder.number(value.shape[axis] - 1), widths[2 * (value.ndim - 1 - axis)]
        index = builder.positions(value, axis, value_of(pad).shape[axis], start=-before)
        if BORDERS[pad.target]:
            from_last = builder.add(aten.sub.Tensor, builder.add(aten.abs.default, index), last)
            index = builder.add(
                aten.add.Tensor, builder.add(aten.neg.default, builder.add(aten.abs.default, from_last)), last
            )
        else:
            index = builder.add(aten.clamp_max.default, builder.add(aten.clamp_min.default, index, 0), last)
        indices.append(index)
    order = [0, *range(2, value.ndim), 1]
    pixels = builder.add(aten._unsafe_index.Tensor, builder.permute(x, order), [None, *indices])
    return builder.permute(pixels, inverse(order))
