"""Lets a concatenation of frames be freed, although a later one has some of its frames as a cache."""

import operator
from collections.abc import Container
from typing import Any

from torch.fx import Node

from .._launch import RUN
from . import problems
from .builder import Builder
from .frames import axis_of, memory_order_of
from .layers import PIXEL_NORMS
from .nodes import (
    VIEWS_TO_A_SHAPE,
    arguments_of,
    aten,
    bytes_of,
    input_of,
    inverse,
    region_of,
    same_sizes,
    target_of,
    value_of,
)

LEAST_FREED_BYTES = 32 << 20


def _result_behind(node: Node) -> Node | None:
    while target_of(node) in (aten.permute.default, *VIEWS_TO_A_SHAPE):
        node = input_of(node)
    return node if node.target is operator.getitem and target_of(node.args[0]) is RUN else None


def _normalise_again(part: Node, cat: Node, joined: Container[Node]) -> Node:
    """Frames of a norm's result that an earlier concatenation holds are made anew, from the norm's input.

    That moves no more bytes than a copy, and the earlier concatenation, which is larger, can be freed.
    """
    axis, rank = axis_of(cat), value_of(cat).ndim
    is_slice = target_of(part) is aten.slice.Tensor and arguments_of(part)["dim"] % rank == axis
    image = input_of(part) if is_slice else part
    if target_of(image) is not aten.permute.default or image.args[1] != inverse([0, *range(2, rank), 1]):
        return part
    result, frames = input_of(image), value_of(part).shape[axis]
    if _result_behind(result) is not result or not isinstance(frames, int):
        return part
    call = input_of(result)
    arguments: Any = call.args
    text, operands, inputs, sizes = arguments
    if result not in joined or not text.startswith(PIXEL_NORMS) or region_of(call) != region_of(cat):
        return part
    builder = Builder(cat.graph)
    with builder.before(cat, like=call):
        if is_slice:
            cut = [axis - 1, *list(arguments_of(part).values())[2:]]
            varies = [value_of(x).ndim == rank and not same_sizes([value_of(x).shape[axis - 1]], [1]) for x in inputs]
            inputs = [builder.add(aten.slice.Tensor, x, *cut) if v else x for x, v in zip(inputs, varies, strict=True)]
        names, _, shape = operands.rpartition(":")
        extents = shape.split("x")
        extents[axis - 1] = str(frames)
        text = problems.with_keys(text, **{"dhw"[axis - rank]: frames})
        again = builder.add(RUN, text, f"{names}:{'x'.join(extents)}", inputs, sizes)
        return builder.add(aten.permute.default, builder.item(again, 0), image.args[1])


def _set_aside(part: Node, cat: Node, holders: dict[Node, Node]) -> Node:
    """A few frames of an earlier concatenation are copied as soon as that is made."""
    if target_of(part) is not aten.slice.Tensor or len(part.all_input_nodes) > 1:
        return part
    result, kept = _result_behind(input_of(part)), bytes_of(value_of(part))
    holder = result and holders.get(result)
    if holder is None or holder < input_of(part) or region_of(holder) != region_of(cat):
        return part
    if bytes_of(value_of(holder)) - kept < max(2 * kept, LEAST_FREED_BYTES):
        return part
    builder, order = Builder(cat.graph), [0, *range(2, value_of(cat).ndim), 1]
    with builder.before(holder.next, like=holder):
        frames = builder.permute(builder.add(part.target, *part.args, **part.kwargs), order)
        # Inductor would put off a clone until it is read.
        copy = builder.empty_like(value_of(frames))
        builder.add(aten.copy_.default, copy, frames)
        return builder.permute(copy, inverse(order))


def release(cats: list[Node]) -> None:
    holders: dict[Node, Node] = {}  # the first concatenation of each result
    for cat in cats:
        order = memory_order_of(cat)
        if not order or order[-1] != 1 or axis_of(cat) < 2:
            continue
        old = list(arguments_of(cat)["tensors"])
        new = [_set_aside(_normalise_again(part, cat, holders), cat, holders) for part in old]
        cat.update_arg(0, new)
        for part in old:
            while not part.users and not part._erased and part.target in (aten.permute.default, aten.slice.Tensor):
                source = input_of(part)
                cat.graph.erase_node(part)
                part = source
        holders = dict.fromkeys(filter(None, map(_result_behind, new)), cat) | holders
