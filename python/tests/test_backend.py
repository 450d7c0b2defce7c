"""The back end with Inductor and the real kernels. Both are slow to compile, so these few share their problems."""

import copy
import re
import warnings
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
import torchvision
from conftest import python
from torch import nn
from torch._inductor.lowering import aten, lowerings
from torch._inductor.utils import run_and_get_code
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import warpsmith
import warpsmith.torch
from warpsmith.torch import _advice, _launch


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch._dynamo.reset()
    _advice._said.clear()


def with_statistics(model):
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            for tensor in (module.running_var, module.weight, module.running_mean, module.bias):
                nn.init.uniform_(tensor, 0.5, 1.5)
    return model.eval()


def compiled_matches(model, *inputs, **options):
    """Returns the problems of the last call."""
    compiled = torch.compile(model, backend="warpsmith", **options)
    for x in inputs:
        with torch.no_grad(), warpsmith.record() as problems:
            got, expected = compiled(x.clone()), model(x.clone())
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4, check_stride=True)
    return list(map(str, problems))


def test_a_frozen_network_copies_only_at_its_ends(device):
    blocks = [torchvision.models.resnet.BasicBlock(16, 16) for _ in range(2)]
    model, x = with_statistics(nn.Sequential(*blocks)).to(device), torch.randn(1, 16, 4, 4, device=device)
    with torch.no_grad(), torch._inductor.config.patch(freezing=True), warpsmith.record() as problems:
        y, (code,) = run_and_get_code(torch.compile(model, backend="warpsmith"), x)
        torch.testing.assert_close(y, model(x), rtol=1e-4, atol=1e-4, check_stride=True)
    steps = re.findall(r"^ +(?:\w+ = )?(torch\.ops\.warpsmith|cpp_fused|triton_poi)", code, re.MULTILINE)
    assert [step.startswith("torch") for step in steps] == [False, True, True, True, True, False]
    assert [str(problem).split()[-1] for problem in problems[:2]] == [
        "epilogue=scale+bias+relu",
        "epilogue=scale+bias+residual+relu",
    ]


def test_a_decoder_runs_many_sizes_on_one_graph(device):
    decoder = nn.Sequential(nn.GroupNorm(2, 8), nn.Upsample(scale_factor=2), nn.Conv2d(8, 8, 3, padding=1), nn.SiLU())
    torch._dynamo.utils.counters.clear()
    images = (torch.randn(2, 8, size, size + 1, device=device) for size in (3, 5, 10))
    problems = compiled_matches(decoder.to(device), *images, dynamic=True)
    assert problems == [
        "groupnorm f32 n=2 c=8 h=10 w=11 groups=2 epilogue=scale+bias",
        "conv f32 n=2 c=8 h=10 w=11 k=8 r=3 s=3 pad=1 upsample=2 epilogue=bias+silu",
    ]
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1


def test_a_size_may_be_scaled_by_a_fraction(device):
    conv = nn.Conv2d(8, 8, 1).to(device)
    images = (torch.randn(2, 8, size, 3, device=device) for size in (5, 7))
    (problem,) = compiled_matches(lambda x: conv(F.interpolate(x, scale_factor=1.5)), *images, dynamic=True)
    assert "h=10 w=4" in problem


def test_the_option_math_reaches_convolutions(device):
    conv, x = nn.Conv2d(8, 8, 1).to(device), torch.randn(1, 8, 4, 4, device=device)
    x = x.contiguous(memory_format=torch.channels_last)
    assert "math=fast" in compiled_matches(conv, x, options={"math": "fast"})[0]
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="'exact' or 'fast'"):
        torch.compile(conv, backend="warpsmith", options={"math": "quick"})(x)


def test_a_concatenation_is_written_in_place(device):
    convs = nn.ModuleList(nn.Conv2d(channels, 8, 1) for channels in (8, 8, 24)).to(device)

    def model(x):
        first = convs[0](x)
        return convs[2](torch.cat([first, x.sin(), convs[1](first)], 1))

    problems = compiled_matches(model, torch.randn(1, 8, 4, 4, device=device))
    assert [re.findall(r"strides_(\w)=\d+x96x24x1", problem) for problem in problems] == [["y"], ["x", "y"], []]


def test_a_result_that_was_written_through_a_reshape_is_not_copied_onto_itself(device):
    first, last = nn.Linear(8, 8).to(device), nn.Conv3d(8, 8, 3).to(device)

    def model(x):
        frames = F.group_norm(first(x).mT, 2).view(1, 8, 3, 4, 4)
        return last(torch.cat([frames[:, :, :1], frames], 2))

    with (
        torch.no_grad(),
        mock.patch.dict(lowerings, {aten.copy_.default: mock.Mock(wraps=lowerings[aten.copy_.default])}),
    ):
        compiled_matches(model, torch.randn(1, 48, 8, device=device))
        assert lowerings[aten.copy_.default].call_count == 1  # for the first frame


def test_frozen_projections_share_a_launch_that_attention_reads_as_it_is(device):
    class Attention(nn.ModuleList):
        def forward(self, x):
            q, k, v = (layer(x).unflatten(-1, (2, 8)).transpose(1, 2) for layer in self)
            return F.scaled_dot_product_attention(q, k, v)

    model, x = Attention(nn.Linear(16, 16) for _ in range(3)).to(device), torch.randn(2, 4, 16, device=device)
    with torch.no_grad(), torch._inductor.config.patch(freezing=True), warpsmith.record() as problems:
        y, (code,) = run_and_get_code(torch.compile(model, backend="warpsmith"), x)
        torch.testing.assert_close(y, model(x))
    assert list(map(str, problems)) == ["gemm f32 m=8 n=48 k=16 layout=nt epilogue=bias"]
    assert not re.search("cpp_fused|triton_poi", code)


@pytest.mark.parametrize("trains", [False, True])
def test_inductor_still_fuses_attention_that_is_written_out(device, trains):
    def attention(q, k, v):
        return torch.matmul(q, k.transpose(-2, -1)).div(8**0.5).softmax(dim=-1).matmul(v)

    # On a GPU, Inductor fuses f32 attention only where TF32 is allowed.
    dtype = torch.half if device == "cuda" else torch.float32
    inputs = [torch.randn(2, 2, 8, 8, device=device, dtype=dtype, requires_grad=trains) for _ in "qkv"]
    tolerance = {"atol": 2e-3, "rtol": 2e-3} if device == "cuda" else {}
    matches = []
    for backend in ("inductor", "warpsmith"):
        torch._dynamo.utils.counters.clear()
        with torch._inductor.config.patch(force_disable_caches=True):
            torch.testing.assert_close(
                torch.compile(attention, backend=backend)(*inputs), attention(*inputs), **tolerance
            )
        matches.append(torch._dynamo.utils.counters["inductor"]["fuse_attention"])
    assert matches[0] == matches[1] > 0


def test_training_keeps_one_layout_under_checkpointing(device):
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 1)).to(device)
    twin, x = copy.deepcopy(model), torch.randn(3, 4, 4, 4, device=device)
    with warpsmith.record() as problems:
        compiled = torch.compile(lambda x: checkpoint(model[0], x, use_reentrant=False), backend="warpsmith")
        rest = torch.compile(model[1:], backend="warpsmith")
        rest(compiled(x)).square().sum().backward()
    twin(x).square().sum().backward()
    got, expected = ([*(p.grad for p in m.parameters()), *m.buffers()] for m in (model, twin))
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
    texts = list(map(str, problems))
    calls = sorted(" ".join([text.split()[0], *re.findall(r"kind=(\w+)", text)]) for text in texts)
    assert calls == ["batchnorm", "batchnorm dgrad", "conv", "conv", "conv dgrad", "conv wgrad", "conv wgrad"]
    assert not any("strides" in text or "nchw" in text for text in texts)


def test_subgraphs_are_rewritten(device):
    layer = nn.Linear(16, 16).to(device)
    region = torch.compiler.nested_compile_region(lambda x: F.layer_norm(layer(x), [16]))

    def model(x):
        return torch.cond(x.sum() > 0, lambda y: layer(y), lambda y: F.gelu(y), [region(region(x))])

    assert len(compiled_matches(model, -torch.rand(8, 16, device=device), torch.rand(8, 16, device=device))) == 3
    with warpsmith.record() as problems:
        x = torch.randn(8, 16, device=device, requires_grad=True)
        got = torch.autograd.grad(torch.compile(region, backend="warpsmith")(x).sin().sum(), x)
    torch.testing.assert_close(got, torch.autograd.grad(region(x).sin().sum(), x))
    assert len(problems) == 3


def test_a_size_may_depend_on_data(device):
    layer, shift = nn.Linear(16, 16).to(device), torch.randn(1, 16, device=device)
    inputs = [torch.randn(4, 8, 16, device=device), -torch.rand(4, 8, 16, device=device)]
    inputs[0][:2, 0, 0] = 1
    assert compiled_matches(lambda x: layer(x[x[:, 0, 0] > 0]) + shift, *inputs[::-1], fullgraph=True)


def test_forward_mode_keeps_its_tangents(device):
    layer, x = nn.Linear(16, 16).to(device), torch.randn(8, 16, device=device)
    compiled = torch.compile(layer, backend="warpsmith")
    with torch.no_grad():
        compiled(x)
        with forward_ad.dual_level():
            got, expected = (forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.cos()))) for f in (compiled, layer))
    torch.testing.assert_close(got.tangent, expected.tangent)


def test_mixed_types_raise_as_in_eager(device):
    with torch.no_grad(), pytest.raises(RuntimeError, match="type"):
        torch.compile(nn.Linear(16, 8).to(device), backend="warpsmith")(torch.randn(4, 16, device=device).double())


def test_a_users_own_pass_still_runs(device):
    seen, layer = [], nn.Linear(16, 16).to(device)
    assert compiled_matches(layer, torch.randn(8, 16, device=device), options={"joint_custom_pre_pass": seen.append})
    assert seen


def test_each_warning_comes_once(device):
    def warnings_of(model, x):
        torch._dynamo.reset()
        with warnings.catch_warnings(record=True) as caught, torch._inductor.config.patch(force_disable_caches=True):
            warnings.simplefilter("always")
            torch.compile(model, backend="warpsmith")(x)
        return " ".join(str(warning.message) for warning in caught if "warpsmith:" in str(warning.message))

    model = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()).eval().to(device)
    x = torch.randn(1, 16, 4, 4, device=device)
    assert "torch.no_grad()" in warnings_of(model, x)
    with torch.no_grad():
        assert "freezing" in warnings_of(model, x)
        assert not warnings_of(model, x)
        whole = torch.ones(2, 2, dtype=torch.complex64, device=device)
        assert "took nothing" in warnings_of(lambda x: x @ x, whole)


def test_an_unknown_version_of_pytorch_is_named(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    with pytest.warns(UserWarning, match="2.11 to 2.13, and may fail on 2.99.0"):
        warpsmith.torch.report(torch.sin, torch.ones(1))


def test_a_second_process_compiles_nothing(device):
    code = f"""
import torch, warpsmith
with warpsmith.emulate(), warpsmith.record() as problems, torch.no_grad():
    torch.compile(torch.nn.Linear(16, 16).to("{device}"), backend="warpsmith")(torch.ones(8, 16, device="{device}"))
    hits = torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"]
    torch._dynamo.reset()
    torch._inductor.config.freezing = True
    warpsmith.allow_compiling(False)
    torch.compile(torch.nn.Linear(16, 16).to("{device}"), backend="warpsmith")(torch.ones(8, 16, device="{device}"))
print(hits, len(problems), warpsmith.misses())
"""
    python(code)
    assert python(code).split() == ["1", "2", "0"]


def test_the_operators_check_their_tensors(device):
    a, text = torch.ones(8, 16, device=device), "gemm f32 m={0} n=16 k=16 layout=nt epilogue=bias"
    b, bias, operands = torch.ones(16, 16, device=device), a[0], "a b bias d:float32:{0}x16"
    torch.library.opcheck(
        _launch.RUN, (text, operands, [a, b, bias], [8]), test_utils=["test_schema", "test_faketensor"]
    )
    for wrong in (a[:4], a.double()):
        with pytest.raises(warpsmith.InputError, match=r"a is .* but the problem has f32 of shape \[8, 16\]"):
            _launch.RUN(text, operands, [wrong, b, bias], [8])
    with pytest.raises(warpsmith.InputError, match="takes a, b, d, bias"):
        _launch.RUN(text, "a b d:float32:8x16", [a, b], [8])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="TF32 needs a GPU")
def test_tf32_follows_the_settings_of_each_call(monkeypatch):
    conv, x = nn.Conv2d(64, 64, 3).cuda(), torch.randn(2, 64, 8, 8, device="cuda")
    compiled = torch.compile(conv, backend="warpsmith")
    with torch.no_grad(), warpsmith.record() as problems:
        for allowed, override in ((True, "1"), (False, "1"), (True, "0")):
            monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allowed)
            monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", override)
            compiled(x)
    assert [str(problem).split()[1] for problem in problems] == ["tf32", "f32", "f32"]
