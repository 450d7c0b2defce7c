"""What the rewrite takes and fuses, and that it computes what eager PyTorch does. Few of these run a kernel."""

import re

import pytest
import random_graphs
import torch
import torch.nn.functional as F
from rewriting import plain_operators, without_inductor
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import warpsmith
import warpsmith.torch
from warpsmith.torch import _launch
from warpsmith.torch._graph.rewrite import Settings, rewrite

torch.manual_seed(0)
conv, conv3, fc = nn.Conv2d(8, 8, 3), nn.Conv3d(8, 8, 3), nn.Linear(32, 32)
image, video, tokens = torch.randn(2, 8, 6, 6), torch.randn(1, 8, 3, 6, 6), torch.randn(2, 4, 32)
skip, per_image, per_sample = torch.randn(2, 8, 4, 4), torch.randn(2, 8), torch.randn(2, 32)
w, b = torch.randn(32, 32), torch.randn(32)
attention = nn.MultiheadAttention(32, 2, batch_first=True).eval()


def rewritten_matches(model, *inputs, tolerance=1e-4):
    """Returns the problems that ran."""
    torch._dynamo.reset()
    with plain_operators() as problems:
        got = torch.compile(model, backend=without_inductor, fullgraph=True)(*(x.clone() for x in inputs))
    expected = model(*(x.clone() for x in inputs))
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance, check_stride=True)
    return problems


def gelu_new(x):
    return 0.5 * x * (1.0 + torch.tanh((2 / torch.pi) ** 0.5 * (x + 0.044715 * torch.pow(x, 3.0))))


FUSED = {
    "addmm": (lambda x: torch.addmm(b, x[0], w), tokens, "gemm f32 m=4 n=32 k=32 epilogue=bias$"),
    "matmul": (lambda x: x @ w.T, tokens, "m=8 n=32 k=32 layout=nt$"),
    "einsum": (lambda x: torch.einsum("bik,bjk->bij", x, x), tokens, "m=4 n=4 k=32 batch=2 layout=nt$"),
    "baddbmm": (
        lambda x: torch.baddbmm(x, x, w.expand(2, 32, 32), beta=2, alpha=3),
        tokens,
        "alpha=3 epilogue=residual:2",
    ),
    "padding": (lambda x: conv3(F.pad(x, (1, 1, 1, 1, 2, 0))), video, "d=3 h=6 w=6 .* pad=2:0x1x1"),
    "gate by sample": (
        lambda x: x + per_sample[:, None] * fc(x),
        tokens,
        r"batch=2 .*bias\+gate\+residual .*gate=32x0x1",
    ),
    "residual by sample": (lambda x: conv(x) + per_image[:, :, None, None], image, r"bias\+residual .*=8x0x0x1"),
    "division by 1": (lambda x: fc(x) / 1.0 + x, tokens, r"epilogue=bias\+residual$"),
    "division": (lambda x: (conv(x) + skip) / 2.0, image, r"epilogue=bias\+residual\+mul:0.5$"),
    "layer scale": (lambda x: x + b * fc(x), tokens, r"epilogue=bias\+scale\+residual$"),
    "through views": (lambda x: fc(x).mT.reshape(2, 32, 2, 2) + skip.view(2, 32, 2, 2), tokens, r"bias\+residual$"),
    "hardsigmoid": (lambda x: F.hardsigmoid(conv(x)), image, r"bias\+hardsigmoid$"),
    "clamp": (lambda x: conv(x).clamp(-1, 1), image, r"bias\+clamp:-1:1$"),
    "scalar and rows": (lambda x: fc(x) * b[0] * x[..., :1], tokens, r"bias\+tensor_scale\+row_scale$"),
    "gelu by tanh": (lambda x: gelu_new(fc(x)), tokens, r"bias\+gelu_tanh$"),
    "gelu by erf": (lambda x: (lambda v: v * 0.5 * (1 + torch.erf(v / 2**0.5)))(fc(x)), tokens, r"bias\+gelu$"),
    "nearly gelu": (lambda x: (lambda v: v * 0.5 * (1 + torch.erf(v / 1.42)))(fc(x)), tokens, "epilogue=bias$"),
    "a cast": (lambda x: conv(x).half(), image, "out=f16"),
    "rounding that is meant": (lambda x: conv(x).half().float().relu(), image, "out=f16 epilogue=bias( |$)"),
    "upsampling between casts": (
        lambda x: F.conv2d(
            F.interpolate(x.float(), scale_factor=2.0, mode="nearest-exact").type_as(x), x[:, :, :1, :1]
        ),
        image.bfloat16(),
        "conv bf16 .* upsample=2",
    ),
    "squeeze_": (lambda x: torch.sigmoid(F.linear(x[0], w[:1])).squeeze_(1), tokens, "epilogue=sigmoid$"),
    "unsqueeze_": (lambda x: fc(x).unsqueeze_(0), tokens, "epilogue=bias$"),
    "integers": (lambda x: torch._int_mm(x[0], x[1].T), (8 * tokens).to(torch.int8), "gemm s8 m=4 n=4 k=32"),
}


@pytest.mark.parametrize("case", FUSED)
def test_a_layer_and_its_neighbours_become_one_call(case):
    model, x, pattern = FUSED[case]
    with torch.no_grad():
        (problem,) = rewritten_matches(model, x, tolerance=2e-2 if "cast" in case or "round" in case else 1e-4)
    assert re.search(pattern, problem)


@pytest.mark.parametrize("need_weights", [True, False])
def test_multihead_attentions_projections_are_taken(need_weights):
    mask = torch.tensor([[False, False, True, True], [False] * 4])

    def attend(x):
        result, weights = attention(x, x, x, mask, need_weights)
        return result.contiguous(), weights  # PyTorch 2.11 traces another path than eager takes

    with torch.no_grad():
        problems = rewritten_matches(attend, tokens)
    assert [re.search(r"n=\d+", problem)[0] for problem in problems] == ["n=96", "n=32"]


@pytest.mark.parametrize("norm_first", [True, False])
def test_an_encoder_layers_fast_path_is_opened(norm_first):
    layer = nn.TransformerEncoderLayer(32, 2, 16, activation="gelu", batch_first=True, norm_first=norm_first).eval()
    causal = torch.ones(4, 4, dtype=torch.bool).triu(1)
    with torch.no_grad():
        problems = rewritten_matches(lambda x: layer(x, causal), tokens)
    epilogues = [problem.split("=")[-1] for problem in problems]
    assert epilogues == ["bias", "bias+residual", "scale+bias", "bias+gelu", "bias+residual"]
    assert problems[2].startswith("layernorm")  # the one of its two that lies between layers


def test_fusing_never_changes_what_in_place_code_means():
    weight = torch.randn(4, 4, 1, 1)

    def awkward(x):
        y = F.conv2d(x, weight)
        x.mul_(2)  # between the convolution and what would fuse into it
        y = F.relu(y)
        y.view(-1)[:5] = 7  # through a view, which needs PyTorch's layout
        kept = F.conv2d(y, weight)
        x += F.conv2d(kept.relu(), weight)  # into the other operand
        return x, kept, F.max_pool2d(y, 2), kept[1].as_strided((3, 5), (7, 1), 2)

    assert len(rewritten_matches(awkward, torch.randn(2, 4, 4, 4))) == 4


def test_no_work_moves_past_an_operator_that_writes_in_secret():
    @torch.library.custom_op("warpsmith_tests::double_it", mutates_args=["x"])
    def double_it(x: torch.Tensor) -> None:
        x.mul_(2)

    def model(x):
        y = fc(x)
        double_it(x)
        return y.relu() + x

    with torch.no_grad():
        assert rewritten_matches(model, tokens)


def test_calls_stay_on_their_stream_and_take_no_work_from_another():
    module = make_fx(lambda x: (x @ x).relu().tanh(), tracing_mode="fake")(w)
    for node in module.graph.nodes:
        node.meta["custom"] = {"stream": 0 if "tanh" in node.name else 1}
    rewrite(module.graph, Settings(any_device=True))
    (call,) = module.graph.find_nodes(op="call_function", target=_launch.RUN)
    assert call.args[0].endswith("epilogue=relu")
    assert [node.meta["custom"]["stream"] for node in (call, *call.users)] == [1, 1]


def test_sizes_that_depend_on_data_keep_their_layouts():
    wide = nn.Conv1d(8, 2048, 1)

    def model(x):
        kept = x[:, x[0, :, 0] > 0]
        return fc(kept).relu(), wide(kept.movedim(1, 0).reshape(-1, 8, 8)).sum(0)

    x = tokens.clone()
    x[0, :3, 0] = 1
    with torch.no_grad():
        assert len(rewritten_matches(model, x)) == 2


def test_a_layer_past_the_librarys_limits_is_left():
    with torch.no_grad():
        report = warpsmith.torch.report(
            torch.mm, torch.empty(2**31, 8, device="meta"), torch.empty(8, 8, device="meta")
        )
    (row,) = report.rows
    assert not row.taken
    assert str(2**31) in row.reason


def test_folded_batch_norm_stays_in_f32():
    model = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8, momentum=1.0))
    x = torch.full((2, 3, 8, 8), 128.0)
    with torch.no_grad():
        model[0].weight.fill_(1 / 16)
        model(x)  # learns a mean of 216 and no variance, so that the folded bias is past f16's range
        with torch.autocast("cpu", torch.float16):
            (problem,) = rewritten_matches(model.eval(), x, tolerance=2e-2)
    assert "epilogue=scale+bias" in problem


@pytest.mark.parametrize("pool", [F.avg_pool1d, warpsmith.avg_pool])
def test_the_gradient_of_a_window_that_ceil_mode_cuts_short(pool):
    torch._dynamo.reset()
    x = torch.ones(1, 1, 6, requires_grad=True)
    with warpsmith.emulate():
        torch.compile(lambda x: pool(x, 3, 2, ceil_mode=True), backend="warpsmith")(x).sum().backward()
    torch.testing.assert_close(x.grad.flatten(), torch.tensor([2, 2, 4, 2, 5, 3]) / 6)


def test_checkpointed_layers_are_taken_and_run_again_for_the_gradient():
    torch._dynamo.reset()
    x = tokens.clone().requires_grad_()
    with plain_operators() as problems:
        model = torch.compile(
            lambda x: checkpoint(lambda y: fc(y).sin(), x, use_reentrant=False), backend=without_inductor
        )
        got = torch.autograd.grad(model(x).sum(), x)
    torch.testing.assert_close(got, torch.autograd.grad(fc(x).sin().sum(), x))
    assert ["bias" in problem for problem in problems] == [True, True, False, False]


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed):
    random_graphs.check(seed)


@pytest.mark.parametrize("seed", [100, 101, 102])
def test_random_graphs_through_inductor_on_the_kernels(seed, device):
    assert random_graphs.check(seed, inductor=True, kernels=True, device=device)
