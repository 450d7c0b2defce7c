"""Spells attention whose heads are too wide for flash kernels as two products around a softmax."""

import math

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from . import decompositions, policy
from .builder import Builder
from .layouts import laid_like
from .nodes import arguments_of, aten, bytes_of, readers_of, value_of

_OPERATORS = (
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
)
_WIDEST_FLASH_HEAD = 256
LEAST_TOKENS = 512
"""Of the keys, and of the queries that a chunk has over all its heads. Fewer would leave most of the GPU idle."""
LEAST_ROOM = 64 << 20
_MOST_ROOM = 1 << 30
_MOST_CHUNKS = 64
_TILE_ROWS = 128


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float, rows: int) -> Tensor:
    """As a flash kernel rounds: scores stay in f32, and the weights are divided by their sum last."""
    q, k, v = (tensor.flatten(0, 1) for tensor in (query, key, value))
    chunks = []
    for start in range(0, q.shape[1], rows):
        scores = aten.bmm.dtype(q[:, start : start + rows], k.mT, torch.float32) * scale
        if bias is not None:
            part = bias.expand(*query.shape[:3], k.shape[1])[:, :, start : start + rows]
            scores = (scores.unflatten(0, query.shape[:2]) + part).flatten(0, 1)
        # A query whose keys are all masked gives zeros. The weights of any other add up to at least 1.
        weights = (scores - scores.amax(-1, True).clamp_min(torch.finfo(torch.float32).min)).exp()
        share = weights.sum(-1, True).clamp_min(1).reciprocal()
        chunks.append((aten.bmm.dtype(weights.to(v.dtype), v, torch.float32) * share).to(v.dtype))
    return torch.unflatten(torch.cat(chunks, 1), 0, query.shape[:2])


def _rows_in_chunk(query: Tensor, key: Tensor, room: int) -> int | None:
    """None if chunks that fit would be too small to gain."""
    heads, queries, keys = math.prod(query.shape[:2]), query.shape[2], key.shape[2]
    if min(keys, heads * queries) < LEAST_TOKENS:
        return None
    tiles = room // (heads * keys * (4 + query.element_size()) * _TILE_ROWS)
    if heads * tiles * _TILE_ROWS < LEAST_TOKENS:
        return None
    chunks = math.ceil(queries / (tiles * _TILE_ROWS))
    return math.ceil(queries / (chunks * _TILE_ROWS)) * _TILE_ROWS if chunks <= _MOST_CHUNKS else None


def _open(call: Node, room: int) -> None:
    arguments, results = arguments_of(call), readers_of(call)
    inputs = [arguments[name] for name in ("query", "key", "value")]
    bias = arguments.get("attn_bias", arguments.get("attn_mask"))
    query, key, value = map(value_of, inputs)
    if query.dtype not in (torch.float16, torch.bfloat16) or has_free_symbols([query, key, value]):
        return
    if min(query.shape[3], value.shape[3]) <= _WIDEST_FLASH_HEAD or query.shape[:2] != key.shape[:2]:
        return
    if arguments["dropout_p"] != 0 or arguments["is_causal"] or [result.args[1] for result in results] != [0]:
        return
    scale = query.shape[3] ** -0.5 if arguments["scale"] is None else arguments["scale"]
    if isinstance(scale, Node) or not (rows := _rows_in_chunk(query, key, room)):
        return
    builder = Builder(call.graph)
    with builder.before(call):
        result = builder.trace(_attend, (*inputs, bias, scale, rows), {}, decompositions.before_matching())
        results[0].replace_all_uses_with(laid_like(result, value_of(results[0]), builder))
    for node in (*call.users, call):  # which counts as random, and so would never be found dead
        call.graph.erase_node(node)


def open_wide_heads(graph: Graph, any_device: bool) -> None:
    """A chunk's scores take no more room than the graph's largest result, so they seldom raise its peak."""
    for call in [node for node in graph.nodes if node.target in _OPERATORS]:
        device = value_of(call)[0].device
        if policy.takes_device(device, any_device) and not policy.needs_tcgen05(device):
            layers = (node for node in graph.nodes if node.target in policy.LAYERS)
            _open(call, min(max([LEAST_ROOM, *(bytes_of(value_of(node)) for node in layers)]), _MOST_ROOM))
