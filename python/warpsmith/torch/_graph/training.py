"""Norms in training: their gradients, and the results that a norm gives beside its own."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from . import activations, decompositions
from .builder import Builder
from .layers import Layer
from .nodes import Size, arguments_of, aten, input_of, is_backward, readers_of, value_of
from .norms import original_of

_GRADIENTS = {
    aten.native_group_norm_backward.default: ("groupnorm", "mean", "rstd"),
    aten.native_batch_norm_backward.default: ("batchnorm", "save_mean", "save_invstd"),
}
"""With the names under which each takes the forward pass's statistics."""


def remove_aliases(graph: Graph) -> None:
    """Autograd puts them between a saved result and its readers."""
    if any(map(is_backward, graph.nodes)):
        for node in graph.find_nodes(op="call_function", target=aten.alias.default):
            node.replace_all_uses_with(input_of(node), lambda user: user.op != "output")


def _was_narrow(gradient: Node, dtype: torch.dtype) -> bool:
    """Autocast widens a gradient for a norm and its activation, and narrows it again."""
    if activations.derivative_of(gradient := original_of(gradient)):
        gradient = original_of(input_of(gradient))
    return bool(value_of(gradient).dtype == dtype)


def _is_gradient_of(call: Node, norm: Layer) -> bool:
    if call.target not in _GRADIENTS:
        return False
    arguments, (operation, *names) = arguments_of(call), _GRADIENTS[call.target]
    statistics = [arguments[name] and arguments[name].args for name in names]
    if (
        operation != norm.operation
        or statistics != [(norm.call, 1), (norm.call, 2)]
        or not arguments.get("train", True)
    ):
        return False
    if original_of(arguments["input"]) is not original_of(norm.inputs["x"]):
        return False
    wanted = {item.args[1] for item in readers_of(call)}
    dy = arguments["grad_out"]
    is_typed = value_of(dy).dtype == norm.dtype or _was_narrow(dy, norm.dtype)
    return 0 in wanted and is_typed and (arguments["weight"] is not None or wanted == {0})


def gradients_of(norm: Layer) -> list[Node] | None:
    """The operators that give its gradient. None if anything else reads its statistics, or one cannot be taken."""
    if norm.call is norm.node:
        return []
    statistics = [item for item in readers_of(norm.call) if item not in (norm.node, *norm.further)]
    calls = list(dict.fromkeys(reader for item in statistics for reader in readers_of(item)))
    return calls if all(_is_gradient_of(call, norm) for call in calls) else None


def gradient_layer(call: Node, norm: Layer, builder: Builder) -> Layer:
    """It measures x again, beside dy, and so needs none of the forward pass's statistics."""
    arguments, items = arguments_of(call), {item.args[1]: item for item in readers_of(call)}
    dy = arguments["grad_out"]
    if value_of(dy).dtype != norm.dtype:
        with builder.before(call):
            dy = builder.cast(dy, norm.dtype)
        call.update_arg(0, dy)
    keys = norm.keys | {"kind": "dgrad", "affine": int(arguments["weight"] is not None)}
    node = items.pop(0)
    changes: dict[str, Any] = {
        "gain": arguments["weight"],
        "addend": None,
        "absorbed": (),
        "further": (*items.values(),),
    }
    return dataclasses.replace(norm, node=node, inputs={"dy": dy, **norm.inputs}, output="dx", keys=keys, **changes)


def further_outputs(layer: Layer, vector_type: torch.dtype) -> dict[str, tuple[torch.dtype, list[Size]]]:
    """Of a norm's call, by operand."""
    channels = layer.keys["c"]
    if layer.is_gradient:
        return dict.fromkeys(("dweight", "dbias") if layer.gain else (), (vector_type, [channels]))
    return {"moments": (torch.promote_types(layer.dtype, torch.float32), [1, channels, 2])} if layer.further else {}


def _running_mean(moments: Tensor, old: Tensor, momentum: float, _: int) -> Tensor:
    return (momentum * moments[0, :, 0] + (1 - momentum) * old).to(old.dtype)


def _running_variance(moments: Tensor, old: Tensor, momentum: float, count: int) -> Tensor:
    biased = moments[0, :, 1]
    return (momentum * (biased + biased / (count - 1)) + (1 - momentum) * old).to(old.dtype)


def further_result(layer: Layer, node: Node, outputs: Mapping[str, Node], builder: Builder) -> Node:
    """What stands for one of the layer's further nodes."""
    if layer.is_gradient:
        return builder.cast(outputs["dweight" if node.args[1] == 1 else "dbias"], value_of(node).dtype)
    arguments, shape = arguments_of(layer.call), value_of(layer.node).shape
    update, name = (_running_mean, "running_mean") if node.args[1] == 3 else (_running_variance, "running_var")
    count = builder.number(shape[0] * math.prod(shape[2:]))
    given = outputs["moments"], arguments[name], arguments["momentum"], count
    return builder.cast(builder.trace(update, given, {}, decompositions.after_matching()), value_of(node).dtype)
