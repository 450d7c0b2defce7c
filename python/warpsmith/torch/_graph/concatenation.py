"""Has calls write their results straight into a concatenation.

This brings writes into the graph, so it comes last: after partitioning, freezing and Inductor's patterns.
"""

import operator
from typing import Any, NamedTuple

from torch._prims_common import make_contiguous_strides_for
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .._launch import RUN, RUN_INTO
from . import caches
from .builder import Builder, faking
from .frames import axis_of, memory_order_of
from .nodes import (
    Shape,
    Size,
    arguments_of,
    aten,
    input_of,
    inverse,
    is_pointwise,
    mark_regions,
    readers_of,
    same_sizes,
    target_of,
    value_of,
    view_as,
    viewed,
)

_RESHAPES = (aten.view.default, aten.reshape.default)
_KEEP_PITCH = (aten.permute.default, aten.slice.Tensor)


class _Part(NamedTuple):
    node: Node
    start: Size
    result: Node | None
    """Of the call that can write it."""
    inner: list["_Part"] | None
    """If it is itself a concatenation that some call can write into."""


def _takes_any_pitch(node: Node, passed: list[Node]) -> bool:
    """Whether no reader would mind, but for those that have been `passed`."""
    return all(
        reader in passed
        or reader.target in (RUN, RUN_INTO, aten.cat.default, aten.copy_.default)
        or is_pointwise(reader)
        or (reader.target in _KEEP_PITCH and _takes_any_pitch(reader, passed))
        for reader in readers_of(node)
    )


def _result_behind(part: Node, order: list[int], cat: Node, strides: Shape) -> Node | None:
    """The result of a call that `part` is a view of, if that may lie in a place with these strides."""
    views = [part]
    while target_of(views[-1]) in (aten.permute.default, *_RESHAPES):
        views.append(input_of(views[-1]))
    result = views[-1]
    if result.target is not operator.getitem or target_of(result.args[0]) is not RUN or result.args[1] != 0:
        return None
    stored, seen = value_of(result), value_of(part).permute(order)
    if not seen.is_contiguous() or not same_sizes(seen.shape[-1:], stored.shape[-1:]):
        return None
    if result.meta.get("custom") != cat.meta.get("custom"):  # another stream
        return None
    place = view_as(seen.new_empty_strided(seen.shape, strides), stored.shape)
    fits = viewed(place, views[-2::-1]) is not None and all(_takes_any_pitch(view, views) for view in views)
    return result if fits else None


def _parts_of(cat: Node, order: list[int], results: list[Node], strides: Shape) -> list[_Part] | None:
    """None if no call can write into it. The results that do are added to `results`."""
    whole, axis, known = value_of(cat), axis_of(cat), len(results)
    nodes = arguments_of(cat)["tensors"]
    values = [value_of(node) for node in nodes]
    if any((value.ndim, value.dtype) != (whole.ndim, whole.dtype) for value in values):
        return None
    channels = [value.shape[order[-1]] for value in values]
    if not all(isinstance(count, int) and count * whole.element_size() % 16 == 0 for count in channels):
        return None
    parts, start = [], 0
    for node, value in zip(nodes, values, strict=True):
        result, inner = _result_behind(node, order, cat, strides), None
        if result in results:
            result = None
        elif result is not None:
            results.append(result)
        elif target_of(node) is aten.cat.default and nodes.count(node) == 1 and _can_nest(node, cat, order):
            inner = _parts_of(node, order, results, strides)
        parts.append(_Part(node, start, result, inner))
        start += value.shape[axis]
    return parts if len(results) > known else None


def _can_nest(inner: Node, outer: Node, order: list[int]) -> bool:
    alike = memory_order_of(inner) == order and inner.meta.get("custom") == outer.meta.get("custom")
    return alike and axis_of(inner) != axis_of(outer) and _takes_any_pitch(inner, [])


def _refresh(node: Node) -> None:
    """After its value has got other strides."""
    for user in node.users:
        args, kwargs = map_arg((user.args, user.kwargs), value_of)
        if user.target in (RUN, RUN_INTO):
            user.meta["eager_input_vals"] = args, kwargs
        elif user.target in (*_KEEP_PITCH, *_RESHAPES):
            assert callable(user.target)
            user.meta["val"] = user.target(*args, **kwargs)
            _refresh(user)


def _replace(old: Node, new: Node) -> None:
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)
    _refresh(new)


def _redirect(call: Node, place: Node, builder: Builder) -> None:
    """Its further outputs get tensors of their own."""
    stored = value_of(call)[0]
    shaped = builder.reshape(place, stored.shape)
    if shaped is not place and value_of(shaped).is_contiguous():
        # Inductor packs such a view's axes of size 1 too. If asked for other strides, it copies the result onto itself.
        shaped.meta["val"] = value_of(shaped).as_strided(stored.shape, make_contiguous_strides_for(stored.shape))
    outputs = [shaped, *map(builder.empty_like, value_of(call)[1:])]
    builder.add(RUN_INTO, *call.args, outputs)
    for item in list(call.users):
        index: Any = item.args[1]
        _replace(item, outputs[index])
    call.graph.erase_node(call)


def _fill(cat: Node, parts: list[_Part], order: list[int], buffer: Node, top: Node) -> None:
    """`buffer` has the axes in their order in memory. Views of it go before `top`, which comes before every call."""
    graph, axis = cat.graph, axis_of(cat)
    places = []
    for part in parts:
        builder = Builder(graph)
        with builder.before(top, like=cat):
            ends = builder.numbers([part.start, part.start + value_of(part.node).shape[axis]])
            places.append(builder.add(aten.slice.Tensor, buffer, order.index(axis), *ends))
    for part, place in zip(parts, places, strict=True):
        builder = Builder(graph)
        if part.inner is not None:
            _fill(part.node, part.inner, order, place, top)
        elif part.result is not None:
            with builder.before(input_of(part.result)):
                _redirect(input_of(part.result), place, builder)
    builder = Builder(graph)
    with builder.before(cat):
        for part, place, node in zip(parts, places, arguments_of(cat)["tensors"], strict=True):
            if part.inner is None and part.result is None:
                builder.add(aten.copy_.default, place, builder.permute(node, order))
        whole = builder.permute(buffer, inverse(order))
    _replace(cat, whole)


def _write_in_place(cat: Node) -> None:
    order, whole = memory_order_of(cat), value_of(cat)
    results: list[Node] = []
    parts = order and _parts_of(cat, order, results, whole.permute(order).stride())
    if not order or not parts:
        return
    builder, first = Builder(cat.graph), min(map(input_of, results))
    with builder.before(first):
        buffer = builder.empty_like(whole.permute(order))
        top = builder.add(aten.alias.default, buffer)
    _fill(cat, parts, order, buffer, top)
    cat.graph.erase_node(top)


def write_concatenations_in_place(graph: Graph) -> bool:
    """Returns whether any is."""
    if not graph.find_nodes(op="call_function", target=RUN):
        return False
    cats = graph.find_nodes(op="call_function", target=aten.cat.default)
    cats = [cat for cat in cats if not free_unbacked_symbols(value_of(cat))]
    with faking(graph):
        mark_regions(graph)
        caches.release(cats)
        # One that is part of another waits for that to place it.
        nested = [cat for cat in cats if any(r.target is cat.target and axis_of(r) != axis_of(cat) for r in cat.users)]
        for cat in (*(cat for cat in cats if cat not in nested), *reversed(nested)):
            if not cat._erased:
                _write_in_place(cat)
    return bool(graph.find_nodes(op="call_function", target=RUN_INTO))
