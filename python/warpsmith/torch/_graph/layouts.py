"""Lets warpsmith's layouts flow through the operators that do not care, and restores PyTorch's for those that may."""

import functools
import operator
from collections.abc import Container, Hashable
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from . import decompositions, frames
from .builder import Builder
from .nodes import (
    BORDERS,
    SIZE_READERS,
    VIEWS_TO_A_SHAPE,
    aten,
    convolutions_after,
    hint,
    input_of,
    is_pointwise,
    is_view,
    only_reader,
    region_of,
    same,
    same_sizes,
    target_of,
    value_of,
    view_as,
)

_ANY_LAYOUT = frozenset(
    getattr(aten, name)
    for names in (
        "view _unsafe_view reshape permute expand slice select squeeze unsqueeze alias split split_with_sizes unbind",
        "sum mean amax amin var var_mean cat constant_pad_nd index _unsafe_index _unsafe_masked_index gather repeat",
        "avg_pool2d avg_pool3d _adaptive_avg_pool2d",
    )
    for name in names.split()
) | {torch.ops.prims._low_memory_max_pool_with_offsets}


def order_of(tensor: torch.Tensor) -> list[int]:
    """Its axes, from the outermost in memory."""
    return sorted(range(tensor.ndim), key=lambda axis: (-hint(tensor.stride(axis)), hint(tensor.shape[axis]) == 1))


def _lies_alike(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple):
        return all(map(_lies_alike, a, b))
    if not isinstance(a, torch.Tensor):
        return True
    return same_sizes(a.stride(), b.stride()) and same(a.storage_offset(), b.storage_offset())


def _long_axes(tensor: torch.Tensor) -> list[int]:
    return [axis for axis in order_of(tensor) if not same(tensor.shape[axis], 1)]


def laid_like(node: Node, wanted: torch.Tensor, builder: Builder) -> Node:
    """With its axes in the same order in memory, so that it can stand for a packed tensor."""
    return node if _long_axes(value_of(node)) == _long_axes(wanted) else builder.in_order(node, order_of(wanted))


class Layouts:
    """Visits the nodes in order, and knows what stands for each one that has been replaced."""

    def __init__(self, builder: Builder, fused: Container[Node], infers: bool) -> None:
        """`fused` are the nodes that calls stand for."""
        self.builder, self._fused, self._infers = builder, fused, infers
        self.replaced: dict[Node, Any] = {}
        """By a node with the same values in any layout, or by a list of them."""
        self.unshaped: dict[Node, Node] = {}
        """A call's result before the reshape that gave it the node's shape, which may have needed a copy."""
        self._restored: dict[tuple[Node, Hashable], Node] = {}

    def any_layout(self, node: Node) -> Node:
        return self.replaced.get(node, node)  # type: ignore[no-any-return]

    def original_layout(self, node: Node, region: Hashable) -> Node:
        """With PyTorch's strides. A view is taken anew, since its reader may reach into the rest of the storage."""
        if node not in self.replaced:
            return node
        if (node, region) not in self._restored:
            if is_view(node):
                args, kwargs = map_arg((node.args, node.kwargs), lambda other: self.original_layout(other, region))
                self._restored[node, region] = self.builder.add(node.target, *args, **kwargs)
            else:
                self._restored[node, region] = self._like(self.replaced[node], value_of(node))
        return self._restored[node, region]

    def _like(self, node: Node, wanted: torch.Tensor) -> Node:
        if _lies_alike(value_of(node), wanted):
            return node
        copy = self.builder.in_order(node, order_of(wanted))
        if _lies_alike(value_of(copy), wanted) or has_free_symbols(wanted):
            return copy
        # Only strides of axes of size 1 differ, but they decide the layouts of later results.
        sizes, strides = list(wanted.shape), list(wanted.stride())
        empty = self.builder.add(aten.empty_strided.default, sizes, strides, dtype=wanted.dtype, device=wanted.device)
        return self.builder.add(aten.copy.default, empty, node)

    def visit(self, node: Node) -> None:
        target, inputs = target_of(node), [other for other in node.all_input_nodes if other in self.replaced]
        if image := self._joined_for_convolution(node) or self._reshaped_channels_last(node):
            self.replaced[node] = image
        elif target in decompositions.KEPT and target in decompositions.after_matching():
            self._decompose(node)
        elif not inputs:
            return
        elif target in SIZE_READERS:
            node.replace_input_with(inputs[0], self.replaced[inputs[0]])
        elif target is operator.getitem:
            source, index = self.replaced[inputs[0]], node.args[1]
            assert isinstance(index, int)
            self.replaced[node] = source[index] if isinstance(source, list) else self.builder.item(source, index)
        elif self._takes_any_layout(node):
            self._move(node, inputs)
        else:
            for other in inputs:
                node.replace_input_with(other, self._for_reader(other, node))

    def _joined_for_convolution(self, node: Node) -> Node | None:
        if not self._infers or (node.target is not aten.cat.default and node.target not in BORDERS):
            return None
        follows_call = any(other in self._fused for other in node.all_input_nodes)
        precedes_call = any(convolution in self._fused for convolution in convolutions_after(node))
        if node.target is aten.cat.default and (follows_call or precedes_call):
            return frames.joined(node, self._fused, self.any_layout, self.builder)
        if not precedes_call:
            return None
        x = self.any_layout(input_of(node))
        return (frames.padded(node, x, self.builder) if follows_call else None) or frames.gathered(
            node, x, self.builder
        )

    def _reshaped_channels_last(self, node: Node) -> Node | None:
        """PyTorch packs an image to regroup its pixels. Channels-last, that takes no copy or a simpler one."""
        if not self._infers or node.target not in VIEWS_TO_A_SHAPE or target_of(node.args[0]) is not aten.clone.default:
            return None
        copy, shape = input_of(node), value_of(node).shape
        base = image = self.any_layout(input_of(copy))
        while is_view(base):
            base = input_of(base)
        old = value_of(image)
        if base.op != "call_function" or copy in self._fused or not only_reader(copy) or min(old.ndim, len(shape)) < 4:
            return None
        has_channels_last = any(same(old.shape[axis], shape[1]) for axis in _long_axes(old)[-1:])
        if has_channels_last and (view := view_as(old, shape)) is not None and _long_axes(view)[-1:] == [1]:
            return self.builder.reshape(image, shape)
        is_shuffled = input_of(copy) in self.replaced and old.ndim >= 6  # by depth-to-space
        if not (is_shuffled or _long_axes(old)[-1:] == [1]) or not same_sizes(old.shape[:2], shape[:2]):
            return None
        pixels = self.builder.permute(image, [0, *range(2, old.ndim), 1])
        pixels = self.builder.reshape(pixels, [shape[0], *shape[2:], shape[1]])
        return self.builder.permute(pixels, [0, -1, *range(1, len(shape) - 1)])

    def _takes_any_layout(self, node: Node) -> bool:
        listed = getattr(node.target, "overloadpacket", None) in _ANY_LAYOUT and node.target is not aten.view.dtype
        return (listed or is_pointwise(node)) and not node.meta.get("unbacked_bindings")

    def _for_reader(self, node: Node, reader: Node) -> Node:
        """Attention takes any pitch, such as that of projections that shared a launch."""
        new, old = value_of(self.replaced[node]), value_of(node)
        attends = "_scaled_dot_product_" in str(reader.target)
        if attends and _long_axes(new) == _long_axes(old) and same(new.stride(-1), old.stride(-1)):
            return self.any_layout(node)
        return self.original_layout(node, region_of(reader))

    def _move(self, node: Node, inputs: list[Node]) -> None:
        if not is_view(node) and all(_lies_alike(value_of(self.replaced[n]), value_of(n)) for n in inputs):
            for other in inputs:
                node.replace_input_with(other, self.replaced[other])
        elif node.target in VIEWS_TO_A_SHAPE:
            source, shape = self.unshaped.get(input_of(node)), value_of(node).shape
            if source is None or not same_sizes(value_of(source).shape, shape):
                source = self.any_layout(input_of(node))
            self.replaced[node] = self.builder.reshape(source, shape)
        else:
            args, kwargs = map_arg((node.args, node.kwargs), self.any_layout)
            if node.target is aten.cat.default:
                args = (self._alike(args[0], value_of(self.replaced[inputs[0]])), *args[1:])
            self.replaced[node] = self.builder.add(node.target, *args, **kwargs)

    def _alike(self, parts: Any, like: torch.Tensor) -> list[Node]:
        """PyTorch joins images channels-last only if all of them are."""
        if like.ndim not in (4, 5) or _long_axes(like)[-1:] != [1]:
            return list(parts)
        order = [0, *range(2, like.ndim), 1]
        return [
            self.builder.in_order(part, order)
            if value_of(part).ndim == like.ndim and not same(value_of(part).stride(1), 1)
            else part
            for part in parts
        ]

    def _decompose(self, node: Node) -> None:
        assert callable(node.target)
        takes_views = node.target is aten.native_group_norm_backward.default
        restored = functools.partial(self.original_layout, region=region_of(node))
        args, kwargs = map_arg((node.args, node.kwargs), restored if takes_views else self.any_layout)
        self.replaced[node] = self.builder.trace(node.target, args, kwargs, decompositions.after_matching())
