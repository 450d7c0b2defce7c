"""What is left to PyTorch, and why. The speeds behind it are in docs/performance.md."""

import math
import re
from collections.abc import Container

import torch
from torch.fx import Node

from ... import _devices
from ..._core import InputError, Problem
from .._launch import TYPE_NAMES
from .._support import FLOATS, is_emulated
from .fusion import Fusion
from .layers import IMAGE_NORMS, Layer
from .nodes import (
    BORDERS,
    aten,
    bytes_of,
    convolutions_after,
    hint,
    input_of,
    is_backward,
    is_pointwise,
    is_view,
    readers_of,
    readers_past_arrangements,
    same,
    value_of,
)

# A B200's memory, and the 30% of its tensor cores' rate that mma.sync is reported to reach.
_B200_BYTES_PER_US, _B200_FLOPS_PER_US = 7.7e6, 0.3 * 2.25e9
_LAUNCH_US = 3
ATTENTION = "it is part of attention, which Inductor can fuse whole"
_SOFTMAX = (aten._softmax.default, aten._safe_softmax.default, aten._softmax_backward_data.default)
LAYERS = (aten.convolution.default, aten.mm.default, aten.addmm.default, aten.bmm.default)


def needs_tcgen05(device: torch.device) -> bool:
    """Whether most of the GPU's tensor cores are out of reach of warpsmith's kernels."""
    if device.type == "cuda" and torch.cuda.is_available():
        return torch.cuda.get_device_capability(device)[0] in (10, 11)
    return re.search(r":(g?b[1-3]00|sm_1[01]\d)", str(_devices.default)) is not None


def takes_device(device: torch.device, any_device: bool) -> bool:
    return any_device or device.type == "cuda" or (device.type == "cpu" and is_emulated())


def _nears_softmax(node: Node, forwards: bool, reach: int = 10) -> bool:
    for other in readers_of(node) if forwards else node.all_input_nodes:
        passes = reach > 0 and (is_view(other) or is_pointwise(other))
        if other.target in _SOFTMAX or (passes and _nears_softmax(other, forwards, reach - 1)):
            return True
    return False


def is_attention(layer: Layer) -> bool:
    batched = layer.is_product and not layer.is_scaled_or_grouped and value_of(layer.node).ndim == 3
    return batched and (_nears_softmax(layer.node, True) or _nears_softmax(layer.node, False))


def _past_limits(layer: Layer) -> str:
    keys = layer.keys
    if layer.is_product:
        *batch, m, n = value_of(layer.node).shape
        keys = {"m": m, "n": n, "k": value_of(layer.inputs["a"]).shape[-1], "batch": math.prod(batch)}
        keys |= {"batch": 1, **layer.keys} if layer.is_scaled_or_grouped else {}
    words = (f"{key}={value if isinstance(value, str) else hint(value)}" for key, value in keys.items())
    try:
        Problem(f"{layer.operation} {TYPE_NAMES[layer.dtype]} {' '.join(words)}")
    except InputError as error:
        return str(error)
    return ""


def _slower(layer: Layer) -> str:
    result, keys = value_of(layer.node), layer.keys
    moved = bytes_of([result, *map(value_of, layer.inputs.values())])
    dense = layer.is_product or (layer.operation == "conv" and hint(keys["groups"]) != hint(keys["c"]))
    if dense and layer.dtype != torch.float64 and needs_tcgen05(result.device):
        multiplying_us = layer.flops * layer.dtype.itemsize / 2 / _B200_FLOPS_PER_US
        if multiplying_us > max(moved / _B200_BYTES_PER_US, _LAUNCH_US):
            return "on this GPU, PyTorch's large products use tensor core instructions that warpsmith's do not"
    return ""


def gains_from_norm(fusion: Fusion, claimed: Container[Node]) -> bool:
    """Away from a layer, Inductor may fuse a norm with more of its neighbours than the epilogue can."""
    layer = fusion.layer
    x = layer.inputs["x"]
    while is_view(x):
        x = input_of(x)
    feeds_layer = any(reader.target in LAYERS for reader in readers_past_arrangements(fusion.last))
    if layer.operation in IMAGE_NORMS:
        return x in claimed or feeds_layer
    if x in claimed and feeds_layer:  # there are no such neighbours, and ours starts while the layer before it ends
        return True
    if not any(convolutions_after(fusion.last)):
        return False
    # Inductor's layer norm is one pass too, unless its result must then be joined or padded.
    return layer.operation != "layernorm" or _is_joined(fusion.last)


def runs_in_phases(layer: Layer) -> bool:
    """Such a layer leaves the work that follows to any other that can take it, in whose one launch it costs less."""
    is_strided = set(str(layer.keys.get("stride", "1")).split("x")) != {"1"}
    return layer.operation == "conv" and layer.is_gradient and is_strided and is_backward(layer.node)


def _is_joined(node: Node) -> bool:
    joins = (aten.cat.default, *BORDERS)
    return any(reader.target in joins or (is_view(reader) and _is_joined(reader)) for reader in readers_of(node))


def refusal(layer: Layer, any_device: bool) -> str:
    """Why the layer is left to PyTorch; nothing if it is taken."""
    result = value_of(layer.node)
    tensors = [value_of(node) for node in (*layer.inputs.values(), layer.gain, layer.addend) if node is not None]
    if not takes_device(result.device, any_device):
        return f"its tensors are on {result.device}"
    if layer.refusal:
        return layer.refusal
    if layer.dtype not in FLOATS and layer.node.target is not aten._int_mm.default and "b_type" not in layer.keys:
        return f"its type is {layer.dtype}"
    cast_later = layer.inputs["x"] if layer.absorbed else None
    typed = [node for node in (*layer.inputs.values(), layer.addend) if node not in (None, cast_later)]
    # A norm's vectors may be wider than its input, but f64 is never mixed with another type.
    types = {value_of(node).dtype for node in typed} | {layer.dtype}
    if layer.is_norm:
        types = {t.dtype == torch.float64 if t.dtype in FLOATS else t.dtype for t in (result, *tensors)}
    if (len(types) > 1 and not layer.is_scaled_or_grouped) or any(t.device != result.device for t in tensors):
        return "its tensors differ in type or device"
    if any(t.layout != torch.strided or t.is_neg() for t in tensors):
        return "a tensor is not stored plainly"
    if any(same(tensor.numel(), 0) for tensor in (result, *tensors)):
        return "a tensor is empty"
    if is_attention(layer):
        return ATTENTION
    return _past_limits(layer) or _slower(layer)
