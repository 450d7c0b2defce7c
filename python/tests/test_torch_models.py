"""Whole models: what the back end takes of them, `report`, `workload` and `convert`."""

import copy
import json
import pickle
import re

import diffusers
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
import torchvision
import transformers
from conftest import COMMAND, run
from rewriting import plain_operators, without_inductor
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import warpsmith
import warpsmith.torch


def vae(full):
    blocks = (128, 256, 512, 512) if full else (32, 32)
    model = diffusers.AutoencoderKL(
        block_out_channels=blocks,
        layers_per_block=2 if full else 1,
        down_block_types=["DownEncoderBlock2D"] * len(blocks),
        up_block_types=["UpDecoderBlock2D"] * len(blocks),
    )
    return model, [torch.randn(1, 3, *[512 if full else 8] * 2)], {"return_dict": False}


def unet(full):
    tiny = {
        "block_out_channels": (32, 32),
        "layers_per_block": 1,
        "down_block_types": ["CrossAttnDownBlock2D", "DownBlock2D"],
        "up_block_types": ["UpBlock2D", "UpBlock2D"],
        "mid_block_type": None,
    }
    width, size = (768, 64) if full else (16, 4)
    model = diffusers.UNet2DConditionModel(cross_attention_dim=width, **{} if full else tiny)
    return model, [torch.randn(2, 4, size, size), torch.ones(2), torch.randn(2, 77, width)], {"return_dict": False}


def language_model(config, full):
    ids = torch.randint(100, (2, 1024 if full else 8))
    return transformers.AutoModelForCausalLM.from_config(config), [ids], {"use_cache": False, "return_dict": False}


def gpt2(full):
    tiny = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 100, "bos_token_id": 0, "eos_token_id": 0}
    return language_model(transformers.GPT2Config(**{} if full else tiny), full)


def llama(full):
    tiny = {
        "num_hidden_layers": 1,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_attention_heads": 2,
        "vocab_size": 100,
    }
    return language_model(transformers.LlamaConfig(**{} if full else tiny), full)


def encoder(full):
    width, layers, tokens = (512, 6, 512) if full else (32, 1, 6)
    layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
    return nn.TransformerEncoder(layer, layers), [torch.randn(2, tokens, width)], {}


def from_timm(name, tiny_name=None, **tiny):
    def build(full):
        model = timm.create_model(name) if full else timm.create_model(tiny_name or name, **tiny)
        return model, [torch.randn(2, 3, *[224 if full else 32] * 2)], {}

    return build


MODELS = {
    **{build.__name__: build for build in (vae, unet, gpt2, llama, encoder)},
    "vit": from_timm("vit_base_patch16_224", img_size=32, depth=1, embed_dim=24),
    "convnext": from_timm("convnext_base", depths=(1, 1, 0, 0), dims=(8, 16, 16, 16)),
    "efficientnet": from_timm("tf_efficientnet_b0", "test_efficientnet", pad_type="same"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_tiny_model_gives_what_eager_does(name):
    torch.manual_seed(0)
    torch._dynamo.reset()
    model, args, kwargs = MODELS[name](False)
    with torch.no_grad(), plain_operators() as problems, torch._inductor.config.patch(freezing=True):
        expected = model.eval()(*args, **kwargs)
        torch.testing.assert_close(
            torch.compile(model, backend=without_inductor)(*args, **kwargs), expected, rtol=1e-4, atol=1e-4
        )
    layers = [m for m in model.modules() if isinstance(m, nn.Linear | nn.Conv2d | transformers.Conv1D)]
    assert len(problems) >= 0.6 * len(layers)  # some share a launch


@pytest.mark.skipif("not config.getoption('full_size')", reason="takes minutes: run with --full-size")
@pytest.mark.parametrize("name", MODELS)
def test_nearly_all_of_a_full_model_is_taken(name):
    with torch.device("meta"):
        model, args, kwargs = MODELS[name](True)
    args = [x.half() if x.is_floating_point() else x for x in args]
    with torch.no_grad():
        report = warpsmith.torch.report(model.half().eval(), *args, **kwargs)
    print(report)
    assert report.taken_share >= 0.98


def test_a_report_says_what_is_taken_and_left():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.small, self.large = nn.Linear(64, 4096), nn.Linear(4096, 4096)

        def forward(self, x, *, scale):
            return self.large(self.small(x).relu()).cumsum(0) * scale

    with torch.device("meta"), torch.no_grad():
        model, x = Model().half(), torch.empty(4096, 64).half()
    with torch.no_grad():
        assert warpsmith.torch.report(model, x, scale=2).taken_share == 1
        with warpsmith.emulate("b200"):
            report = warpsmith.torch.report(model, x, scale=2)
    assert report.taken_share == pytest.approx(64 / (64 + 4096))
    assert re.search(r"1.5% +\S+% +1  small: gemm f16 m=4096 n=4096 k=64 .*bias\+relu  \[addmm, relu\]", str(report))
    assert re.search(r"98.5% +\S+% +1  large: addmm of 4096x4096 and 4096x4096  \(on this GPU", str(report))
    assert re.search(r"0.0% +\S+% +1  cumsum", str(report))


def problems_in(text):
    lines = [line.split(",") for line in text.splitlines()]
    rows = [dict(zip(lines[0], line, strict=True)) for line in lines[1:]]
    keys = lambda row: " ".join(f"{key}={value}" for key, value in list(row.items())[4:] if value)  # noqa: E731
    return sorted(
        str(warpsmith.Problem(f"{r['op']} {r['dtype']} {keys(r)}")) for r in rows for _ in range(int(r["count"]))
    )


def test_a_models_layers_become_a_workload(tmp_path):
    with torch.device("meta"):
        model, x = torchvision.models.resnet18(), torch.empty(2, 3, 64, 64)
    text = warpsmith.torch.workload(model, x, tmp_path / "layers.csv")
    assert len(problems_in(text)) == 22
    assert all(model.get_submodule(line.split(",")[0]) for line in text.splitlines()[1:])
    done = run(COMMAND, "warm", tmp_path / "layers.csv", "--only", "[m]axpool", "--target", "h100", "--json")
    assert json.loads(done.stdout)["problem"].startswith("maxpool f32 n=2 c=64")


@pytest.mark.parametrize("breaks", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_a_workload_leaves_the_model_as_it_was(training, breaks, monkeypatch):
    class Model(nn.Sequential):
        def forward(self, x, *, twice):
            x = super().forward(x)
            self.called = True
            return super().forward(x) if twice and (not breaks or x.sum() > 0) else x

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    model = Model(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
    before, x = copy.deepcopy(model.state_dict()), torch.randn(2, 8, 6, 6) + 3
    problems = problems_in(warpsmith.torch.workload(model, x, kwargs={"twice": True}, math="fast", training=training))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training
    assert not hasattr(model, "called")
    layers = [problem for problem in problems if problem.startswith("conv tf32") and "math=fast" in problem]
    norms = [problem for problem in problems if problem.startswith("batchnorm f32")]
    assert len(layers) + len(norms) == len(problems)
    if training:
        assert [sum(f"kind={kind}" in layer for layer in layers) for kind in ("dgrad", "wgrad")] == [1, 2]
        assert sorted("kind=dgrad" in norm for norm in norms) == [False, False, True, True]
    else:
        assert ["relu" in problem for problem in problems] == [True, True]


def test_a_workload_lists_what_runs(device):
    norm, head = nn.LayerNorm(16).to(device), nn.Linear(16, 16).to(device)
    converted = warpsmith.torch.convert(nn.Sequential(nn.Linear(16, 16), nn.ReLU()).to(device))

    def model(x):
        return warpsmith.linear(converted(head(F.dropout(norm(x)[:, 0], 0.0, False))), head.weight, head.bias)

    x = torch.randn(8, 5, 16, device=device)
    listed = problems_in(warpsmith.torch.workload(model, x))
    with torch.no_grad(), warpsmith.record() as problems:
        torch.compile(model, backend="warpsmith")(x)
    assert listed == sorted(map(str, problems))
    assert ["relu" in str(problem) for problem in problems] == [False, True, False]


def test_a_converted_model_keeps_its_state_and_results(device):
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(4, 4, 2, 2),
        nn.AvgPool2d(4),
        nn.Flatten(),
        nn.Linear(16, 3),
    ).to(device)
    converted = pickle.loads(pickle.dumps(warpsmith.torch.convert(copy.deepcopy(model))))
    assert safetensors.torch.save(converted.state_dict()) == safetensors.torch.save(model.state_dict())
    x = torch.randn(2, 3, 8, 8, device=device)
    with torch.no_grad(), warpsmith.record() as problems:
        torch.testing.assert_close(converted(x), model(x))
    assert [str(problem).split()[0] for problem in problems] == ["conv", "maxpool", "conv", "avgpool", "gemm"]
    with torch.autocast(device, torch.bfloat16):
        assert converted[-1](torch.randn(2, 16, device=device)).dtype == torch.bfloat16


def test_convert_takes_subclasses_and_parametrised_weights(device):
    normed = parametrizations.weight_norm(nn.Conv2d(8, 8, 3))
    model = nn.Sequential(timm.layers.Conv2dSame(8, 8, 3, 2), normed, nn.LazyConv2d(8, 1)).to(device)
    x = torch.randn(1, 8, 8, 8, device=device)
    warpsmith.torch.convert(warpsmith.torch.convert(model))
    with torch.no_grad(), warpsmith.record() as problems:
        got = model(x)
        parametrize.remove_parametrizations(normed, "weight")
        torch.testing.assert_close(model(x), got)
        expected = F.pad(x, (0, 1, 0, 1))
        for layer in model:
            expected = F.conv2d(expected, layer.weight, layer.bias, layer.stride)
    torch.testing.assert_close(got, expected)
    assert len(problems) == 6


def test_convert_leaves_sparse_and_subclassed_weights_to_pytorch(device):
    from torch.testing._internal.two_tensor import TwoTensor

    x, weight = torch.randn(4, 16, device=device), torch.randn(8, 16, device=device)
    for special in (weight.to_sparse_csr(), TwoTensor(weight, weight.clone())):
        layer = nn.Linear(16, 8, bias=False)
        layer.weight = nn.Parameter(special, requires_grad=False)
        with warpsmith.record() as problems:
            got = warpsmith.torch.convert(layer)(x)
        torch.testing.assert_close(getattr(got, "a", got), x @ weight.T)
        assert not problems
