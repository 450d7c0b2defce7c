"""Has a layer measure its result, for the norms, their gradients and the sums that read it."""

import math
import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from ..._core import InputError, Problem
from .._launch import RUN, described_output, output_names
from . import problems
from .builder import Builder
from .layers import IMAGE_NORMS
from .nodes import (
    VIEWS_TO_A_SHAPE,
    arguments_of,
    aten,
    bytes_of,
    hint,
    input_of,
    region_of,
    same_sizes,
    target_of,
    value_of,
)

LEAST_BYTES = 4 << 20
"""Below this a norm reads its input again from the cache, and the launches for moments would cost more."""
TILE_PIXELS = 64
"""An epilogue measures each image apart only if that is whole tiles, or under a window."""
_NUMBERS = {"sums": (), "moments": ("2",), "joint_moments": ("4",)}
_MOVES = (*VIEWS_TO_A_SHAPE, aten.permute.default, aten.alias.default, aten.clone.default)


def _channel_axis_before(node: Node, axis: int) -> int | None:
    """Where the input has its channels, if the node keeps the images along axis 0 and the channels along `axis`."""
    if node.target is aten.permute.default:
        order: Any = node.args[1]
        return order[axis] % len(order) if order[0] % len(order) == 0 else None
    new, old = value_of(node).shape, value_of(input_of(node)).shape
    for other in range(1, len(old)):
        ends = [(shape[0], shape[at], math.prod(shape[at + 1 :])) for shape, at in ((new, axis), (old, other))]
        if same_sizes(*ends):
            return other
    return None


def _producers(node: Node, axis: int) -> list[Node] | None:
    """The calls whose results make up its channels, in order. Their pixels may have been reordered."""
    while target_of(node) in _MOVES:
        before = _channel_axis_before(node, axis)
        if before is None:
            return None
        node, axis = input_of(node), before
    rank = value_of(node).ndim
    if target_of(node) is aten.cat.default:
        parts, along = arguments_of(node).values()
        kinds = {(value_of(part).ndim, value_of(part).dtype) for part in (node, *parts)}
        found = [_producers(part, axis) for part in parts] if along % rank == axis and len(kinds) == 1 else [None]
        return None if None in found else [call for calls in found for call in calls or ()]
    return [input_of(node)] if _is_result(node) and axis == rank - 1 else None


def _is_result(node: Node) -> bool:
    return target_of(node) is operator.getitem and target_of(node.args[0]) is RUN and bool(node.args[1] == 0)


def _steps_of(call: Node) -> list[str]:
    return list(filter(None, problems.keys_of(str(call.args[0])).get("epilogue", "").split("+")))


def _with_step(call: Node, step: str, norm_x: Node | None = None) -> tuple[Any, ...]:
    """Its arguments, were it to measure its result."""
    arguments: Any = call.args
    text, operands, inputs, sizes = arguments
    words = operands.split()
    images, *_, channels = words[len(inputs)].rpartition(":")[2].split("x")
    measure = step.removeprefix("batch_")
    dtype = torch.promote_types(value_of(call)[0].dtype, torch.float32)
    shape = images if measure == step else "1", channels, *_NUMBERS[measure]
    words.append(described_output("sums" if measure == "sums" else "moments", dtype, shape))
    if norm_x is not None:
        words.insert(len(inputs), "norm_x")
        inputs = [*inputs, norm_x]
    return problems.with_keys(text, epilogue="+".join([*_steps_of(call), step])), " ".join(words), inputs, sizes


def _can_take(call: Node, step: str, reader: Node) -> bool:
    text, _, _, sizes = _with_step(call, step)
    if region_of(call) != region_of(reader) or not text.startswith(("conv ", "gemm ") if "batch" in step else "conv "):
        return False
    try:
        Problem(text.format(*(hint(value_of(size)) for size in sizes)))
    except InputError:
        return _steps_of(call)[-1:] == [step] and "joint" not in step
    return True


def _measured(call: Node, step: str, builder: Builder, norm_x: Node | None = None) -> Node:
    if _steps_of(call)[-1:] != [step]:
        builder.change(call, *_with_step(call, step, norm_x))
    with builder.before(call.next, like=call):
        return builder.item(call, len(value_of(call)) - 1)


def _measured_channels(x: Node, axis: int, step: str, reader: Node, builder: Builder) -> Node | None:
    producers = _producers(x, axis) if bytes_of(value_of(x)) >= LEAST_BYTES else None
    if not producers or not all(_can_take(producer, step, reader) for producer in producers):
        return None
    parts = [_measured(producer, step, builder) for producer in producers]
    with builder.before(reader):
        return parts[0] if len(parts) == 1 else builder.add(aten.cat.default, parts, 1)


def _joint_moments(dy: Node, x: Node, step: str, reader: Node, builder: Builder) -> Node | None:
    if not (_is_result(dy) and x < input_of(dy) and _can_take(input_of(dy), step, reader)):
        return None
    return _measured(input_of(dy), step, builder, x)


def _give_moments(call: Node, moments: Node, builder: Builder) -> None:
    """Any that the norm wrote were its last output."""
    arguments: Any = call.args
    text, operands, inputs, sizes = arguments
    words, outputs = operands.split(), output_names(operands)
    if outputs[-1] == "moments":
        words.pop()
        for item in [item for item in call.users if item.args[1] == len(outputs) - 1]:
            item.replace_all_uses_with(moments)
            call.graph.erase_node(item)
    words.insert(len(inputs), "moments")
    builder.change(call, problems.with_keys(text, moments="given"), " ".join(words), [*inputs, moments], sizes)


def pass_moments(graph: Graph, calls: list[Node]) -> None:
    builder = Builder(graph)
    for call in calls:
        arguments: Any = call.args
        text, _, (first, *others), _ = arguments
        if not text.startswith(IMAGE_NORMS):
            continue
        over = "batch_" if text.startswith("batchnorm") else ""
        if problems.keys_of(text).get("kind") == "dgrad":
            moments = _joint_moments(first, others[0], f"{over}joint_moments", call, builder)
        else:
            moments = _measured_channels(first, value_of(first).ndim - 1, f"{over}moments", call, builder)
        if moments is not None:
            _give_moments(call, moments, builder)


def _sums_in_epilogue(call: Node, step: str) -> bool:
    """Otherwise a pass of warpsmith's would only replace one of Inductor's, which may do more."""
    keys, result = problems.keys_of(str(call.args[0])), value_of(call)[0]
    has_window = any(keys.get(key, "1") != "1" for key in "rs") and set(keys["stride"].split("x")) == {"1"}
    is_tiled = step == "batch_sums" or has_window or hint(math.prod(result.shape[1:-1])) % TILE_PIXELS == 0
    if keys.get("groups", "1") != "1":
        return keys["groups"] == keys.get("c") == keys.get("k") and result.dtype.itemsize == 2 and result.ndim > 3
    return is_tiled


def pass_sums(graph: Graph) -> None:
    """For a bias's gradient, and for the mean of each image's channels, as squeeze-excite takes."""
    builder = Builder(graph)
    for node in [node for node in graph.nodes if node.target in (aten.sum.dim_IntList, aten.mean.dim)]:
        arguments, result = arguments_of(node), value_of(node)
        x = arguments["self"]
        value = value_of(x)
        summed = {axis % max(value.ndim, 1) for axis in arguments["dim"] or range(value.ndim)}
        kept = [axis for axis in range(value.ndim) if axis not in summed]
        if not kept or kept[-1] == 0 or kept[:-1] not in ([], [0]) or result.dtype not in (value.dtype, torch.float32):
            continue
        step = "sums" if len(kept) == 2 else "batch_sums"
        if not all(_sums_in_epilogue(call, step) for call in _producers(x, kept[-1]) or ()):
            continue
        if (sums := _measured_channels(x, kept[-1], step, node, builder)) is None:
            continue
        with builder.before(node):
            if node.target is aten.mean.dim:
                sums = builder.add(aten.div.Tensor, sums, builder.number(math.prod(value.shape[a] for a in summed)))
            node.replace_all_uses_with(builder.reshape(builder.cast(sums, result.dtype), result.shape))
