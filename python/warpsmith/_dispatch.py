"""Runs an operation on arrays: finds or makes its plan, takes memory from their framework, and launches."""

import contextlib
import math
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from . import _core, _devices
from ._arrays import Array, Framework, Jax, View, framework_of, type_name
from ._core import InputError
from ._devices import EMULATOR, HOST, Device
from ._operations import Epilogue, Lowered, Operation, Views
from ._shapes import dense_strides

ValueT = TypeVar("ValueT")

MOST_CALLS = 4096
_DEFAULT_RESULTS = {"int8": "int32", "uint8": "int32", "float8_e4m3fn": "bfloat16", "float8_e5m2": "bfloat16"}
ARGUMENT_NAMES = {"first": "input", "second": "weight", "result": "out"}


class Settings(NamedTuple):
    epilogue: Epilogue = Epilogue()
    out_dtype: object = None
    channels_last: bool | None = None
    kernel: str = ""
    max_workspace: int | None = None
    device: Device = None


class Call(NamedTuple):
    """A plan, bound to arrays of certain shapes."""

    problem: _core.Problem
    launcher: _core.Launcher
    workspace_bytes: int
    gpu: int
    """Where the arrays are."""
    host_bytes: list[int] | None
    """If they are copied to a GPU, the bytes of each."""
    result: View
    name: str

    def launch(self, framework: Framework, addresses: list[int], like: Array) -> None:
        for problems in _recordings:
            problems.append(self.problem)
        if self.host_bytes is not None:
            return self.launcher.launch_from_host(addresses, self.host_bytes)
        # The framework's allocator reuses this only for later work on the same stream.
        workspace = framework.workspace(self.workspace_bytes, like) if self.workspace_bytes else None
        stream = 0 if self.gpu == HOST else framework.stream(self.gpu)
        return self.launcher.launch(addresses, stream, 0 if workspace is None else framework.address(workspace))


_calls: dict[Hashable, Call] = {}
_lock = threading.Lock()
_recordings: list[list[_core.Problem]] = []


@contextlib.contextmanager
def record() -> Iterator[list[_core.Problem]]:
    """Lists the problem of each call that any thread makes while it lasts, for `tune` or `preload`."""
    problems: list[_core.Problem] = []
    _recordings.append(problems)
    try:
        yield problems
    finally:
        _recordings[:] = [other for other in _recordings if other is not problems]


def result_dtype(first: str, multiplies: bool, out_dtype: object) -> str:
    if out_dtype is not None:
        return type_name(out_dtype)
    return _DEFAULT_RESULTS.get(first, first) if multiplies else first


def lower(operation: Operation, views: Views, settings: Settings, framework: Framework) -> tuple[Lowered, Views]:
    """The problem, and the views with the result's last."""
    first, second = views["first"], views.get("second")
    if second and second.dtype != first.dtype:
        raise InputError(f"Input type ({first.dtype}) and weight type ({second.dtype}) should be the same")
    shape = operation.result_shape(first.shape, second.shape if second else ())
    if "result" in views:
        out = views["result"]
        if out.shape != shape or (settings.out_dtype is not None and out.dtype != type_name(settings.out_dtype)):
            raise InputError(
                f"out is {out.dtype} of shape {list(out.shape)}, "
                f"but the result is {settings.out_dtype or out.dtype} of shape {list(shape)}"
            )
    else:
        axis, last = operation.channel_axis(shape), settings.channels_last
        if axis is not None and last is None:
            images = [(view, len(view.shape) - len(shape) + axis) for view in (first, second) if view]
            last = any(v.strides[at] == 1 and v.shape[at] > 1 and math.prod(v.shape[at + 1 :]) > 1 for v, at in images)
        strides = framework.result_strides(dense_strides(shape, axis if last else None), shape)
        views = {
            **views,
            "result": View(shape, strides, result_dtype(first.dtype, bool(second), settings.out_dtype), first.gpu),
        }
    return operation.lower(views, settings.epilogue), views


def bind(lowered: Lowered, plan: _core.Plan, views: Views, copies: bool) -> Call:
    launcher = _core.Launcher(plan, list(views), lowered.offsets)
    sizes = [view.span_bytes for view in views.values()] if copies else None
    last = list(views.values())[-1]
    name = f"{lowered.problem}|{plan.kernel}|{list(views)}|{lowered.offsets}"
    return Call(lowered.problem, launcher, plan.workspace_bytes, last.gpu, sizes, last, name)


def remember(cache: dict[Hashable, ValueT], key: Hashable, value: ValueT) -> None:
    with _lock:
        if len(cache) >= MOST_CALLS:
            del cache[next(iter(cache))]
        cache[key] = value


def _prepare(operation: Operation, views: Views, settings: Settings, framework: Framework, key: Hashable) -> Call:
    lowered, views = lower(operation, views, settings, framework)
    where = {ARGUMENT_NAMES.get(role, role): view.gpu for role, view in views.items()}
    device = _devices.place(where, settings.device, framework.copies_to_gpu or isinstance(framework, Jax))
    plan = _core.Plan(lowered.problem, _devices.options(device, settings.kernel, settings.max_workspace))
    call = bind(lowered, plan, views, framework.copies_to_gpu and device[0] != EMULATOR)
    remember(_calls, key, call)
    return call


def run(operation: Operation, roles: Sequence[str], arrays: Sequence[Array], settings: Settings) -> Array:
    """`arrays` are in the order of `roles`. The last may be the result."""
    return run_call(operation, roles, arrays, settings)[0]


def run_call(
    operation: Operation, roles: Sequence[str], arrays: Sequence[Array], settings: Settings
) -> tuple[Array, Call]:
    """The result, and the call that made it."""
    framework = framework_of(arrays, roles)
    given = roles[-1] == "result"
    if given:
        framework.require_writable(arrays[-1])
    parts: list[Hashable] = [
        type(operation),
        operation,
        settings,
        framework,
        _devices.default,
        _core.planning_epoch(),
        *roles,
    ]
    arrays, addresses = framework.inspect(arrays, parts)
    alignment = math.gcd(16, *addresses)
    key = (alignment, *parts)
    call = _calls.get(key)
    if call is None:
        views = {
            role: framework.view(array)._replace(alignment=alignment) for role, array in zip(roles, arrays, strict=True)
        }
        call = _prepare(operation, views, settings, framework, key)

    if not addresses:  # JAX gives none
        from . import _jax

        for problems in _recordings:
            problems.append(call.problem)
        return _jax.call(call, arrays, given, _devices.parse(settings.device)[0] == EMULATOR), call
    out = arrays[-1] if given else framework.empty(call.result, arrays[0])
    if given:
        framework.written(out)
    else:
        addresses.append(framework.address(out))
    call.launch(framework, addresses, out)
    return out, call
