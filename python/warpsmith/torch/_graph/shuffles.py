"""Depth-to-space: reorders a layer's filters, so that its result is the large image, channels-last.

Offsets along a row then need no move at all. Each offset along the other axes gets a call, and a concatenation
interleaves their results.
"""

import math
import operator
from collections.abc import Container
from typing import NamedTuple

from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from . import activations, layers, policy
from .builder import Builder
from .layers import Layer
from .nodes import RESHAPES, aten, bytes_of, only_reader, region_of, value_of, viewed

LEAST_CHANNELS = 64
"""Of each call."""
BYTES_PER_US, _TILE_TERMS_PER_US, LAUNCH_US = 3e6, 150, 3
_VIEWS = (*RESHAPES, aten.permute.default)


class _Shuffle(NamedTuple):
    copy: Node
    """Its axes are the images, the channels, and each axis of the small image with its offsets."""
    seen: Tensor
    """What it copies, as a view of a result that has its channels last."""
    activations: list[Node]
    """On either side of it."""
    is_combined: bool
    """With another tensor, in a pass that can interleave too."""


def _chain_after(node: Node) -> list[Node]:
    """The views, copies and activations that follow, one after another."""
    chain = [node]
    while (reader := only_reader(chain[-1])) and region_of(reader) == region_of(node):
        if reader.target not in (*_VIEWS, aten.clone.default) and not activations.step_of(reader):
            break
        chain.append(reader)
    return chain[1:]


def _shuffle_of(layer: Layer) -> _Shuffle | None:
    chain, result = _chain_after(layer.node), value_of(layer.node)
    copy = next((node for node in chain if node.target is aten.clone.default), None)
    if copy is None or value_of(copy).ndim not in (6, 8) or has_free_symbols([result, value_of(copy)]):
        return None
    stored = result.new_empty(result.movedim(1, -1).shape)
    seen = viewed(stored.movedim(-1, 1), [node for node in chain[: chain.index(copy)] if node.target in _VIEWS])
    if seen is None or not value_of(copy).is_contiguous():
        return None
    pixels, channels = seen[(slice(None), 0) * (seen.ndim // 2)], seen[(0, slice(None)) * (seen.ndim // 2)]
    packed = stored.view(*pixels.shape, -1)[..., 0] if channels.numel() == stored.shape[-1] else None
    if packed is None or not (layer.is_product or packed.shape == stored.shape[:-1]):
        return None
    if any(size > 1 and a != b for size, a, b in zip(pixels.shape, pixels.stride(), packed.stride(), strict=True)):
        return None
    if not 1 < channels.shape[0] < channels.numel() or channels.shape[0] * result.element_size() % 16:
        return None
    large = (*seen.shape[:2], *map(operator.mul, pixels.shape[1:], channels.shape[1:]))
    reader = only_reader(chain[-1])
    while reader and reader.target is aten.slice.Tensor:
        reader = only_reader(reader)
    # The graph's own results get PyTorch's layout, which takes a copy in any case.
    if all(value_of(node).shape != large for node in chain) or (reader and reader.op == "output"):
        return None
    is_combined = reader is not None and reader.target in (aten.add.Tensor, aten.mul.Tensor)
    return _Shuffle(copy, seen, [node for node in chain if activations.step_of(node)], is_combined)


def _gains_from_calls(layer: Layer, shuffle: _Shuffle) -> bool:
    """Each further call costs a launch and, on average, half a wave of tiles. The copy's time is what they save."""
    _, channels, *axes = shuffle.seen.shape
    calls, terms = math.prod(axes[1:-1:2]), layer.flops / 2 / value_of(layer.node).numel()
    lost_us = (calls - 1) * (LAUNCH_US + terms / _TILE_TERMS_PER_US / 2)
    saved_us = LAUNCH_US + 2 * bytes_of(value_of(layer.node)) / BYTES_PER_US
    return not shuffle.is_combined and channels * axes[-1] >= LEAST_CHANNELS and lost_us < saved_us


def _reordered(node: Node, seen: Tensor, builder: Builder) -> Node:
    """Filters or a bias, by their offsets and then by their channel."""
    wanted, shape = [*range(3, seen.ndim, 2), 1], value_of(node).shape
    stored = sorted(wanted, key=seen.stride().__getitem__, reverse=True)
    node = builder.reshape(node, [*(seen.shape[axis] for axis in stored), *shape[1:]])
    order = [*map(stored.index, wanted), *range(len(wanted), value_of(node).ndim)]
    return builder.reshape(builder.permute(node, order), shape)


def _convolution_arguments(layer: Layer, pixels: list[int], builder: Builder) -> list[Node | object]:
    """A product becomes a convolution, whose pixels may be unevenly spaced."""
    if not layer.is_product:
        return list(layer.node.args)
    a, b, axes = layer.inputs["a"], layer.inputs["b"], len(pixels) - 1
    terms, filters = value_of(b).shape
    x = builder.permute(builder.reshape(a, [*pixels, terms]), [0, axes + 1, *range(1, axes + 1)])
    weight = builder.reshape(builder.permute(b, [1, 0]), [filters, terms, *[1] * axes])
    return [x, weight, layer.addend, [1] * axes, [0] * axes, [1] * axes, False, [0] * axes, 1]


def _respell(layer: Layer, shuffle: _Shuffle, in_calls: bool) -> None:
    builder, seen = Builder(layer.node.graph), shuffle.seen
    pixels, (channels, *offsets) = list(seen.shape[::2]), seen.shape[1::2]
    counts = offsets[:-1] if in_calls else []
    width = value_of(layer.node).shape[1] // math.prod(counts)
    with builder.before(layer.node):
        x, *vectors, stride, padding, dilation, transposed, extra, groups = _convolution_arguments(
            layer, pixels, builder
        )
        vectors = [_reordered(node, seen, builder) if isinstance(node, Node) else None for node in vectors]
        parts = []
        for start in range(0, value_of(layer.node).shape[1], width):
            own = [node and builder.add(aten.slice.Tensor, node, 0, start, start + width) for node in vectors]
            part = builder.add(aten.convolution.default, x, *own, stride, padding, dilation, transposed, extra, groups)
            for node in shuffle.activations:
                part = builder.add(node.target, part, *node.args[1:], **node.kwargs)
            parts.append(builder.permute(part, [0, *range(2, len(pixels) + 1), 1]))
        if in_calls:
            shape = [pixels[0], *(size for count in pixels[1:] for size in (count, 1)), width]
            parts = [builder.reshape(part, shape) for part in parts]
            for axis, count in reversed([(axis, count) for axis, count in enumerate(counts) if count > 1]):
                lots = (parts[first : first + count] for first in range(0, len(parts), count))
                parts = [builder.add(aten.cat.default, lot, 2 * axis + 2) for lot in lots]
            image = builder.reshape(parts[0], seen.movedim(1, -1).shape)
            order = [0, seen.ndim - 1, *range(1, seen.ndim - 1)]
        else:
            image = builder.reshape(parts[0], [*pixels, *offsets, channels])
            order = [0, seen.ndim - 1, *(a for axis in range(1, len(pixels)) for a in (axis, axis + len(offsets)))]
        result = builder.packed_copy(builder.permute(image, order))
    for node in shuffle.activations:
        node.replace_all_uses_with(node.all_input_nodes[0])
    shuffle.copy.replace_all_uses_with(result)


def _can_reorder(layer: Layer, constants: Container[Node]) -> bool:
    if layer.is_product:
        has_bias = layer.addend is None or value_of(layer.addend).shape == value_of(layer.node).shape[1:]
        is_plain = has_bias and layer.alpha == layer.beta == 1
    else:
        is_plain = layer.keys.get("kind") == "fprop" and layer.keys["groups"] == 1 and not layer.absorbed
    weight = layer.inputs["b" if layer.is_product else "w"]
    return is_plain and (weight in constants or 4 * bytes_of(value_of(weight)) < bytes_of(value_of(layer.node)))


def reorder_filters(graph: Graph, any_device: bool, constants: Container[Node]) -> None:
    for layer in layers.dense_layers(graph):
        shuffle = _shuffle_of(layer)
        if shuffle and _can_reorder(layer, constants) and not policy.refusal(layer, any_device):
            _respell(layer, shuffle, _gains_from_calls(layer, shuffle))
