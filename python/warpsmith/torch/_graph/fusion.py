"""A layer with the work around it that one call does."""

import dataclasses
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.fx import Node

from .broadcasts import Operand
from .layers import Layer
from .nodes import Shape, value_of


class Formula(NamedTuple):
    """An operator on vectors and numbers, to be worked out in f32 or wider."""

    operator: Any
    arguments: tuple[Any, ...]


Vector: TypeAlias = Operand | Formula


def nodes_in(vector: object) -> list[Node]:
    if isinstance(vector, Formula):
        return [node for argument in vector.arguments for node in nodes_in(argument)]
    return [vector.node] if isinstance(vector, Operand) else []


@dataclasses.dataclass(frozen=True)
class Fusion:
    layer: Layer
    shape: Shape
    """Of the result. A product's rows may have been cut into a batch, for an operand that varies by sample."""
    nodes: tuple[Node, ...]
    """That it replaces, from the layer's own."""
    permutes: tuple[Node, ...] = ()
    """Those of them that reorder the result's axes."""
    steps: tuple[str, ...] = ()
    vectors: dict[str, Vector] = dataclasses.field(default_factory=dict)
    """By operand, as are the tensors."""
    tensors: dict[str, Operand] = dataclasses.field(default_factory=dict)
    kept: tuple[Node, ...] = ()
    """Its nodes that the backward pass reads. Each has a step `copy`, but a last that the result stands for."""

    @property
    def last(self) -> Node:
        return self.nodes[-1]

    @property
    def dtype(self) -> torch.dtype:
        return value_of(self.last).dtype  # type: ignore[no-any-return]

    @property
    def channel_axis(self) -> int:
        return len(self.shape) - 1 if self.layer.is_product else self.layer.channel_axis

    def but(self, **changes: Any) -> "Fusion":
        return dataclasses.replace(self, **changes)
