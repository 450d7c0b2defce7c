"""Keeps operators whole until they have been matched. What is left of them is then decomposed as Inductor would."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._inductor.decomposition import select_decomp_table

from .nodes import BORDERS, aten

Table: TypeAlias = dict[Any, Callable[..., Any]]

KEPT = frozenset(
    getattr(aten, name).default
    for names in (
        "mm addmm bmm baddbmm convolution_backward",
        "max_pool2d_with_indices max_pool3d_with_indices",
        "max_pool2d_with_indices_backward max_pool3d_with_indices_backward avg_pool2d_backward avg_pool3d_backward",
        "_native_batch_norm_legit_no_training _native_batch_norm_legit_functional native_group_norm native_layer_norm",
        "gelu silu hardswish hardsigmoid hardtanh leaky_relu elu clamp",
        "native_batch_norm_backward native_group_norm_backward threshold_backward hardtanh_backward",
        "gelu_backward silu_backward hardswish_backward hardsigmoid_backward leaky_relu_backward",
        "_softmax _safe_softmax _softmax_backward_data",
    )
    for name in names.split()
) | {aten._native_batch_norm_legit.no_stats, *BORDERS}


def _attention(
    inputs: tuple[Tensor, Tensor, Tensor],
    heads: int,
    weights: tuple[Tensor, ...],
    mask: Tensor | None,
    mask_type: int | None,
    need_weights: bool,
) -> tuple[Tensor, Tensor | None]:
    weight, bias, out_weight, out_bias = weights
    if inputs[0] is inputs[1] is inputs[2]:
        projected = F.linear(inputs[0], weight, bias).chunk(3, -1)
    else:
        projected = tuple(map(F.linear, inputs, weight.chunk(3), bias.chunk(3)))
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in projected)
    if mask is not None:
        mask = mask.to(torch.bool)[:, None, None] if mask_type == 1 and mask.ndim == 2 else mask.to(torch.bool)
    if need_weights:
        scores = (q / math.sqrt(q.shape[-1])) @ k.mT
        shares = (scores if mask is None else scores.masked_fill(mask, -math.inf)).softmax(-1)
        mixed = shares @ v
    else:
        shares, mixed = None, F.scaled_dot_product_attention(q, k, v, None if mask is None else ~mask)
    return F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), shares


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    weights = weight, bias, out_weight, out_bias
    result, shares = _attention((query, key, value), heads, weights, mask, mask_type, need_weights)
    if shares is None or not need_weights:
        return result, query.new_empty(0)
    return result, shares.mean(1) if average else shares


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any, mask: Any = None, mask_type: Any = None) -> Tensor:
    weights, (gelu, norm_first, eps), norms, linears = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], *(mask, mask_type)[len(rest) - 15 :])

    def attend(y: Tensor) -> Tensor:
        return _attention((y, y, y), heads, weights, mask, mask_type, False)[0]

    def feed_forward(y: Tensor) -> Tensor:
        hidden = F.linear(y, *linears[:2])
        return F.linear(F.gelu(hidden) if gelu else hidden.relu(), *linears[2:])

    for block, (gain, shift) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(F.layer_norm(x, [width], gain, shift, eps))
        else:
            x = F.layer_norm(x + block(x), [width], gain, shift, eps)
    return x


def _glu(x: Tensor, axis: int = -1) -> Tensor:
    hidden, gate = x.chunk(2, axis)
    return hidden * gate.sigmoid()


def _with_batch_axis(gradient: Any, axes: int, grad: Tensor, x: Tensor, *window: Any) -> Any:
    """So that an average's gradient is taken: Inductor's divides a window that ceil mode cuts short as a whole one."""
    return gradient(grad[None], x[None], *window)[0] if x.ndim == axes + 1 else NotImplemented


class _TracingTable(dict[Any, Callable[..., Any]]):
    def __reduce__(self) -> tuple[Callable[[], Table], tuple[()]]:
        """Inductor pickles it into a cache key, and does not cache if that fails, as it would on the operators."""
        return before_matching, ()


@functools.cache
def _tables(random_falls_back: bool) -> tuple[Table, Table]:
    inductors = select_decomp_table()
    before = _TracingTable({target: function for target, function in inductors.items() if target not in KEPT})
    before[aten.glu.default] = _glu
    # PyTorch's fast paths would hide these modules' linear layers.
    before[aten._native_multi_head_attention.default] = _multi_head_attention
    before[aten._transformer_encoder_layer_fwd.default] = _encoder_layer
    for axes, gradient in ((2, aten.avg_pool2d_backward.default), (3, aten.avg_pool3d_backward.default)):
        before[gradient] = functools.partial(_with_batch_axis, gradient, axes)
    return before, inductors


def before_matching() -> Table:
    """What to trace with."""
    return _tables(torch._inductor.config.fallback_random)[0]


def after_matching() -> Table:
    return _tables(torch._inductor.config.fallback_random)[1]
