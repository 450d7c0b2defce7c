"""Shows what the back end would make of a model, without Inductor or a GPU, and leaves the model as it was."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._C._dynamo.eval_frame import reset_code
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_map_only

from . import _advice
from ._comparisons import compares_text
from ._graph import decompositions
from ._graph.batching import join_small_kernels
from ._graph.concatenation import write_concatenations_in_place
from ._graph.rewrite import Outcome, Settings, frozen_inputs, rewrite


class Traced(NamedTuple):
    outcomes: list[Outcome]
    graphs: list[Graph]
    """As Inductor would lower them: forward and backward apart, and a subgraph once for each use."""
    advice: list[str]


def _with_subgraphs(module: GraphModule) -> list[GraphModule]:
    attributes = module.graph.find_nodes(op="get_attr")
    inner = [(functools.reduce(getattr, str(node.target).split("."), module), node) for node in attributes]
    uses = [sub for sub, node in inner if isinstance(sub, GraphModule) for _ in node.users]
    return [module, *(graph for sub in uses for graph in _with_subgraphs(sub))]


def without_inductor(module: GraphModule, inputs: Sequence[Any], settings: Settings, traced: Traced) -> Any:
    """A back end that runs the rewritten graphs as they are, and adds them to `traced`."""

    def rewritten(module: GraphModule) -> GraphModule:
        modules = _with_subgraphs(module)
        outcomes = {each: rewrite(each.graph, settings, frozen_inputs(each.graph)) for each in dict.fromkeys(modules)}
        for each in modules:
            traced.outcomes.append(outcomes[each])
            traced.advice.extend(_advice.advice_on(outcomes[each]))
            each.recompile()
        return module

    def finished(module: GraphModule) -> GraphModule:
        for each in _with_subgraphs(module):
            join_small_kernels(each.graph)
            write_concatenations_in_place(each.graph)
            each.recompile()
            traced.graphs.append(each.graph)
        return module

    def partition(joint: GraphModule, inputs: Any, **keywords: Any) -> tuple[GraphModule, GraphModule]:
        forward, backward = min_cut_rematerialization_partition(rewritten(joint), inputs, **keywords)
        return (finished(forward), finished(backward)) if not _is_subgraph(joint.graph) else (forward, backward)

    return aot_autograd(
        fw_compiler=lambda forward, _: make_boxed_func(forward),
        inference_compiler=lambda forward, _: make_boxed_func(finished(rewritten(forward))),
        partition_fn=partition,
        decompositions=decompositions.before_matching(),
        keep_inference_input_mutations=True,
    )(module, inputs)


def _is_subgraph(graph: Graph) -> bool:
    inputs: list[Node] = graph.find_nodes(op="placeholder")
    return not any("desc" in node.meta for node in inputs)


class _TracedAllError(Exception):
    """Ends the call, once there is nothing more to see."""


def _stand_in(model: Callable[..., Any], training: bool | None) -> Callable[..., Any]:
    """A module whose attributes may change without harm. It shares the model's tensors."""
    owner = getattr(model, "__self__", model)
    if not isinstance(owner, nn.Module):
        return model
    held = [value for module in owner.modules() for value in vars(module).values() if isinstance(value, Tensor)]
    twin = copy.deepcopy(owner, {id(tensor): tensor for tensor in (*owner.parameters(), *owner.buffers(), *held)})
    if training is not None:
        twin.train(training)
    return twin if owner is model else model.__func__.__get__(twin)  # type: ignore[attr-defined]


def _trace(model: Callable[..., Any], args: Any, kwargs: Any, settings: Settings, whole: bool) -> Traced:
    seen = Traced([], [], [])

    @compares_text
    def backend(module: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        traced = Traced([], [], [])
        without_inductor(module, inputs, settings, traced)
        written = torch._guards.TracingContext.get().fw_metadata.input_info  # type: ignore[union-attr]
        changes = any(info.mutates_data or info.mutates_metadata for info in written)

        def run(*arguments: Any) -> Any:
            for everything, some in zip(seen, traced, strict=True):
                everything.extend(some)  # type: ignore[attr-defined]
            if whole:
                raise _TracedAllError
            runner = copy.deepcopy(module) if changes and next(module.buffers(), None) is not None else module
            return runner(*(tree_map_only(Tensor, torch.clone, arguments) if changes else arguments))

        return run

    def call() -> Any:
        return model(*args, **kwargs)

    try:
        torch.compile(call, backend=backend, dynamic=False, fullgraph=whole)()
    except _TracedAllError:
        pass
    finally:
        reset_code(call.__code__)
    return seen


def trace(
    model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], math: str, training: bool | None
) -> Traced:
    """`training` sets the mode of the modules and whether gradients are on. None leaves both as they are."""
    _advice.check_version()
    settings = Settings.of(math)._replace(any_device=True)
    model = getattr(model, "_orig_mod", model)
    # Past its limit of compiles for one function, Dynamo would run layers without showing them.
    unlimited = torch._dynamo.config.patch(recompile_limit=1 << 16, accumulated_recompile_limit=1 << 16)
    gradients = torch.set_grad_enabled(torch.is_grad_enabled() if training is None else training)
    with gradients, unlimited, torch.random.fork_rng(devices=[]):
        try:
            return _trace(_stand_in(model, training), args, kwargs, settings, whole=True)
        except (torch._dynamo.exc.Unsupported, torch._dynamo.exc.UserError):
            # After a graph break, what is traced next may depend on real values.
            return _trace(_stand_in(model, training), args, kwargs, settings, whole=False)
