"""The norms, and their derivatives, against PyTorch's."""

import pytest
import torch
import torch.nn.functional as F

import warpsmith

# Both 6 channels second and 6 last.
SHAPE = (3, 6, 2, 6)
NORMS = {
    "group": (lambda x, w, b: warpsmith.group_norm(x, 2, w, b, 0.1), lambda x, w, b: F.group_norm(x, 2, w, b, 0.1)),
    "batch": (
        lambda x, w, b: warpsmith.batch_norm(x, weight=w, bias=b),
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
    ),
    "layer": (lambda x, w, b: warpsmith.layer_norm(x, 6, None, b), lambda x, w, b: F.layer_norm(x, (6,), None, b)),
    "rms": (
        lambda x, w, b: warpsmith.rms_norm(x, (6,), w, alpha=2, residual=b),
        lambda x, w, b: 2 * F.rms_norm(x, (6,), w) + b,
    ),
}


@pytest.mark.parametrize("name", NORMS)
def test_values_and_derivatives(device, name):
    ours, theirs = NORMS[name]
    inputs = tuple(torch.randn(shape, dtype=torch.float64, device=device) for shape in (SHAPE, 6, 6))
    changes = tuple(torch.randn_like(tensor) for tensor in inputs)
    torch.testing.assert_close(ours(*inputs), theirs(*inputs))
    torch.testing.assert_close(torch.func.jvp(ours, inputs, changes), torch.func.jvp(theirs, inputs, changes))
    torch.testing.assert_close(*(torch.func.vjp(f, *inputs)[1](changes[0]) for f in (ours, theirs)))


def test_a_gradient_runs_on_the_kernels_and_has_a_gradient_itself(device):
    x = torch.randn(SHAPE, dtype=torch.float64, device=device, requires_grad=True)
    change = torch.randn_like(x)
    ours, theirs = warpsmith.group_norm(x, 2, None, None, 0.1), F.group_norm(x, 2, None, None, 0.1)
    with warpsmith.record() as problems:
        torch.testing.assert_close(*(torch.autograd.grad(y, x, change, retain_graph=True) for y in (ours, theirs)))
    assert ["kind=dgrad" in str(problem) for problem in problems] == [True]
    slopes = [torch.autograd.grad(y, x, change, create_graph=True)[0] for y in (ours, theirs)]
    torch.testing.assert_close(*(torch.autograd.grad(slope, x, change) for slope in slopes))


def test_channels_last_stays_so_and_the_epilogue_is_fused(device):
    x = torch.randn(2, 16, 3, 5, device=device).half().contiguous(memory_format=torch.channels_last)
    weight, gate = torch.randn(16, device=device), torch.randn(2, 16, 1, 1, device=device).half()
    with warpsmith.record() as problems:
        y = warpsmith.group_norm(x, 4, weight, gate=gate, activation="silu")
    assert len(problems) == 1
    assert y.stride() == x.stride()
    torch.testing.assert_close(y, F.silu(F.group_norm(x.float(), 4, weight) * gate).half())


def test_vmap_does_not_mix_batches(device):
    xs = torch.randn(2, *SHAPE, dtype=torch.float64, device=device)
    weight, bias = torch.randn(2, 6, dtype=torch.float64, device=device)
    for name in ("batch", "layer"):
        ours, theirs = NORMS[name]
        expected = torch.stack([theirs(x, weight, bias) for x in xs])
        torch.testing.assert_close(torch.vmap(ours, (0, None, None))(xs, weight, bias), expected)


def test_what_does_not_fit_is_refused(device):
    x = torch.ones(2, 6, 4, device=device)
    with pytest.raises(warpsmith.InputError, match="flatten them"):
        warpsmith.layer_norm(x, (6, 4))
    with pytest.raises(warpsmith.InputError, match="must divide"):
        warpsmith.group_norm(x, 4)
