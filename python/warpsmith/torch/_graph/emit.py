"""Writes the call for a fusion, or for several that share a launch."""

from collections.abc import Sequence

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._launch import RUN, TYPE_NAMES, described_output, output_names
from . import products, training
from .broadcasts import Operand, fit
from .fusion import Formula, Fusion, Vector
from .layouts import Layouts
from .nodes import CAST, Shape, Size, aten, hint, input_of, inverse, region_of, same, target_of, value_of


def _is_readable(tensor: torch.Tensor) -> bool:
    """Whether the fast kernels can read it as it lies: packed, or in aligned rows that do not overlap."""
    size, strides = (
        tensor.element_size(),
        [s for n, s in zip(tensor.shape, tensor.stride(), strict=True) if not same(n, 1)],
    )
    sizes = [n for n in tensor.shape if not same(n, 1)]
    if hint(tensor.storage_offset()) * size % 16:
        return False
    spans = [*(n * stride for n, stride in zip(sizes[1:], strides[1:], strict=True)), 1]
    if all(map(same, strides, spans)):
        return True
    in_rows = same(tensor.stride(-1), 1) and all(hint(stride) * size % 16 == 0 for stride in strides[:-1])
    return in_rows and all(statically_known_true(stride >= span) for stride, span in zip(strides, spans, strict=True))


def _is_matrix(tensor: torch.Tensor) -> bool:
    """The same, with any stride from one matrix of a batch to the next."""
    if tensor.ndim == 2 or _is_readable(tensor):
        return _is_readable(tensor)
    return hint(tensor.stride(0)) * tensor.element_size() % 16 == 0 and _is_readable(
        tensor.as_strided(tensor.shape[1:], tensor.stride()[1:])
    )


class Emitter:
    def __init__(self, layouts: Layouts, fast_math: bool) -> None:
        self.layouts, self.builder, self.fast_math = layouts, layouts.builder, fast_math
        self._copies: dict[object, Node] = {}

    def _stored(self, node: Node, order: Sequence[int], fusion: Fusion) -> Node:
        """With its axes in this order, in its shape and in memory."""
        key = node, tuple(order), region_of(fusion.layer.node)
        if key not in self._copies:
            stored = self.builder.permute(node, order)
            # A model's `contiguous()` may have undone the very layout that is wanted.
            while target_of(node) is aten.clone.default and region_of(node) == key[-1]:
                node = input_of(node)
                if not _is_readable(value_of(stored)) and not value_of(node).is_neg():
                    stored = self.builder.permute(node, order)
            self._copies[key] = stored if _is_readable(value_of(stored)) else self.builder.packed_copy(stored)
        return self._copies[key]

    def _matrix(self, node: Node, copy_transposed: bool) -> tuple[Node, str]:
        """As stored, and its letter in `layout`."""
        value = value_of(node)
        turned = [*range(value.ndim - 2), value.ndim - 1, value.ndim - 2]
        for transposed in (copy_transposed, not copy_transposed):
            if _is_matrix(value.permute(turned) if transposed else value):
                return (self.builder.permute(node, turned), "t") if transposed else (node, "n")
        if copy_transposed:
            return self.builder.packed_copy(self.builder.permute(node, turned)), "t"
        return self.builder.packed_copy(node), "n"

    def _operand(self, operand: Operand, shape: Shape, dtype: torch.dtype | None = None) -> Node:
        node = self.layouts.any_layout(operand.node)
        node = self.builder.cast(node, dtype) if dtype else node
        for sizes, order in operand.moves:
            node = self.builder.permute(self.builder.reshape(node, sizes), order)
        return self.builder.reshape(node, shape)

    def _vectors(self, fusion: Fusion, dtype: torch.dtype) -> dict[str, Node]:
        wide = torch.promote_types(dtype, torch.float32)

        def build(vector: Vector, dtype: torch.dtype) -> Node:
            if isinstance(vector, Operand):
                uncast = _uncast(vector, fusion)
                vector = uncast if value_of(uncast.node).dtype == dtype else vector
                return self.builder.cast(self._operand(vector, [value_of(vector.node).numel()]), dtype)
            if id(vector) not in built:
                arguments = [build(a, wide) if isinstance(a, Operand | Formula) else a for a in vector.arguments]
                built[id(vector)] = self.builder.add(vector.operator, *arguments)
            return built[id(vector)]

        built: dict[int, Node] = {}
        vectors = {}
        for name, vector in fusion.vectors.items():
            if name == "tensor_scale":
                vectors[name] = self.builder.reshape(build(vector, wide), [])
                continue
            node, length = build(vector, dtype), fusion.shape[-2 if name.startswith("row_") else fusion.channel_axis]
            if not same(value_of(node).shape[0], length):
                node = self.builder.add(aten.expand.default, node, [self.builder.number(length)])
            vectors[name] = self._stored(node, [0], fusion)
        return vectors

    def _product(self, group: list[Fusion]) -> tuple[dict[str, Node], dict[str, Size | str], list[Size]]:
        fusion, builder = group[0], self.builder
        a, b = (self.layouts.any_layout(fusion.layer.inputs[name]) for name in "ab")
        if len(group) > 1:
            weights = [builder.permute(self.layouts.any_layout(other.layer.inputs["b"]), [1, 0]) for other in group]
            b = builder.permute(builder.add(aten.cat.default, weights), [1, 0])
        *batch, m, _ = fusion.shape
        k, n = value_of(b).shape[-2:]
        layer = fusion.layer
        shared = [] if layer.is_scaled_or_grouped else batch
        a, a_letter = self._matrix(builder.reshape(a, [*shared, m, k]), False)
        b, b_letter = self._matrix(b, True)
        keys = {"m": m, "n": n, "k": k, "batch": shared[0] if shared else 1, "layout": a_letter + b_letter}
        tensors = {"a": a, "b": b}
        for name, node in layer.inputs.items():
            if name not in tensors:
                tensors[name] = products.as_stored(layer, name, self.layouts.any_layout(node), builder)
        return tensors, keys | layer.keys, [*batch, m, n]

    def _call(self, group: list[Fusion], order: list[int]) -> Node:
        fusion, layer, builder = group[0], group[0].layer, self.builder
        if layer.is_product:
            tensors, keys, shape = self._product(group)
        else:
            tensors = {
                name: self._stored(builder.cast(self.layouts.any_layout(node), layer.dtype), order, fusion)
                for name, node in layer.inputs.items()
            }
            keys, shape = dict(layer.keys), [fusion.shape[axis] for axis in order]

        narrow = all(_has_type(other, name, fusion.dtype) for other in group for name in other.vectors)
        wide = torch.float64 if fusion.dtype == torch.float64 else torch.float32
        vector_type = fusion.dtype if narrow and layer.dtype.itemsize > 1 else wide
        vectors = [self._vectors(other, vector_type) for other in group]
        for name, vector in vectors[0].items():
            tensors[name] = builder.add(aten.cat.default, [v[name] for v in vectors]) if len(group) > 1 else vector
        for name, operand in fusion.tensors.items():
            node = self._operand(operand, fit(operand.runs, fusion.shape) or [], fusion.dtype)
            tensors[name] = self._stored(node, order, fusion)

        keys["out"] = TYPE_NAMES[fusion.dtype]
        optional = {
            "alpha": layer.alpha != 1 and repr(float(layer.alpha)),
            "epilogue": "+".join(fusion.steps),
            "vectors": vector_type != fusion.dtype and "f32",
            "moments": layer.further and not layer.is_gradient and "out",
            "math": self.fast_math and layer.operation == "conv" and "fast",
        }
        keys |= {key: value for key, value in optional.items() if value}

        sizes: list[Node] = []

        def text(item: Size | str) -> str:
            number = item if isinstance(item, str) else builder.number(item)
            if not isinstance(number, Node):
                return str(number)
            if number not in sizes:
                sizes.append(number)
            return f"{{{sizes.index(number)}}}"

        may_round = layer.dtype == torch.float32 and layer.operation in ("gemm", "conv")
        words = [layer.operation, "tf32" if may_round else TYPE_NAMES[layer.dtype]]
        problem = " ".join([*words, *(f"{key}={text(value)}" for key, value in keys.items())])
        copies = sum(step.startswith("copy") for step in fusion.steps)
        outputs = dict.fromkeys((layer.output, *(f"copy{i + 1}" for i in range(copies))), (fusion.dtype, shape))
        outputs |= training.further_outputs(layer, vector_type) if layer.is_norm else {}
        described = [described_output(name, dtype, map(text, extents)) for name, (dtype, extents) in outputs.items()]
        return builder.add(RUN, problem, " ".join([*tensors, *described]), list(tensors.values()), sizes)

    def _stand_for(self, node: Node, result: Node, fusion: Fusion) -> None:
        """`result` has the axes of the layer's own."""
        builder = self.builder
        for permute in fusion.permutes:
            if permute <= node:
                result = builder.reshape(result, value_of(input_of(permute)).shape)
                result = builder.permute(result, permute.args[1])  # type: ignore[arg-type]
        dtype = value_of(node).dtype
        if value_of(result).dtype == dtype:
            self.layouts.unshaped[node] = result
        self.layouts.replaced[node] = builder.cast(builder.reshape(result, value_of(node).shape), dtype)

    def emit(self, group: list[Fusion]) -> Node:
        """Makes the results stand for the fusions' last nodes, and returns the call."""
        builder, channels = self.builder, group[0].channel_axis
        order = [*(axis for axis in range(len(group[0].shape)) if axis != channels), channels]
        call = self._call(group, order)
        outputs = {name: builder.item(call, i) for i, name in enumerate(output_names(str(call.args[1])))}
        whole, start = builder.permute(outputs[group[0].layer.output], inverse(order)), 0
        for fusion in group:
            result = whole
            if len(group) > 1:
                result = builder.add(aten.slice.Tensor, whole, 1, start, start + fusion.shape[1])
                start += fusion.shape[1]
            self._stand_for(fusion.last, result, fusion)
            for ordinal, node in enumerate(fusion.kept, 1):
                copy = outputs.get(f"copy{ordinal}")
                self._stand_for(node, builder.permute(copy, inverse(order)) if copy else result, fusion)
            for node in fusion.layer.further:
                self.layouts.replaced[node] = training.further_result(fusion.layer, node, outputs, builder)
        return call


def _uncast(operand: Operand, fusion: Fusion) -> Operand:
    """Autocast narrows a bias on every call. The epilogue can read it as it is."""
    node = operand.node
    if target_of(node) is not CAST or region_of(node) != region_of(fusion.layer.node):
        return operand
    narrows = value_of(input_of(node)).dtype == torch.float32 and value_of(node).dtype == fusion.layer.dtype
    return operand._replace(node=input_of(node)) if narrows else operand


def _has_type(fusion: Fusion, name: str, dtype: torch.dtype) -> bool:
    vector = fusion.vectors[name]
    return name == "tensor_scale" or (
        isinstance(vector, Operand) and value_of(_uncast(vector, fusion).node).dtype == dtype
    )
