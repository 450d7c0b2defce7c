"""Registers each operator with its kernels: to run, and for fake tensors, derivatives, autocast and vmap."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from .. import _dispatch
from .._operations import Product
from .._shapes import dense_strides
from . import autocast, operators
from .batching import batched
from .derivatives import differentiable
from .operators import Call

_library = torch.library.Library("warpsmith", "FRAGMENT")


def _run(call: Call) -> Tensor:
    tensors = call.tensors
    return _dispatch.run(call.operation, list(tensors), list(tensors.values()), call.settings)  # type: ignore[no-any-return]


def _fake(call: Call) -> Tensor:
    shape = call.result_shape()
    strides = dense_strides(shape, call.operation.channel_axis(shape) if call.settings.channels_last else None)
    return call.tensors["first"].new_empty_strided(shape, strides, dtype=call.result_dtype())


def _autocast(call: Call) -> Tensor:
    if not isinstance(call.operation, Product):  # whose types are chosen with care, as for PyTorch's own
        call = Call(call.operation, *autocast.autocast(call.tensors, call.settings))
    with autocast.without_autocast():
        return operators.apply(call)


def _define(name: str) -> None:
    def kernel(function: Callable[[Call], Tensor]) -> Callable[..., Tensor]:
        return lambda *arguments: function(operators.unpack(name, arguments))

    def under_vmap(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Tensor, int]:
        names = operators.completed(name, arguments)[-1]
        by_role = operators.by_role(operators.completed(name, axes), names)
        batch_axes = {role: axis for role, axis in by_role.items() if axis is not None}
        return batched(operators.unpack(name, arguments), batch_axes, info.batch_size), 0

    _library.define(operators.schema(name), tags=(torch.Tag.pt2_compliant_tag,))
    kernels = {"CompositeExplicitAutograd": _run, "Autograd": differentiable, **dict.fromkeys(autocast.KEYS, _autocast)}
    for key, function in kernels.items():
        _library.impl(name, _disable_dynamo(kernel(function)), key)
    torch.library.register_fake(f"warpsmith::{name}", kernel(_fake), lib=_library)
    torch.library.register_vmap(f"warpsmith::{name}", under_vmap, lib=_library)


for _name in operators.KINDS:
    _define(_name)
