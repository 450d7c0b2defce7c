"""Training through the back end: norms and their gradients, activations' derivatives, and sums in epilogues."""

import copy
import re

import pytest
import torch
import torch.nn.functional as F
from rewriting import plain_operators, without_inductor
from torch import nn
from torchvision.models.resnet import Bottleneck

import warpsmith
from warpsmith.torch import _trace
from warpsmith.torch._graph import moments
from warpsmith.torch._graph.rewrite import Settings


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    torch.manual_seed(0)
    torch._dynamo.reset()
    monkeypatch.setattr(moments, "LEAST_BYTES", 0)
    monkeypatch.setattr(moments, "TILE_PIXELS", 1)


class WideGroupNorm(nn.GroupNorm):
    """In f32 whatever its input is, as under autocast on a GPU."""

    def forward(self, x):
        return super().forward(x.to(torch.promote_types(x.dtype, torch.float32)))


def bottlenecks():
    shortcut = nn.Sequential(nn.Conv2d(8, 16, 1, 2, bias=False), nn.BatchNorm2d(16))
    return nn.Sequential(Bottleneck(8, 2), Bottleneck(8, 4, 2, shortcut))


def between_layers(*layers):
    return nn.Sequential(nn.Conv2d(8, 8, 1), *layers, nn.Conv2d(8, 8, 3))


def step(model, runner, x, autocast=False):
    """The result, the buffers, and every gradient."""
    x = x.clone().requires_grad_()
    with torch.autocast(x.device.type, torch.bfloat16, enabled=autocast):
        y = runner(x)
    seed = torch.arange(y.numel(), device=y.device).cos().view(y.shape)
    gradients = torch.autograd.grad(y, [x, *model.parameters()], seed.to(y.dtype))
    return [y.detach(), *(buffer.clone() for buffer in model.buffers()), *gradients]


def trained(model, *inputs, dynamic=False):
    """The problems of the first step."""
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    model = model.double()
    twin, lists = copy.deepcopy(model), []
    compiled = torch.compile(model, backend=without_inductor, fullgraph=True, dynamic=dynamic)
    for x in inputs or [torch.randn(3, 8, 6, 4)]:
        with plain_operators() as problems:
            torch.testing.assert_close(step(model, compiled, x.double()), step(twin, twin, x.double()))
        lists.append(problems)
    return lists[0]


def count(problems, pattern):
    return sum(re.search(pattern, problem) is not None for problem in problems)


def test_batch_norm_takes_one_pass_each_way():
    problems = trained(bottlenecks(), *(torch.randn(n, 8, 2 * n, 6) for n in (3, 4)), dynamic=True)
    assert count(problems, "^batchnorm .*moments=given .*epilogue=scale") == 7
    assert count(problems, "^conv .*epilogue=batch_moments") == 7
    assert count(problems, "^batchnorm .*kind=dgrad affine=1") == 7
    assert count(problems, r"^conv .*dgrad .*epilogue=relu_grad\+batch_joint_moments") == 4
    # The shortcut's strided gradient leaves the sum to the other branch.
    assert count(problems, r"^conv .*s=1 kind=dgrad epilogue=residual\+relu_grad\+batch_joint_moments") == 1


@pytest.mark.parametrize(
    "activation",
    [nn.SiLU(), nn.GELU(), nn.GELU("tanh"), nn.ReLU6(), nn.LeakyReLU(0.1), nn.Hardswish(), nn.Hardsigmoid()],
    ids=str,
)
def test_an_activation_after_group_norm_takes_no_pass(activation):
    problems = trained(between_layers(nn.GroupNorm(2, 8), activation))
    assert count(problems, r"^groupnorm .*epilogue=scale\+bias\+copy:1\+\w+") == 1
    assert count(problems, r"^conv .*dgrad epilogue=\w+_grad[:.\d]*\+joint_moments") == 1
    assert count(problems, "^groupnorm .*kind=dgrad affine=1 moments=given") == 1


@pytest.mark.parametrize(
    ("norm", "calls"),
    [
        (nn.GroupNorm(4, 8, affine=False), 2),
        (nn.BatchNorm2d(8, track_running_stats=False), 2),
        (nn.BatchNorm2d(8, momentum=0.7, affine=False), 2),
        (nn.InstanceNorm2d(8, affine=True), 0),
        (nn.InstanceNorm2d(8, track_running_stats=True), 0),
        (nn.BatchNorm2d(8).eval(), 0),
    ],
    ids=str,
)
def test_a_norm_is_taken_with_its_gradient_or_not_at_all(norm, calls):
    assert count(trained(between_layers(norm, nn.ReLU())), r"^\w+norm ") == calls


def test_a_bias_gradient_comes_from_the_layer_after():
    mlp = nn.Sequential(nn.Linear(4, 16), nn.GELU(), nn.Linear(16, 8))
    problems = trained(mlp, torch.randn(3, 5, 4))
    assert count(problems, r"epilogue=bias\+copy:1\+gelu") == 1
    assert count(problems, r"epilogue=gelu_grad\+batch_sums") == 1


def test_squeeze_excite_takes_its_mean_from_the_layer_before():
    layer, x = nn.Conv2d(8, 8, 3), torch.randn(2, 8, 6, 5)

    def model(x):
        y = F.silu(layer(x))
        return y * F.adaptive_avg_pool2d(y, 1).sigmoid()

    with torch.no_grad(), plain_operators() as problems:
        torch.testing.assert_close(torch.compile(model, backend=without_inductor)(x), model(x), check_stride=True)
    assert problems[0].endswith("epilogue=bias+silu+sums")


def block_errors(block, x, compiled):
    """Against f64 under autocast: ours, and eager's."""
    exact, eager = copy.deepcopy(block).double(), copy.deepcopy(block)
    best = step(exact, exact, x.double())

    def error(got):
        shares = [
            (a - b).norm() / b.norm()
            for a, b in zip(got, best, strict=True)
            if b.is_floating_point() and b.norm() > 1e-6
        ]
        return float(torch.stack(shares).square().mean().sqrt())

    return error(step(block, compiled, x, True)), error(step(eager, eager, x, True))


def test_under_autocast_the_tensors_stay_narrow_and_the_error_is_eagers():
    block = between_layers(WideGroupNorm(2, 8), nn.SiLU(), nn.Conv2d(8, 8, 1), WideGroupNorm(4, 8), nn.ReLU())
    with plain_operators() as problems:
        ours, eagers = block_errors(block, torch.randn(4, 8, 16, 16), torch.compile(block, backend=without_inductor))
    assert count(problems, "^groupnorm bf16 .*moments=given") == 4
    assert count(problems, "copy:1") == 1  # ReLU's gradient reads the result
    assert count(problems, "^(groupnorm|conv .*dgrad).* out=f32") == 1  # the input's gradient
    assert ours <= 1.1 * eagers


def test_casts_of_weights_and_updates_of_statistics_share_launches():
    model, traced = bottlenecks().to(memory_format=torch.channels_last), _trace.Traced([], [], [])
    twin, x = copy.deepcopy(model), torch.randn(3, 8, 6, 4)

    def backend(module, inputs):
        return _trace.without_inductor(module, inputs, Settings(), traced)

    with plain_operators():
        step(model, torch.compile(model, backend=backend), x, autocast=True)
    step(twin, twin, x, autocast=True)
    torch.testing.assert_close(list(model.buffers()), list(twin.buffers()), rtol=0.01, atol=0.01)
    joined = traced.graphs[0].find_nodes(op="call_function", target=torch.ops.aten._foreach_mul.Scalar)
    counts = {node.meta["val"][0].dtype: len(node.args[0]) for node in joined}
    assert counts[torch.bfloat16] >= 7
    assert (counts[torch.float32], counts[torch.int64]) == (14, 7)


def test_a_training_step_runs_on_the_kernels_through_inductor(device):
    model = between_layers(nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.ReLU()).to(device)
    twin, x = copy.deepcopy(model), torch.randn(3, 8, 6, 4, device=device)
    with warpsmith.record() as problems, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        got = step(model, torch.compile(model, backend="warpsmith"), x)
        torch.testing.assert_close(got, step(twin, twin, x), rtol=1e-4, atol=1e-4)
    assert count(map(str, problems), "^batchnorm .*moments=given") == 4
