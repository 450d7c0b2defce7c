"""Finds the products, convolutions and poolings of a graph, with the padding and upsampling in front of them."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from .builder import Builder
from .nodes import (
    Shape,
    Size,
    arguments_of,
    aten,
    hint,
    input_of,
    readers_of,
    target_of,
    value_of,
)
from .sources import Source, source_of

PIXEL_NORMS = ("layernorm", "rmsnorm", "l2norm")
IMAGE_NORMS = ("groupnorm", "batchnorm")


@dataclasses.dataclass(frozen=True)
class Layer:
    """A problem without its epilogue, on tensors whose axes are in PyTorch's order."""

    node: Node
    """That gives the result."""
    operation: str
    inputs: dict[str, Node]
    """By operand."""
    output: str
    dtype: torch.dtype
    """Of the inputs."""
    keys: dict[str, Size | str]
    flops: int
    addend: Node | None = None
    """The result is alpha·sum + beta·addend."""
    gain: Node | None = None
    """A norm's weight."""
    channel_axis: int = 1
    """Unless it is a product."""
    alpha: Any = 1
    beta: Any = 1
    absorbed: tuple[Node, ...] = ()
    """Work in front of it that it does too."""
    further: tuple[Node, ...] = ()
    """A norm's other results that it gives too: running statistics, or the gradients of the weight and the bias."""
    refusal: str = ""

    @functools.cached_property
    def call(self) -> Node:
        """PyTorch's operator, which may have other results too."""
        return input_of(self.node) if self.node.target is operator.getitem else self.node

    @property
    def is_product(self) -> bool:
        return self.operation == "gemm"

    @property
    def is_scaled_or_grouped(self) -> bool:
        """Such a product has keys and inputs of its own."""
        return self.is_product and bool(self.keys)

    @property
    def is_norm(self) -> bool:
        return self.operation in (*PIXEL_NORMS, *IMAGE_NORMS)

    @property
    def is_gradient(self) -> bool:
        """With respect to the input."""
        return self.keys.get("kind") == "dgrad"

    @property
    def is_pooling(self) -> bool:
        """Forward. Its gradient has an epilogue, like any other layer."""
        return self.operation in ("maxpool", "avgpool") and self.keys.get("kind") != "dgrad"

    @property
    def takes_steps(self) -> bool:
        return not self.is_pooling and self.keys.get("kind") != "wgrad"


def _product(node: Node) -> Layer:
    arguments = arguments_of(node)
    *addend, a, b = [item for item in arguments.values() if isinstance(value_of(item), torch.Tensor)]
    flops = 2 * hint(value_of(node).numel()) * hint(value_of(a).shape[-1])
    layer = Layer(node, "gemm", {"a": a, "b": b}, "d", value_of(a).dtype, {}, flops)
    alpha, beta = arguments.get("alpha", 1), arguments.get("beta", 1)
    if not all(isinstance(factor, int | float) and abs(factor) < 1e38 for factor in (alpha, beta)):
        return dataclasses.replace(layer, refusal="its alpha or beta is not a finite constant")
    return dataclasses.replace(layer, addend=addend[0] if addend and beta else None, alpha=alpha, beta=beta)


def _per_axis(values: list[Any], axes: int) -> list[Any]:
    return list(values) * (axes // len(values))


def _image_keys(image: Shape, window: Shape, before: Shape, after: Shape, **lists: Shape) -> dict[str, Size | str]:
    axes = len(window)
    return {
        "n": image[0],
        "c": image[1],
        **dict(zip("dhw"[-axes:], image[2:], strict=True)),
        **dict(zip("trs"[-axes:], window, strict=True)),
        "pad": "x".join(f"{low}:{high}" for low, high in zip(before, after, strict=True)),
        **{key: "x".join(map(str, values)) for key, values in lists.items()},
    }


def _convolution(node: Node, kind: str, tensors: dict[str, Node], arguments: dict[str, Any]) -> Layer:
    """`tensors` are x, w and y of the forward convolution that `kind` is described by. One of them is `node`."""
    output = {"fprop": "y", "dgrad": "x", "wgrad": "w"}[kind]
    inputs = {name: tensor for name, tensor in tensors.items() if name != output}
    w, y = value_of(tensors["w"]), value_of(tensors["y"])
    flops = 2 * hint(y.numel()) * math.prod(map(hint, w.shape[1:]))
    layer = Layer(node, "conv", inputs, output, value_of(node).dtype, {}, flops, arguments.get("bias"))
    stride, before, dilation, extra = (
        _per_axis(arguments[name] or [0], w.ndim - 2) for name in ("stride", "padding", "dilation", "output_padding")
    )
    if not all(isinstance(number, int) for number in (*stride, *before, *dilation, *extra, arguments["groups"])):
        return dataclasses.replace(layer, refusal="its stride, padding, dilation or groups vary from call to call")
    # Output padding can leave room for more windows than the transposed convolution had inputs.
    after = [
        pad - e if arguments["transposed"] and e >= s else pad for pad, e, s in zip(before, extra, stride, strict=True)
    ]
    source = Source(tensors["x"], before, after, [1] * len(stride))
    if kind == "fprop":
        source = source_of(node, source)
        inputs = {**inputs, "x": source.node}
    keys = _image_keys(
        value_of(source.node).shape,
        w.shape[2:],
        source.before,
        source.after,
        stride=stride,
        dilation=dilation,
        upsample=source.upsample,
    )
    keys |= {"k": w.shape[0], "groups": arguments["groups"], "kind": kind}
    return dataclasses.replace(layer, inputs=inputs, keys=keys, absorbed=source.absorbed)


def _forward_convolution(node: Node) -> Layer:
    arguments = arguments_of(node)
    x, w = arguments["input"], arguments["weight"]
    if arguments["transposed"]:
        return _convolution(node, "dgrad", {"y": x, "w": w, "x": node}, arguments)
    return _convolution(node, "fprop", {"x": x, "w": w, "y": node}, arguments)


def _convolution_gradient(node: Node) -> Layer | None:
    arguments = arguments_of(input_of(node))
    grad, x, w = arguments["grad_output"], arguments["input"], arguments["weight"]
    if node.args[1] == 0 and arguments["transposed"]:
        return _convolution(node, "fprop", {"x": grad, "w": w, "y": node}, arguments)
    if node.args[1] == 0:
        return _convolution(node, "dgrad", {"y": grad, "w": w, "x": node}, arguments)
    x, grad = (grad, x) if arguments["transposed"] else (x, grad)
    return _convolution(node, "wgrad", {"x": x, "y": grad, "w": node}, arguments) if node.args[1] == 1 else None


def _pooling(node: Node, call: Node, operation: str) -> Layer:
    arguments, axes = arguments_of(call), 2 if "2d" in str(call.target) else 3
    x = value_of(arguments["self"])
    layer = Layer(node, operation, {"x": arguments["self"]}, "y", x.dtype, {}, 0)
    window, padding = _per_axis(arguments["kernel_size"], axes), _per_axis(arguments["padding"], axes)
    stride, dilation = _per_axis(arguments["stride"] or window, axes), _per_axis(arguments.get("dilation", [1]), axes)
    divisor = arguments.get("divisor_override")
    if not all(isinstance(number, int) for number in (*window, *padding, *stride, *dilation, divisor or 0)):
        return dataclasses.replace(layer, refusal="its window varies from call to call")
    if x.ndim != axes + 2:
        return dataclasses.replace(layer, refusal="its input has no batch axis")
    if divisor and arguments["ceil_mode"]:
        return dataclasses.replace(layer, refusal="it has both ceil_mode and a divisor")
    keys = _image_keys(x.shape, window, padding, padding, stride=stride, dilation=dilation)
    keys |= {"ceil": int(arguments["ceil_mode"])}
    keys |= {"border": "zero" if divisor or arguments.get("count_include_pad") else "skip"}
    return dataclasses.replace(layer, keys=keys, alpha=math.prod(window) / divisor if divisor else 1)


def _pooling_gradient(node: Node, operation: str) -> Layer:
    forward = _pooling(node, node, operation)
    inputs = {"dy": arguments_of(node)["grad_output"], **(forward.inputs if operation == "maxpool" else {})}
    return dataclasses.replace(forward, inputs=inputs, output="dx", keys=forward.keys | {"kind": "dgrad"})


def _needs_indices(call: Node) -> bool:
    """Whether any node reads a max pooling's indices but its own gradient, which can find them again in x."""
    forward = _pooling(call, call, "maxpool")

    def is_own_gradient(reader: Node) -> bool:
        if reader.target not in _MAX_POOL_GRADIENTS:
            return False
        described = _pooling(reader, reader, "maxpool")
        return described.inputs == forward.inputs and str(described.keys) == str(forward.keys)

    indices = [item for item in readers_of(call) if item.args[1] == 1]
    return not all(is_own_gradient(reader) for item in indices for reader in readers_of(item))


def _max_pooling(node: Node) -> Layer | None:
    if node.args[1] != 0:
        return None
    layer = _pooling(node, input_of(node), "maxpool")
    return dataclasses.replace(layer, refusal="its indices are used") if _needs_indices(input_of(node)) else layer


def _max_pooling_gradient(node: Node) -> Layer:
    layer, indices = _pooling_gradient(node, "maxpool"), arguments_of(node)["indices"]
    pooled_here = target_of(indices) is operator.getitem and target_of(input_of(indices)) in _MAX_POOLS
    if pooled_here and not _needs_indices(input_of(indices)):
        return layer
    return dataclasses.replace(layer, refusal="its indices are there anyway")


_MAX_POOLS = (aten.max_pool2d_with_indices.default, aten.max_pool3d_with_indices.default)
_MAX_POOL_GRADIENTS = (aten.max_pool2d_with_indices_backward.default, aten.max_pool3d_with_indices_backward.default)
_MATCHERS: dict[object, Callable[[Node], Layer | None]] = {
    **dict.fromkeys((aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default), _product),
    **dict.fromkeys((aten.mm.dtype, aten.bmm.dtype, aten._int_mm.default), _product),
    aten.convolution.default: _forward_convolution,
    aten.avg_pool2d.default: lambda node: _pooling(node, node, "avgpool"),
    aten.avg_pool3d.default: lambda node: _pooling(node, node, "avgpool"),
    aten.avg_pool2d_backward.default: lambda node: _pooling_gradient(node, "avgpool"),
    aten.avg_pool3d_backward.default: lambda node: _pooling_gradient(node, "avgpool"),
    **dict.fromkeys(_MAX_POOL_GRADIENTS, _max_pooling_gradient),
}
_ITEM_MATCHERS: dict[object, Callable[[Node], Layer | None]] = {
    aten.convolution_backward.default: _convolution_gradient,
    **dict.fromkeys(_MAX_POOLS, _max_pooling),
}
"""For operators with several results. They are given the node that picks one."""


def match(node: Node) -> Layer | None:
    picks = node.target is operator.getitem
    matcher = _ITEM_MATCHERS.get(target_of(node.args[0])) if picks else _MATCHERS.get(target_of(node))
    return matcher(node) if matcher and node.users else None


def dense_layers(graph: Graph) -> Iterator[Layer]:
    """The convolutions and the products of two matrices. The graph may change meanwhile."""
    targets = aten.mm.default, aten.addmm.default, aten.convolution.default
    return filter(None, map(match, [node for node in graph.nodes if node.target in targets]))


def split_gradients(graph: Graph, builder: Builder) -> None:
    """Gives each gradient of a convolution a node of its own, so that one can be taken and another left."""
    for node in graph.find_nodes(op="call_function", target=aten.convolution_backward.default):
        *arguments, wanted = arguments_of(node).values()
        if sum(wanted) == 1 and not wanted[2]:
            continue
        with builder.before(node):
            for item in readers_of(node):
                index = item.args[1]
                assert isinstance(index, int)
                if index == 2:
                    axes = [0, *range(2, value_of(arguments[0]).ndim)]
                    item.replace_all_uses_with(builder.add(aten.sum.dim_IntList, arguments[0], axes))
                elif wanted[index]:
                    alone = builder.add(node.target, *arguments, [index == 0, index == 1, False])
                    item.replace_input_with(node, alone)
