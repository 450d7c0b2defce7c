"""Finds each convolution, linear layer and pooling in a Dynamo graph, with the neighbours that fuse into it."""

import dataclasses
import math
import operator
from collections.abc import Callable

import torch
from torch.fx import Node

from .._operations import Conv, ConvTranspose, Matmul, Operation, Pool
from ._patterns import Arguments, activation_step, is_constant, is_pure, read, value_of

MOST_STEPS = 12


@dataclasses.dataclass
class Fusion:
    operation: Operation
    nodes: list[Node]
    """That it replaces, in order."""
    main: Node
    tensors: dict[str, Node]
    steps: list[str] = dataclasses.field(default_factory=list)
    batch_norm: Arguments | None = None
    """Which comes straight after the bias."""

    def can_reach(self, node: Node) -> bool:
        """Whether the work so far can wait until `node`: nothing between might change what it reads."""
        between = self.nodes[-1].next
        while between is not node and is_pure(between):
            between = between.next
        return between is node


def _tuples(arguments: Arguments, *names: str) -> list[object]:
    return [tuple(arguments[name]) if isinstance(arguments[name], list) else arguments[name] for name in names]


def _operation(node: Node, name: str, arguments: Arguments) -> Operation | None:
    if not is_constant([value for key, value in arguments.items() if key not in ("input", "weight", "bias")]):
        return None
    if name == "linear":
        bias = value_of(arguments["bias"])
        return (
            Matmul(True)
            if value_of(arguments["weight"]).ndim == 2 and (bias is None or bias.shape == value_of(node).shape[-1:])
            else None
        )
    axes = int(getattr(node.target, "__name__", "")[-2])
    if value_of(node).ndim != axes + 2:
        return None
    if name == "conv":
        return Conv._make([*_tuples(arguments, "stride", "padding", "dilation", "groups"), 1, axes])
    if name == "conv_transpose":
        return ConvTranspose._make(
            [*_tuples(arguments, "stride", "padding", "output_padding", "groups", "dilation"), axes]
        )
    if value_of(node).requires_grad:  # its gradient would pool a second time
        return None
    window = _tuples(arguments, "kernel_size", "stride", "padding")
    if name == "max_pool":
        return Pool._make([True, *window, *_tuples(arguments, "dilation", "ceil_mode"), False, None, axes])
    return Pool._make(
        [False, *window, 1, *_tuples(arguments, "ceil_mode", "count_include_pad", "divisor_override"), axes]
    )


def _take_upsampling(fusion: Fusion, conv: Conv) -> None:
    node = fusion.tensors["first"]
    name, arguments = read(node)
    if name != "interpolate" or len(node.users) != 1 or arguments["mode"] not in ("nearest", "nearest-exact"):
        return
    factors = arguments["scale_factor"]
    if factors is None:
        sizes = list(zip(value_of(node).shape[2:], value_of(arguments["input"]).shape[2:], strict=True))
        factors = (
            [new / old for new, old in sizes] if all(type(size) is int for pair in sizes for size in pair) else [0]
        )
    factors = factors if isinstance(factors, tuple | list) else [factors]
    if (
        is_constant(factors)
        and all(f >= 1 and f == int(f) for f in factors)
        and dataclasses.replace(fusion, nodes=[node]).can_reach(fusion.main)
    ):
        fusion.operation = conv._replace(upsample=tuple(map(int, factors)))
        fusion.tensors["first"] = arguments["input"]
        fusion.nodes.insert(0, node)


def _take_operand(fusion: Fusion, node: Node, name: str, arguments: Arguments) -> bool:
    last, alpha = fusion.nodes[-1], arguments.get("alpha", 1)
    leads = arguments["input"] is last
    other = arguments["other" if leads else "input"]
    in_place = node.target in (operator.iadd, operator.imul, "add_", "mul_")
    if other is last or not is_constant(alpha) or (not leads and (in_place or alpha != 1)):
        return False
    if name == "mul" and type(other) in (int, float) and math.isfinite(other) and abs(other) < 1e38:
        fusion.steps.append(f"mul:{other!r}")
        return True
    role, value, result = "residual" if name == "add" else "gate", value_of(other), value_of(last)
    if (
        role in fusion.tensors
        or not isinstance(value, torch.Tensor)
        or (value.shape, value.dtype, value.device) != (result.shape, result.dtype, result.device)
    ):
        return False
    fusion.tensors[role] = other
    fusion.steps.append(role if alpha == 1 else f"residual:{alpha!r}")
    return True


def _take(fusion: Fusion, node: Node) -> bool:
    """Adds the node that reads the result so far, if the epilogue can do its work."""
    (name, arguments), value = read(node), value_of(node)
    if (
        not name
        or not isinstance(value, torch.Tensor)
        or value.requires_grad
        or value.dtype != value_of(fusion.main).dtype
        or not fusion.can_reach(node)
    ):
        return False
    if name in ("add", "mul"):
        return _take_operand(fusion, node, name, arguments)
    if arguments["input"] is not fusion.nodes[-1]:
        return False
    if name == "batch_norm":
        over_channels = not isinstance(fusion.operation, Matmul) or value.ndim == 2
        if arguments["training"] or fusion.steps or fusion.batch_norm or not over_channels:
            return False
        fusion.batch_norm = arguments
        return True
    if step := activation_step(name, arguments):
        fusion.steps.append(step)
        return True
    return name == "dropout" and (arguments["training"] is False or arguments["p"] == 0)


def find(node: Node, takes: Callable[[torch.Tensor], bool]) -> Fusion | None:
    (name, arguments), value = read(node), value_of(node)
    if name not in ("conv", "conv_transpose", "linear", "max_pool", "avg_pool") or not isinstance(value, torch.Tensor):
        return None
    tensors = {
        role: arguments[key]
        for role, key in (("first", "input"), ("second", "weight"), ("bias", "bias"))
        if arguments.get(key) is not None
    }
    values = [value, *map(value_of, tensors.values())]
    if (
        not all(isinstance(v, torch._subclasses.FakeTensor) and takes(v) for v in values)
        or (operation := _operation(node, name, arguments)) is None
    ):
        return None
    fusion = Fusion(operation, [node], node, tensors)
    if value.requires_grad or isinstance(operation, Pool):
        return fusion
    if isinstance(operation, Conv):
        _take_upsampling(fusion, operation)
    while (
        len(fusion.steps) < MOST_STEPS and len(users := list(fusion.nodes[-1].users)) == 1 and _take(fusion, users[0])
    ):
        fusion.nodes.append(users[0])
    return fusion
