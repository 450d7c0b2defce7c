"""The operators that a rewritten graph calls. They run any problem, so a new operation needs none of its own.

    warpsmith::run(str problem, str operands, Tensor[] inputs, SymInt[] sizes) -> Tensor[]
    warpsmith::run_into(str problem, str operands, Tensor[] inputs, SymInt[] sizes, Tensor(a!)[] outputs) -> ()

    problem   "gemm f16 m={0} n=64 k=32 layout=nt epilogue=bias+relu"
    operands  "a b bias d:float16:{0}x64"

- In both texts, `{i}` stands for `sizes[i]`.
- `operands` names the inputs in order, and then the outputs, each with PyTorch's name for its type and with its shape.
  `run` makes the outputs, packed. `run_into` is given them.
- A tensor has its operand's stored shape, but that it broadcasts, and may have further leading axes of size 1.
- The problem's `strides_NAME` and `align` are read off the tensors on every call.
- A tf32 problem runs as f32 unless PyTorch's settings allow TF32 at the time of the call.
- An input named `prepared=KEY` is what `prepare` made of the filter. A call whose kernel has another key ignores it.

    warpsmith::prepare(str problem, str kernel, Tensor w, int bytes) -> Tensor

It is for constant folding to run. Its problem has no `{i}`, and has its strides.
"""

import math
import threading
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core, _devices, _dispatch, _plans
from .._arrays import FRAMEWORK_NAMES, Torch, View, type_name
from .._core import InputError, Problem
from ._support import allows_tf32, is_emulated

_library = torch.library.Library("warpsmith", "FRAGMENT")
_ARGUMENTS = "str problem, str operands, Tensor[] inputs, SymInt[] sizes"
_library.define(f"run({_ARGUMENTS}) -> Tensor[]", tags=torch.Tag.needs_exact_strides)
_library.define(f"run_into({_ARGUMENTS}, Tensor(a!)[] outputs) -> ()", tags=torch.Tag.needs_exact_strides)
_library.define("prepare(str problem, str kernel, Tensor w, int bytes) -> Tensor")
RUN, RUN_INTO = torch.ops.warpsmith.run.default, torch.ops.warpsmith.run_into.default
PREPARE = torch.ops.warpsmith.prepare.default
PREPARED = "prepared="

TYPE_NAMES = {getattr(torch, theirs): ours for ours, theirs in FRAMEWORK_NAMES.items()}


class Stored(NamedTuple):
    """How a tensor lies in memory."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype
    address: int


def names_of(operands: str) -> list[str]:
    return [word.partition(":")[0] for word in operands.split()]


def output_names(operands: str) -> list[str]:
    return [word.partition(":")[0] for word in operands.split() if ":" in word]


def described_output(name: str, dtype: torch.dtype, shape: Iterable[str]) -> str:
    return f"{name}:{str(dtype).removeprefix('torch.')}:{'x'.join(shape)}"


def outputs_of(operands: str, sizes: Sequence[Any]) -> list[tuple[list[Any], torch.dtype]]:
    """The shape and type of each."""
    outputs = [word.split(":") for word in operands.split() if ":" in word]
    return [
        ([sizes[int(size[1:-1])] if size[0] == "{" else int(size) for size in shape.split("x")], getattr(torch, dtype))
        for _, dtype, shape in outputs
    ]


def _strides(operand: _core.Operand, tensor: Stored) -> list[int]:
    axes = [(1, 0)] * len(operand.shape) + list(zip(tensor.shape, tensor.strides, strict=True))
    lead = len(axes) - len(operand.shape)
    wanted = [1] * lead + list(operand.shape)
    fits = all(
        size == full or (size == 1 and not operand.is_output) for (size, _), full in zip(axes, wanted, strict=True)
    )
    if not fits or TYPE_NAMES.get(tensor.dtype) != operand.dtype:
        raise InputError(
            f"{operand.name} is {tensor.dtype} of shape {list(tensor.shape)}, "
            f"but the problem has {operand.dtype} of shape {list(operand.shape)}"
        )
    return [0 if size == 1 else stride for size, stride in axes[lead:]]


def problem_of(text: str, operands: str, tensors: Sequence[Stored], sizes: Sequence[int], tf32: bool) -> Problem:
    """What a call runs. `tensors` are the inputs and then the outputs."""
    text = text.format(*sizes) if tf32 else text.format(*sizes).replace(" tf32 ", " f32 ")
    given = {name: t for name, t in zip(names_of(operands), tensors, strict=True) if not name.startswith(PREPARED)}
    needed = Problem(text).operands
    if given.keys() != {operand.name for operand in needed}:
        raise InputError(f"{text} takes {', '.join(operand.name for operand in needed)}; got {', '.join(given)}")
    for operand in needed:
        strides = _strides(operand, given[operand.name])
        if strides and operand.bytes:
            text += f" strides_{operand.name}={'x'.join(map(str, strides))}"
    return Problem(f"{text} align={math.gcd(16, *(tensor.address for tensor in given.values()))}")


def device_of(device: torch.device) -> int | str:
    """Where tensors on this device run, as warpsmith names it."""
    if device.type == "cuda":
        return device.index or 0
    if device.type != "cpu":
        raise InputError(f"Expected tensors on a CUDA device, but they are on {device}")
    # The graph was compiled under `emulate`, but its gradient may be taken after that has ended.
    return str(_devices.default) if is_emulated() else "emulator"


_framework = Torch()
compiling: list[threading.Thread] = []
"""Threads that compile kernels ahead of their first calls."""


def _plan(text: str, operands: str, tensors: list[Tensor], sizes: list[int], tf32: bool, spare: int) -> _dispatch.Call:
    devices = {tensor.device for tensor in tensors}
    if len(devices) != 1:
        raise InputError(f"Expected all tensors to be on the same device, but found {sorted(map(str, devices))}")
    device, names = device_of(devices.pop()), names_of(operands)
    made = [] if len(tensors) == len(names) else outputs_of(operands, sizes)
    outputs = [Stored(shape, torch._prims_common.make_contiguous_strides_for(shape), dtype, 0) for shape, dtype in made]
    stored = [Stored(tensor.shape, tensor.stride(), tensor.dtype, tensor.data_ptr()) for tensor in tensors]
    problem = problem_of(text, operands, stored + outputs, sizes, tf32)
    for thread in compiling.copy():  # each removes itself
        thread.join()
    plan = _core.Plan(problem, _devices.options(_devices.parse(device), spare=spare))
    if f"{PREPARED}{plan.prepared_key}" in names:
        _plans.require_prepared(plan, _framework.view(tensors[names.index(f"{PREPARED}{plan.prepared_key}")]))
    launcher, gpu = _core.Launcher(plan, names, [[0] * len(names)]), tensors[0].get_device()
    views = tuple(View(tuple(shape), tuple(strides), type_name(dtype), gpu) for shape, strides, dtype, _ in outputs)
    return _dispatch.Call(problem, launcher, plan.workspace_bytes, gpu, False, views)


def _run(text: str, operands: str, tensors: list[Tensor], sizes: list[int]) -> list[Tensor]:
    first = tensors[0]
    tf32 = " tf32 " in text and first.is_cuda and allows_tf32(text.startswith("conv"))
    spare = _framework.spare_multiprocessors(first)
    key, addresses = _framework.inspect((text, operands, sizes, tf32, spare, _devices.default), tensors)
    call = _dispatch.recall(key) or _dispatch.remember(key, _plan(text, operands, tensors, sizes, tf32, spare))
    outputs = call.make_outputs(_framework, addresses, first)
    call.launch(_framework, addresses, first)
    return outputs


def _run_into(text: str, operands: str, inputs: list[Tensor], sizes: list[int], outputs: list[Tensor]) -> None:
    _run(text, operands, inputs + outputs, sizes)


def _prepare(text: str, kernel: str, w: Tensor, size: int) -> Tensor:
    for thread in compiling.copy():
        thread.join()
    plan = _plans.Plan(text, kernel=kernel, device=device_of(w.device))
    if plan.prepared_bytes != size:
        raise InputError(f"{kernel} prepares {plan.prepared_bytes} bytes for {text}, not {size}")
    # Folding may have left the constant with other strides than the graph promised.
    operand = plan.problem.operands[1]
    buffer: Tensor = plan.prepare(w.new_empty_strided(operand.shape, operand.strides).copy_(w.detach())).buffer
    return buffer


def _fake_prepare(text: str, kernel: str, w: Tensor, size: int) -> Tensor:
    return w.new_empty(size, dtype=torch.uint8)


def _fake_run(text: str, operands: str, inputs: list[Tensor], sizes: list[int]) -> list[Tensor]:
    return [inputs[0].new_empty(shape, dtype=dtype) for shape, dtype in outputs_of(operands, sizes)]


# Straight on the dispatcher, since `torch.library.custom_op` would double a call's time on the host.
_library.impl("run", _run, "CompositeExplicitAutograd")
_library.impl("run_into", _run_into, "CompositeExplicitAutograd")
_library.impl("prepare", _prepare, "CompositeExplicitAutograd")
torch.library.register_fake(PREPARE, _fake_prepare, lib=_library)
torch.library.register_fake(RUN, _fake_run, lib=_library)
torch.library.register_fake(RUN_INTO, lambda *arguments: None, lib=_library)
