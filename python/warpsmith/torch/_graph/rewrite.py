"""Replaces a graph's layers by calls of warpsmith, and decomposes what had been kept whole for that."""

import functools
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from ..._core import Problem
from . import (
    attention,
    biases,
    chunks,
    epilogue,
    gated,
    layers,
    moments,
    norms,
    policy,
    preparing,
    problems,
    products,
    projections,
    prologues,
    shuffles,
    training,
    upsampling,
)
from .builder import Builder, faking
from .emit import Emitter
from .fusion import Fusion
from .layers import Layer
from .layouts import Layouts
from .nodes import SIZE_READERS, is_backward, mark_regions, value_of


class Settings(NamedTuple):
    fast_math: bool = False
    any_device: bool = False
    """Takes tensors that warpsmith cannot run on too, to show what it would do on a GPU."""

    @staticmethod
    def of(math: str) -> "Settings":
        if math not in ("exact", "fast"):
            raise ValueError(f"the option math is 'exact' or 'fast'; got {math!r}")
        return Settings(math == "fast")


class Call(NamedTuple):
    fusions: list[Fusion]
    inputs: list[Node]
    problem: Problem
    """That a GPU would run."""


class Outcome(NamedTuple):
    taken: list[Call]
    left: list[tuple[Layer, str]]
    """Each with the reason."""
    others: dict[Node, list[Node]]
    """The operators of the graph as it was that belong to no layer, with their inputs."""
    trains: bool
    needs_no_grad: bool
    """Whether an epilogue was cut short for the backward pass."""


def _remove_dead(graph: Graph, replaced: Collection[Node] = ()) -> None:
    for node in reversed(graph.nodes):
        if not node.users and node.op == "call_function" and (node in replaced or not node.is_impure()):
            graph.erase_node(node)


def _respell(graph: Graph, settings: Settings, frozen: Collection[Node]) -> None:
    """Writes the same work with operators that can be fused, where no gradient needs the values in between."""
    for respell in (
        attention.open_wide_heads,
        biases.attach,
        gated.split_projections,
        chunks.merge_norms,
        upsampling.broadcast_modulations,
        upsampling.move_to_convolutions,
        functools.partial(shuffles.reorder_filters, constants=projections.constants_of(graph, frozen)),
    ):
        mark_regions(graph)
        respell(graph, settings.any_device)
        _remove_dead(graph)


def _norm_at(node: Node, claimed: set[Node], settings: Settings, infers: bool) -> tuple[Fusion, list[Node]] | None:
    """With the operators that give its gradient."""
    layer = norms.match(node, claimed)
    if layer is None or not (infers or layer.operation in layers.IMAGE_NORMS):
        return None
    gradients = training.gradients_of(layer)
    if gradients is None or policy.refusal(layer, settings.any_device) or not (fusion := epilogue.start(layer)):
        return None
    fusion = epilogue.grow(fusion, claimed)
    return (fusion, gradients) if policy.gains_from_norm(fusion, claimed) else None


def _match(graph: Graph, settings: Settings, infers: bool) -> tuple[list[Fusion], list[tuple[Layer, str]]]:
    fusions, left, last = [], [], []
    claimed: set[Node] = set()
    gradients: dict[Node, Layer] = {}

    def take(fusion: Fusion) -> None:
        fusions.append(fusion)
        claimed.update(fusion.nodes)

    for node in graph.nodes:
        if found := _norm_at(node, claimed, settings, infers):
            take(found[0])
            for call in found[1]:
                gradient = training.gradient_layer(call, found[0].layer, Builder(graph))
                gradients[gradient.node] = gradient
        if (layer := gradients.get(node) or layers.match(node) or products.match(node)) is None:
            continue
        reason = "" if node in gradients else policy.refusal(layer, settings.any_device)
        if reason or not (fusion := epilogue.start(layer)):
            left.append((layer, reason or "the epilogue cannot read its addend"))
        elif policy.runs_in_phases(layer):
            last.append(fusion)
        else:
            take(epilogue.grow(fusion, claimed))
    for fusion in last:
        take(epilogue.grow(fusion, claimed))
    return fusions, left


def _replace(graph: Graph, groups: list[list[Fusion]], settings: Settings, infers: bool) -> list[Call]:
    first_to_end = {group[0].last: group for group in groups}
    fused = {
        node
        for group in groups
        for fusion in group
        for node in (fusion.layer.call, *fusion.layer.further, *fusion.nodes)
    }
    builder = Builder(graph)
    layouts = Layouts(builder, fused, infers)
    emitter, calls = Emitter(layouts, settings.fast_math), []
    for node in list(graph.nodes):
        group = first_to_end.get(node)
        with builder.before(node, like=group[0].layer.node if group else None):
            if group:
                calls.append((group, emitter.emit(group)))
            elif node.target in SIZE_READERS and node.args[0] in fused:
                node.replace_all_uses_with(builder.number(value_of(node)))
            elif node not in fused:
                layouts.visit(node)
    _remove_dead(graph, fused | layouts.replaced.keys())
    calls = [(group, call) for group, call in calls if not call._erased]
    moments.pass_moments(graph, [call for _, call in calls])
    moments.pass_sums(graph)
    _remove_dead(graph)
    groups_of = {call: group for group, call in calls}
    for conv, norm in prologues.merge_norms(graph).items() if settings.fast_math else ():
        groups_of[conv] = groups_of[conv] + groups_of.pop(norm)
    return [Call(group, call.all_input_nodes, problems.problem_of(call, True)) for call, group in groups_of.items()]


def rewrite(graph: Graph, settings: Settings, frozen: Collection[Node] = ()) -> Outcome:
    """In place, on a graph that was traced with `decompositions.before_matching()`.

    `frozen` are the inputs that will become constants.
    """
    with faking(graph):
        layers.split_gradients(graph, Builder(graph))
        training.remove_aliases(graph)
        _remove_dead(graph)
        infers = not any(map(is_backward, graph.nodes))
        if infers:
            _respell(graph, settings, frozen)
        constants = projections.constants_of(graph, frozen)
        projections.hoist(graph, constants)
        mark_regions(graph)
        fusions, left = _match(graph, settings, infers)

        ours = {node for f in fusions for node in (f.layer.call, *f.layer.absorbed, *f.nodes)}
        ours |= {layer.call for layer, _ in left} | constants
        others = {n: n.all_input_nodes for n in graph.nodes if n.op == "call_function" and n not in ours}
        needs_no_grad = any(map(epilogue.stops_for_gradient, fusions))
        taken = _replace(graph, projections.together(fusions, constants), settings, infers)
        if settings.fast_math and frozen and not settings.any_device:
            preparing.prepare_filters(graph, projections.constants_of(graph, frozen))
    return Outcome(taken, left, others, not infers, needs_no_grad)


def frozen_inputs(graph: Graph) -> list[Node]:
    """Those that Inductor will replace by constants, if this is the graph that it is about to freeze."""
    context, inputs = torch._guards.TracingContext.try_get(), graph.find_nodes(op="placeholder")
    if not torch._inductor.config.freezing or context is None or context.fw_metadata is None:
        return []
    if any(map(is_backward, graph.nodes)) or len(inputs) != len(context.fw_metadata.input_info):
        return []
    return inputs[: len(context.params_flat_unwrap_subclasses or ())]


def decompose(graph: Graph) -> None:
    """Only the decomposing, for a graph that Inductor made or passed over."""
    with faking(graph):
        _replace(graph, [], Settings(), False)
