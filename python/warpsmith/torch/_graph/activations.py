"""Recognises activations: single operators, and formulas that are written out."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from .nodes import CAST, arguments_of, aten, readers_of, target_of, value_of


def _clamp(low: Any, high: Any) -> str:
    low, high = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    return {(0, math.inf): "relu", (0, 6): "relu6"}.get((low, high), f"clamp:{low!r}:{high!r}" if low <= high else "")


_OPERATORS: dict[object, Callable[..., str]] = {
    aten.relu.default: lambda: "relu",
    aten.sigmoid.default: lambda: "sigmoid",
    aten.tanh.default: lambda: "tanh",
    aten.silu.default: lambda: "silu",
    aten.hardswish.default: lambda: "hardswish",
    aten.hardsigmoid.default: lambda: "hardsigmoid",
    aten.gelu.default: lambda approximate: "gelu" if approximate == "none" else "gelu_tanh",
    aten.leaky_relu.default: lambda slope: f"leaky_relu:{float(slope)!r}",
    aten.elu.default: lambda alpha, scale, inner: f"elu:{float(alpha)!r}" if scale == inner == 1 else "",
    aten.hardtanh.default: _clamp,
    aten.clamp.default: _clamp,
    aten.clamp_min.default: lambda low: _clamp(low, None),
    aten.clamp_max.default: lambda high: _clamp(None, high),
}


def step_of(node: Node) -> str:
    """The epilogue's step for an operator, if it has one."""
    if target_of(node) not in _OPERATORS or len(node.all_input_nodes) != 1:
        return ""
    return _OPERATORS[node.target](*list(arguments_of(node).values())[1:])


_DERIVATIVES: dict[object, Callable[..., str]] = {
    aten.threshold_backward.default: lambda threshold: "relu_grad" if threshold == 0 else "",
    aten.hardtanh_backward.default: lambda low, high: f"clamp_grad:{float(low)!r}:{float(high)!r}",
    # A slope that is not positive would turn the sign of a result that stands for the input.
    aten.leaky_relu_backward.default: lambda slope, _: f"leaky_relu_grad:{float(slope)!r}" if slope > 0 else "",
    aten.silu_backward.default: lambda: "silu_grad",
    aten.hardswish_backward.default: lambda: "hardswish_grad",
    aten.hardsigmoid_backward.default: lambda: "hardsigmoid_grad",
    aten.gelu_backward.default: lambda approximate: "gelu_grad" if approximate == "none" else "gelu_tanh_grad",
}
"""Each takes a gradient, the tensor that the forward pass saved, and then these arguments."""


def derivative_of(node: Node) -> str:
    """The epilogue's step for an activation's gradient, if it has one."""
    if target_of(node) not in _DERIVATIVES or node.all_input_nodes != list(node.args[:2]):
        return ""
    return _DERIVATIVES[node.target](*list(arguments_of(node).values())[2:])


def _sigmoid(x: float) -> float:
    return (1 + math.tanh(x / 2)) / 2


def _between(x: float, low: float | None, high: float | None) -> float:
    return min(max(x, -math.inf if low is None else low), math.inf if high is None else high)


_ARITHMETIC: dict[object, Callable[..., float]] = {
    aten.add.Tensor: lambda a, b, alpha: a + alpha * b,
    aten.sub.Tensor: lambda a, b, alpha: a - alpha * b,
    aten.mul.Tensor: lambda a, b: a * b,
    aten.div.Tensor: lambda a, b: a / b,
    aten.pow.Tensor_Scalar: math.pow,
    aten.neg.default: lambda a: -a,
    aten.erf.default: math.erf,
    aten.tanh.default: math.tanh,
    aten.sigmoid.default: _sigmoid,
    aten.hardtanh.default: _between,
    aten.clamp.default: _between,
    aten.hardsigmoid.default: lambda a: _between(a + 3, 0, 6) / 6,
    CAST: lambda a, dtype: a if dtype in (torch.float32, torch.float64) else math.nan,
}
_FORMULAS: dict[str, Callable[[float], float]] = {
    "gelu": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x * _sigmoid(x),
    f"mul:1.702+silu+mul:{1 / 1.702!r}": lambda x: x * _sigmoid(1.702 * x),
    "hardswish": lambda x: x * _between(x + 3, 0, 6) / 6,
    "hardsigmoid": lambda x: _between(x + 3, 0, 6) / 6,
}
_POINTS = [sign * x for sign in (1, -1) for x in (*(i / 7 for i in range(50)), *(10.0**i for i in range(-3, 39, 2)))]
_MOST_NODES = 12


def _evaluate(start: Node, nodes: list[tuple[Node, list[Any]]], x: float) -> float:
    values = {start: x}
    for node, arguments in nodes:
        values[node] = _ARITHMETIC[node.target](*(values[a] if isinstance(a, Node) else a for a in arguments))
    return values[nodes[-1][0]]


def _formula(start: Node, nodes: list[Node]) -> str:
    """A formula has too many spellings to list. One this short that agrees at all these points is the same."""
    function = functools.partial(_evaluate, start, [(node, list(arguments_of(node).values())) for node in nodes])
    tolerance = 1e-14 if value_of(start).dtype == torch.float64 else 2e-7
    try:
        for steps, known in _FORMULAS.items():
            if all(abs(function(x) - known(x)) <= tolerance * max(abs(known(x)), min(abs(x), 1)) for x in _POINTS):
                return steps
    except (ArithmeticError, ValueError):
        pass
    return ""


def written_out(start: Node) -> tuple[str, list[Node]]:
    """The steps for an activation of `start` that is spelt in several operators, and their nodes."""
    nodes: list[Node] = []
    while len(nodes) < _MOST_NODES:
        known = {start, *nodes}
        readers = {reader for node in known for reader in readers_of(node)} - known
        ready = [r for r in readers if target_of(r) in _ARITHMETIC and known.issuperset(r.all_input_nodes)]
        if not ready:
            break
        nodes.append(min(ready))
        closed = not readers - {nodes[-1]}
        if closed and len(nodes) > 1 and (steps := _formula(start, nodes)):
            return steps, nodes
    return "", []
