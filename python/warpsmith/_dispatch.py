"""Runs an operation on arrays: finds or makes its plan, takes memory from their framework, and launches."""

import contextlib
import math
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from . import _core, _devices
from ._arrays import FRAMEWORK_NAMES, TYPES, Array, Framework, Inspected, Jax, View, framework_of
from ._core import InputError
from ._devices import EMULATOR, HOST, Device
from ._operations import Epilogue, Lowered, Operation, Product, Views, described, follows_channels_last
from ._shapes import dense_strides

MOST_CALLS = 4096
ARGUMENT_NAMES = {"first": "input", "second": "weight", "result": "out"}
EXTENTS = {name: extent for name, (extent, _) in _core.step_operands.items()}
"""Of each operand that a step may read: scalar, rows, channels or full."""


class Settings(NamedTuple):
    epilogue: Epilogue = Epilogue()
    out_dtype: str | None = None
    channels_last: bool | None = None
    kernel: str = ""
    max_workspace: int | None = None
    device: Device = None
    batch_invariant: bool = False


class Call(NamedTuple):
    """A plan, bound to arrays of certain shapes."""

    problem: _core.Problem
    launcher: _core.Launcher
    workspace_bytes: int
    gpu: int
    """Where the arrays are."""
    copies: bool
    """They are copied to a GPU and back."""
    made: tuple[View, ...]
    """The outputs that the caller does not give. Their addresses come last."""
    name: str = ""
    """For JAX, whose compiled code finds the launcher by it."""
    ready: tuple[_core.Launcher, int, object, object] | None = None
    """For `WarmCalls`: the launcher, the GPU, and the allocations of the one output and of any workspace."""

    @property
    def workspace(self) -> View:
        return View((self.workspace_bytes,), (1,), "uint8", self.gpu)

    def note(self) -> None:
        """For `record`."""
        for problems in recordings:
            problems.append(self.problem)

    def make_outputs(self, framework: Framework, addresses: list[int], like: Array) -> list[Array]:
        outputs = []
        for view in self.made:
            outputs.append(framework.empty(view, like))
            addresses.append(framework.address(outputs[-1]))
        return outputs

    def launch(self, framework: Framework, addresses: list[int], like: Array) -> None:
        if recordings:
            self.note()
        if self.copies:
            self.launcher.launch_from_host(addresses)
            return
        stream = 0 if self.gpu == HOST else framework.stream(self.gpu)
        if self.workspace_bytes:
            # The framework's allocator reuses this only for later work on the same stream.
            workspace = framework.empty(self.workspace, like)
            self.launcher.launch(addresses, stream, framework.address(workspace))
        else:
            self.launcher.launch(addresses, stream, 0)
        if not framework.knows_streams:
            self.launcher.wait(stream)


calls: dict[bytes | None, Call] = {}
recall = calls.get
_lock = threading.Lock()
recordings: list[list[_core.Problem]] = []


@contextlib.contextmanager
def record() -> Iterator[list[_core.Problem]]:
    """Lists the problem of each call that any thread makes while it lasts, for `tune` or `preload`."""
    problems: list[_core.Problem] = []
    recordings.append(problems)
    try:
        yield problems
    finally:
        recordings[:] = [other for other in recordings if other is not problems]


def result_dtype(first: str, multiplies: bool, out_dtype: str | None) -> str:
    return out_dtype or FRAMEWORK_NAMES[_core.default_out(TYPES[first][0], multiplies)]


def stored_view(operand: _core.Operand, gpu: int = HOST) -> View:
    return View(operand.shape, operand.strides, FRAMEWORK_NAMES[operand.dtype], gpu)


def lower(operation: Operation, views: Views, settings: Settings, framework: Framework) -> tuple[Lowered, Views]:
    """The problem, and the views with the result's last."""
    first, second = views["first"], views.get("second")
    if second and second.dtype != first.dtype and type(operation) is not Product:
        raise InputError(f"Input type ({first.dtype}) and weight type ({second.dtype}) should be the same")
    shape = operation.result_shape(first.shape, second.shape if second else ())
    if "result" in views:
        out = views["result"]
        if out.shape != shape or settings.out_dtype not in (None, out.dtype):
            raise InputError(
                f"out is {out.dtype} of shape {list(out.shape)}, "
                f"but the result is {settings.out_dtype or out.dtype} of shape {list(shape)}"
            )
    else:
        last = settings.channels_last
        if last is None:
            last = follows_channels_last(operation, shape, [(v.shape, v.strides) for v in (first, second) if v])
        strides = framework.result_strides(dense_strides(shape, operation.channel_axis(shape) if last else None), shape)
        dtype = result_dtype(first.dtype, bool(second), settings.out_dtype)
        views = {**views, "result": View(shape, strides, dtype, first.gpu)}
    lowered = operation.lower(views, settings.epilogue)
    if settings.batch_invariant:
        lowered = lowered._replace(problem=_core.Problem(f"{lowered.problem} invariant=1"))
    return lowered, views


def bind(lowered: Lowered, plan: _core.Plan, views: Views, copies: bool, made: Sequence[str] = ()) -> Call:
    """`made` are the last roles of `views`."""
    launcher = _core.Launcher(plan, list(views), lowered.offsets, described(views))
    gpu = next(iter(views.values())).gpu
    return Call(lowered.problem, launcher, plan.workspace_bytes, gpu, copies, tuple(views[r] for r in made))


def remember(key: bytes | None, call: Call) -> Call:
    if key is not None:
        with _lock:
            if len(calls) >= MOST_CALLS:
                del calls[next(iter(calls))]
            calls[key] = call
    return call


def _prepare(operation: Operation, given: Views, settings: Settings, framework: Framework, spare: int) -> Call:
    lowered, views = lower(operation, given, settings, framework)
    where = {ARGUMENT_NAMES.get(role, role): view.gpu for role, view in views.items()}
    device = _devices.place(where, settings.device, framework.copies_to_gpu or isinstance(framework, Jax))
    plan = _core.Plan(lowered.problem, _devices.options(device, settings.kernel, settings.max_workspace, spare))
    _, *further = (operand for operand in lowered.problem.operands if operand.is_output)
    views = views | {operand.name: stored_view(operand, views["result"].gpu) for operand in further}
    lowered = lowered._replace(offsets=[offsets + [0] * len(further) for offsets in lowered.offsets])
    copies = framework.copies_to_gpu and device[0] != EMULATOR
    call = bind(lowered, plan, views, copies, [role for role in views if role not in given])
    if len(call.made) == 1 and "result" not in given and (result := framework.allocation(call.made[0])):
        workspace = framework.allocation(call.workspace) if call.workspace_bytes else None
        call = call._replace(ready=(call.launcher, call.gpu, result, workspace))
    layouts = [(role, view.shape, view.strides) for role, view in views.items()]
    return call._replace(name=f"{device}|{lowered.problem}|{plan.kernel}|{layouts}|{lowered.offsets}")


def _fitted(framework: Framework, arrays: dict[str, Array]) -> list[Array]:
    """The arrays, with a copy for each input that a kernel cannot read as it is."""
    arrays = {role: array if role == "result" else framework.readable(array) for role, array in arrays.items()}
    first = framework.view(arrays["first"])
    vectors = {role: framework.view(a) for role, a in arrays.items() if EXTENTS.get(role) in ("rows", "channels")}
    # They have one type between them, which beside 8-bit inputs is f32.
    if first.item_bytes == 1 or any(view.dtype == "float32" for view in vectors.values()):
        for role, view in vectors.items():
            if view.dtype in ("float16", "bfloat16"):
                arrays[role] = framework.converted(arrays[role], "float32", view.shape, arrays["first"])
    for role in [role for role in arrays if EXTENTS.get(role) == "scalar"]:
        dtype = "float64" if first.dtype == "float64" else "float32"
        if math.prod(shape := getattr(arrays[role], "shape", ())) != 1:
            raise InputError(f"alpha or {role} must have one element; got shape {list(shape)}")
        if not framework.is_scalar(arrays[role], dtype, first.gpu):
            arrays[role] = framework.converted(arrays[role], dtype, (), arrays["first"])
    return list(arrays.values())


def run(operation: Operation, roles: list[str], arrays: list[Array], settings: Settings) -> Array:
    """`arrays` are in the order of `roles`. The last may be the result. Several outputs come back as a tuple."""
    framework = framework_of(arrays, roles)
    inspected = framework.inspect((operation, settings, roles, _devices.default), arrays)
    return run_inspected(framework, inspected, operation, roles, arrays, settings)


def run_inspected(
    framework: Framework,
    inspected: Inspected,
    operation: Operation,
    roles: list[str],
    arrays: list[Array],
    settings: Settings,
) -> Array:
    key, addresses = inspected
    given = roles[-1] == "result"
    if given:
        framework.require_writable(arrays[-1])
    spare = framework.spare_multiprocessors(arrays[0])
    if spare and key is not None:
        key += b"spare %d" % spare
    call = recall(key)
    if call is None:
        fitted = _fitted(framework, dict(zip(roles, arrays, strict=True)))
        if any(new is not old for new, old in zip(fitted, arrays, strict=True)):
            return run(operation, roles, fitted, settings)
        views = {
            role: framework.view(array)._replace(alignment=math.gcd(16, address))
            for role, array, address in zip(roles, arrays, addresses or [0] * len(arrays), strict=True)
        }
        call = remember(key, _prepare(operation, views, settings, framework, spare))

    if addresses:
        outputs = call.make_outputs(framework, addresses, arrays[0])
        call.launch(framework, addresses, arrays[0])
    else:  # JAX gives none
        from . import _jax

        call.note()
        emulated = _devices.parse(settings.device)[0] == EMULATOR
        outputs = _jax.call(call.name, call.launcher, arrays, call.made, call.workspace_bytes, emulated)
    if given:
        framework.written(arrays[-1])
        outputs.insert(0, arrays[-1])
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
