"""Finds nearest upsampling behind views and joined frames, so that what reads it can read the small image."""

import math
from collections.abc import Sequence

import torch
from torch.fx import Graph, Node

from . import layers, policy
from .builder import Builder
from .layouts import laid_like
from .nodes import (
    BORDERS,
    CAST,
    RESHAPES,
    arguments_of,
    aten,
    input_of,
    only_reader,
    region_of,
    same_sizes,
    target_of,
    value_of,
)
from .sources import factors_of

_DEEPEST = 12


def _keeps_values(node: Node, dtype: torch.dtype) -> bool:
    """Whether it is a copy, as far as a reader that rounds to this type can tell."""
    if target_of(node) is not CAST:
        return target_of(node) is aten.clone.default
    types = {value_of(node).dtype, value_of(input_of(node)).dtype}
    return types <= {dtype, torch.promote_types(dtype, torch.float32)}


def _planes_from(node: Node, dtype: torch.dtype) -> list[Node]:
    """Its inputs, if it only moves whole planes, which are the last two axes."""
    target, shape = target_of(node), value_of(node).shape
    if target is aten.cat.default:
        parts = list(arguments_of(node)["tensors"])
    elif target is aten.permute.default:
        keeps = [axis % len(shape) for axis in arguments_of(node)["dims"][-2:]] == [len(shape) - 2, len(shape) - 1]
        parts = [input_of(node)] if keeps else []
    else:
        parts = [input_of(node)] if target in RESHAPES or _keeps_values(node, dtype) else []
    alike = all(same_sizes(value_of(part).shape[-2:], shape[-2:]) for part in parts)
    typed = target is CAST or all(value_of(part).dtype == value_of(node).dtype for part in parts)
    return parts if alike and typed else []


def _repeats(node: Node, reader: Node, depth: int = _DEEPEST) -> tuple[int, int]:
    """The height and width of the blocks of pixels that are known to be equal."""
    if not depth or region_of(node) != region_of(reader) or value_of(node).ndim < 4:
        return 1, 1
    if factors := factors_of(node):
        return factors[-2], factors[-1]
    inner = [_repeats(part, reader, depth - 1) for part in _planes_from(node, value_of(reader).dtype)] or [(1, 1)]
    return math.gcd(*(height for height, _ in inner)), math.gcd(*(width for _, width in inner))


def _upsampled(node: Node, factors: Sequence[int], builder: Builder) -> Node:
    if max(factors) == 1:
        return node
    value, indices = value_of(node), []
    for axis, factor in enumerate(factors, 2):
        index = builder.positions(value, axis, value.shape[axis] * factor)
        if factor > 1:  # in floats, as PyTorch spells it: Inductor fails on an integer division behind padding
            index = builder.add(aten.mul.Tensor, builder.cast(index, torch.float32), 1 / factor)
            index = builder.cast(index, torch.int64)
        indices.append(index)
    return builder.add(aten._unsafe_index.Tensor, node, [None, None, *indices])


def _thinned(node: Node, block: tuple[int, int], reader: Node, builder: Builder) -> Node:
    """One pixel of each block, in the reader's type and in any layout."""
    dtype = value_of(reader).dtype
    if factors := factors_of(node):
        source = input_of(node)
        while _keeps_values(source, dtype) and region_of(source) == region_of(reader):
            source = input_of(source)
        left = [*factors[:-2], factors[-2] // block[0], factors[-1] // block[1]]
        return _upsampled(builder.cast(source, dtype), left, builder)
    parts = [_thinned(part, block, reader, builder) for part in _planes_from(node, dtype)]
    if node.target is aten.cat.default:
        return builder.add(node.target, parts, arguments_of(node)["dim"])
    if node.target is aten.permute.default:
        return builder.permute(parts[0], arguments_of(node)["dims"])
    return builder.reshape(parts[0], [*value_of(node).shape[:-2], *value_of(parts[0]).shape[-2:]])


def _taken_convolution(node: Node, any_device: bool) -> layers.Layer | None:
    layer = layers.match(node) if target_of(node) is aten.convolution.default else None
    return layer if layer and layer.keys.get("kind") == "fprop" and not policy.refusal(layer, any_device) else None


def move_to_convolutions(graph: Graph, any_device: bool) -> None:
    """Joins and views then handle the small image, and the loader or the padding upsamples it."""
    if not graph.find_nodes(op="call_function", target=aten._unsafe_index.Tensor):
        return
    for node in graph.find_nodes(op="call_function", target=aten.convolution.default):
        reader = node
        if target_of(node.args[0]) in (aten.constant_pad_nd.default, *BORDERS) and only_reader(input_of(node)):
            reader = input_of(node)
        image = input_of(reader)
        block = _repeats(image, reader) if only_reader(image) else (1, 1)
        layer = _taken_convolution(node, any_device) if max(block) > 1 else None
        if layer is None or any(map(factors_of, layer.absorbed)):
            continue
        builder = Builder(graph)
        with builder.before(reader):
            factors = [*[1] * (value_of(image).ndim - 4), *block]
            large = _upsampled(_thinned(image, block, reader, builder), factors, builder)
        if reader is node:
            node.update_arg(0, large)
        else:
            builder.change(reader, large, *reader.args[1:])


def _map_in(operation: Node | None, operand: Node, target: object, any_device: bool) -> Node | None:
    """The operation's other operand, if it is a convolution of single pixels with the same shape."""
    if operation is None or operation.target is not target or operation.kwargs or len(operation.all_input_nodes) != 2:
        return None
    (other,) = set(operation.all_input_nodes) - {operand}
    if not _taken_convolution(other, any_device) or not only_reader(other) or region_of(other) != region_of(operand):
        return None
    arguments, value = arguments_of(other), value_of(other)
    is_pointwise = {*value_of(arguments["weight"]).shape[2:], *arguments["stride"]} == {1}
    alike = value.dtype == value_of(operand).dtype and same_sizes(value.shape, value_of(operand).shape)
    return other if is_pointwise and not any(arguments["padding"]) and alike else None


def broadcast_modulations(graph: Graph, any_device: bool) -> None:
    """A spatial norm scales and shifts by maps of an upsampled image. Each is made once for a run of equal pixels.

    The norm gets an axis for those runs, along which the maps broadcast. It has no axes left for the rows' repeats.
    """
    for norm in graph.find_nodes(op="call_function", target=aten.native_group_norm.default):
        last, steps = only_reader(norm), []
        if last is None or last.args[1] != 0:
            continue
        for target in (aten.mul.Tensor, aten.add.Tensor):
            reader = only_reader(last)
            if reader and region_of(reader) == region_of(norm) and (other := _map_in(reader, last, target, any_device)):
                steps.append((target, other))
                last = reader
        run = math.gcd(*(_repeats(input_of(other), other)[1] for _, other in steps))
        if run < 2:
            continue
        builder, (n, c, *pixels) = Builder(graph), value_of(last).shape
        shape = [n, c, math.prod(pixels[:-1]) * (pixels[-1] // run)]
        with builder.before(last):
            x = builder.reshape(input_of(norm), [*shape, run])
            result = builder.item(builder.add(norm.target, x, *norm.args[1:], **norm.kwargs), 0)
            images = {input_of(other): _thinned(input_of(other), (1, run), other, builder) for _, other in steps}
            for target, other in steps:
                small = builder.add(other.target, images[input_of(other)], *other.args[1:])
                result = builder.add(target, result, builder.reshape(small, [*shape, 1]))
            result = laid_like(builder.reshape(result, value_of(last).shape), value_of(last), builder)
        last.replace_all_uses_with(result)
