"""Reads the nodes of a Dynamo graph, in which one operation has many spellings."""

import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Node

Arguments = dict[str, Any]

PURE = "warpsmith_pure"
"""In the metadata of the nodes that the rewrite adds."""

_CONV: Arguments = {"input": None, "weight": None, "bias": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1}
_TRANSPOSE: Arguments = {
    "input": None,
    "weight": None,
    "bias": None,
    "stride": 1,
    "padding": 0,
    "output_padding": 0,
    "groups": 1,
    "dilation": 1,
}
_WINDOW: Arguments = {"input": None, "kernel_size": None, "stride": None, "padding": 0}
_PLAIN: Arguments = {"input": None, "inplace": False}

_SIGNATURES: dict[str, tuple[list[object], Arguments]] = {
    "conv": ([torch.conv1d, torch.conv2d, torch.conv3d], _CONV),
    "conv_transpose": ([torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d], _TRANSPOSE),
    "linear": ([F.linear], {"input": None, "weight": None, "bias": None}),
    "max_pool": (
        [F.max_pool1d, F.max_pool2d, F.max_pool3d],
        {**_WINDOW, "dilation": 1, "ceil_mode": False, "return_indices": False},
    ),
    "avg_pool": (
        [F.avg_pool1d, F.avg_pool2d, F.avg_pool3d],
        {**_WINDOW, "ceil_mode": False, "count_include_pad": True, "divisor_override": None},
    ),
    "interpolate": (
        [F.interpolate],
        {
            "input": None,
            "size": None,
            "scale_factor": None,
            "mode": "nearest",
            "align_corners": None,
            "recompute_scale_factor": None,
            "antialias": False,
        },
    ),
    "batch_norm": (
        [F.batch_norm],
        {
            "input": None,
            "running_mean": None,
            "running_var": None,
            "weight": None,
            "bias": None,
            "training": False,
            "momentum": 0.1,
            "eps": 1e-5,
        },
    ),
    "add": ([operator.add, operator.iadd, torch.add, "add", "add_"], {"input": None, "other": None, "alpha": 1}),
    "mul": ([operator.mul, operator.imul, torch.mul, "mul", "mul_"], {"input": None, "other": None}),
    "dropout": ([F.dropout], {"input": None, "p": 0.5, "training": True, "inplace": False}),
    "relu": ([F.relu, torch.relu, torch.relu_, "relu", "relu_"], _PLAIN),
    "relu6": ([F.relu6], _PLAIN),
    "hardtanh": ([F.hardtanh, F.hardtanh_], {"input": None, "min_val": -1.0, "max_val": 1.0, "inplace": False}),
    "leaky_relu": ([F.leaky_relu, F.leaky_relu_], {"input": None, "negative_slope": 0.01, "inplace": False}),
    "elu": ([F.elu, F.elu_], {"input": None, "alpha": 1.0, "inplace": False}),
    "sigmoid": ([torch.sigmoid, F.sigmoid, "sigmoid", "sigmoid_"], _PLAIN),
    "tanh": ([torch.tanh, F.tanh, "tanh", "tanh_"], _PLAIN),
    "silu": ([F.silu], _PLAIN),
    "hardswish": ([F.hardswish], _PLAIN),
    "gelu": ([F.gelu], {"input": None, "approximate": "none"}),
}
_NAMES = {target: name for name, (targets, _) in _SIGNATURES.items() for target in targets}


def read(node: object) -> tuple[str, Arguments]:
    """The operation's name and all its arguments; no name for a node that is not known."""
    if not isinstance(node, Node) or node.op not in ("call_function", "call_method") or node.target not in _NAMES:
        return "", {}
    name = _NAMES[node.target]
    defaults = _SIGNATURES[name][1]
    if len(node.args) > len(defaults) or not node.kwargs.keys() <= defaults.keys():
        return "", {}
    return name, {**defaults, **dict(zip(defaults, node.args, strict=False)), **node.kwargs}


def value_of(node: object) -> Any:
    """The fake tensor or symbolic number that a node gives."""
    return node.meta.get("example_value") if isinstance(node, Node) else node


def is_constant(*values: object) -> bool:
    return not any(isinstance(item, Node) for item in torch.utils._pytree.tree_leaves(values))


def is_pure(node: Node) -> bool:
    """Whether it surely writes to no tensor and returns no view of one, so that calls can be moved across it."""
    value = value_of(node)
    if (
        node.meta.get(PURE)
        or node.op in ("placeholder", "get_attr")
        or isinstance(value, int | float | torch.SymInt | torch.SymFloat | torch.Size)
    ):
        return True
    name, arguments = read(node)
    opaque = isinstance(node.target, torch._ops.OperatorBase | torch._ops.OpOverloadPacket)
    if not isinstance(value, torch.Tensor) or opaque or (name == "batch_norm" and arguments["training"]):
        return False
    inputs = [other for other in map(value_of, node.all_input_nodes) if isinstance(other, torch.Tensor)]
    return all(t.layout == torch.strided for t in (value, *inputs)) and not any(
        value.untyped_storage() is other.untyped_storage() for other in inputs
    )


def activation_step(name: str, arguments: Arguments) -> str | None:
    """The epilogue's step for an activation."""
    numbers = [value for key, value in arguments.items() if key not in ("input", "inplace")]
    if not is_constant(numbers):
        return None
    if name in ("relu", "relu6", "sigmoid", "tanh", "silu", "hardswish"):
        return name
    if name in ("leaky_relu", "elu"):
        return f"{name}:{float(numbers[0])!r}"
    if name == "gelu":
        return "gelu" if numbers == ["none"] else "gelu_tanh"
    return "relu6" if name == "hardtanh" and numbers == [0, 6] else None
