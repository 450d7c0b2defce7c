"""The operators' autograd kernel: reverse and forward mode, to any order.

It does what the kernels of PyTorch's own operators do, which is to handle one level of `torch.func`'s transforms and
pass the call down. `torch.library.register_autograd` has neither that nor a forward mode.
"""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from .. import _devices
from .._dispatch import Settings
from .._operations import Matmul, Norm, Operation, Pool, PoolGradient, Product
from . import gradients
from .autocast import without_autocast
from .operators import Call, apply
from .unfused import aligned, is_bare, unfused


def _below(call: Call) -> Tensor:
    with torch._C._AutoDispatchBelowAutograd():
        return apply(call)


def _widened(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """An 8-bit input's derivatives are worked out in a type that can hold them."""
    return tensor.to(torch.bfloat16 if dtype.itemsize == 1 else dtype)


def _require_derivatives(roles: Iterable[str], first: Tensor, second: Tensor) -> None:
    if set(roles) != {"first", "second", "offsets"} or first.dtype != second.dtype:
        raise NotImplementedError(
            "a quantised product has no derivatives, nor has a grouped one with a bias or another operand. "
            "Use torch.no_grad(), or apply those steps to the result of grouped_matmul."
        )


class _Recorded(torch.autograd.Function):
    """Takes a bare call, the same without its tangents, whether forward mode is on, and the latter's tensors."""

    @staticmethod
    def forward(ctx: Any, call: Call, primal: Call, forward_mode: bool, *tensors: Tensor) -> Tensor:
        operation, given, settings = call
        # The gradient may be taken after `emulate` has ended.
        device = settings.device or (None if given["first"].is_cuda else _devices.default)
        ctx.operation, ctx.roles = operation, list(given)
        ctx.settings = Settings(
            settings.epilogue._replace(steps=""), max_workspace=settings.max_workspace, device=device
        )
        ctx.bias_dtype = given["bias"].dtype if "bias" in given else None
        # With their tangents, which the gradient's own tangent needs.
        ctx.save_for_backward(given["first"], given.get("second"), given.get("offsets"))
        # A Function turns both modes off, but the transforms below this one need them.
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(forward_mode):
            return _below(primal)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        operation, (first, second, offsets) = ctx.operation, ctx.saved_tensors
        needs = dict(zip(ctx.roles, ctx.needs_input_grad[3:], strict=True))

        def run(operation: Operation, a: Tensor, b: Tensor, channels_last: bool = False) -> Tensor:
            tensors = {"first": _widened(a, first.dtype), "second": _widened(b, first.dtype)}
            tensors |= {} if offsets is None else {"offsets": offsets}
            return apply(Call(operation, tensors, ctx.settings._replace(channels_last=channels_last)))

        found: dict[str, Tensor] = {}
        with without_autocast():
            if isinstance(operation, Pool):
                x, change = _widened(first, first.dtype), _widened(grad, grad.dtype)
                found["first"] = gradients.pool_gradient(operation, x, change, ctx.settings)
            elif isinstance(operation, PoolGradient):
                found["first"] = gradients.pooled_again(operation.pool, second, grad, ctx.settings)
            elif isinstance(operation, Norm):
                found["first"] = gradients.norm_gradient(operation, first, _widened(grad, grad.dtype), ctx.settings)
            elif isinstance(operation, Product):
                _require_derivatives(ctx.roles, first, second)
                found = gradients.grouped_gradients(operation, first, second, offsets, grad, run, needs)
            elif isinstance(operation, Matmul):
                found = gradients.matmul_gradients(operation.linear, first, second, grad, run, needs)
            else:
                found = gradients.conv_gradients(operation, first, second, grad, run, needs)
            if needs.get("bias"):
                found["bias"] = gradients.bias_gradient(operation, second, grad, ctx.bias_dtype)
        return None, None, None, *(found.get(role) for role in ctx.roles)


def _tangent(primal: Call, tangents: dict[str, Tensor], value: Tensor) -> Tensor:
    operation, tensors, settings = primal
    dtype = tensors["first"].dtype
    inputs: dict[str, Tensor] = {
        role: _widened(tensors[role], dtype) for role in ("first", "second") if role in tensors
    }
    moved = {role: _widened(tangents[role], dtype) for role in inputs if role in tangents}
    if isinstance(operation, Product):
        _require_derivatives(tensors, tensors["first"], tensors["second"])
        inputs["offsets"] = tensors["offsets"]
    if isinstance(operation, Pool) and operation.maximum:
        picked = gradients.at_maxima(operation, inputs["first"], moved["first"])
        return (picked * settings.epilogue.alpha).to(value.dtype)
    if isinstance(operation, Norm):
        terms = [
            gradients.through_norm(operation, inputs["first"], t) * settings.epilogue.alpha for t in moved.values()
        ]
    else:
        # The rest are linear in each input. The pin may not serve the tangents' layouts.
        linear = primal._replace(settings=settings._replace(kernel=""))
        terms = [apply(linear.with_steps("", inputs | {role: tangent})) for role, tangent in moved.items()]
    if "bias" in tangents:
        terms.append(aligned(primal, "bias", tangents["bias"]).expand(value.shape))
    return functools.reduce(torch.add, terms).to(value.dtype)


def differentiable(call: Call) -> Tensor:
    forward_mode = torch._C._is_fwd_grad_enabled()
    primals, tangents = dict(call.tensors), {}
    for role, tensor in call.tensors.items():
        # Compiled code enters a level without telling `forward_ad`, so each tensor is asked.
        if forward_mode and tensor.is_floating_point() and not tensor.is_inference():
            dual = forward_ad.unpack_dual(tensor, level=0)
            if dual.tangent is not None:
                primals[role], tangents[role] = dual
    records = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in call.tensors.values())
    if not (records or tangents) or not call.result_dtype().is_floating_point:
        return _below(call)
    if isinstance(call.operation, Norm) and call.operation.is_gradient:
        slope = gradients.through_norm(call.operation, call.tensors["second"], call.tensors["first"])
        return (slope * call.settings.epilogue.alpha).to(call.result_dtype())
    # A product with operands that have no derivatives stays whole, and says so only if one is asked for.
    stays_whole = isinstance(call.operation, Product) and call.tensors.keys() != {"first", "second", "offsets"}
    if not (is_bare(call) or stays_whole):
        return unfused(call)

    primal = call._replace(tensors=primals)
    if records:
        with enable_single_level_autograd_function():
            value: Tensor = super(torch.autograd.Function, _Recorded).apply(  # type: ignore[no-untyped-call]
                call, primal, forward_mode, *primals.values()
            )
    else:
        value = _below(primal)
    return forward_ad.make_dual(value, _tangent(primal, tangents, value), level=0) if tangents else value
