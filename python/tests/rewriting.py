"""Runs rewritten graphs cheaply: without Inductor, and with the operators defined in plain PyTorch."""

import contextlib
import math

import torch
import torch.nn.functional as F

import warpsmith
from warpsmith.torch import _launch, _trace
from warpsmith.torch._graph.rewrite import Settings

ACTIVATIONS = {
    "mul": torch.mul,
    "clamp": torch.clamp,
    "gelu_tanh": lambda v: F.gelu(v, approximate="tanh"),
    **{name: getattr(F, name) for name in ["relu", "relu6", "leaky_relu", "elu", "sigmoid", "tanh", "silu", "gelu"]},
    **{name: getattr(F, name) for name in ("hardswish", "hardsigmoid")},
}


def without_inductor(module, inputs):
    """A back end."""
    return _trace.without_inductor(module, inputs, Settings(), _trace.Traced([], [], []))


def _numbers(keys, name):
    return [int(number) for number in keys[name].split("x")]


def _padded(x, keys, value=0.0):
    return F.pad(x, [int(pad) for axis in reversed(keys["pad"].split("x")) for pad in axis.split(":")], value=value)


def _gradient(function, x, grad):
    x = x.detach().requires_grad_()
    with torch.enable_grad(), torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False):
        return torch.autograd.grad(function(x), x, grad)[0]


def _convolution(keys, tensors, shape):
    def forward(x, w):
        for axis, factor in enumerate(_numbers(keys, "upsample"), 2):
            x = x.repeat_interleave(factor, axis)
        convolve = getattr(F, f"conv{x.ndim - 2}d")
        return convolve(_padded(x, keys), w, None, _numbers(keys, "stride"), 0, _numbers(keys, "dilation"), groups)

    groups = int(keys["groups"])
    x, w, y = (tensors[name].movedim(-1, 1) if name in tensors else None for name in "xwy")
    if y is None:
        return forward(x, w).movedim(1, -1)
    of_unknown = (lambda t: forward(t, w)) if x is None else (lambda t: forward(x, t))
    return _gradient(of_unknown, y.new_zeros(shape).movedim(-1, 1), y).movedim(1, -1)


def _pooling(operation, keys, x):
    window = [int(keys[key]) for key in "trs" if key in keys]
    padding = [int(axis.split(":")[0]) for axis in keys["pad"].split("x")]
    arguments = x.movedim(-1, 1), window, _numbers(keys, "stride"), padding
    if operation == "maxpool":
        y = getattr(F, f"max_pool{len(window)}d")(*arguments, _numbers(keys, "dilation"), keys["ceil"] == "1")
    else:
        y = getattr(F, f"avg_pool{len(window)}d")(*arguments, keys["ceil"] == "1", keys["border"] == "zero")
    return y.movedim(1, -1)


def _measure(step, x, dy=None):
    """What a step such as `batch_moments` writes."""
    x, dy = (t.reshape(1 if "batch" in step else len(t), -1, t.shape[-1]) for t in (x, x if dy is None else dy))
    if step.endswith("sums"):
        return x.sum(1)
    joint = [dy.mean(1), (dy * (x - x.mean(1, True))).mean(1)] if "joint" in step else []
    return torch.stack([x.mean(1), x.var(1, correction=0), *joint], -1)


def _differentiate(function, inputs, gradient):
    inputs = [x.detach().requires_grad_() for x in inputs]
    with torch.enable_grad(), torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False):
        return torch.autograd.grad(function(*inputs), inputs, gradient)


def _norm(operation, keys, x, moments=None):
    eps = float(keys["eps"])
    if operation == "l2norm":
        return x / x.norm(dim=-1, keepdim=True).clamp(min=eps)
    if operation in ("layernorm", "rmsnorm"):
        x = x - x.mean(-1, True) if operation == "layernorm" else x
        return x / (x.square().mean(-1, True) + eps).sqrt()
    moments = _measure(f"{operation}_moments", x) if moments is None else moments
    n, c = moments.shape[:2]
    groups = c if operation == "batchnorm" else int(keys["groups"])
    means, variances = moments.reshape(n, 1, groups, c // groups, 2).unbind(-1)
    mean = means.mean(3, True)
    variance = (variances + (means - mean).square()).mean(3, True)
    return ((x.reshape(n, -1, groups, c // groups) - mean) / (variance + eps).sqrt()).reshape(x.shape)


def _norm_gradient(operation, keys, tensors, further):
    x, dy = tensors["x"], tensors["dy"]
    if "moments" in tensors:
        torch.testing.assert_close(
            tensors["moments"], _measure(f"{operation}_joint", x, dy), rtol=1e-5, atol=1e-5, equal_nan=True
        )
    weight = tensors.get("weight", x.new_ones(x.shape[-1]))
    dx, further["dweight"], further["dbias"] = _differentiate(
        lambda x, weight, bias: _norm(operation, keys, x) * weight + bias, (x, weight, weight), dy
    )
    return dx


def _define(text, tensors, shape, further):
    """The result. Other outputs are put in `further`."""
    operation, _, *words = text.split()
    keys = dict(word.split("=") for word in words)
    if operation == "gemm":
        a, b = (
            tensors[name].mT if letter == "t" else tensors[name]
            for name, letter in zip("ab", keys["layout"], strict=True)
        )
        v = a @ b
    elif operation.endswith("norm"):
        further["moments"] = _measure(f"{operation}_moments", tensors["x"])
        forward = keys.get("kind") != "dgrad"
        v = (
            _norm(operation, keys, tensors["x"], tensors.get("moments"))
            if forward
            else _norm_gradient(operation, keys, tensors, further)
        )
    elif operation.endswith("pool") and "dy" in tensors:
        x = tensors.get("x", tensors["dy"].new_zeros(shape))
        v = _gradient(lambda t: _pooling(operation, keys, t), x, tensors["dy"])
    else:
        v = _convolution(keys, tensors, shape) if operation == "conv" else _pooling(operation, keys, tensors["x"])
    v = v * float(keys.get("alpha", 1))
    for step in filter(None, keys.get("epilogue", "").split("+")):
        name, *numbers = step.split(":")
        numbers = list(map(float, numbers))
        if name.endswith(("moments", "sums")):
            further["step"] = name
        elif name == "copy":
            further[f"copy{1 + sum(key.startswith('copy') for key in further)}"] = v * numbers[0]
        elif name.endswith("_grad"):
            function = {**ACTIVATIONS, "clamp": F.hardtanh}[name.removesuffix("_grad")]
            (v,) = _differentiate(lambda u, f=function, given=numbers: f(u, *given), [tensors["saved"].expand_as(v)], v)
        elif name in ACTIVATIONS:
            v = ACTIVATIONS[name](v, *numbers)
        else:
            operand = tensors[name][:, None] if name.startswith("row_") else tensors[name]
            v = v * operand if name.endswith(("scale", "gate")) else v + math.prod(numbers) * operand
    return v


@contextlib.contextmanager
def plain_operators():
    """While it lasts, no kernel runs. It lists the problems, which the library has checked against the tensors."""
    problems = []

    def run_into(text, operands, inputs, sizes, outputs):
        stored = [_launch.Stored(t.shape, t.stride(), t.dtype, t.data_ptr()) for t in (*inputs, *outputs)]
        problems.append(str(_launch.problem_of(text, operands, stored, sizes, False)))
        tensors = {
            name: tensor.detach().double() for name, tensor in zip(_launch.names_of(operands), inputs, strict=False)
        }
        further = {}
        outputs[0].copy_(_define(text.format(*sizes), tensors, outputs[0].shape, further).reshape(outputs[0].shape))
        if step := further.get("step"):
            result = outputs[0].double()
            further["sums"] = further["moments"] = _measure(step, tensors.get("norm_x", result), result)
        for name, output in list(zip(_launch.output_names(operands), outputs, strict=True))[1:]:
            output.copy_(further[name].reshape(output.shape))

    def run(text, operands, inputs, sizes):
        outputs = [torch.empty(shape, dtype=dtype) for shape, dtype in _launch.outputs_of(operands, sizes)]
        run_into(text, operands, inputs, sizes, outputs)
        return outputs

    with torch.library._scoped_library("warpsmith", "IMPL") as library, warpsmith.emulate():
        library.impl("run", run, "CPU")
        library.impl("run_into", run_into, "CPU")
        yield problems
