"""Work that the back end spells another way, so that no pass is left between its calls."""

import re

import diffusers
import pytest
import torch
import torch._inductor.config
import torch.nn.functional as F
from test_backend_norms import norms_in, rewritten
from torch import nn

import warpsmith
from warpsmith.torch._graph import attention, caches, frames, moments, shuffles

torch.manual_seed(0)
conv, spread, fc = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 32, 3, padding=1), nn.Linear(16, 32)
image, video, tokens = torch.randn(2, 8, 3, 5), torch.randn(1, 8, 3, 2, 3), torch.randn(2, 3, 16)


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    monkeypatch.setattr(frames, "LEAST_PADDED_BYTES", 0)
    monkeypatch.setattr(moments, "LEAST_BYTES", 0)
    monkeypatch.setattr(caches, "LEAST_FREED_BYTES", 0)
    monkeypatch.setattr(attention, "LEAST_TOKENS", 1)
    monkeypatch.setattr(attention, "LEAST_ROOM", 128 * 2 * 60 * 6)
    monkeypatch.setattr(shuffles, "LEAST_CHANNELS", 1)
    monkeypatch.setattr(shuffles, "LAUNCH_US", 0)
    monkeypatch.setattr(shuffles, "BYTES_PER_US", 1)
    with torch._inductor.config.patch(freezing=True):
        yield


def epilogues(problems):
    return [match[1] if (match := re.search(r"epilogue=(\S+)", problem)) else "" for problem in problems]


def heads(count, tokens, width=264):
    return torch.randn(1, tokens, count, width).half().transpose(1, 2)


query, key, value = heads(2, 200), heads(2, 40), heads(2, 40)
mask = torch.rand(200, 40) < 0.7
mask[5] = False


@pytest.mark.parametrize("options", [{}, {"scale": 0.25}, {"attn_mask": mask}], ids=["plain", "scale", "mask"])
def test_wide_heads_run_as_products_on_chunks_of_queries(options):
    def model(q):
        return F.scaled_dot_product_attention(q, key, value, **options).transpose(1, 2).view(200, -1)

    problems, left = rewritten(model, query, tolerance=3e-3)
    assert [re.search(r"m=\d+ n=\d+", problem)[0] for problem in problems] == [
        f"m={m} n={n}" for m in (128, 72) for n in (40, 264)
    ]
    assert "out=f32" in problems[0]
    assert not any("attention" in name for name in left)


def test_one_heads_weights_are_divided_by_their_sum_in_the_epilogue():
    def model(q):
        return F.scaled_dot_product_attention(q, key[:, :1], value[:, :1], scale=0.125)

    assert epilogues(rewritten(model, query[:, :1], tolerance=3e-3)[0]) == ["mul:0.125", "row_scale"]


ATTENTION_LEFT = {
    "causal": lambda q: F.scaled_dot_product_attention(q, key, value, is_causal=True),
    "narrow": lambda q: F.scaled_dot_product_attention(q[..., :256], key[..., :256], value[..., :256]),
    "f32": lambda q: F.scaled_dot_product_attention(q.float(), key.float(), value.float()),
    "its logsumexp is used": lambda q: torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, key, value),
    "shared keys": lambda q: F.scaled_dot_product_attention(q, key[:, :1], value[:, :1], enable_gqa=True),
}


@pytest.mark.parametrize("case", [*ATTENTION_LEFT, "dynamic"])
def test_attention_is_left_if(case):
    model = ATTENTION_LEFT.get(case, lambda q: F.scaled_dot_product_attention(q, q, q))
    assert rewritten(model, query, dynamic=case == "dynamic", tolerance=3e-3)[0] == []


def geglu(y):
    hidden, gate = y.chunk(2, -1)
    return hidden * F.gelu(gate)


GATED = {
    "geglu": (lambda x: geglu(fc(x)), tokens, ["bias+gelu", "bias+gate"]),
    "bias apart": (lambda x: geglu(fc(x.transpose(0, 1))), tokens, ["bias+gelu", "bias+gate"]),
    "swiglu": (lambda x: (lambda y: F.silu(y[..., :16]) * y[..., 16:])(x @ fc.weight.T), tokens, ["", "silu+gate"]),
    "glu": (lambda x: F.glu(fc(x)), tokens, ["bias+sigmoid", "bias+gate"]),
    "convolution": (lambda x: F.glu(spread(x), 1), image, ["bias+sigmoid", "bias+gate"]),
    "two projections": (lambda x: F.silu(fc(x)) * (x @ fc.weight.T), tokens, ["", "bias+silu+gate"]),
}


@pytest.mark.parametrize("case", GATED)
def test_a_gated_unit_leaves_no_elementwise_pass(case):
    model, x, expected = GATED[case]
    problems, left = rewritten(model, x)
    assert epilogues(problems) == expected
    assert set(left) <= {"clone"}


NOT_GATED = {
    "a half is read again": lambda y: geglu(y) + y[..., :16],
    "halves of the samples": lambda y: F.glu(y, 0),
    "halves of each head": lambda y: geglu(y.view(2, 3, 2, 16)),
    "they overlap": lambda y: y[..., :16] * y[..., 8:24].relu(),
}


@pytest.mark.parametrize("case", NOT_GATED)
def test_a_projection_stays_whole_if(case):
    assert len(rewritten(lambda x: NOT_GATED[case](fc(x)), tokens)[0]) == 1


def shuffled(y, *factors):
    n, _, *pixels = y.shape
    axes = len(factors)
    order = [0, 1, *(axis for i in range(2, 2 + axes) for axis in (i + axes, i))]
    sizes = [size * factor for size, factor in zip(pixels, factors, strict=True)]
    return y.reshape(n, -1, *factors, *pixels).permute(order).reshape(n, -1, *sizes)


spread3, conv3, widen = nn.Conv3d(8, 96, 1), nn.Conv3d(8, 8, 1), nn.Linear(8, 96)
SHUFFLES = {
    "pixel_shuffle": (lambda x: conv(F.leaky_relu(F.pixel_shuffle(spread(x), 2))), image, 2),
    "frames too": (lambda x: conv3(shuffled(spread3(x), 3, 2, 2)), video, 6),
    "after a product": (lambda x: conv3(shuffled(widen(x.movedim(1, -1)).movedim(-1, 1), 1, 3, 4)), video, 3),
    "along rows": (lambda x: conv(shuffled(spread(x), 1, 4)), image, 1),
}


class Holding(nn.Module):
    """Its layers' weights can be frozen."""

    def __init__(self, function):
        super().__init__()
        self.layers, self.forward = nn.ModuleList([conv, conv3, spread, spread3, widen]), function


@pytest.mark.parametrize("case", SHUFFLES)
def test_depth_to_space_takes_no_pass(case):
    model, x, calls = SHUFFLES[case]
    problems, left = rewritten(Holding(model), x.movedim(1, -1).contiguous().movedim(-1, 1))
    assert len(problems) == calls + 1
    assert set(left) <= {"clone"}


def test_few_channels_take_one_copy(monkeypatch):
    monkeypatch.setattr(shuffles, "LEAST_CHANNELS", 64)
    assert len(rewritten(Holding(SHUFFLES["frames too"][0]), video)[0]) == 2


def test_heads_are_not_taken_for_depth_to_space():
    def model(x):
        return widen(x[0].flatten(1).T).view(1, 15, 8, 12).transpose(1, 2).contiguous().cumsum(-1)

    assert rewritten(Holding(model), image)[0][0].startswith("gemm")


def test_a_product_is_not_taken_for_its_own_bias():
    rewritten(lambda x: x[1, 0] + (x[0, :1] @ fc.weight[:16]).view(16), tokens)


def test_upsampling_is_found_behind_joined_frames_and_views():
    def model(x):
        first = F.interpolate(x[:, :, 0].repeat(1, 1, 2, 1), scale_factor=2.0)
        frames = torch.cat([first[:, :, None], F.interpolate(x[:, :, 1:], scale_factor=(2, 4, 2))], 2)
        return spread(frames.transpose(1, 2).flatten(0, 1))

    (problem,), _ = rewritten(model, video)
    assert re.search("n=5 c=8 h=4 w=3 .* upsample=2 ", problem)


def test_frames_that_were_not_upsampled_are_read_whole():
    def model(x):
        large = F.interpolate(x, scale_factor=2.0)
        return conv3(torch.cat([large, large.cumsum(-1)], 2))

    assert "upsample" not in rewritten(model, video)[0][0]


def test_chunks_with_different_norms_stay_apart():
    def model(x):
        return conv(torch.cat([F.group_norm(part, groups) for part, groups in zip(x.split(1), (2, 4), strict=True)]))

    assert len(norms_in(rewritten(model, image)[0])) == 2


DECODERS = {
    "spatial norms": lambda: diffusers.AutoencoderKLCogVideoX(
        block_out_channels=(8, 8),
        down_block_types=("CogVideoXDownBlock3D",) * 2,
        up_block_types=("CogVideoXUpBlock3D",) * 2,
        latent_channels=8,
        layers_per_block=0,
        norm_num_groups=2,
        temporal_compression_ratio=2,
    ),
    "chunked norms": lambda: diffusers.AutoencoderKLMochi(
        encoder_block_out_channels=(32, 32),
        decoder_block_out_channels=(32, 32),
        latent_channels=8,
        layers_per_block=(1, 0, 0),
        temporal_expansions=(3,),
        spatial_expansions=(2,),
        add_attention_block=(False,) * 3,
    ),
}


def decoded(case, frames):
    vae = DECODERS[case]().eval()
    return rewritten(lambda z: vae.decode(z).sample, torch.randn(1, 8, frames, 2, 3), tolerance=1e-3)


def test_a_spatial_norm_is_one_call_that_writes_beside_the_cached_frames():
    problems, left = decoded("spatial norms", 5)
    modulated = [problem for problem in norms_in(problems) if "scale+bias+gate+residual+silu" in problem]
    assert len(modulated) == 6
    assert all(re.search(r" w=2 .*strides_gate=\d+x8x0x1", problem) for problem in modulated)
    assert not {"exp", "sigmoid", "var_mean"} & set(left)


def test_a_norm_of_each_frame_is_one_call_however_it_was_chunked():
    problems, left = decoded("chunked norms", 3)
    assert [re.search(r"n=\d+", problem)[0] for problem in norms_in(problems) if "+silu" in problem][-2:] == ["n=9"] * 2
    assert not {"cat", "exp", "sigmoid", "_unsafe_index"} & set(left)


def test_cached_frames_do_not_keep_their_chunk_alive():
    def model(x):
        early = torch.cat([x[:, :, :1], conv3(x)], 2)
        late = torch.cat([early[:, :, -1:].clone(), conv3(conv3(early))], 2)
        return conv3(late)

    assert rewritten(model, video)[1].count("copy_") == 3


def test_it_all_runs_on_the_kernels_through_inductor(device):
    layers = nn.ModuleList([nn.Conv2d(8, 64, 1), nn.Conv2d(8, 8, 1), nn.Linear(8, 528)]).to(device, torch.half)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = layers

        def forward(self, x):
            widen, narrow, project = self.layers
            large, guide = F.pixel_shuffle(widen(x), 2), F.interpolate(x, scale_factor=2.0)
            modulated = F.group_norm(F.glu(large, 1), 2) * narrow(guide)
            q = geglu(project(narrow(modulated).flatten(2).mT))[:, None]
            return F.scaled_dot_product_attention(q, q, q)

    torch._dynamo.reset()
    x = image.to(device, torch.half)
    with torch.no_grad(), warpsmith.record() as problems:
        got = torch.compile(Model(), backend="warpsmith")(x)
        torch.testing.assert_close(got, Model()(x), rtol=1e-2, atol=1e-2)
    texts = "\n".join(map(str, problems))
    assert all(word in texts for word in ("strides_y", "strides_gate", "bias+gelu", "out=f32"))
