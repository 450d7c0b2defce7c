"""Joins the tiny kernels of a training step, which would otherwise stand between every two calls.

Inductor gives the elements of a `_foreach` operator one launch, with whatever computes each of them.
"""

import torch
from torch.fx import Graph, Node

from .._launch import RUN
from .builder import Builder, faking
from .nodes import CAST, aten, input_of, is_pointwise, is_view, mark_regions, readers_of, region_of, value_of, writes

_FEWEST = 4
_MOST_STATISTICS = 1 << 14


def _is_static(node: Node) -> bool:
    value = value_of(node)
    return isinstance(value, torch.Tensor) and all(isinstance(size, int) and size > 0 for size in value.shape)


def _reaches(node: Node, target: object) -> bool:
    return any(user.target == target or (is_view(user) and _reaches(user, target)) for user in node.users)


def _is_saved_weight(cast: Node) -> bool:
    """The backward pass holds it anyway, so it costs no memory to make it early."""
    is_input = input_of(cast).op == "placeholder" and region_of(input_of(cast)) == region_of(cast)
    return is_input and _is_static(cast) and _reaches(cast, RUN) and _reaches(cast, "output")


def _is_small_update(copy: Node) -> bool:
    """Of a buffer, such as batch norm's running statistics."""
    buffer, new = copy.args[:2]
    if not (isinstance(buffer, Node) and isinstance(new, Node) and buffer.op == "placeholder" and _is_static(new)):
        return False
    return is_pointwise(new) and readers_of(new) == [copy] and value_of(new).numel() <= _MOST_STATISTICS


def _join(graph: Graph, nodes: list[Node], place: Node) -> None:
    """Moves them before `place`."""
    kinds: dict[object, list[Node]] = {}
    for node in nodes:
        value = value_of(node)
        if value.dtype != torch.bool and not node.meta.get("custom"):
            kinds.setdefault((value.device, value.dtype), []).append(node)
    builder = Builder(graph)
    for alike in (alike for alike in kinds.values() if len(alike) >= _FEWEST):
        for node in alike:
            place.prepend(node)
        with builder.before(place, like=alike[0]):
            joined = builder.add(aten._foreach_mul.Scalar, alike, 1)
            for index, node in enumerate(alike):
                node.replace_all_uses_with(builder.item(joined, index), lambda user, own=joined: user is not own)  # type: ignore[misc]


def join_small_kernels(graph: Graph) -> None:
    calls = graph.find_nodes(op="call_function", target=RUN)
    if not calls:
        return
    with faking(graph):
        mark_regions(graph)
        casts = [cast for cast in graph.find_nodes(op="call_function", target=CAST) if _is_saved_weight(cast)]
        if casts:
            _join(graph, casts, next(n for n in graph.nodes if n.op != "placeholder" and n not in casts))
        copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
        # All are worked out before the first write, from the values that they have now.
        first = next(filter(writes, graph.nodes), None)
        updates = [copy.all_input_nodes[1] for copy in copies if _is_small_update(copy)]
        if first is not None:
            _join(graph, [new for new in updates if new < first], first)
