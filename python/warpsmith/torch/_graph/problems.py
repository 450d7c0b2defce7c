"""The problems that the calls in a graph will run, at the sizes of the call that is being compiled."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node, map_arg

from ... import _core, _devices, _dispatch
from ..._arrays import View, framework_of, type_name
from ..._core import Problem
from ..._torch import operators
from .. import _launch
from .._support import allows_tf32
from .nodes import hint, target_of, value_of


def calls_of(graph: Graph) -> list[Node]:
    """Those that the rewrite wrote."""
    return [node for node in graph.nodes if node.target in (_launch.RUN, _launch.RUN_INTO)]


def device_of(call: Node) -> torch.device:
    return value_of(call.all_input_nodes[0]).device  # type: ignore[no-any-return]


def _hints(sizes: Sequence[Any]) -> tuple[int, ...]:
    return tuple(map(hint, sizes))


def _stored(tensor: torch.Tensor) -> _launch.Stored:
    address = hint(tensor.storage_offset()) * tensor.element_size()
    return _launch.Stored(_hints(tensor.shape), _hints(tensor.stride()), tensor.dtype, address)


def keys_of(text: str) -> dict[str, str]:
    return dict(word.split("=") for word in text.split()[2:])


def with_keys(text: str, **keys: object) -> str:
    return " ".join([*text.split()[:2], *(f"{key}={value}" for key, value in (keys_of(text) | keys).items())])


def problem_of(call: Node, on_gpu: bool) -> Problem:
    arguments: Any = map_arg(call.args, value_of)
    text, operands, inputs, sizes, *given = arguments
    tensors = [_stored(tensor) for tensor in (*inputs, *(given[0] if given else value_of(call)))]
    return _launch.problem_of(text, operands, tensors, _hints(sizes), on_gpu and allows_tf32(text.startswith("conv")))


class Choice(NamedTuple):
    kernel: str
    prepared_bytes: int
    key: int
    """Of what it prepares."""


def choice_for(call: Node) -> Choice | None:
    """What the call would run as things stand, found without compiling. None if its GPU is not there to ask."""
    device = device_of(call)
    problem = problem_of(call, device.type == "cuda")
    where = _launch.device_of(device if device.type == "cuda" else torch.device("cpu"))
    try:
        return Choice(*_core.choose(problem, _devices.options(_devices.parse(where))))
    except _core.Error:
        return None


def is_direct_call(node: Node) -> bool:
    """Whether the model itself calls `warpsmith.linear` or its kin here."""
    return any(str(target_of(node)) == f"warpsmith.{name}.default" for name in operators.KINDS)


def direct_problems(node: Node) -> list[Problem]:
    """One for each launch of such a call."""
    if not is_direct_call(node):
        return []
    arguments: Any = map_arg(node.args, value_of)
    operation, tensors, settings = operators.unpack(str(node.target).split(".")[1], arguments)
    views = {}
    for role, tensor in tensors.items():
        shape, strides, dtype, _ = _stored(tensor)
        views[role] = View(tuple(shape), tuple(strides), type_name(dtype))
    lowered, _ = _dispatch.lower(operation, views, settings, framework_of(list(tensors.values()), list(tensors)))
    return [lowered.problem] * len(lowered.offsets)
