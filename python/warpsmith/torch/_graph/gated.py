"""Gives each half of a gated linear unit's projection a layer of its own, so that their epilogues do the gating."""

from typing import Any

from torch.fx import Graph, Node

from . import activations, layers, policy
from .builder import Builder
from .layers import Layer
from .nodes import SPLITS, VIEWS_TO_A_SHAPE, arguments_of, aten, only_reader, readers_of, region_of, same, value_of


def _halves_of(node: Node, axis: int) -> list[Node] | None:
    """The two views, in order, if nothing else reads it."""
    readers, shape = readers_of(node), value_of(node).shape
    if len(readers) == 1 and readers[0].target in SPLITS:
        cuts, halves = readers, sorted(readers_of(readers[0]), key=lambda item: str(item.args[1]))
        are_ends = len(value_of(readers[0])) == 2 and [item.args[1] for item in halves] == [0, 1]
    elif all(reader.target is aten.slice.Tensor and reader.all_input_nodes == [node] for reader in readers):
        spans = {reader: slice(*list(arguments_of(reader).values())[2:]).indices(shape[axis]) for reader in readers}
        cuts = halves = sorted(readers, key=spans.__getitem__)
        are_ends = sorted(spans.values()) == [(0, shape[axis] // 2, 1), (shape[axis] // 2, shape[axis], 1)]
    else:
        return None
    along_axis = all(arguments_of(cut)["dim"] % len(shape) == axis for cut in cuts)
    return halves if are_ends and along_axis and 2 * value_of(halves[0]).shape[axis] == shape[axis] else None


def _reader_past_activation(half: Node) -> Node | None:
    nodes = activations.written_out(half)[1] or [node for node in readers_of(half) if activations.step_of(node)]
    if nodes and not set(nodes).issuperset(readers_of(half)):
        return None
    return only_reader(nodes[-1] if nodes else half)


def _gated_halves(layer: Layer) -> list[Node] | None:
    node = layer.node
    width = value_of(node).shape[1]
    if not isinstance(width, int) or width * layer.dtype.itemsize % 32:
        return None
    while layer.is_product and (reader := only_reader(node)) and reader.target in VIEWS_TO_A_SHAPE:
        node = reader
    axis = value_of(node).ndim - 1 if layer.is_product else 1
    channels = value_of(node).shape[axis]
    halves = _halves_of(node, axis) if isinstance(channels, int) and channels == width else None
    if not halves:
        return None
    first, second = map(_reader_past_activation, halves)
    if first is None or first is not second or first.target is not aten.mul.Tensor:
        return None
    return halves if region_of(first) == region_of(layer.node) else None


def _split(layer: Layer, halves: list[Node]) -> None:
    builder, width = Builder(layer.node.graph), value_of(layer.node).shape[1] // 2
    arguments: dict[str, Any] = arguments_of(layer.node)
    names, axis = (("mat2", "self")[: 1 + bool(layer.addend)], -1) if layer.is_product else (("weight", "bias"), 0)
    with builder.before(min(halves), like=layer.node):
        for index, half in enumerate(halves):
            own = dict(arguments)
            for name in names:
                if own[name] is not None:
                    own[name] = builder.add(aten.slice.Tensor, own[name], axis, index * width, (index + 1) * width)
            keywords = {name: own.pop(name) for name in ("alpha", "beta") if name in own}
            result = builder.add(layer.node.target, *own.values(), **keywords)
            half.replace_all_uses_with(builder.reshape(result, value_of(half).shape))


def _can_split(layer: Layer) -> bool:
    if not layer.is_product:
        return layer.keys.get("kind") == "fprop" and layer.keys["groups"] == 1 and not layer.absorbed
    if layer.node.target is aten.mm.default:
        return True
    addend = value_of(layer.addend)
    return addend is not None and addend.ndim > 0 and same(addend.shape[-1], value_of(layer.node).shape[1])


def split_projections(graph: Graph, any_device: bool) -> None:
    for layer in layers.dense_layers(graph):
        if (halves := _gated_halves(layer)) and _can_split(layer) and not policy.refusal(layer, any_device):
            _split(layer, halves)
