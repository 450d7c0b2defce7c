"""Plans, tuning, profiling and preloading, on problems that are named by their text."""

import os
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from . import _core, _devices, _dispatch
from ._arrays import Array, Framework, Jax, Torch, View, framework_of
from ._core import InputError, Problem
from ._devices import EMULATOR, HOST, Device
from ._operations import Lowered

OneOrMore: TypeAlias = Problem | str | os.PathLike[str]
Problems: TypeAlias = OneOrMore | Iterable[OneOrMore]
"""Problems, their texts (whose sizes may be ranges) and the paths of workload files."""


def _problems(what: Problems) -> list[Problem]:
    if isinstance(what, Problem):
        return [what]
    if isinstance(what, str | os.PathLike):
        return _core.read_problems(os.fspath(what))
    return list(dict.fromkeys(problem for item in what for problem in _problems(item)))


def _require_fit(operand: _core.Operand, view: View) -> None:
    wanted = _dispatch.stored_view(operand)
    moving = [axis for axis, size in enumerate(wanted.shape) if size > 1 and operand.bytes > 0]
    if (view.shape, view.dtype) != (wanted.shape, wanted.dtype) or any(
        view.strides[i] != wanted.strides[i] for i in moving
    ):
        got, planned = (f"{v.dtype} of shape {list(v.shape)} and strides {list(v.strides)}" for v in (view, wanted))
        raise InputError(f"{operand.name} is {got}, but the plan is for {planned}")


class Prepared(NamedTuple):
    """What `Plan.prepare` made of a filter."""

    buffer: Array
    key: int
    """Names its form, and not the weights."""


def require_prepared(plan: _core.Plan, view: View) -> None:
    if (view.dtype, view.shape, view.strides) != ("uint8", (plan.prepared_bytes,), (1,)):
        got = f"{view.dtype} of shape {list(view.shape)} and strides {list(view.strides)}"
        raise InputError(f"the prepared buffer is {got}, but its key is for {plan.prepared_bytes} packed bytes")


class Plan:
    """A problem with its kernel chosen and loaded. `kernel` pins it; fields that the name leaves out are free."""

    def __init__(
        self, problem: Problem | str, *, kernel: str = "", max_workspace: int | None = None, device: Device = None
    ) -> None:
        self.problem = problem if isinstance(problem, Problem) else Problem(problem)
        self._plan = _core.Plan(self.problem, _devices.options(_devices.parse(device), kernel, max_workspace))
        self._operands = {operand.name: operand for operand in self.problem.operands}
        views = {name: _dispatch.stored_view(operand) for name, operand in self._operands.items()}
        self._call = _dispatch.bind(Lowered(self.problem, [[0] * len(views)]), self._plan, views, False)
        roles = [*views, f"prepared={self._plan.prepared_key}"]
        self._prepared_launcher = _core.Launcher(self._plan, roles, [[0] * len(roles)])
        self._device: Device = "emulator" if self._plan.device == EMULATOR else self._plan.device

    @property
    def kernel(self) -> str:
        return self._plan.kernel

    @property
    def cutlass_name(self) -> str:
        return self._plan.cutlass_name

    @property
    def workspace_bytes(self) -> int:
        return self._plan.workspace_bytes

    @property
    def prepared_bytes(self) -> int:
        """0 for a kernel that has nothing to prepare."""
        return self._plan.prepared_bytes

    def prepare(self, w: Array) -> Prepared:
        """Makes once what the kernel would make of this filter on every call. Pass it as `prepared`, beside `w`."""
        if "w" not in self._operands or self._operands["w"].is_output:
            raise InputError(f"{self.problem} reads no filter, so there is nothing to prepare")
        framework, gpu, arrays = self._checked({"w": w})
        if gpu == HOST and self._plan.device != EMULATOR:
            raise InputError("prepare takes a filter that is on the GPU")
        buffer = framework.empty(View((self.prepared_bytes,), (1,), "uint8", gpu), w)
        stream = 0 if gpu == HOST else framework.stream(gpu)
        self._plan.prepare(framework.address(arrays["w"]), framework.address(buffer), stream)
        if not framework.knows_streams:
            self._call.launcher.wait(stream)
        return Prepared(buffer, self._plan.prepared_key)

    def __repr__(self) -> str:
        return f"Plan('{self.problem}', kernel='{self.kernel}')"

    def __call__(self, *, prepared: Prepared | None = None, **operands: Array) -> Array:
        """Runs on arrays of the stored shapes, and makes the outputs that are not given.

        Returns the result, or with `copy` steps a tuple of it and the copies.
        `prepared` is ignored if it was made for a kernel that needs another form.
        """
        framework, gpu, arrays = self._complete(operands)
        call = self._call._replace(gpu=gpu, copies=gpu == HOST and self._plan.device != EMULATOR)
        outputs = [array for name, array in arrays.items() if self._operands[name].is_output]
        addresses = [framework.address(array) for array in arrays.values()]
        if prepared is not None and self.prepared_bytes and prepared.key == self._plan.prepared_key:
            framework_of([outputs[0], prepared.buffer], ["the result", "prepared"])
            view = framework.view(prepared.buffer)
            require_prepared(self._plan, view)
            _devices.place({"the result": gpu, "prepared": view.gpu}, self._device, framework.copies_to_gpu)
            call = call._replace(launcher=self._prepared_launcher)
            addresses.append(framework.address(prepared.buffer))
        call.launch(framework, addresses, outputs[0])
        self._announce(framework, operands, outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    run = __call__

    def _announce(self, framework: Framework, given: dict[str, Array], outputs: list[Array]) -> None:
        for output in outputs:
            framework.written(output)
        if isinstance(framework, Torch):
            from ._torch.barrier import refuse_derivatives

            refuse_derivatives(outputs, list(given.values()))

    def _complete(self, given: dict[str, Array]) -> tuple[Framework, int, dict[str, Array]]:
        """Every operand, in order."""
        inputs = [name for name, operand in self._operands.items() if not operand.is_output]
        if not set(inputs) <= given.keys() <= self._operands.keys():
            raise TypeError(
                f"{self.problem} takes {', '.join(self._operands)}, of which outputs may be left out; "
                f"got {', '.join(given) or 'nothing'}"
            )
        framework, gpu, arrays = self._checked(given)
        for name in self._operands.keys() - given.keys():
            arrays[name] = framework.empty(_dispatch.stored_view(self._operands[name], gpu), given[inputs[0]])
        return framework, gpu, {name: arrays[name] for name in self._operands}

    def _checked(self, given: dict[str, Array]) -> tuple[Framework, int, dict[str, Array]]:
        """The arrays as kernels can take them, and where they all are."""
        framework = framework_of(list(given.values()), list(given))
        if isinstance(framework, Jax):
            raise TypeError("a Plan cannot take JAX arrays. Call warpsmith.matmul or its kin, with kernel= to pin.")
        arrays, where = {}, {}
        for name, array in given.items():
            operand = self._operands[name]
            if operand.is_output:
                framework.require_writable(array)
            arrays[name] = array if operand.is_output else framework.readable(array)
            view = framework.view(arrays[name])
            _require_fit(operand, view)
            where[name] = view.gpu
        _devices.place(where, self._device, framework.copies_to_gpu)
        return framework, next(iter(where.values())), arrays


class Tuned(NamedTuple):
    problem: Problem
    kernel: str
    us: float
    candidates: int
    """That were tried; 0 if the database already had the answer."""
    failures: list[str]


def tune(
    what: Problems,
    effort: Literal["first", "quick", "full"] = "quick",
    *,
    kernel: str = "",
    max_workspace: int | None = None,
    device: Device = None,
) -> list[Tuned]:
    """Checks and times candidates on buffers of its own, and stores each winner for later calls and plans."""
    options = _devices.options(_devices.parse(device), kernel, max_workspace)
    return [Tuned(problem, *_core.tune(problem, effort, options)) for problem in _problems(what)]


class Profile(NamedTuple):
    us: float
    """The mean time of a call, between two CUDA events."""
    bytes: float
    flops: float

    @property
    def tflops(self) -> float:
        return 1e-6 * self.flops / self.us if self.us else 0

    @property
    def gbps(self) -> float:
        return 1e-3 * self.bytes / self.us if self.us else 0


def profile(plan: Plan | Problem | str, /, *, warmup: int = 10, iterations: int = 100, **operands: Array) -> Profile:
    """Times a plan on the given GPU arrays, or else on random data that is rotated past the L2 cache."""
    plan = plan if isinstance(plan, Plan) else Plan(plan)
    if not operands:
        return Profile(_core.profile(plan._plan, warmup, iterations, {}), plan.problem.bytes, plan.problem.flops)
    framework, gpu, arrays = plan._complete(operands)
    if gpu == HOST:
        raise InputError("profile takes arrays that are on the GPU, or none")
    plan._call.launcher.wait(framework.stream(gpu))
    us = _core.profile(plan._plan, warmup, iterations, {name: framework.address(a) for name, a in arrays.items()})
    plan._announce(framework, operands, [a for name, a in operands.items() if plan._operands[name].is_output])
    return Profile(us, plan.problem.bytes, plan.problem.flops)


def preload(what: Problems, *, kernel: str = "", max_workspace: int | None = None, device: Device = None) -> None:
    """Compiles these problems' kernels on all cores, even while compiling is off, and keeps them loaded."""
    _core.preload(_problems(what), _devices.options(_devices.parse(device), kernel, max_workspace))


class MemoryUse(NamedTuple):
    bytes: int
    peak: int


def limit_memory(initial: int = 0, cap: int | None = None, *, device: Device = None) -> None:
    """Sizes warpsmith's own pool, which serves `tune`, `profile` and copies of NumPy arrays."""
    if min(initial, cap or 0) < 0:
        raise InputError(f"initial and cap are counts of bytes; got {initial} and {cap}")
    _core.limit_memory(initial, _devices.NO_CAP if cap is None else cap, _devices.options(_devices.parse(device)))


def memory_use(*, device: Device = None) -> MemoryUse:
    return MemoryUse(*_core.memory_use(_devices.options(_devices.parse(device))))
