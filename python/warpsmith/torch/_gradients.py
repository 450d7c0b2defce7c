"""The gradients of each operation's two main inputs. `run(operation, first, second, channels_last)` multiplies."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .._operations import Conv, ConvTranspose, Gradient, Matmul, Pool


def is_channels_last(tensor: Tensor, axis: int) -> bool:
    return bool(tensor.stride(axis) == 1 and tensor.shape[axis] > 1 and tensor.stride(-1) != 1)


def matmul_gradients(
    linear: bool, a: Tensor, b: Tensor, grad: Tensor, run: Callable[..., Tensor], needs: Sequence[bool]
) -> list[Tensor | None]:
    right = b.t() if linear else b
    if right.ndim == 1:
        right, grad = right[:, None], grad[..., None]
    left, grad = (a[None], grad.unsqueeze(-2)) if a.ndim == 1 else (a, grad)
    gradients: list[Tensor | None] = [None, None]
    if needs[0]:
        gradients[0] = run(Matmul(False), grad, right.mT).sum_to_size(left.shape).reshape(a.shape)
    if needs[1]:
        if right.ndim == 2:  # one long sum, rather than a product for each batch
            left, grad = left.flatten(0, -2), grad.flatten(0, -2)
        product = (
            run(Matmul(False), grad.mT, left) if linear else run(Matmul(False), left.mT, grad).sum_to_size(right.shape)
        )
        gradients[1] = product.reshape(b.shape)
    return gradients


def conv_gradients(
    operation: Conv | ConvTranspose,
    x: Tensor,
    w: Tensor,
    grad: Tensor,
    run: Callable[..., Tensor],
    needs: Sequence[bool],
) -> list[Tensor | None]:
    batch, grad = (x, grad) if x.ndim == w.ndim else (x[None], grad[None])
    last = is_channels_last(batch, 1)
    gradients: list[Tensor | None] = [None, None]
    if isinstance(operation, Conv):
        g = operation.geometry(tuple(w.shape[2:]))
        if needs[0]:
            gradients[0] = run(Gradient(False, tuple(batch.shape), g), grad, w, last).reshape(x.shape)
    else:
        g = operation.geometry()
        if needs[0]:
            # Output padding can leave room for more windows than there were inputs.
            whole = run(Conv(g.stride, g.before, g.dilation, g.groups, 1, operation.axes), grad, w, last)
            gradients[0] = whole[tuple(slice(size) for size in batch.shape)].reshape(x.shape)
        batch, grad = grad, batch
    if needs[1]:
        gradients[1] = run(Gradient(True, tuple(w.shape), g), batch, grad, is_channels_last(w, 1))
    return gradients


def pool_gradient(pool: Pool, x: Tensor, grad: Tensor) -> Tensor:
    """PyTorch's own."""
    window, stride, padding, dilation = pool.windows()
    rest: tuple[object, ...]
    if pool.maximum:
        function, rest = getattr(F, f"max_pool{pool.axes}d"), (dilation, pool.ceil_mode)
    else:
        function, rest = (
            getattr(F, f"avg_pool{pool.axes}d"),
            (pool.ceil_mode, pool.count_include_pad, pool.divisor_override)[: 1 + min(pool.axes, 2)],
        )
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad(function(x, window, stride, padding, *rest), x, grad)[0]
