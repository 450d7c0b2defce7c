"""Makes one group norm of those that a model runs on chunks of its images, to save memory in eager mode."""

import operator

from torch.fx import Graph, Node

from . import policy
from .builder import Builder
from .layouts import laid_like
from .nodes import SPLITS, arguments_of, aten, input_of, only_reader, region_of, target_of, value_of


def _chunk_behind(part: Node, index: int) -> tuple[Node, Node] | None:
    """The norm and the split, if the part is the norm of that chunk."""
    if target_of(part) is not operator.getitem or part.args[1] != 0 or not only_reader(part):
        return None
    norm = input_of(part)
    if norm.target is not aten.native_group_norm.default or only_reader(norm) is not part:
        return None
    chunk = input_of(norm)
    chunk = input_of(chunk) if target_of(chunk) is aten.clone.default else chunk
    if target_of(chunk) is not operator.getitem or chunk.args[1] != index or input_of(chunk).target not in SPLITS:
        return None
    return norm, input_of(chunk)


def merge_norms(graph: Graph, any_device: bool) -> None:
    for cat in graph.find_nodes(op="call_function", target=aten.cat.default):
        parts, axis = arguments_of(cat).values()
        found = [chunk for index, part in enumerate(parts) if (chunk := _chunk_behind(part, index))]
        if axis != 0 or len(found) != len(parts) or not policy.takes_device(value_of(cat).device, any_device):
            continue
        settings = {(split, *norm.args[1:3], *norm.args[6:]) for norm, split in found}
        norm, split = found[0]
        if len(settings) > 1 or arguments_of(split)["dim"] != 0 or len(value_of(split)) != len(parts):
            continue
        if region_of(split) != region_of(cat):
            continue
        builder = Builder(graph)
        with builder.before(cat, like=norm):
            x, images = builder.packed_copy(input_of(split)), builder.number(value_of(cat).shape[0])
            whole = builder.item(builder.add(norm.target, x, *norm.args[1:3], images, *norm.args[4:]), 0)
            cat.replace_all_uses_with(laid_like(whole, value_of(cat), builder))
