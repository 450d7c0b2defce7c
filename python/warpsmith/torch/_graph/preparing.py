"""What a kernel would make of a frozen filter on every call becomes a constant, when Inductor folds those."""

from collections.abc import Collection
from typing import Any

from torch.fx import Graph, Node

from .._launch import PREPARE, PREPARED, RUN, names_of
from . import problems
from .builder import Builder


def prepare_filters(graph: Graph, constants: Collection[Node]) -> None:
    builder = Builder(graph)
    made: dict[tuple[Node, int], Node] = {}
    for call in graph.find_nodes(op="call_function", target=RUN):
        arguments: Any = call.args
        text, operands, inputs, sizes = arguments
        w: Any = dict(zip(names_of(operands), inputs, strict=False)).get("w")
        if w not in constants or not (choice := problems.choice_for(call)) or not choice.prepared_bytes:
            continue
        if (w, choice.key) not in made:
            with builder.before(call):
                problem = str(problems.problem_of(call, True))
                made[w, choice.key] = builder.add(PREPARE, problem, choice.kernel, w, choice.prepared_bytes)
        words = operands.split()
        words.insert(len(inputs), f"{PREPARED}{choice.key}")
        builder.change(call, text, " ".join(words), [*inputs, made[w, choice.key]], sizes)
