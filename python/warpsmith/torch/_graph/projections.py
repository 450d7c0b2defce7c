"""With frozen weights, products of one input share a launch, as attention's q, k and v do."""

import functools
from collections.abc import Hashable, Iterable

import torch
from torch.fx import Graph, Node, map_arg

from .fusion import Fusion, nodes_in
from .nodes import is_pointwise, is_view, region_of, value_of, writes


def constants_of(graph: Graph, frozen: Iterable[Node]) -> set[Node]:
    """The frozen inputs, and their views and elementwise functions."""
    constants = {node for node in frozen if not any(map(writes, node.users))}
    for node in graph.nodes:
        inputs = node.all_input_nodes
        if inputs and constants.issuperset(inputs) and (is_view(node) or is_pointwise(node)):
            constants.add(node)
    return constants


def hoist(graph: Graph, constants: set[Node]) -> None:
    """Moves them to the top, where the first of the products can read the weights of the rest."""
    first = next(node for node in graph.nodes if node.op != "placeholder" and node not in constants)
    for node in list(graph.nodes):
        if node in constants and node.op != "placeholder":
            first.prepend(node)


def together(fusions: list[Fusion], constants: set[Node]) -> list[list[Fusion]]:
    """In groups that share a launch."""
    numbers: dict[Hashable, int] = {}

    @functools.cache
    def number(node: Node, depth: int = 4) -> int:
        """Equal for nodes that compute the same, as each layer has its own views and casts of a shared input."""
        key: Hashable = node
        if depth and (is_view(node) or is_pointwise(node)):
            key = node.target, str(map_arg((node.args, node.kwargs), lambda other: f"%{number(other, depth - 1)}"))
        return numbers.setdefault(key, len(numbers))

    def key(fusion: Fusion) -> Hashable:
        layer, width = fusion.layer, fusion.shape[-1]
        if not layer.is_product or len(fusion.shape) != 2 or fusion.tensors or isinstance(width, torch.SymInt):
            return layer.node
        if layer.is_scaled_or_grouped:
            return layer.node
        weights = [layer.inputs["b"], *(node for vector in fusion.vectors.values() for node in nodes_in(vector))]
        aligned = width * fusion.dtype.itemsize % 16 == 0
        if not (aligned and constants.issuperset(weights) and fusion.vectors.keys() <= {"scale", "bias"}):
            return layer.node
        types = value_of(layer.node).dtype, fusion.dtype
        return number(layer.inputs["a"]), fusion.steps, layer.alpha, types, region_of(layer.node)

    groups: dict[Hashable, list[Fusion]] = {}
    for fusion in sorted(fusions, key=lambda fusion: fusion.last):
        groups.setdefault(key(fusion), []).append(fusion)
    return list(groups.values())
