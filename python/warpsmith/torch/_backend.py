"""`torch.compile(model, backend="warpsmith")`: Inductor, with the rewrite hooked into its passes."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.autograd import forward_ad
from torch.fx import Graph, GraphModule

from .. import _core, _devices, _plans
from . import _advice, _launch
from ._comparisons import compares_text
from ._graph import decompositions, problems
from ._graph.batching import join_small_kernels
from ._graph.concatenation import write_concatenations_in_place
from ._graph.rewrite import Outcome, Settings, decompose, frozen_inputs, rewrite


class _Pass(CustomGraphPass):
    """One of warpsmith's, after those that the user has given Inductor for the same place."""

    def __init__(self, function: Callable[[Graph], None], theirs: Any, key: str) -> None:
        self.function, self.key = function, key
        self.theirs = list(theirs) if isinstance(theirs, list | tuple) else [theirs] if theirs else []

    def __call__(self, graph: Graph) -> None:
        for function in (*self.theirs, self.function):
            function(graph)

    def __deepcopy__(self, memo: object) -> "_Pass":
        """Inductor copies its settings freely, and this holds graphs."""
        return self

    def uuid(self) -> Any:
        """For Inductor's and AOTAutograd's caches, which None turns off."""
        theirs = [other.uuid() if isinstance(other, CustomGraphPass) else None for other in self.theirs]
        sources = tuple(sorted(map(str, Path(__file__).parent.rglob("*.py"))))
        return None if None in theirs else (get_hash_for_files(sources), _core.version, self.key, *theirs)


def _compile_ahead(graph: Graph) -> None:
    """Compiles the graph's kernels on all cores while Inductor compiles its own."""
    wanted: dict[int | str, list[_core.Problem]] = {}
    for call in problems.calls_of(graph):
        device = problems.device_of(call)
        wanted.setdefault(_launch.device_of(device), []).append(problems.problem_of(call, device.type == "cuda"))

    def preload() -> None:
        with contextlib.suppress(_core.Error):  # the call itself will say what is wrong
            for device, some in wanted.items():
                _plans.preload(some, device=device)
        _launch.compiling.remove(thread)

    if wanted:
        thread = threading.Thread(target=preload, name="warpsmith-compile")
        _launch.compiling.append(thread)
        thread.start()


def _before_partitioning(settings: Settings, outcomes: list[Outcome], graph: Graph) -> None:
    outcomes.append(rewrite(graph, settings, frozen_inputs(graph)))
    _compile_ahead(graph)


def _before_lowering(graph: Graph) -> None:
    join_small_kernels(graph)
    if write_concatenations_in_place(graph):
        _compile_ahead(graph)


@compares_text
def backend(
    module: GraphModule, inputs: list[Any], *, mode: str | None = None, options: dict[str, Any] | None = None
) -> Any:
    """`mode` and `options` are Inductor's, but for the option `math`, which may be "fast"."""
    from torch._inductor.compile_fx import compile_fx

    _advice.check_version()
    patches = torch._inductor.list_mode_options(mode) if mode and mode != "default" else {}
    patches = {**patches, **{name.replace("-", "_"): value for name, value in (options or {}).items()}}
    settings = Settings.of(patches.pop("math", "exact"))
    if patches.get("freezing") and not config.freezing:
        warnings.warn(
            "the option comes too late to freeze anything. Set torch._inductor.config.freezing.", stacklevel=1
        )
    outcomes: list[Outcome] = []
    passes: dict[str, Callable[[Graph], None]] = {
        "joint_custom_pre_pass": functools.partial(_before_partitioning, settings, outcomes),
        "post_grad_custom_pre_pass": decompose,
        "post_grad_custom_post_pass": _before_lowering,
    }
    for name, function in passes.items():
        patches[name] = _Pass(function, patches.get(name, getattr(config, name)), f"{settings} {_devices.default}")
    with config.patch(patches):
        table = decompositions.before_matching()
    compiled: Any = compile_fx(module, inputs, config_patches=patches, decompositions=table)
    _advice.warn_about(module, outcomes)
    outcomes.clear()  # the passes outlive the graphs

    @functools.wraps(compiled)
    def run(*arguments: Any) -> Any:
        # Compiled kernels would drop the tangents of forward-mode differentiation.
        return (compiled if forward_ad._current_level < 0 else module)(*arguments)

    return run
