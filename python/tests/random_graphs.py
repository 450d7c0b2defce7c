"""Draws small random programs, and compares the rewritten graph with eager PyTorch.

    python random_graphs.py FIRST LAST [--inductor] [--kernels] [--device cuda]

runs a range of seeds, and prints the source of each program that differs.
"""

import argparse
import contextlib
import copy
import math
import random
import sys
import traceback
import warnings
from unittest import mock

import torch
import torch.nn.functional as F
from rewriting import plain_operators, without_inductor
from torch import nn

import warpsmith
import warpsmith.torch
from warpsmith.torch._graph import caches, frames, moments, shuffles

ELEMENTWISE = [
    *(f"F.{name}({{0}})" for name in ["relu", "relu6", "silu", "gelu", "hardswish", "hardsigmoid", "elu"]),
    "F.gelu({0}, approximate='tanh')",
    "F.leaky_relu({0}, 0.2)",
    "{0}.sigmoid()",
    "{0}.tanh()",
    "{0}.sin()",
    "{0}.clamp(-0.3, 0.7)",
    "{0}.clamp(min=-0.1)",
    "{0} / 2.0",
    "{0} * -1.5",
    "-{0}",
    "{0} + 0.5",
    "1 - {0}",
    "{0} * {0}",
    "{0} * {0}.sigmoid()",
    "{0} * (1.702 * {0}).sigmoid()",
    "0.5 * {0} * (1 + torch.erf({0} / 2**0.5))",
    "0.5 * {0} * (1 + torch.tanh(0.7978845608028654 * ({0} + 0.044715 * {0} ** 3)))",
    "0.5 * {0} * (1 + torch.tanh(0.8 * {0}))",
    "{0}.clone()",
    "{0}.contiguous()",
    "F.dropout({0} * 1, 0.5, False)",  # eager returns its input, but a traced graph copies it
]
BINARY = ["{0} + {1}", "{1} + {0}", "{0} - {1}", "{1} - {0}", "{0} * {1}", "torch.add({0}, {1}, alpha=0.5)"]
IN_PLACE = ["{0}.relu_()", "{0}.mul_(0.5)", "{0}[:1].add_(1)", "{0}[..., :1].zero_()", "{0}.transpose(0, -1)[0].neg_()"]


class Program(nn.Module):
    """Grows a line at a time. A line that eager PyTorch refuses for any of the trial inputs is dropped."""

    def __init__(self, seed):
        super().__init__()
        self.random = r = random.Random(seed)
        torch.manual_seed(seed)
        self.trains, self.autocasts, self.dynamic, self.frozen = (r.random() < p for p in (0.3, 0.2, 0.2, 0.25))
        self.p, self.lines, self.names = nn.ParameterList(), [], ["x"]
        shape = [
            r.choice([1, 2, 3]),
            r.choice([1, 4, 4, 8]),
            *(r.randint(2, 7) for _ in range(r.choice([0, 1, 2, 2, 3]))),
        ]
        shapes = [shape, [shape[0] + 2, *shape[1:]]] if self.dynamic else [shape]
        if self.dynamic and len(shape) > 3 and r.random() < 0.6:
            shapes[1][-1] += 3
        order = r.choice([list(range(len(shape))), [0, *range(2, len(shape)), 1]])
        self.inputs = [torch.empty_permuted(sizes, order).normal_() for sizes in shapes]
        self.values = {"x": self.inputs[0]}
        moves = [self.layer] * 4 + [self.elementwise, self.binary] * 3 + [self.view] * 2
        moves += [self.norm, self.norm, self.in_place, self.join, self.pool, self.resize, self.attention]
        moves += [self.norm_between_layers] * 3 + [self.gated, self.shuffle, self.guided_norm]
        for count in range(r.randint(2, 12)):
            name = self.names[-1] if r.random() < 0.8 else r.choice(self.names)
            self.attempt((self.layer if count == 0 else r.choice(moves))(name, self.values[name]))
        self.results = [self.names[-1], *r.sample(self.names, r.choice([0, 0, 1]))]

    def source(self, results):
        return "\n    ".join(["def forward(p, x):", *self.lines, f"return {', '.join(results)},"])

    def function(self, results):
        scope = {"torch": torch, "F": F}
        exec(self.source(results), scope)
        return scope["forward"]

    def attempt(self, expression):
        if expression is None:
            return
        self.names.append(f"v{len(self.names)}")
        self.lines.append(f"{self.names[-1]} = {expression}")
        try:
            for x in reversed(self.inputs):
                with self.mode("cpu"):
                    values = self.function(self.names)(self.p, x.clone().requires_grad_(self.trains))
                if not 0 < values[-1].numel() < 20000 or values[-1].ndim < 2:
                    raise IndexError
                if self.trains:
                    sum(value.sum() for value in values).backward()
            self.values = dict(zip(self.names, values, strict=True))
        except (RuntimeError, IndexError, ValueError):
            del self.names[-1], self.lines[-1]

    @contextlib.contextmanager
    def mode(self, device):
        with torch.set_grad_enabled(self.trains), torch.autocast(device, torch.bfloat16, self.autocasts):
            yield

    def tensor(self, *shape, terms=1, low=None):
        values = torch.randn(shape) / terms**0.5
        self.p.append(nn.Parameter(values if low is None else values.abs() + low))
        return f"p[{len(self.p) - 1}]"

    def maybe(self, *shape):
        return self.tensor(*shape) if self.random.random() < 0.6 else None

    def layer(self, name, value):
        return (self.convolution if 2 < value.ndim < 6 and self.random.random() < 0.7 else self.product)(name, value)

    def convolution(self, name, value):
        r, axes, c = self.random, value.ndim - 2, value.shape[1]
        groups = r.choice([1, 1, 1, 2, c])
        k, window = r.choice([c, 4, 8]), [r.choice([1, 2, 3]) for _ in range(axes)]
        stride, padding, dilation = r.choice([1, 1, 2]), r.choice([0, 1, 1, 2]), r.choice([1, 1, 1, 2])
        if c % groups or k % groups:
            groups = 1
        if r.random() < 0.2:
            weight = self.tensor(c, k // groups, *window, terms=c * 2**axes)
            geometry = f"{stride}, {padding}, {r.choice([0, 0, 1])}, {groups}, {dilation}"
            return f"F.conv_transpose{axes}d({name}, {weight}, {self.maybe(k)}, {geometry})"
        weight = self.tensor(k, c // groups, *window, terms=c * 2**axes)
        padding = "'same'" if stride == 1 and r.random() < 0.4 else padding
        return f"F.conv{axes}d({name}, {weight}, {self.maybe(k)}, {stride}, {padding}, {dilation}, {groups})"

    def product(self, name, value):
        k, n, kind = value.shape[-1], self.random.choice([value.shape[-1], 4, 8, 1]), self.random.randrange(7)
        if kind == 0:
            return f"{name} @ {self.tensor(k, n, terms=k)}"
        if kind == 1:
            return f"{name} @ {name}.mT / {k}"
        if kind == 2 and value.ndim == 2:
            addend = self.tensor(*self.random.choice([(n,), (1,), (len(value), n), (len(value), 1)]))
            return f"torch.addmm({addend}, {name}, {self.tensor(k, n, terms=k)}, beta=0.5, alpha=-2)"
        if kind == 2:
            return f"{self.tensor(n, value.shape[-2], terms=value.shape[-2])} @ {name}"
        if kind == 3:
            return " * ".join(f"F.linear({name}, {self.tensor(n, k, terms=k)}, {self.tensor(n)}).sin()" for _ in "ab")
        return f"F.linear({name}, {self.tensor(n, k, terms=k)}, {self.maybe(n)})"

    def attention(self, name, value):
        k = value.shape[-1]
        q, key, v = (f"F.linear({name}, {self.tensor(8, k, terms=k)})" for _ in range(3))
        written = f"({q} @ {key}.mT).softmax(-1) @ {v}"
        return self.random.choice([written, f"F.scaled_dot_product_attention({q}, {key}, {v})"])

    def elementwise(self, name, value):
        casts = ["{0}.float()", "{0}.to(torch.bfloat16)"] * 2 if self.autocasts else []
        return self.random.choice(ELEMENTWISE + casts).format(name)

    def binary(self, name, value):
        r = self.random
        alike = [other for other in self.names if self.values[other].shape == value.shape and other != name]
        if alike and r.random() < 0.5:
            other = r.choice(alike)
            other = r.choice([other, other, f"{other}[:, :1]", f"{other}[..., :1, :]", f"{other}.mean(-1, True)"])
        else:
            shape = [size if r.random() < 0.6 else 1 for size in value.shape][r.choice([0, 0, 1, value.ndim]) :]
            other = self.tensor(*shape)
        if r.random() < 0.1:
            return f"torch.addcmul({other}, {name}, {self.tensor(value.shape[-1])}, value=0.5)"
        return r.choice(BINARY).format(name, other)

    def norm(self, name, value):
        r, c, last = self.random, value.shape[1], value.shape[-1]
        statistics = f"{self.tensor(c)}.detach(), {self.tensor(c, low=0.5)}.detach()"
        affine = r.choice([f"{self.tensor(c)}, {self.tensor(c)}", "None, None"])
        norms = [f"F.batch_norm({name}, {statistics}, {affine})"] * 3
        # A large epsilon keeps rounding from being blown up where a group is nearly constant.
        norms += [f"F.batch_norm({name}, None, None, {affine}, True, eps=0.5)"]
        norms += [f"F.group_norm({name}.contiguous(), {r.choice([1, 2])}, {affine}, 0.5)"]
        norms += [f"F.layer_norm({name}, [{last}], {self.tensor(last)}, {self.maybe(last)}, 0.5)"]
        return r.choice(norms)

    def norm_between_layers(self, name, value):
        r, c, axes = self.random, value.shape[1], value.ndim - 2
        if not 0 < axes < 4:
            return None
        weight, groups, last = self.maybe(c), r.choice([1, 2, c]), f"{name}.movedim(1, -1)"
        affine = f"{weight}, {weight and self.maybe(c)}"
        # The CPU's group norm fails on some layouts, and so does its gradient.
        x = name if not self.trains and r.random() < 0.5 else f"{name}.contiguous()"
        sizes = f"len({name}), {c}, {name}[0, 0].numel(), {groups}"
        squares = r.choice([f"{name}.float().pow(2)", f"({name} * {name})", f"{name}.abs()"])
        mean = f"{squares}.mean({r.choice([1, 1, 1, -1, 0, (1, 2)])}, True)"
        norms = [
            *[f"F.group_norm({x}, {groups}, {affine}, 0.5)"] * 3,
            f"F.group_norm({x}.flatten(2), {groups}, {affine}, 0.5).reshape({name}.shape)",
            f"F.group_norm({name}.transpose(0, 1).contiguous(), 1, eps=0.5).transpose(0, 1)",
            f"(t := torch.native_group_norm({name}.contiguous(), None, None, {sizes}, 0.5))[0] * t[2].detach().mean()",
            f"F.instance_norm({name}, None, None, {affine}, eps=0.5)",
            f"F.batch_norm({name}, None, None, {affine}, True, eps=0.5)",
            f"F.layer_norm({last}, [{c}], {affine}, 0.5).movedim(-1, 1)",
            f"F.rms_norm({last}, [{c}], {weight}, 0.5).movedim(-1, 1)",
            f"F.normalize({name}.float(), {r.choice([2, 2, 2, 1])}, 1, 1.5).to({name}.dtype) * 2.0 + 0.0",
            f"{name} / ({mean} + 0.5).sqrt()",
            f"(t := ({mean} + 0.5).rsqrt()) * {name}{r.choice(['', '', ' + t', '.flip(-1)'])}",
        ]
        self.attempt(r.choice(norms))
        for move in r.sample([self.binary, self.elementwise, self.join_frames, self.join_frames], r.randint(0, 3)):
            self.attempt(move(self.names[-1], self.values[self.names[-1]]))
        value = self.values[self.names[-1]]
        return self.convolution(self.names[-1], value) if 2 < value.ndim < 6 else None

    def join_frames(self, name, value):
        """As causal decoders do, with a cache of the last frames or with the first one repeated."""
        r, axes = self.random, value.ndim - 2
        if axes < 2:
            return None
        if r.random() < 0.3:
            pads = [r.choice([0, 1, 1, 2]) for _ in range(2 * axes)]
            # The CPU's padding keeps channels last, but PyTorch's fake tensors say that it packs its result.
            return f"F.pad({name}.contiguous(), {pads}, '{r.choice(['replicate', 'reflect'])}')"
        if r.random() < 0.5:
            self.attempt(f"torch.cat([{name}[:, :, :1].repeat(1, 1, 2{', 1' * (axes - 1)}), {name}], 2)")
            self.attempt(self.convolution(self.names[-1], self.values[self.names[-1]]))
        other = r.choice([n for n in self.names if self.values[n].shape[:2] == value.shape[:2]])
        caches = [
            "{0}",
            "{0}[:, :, -2:].clone()",
            "{0}[:, :, -1].unsqueeze(2)",
            "{0}[:, :, ::2]",
            "{0}[:, :, 1:].sin()",
        ]
        parts = [r.choice(caches).format(source) for source in (other, name)]
        return f"torch.cat([{', '.join(r.sample([*parts, name], r.choice([2, 3])))}], {r.choice([2, 2, 2, -1])})"

    def gated(self, name, value):
        r, axis = self.random, self.random.choice([1, -1])
        weight = self.tensor(16, value.shape[axis], *[1] * (value.ndim - 2) * (axis == 1), terms=value.shape[axis])
        layer = f"conv{value.ndim - 2}d" if axis == 1 and 2 < value.ndim < 6 else "linear"
        self.attempt(f"F.{layer}({name}, {weight}, {self.maybe(16)})")
        halves = [f"(t := {self.names[-1]}.chunk(2, {r.choice([axis, axis, axis, 0])}))[0]", "t[1]"]
        gated = " * ".join(r.choice(["{0}", r.choice(ELEMENTWISE[:9])]).format(half) for half in halves)
        return r.choice([gated, gated, f"F.glu({self.names[-1]}, {axis})"])

    def shuffle(self, name, value):
        r, axes, c = self.random, value.ndim - 2, value.shape[1]
        if not 0 < axes < 4:
            return None
        factors = [r.choice([1, 2, 2, 3]) for _ in range(axes)]
        k = 8 * math.prod(factors)
        convolved = f"F.conv{axes}d({name}, {self.tensor(k, c, *[1] * axes, terms=c)}, {self.maybe(k)})"
        multiplied = f"F.linear({name}.movedim(1, -1), {self.tensor(k, c, terms=c)}, {self.maybe(k)}).movedim(-1, 1)"
        self.attempt(r.choice([convolved, f"{convolved}.tanh()", multiplied]))
        places = r.sample(range(axes + 1), axes + 1) if r.random() < 0.4 else list(range(axes + 1))
        sizes = [size for _, size in sorted(zip(places, [8, *factors], strict=True))]
        pixels = r.sample(range(axes), axes) if r.random() < 0.2 else range(axes)
        order = [0, 1 + places[0], *(a for i, p in enumerate(pixels) for a in (axes + 2 + p, 1 + places[i + 1]))]
        merges = "".join(f".flatten({2 * i}, {2 * i + 1})" for i in range(axes, 0, -1))
        self.attempt(f"{self.names[-1]}.unflatten(1, {sizes}).permute({order}){merges}{r.choice(['', '.relu()'])}")
        return self.layer(self.names[-1], self.values[self.names[-1]])

    def guided_norm(self, name, value):
        """Of an upsampled image, on chunks or scaled and shifted by maps of another."""
        r, axes, c = self.random, value.ndim - 2, value.shape[1]
        if axes not in (2, 3):
            return None
        large = f"F.interpolate({{0}}, scale_factor={tuple(r.choice([1.0, 2.0, 2.0]) for _ in range(axes))})"
        parts = f"torch.cat([{large.format(f'{name}[:, :, :1]')}, {large.format(f'{name}[:, :, 1:]')}], 2)"
        guide, x = r.choice([large.format(name), parts]), large.format(f"{name}.sin()")
        windows = (
            f"{self.tensor(c, c, *[w] * axes, terms=c)}, {self.maybe(c)}, 1, {w // 2}"
            for w in r.choices([1, 1, 1, 3], k=2)
        )
        gate, shift = (f"F.conv{axes}d({guide}, {window})" for window in windows)
        affine = f"{r.choice([1, c])}, {self.tensor(c)}, {self.maybe(c)}, 0.5"
        chunked = f"torch.cat([F.group_norm(t.contiguous(), {affine}) for t in {x}.split(2)])"
        whole = f"F.group_norm({x}.contiguous(), {affine})"
        return f"{r.choice([chunked, whole])} * {gate}{r.choice(['', f' + {shift}'])}"

    def view(self, name, value):
        r, order = self.random, self.random.sample(range(value.ndim), value.ndim)
        views = [
            f"permute({order})",
            "movedim(1, -1)",
            "movedim(-1, 1)",
            "flatten(2).mT",
            "flatten(1)",
            "flatten(0, 1)",
        ]
        views += [
            "unsqueeze(2)",
            "squeeze(-1)",
            "unflatten(-1, (2, -1))",
            "chunk(2, 1)[1]",
            "narrow(-1, 1, 2)",
            "flip(-1)",
        ]
        views += [f"view({name}.shape[0], -1)", "as_strided((2, 2), (1, 2))", "clone().unsqueeze_(0)", "cumsum(1)"]
        return f"{name}.{r.choice(views)}"

    def in_place(self, name, value):
        name = self.random.choice([name, self.random.choice(self.names)])
        self.attempt(self.random.choice([*IN_PLACE, f"{{0}}.add_({self.names[-1]}.sin())"]).format(name))
        return f"{self.names[-2:][0]} * 1"

    def join(self, name, value):
        r, axes, c = self.random, value.ndim - 2, value.shape[1]
        if not 0 < axes < 4:
            parts = [f"F.linear({name}, {self.tensor(8, value.shape[-1], terms=4)}).relu()", self.product(name, value)]
            return f"torch.cat([{', '.join(parts)}], -1)"
        fresh = [f"F.conv{axes}d({name}, {self.tensor(8, c, *[1] * axes, terms=c)}){end}" for end in ("", ".relu()")]
        parts = r.sample([*fresh, name, r.choice(self.names)], r.choice([2, 3]))
        return f"torch.cat([{', '.join(parts)}], {r.choice([1, 1, 1, 0])})"

    def pool(self, name, value):
        r, axes = self.random, value.ndim - 2
        if not 0 < axes < 4:
            return None
        window = f"{r.choice([2, 3])}, {r.choice([1, 2])}, {r.choice([0, 1])}, ceil_mode={r.random() < 0.4}"
        average = r.choice(["", ", count_include_pad=False", ", divisor_override=3" if axes > 1 else ""])
        return r.choice([f"F.max_pool{axes}d({name}, {window})", f"F.avg_pool{axes}d({name}, {window}{average})"])

    def resize(self, name, value):
        r = self.random
        if not 2 < value.ndim < 6:
            return None
        pads = [r.choice([0, 1, 2, 2, -1]) for _ in range(r.choice([2, 2 * value.ndim - 4]))]
        mode = r.choice(["nearest", "nearest-exact"])
        resized = [f"F.pad({name}, {pads}, value={r.choice([0, 0, 0, 1])})"]
        resized += [f"F.interpolate({name}, scale_factor={r.choice([2, 2, 3, 1.5])}, mode='{mode}')"]
        self.attempt(r.choice(resized))
        name = self.names[-1]
        return self.convolution(name, self.values[name]) if 2 < self.values[name].ndim < 6 else None


def observe(program, function, parameters, x, device):
    """All that a caller can see: results, the input afterwards, and gradients."""
    x = x.to(device, parameters[0].dtype, copy=True).requires_grad_(program.trains)
    with program.mode(device):
        results = function(parameters, x)
    seen = {f"result {index}": result for index, result in enumerate(results)} | {"input": x}
    if program.trains:
        loss = sum((r * torch.arange(r.numel(), device=device).view(r.shape).cos()).sum() for r in results)
        gradients = torch.autograd.grad(loss, [x, *parameters], allow_unused=True, materialize_grads=True)
        seen |= {f"gradient {index}": gradient for index, gradient in enumerate(gradients)}
    return seen


def long_strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


class PyTorchRefusesError(Exception):
    """Without warpsmith, it cannot run or trace the program on this device either."""


def compare(program, backend, device):
    function, parameters = program.function(program.results), copy.deepcopy(program.p).to(device)
    doubles = copy.deepcopy(program.p).double()
    peer = "inductor" if backend is warpsmith.torch.backend or device != "cpu" else "aot_eager_decomp_partition"
    compiled, traced = (
        torch.compile(program.function(program.results), backend=each, dynamic=program.dynamic or None)
        for each in (backend, peer)
    )

    def pytorchs(way, x):
        try:
            return observe(program, way, parameters, x, device)
        except RuntimeError as error:
            raise PyTorchRefusesError from error

    for x in program.inputs:
        exact = eager = pytorchs(function, x)
        try:
            got = observe(program, compiled, parameters, x, device)
        except torch._dynamo.exc.TorchRuntimeError:  # from before any back end is called
            pytorchs(traced, x)
            raise
        # On the CPU, because some of PyTorch's CUDA kernels are wrong in some layouts.
        with contextlib.suppress(RuntimeError):  # where a cast leaves mixed types
            exact = observe(program, function, doubles, x, "cpu")
        for name, expected in eager.items():
            mine, best = got[name].detach(), exact[name].detach().to(device, torch.float64)
            assert mine.shape == expected.shape, f"{name}: {mine.shape}"
            if mine.dtype != expected.dtype:  # tracing skips CUDA autocast's widening of `interpolate`
                assert mine.dtype == observe(program, traced, parameters, x, device)[name].dtype, (
                    f"{name}: {mine.dtype}"
                )
            error, eagers = ((each.detach().double() - best).norm() for each in (mine, expected))
            scale = best.norm() + best.numel() ** 0.5
            # Rounding to bf16 can put a value on the other side of an activation's corner, and so change a gradient.
            tolerance = 1e-4 if not program.autocasts else 0.15 if "gradient" in name else 0.03
            assert error <= 3 * eagers + tolerance * scale, f"{name} is off by {error / scale:.2g}"
            if "gradient" not in name and long_strides(mine) != long_strides(expected):
                # PyTorch's fake tensors do not foresee every layout of its kernels, and no back end knows better.
                theirs = observe(program, traced, parameters, x, device)[name]
                assert long_strides(mine) == long_strides(theirs), f"{name}: {mine.stride()}, not {expected.stride()}"


def check(seed, inductor=False, kernels=False, device="cpu"):
    """Returns how many calls warpsmith took."""
    torch._dynamo.reset()
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("ignore")
        program = Program(seed)
        if kernels and device == "cpu":
            stack.enter_context(warpsmith.emulate())
        problems = stack.enter_context(warpsmith.record() if kernels else plain_operators())
        stack.enter_context(torch._inductor.config.patch(freezing=program.frozen))
        stack.enter_context(mock.patch.object(frames, "LEAST_PADDED_BYTES", 0))
        stack.enter_context(mock.patch.object(moments, "LEAST_BYTES", 0))
        stack.enter_context(mock.patch.object(caches, "LEAST_FREED_BYTES", 0))
        stack.enter_context(mock.patch.multiple(shuffles, LEAST_CHANNELS=16, BYTES_PER_US=1))
        try:
            if len(program.p):
                compare(program, warpsmith.torch.backend if inductor else without_inductor, device)
        except PyTorchRefusesError:
            raise
        except Exception as error:
            flags = {name: getattr(program, name) for name in ("trains", "autocasts", "dynamic", "frozen")}
            shapes = [list(tensor.shape) for tensor in (*program.inputs, *program.p)]
            raise AssertionError(f"seed {seed} {flags}\nx, p: {shapes}\n{program.source(program.results)}") from error
    return len(problems)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs=2)
    parser.add_argument("--inductor", action="store_true", help="generates code for the rest of each graph")
    parser.add_argument("--kernels", action="store_true", help="runs warpsmith's kernels")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    seeds, failed, refused, calls = range(arguments.seeds[0], arguments.seeds[1] + 1), [], [], 0
    for seed in seeds:
        try:
            calls += check(seed, arguments.inductor, arguments.kernels, arguments.device)
        except PyTorchRefusesError:  # noqa: PERF203
            refused.append(seed)
        except AssertionError as error:
            failed.append(seed)
            print(
                error, "".join(traceback.format_exception(error.__cause__, limit=-4, chain=False)), sep="\n", flush=True
            )
    passed = len(seeds) - len(failed) - len(refused)
    print(f"{passed} graphs passed, with {calls} calls of warpsmith. Failed: {failed}. PyTorch refused: {refused}.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
