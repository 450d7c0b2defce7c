"""The norms that the back end takes, and the passes that it spares around them."""

import re

import diffusers
import pytest
import torch
import torch.nn.functional as F
from rewriting import plain_operators
from torch import nn

import warpsmith
import warpsmith.torch
from warpsmith.torch import _trace
from warpsmith.torch._comparisons import compares_text
from warpsmith.torch._graph import frames, moments
from warpsmith.torch._graph.nodes import is_view
from warpsmith.torch._graph.rewrite import Settings

torch.manual_seed(0)
conv, wide, conv3 = nn.Conv2d(8, 8, 1), nn.Conv2d(16, 8, 1), nn.Conv3d(8, 8, 3)
image, video = torch.randn(2, 8, 4, 6), torch.randn(1, 8, 4, 4, 6)
gain, shift, per_image = torch.randn(8), torch.randn(8), torch.randn(2, 8, 1, 1)


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    monkeypatch.setattr(frames, "LEAST_PADDED_BYTES", 0)
    monkeypatch.setattr(moments, "LEAST_BYTES", 0)


def rewritten(model, *inputs, dynamic=False, tolerance=1e-4):
    """Returns the problems that ran, and the other operators that are left."""
    torch._dynamo.reset()
    traced = _trace.Traced([], [], [])

    @compares_text
    def backend(module, inputs):
        return _trace.without_inductor(module, inputs, Settings(), traced)

    with torch.no_grad(), plain_operators() as problems:
        compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=dynamic)
        for x in inputs:
            torch.testing.assert_close(compiled(x), model(x), rtol=tolerance, atol=tolerance)
    (graph,) = traced.graphs
    nodes = [node for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload) and not is_view(node)]
    names = [node.target.overloadpacket.__name__ for node in nodes]
    return problems, [name for name in names if name not in ("run", "run_into", "empty", "sym_size")]


def norms_in(problems):
    return [problem for problem in problems if problem.split()[0].endswith("norm")]


TAKEN = {
    "group": (
        lambda x: F.silu(F.group_norm(x, 2, gain, shift, 0.25)),
        r"groupnorm f32 n=2 c=8 h=4 w=6 groups=2 moments=given .*epilogue=scale\+bias\+silu",
    ),
    "by sample": (
        lambda x: F.group_norm(x.sin(), 2) * (1 + per_image) + per_image,
        r"groups=2 epilogue=gate\+residual .*gate=8x0x0x1",
    ),
    "over tokens": (lambda x: F.group_norm(x.flatten(2), 4).view(x.shape), "n=2 c=8 w=24 groups=4 moments=given"),
    "over other images": (
        lambda x: F.group_norm(x.transpose(0, 2), 4).transpose(0, 2),
        "n=4 c=8 h=2 w=6 groups=4( s|$)",
    ),
    "instance": (lambda x: F.instance_norm(x, None, None, gain), "n=2 c=8 .* groups=8 moments=given epilogue=scale$"),
    "batch": (lambda x: F.batch_norm(x, None, None, training=True).relu(), "batchnorm .*given epilogue=relu$"),
    "l2": (lambda x: F.normalize(x) * 2.0 * gain[:, None, None] + 0.0, r"l2norm .*epilogue=mul:2\+scale"),
    "rms": (lambda x: F.rms_norm(x.movedim(1, -1), [8], gain, 0.5).movedim(-1, 1), "rmsnorm .*epilogue=scale"),
    "layer": (lambda x: F.layer_norm(x.movedim(1, -1), [8], gain).movedim(-1, 1), "layernorm .*epilogue=scale"),
    "rms by hand": (lambda x: x / ((x * x).mean(1, True) + 0.5).sqrt(), "rmsnorm f32 n=2 c=8 h=4 w=6 eps=0.5$"),
}


@pytest.mark.parametrize("case", TAKEN)
def test_a_norm_between_layers_is_one_call(case):
    norm, pattern = TAKEN[case]
    problems, _ = rewritten(lambda x: conv(norm(conv(x))), image)
    assert re.search(pattern, problems[1])
    assert ("given" in problems[1]) == problems[0].endswith("moments")


LEFT = {
    "its deviation is used": lambda x: (lambda r: x * r + r)(((x * x).mean(1, True) + 0.5).rsqrt()),
    "its mean is used": lambda x: (lambda t: t[0] + t[1].sum())(
        torch.native_group_norm(x.contiguous(), None, None, 2, 8, 24, 2, 0.5)
    ),
    "of another tensor": lambda x: x.sin() * ((x * x).mean(1, True) + 0.5).rsqrt(),
    "epsilon is outside the root": lambda x: x / ((x * x).mean(1, True).sqrt() + 0.5),
    "it makes a filter": lambda x: x + F.conv2d(x, F.normalize(conv.weight)),
    "Inductor fuses what comes before": lambda x: F.layer_norm(x.sin().movedim(1, -1), [8]).movedim(-1, 1),
}


@pytest.mark.parametrize("case", LEFT)
def test_a_norm_is_left_if(case):
    problems, _ = rewritten(lambda x: conv(LEFT[case](conv(x))), image)
    assert {problem.split()[0] for problem in problems} == {"conv"}


def test_the_moments_of_a_concatenation_are_its_parts():
    def model(x):
        skip = conv(x)
        deep = conv(F.group_norm(skip, 2))
        return wide(F.group_norm(torch.cat([deep, skip], 1), 1))

    images = (torch.randn(n, 8, n + 2, 2 * n + 3).to(memory_format=torch.channels_last) for n in (2, 3))
    problems, left = rewritten(model, *images, dynamic=True)
    assert ["moments" in problem for problem in problems[:5]] == [True, True, True, True, False]
    assert left.count("cat") == 1  # of the moments
    assert "copy_" not in left


@pytest.mark.parametrize("mode", ["replicate", "reflect"])
def test_a_norm_writes_inside_its_padding(mode):
    problems, left = rewritten(lambda x: conv3(F.pad(F.group_norm(x, 2), (1, 1, 1, 1, 2, 0), mode)), video)
    assert re.search(r"strides_y=\d+x384x64x8x1", problems[0])
    assert [name for name in left if name != "clone"] == ["copy_"] * 6


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", ["replicate", "reflect"])
def test_other_padding_is_one_gather(mode, dynamic):
    videos = torch.randn(1, 8, 5, 6, 7), torch.randn(1, 8, 4, 9, 6)
    _, left = rewritten(
        lambda x: conv3(F.pad(x.sin(), (2, -1, 1, 3, 2, 0), mode)), *videos[: 1 + dynamic], dynamic=dynamic
    )
    assert left.count("_unsafe_index") == 1
    assert "convert_element_type" not in left


def test_padding_by_nothing_takes_no_pass():
    x = image.to(memory_format=torch.channels_last)
    _, left = rewritten(lambda x: conv(F.pad(conv(x).contiguous(), (0,) * 4, "replicate")), x)
    assert left == ["clone"]  # of the result, to PyTorch's layout


def test_a_product_is_not_written_into_unevenly_spaced_pixels():
    def model(x):
        pixels = x.movedim(1, -1).contiguous()
        parts = [F.linear(pixels, conv.weight.flatten(1)).relu().movedim(-1, 1), conv(x)]
        return wide(torch.cat([torch.cat(parts, 1), wide.weight[0].expand(2, 16, 1, 6)], 2))

    problems, _ = rewritten(model, image)
    assert ["strides_y" in problem or "strides_d" in problem for problem in problems] == [False, True, False]


def test_a_video_decoder_copies_no_normalised_frame():
    vae = diffusers.AutoencoderKLWan(base_dim=8, dim_mult=[1, 1], num_res_blocks=0, temperal_downsample=[True]).eval()
    problems, left = rewritten(lambda z: vae.decode(z).sample, torch.randn(1, 16, 3, 2, 2), tolerance=1e-3)
    assert len(norms_in(problems)) > 3 * sum(type(m).__name__ == "WanRMS_norm" for m in vae.decoder.modules())
    assert not {"pow", "sum", "div", "exp", "constant_pad_nd", "_unsafe_index"} & set(left)
    assert left.count("copy_") <= 4  # for the convolutions that follow no norm


def test_comparing_a_tensor_with_text_breaks_no_graph():
    def model(x):
        cache = conv(x)
        return conv(cache) if cache != "empty" and not "empty" == cache else x  # noqa: SIM201, SIM300

    with torch.device("cpu"):  # under a mode, PyTorch 2.13 would break the graph too
        assert len(rewritten(model, image)[0]) == 2


def test_norms_run_on_the_kernels_through_inductor(device):
    layer, weight = nn.Conv3d(8, 8, 1).to(device), gain.to(device)

    def model(x):
        first, second = (F.silu(F.normalize(y)) for y in (layer(x), layer(x.cos())))
        early = layer(torch.cat([first[:, :, :1], first], 2))
        late = layer(torch.cat([first[:, :, -1:].clone(), second], 2))
        return layer(F.pad(F.group_norm(late, 2, weight), (1, 1, 0, 1, 1, 0), "replicate")), early

    torch._dynamo.reset()
    x = video.to(device)
    with torch.no_grad(), warpsmith.record() as problems:
        got = torch.compile(model, backend="warpsmith")(x)
        torch.testing.assert_close(got, model(x), rtol=1e-4, atol=1e-4, check_stride=True)
    texts = norms_in(map(str, problems))
    assert sorted(text.split()[0] for text in texts) == ["groupnorm", "l2norm", "l2norm", "l2norm"]
    assert re.search("moments=given .*strides_y", texts[-1])
