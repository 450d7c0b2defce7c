"""Quantised and grouped products: the functions, the checkpoints' layouts, and the back end."""

import itertools

import numpy
import pytest
import torch
import transformers
from conftest import exact, same
from rewriting import without_inductor

import warpsmith
import warpsmith.torch

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def powers(*shape, like):
    return (2.0 ** torch.randint(-2, 2, shape)).to(like.device)


def times(matrix, scale, rows, columns):
    """Its true values, for scales of blocks with those sides."""
    spread = scale.cpu().repeat_interleave(rows, -2).repeat_interleave(columns, -1)
    return matrix.cpu().double() * spread[..., : matrix.shape[-2], : matrix.shape[-1]]


def by_groups(a, b, ends):
    spans = list(itertools.pairwise([0, *ends]))
    if b.ndim == 2:
        return torch.stack([a[:, start:end] @ b[start:end] for start, end in spans])
    return torch.cat([a[start:end] @ matrix for (start, end), matrix in zip(spans, b, strict=True)])


def words(codes, axis, bits, order=None):
    """Packs neighbours along an axis into int32, the first in the lowest bits unless `order` lists another first."""
    codes = codes.movedim(axis, -1).unflatten(-1, (-1, 32 // bits))
    codes = codes[..., order] if order else codes
    return (codes << torch.arange(0, 32, bits)).sum(-1).to(torch.int32).movedim(-1, axis).contiguous()


def checkpoint(format, bits, q, scales, zeros):
    """From q [k, n], and the others [groups, n]."""
    if format == "awq":
        return words(q, 1, 4, [0, 2, 4, 6, 1, 3, 5, 7]), scales, words(zeros, 1, 4, [0, 2, 4, 6, 1, 3, 5, 7])
    if format == "compressed-tensors":
        return words(q.t(), 1, bits), scales.t().contiguous(), words(zeros.t(), 0, bits)
    return words(q, 0, bits), scales, words(zeros - int(format == "gptq"), 1, bits)


@pytest.mark.parametrize(
    ("format", "bits", "shuffled"),
    [("gptq", 4, True), ("gptq_v2", 4, False), ("awq", 4, False), ("compressed-tensors", 4, False), ("gptq", 8, False)],
)
def test_a_packed_checkpoint_multiplies_as_its_weights_do(integers, format, bits, shuffled):
    k, n, group = 192, 24, 64
    x, bias = integers(2, 3, k, dtype=torch.float16), integers(n, dtype=torch.float32)
    q, zeros = torch.randint(2**bits, (k, n)), torch.randint(1, 2**bits, (k // group, n))
    scales = powers(k // group, n, like=q).half()
    g_idx = (torch.randperm(k) if shuffled else torch.arange(k)).int() // group
    tensors = (*checkpoint(format, bits, q, scales, zeros), g_idx)
    packed = warpsmith.pack_weights(*tensors, format=format, bits=bits)
    assert (packed.order is not None) == shuffled
    got = warpsmith.quantised_linear(x, packed.to(x.device), bias, out_dtype="float32")
    same(got, x.cpu().double() @ ((q - zeros[g_idx]) * scales[g_idx].double()) + bias.cpu())

    from_numpy = warpsmith.pack_weights(*(tensor.numpy() for tensor in tensors), format=format, bits=bits)
    assert numpy.array_equal(from_numpy.values, packed.values)
    assert numpy.array_equal(from_numpy.scales, packed.scales)


def test_packing_says_what_is_wrong():
    weights, scales = torch.zeros(16, 8, dtype=torch.int32), torch.ones(2, 8, dtype=torch.float16)
    symmetric = warpsmith.pack_weights(weights, scales, format="gptq", dtype=torch.bfloat16)
    assert (symmetric.scales[0, 0].tolist(), symmetric.group_size) == ([1, 8], 64)
    for changes, message in [
        ({"format": "awq"}, "Check the format"),
        ({"format": "gguf"}, "format"),
        ({"bits": 3}, "bits is 4"),
        ({"group_size": 48}, "2 groups of 8 columns, where 3"),
        ({"scales": scales.float()}, "f16 or bf16"),
        ({"scales": scales.float() * 1e6, "dtype": "float16"}, "not finite"),
        ({"g_idx": torch.zeros(128, dtype=torch.int32)}, "each group 64 terms"),
        ({"zeros": weights}, "zeros has 16 groups"),
    ]:
        with pytest.raises(warpsmith.InputError, match=message):
            warpsmith.pack_weights(**{"weights": weights, "scales": scales, "format": "gptq"} | changes)


def scaled_operands(integers, a_block, b_block, m=24, n=144, k=272):
    a, b = integers(m, k, dtype=E4M3), integers(n, k, dtype=E5M2).t()
    scale_a = powers(-(-m // a_block[0]), -(-k // a_block[1]), like=a)
    scale_b = powers(-(-k // b_block[0]), -(-n // b_block[1]), like=a)
    return (a, b, scale_a, scale_b), times(a, scale_a, *a_block) @ times(b, scale_b, *b_block)


WHOLE = 1024
BLOCKS = [((WHOLE, WHOLE), (WHOLE, WHOLE)), ((1, WHOLE), (WHOLE, 1)), ((1, 128), (128, 128))]


@pytest.mark.parametrize(("a_block", "b_block"), BLOCKS)
def test_scaled_products_by_function_and_through_the_back_end(integers, a_block, b_block):
    operands, expected = scaled_operands(integers, a_block, b_block)
    bias = integers(144, dtype=torch.bfloat16)
    expected = (expected + bias.cpu()).relu()
    same(warpsmith.scaled_matmul(*operands, bias=bias, activation="relu"), expected)

    def layer(*operands):
        return torch._scaled_mm(*operands, bias, out_dtype=torch.bfloat16).relu()

    with warpsmith.record() as problems:
        same(torch.compile(layer, backend=without_inductor, dynamic=False)(*operands), expected)
    assert ["bias+relu" in str(problem) for problem in problems] == [True]


def test_the_back_end_takes_the_second_form_of_scaled_products(integers):
    (a, b, scale_a, scale_b), expected = scaled_operands(integers, (1, 128), (128, 128), n=256, k=384)
    padded = torch.nn.functional.pad(scale_b.t(), (0, 1)).t()

    def layer(a, b, scale_a, scale_b):
        return torch.ops.aten._scaled_mm_v2(a, b, [scale_a], [4], [0], [scale_b], [5], [0], None, torch.bfloat16)

    with warpsmith.record() as problems:
        same(torch.compile(layer, backend=without_inductor)(a, b, scale_a.t().contiguous().t(), padded), expected)
    assert "b_block=128x128" in str(problems[0])


def test_grouped_products_and_their_gradients(integers):
    ends = [8, 8, 19, 40]
    a, w = integers(40, 16, dtype=torch.bfloat16, grad=True), integers(4, 24, 16, dtype=torch.bfloat16, grad=True)
    offsets, grad = torch.tensor(ends, dtype=torch.int32, device=a.device), integers(40, 24, dtype=torch.bfloat16)
    wide = exact(a, w)
    result = by_groups(wide[0], wide[1].mT, ends)
    expected = result, *torch.autograd.grad(result, wide, grad.cpu().double())
    compiled = torch.compile(lambda a, b, offsets: torch._grouped_mm(a, b, offsets), backend=without_inductor)
    for function in (warpsmith.grouped_matmul, compiled):
        with warpsmith.record() as problems:
            got = function(a, w.mT, offsets)
            for ours, theirs in zip((got, *torch.autograd.grad(got, (a, w), grad)), expected, strict=True):
                same(ours.detach(), theirs.detach())
        assert sorted("group_axis=k" in str(problem) for problem in problems) == [False, False, True]


def test_what_lies_past_the_last_group_has_a_gradient_of_zero(integers):
    a, experts, b = (integers(*shape, grad=True) for shape in [(9, 8), (2, 8, 4), (8, 4)])
    offsets = torch.tensor([2, 6], dtype=torch.int32, device=a.device)
    x, w, y = exact(a, experts, b)
    for ours, inputs, theirs, wide in (
        (warpsmith.grouped_matmul(a, experts, offsets)[:6], (a, experts), by_groups(x[:6], w, [2, 6]), (x, w)),
        (warpsmith.grouped_matmul(a, b, offsets), (a, b), x[:, :6] @ y[:6], (x, y)),
    ):
        for got, expected in zip(
            torch.autograd.grad(ours.sum(), inputs), torch.autograd.grad(theirs.sum(), wide), strict=True
        ):
            same(got, expected)


def test_a_compiled_grouped_product_may_be_summed_over_its_rows(integers):
    a, w = integers(16, 16, dtype=torch.bfloat16), integers(2, 16, 8, dtype=torch.bfloat16)
    offsets = torch.tensor([8, 16], dtype=torch.int32, device=a.device)
    compiled = torch.compile(lambda a, w, offsets: torch._grouped_mm(a, w, offsets).sum(0), backend=without_inductor)
    same(compiled(a, w, offsets), by_groups(*exact(a, w), [8, 16]).sum(0))


def test_scaled_groups(integers):
    ends = [5, 5, 30]
    a, b = integers(30, 256, dtype=E4M3), integers(3, 32, 256, dtype=E4M3).mT
    offsets = torch.tensor(ends, dtype=torch.int32, device=a.device)
    scale_a, scale_b = powers(30, 2, like=a), powers(3, 32, like=a)
    got = warpsmith.scaled_matmul(a, b, scale_a, scale_b, offsets=offsets)
    same(got, by_groups(times(a, scale_a, 1, 128), times(b, scale_b[:, None], 256, 1), ends))
    with pytest.raises(warpsmith.InputError, match=r"scale_a has shape \[30, 3\]"):
        warpsmith.scaled_matmul(a, b, powers(30, 3, like=a), scale_b, offsets=offsets)
    with pytest.raises(warpsmith.InputError, match="2 offsets for 3 matrices"):
        warpsmith.scaled_matmul(a, b, scale_a, scale_b, offsets=offsets[:2])
    result = warpsmith.scaled_matmul(a, b, scale_a.requires_grad_(), scale_b, offsets=offsets)
    with pytest.raises(NotImplementedError, match="no derivatives"):
        result.sum().backward()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_graph_follows_new_offsets(integers):
    a, b = integers(300, 64, dtype=torch.bfloat16), integers(3, 64, 32, dtype=torch.bfloat16)
    offsets, graph = torch.tensor([100, 200, 300], dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    warpsmith.grouped_matmul(a, b, offsets)
    with torch.cuda.graph(graph):
        result = warpsmith.grouped_matmul(a, b, offsets)
    for ends in ([0, 1, 300], [299, 299, 300]):
        offsets.copy_(torch.tensor(ends))
        graph.replay()
        same(result, by_groups(*exact(a, b), ends))


def test_batch_invariance_reaches_the_problem(integers):
    x, w = integers(3, 16, dtype=torch.bfloat16), integers(8, 16, dtype=torch.bfloat16, grad=True)
    with warpsmith.record() as problems:
        warpsmith.linear(x, w, batch_invariant=True)
        warpsmith.linear(x, w.detach(), batch_invariant=True)
    assert [str(problem).endswith("invariant=1") for problem in problems] == [True, True]
    with pytest.raises(warpsmith.InputError, match="invariant"):
        warpsmith.rms_norm(x, 16, batch_invariant=True)


@pytest.mark.parametrize(
    ("config", "own"),
    [
        (transformers.Qwen3MoeConfig, {"num_experts": 4, "moe_intermediate_size": 32}),
        (transformers.MixtralConfig, {"num_local_experts": 4}),
    ],
)
def test_models_of_experts_compile_and_match_eager(device, config, own):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16, "vocab_size": 64, "num_experts_per_tok": 2}
    config = config(num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=2, **sizes, **own)
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="grouped_mm")
    model, ids = model.to(device, torch.bfloat16).eval(), torch.randint(64, (2, 8), device=device)
    with torch.no_grad(), warpsmith.record() as problems:
        assert warpsmith.torch.report(model, ids, use_cache=False).taken_share >= 0.95
        got = torch.compile(model, backend=without_inductor, fullgraph=True)(ids, use_cache=False).logits
        torch.testing.assert_close(got, model(ids, use_cache=False).logits, rtol=0.02, atol=0.004)
    assert sum("groups=4" in str(problem) for problem in problems) == 2
