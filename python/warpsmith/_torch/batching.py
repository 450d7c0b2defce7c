"""Calls under `vmap`: one call where the new axis can join a batch, and else one for each of its indices."""

import torch
from torch import Tensor

from .._dispatch import EXTENTS
from .._operations import Gradient, Matmul, Norm, PoolGradient, Product
from .operators import Call, apply


def _batched_matmul(call: Call, linear: bool, axes: dict[str, int]) -> Tensor:
    a, b = (
        call.tensors[role].movedim(axes[role], 0) if role in axes else call.tensors[role][None]
        for role in ("first", "second")
    )
    has_rows, has_columns = a.ndim > 2, b.ndim > 2
    a = a if has_rows else a[:, None]
    b = (b.mT if linear else b) if has_columns else b[..., None]
    rank = max(a.ndim, b.ndim)
    a, b = (t[(slice(None), *[None] * (rank - t.ndim))] for t in (a, b))
    result = apply(Call(Matmul(False), call.tensors | {"first": a, "second": b}, call.settings))
    result = result if has_rows else result.squeeze(-2)
    return result if has_columns else result.squeeze(-1)


def _batched_images(call: Call, axis: int, sample: Call) -> Tensor:
    images, operation = call.tensors["first"].movedim(axis, 0), call.operation
    if operation.channel_axis(sample.result_shape()) == 0:  # they have no batch axis yet
        return apply(call._replace(tensors=call.tensors | {"first": images}))
    merged = images.flatten(0, 1)
    if isinstance(operation, Gradient):
        operation = operation._replace(shape=(merged.shape[0], *operation.shape[1:]))
    result = apply(Call(operation, call.tensors | {"first": merged}, call.settings))
    return torch.unflatten(result, 0, images.shape[:2])


def _batched_pool_gradient(call: Call, operation: PoolGradient, axes: dict[str, int], size: int) -> Tensor:
    merged = {
        role: (tensor.movedim(axes[role], 0) if role in axes else tensor.expand(size, *tensor.shape)).flatten(0, 1)
        for role, tensor in call.tensors.items()
    }
    images, *rest = operation.shape
    result = apply(Call(operation._replace(shape=(size * images, *rest)), merged, call.settings))
    return torch.unflatten(result, 0, (size, images))


def _keeps_images_apart(sample: Call) -> bool:
    operation = sample.operation
    if isinstance(operation, Norm):
        return operation.kind != "batch" and not operation.is_gradient and sample.tensors["first"].ndim > 1
    return not (isinstance(operation, Gradient) and operation.of_weight)


def batched(call: Call, axes: dict[str, int], size: int) -> Tensor:
    """`axes` has the new axis of each tensor that has it. In the result it comes first."""
    operation, tensors = call.operation, call.tensors
    if size == 0:
        empty = {role: tensors[role].movedim(axis, 0) for role, axis in axes.items()}
        sample = call._replace(tensors=tensors | {role: t.new_empty(t.shape[1:]) for role, t in empty.items()})
        return tensors["first"].new_empty((0, *sample.result_shape()), dtype=sample.result_dtype())

    def at(index: int) -> Call:
        return call._replace(tensors=tensors | {role: tensors[role].select(axis, index) for role, axis in axes.items()})

    sample = at(0)
    sample.result_shape()  # which refuses shapes that only fit with the new axis
    if isinstance(operation, PoolGradient):
        return _batched_pool_gradient(call, operation, axes, size)
    if not isinstance(operation, Product) and all(EXTENTS.get(role) not in ("rows", "full") for role in tensors):
        if isinstance(operation, Matmul) and axes.keys() <= {"first", "second"}:
            return _batched_matmul(call, operation.linear, axes)
        if axes.keys() == {"first"} and _keeps_images_apart(sample):
            return _batched_images(call, axes["first"], sample)
    return torch.stack([apply(at(index)) for index in range(size)])
