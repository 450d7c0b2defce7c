"""Adds nodes to a graph, each with its fake value."""

import contextlib
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx import Graph, GraphModule, Node, Proxy, map_arg
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from .nodes import CAST, Shape, Size, aten, inverse, prims, same_sizes, value_of, view_as

_NOT_INHERITED = ("val", "tensor_meta", "eager_input_vals", "unbacked_bindings", "example_value", "desc")


@contextlib.contextmanager
def faking(graph: Graph) -> Iterator[None]:
    """While it lasts, operators take and give the graph's fake tensors."""
    mode = detect_fake_mode([value_of(node) for node in graph.nodes]) or contextlib.nullcontext()
    with mode, enable_python_dispatcher(), torch.no_grad(), torch._C._DisableAutocast():
        yield


def _signature(value: object) -> Hashable:
    if isinstance(value, torch.Tensor):
        return str((value.shape, value.stride(), value.dtype, value.device))
    return repr(value)


def _evaluated(target: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    values, keywords = map_arg((args, kwargs), value_of)
    meta = {"val": target(*values, **keywords)}
    if torch.Tag.needs_exact_strides in getattr(target, "tags", ()):
        meta["eager_input_vals"] = values, keywords  # where Inductor looks for those strides
    return meta


def _rounding(function: Any) -> Any:
    return staticmethod(lambda x, dtype: x.tracer.create_proxy("call_function", function, (x,), {}))


class _Arithmetic(PythonReferenceAnalysis):
    """PyTorch's lacks what a size needs that has been scaled by a fraction."""

    trunc_to_int, floor_to_int, ceil_to_int = map(_rounding, (math.trunc, math.floor, math.ceil))
    int_truediv = staticmethod(operator.truediv)


class Builder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._meta: dict[str, Any] = {}
        self._numbers: dict[object, Node] = {}
        self._traces: dict[Hashable, GraphModule] = {}

    @contextlib.contextmanager
    def before(self, node: Node, like: Node | None = None) -> Iterator[None]:
        """New nodes go before this one, and have its stream, checkpoint and place in the source, or those of `like`."""
        self._meta = {key: value for key, value in (like or node).meta.items() if key not in _NOT_INHERITED}
        with self.graph.inserting_before(node):
            yield

    def add(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        meta = _evaluated(target, args, kwargs)
        node = self.graph.call_function(target, args, kwargs)
        node.meta.update(self._meta, **meta)
        return node

    @staticmethod
    def change(node: Node, *args: Any) -> None:
        """Gives it other arguments."""
        node.args = args
        node.meta.update(_evaluated(node.target, args, node.kwargs))

    def _symbol(self, symbol: object) -> Node:
        if symbol in self._numbers:
            return self._numbers[symbol]
        for node in self.graph.nodes:
            value = value_of(node)
            if isinstance(value, torch.SymInt) and value.node.expr == symbol:
                return self._numbers.setdefault(symbol, node)
            for axis, size in enumerate(value.shape if isinstance(value, torch.Tensor) else ()):
                if isinstance(size, torch.SymInt) and size.node.expr == symbol:
                    return self._numbers.setdefault(symbol, self.add(aten.sym_size.int, node, axis))
        raise LookupError(f"no node of the graph gives the size {symbol}")

    def number(self, size: Size) -> Node | int:
        """A size as an argument."""
        if isinstance(size, int) or size.node.expr.is_number:
            return int(size)
        expression = size.node.expr
        if expression not in self._numbers:
            try:
                tracer = GraphAppendingTracer(self.graph)
                symbols = {symbol: Proxy(self._symbol(symbol), tracer) for symbol in expression.free_symbols}
                self._numbers[expression] = self._valued(sympy_interp(_Arithmetic, symbols, expression).node)
            except LookupError:  # a subgraph may be given a product, and not its factors
                return self._symbol(expression)
        return self._numbers[expression]

    def _valued(self, node: Node) -> Node:
        if "val" not in node.meta:
            assert callable(node.target)
            node.meta.update(self._meta, val=node.target(*map_arg(node.args, lambda n: value_of(self._valued(n)))))
        return node

    def numbers(self, sizes: Shape) -> list[Node | int]:
        return [self.number(size) for size in sizes]

    def empty_like(self, value: torch.Tensor) -> Node:
        """Packed."""
        return self.add(aten.empty.memory_format, self.numbers(value.shape), dtype=value.dtype, device=value.device)

    def positions(self, like: torch.Tensor, axis: int, count: Size, start: int = 0) -> Node:
        """Counts along one of its axes, in a shape that broadcasts over the later ones."""
        keywords = {"start": start, "step": 1, "dtype": torch.int64, "device": like.device, "requires_grad": False}
        index = self.add(prims.iota.default, self.number(count), **keywords)
        for _ in range(like.ndim - 1 - axis):
            index = self.add(aten.unsqueeze.default, index, -1)
        return index

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        if node.target is CAST and value_of(node).dtype == torch.float32 and dtype.itemsize == 2:
            narrow: Any = node.args[0]
            node = narrow if value_of(narrow).dtype == dtype else node
        return node if value_of(node).dtype == dtype else self.add(CAST, node, dtype)

    def permute(self, node: Node, order: Sequence[int]) -> Node:
        if node.target is aten.permute.default:
            node, earlier = node.args  # type: ignore[assignment]
            order = [earlier[axis] for axis in order]  # type: ignore[index, misc]
        order = [axis % len(order) for axis in order]
        return node if order == sorted(order) else self.add(aten.permute.default, node, order)

    def packed_copy(self, node: Node) -> Node:
        return self.add(aten.clone.default, node, memory_format=torch.contiguous_format)

    def in_order(self, node: Node, order: Sequence[int]) -> Node:
        """A copy whose axes lie in memory in this order."""
        return self.permute(self.packed_copy(self.permute(node, order)), inverse(order))

    def reshape(self, node: Node, shape: Shape) -> Node:
        value = value_of(node)
        if same_sizes(value.shape, shape):
            return node
        if view_as(value, shape) is None:
            node = self.packed_copy(node)
        return self.add(aten.view.default, node, self.numbers(shape))

    def trace(
        self, function: Callable[..., Any], args: Any, kwargs: Any, decompositions: Mapping[Any, Callable[..., Any]]
    ) -> Any:
        """Adds the operators that a function of tensors calls. Returns a node, or a list of them."""
        leaves, structure = tree_flatten((args, kwargs))
        nodes = list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Node)))

        def on_values(*values: Any) -> Any:
            given = dict(zip(nodes, values, strict=True))
            positional, keywords = tree_unflatten(list(map_arg(leaves, given.__getitem__)), structure)
            return function(*positional, **keywords)

        # Tracing is slow, and a network repeats its blocks.
        places = [nodes.index(leaf) if isinstance(leaf, Node) else None for leaf in leaves]
        key = (function, str(structure), *places, *(_signature(value_of(leaf)) for leaf in leaves))
        if key not in self._traces:
            # The tracer tells its inputs apart by identity, and two nodes may share a value.
            values = [v.detach() if isinstance(v, torch.Tensor) else v for v in map(value_of, nodes)]
            self._traces[key] = make_fx(on_values, dict(decompositions), tracing_mode="real")(*values)
        traced = self._traces[key].graph
        copies = dict(zip(traced.find_nodes(op="placeholder"), nodes, strict=True))
        for node in traced.nodes:
            if node.op == "call_function":
                positional, keywords = map_arg((node.args, node.kwargs), copies.__getitem__)
                copies[node] = self.add(node.target, *positional, **keywords)
        results = tree_leaves(map_arg(traced.output_node().args[0], copies.__getitem__))
        return results if isinstance(traced.output_node().args[0], list | tuple) else results[0]

    def item(self, node: Node, index: int) -> Node:
        return self.add(operator.getitem, node, index)
