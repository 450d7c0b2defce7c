"""Unless a linear layer's input is packed, PyTorch adds its bias apart. This makes it part of the product again."""

import torch
from torch.fx import Graph

from . import layers, policy
from .builder import Builder
from .nodes import VIEWS_TO_A_SHAPE, aten, only_reader, region_of, same_sizes, value_of


def attach(graph: Graph, any_device: bool) -> None:
    for layer in layers.dense_layers(graph):
        product = layer.node
        view = only_reader(product) if product.target is aten.mm.default else None
        add = only_reader(view) if view and view.target in VIEWS_TO_A_SHAPE else None
        if add is None or add.target is not aten.add.Tensor or add.kwargs or add.args[1] is view:
            continue
        bias, result = value_of(add.args[1]), value_of(product)
        if not isinstance(bias, torch.Tensor) or bias.dtype != result.dtype or region_of(add) != region_of(product):
            continue
        is_by_column = same_sizes(bias.shape, result.shape[1:]) and same_sizes(bias.shape, value_of(view).shape[-1:])
        if is_by_column and not policy.refusal(layer, any_device):
            builder = Builder(graph)
            with builder.before(add, like=product):
                biased = builder.add(aten.addmm.default, add.args[1], *product.args)
                add.replace_all_uses_with(builder.reshape(biased, value_of(add).shape))
