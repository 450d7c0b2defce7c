"""The operators, their gradients, the torch.compile back end, and converted modules."""

import copy
import json
import pickle
import re

import pytest
import torch
import torch.nn.functional as F
import torchvision
from conftest import COMMAND, exact, run, same
from torch import nn
from torch._inductor.utils import run_and_get_code

import warpsmith
import warpsmith.torch


def gradients_match(ours, theirs, *tensors):
    reference = exact(*tensors)
    got, expected = ours(*tensors), theirs(*reference)
    same(got, expected.detach())
    weights = torch.randint(-2, 3, got.shape)
    ours_grads = torch.autograd.grad(got, tensors, weights.to(got))
    for a, b in zip(ours_grads, torch.autograd.grad(expected, reference, weights.to(expected)), strict=True):
        same(a, b)


@pytest.mark.parametrize(("left", "right"), [((3, 5, 8), (12, 8)), ((8,), (12, 8))])
def test_linear_gradients(integers, left, right):
    gradients_match(warpsmith.linear, F.linear, *(integers(*s, grad=True) for s in (left, right, (12,))))


@pytest.mark.parametrize(("left", "right"), [((2, 1, 5, 8), (3, 8, 12)), ((8,), (3, 8, 12)), ((4, 8), (8,))])
def test_matmul_gradients(integers, left, right):
    gradients_match(warpsmith.matmul, torch.matmul, integers(*left, grad=True), integers(*right, grad=True))


@pytest.mark.parametrize("arguments", [{"stride": 2, "padding": 1}, {"padding": "same", "dilation": 2, "groups": 2}])
def test_conv_gradients(integers, arguments):
    tensors = (integers(*s, grad=True) for s in [(2, 4, 8, 7), (6, 4 // arguments.get("groups", 1), 3, 3), (6,)])
    gradients_match(lambda *t: warpsmith.conv(*t, **arguments), lambda *t: F.conv2d(*t, **arguments), *tensors)


@pytest.mark.parametrize("arguments", [{"stride": 2, "output_padding": 1}, {"dilation": 3, "output_padding": 2}])
def test_conv_transpose_gradients(integers, arguments):
    tensors = (integers(*s, grad=True) for s in [(2, 4, 5), (4, 3, 2), (3,)])
    gradients_match(
        lambda *t: warpsmith.conv_transpose(*t, **arguments), lambda *t: F.conv_transpose1d(*t, **arguments), *tensors
    )


def test_gradients_through_an_epilogue_upsampling_and_pooling(integers):
    def ours(x, w, b, r):
        y = warpsmith.conv(
            x, w, b, padding=1, upsample=2, residual=r, epilogue="bias+residual:2+leaky_relu:0.5", alpha=4
        )
        return warpsmith.avg_pool(y, 2)

    def theirs(x, w, b, r):
        y = 4 * F.conv2d(F.interpolate(x, scale_factor=2), w, padding=1) + b[:, None, None]
        return F.avg_pool2d(F.leaky_relu(y + 2 * r, 0.5), 2)

    gradients_match(ours, theirs, *(integers(*s, grad=True) for s in [(1, 2, 3, 3), (4, 2, 3, 3), (4,), (1, 4, 6, 6)]))


def test_the_operators_pass_pytorchs_own_checks(integers):
    shared = (1.0, "bias", "", False, None, True, "", None, "")
    x, w, b = (integers(*s, grad=True) for s in [(2, 4, 6, 6), (6, 4, 3, 3), (6,)])
    torch.library.opcheck(
        torch.ops.warpsmith.conv, (x, w, None, b, None, None, *shared, [1, 1], [1, 1], [1, 1], 1, [1, 1])
    )
    assert warpsmith.conv(x.to("meta"), w.to("meta"), stride=2).shape == (2, 6, 2, 2)


def with_statistics(model):
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            for tensor in (module.running_var, module.weight, module.running_mean, module.bias):
                nn.init.uniform_(tensor, 0.5, 1.5)
    return model.eval()


def compiled_matches(model, *inputs, dynamic=None):
    """Returns the problems of the last call."""
    torch._dynamo.reset()
    compiled = torch.compile(model, backend="warpsmith", dynamic=dynamic)
    for x in inputs:
        with torch.no_grad(), warpsmith.record() as problems:
            got, expected = compiled(x.clone()), model(x.clone())
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4, check_stride=True)
    return list(map(str, problems))


def test_a_residual_block_becomes_three_fused_channels_last_calls(device):
    downsample = nn.Sequential(nn.Conv2d(8, 16, 1, 2), nn.BatchNorm2d(16))
    block = with_statistics(torchvision.models.resnet.BasicBlock(8, 16, 2, downsample)).to(device)
    assert sorted(compiled_matches(block, torch.randn(2, 8, 8, 8, device=device))) == [
        "conv f32 n=2 c=16 h=4 w=4 k=16 r=3 s=3 pad=1 epilogue=scale+bias+residual+relu",
        "conv f32 n=2 c=8 h=8 w=8 k=16 r=1 s=1 stride=2 epilogue=scale+bias",
        "conv f32 n=2 c=8 h=8 w=8 k=16 r=3 s=3 stride=2 pad=1 epilogue=scale+bias+relu",
    ]


def test_a_frozen_network_copies_only_at_its_ends(device):
    blocks = [torchvision.models.resnet.BasicBlock(16, 16) for _ in range(2)]
    model, x = with_statistics(nn.Sequential(*blocks)).to(device), torch.randn(1, 16, 4, 4, device=device)
    torch._dynamo.reset()
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        y, (code,) = run_and_get_code(torch.compile(model, backend="warpsmith"), x)
        torch.testing.assert_close(y, model(x), rtol=1e-4, atol=1e-4)
    steps = re.findall(r"^ +(?:\w+ = )?(torch\.ops\.warpsmith|cpp_fused|triton_poi)", code, re.MULTILINE)
    assert [step.startswith("torch") for step in steps] == [False, True, True, True, True, False]


def test_a_decoder_runs_many_sizes_on_one_graph(device):
    decoder = nn.Sequential(
        nn.GroupNorm(2, 8), nn.Upsample(scale_factor=2), nn.Conv2d(8, 8, 3, padding=1), nn.SiLU()
    ).to(device)
    torch._dynamo.utils.counters.clear()
    problems = compiled_matches(
        decoder, *(torch.randn(2, 8, size, size + 1, device=device) for size in (3, 5, 10)), dynamic=True
    )
    assert problems == ["conv f32 n=2 c=8 h=10 w=11 k=8 r=3 s=3 pad=1 upsample=2 epilogue=bias+silu"]
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1


def test_fusing_never_changes_what_in_place_code_means(device):
    w = torch.randn(4, 4, 1, 1, device=device)

    def awkward(x):
        y = F.conv2d(x, w)
        x.mul_(2)  # between the convolution and what would fuse into it
        y = F.relu(y)
        y.view(-1)[:5] = 7  # through a view, which needs PyTorch's layout
        kept = F.conv2d(y, w)
        x += F.conv2d(kept.relu(), w)  # into the other operand
        return x, kept, F.max_pool2d(y, 2)

    assert len(compiled_matches(awkward, torch.randn(2, 4, 4, 4, device=device))) == 4


def test_training_and_direct_calls_compile(device):
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3)).to(device)
    twin, x = copy.deepcopy(model), torch.randn(3, 4, 4, 4, device=device)
    torch._dynamo.reset()
    with warpsmith.record() as problems:
        torch.compile(model, backend="warpsmith")(x).square().sum().backward()
    twin(x).square().sum().backward()
    torch.testing.assert_close(
        [p.grad for p in model.parameters()], [p.grad for p in twin.parameters()], rtol=1e-4, atol=1e-4
    )
    assert any("kind=wgrad" in str(problem) for problem in problems)
    direct = torch.compile(
        lambda t: warpsmith.conv(t, twin[0].weight, activation="relu"), fullgraph=True, backend="aot_eager"
    )
    torch.testing.assert_close(direct(x), F.conv2d(x, twin[0].weight).relu())


def test_a_converted_model_keeps_its_state_and_results(device):
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(4, 4, 2, 2),
        nn.AvgPool2d(4),
        nn.Flatten(),
        nn.Linear(16, 3),
    ).to(device)
    converted, x = (
        pickle.loads(pickle.dumps(warpsmith.torch.convert(copy.deepcopy(model)))),
        torch.randn(2, 3, 8, 8, device=device),
    )
    converted.load_state_dict(model.state_dict())
    with torch.no_grad(), warpsmith.record() as problems:
        torch.testing.assert_close(converted(x), model(x))
    assert [str(problem).split()[0] for problem in problems] == ["conv", "maxpool", "conv", "avgpool", "gemm"]
    with torch.autocast(device, torch.bfloat16):
        assert converted[-1](torch.randn(2, 16, device=device)).dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("name", "shape", "layers"),
    [
        ("resnet50", (2, 3, 64, 64), 55),
        ("mobilenet_v2", (2, 3, 64, 64), 53),
        ("convnext_tiny", (2, 3, 64, 64), 59),
        ("r3d_18", (2, 3, 4, 32, 32), 21),
    ],
)
def test_a_models_layers_become_a_workload(tmp_path, name, shape, layers):
    model = torchvision.models.get_model(name).eval().to("cpu")
    warpsmith.torch.workload(model, torch.zeros(shape), tmp_path / "layers.csv")
    lines = (tmp_path / "layers.csv").read_text().splitlines()
    assert sum(int(line.split(",")[3]) for line in lines[1:]) == layers
    first = lines[1].split(",")[0]
    assert isinstance(model.get_submodule(first), nn.modules.conv._ConvNd)
    done = run(
        COMMAND, "warm", tmp_path / "layers.csv", "--only", f"[{first[0]}]{first[1:]}", "--target", "h100", "--json"
    )
    assert json.loads(done.stdout)["problem"].startswith("conv f32 n=2 c=3")
