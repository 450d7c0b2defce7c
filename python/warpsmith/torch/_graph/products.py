"""Finds the scaled and grouped products of a graph, and gives their further inputs the shapes that a problem has."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from ..._products import BLOCK
from .._launch import TYPE_NAMES
from .._support import FLOATS
from .builder import Builder
from .layers import Layer
from .nodes import Shape, Size, arguments_of, aten, hint, same, same_sizes, target_of, value_of

_FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_TENSOR, _ROWS, _BLOCK_1, _BLOCK_128 = 0, 1, 4, 5
"""PyTorch's ScalingType."""
_STEPS = {"a": "row_scale", "b": "scale"}


def _blocks(size: Size) -> Size:
    return (size + BLOCK - 1) // BLOCK


def _plain(node: Node, arguments: dict[str, Any]) -> Layer:
    """Without its scales."""
    a, b, offsets = arguments["self"], arguments["mat2"], arguments.get("offs")
    first, second = value_of(a), value_of(b)
    flops = 2 * hint(first.numel()) * hint(second.shape[-1])
    layer = Layer(node, "gemm", {"a": a, "b": b}, "d", first.dtype, {}, flops, arguments["bias"])
    if not {first.dtype, second.dtype, value_of(node).dtype} <= {*FLOATS, *_FP8}:
        return dataclasses.replace(layer, refusal=f"its type is {first.dtype}")
    if first.dtype != second.dtype and not {first.dtype, second.dtype} <= {*_FP8}:
        return dataclasses.replace(layer, refusal="its tensors differ in type")
    if offsets is None:
        return layer
    if first.ndim == 3:
        return dataclasses.replace(layer, flops=flops // hint(first.shape[0]), refusal="its offsets cut the columns")
    keys = {"groups": value_of(offsets).shape[0], "group_axis": "m" if second.ndim == 3 else "k"}
    return dataclasses.replace(layer, inputs={**layer.inputs, "offsets": offsets}, keys=keys)


def _with_scales(layer: Layer, scales: dict[str, Node], recipes: dict[str, int | None]) -> Layer:
    inputs, keys = dict(layer.inputs), {**layer.keys, "b_type": TYPE_NAMES.get(value_of(layer.inputs["b"]).dtype, "")}
    for side, scale in scales.items():
        if value_of(scale).dtype != torch.float32 or recipes[side] not in (_TENSOR, _ROWS, _BLOCK_1, _BLOCK_128):
            return dataclasses.replace(layer, refusal="its scales are not f32 for tensors, rows or blocks of 128")
        if recipes[side] in (_TENSOR, _ROWS):
            inputs[_STEPS[side]] = scale
        else:
            inputs[f"{side}_scale"] = scale
            keys[f"{side}_block"] = f"{1 if recipes[side] == _BLOCK_1 else BLOCK}x{BLOCK}"
    if value_of(layer.node).ndim == 3:
        return dataclasses.replace(layer, refusal="PyTorch is faster at fp8 groups that each have a result")
    return dataclasses.replace(layer, inputs=inputs, keys=keys)


def _recipe(shape: Shape, outer: Size, k: Size) -> int | None:
    """From a shape of (outer blocks, k blocks)."""
    if all(same(size, 1) for size in shape):
        return _TENSOR
    known = {_ROWS: (outer, 1), _BLOCK_1: (outer, _blocks(k)), _BLOCK_128: (_blocks(outer), _blocks(k))}
    # PyTorch has already checked the shapes, with guards on any symbols in them.
    return next((recipe for recipe, sizes in known.items() if list(map(hint, shape)) == list(map(hint, sizes))), None)


def _scaled(node: Node) -> Layer:
    arguments = arguments_of(node)
    layer, scales = _plain(node, arguments), {"a": arguments["scale_a"], "b": arguments["scale_b"]}
    if layer.refusal or arguments["scale_result"] is not None:
        return dataclasses.replace(layer, refusal=layer.refusal or "it has scale_result")
    if "offs" in arguments:
        return _with_scales(layer, scales, dict.fromkeys(scales, _ROWS))
    (m, k), n = value_of(arguments["self"]).shape, value_of(node).shape[1]
    shapes = value_of(scales["a"]).shape, value_of(scales["b"]).shape[::-1]
    return _with_scales(layer, scales, {"a": _recipe(shapes[0], m, k), "b": _recipe(shapes[1], n, k)})


def _scaled_v2(node: Node) -> Layer:
    arguments = arguments_of(node)
    layer = _plain(node, arguments)
    one_level = len(arguments["scale_a"]) == len(arguments["scale_b"]) == 1
    if layer.refusal or not one_level or list(arguments["contraction_dim"]) not in ([], [1, 0]):
        return dataclasses.replace(
            layer, refusal=layer.refusal or "it has several scales each, or sums over other axes"
        )
    scales = {side: arguments[f"scale_{side}"][0] for side in "ab"}
    return _with_scales(layer, scales, {side: arguments[f"recipe_{side}"][0] for side in "ab"})


_MATCHERS: dict[object, Callable[[Node], Layer]] = {
    aten._grouped_mm.default: lambda node: _plain(node, arguments_of(node)),
    aten._scaled_mm.default: _scaled,
    aten._scaled_grouped_mm.default: _scaled,
    aten._scaled_mm_v2.default: _scaled_v2,
}


def match(node: Node) -> Layer | None:
    matcher = _MATCHERS.get(target_of(node))
    return matcher(node) if matcher and node.users else None


def first_steps(layer: Layer) -> tuple[str, ...]:
    """Those that apply its own scales."""
    return tuple(step for step in _STEPS.values() if step in layer.inputs)


def as_stored(layer: Layer, name: str, node: Node, builder: Builder) -> Node:
    """An input other than a and b. A single scale stays one, which the call broadcasts."""
    value = value_of(node)
    if name == "offsets":
        return node if same(value.stride(0), 1) else builder.packed_copy(node)
    if name in _STEPS.values():
        is_for_groups = name == "scale" and "offsets" in layer.inputs
        return node if is_for_groups else builder.reshape(node, [value.numel()])
    if layer.node.target is not aten._scaled_mm_v2.default:
        return node if name == "a_scale" else builder.permute(node, [1, 0])
    if layer.keys[name.replace("scale", "block")] == f"1x{BLOCK}":
        return node
    # Its scales for square blocks have k first, padded to a multiple of 4.
    k_blocks = _blocks(value_of(layer.inputs["a"]).shape[1])
    if not same_sizes(value.shape[:1], [k_blocks]):
        node = builder.add(aten.slice.Tensor, node, 0, 0, builder.number(k_blocks))
    return builder.permute(node, [1, 0])
