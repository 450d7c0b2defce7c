"""What math=fast adds: prepared filters, upsampling folded in time, and norms inside Winograd's transform."""

import pytest
import torch
import torch.nn.functional as F
from conftest import exact, same
from torch import nn

import warpsmith
import warpsmith.torch
from warpsmith import _devices
from warpsmith.torch import _launch, _trace
from warpsmith.torch._graph import moments, problems, prologues
from warpsmith.torch._graph.rewrite import Settings

UPSAMPLING = "conv f32 n=1 c=4 h=3 w=5 k=4 r=3 s=3 pad=1 upsample=2 math=fast"


def test_a_plan_reads_a_prepared_filter_only_if_it_is_its_own_kind(integers):
    folded, plain = (warpsmith.Plan(UPSAMPLING, kernel=f"simt:phases={count}") for count in (4, 1))
    x, w = integers(1, 3, 5, 4), integers(4, 3, 3, 4)
    prepared, zeros = folded.prepare(w), torch.zeros_like(w)
    assert len(prepared.buffer) == folded.prepared_bytes > plain.prepared_bytes == 0
    same(folded(x=x, w=zeros, prepared=prepared), *exact(plain(x=x, w=w)))
    assert not plain(x=x, w=zeros, prepared=prepared).any()
    assert not folded(x=x, w=zeros, prepared=plain.prepare(w)).any()
    with pytest.raises(warpsmith.InputError, match="packed bytes"):
        folded(x=x, w=w, prepared=prepared._replace(buffer=prepared.buffer[:16]))
    with pytest.raises(warpsmith.InputError, match="the plan is for"):
        folded.prepare(w[:2])


def test_a_call_ignores_a_filter_that_was_prepared_for_another_kernel(integers):
    x, w = integers(1, 3, 5, 4), integers(4, 3, 3, 4)
    junk = torch.full([64], 255, dtype=torch.uint8, device=x.device)
    (got,) = _launch.RUN(UPSAMPLING, "x w prepared=7 y:float32:1x6x10x4", [x, w, junk], [])
    same(got, *exact(warpsmith.Plan(UPSAMPLING)(x=x, w=w)))


def test_upsampling_in_time_folds_and_its_frozen_filter_is_prepared_once(integers, device, monkeypatch):
    options = _devices.options  # a layer this small would not fold unasked
    monkeypatch.setattr(
        _devices, "options", lambda on, pin="", *more, **keys: options(on, pin or "simt:phases=8", *more, **keys)
    )
    layer = nn.Conv3d(4, 4, 3, padding=(0, 1, 1), bias=False).to(device)
    layer.weight.data = integers(*layer.weight.shape)
    model = nn.Sequential(nn.Upsample(scale_factor=2), nn.ConstantPad3d((0, 0, 0, 0, 2, 0), 0), layer).eval()
    x, prepare, kernels, graphs = integers(1, 4, 2, 3, 4), warpsmith.Plan.prepare, [], []
    monkeypatch.setattr(warpsmith.Plan, "prepare", lambda plan, w: kernels.append(plan.kernel) or prepare(plan, w))
    torch._dynamo.reset()
    with torch.no_grad(), torch._inductor.config.patch(freezing=True, post_grad_custom_post_pass=graphs.append):
        compiled = torch.compile(model, backend="warpsmith", options={"math": "fast"})
        for _ in range(2):
            same(compiled(x), *exact(model(x)))
    (call,) = problems.calls_of(graphs[0])
    assert len(kernels) == 1
    assert "upsample=2x2x2" in call.args[0]
    assert f"prepared={problems.choice_for(call).key}" in call.args[1]


class Block(nn.Module):
    def __init__(self, channels, keeps=False):
        super().__init__()
        self.first, self.norm = nn.Conv2d(8, channels, 1), nn.GroupNorm(4, channels, eps=0.25)
        self.second, self.keeps = nn.Conv2d(channels, channels, 3, padding=1), keeps
        nn.init.normal_(self.norm.weight), nn.init.normal_(self.norm.bias)

    def forward(self, x):
        x = self.first(x)
        activated = F.silu(self.norm(x))
        return self.second(activated) + (activated if self.keeps else x)


def compiled_with(model, math):
    traced = _trace.Traced([], [], [])
    torch._dynamo.reset()
    backend = lambda module, inputs: _trace.without_inductor(module, inputs, Settings.of(math), traced)  # noqa: E731
    return torch.compile(model, backend=backend, fullgraph=True), traced


@pytest.mark.parametrize(
    ("math", "size", "keeps", "merges"),
    [("fast", 768, False, True), ("exact", 768, False, False), ("fast", 16, False, False), ("fast", 768, True, False)],
)
def test_a_norm_joins_the_convolution_where_winograd_would_run(math, size, keeps, merges, monkeypatch):
    monkeypatch.setattr(moments, "LEAST_BYTES", 0)
    compiled, traced = compiled_with(Block(256, keeps).bfloat16(), math)
    with torch.no_grad(), warpsmith.emulate(), torch.library._scoped_library("warpsmith", "IMPL") as library:
        library.impl("run", _launch._fake_run, "CPU")
        compiled(torch.empty(1, 8, size, size, dtype=torch.bfloat16))
    texts = [str(call.problem) for call in traced.outcomes[0].taken]
    assert len(texts) == len(problems.calls_of(traced.graphs[0])) == (2 if merges else 3)
    assert ("norm=group norm_groups=4 eps=0.25 prologue=scale+bias+silu" in texts[-1]) == merges


def test_the_joined_call_gives_the_models_result(device, monkeypatch):
    monkeypatch.setattr(moments, "LEAST_BYTES", 0)
    monkeypatch.setattr(prologues, "_gains", lambda conv: True)
    model, x = Block(16).to(device, torch.float16), torch.randn(2, 8, 5, 6).to(device, torch.float16)
    with torch.no_grad(), warpsmith.record() as ran:
        torch.testing.assert_close(compiled_with(model, "fast")[0](x), model(x), rtol=0.01, atol=0.01)
    assert ["norm=group" in str(problem) for problem in ran] == [False, True]
