"""Has a convolution normalise its own input, where Winograd's transform then spares the norm its pass."""

import operator
from typing import Any

from torch.fx import Graph, Node

from ..._core import InputError
from .._launch import RUN
from . import problems
from .builder import Builder
from .nodes import input_of, region_of, target_of

_PLAIN_KEYS = {"n", "c", "d", "h", "w", "out", "moments"}
_RENAMED_KEYS = {"groups": "norm_groups", "eps": "eps", "epilogue": "prologue", "vectors": "vectors"}


def _norm_before(conv: Node) -> Node | None:
    """A group norm from given moments, whose result nothing else reads."""
    arguments: Any = conv.args
    text, operands, (x, *others), _ = arguments
    if not text.startswith("conv ") or not operands.startswith("x w ") or x in others:
        return None
    if x.target is not operator.getitem or target_of(x.args[0]) is not RUN or len(x.users) > 1:
        return None
    norm = input_of(x)
    keys = problems.keys_of(str(norm.args[0]))
    is_like = str(norm.args[0]).split()[:2] == ["groupnorm", text.split()[1]] and keys.get("moments") == "given"
    is_plain = all(key in _PLAIN_KEYS or (key in _RENAMED_KEYS and "{" not in value) for key, value in keys.items())
    return norm if is_like and is_plain and len(norm.users) == 1 and region_of(norm) == region_of(conv) else None


def _merged(norm: Node, conv: Node) -> tuple[Any, ...]:
    """The convolution's arguments, were it to take the norm."""
    arguments: Any = norm.args, conv.args
    (norm_text, norm_operands, (x, *norm_inputs), _), (text, operands, (_, *inputs), sizes) = arguments
    keys = {_RENAMED_KEYS[key]: value for key, value in problems.keys_of(norm_text).items() if key in _RENAMED_KEYS}
    names = [f"x_{name}" for name in norm_operands.split()[1:-1]]
    operands = " ".join(["x", *names, *operands.split()[1:]])
    return problems.with_keys(text, norm="group", **keys), operands, [x, *norm_inputs, *inputs], sizes


def _gains(conv: Node) -> bool:
    try:
        choice = problems.choice_for(conv)
    except InputError:  # the norm has other steps, or vectors of another type
        return False
    return choice is not None and "winograd=" in choice.kernel


def merge_norms(graph: Graph) -> dict[Node, Node]:
    """Returns the norm that each such convolution has taken, which is no longer in the graph."""
    merged = {}
    for conv in graph.find_nodes(op="call_function", target=RUN):
        if (norm := _norm_before(conv)) is None:
            continue
        apart, conv.args = conv.args, _merged(norm, conv)
        if not _gains(conv):
            conv.args = apart
            continue
        Builder.change(conv, *conv.args)
        graph.erase_node(next(iter(norm.users)))
        graph.erase_node(norm)
        merged[conv] = norm
    return merged
