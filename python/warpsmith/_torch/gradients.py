"""The gradient of each operation's inputs, by role, made of calls that have gradients themselves.

`run(operation, first, second, channels_last)` multiplies.
"""

import math
from collections.abc import Callable, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from .._dispatch import Settings
from .._operations import Conv, ConvTranspose, Gradient, Matmul, Norm, Operation, Pool, PoolGradient, Product
from .._shapes import is_channels_last
from .operators import Call, apply


def matmul_gradients(
    linear: bool, a: Tensor, b: Tensor, grad: Tensor, run: Callable[..., Tensor], needs: Mapping[str, bool]
) -> dict[str, Tensor]:
    right = b.t() if linear else b
    if right.ndim == 1:
        right, grad = right[:, None], grad[..., None]
    left, grad = (a[None], grad.unsqueeze(-2)) if a.ndim == 1 else (a, grad)
    gradients = {}
    if needs["first"]:
        gradients["first"] = run(Matmul(False), grad, right.mT).sum_to_size(left.shape).reshape(a.shape)
    if needs["second"]:
        if right.ndim == 2:  # one long sum, rather than a product for each batch
            left, grad = (t.reshape(math.prod(t.shape[:-1]), t.shape[-1]) for t in (left, grad))
        product = (
            run(Matmul(False), grad.mT, left) if linear else run(Matmul(False), left.mT, grad).sum_to_size(right.shape)
        )
        gradients["second"] = product.reshape(b.shape)
    return gradients


def grouped_gradients(
    product: Product,
    a: Tensor,
    b: Tensor,
    offsets: Tensor,
    grad: Tensor,
    run: Callable[..., Tensor],
    needs: Mapping[str, bool],
) -> dict[str, Tensor]:
    def by_rows(left: Tensor, right: Tensor) -> Tensor:
        """The product writes no row past the last group, where the gradient is 0."""
        in_group = torch.arange(left.shape[0], device=left.device)[:, None] < offsets.amax()
        return torch.where(in_group, run(product, left, right), 0)

    gradients = {}
    if needs["first"]:
        gradients["first"] = by_rows(grad, b.mT) if b.ndim == 3 else by_rows(b, grad.mT).mT
    if needs["second"] and b.ndim == 2:
        gradients["second"] = by_rows(a.mT, grad)
    elif needs["second"]:
        is_weight = b.stride(1) == 1  # stored as [groups, n, k], as its gradient then is
        gradients["second"] = run(product, grad.mT, a).mT if is_weight else run(product, a.mT, grad)
    return gradients


def conv_gradients(
    operation: Conv | ConvTranspose | Gradient,
    first: Tensor,
    second: Tensor,
    grad: Tensor,
    run: Callable[..., Tensor],
    needs: Mapping[str, bool],
) -> dict[str, Tensor]:
    """Each of a convolution's x, w and y comes from the other two, with the result's gradient in its place."""
    if isinstance(operation, Conv):
        names, g = "xwy", operation.geometry(tuple(second.shape[2:]))
    elif isinstance(operation, ConvTranspose):
        names, g = "ywx", operation.geometry()
    else:
        names, g = "xyw" if operation.of_weight else "ywx", operation.geometry
    batched = (first, second, grad) if first.ndim == second.ndim else (first[None], second, grad[None])
    tensors = dict(zip(names, batched, strict=True))
    x, w, y = tensors["x"], tensors["w"], tensors["y"]
    padding = tuple(zip(g.before, g.after, strict=True))
    sources = {
        "x": (Gradient(False, tuple(x.shape), g), y, w),
        "w": (Gradient(True, tuple(w.shape), g), x, y),
        "y": (Conv(g.stride, padding, g.dilation, g.groups, 1, len(g.stride)), x, w),
    }
    gradients = {}
    for role, name, given in (("first", names[0], first), ("second", names[1], second)):
        if needs[role]:
            last = is_channels_last(tensors[name].shape, tensors[name].stride(), 1)
            gradients[role] = run(*sources[name], last).reshape(given.shape)
    return gradients


def bias_gradient(operation: Operation, second: Tensor | None, grad: Tensor, dtype: torch.dtype) -> Tensor:
    channels = operation.channel_axis(tuple(grad.shape))
    is_vector = second is not None and second.ndim == 1
    by_channel = grad[..., None] if is_vector else grad.movedim(-1 if channels is None else channels, -1)
    return by_channel[None].sum(tuple(range(by_channel.ndim)), dtype=dtype)


def norm_gradient(norm: Norm, x: Tensor, grad: Tensor, settings: Settings) -> Tensor:
    dtype = torch.promote_types(x.dtype, grad.dtype)
    return apply(Call(norm._replace(is_gradient=True), {"first": grad.to(dtype), "second": x.to(dtype)}, settings))


def through_norm(norm: Norm, x: Tensor, change: Tensor) -> Tensor:
    """The Jacobian times `change`, by PyTorch's operations, which have derivatives. It serves both modes."""
    shape, dtype = x.shape, torch.promote_types(x.dtype, torch.float32)
    x, change = x.to(dtype), change.to(dtype)
    if norm.kind == "group":
        x, change = (t.reshape(shape[0], norm.groups, math.prod(shape[1:]) // norm.groups) for t in (x, change))
    axes = [0, *range(2, x.ndim)] if norm.kind == "batch" else [-1]
    if norm.kind == "l2":
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        factor = 1 / length.clamp(min=norm.eps)
        along = (x * factor * change).sum(-1, keepdim=True) * (length >= norm.eps)
    else:
        if norm.kind != "rms":
            x, change = x - x.mean(axes, keepdim=True), change - change.mean(axes, keepdim=True)
        factor = torch.rsqrt(x.square().mean(axes, keepdim=True) + norm.eps)
        along = (x * factor * change).mean(axes, keepdim=True)
    return torch.reshape(factor * (change - x * factor * along), shape)


def at_maxima(pool: Pool, x: Tensor, values: Tensor) -> Tensor:
    """The values that lie where x has each window's maximum."""
    _, places = getattr(F, f"max_pool{pool.axes}d")(x.detach(), *pool.windows(), pool.ceil_mode, return_indices=True)
    images = values.reshape(*x.shape[: -pool.axes], math.prod(x.shape[-pool.axes :]))
    return images.gather(-1, places.flatten(-pool.axes)).reshape(places.shape)


def pool_gradient(pool: Pool, x: Tensor, grad: Tensor, settings: Settings) -> Tensor:
    if x.ndim == pool.axes + 1:
        return pool_gradient(pool, x[None], grad[None], settings)[0]
    # The wider type, since a gradient may fit x's only once it is scaled.
    dtype = torch.promote_types(x.dtype, grad.dtype)
    tensors = {"first": grad.to(dtype), "second": x.detach().to(dtype)} if pool.maximum else {"first": grad.to(dtype)}
    settings = settings._replace(channels_last=is_channels_last(x.shape, x.stride(), 1))
    return apply(Call(PoolGradient(tuple(x.shape), pool), tensors, settings))


def pooled_again(pool: Pool, x: Tensor | None, change: Tensor, settings: Settings) -> Tensor:
    """The gradient of a `PoolGradient`, which is linear, and so has the pooling of `change` as its transpose."""
    if x is None:
        return apply(Call(pool, {"first": change}, settings))
    return at_maxima(pool, x, change) * settings.epilogue.alpha
