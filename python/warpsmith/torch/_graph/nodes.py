"""Reads the nodes of an ATen graph. Sizes may be symbolic, and nothing here adds a guard on one."""

import operator
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten, prims = torch.ops.aten, torch.ops.prims

Size: TypeAlias = Any
"""An int or a SymInt."""
Shape: TypeAlias = Sequence[Size]

CAST = prims.convert_element_type.default
VIEWS_TO_A_SHAPE = (aten.view.default, aten._unsafe_view.default, aten.reshape.default)
RESHAPES = (*VIEWS_TO_A_SHAPE, aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims)
SPLITS = (aten.split.Tensor, aten.split_with_sizes.default)
SIZE_READERS = (aten.sym_size.int, aten.sym_numel.default)
BORDERS = {
    getattr(aten, f"{name}_pad{axes}d").default: step
    for name, step in (("replication", 0), ("reflection", 1))
    for axes in (2, 3)
}
"""Padding with the image's own pixels, and how far apart those are."""
_ARRANGEMENTS = (
    *(aten.clone.default, aten.cat.default, aten.repeat.default),
    *(aten.constant_pad_nd.default, aten._unsafe_index.Tensor, *BORDERS),
)
_REGION = "warpsmith_region"
_UNKNOWN_SIZE = 1024


def value_of(item: object) -> Any:
    """The fake tensor or symbolic number that a node gives. Anything else stands for itself."""
    return item.meta.get("val") if isinstance(item, Node) else item


def target_of(item: object) -> Any:
    return item.target if isinstance(item, Node) and item.op == "call_function" else None


def arguments_of(node: Node) -> dict[str, Any]:
    """By their names in the operator's schema, with the defaults."""
    schema = target_of(node)._schema.arguments
    defaults = {argument.name: argument.default_value for argument in schema}
    return {**defaults, **dict(zip(defaults, node.args, strict=False)), **node.kwargs}


def input_of(node: Node) -> Node:
    assert isinstance(node.args[0], Node)
    return node.args[0]


def readers_of(node: Node) -> list[Node]:
    """The users that need its elements."""
    return [user for user in node.users if user.target not in SIZE_READERS and (user.users or user.is_impure())]


def only_reader(node: Node) -> Node | None:
    readers = readers_of(node)
    return readers[0] if len(readers) == 1 else None


def is_view(node: Node) -> bool:
    target = target_of(node)
    if target is operator.getitem:
        return is_view(input_of(node))
    return isinstance(target, torch._ops.OpOverload) and (target.is_view or target in VIEWS_TO_A_SHAPE)


def view_as(tensor: torch.Tensor, shape: Shape) -> torch.Tensor | None:
    """None if that would take a copy."""
    view = tensor.reshape(shape)
    return view if view.untyped_storage() is tensor.untyped_storage() else None


def viewed(tensor: torch.Tensor | None, views: Sequence[Node]) -> torch.Tensor | None:
    """What these permutations and reshapes would make of another tensor. None if one of them would copy it."""
    for view in views:
        if tensor is not None:
            permutes = view.target is aten.permute.default
            tensor = tensor.permute(arguments_of(view)["dims"]) if permutes else view_as(tensor, value_of(view).shape)
    return tensor


def is_arrangement(node: Node) -> bool:
    """Whether it only views, copies, joins, pads or repeats its inputs."""
    return is_view(node) or target_of(node) in _ARRANGEMENTS


def readers_past_arrangements(node: Node, reach: int = 8) -> Iterator[Node]:
    """But for convolutions that take it as their filter."""
    for reader in readers_of(node):
        if reader.target is aten.convolution.default and reader.args[0] is not node:
            continue
        if not is_arrangement(reader):
            yield reader
        elif reach:
            yield from readers_past_arrangements(reader, reach - 1)


def convolutions_after(node: Node) -> Iterator[Node]:
    return (reader for reader in readers_past_arrangements(node) if reader.target is aten.convolution.default)


def is_pointwise(node: Node) -> bool:
    tags = getattr(target_of(node), "tags", ())
    return node.target is CAST or (torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags)


def writes(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def same(a: Size, b: Size) -> bool:
    """Whether they are equal whatever the symbols stand for."""
    return statically_known_true(a == b)


def same_sizes(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def hint(size: Size) -> int:
    """Its value in the call that is being compiled, or a guess if that depends on data."""
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    expression, known = size.node.expr, size.node.shape_env.backed_var_to_val
    return int(expression.subs({symbol: known.get(symbol, _UNKNOWN_SIZE) for symbol in expression.free_symbols}))


def bytes_of(value: object) -> int:
    tensors = [leaf for leaf in torch.utils._pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]
    return sum(hint(tensor.numel()) * tensor.element_size() for tensor in tensors)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=lambda axis: order[axis] % len(order))


def mark_regions(graph: Graph) -> None:
    """Work may move only within a region: past no write, and to no other stream, checkpoint or direction."""
    barriers = 0
    for node in graph.nodes:
        target = target_of(node)
        orders = getattr(target, "namespace", "") == "streams" or getattr(target, "__name__", "") == "control_deps"
        barriers += writes(node) or orders
        stream = node.meta.get("custom", {}).get("stream")
        node.meta[_REGION] = (barriers, stream, is_backward(node), node.meta.get("ac_graph_id"))


def region_of(node: Node) -> Hashable:
    return node.meta.get(_REGION)


def is_backward(node: Node) -> bool:
    return node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


def name_of(node: Node) -> str:
    """The path of the module that it came from, as `named_modules` has it."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = next(reversed(stack.values()))[0] if stack else ""
    words = re.findall(r"\w+", re.sub(r"^(getattr\()*[LG]\['\w+'\]", "", path))
    return ".".join(word for word in words if word != "_modules" and not word.startswith("__"))
