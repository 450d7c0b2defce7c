"""Pooling's gradient runs on warpsmith's kernels, from the functions and from the back end."""

import pytest
import torch
import torch.nn.functional as F
from conftest import exact, same
from rewriting import plain_operators, without_inductor

import warpsmith


@pytest.mark.parametrize(
    ("shape", "dtype", "window"),
    [
        ((3, 9), torch.float32, (3, 2, 1)),
        ((2, 8, 7, 8), torch.bfloat16, (3, 2, 1, 1, True)),
        ((1, 2, 4, 5, 6), torch.float16, (2, 1, 0, 2)),
    ],
)
def test_ties_and_nan_go_where_pytorch_sends_them(integers, shape, dtype, window):
    x = integers(*shape, dtype=dtype)
    x = x.masked_fill(x == -3, torch.nan).movedim(1, -1).contiguous().movedim(-1, 1).requires_grad_()
    (twin,) = exact(x)
    with warpsmith.record() as problems:
        y = warpsmith.max_pool(x, *window)
        grad = integers(*y.shape, dtype=dtype)
        (got,) = torch.autograd.grad(y, x, grad)
    expected = getattr(F, f"max_pool{max(len(shape) - 2, 1)}d")(twin, *window)
    same(got, *torch.autograd.grad(expected, twin, *exact(grad)))
    assert "kind=dgrad" in str(problems[-1])
    assert got.stride() == x.stride()


def test_an_average_with_a_divisor_and_a_wider_result(integers):
    x = integers(2, 3, 6, 7, dtype=torch.float16, grad=True)
    (twin,) = exact(x)
    y = warpsmith.avg_pool(x, 3, 2, 1, True, divisor_override=4, alpha=2**-10, out_dtype=torch.float32)
    (got,) = torch.autograd.grad(y, x, torch.full_like(y, 2**20))  # which f16 holds only once it is scaled
    same(got, *torch.autograd.grad(2**10 * F.avg_pool2d(twin, 3, 2, 1, True, divisor_override=4).sum(), twin))


def trained(function, shape):
    """The problems of a compiled step, and the types of what its forward pass keeps."""
    torch._dynamo.reset()
    x, kept = torch.randn(shape, requires_grad=True), []

    def keep(tensor):
        kept.append(tensor.dtype)
        return tensor

    with plain_operators() as problems:
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            y = torch.compile(function, backend=without_inductor)(x)
        got = torch.autograd.grad(y.sin().sum(), x)
    torch.testing.assert_close(got, torch.autograd.grad(function(x).sin().sum(), x))
    return problems, kept


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: F.max_pool1d(x, 3, 2, dilation=2), (2, 4, 11)),
        (lambda x: F.max_pool2d(x, 3, 2, 1), (2, 4, 7, 8)),
        (lambda x: F.max_pool3d(x, 2, ceil_mode=True), (2, 4, 3, 4, 5)),
        (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), (2, 4, 6, 8)),
        (lambda x: F.avg_pool3d(x, 2, divisor_override=3), (2, 4, 3, 4, 5)),
    ],
)
def test_the_back_end_trains_a_pooling_and_keeps_no_indices(function, shape):
    problems, kept = trained(function, shape)
    assert ["kind=dgrad" in problem for problem in problems] == [False, True]
    assert kept == ([torch.float32] if "maxpool" in problems[0] else [])


def test_the_back_end_adds_another_branchs_gradient_in_the_epilogue():
    problems, _ = trained(lambda x: F.max_pool2d(x, 3, 1, 1) + x, (2, 4, 5, 6))
    assert "epilogue=residual" in problems[-1]


def test_the_back_end_leaves_a_pooling_whose_indices_the_model_reads():
    problems, _ = trained(lambda x: torch.mul(*F.max_pool2d(x, 2, return_indices=True)), (2, 4, 4, 6))
    assert not problems


def test_the_back_end_takes_an_averages_gradient_without_a_batch_axis():
    (problem,), _ = trained(lambda x: F.avg_pool1d(x, 3, 2, ceil_mode=True), (2, 6))
    assert "kind=dgrad" in problem
