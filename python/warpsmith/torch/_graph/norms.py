"""Finds the norms of a graph: single operators, and those over a pixel's channels that are written out."""

import dataclasses
import operator
from collections.abc import Callable, Container
from typing import Any

import torch
from torch.fx import Node

from .layers import Layer
from .nodes import CAST, Shape, arguments_of, aten, input_of, readers_of, region_of, same_sizes, target_of, value_of


def _copies(node: Node) -> bool:
    """Whether it keeps every value as it is."""
    if target_of(node) is not CAST:
        return target_of(node) is aten.clone.default
    old, new = value_of(input_of(node)).dtype, value_of(node).dtype
    return bool(old == new or (old in (torch.float16, torch.bfloat16) and new == torch.float32))


def original_of(node: Node) -> Node:
    """What it is a copy of, in any region."""
    return original_of(input_of(node)) if _copies(node) else node


def _copied_from(node: Node, norm: Node, claimed: Container[Node] = ()) -> list[Node]:
    """The node, and then each that it is a copy of."""
    chain = [node]
    while _copies(chain[-1]) and chain[-1] not in claimed and region_of(chain[-1]) == region_of(norm):
        chain.append(input_of(chain[-1]))
    return chain


def _norm(node: Node, operation: str, x: Node, axis: int, eps: Any, claimed: Container[Node]) -> Layer | None:
    *absorbed, x = _copied_from(x, node, claimed)
    value = value_of(x)
    if not 2 <= value.ndim <= 5 or type(eps) not in (int, float):
        return None
    axis %= value.ndim
    n, *pixels = (size for other, size in enumerate(value.shape) if other != axis)
    keys = {"n": n, "c": value.shape[axis], **dict(zip("whd", reversed(pixels), strict=False)), "eps": repr(float(eps))}
    return Layer(node, operation, {"x": x}, "y", value.dtype, keys, 0, absorbed=tuple(absorbed), channel_axis=axis)


def _completed(layer: Layer | None, arguments: dict[str, Any], **keys: Any) -> Layer | None:
    return layer and dataclasses.replace(
        layer, keys=layer.keys | keys, gain=arguments["weight"], addend=arguments["bias"]
    )


def _group_norm(node: Node, arguments: dict[str, Any], claimed: Container[Node]) -> Layer | None:
    x, groups = arguments["input"], arguments["group"]
    if isinstance(groups, Node) or not same_sizes(value_of(x).shape[:2], [value_of(arguments[key]) for key in "NC"]):
        return None
    return _completed(_norm(node, "groupnorm", x, 1, arguments["eps"], claimed), arguments, groups=groups)


def _layer_norm(node: Node, arguments: dict[str, Any], claimed: Container[Node]) -> Layer | None:
    if len(arguments["normalized_shape"]) != 1:
        return None
    return _completed(_norm(node, "layernorm", arguments["input"], -1, arguments["eps"], claimed), arguments)


def _as_one_image(shape: Shape) -> Shape:
    return [1, shape[0] * shape[1], *shape[2:]]


def _instance_norm(node: Node, arguments: dict[str, Any], claimed: Container[Node]) -> Layer | None:
    """PyTorch spells it as the batch norm of one image that has every image's channels."""
    view = arguments["input"]
    if target_of(view) is not aten.view.default or view in claimed or region_of(view) != region_of(node):
        return None
    x = input_of(view)
    shape = value_of(x).shape
    if len(shape) < 3 or not same_sizes(_as_one_image(shape), value_of(view).shape):
        return None
    vectors = {name: arguments[name] for name in ("weight", "bias")}
    for name, vector in vectors.items():
        if vector is None:
            continue
        repeats = target_of(vector) is aten.repeat.default and region_of(vector) == region_of(node)
        if not repeats or not same_sizes(value_of(input_of(vector)).shape, shape[1:2]):
            return None
        vectors[name] = input_of(vector)
    return _completed(_norm(node, "groupnorm", x, 1, arguments["eps"], claimed), vectors, groups=shape[1])


def _batch_norm(node: Node, arguments: dict[str, Any], claimed: Container[Node]) -> Layer | None:
    if not arguments["training"]:
        return None
    return _instance_norm(node, arguments, claimed) or _completed(
        _norm(node, "batchnorm", arguments["input"], 1, arguments["eps"], claimed), arguments
    )


def _tracked_batch_norm(node: Node, arguments: dict[str, Any], claimed: Container[Node]) -> Layer | None:
    """With running statistics."""
    if not arguments["training"] or _instance_norm(node, arguments | {"weight": None, "bias": None}, ()):
        return None
    layer = _completed(_norm(node, "batchnorm", arguments["input"], 1, arguments["eps"], claimed), arguments)
    running = tuple(item for item in readers_of(input_of(node)) if item.args[1] in (3, 4))
    return layer and dataclasses.replace(layer, further=running)


_OPERATORS: dict[object, Callable[[Node, dict[str, Any], Container[Node]], Layer | None]] = {
    aten.native_group_norm.default: _group_norm,
    aten.native_layer_norm.default: _layer_norm,
    aten._native_batch_norm_legit.no_stats: _batch_norm,
    aten._native_batch_norm_legit_functional.default: _tracked_batch_norm,
}


def _power(node: Node) -> float | None:
    """To which it raises its input."""
    target = target_of(node)
    if target is aten.pow.Tensor_Scalar and type(node.args[1]) in (int, float):
        return float(node.args[1])  # type: ignore[arg-type]
    if target is aten.mul.Tensor and node.args[0] is node.args[1]:
        return 2
    return {aten.sqrt.default: 0.5, aten.rsqrt.default: -0.5, aten.reciprocal.default: -1}.get(target)


class _Statistic:
    """Walks from what multiplies or divides x back towards x, over operators that nothing else reads."""

    def __init__(self, node: Node, norm: Node) -> None:
        self.node, self.norm = node, norm
        self.passed: list[Node] = []

    def take(self, *targets: object) -> dict[str, Any] | None:
        """Steps over the next operator if it is one of these, and returns its arguments."""
        node = self.node
        if target_of(node) not in targets or (
            len(node.all_input_nodes) != 1 and node.target is not aten.expand.default
        ):
            return None
        if len(readers_of(node)) != 1 or region_of(node) != region_of(self.norm) or not isinstance(node.args[0], Node):
            return None
        self.passed.append(node)
        self.node = input_of(node)
        return arguments_of(node)

    def skip_casts(self) -> None:
        while value_of(self.node).is_floating_point() and self.take(CAST, aten.expand.default):
            pass

    def take_powers(self) -> float:
        product = 1.0
        self.skip_casts()
        while (power := _power(self.node)) in (0.5, -0.5, -1) and self.take(self.node.target):
            product *= power or 0
            self.skip_casts()
        return product

    def take_squares(self, reduction: object) -> int | None:
        """Returns the one axis that they are summed over."""
        arguments = self.take(reduction)
        if not arguments or not arguments["keepdim"] or len(arguments["dim"] or ()) != 1:
            return None
        if not value_of(self.passed[-1]).is_floating_point():
            return None
        self.skip_casts()
        return arguments["dim"][0] if _power(self.node) == 2 and self.take(self.node.target) else None


def _written_out(node: Node, x: Any, factor: Any, power: float, claimed: Container[Node]) -> Layer | None:
    """`node` is x times a power of `factor`."""
    if not all(isinstance(value_of(item), torch.Tensor) for item in (x, factor)):
        return None
    statistic = _Statistic(factor, node)
    power *= statistic.take_powers()
    if power == -0.5 and (added := statistic.take(aten.add.Tensor, aten.add.Scalar)) and added["alpha"] == 1:
        statistic.skip_casts()
        operation, eps, axis = "rmsnorm", added["other"], statistic.take_squares(aten.mean.dim)
    elif power == -1 and (bounds := statistic.take(aten.clamp_min.default, aten.clamp.default)):
        is_length = bounds.get("max") is None and statistic.take_powers() == 0.5
        operation, eps = "l2norm", bounds["min"]
        axis = statistic.take_squares(aten.sum.dim_IntList) if is_length else None
    else:
        return None
    squared = _copied_from(statistic.node, node)
    if axis is None or squared[-1] is not _copied_from(x, node)[-1]:
        return None
    shapes = [value_of(each).shape for each in (node, *statistic.passed)]
    if not same_sizes(shapes[0], value_of(x).shape) or any(len(shape) != len(shapes[0]) for shape in shapes):
        return None
    layer = _norm(node, operation, x, axis, eps, claimed)
    return layer and dataclasses.replace(layer, absorbed=(*statistic.passed, *squared[:-1], *layer.absorbed))


def match(node: Node, claimed: Container[Node]) -> Layer | None:
    """`claimed` are the nodes that the layers before it have taken. Something may still read its statistics."""
    target = target_of(node)
    if node in claimed:
        return None
    if target is operator.getitem:
        call = input_of(node)
        matcher = _OPERATORS.get(target_of(call))
        return matcher(node, arguments_of(call), claimed) if matcher and node.args[1] == 0 and node.users else None
    if target is aten.div.Tensor:
        return _written_out(node, node.args[0], node.args[1], -1, claimed)
    if target is aten.mul.Tensor:
        left, right = node.args
        return _written_out(node, left, right, 1, claimed) or _written_out(node, right, left, 1, claimed)
    return None
