"""Operations with PyTorch's arguments and logical shapes, and the problems that they come to."""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

from . import _core
from ._arrays import TYPES, View
from ._core import InputError
from ._shapes import PerAxis, Shape, broadcast, broadcast_strides, per_axis, window_outputs

Views = dict[str, View]
"""By role: first, second, result, and the epilogue's tensors."""

FULL = ("result", "residual", "gate")
"""The roles that have the result's shape."""


class Epilogue(NamedTuple):
    alpha: float = 1
    steps: str = ""
    precision: str = ""
    """tf32 or tf32x3 for f32 inputs that may use tensor cores."""
    fast_math: bool = False


class Lowered(NamedTuple):
    problem: _core.Problem
    offsets: list[list[int]]
    """For each launch, the bytes to add to each view's address."""


class Operation(Hashable, Protocol):
    def result_shape(self, first: Shape, second: Shape) -> Shape: ...

    def channel_axis(self, result: Shape) -> int | None: ...

    def lower(self, views: Views, epilogue: Epilogue) -> Lowered: ...


def _tensors(views: Views, epilogue: Epilogue) -> dict[str, tuple[int, str, Shape, Shape]]:
    def type_of(role: str, view: View) -> str:
        return (role == "first" and view.dtype == "float32" and epilogue.precision) or TYPES[view.dtype][0]

    return {role: (v.alignment, type_of(role, v), v.shape, v.strides) for role, v in views.items()}


def _expanded(role: str, view: View, shape: Shape) -> View:
    return view._replace(shape=shape, strides=broadcast_strides(role, view.shape, view.strides, shape))


def _with_axis(view: View, axis: int) -> View:
    return view._replace(
        shape=(*view.shape[:axis], 1, *view.shape[axis:]), strides=(*view.strides[:axis], 0, *view.strides[axis:])
    )


def _merged(axes: Sequence[tuple[int, Shape]]) -> list[tuple[int, Shape]]:
    """Joins neighbouring (size, each tensor's stride) that one stride can walk in every tensor."""
    merged: list[tuple[int, Shape]] = []
    for size, strides in axes:
        if merged and merged[-1][1] == tuple(size * stride for stride in strides):
            merged[-1] = (merged[-1][0] * size, strides)
        elif size != 1:
            merged.append((size, strides))
    return merged


class Matmul(NamedTuple):
    linear: bool
    """The second operand is a weight, [n, k]."""

    def result_shape(self, first: Shape, second: Shape) -> Shape:
        if not first or not second or (self.linear and len(second) > 2):
            raise InputError(
                f"cannot multiply tensors of shapes {list(first)} and {list(second)}: wrong number of axes"
            )
        b = second[::-1] if self.linear else second
        batch = broadcast(first[:-2], b[:-2])
        if first[-1] != b[-2 if len(b) > 1 else 0] or batch is None:
            raise InputError(f"mat1 and mat2 shapes cannot be multiplied ({list(first)} and {list(b)})")
        return (*batch, *first[-2:-1], *(b[-1:] if len(b) > 1 else ()))

    def channel_axis(self, result: Shape) -> None:
        return None

    def _matrices(self, views: Views) -> Views:
        """Every tensor but the vectors as [batch axes, rows, columns]."""
        a, b = views["first"], views["second"]
        full = {role: _expanded(role, views[role], views["result"].shape) for role in FULL if role in views}
        if self.linear:
            b = b._replace(shape=b.shape[::-1], strides=b.strides[::-1])
        if len(b.shape) == 1:
            b, full = _with_axis(b, 1), {role: _with_axis(v, len(v.shape)) for role, v in full.items()}
        if len(a.shape) == 1:
            a, full = _with_axis(a, 0), {role: _with_axis(v, len(v.shape) - 1) for role, v in full.items()}
        batch = full["result"].shape[:-2]
        return {
            "first": _expanded("input", a, batch + a.shape[-2:]),
            "second": _expanded("other", b, batch + b.shape[-2:]),
            **full,
        }

    def lower(self, views: Views, epilogue: Epilogue) -> Lowered:
        matrices = self._matrices(views)
        result, still = matrices["result"], (0,) * len(matrices)
        batch = _merged(
            [(size, tuple(v.strides[axis] for v in matrices.values())) for axis, size in enumerate(result.shape[:-2])]
        )
        # Where the second operand is shared, a batch axis may only be more rows.
        rows = (result.shape[-2], tuple(0 if role == "second" else v.strides[-2] for role, v in matrices.items()))
        if batch and batch[-1][1][1] == 0 and len(joined := _merged([batch[-1], rows])) == 1:
            batch, rows = batch[:-1], joined[0]
        batch.sort(key=lambda axis: axis[0])
        size, strides = batch.pop() if batch else (1, still)

        steps = [dict(zip(matrices, strides, strict=True)) for _, strides in batch]
        offsets = [
            [
                view.item_bytes * sum(i * step.get(role, 0) for i, step in zip(index, steps, strict=True))
                for role, view in views.items()
            ]
            for index in itertools.product(*(range(size) for size, _ in batch))
        ]
        lowered = dict(views)
        for index, (role, v) in enumerate(matrices.items()):
            height, pitch = (v.shape[-2], v.strides[-2]) if role == "second" else (rows[0], rows[1][index])
            alignment = math.gcd(v.alignment, *(step[role] * v.item_bytes for step in steps))
            lowered[role] = View(
                (size, height, v.shape[-1]), (strides[index], pitch, v.strides[-1]), v.dtype, v.gpu, alignment
            )
        return Lowered(_core.gemm_problem(_tensors(lowered, epilogue), epilogue.alpha, epilogue.steps), offsets)


def _batched(views: Views, axes: int) -> Views:
    """With a batch axis on every image, and the epilogue's tensors broadcast."""
    views = {role: _expanded(role, v, views["result"].shape) if role in FULL else v for role, v in views.items()}
    return {
        role: _with_axis(v, 0) if role in ("first", *FULL) and len(v.shape) == axes + 1 else v
        for role, v in views.items()
    }


class Geometry(NamedTuple):
    stride: Shape
    before: Shape
    after: Shape
    dilation: Shape
    upsample: Shape
    groups: int

    def lower(self, kind: int, views: Views, epilogue: Epilogue) -> Lowered:
        tensors = _tensors(_batched(views, len(self.stride)), epilogue)
        return Lowered(
            _core.conv_problem(tensors, epilogue.alpha, epilogue.steps, kind, *self, epilogue.fast_math),
            [[0] * len(views)],
        )


def _spatial_axes(x: Shape, weight: Shape, groups: int, channels: int) -> int:
    axes = len(weight) - 2
    if not 1 <= axes <= 3 or len(x) not in (axes + 1, axes + 2):
        raise InputError(
            f"Expected a weight of 3 to 5 axes and an input of as many or one fewer; got {list(weight)} and {list(x)}"
        )
    if groups < 1 or weight[0] % groups != 0:
        raise InputError(f"groups={groups} must divide the first axis of the weight, of size {list(weight)}")
    expected = weight[channels] * (groups if channels == 1 else 1)
    if x[-axes - 1] != expected:
        raise InputError(
            f"Given groups={groups}, weight of size {list(weight)}, expected input{list(x)} "
            f"to have {expected} channels, but got {x[-axes - 1]} channels instead"
        )
    return axes


class Conv(NamedTuple):
    stride: PerAxis
    padding: PerAxis | str
    dilation: PerAxis
    groups: int
    upsample: PerAxis
    axes: int

    def geometry(self, window: Shape) -> Geometry:
        axes = len(window)
        stride, dilation = per_axis("stride", self.stride, axes, 1), per_axis("dilation", self.dilation, axes, 1)
        if self.padding == "same" and set(stride) == {1}:
            borders = [(taps - 1) * apart for taps, apart in zip(window, dilation, strict=True)]
            before, after = tuple(b // 2 for b in borders), tuple(b - b // 2 for b in borders)
        elif isinstance(self.padding, str) and self.padding != "valid":
            raise InputError(
                f"padding must be numbers, 'valid', or at stride 1 'same'; got {self.padding!r} at stride {stride}"
            )
        else:
            before = after = per_axis("padding", 0 if isinstance(self.padding, str) else self.padding, axes, 0)
        return Geometry(stride, before, after, dilation, per_axis("upsample", self.upsample, axes, 1), self.groups)

    def result_shape(self, first: Shape, second: Shape) -> Shape:
        axes = _spatial_axes(first, second, self.groups, 1)
        g = self.geometry(second[2:])
        sizes = (
            window_outputs(
                first[i - axes] * g.upsample[i],
                (second[2 + i] - 1) * g.dilation[i] + 1,
                g.stride[i],
                g.before[i],
                g.after[i],
            )
            for i in range(axes)
        )
        return (*first[: -axes - 1], second[0], *sizes)

    def channel_axis(self, result: Shape) -> int:
        return len(result) - self.axes - 1

    def lower(self, views: Views, epilogue: Epilogue) -> Lowered:
        return self.geometry(views["second"].shape[2:]).lower(0, views, epilogue)


class ConvTranspose(NamedTuple):
    stride: PerAxis
    padding: PerAxis
    output_padding: PerAxis
    groups: int
    dilation: PerAxis
    axes: int

    def geometry(self) -> Geometry:
        """Of the convolution whose gradient this is."""
        stride, dilation = (
            per_axis("stride", self.stride, self.axes, 1),
            per_axis("dilation", self.dilation, self.axes, 1),
        )
        before, extra = (
            per_axis("padding", self.padding, self.axes, 0),
            per_axis("output_padding", self.output_padding, self.axes, 0),
        )
        if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
            raise InputError(
                f"output padding must be smaller than either stride or dilation; got {extra}, {stride}, {dilation}"
            )
        after = tuple(b if e < s else b - e for b, e, s in zip(before, extra, stride, strict=True))
        return Geometry(stride, before, after, dilation, (1,), self.groups)

    def result_shape(self, first: Shape, second: Shape) -> Shape:
        axes = _spatial_axes(first, second, self.groups, 0)
        g, extra = self.geometry(), per_axis("output_padding", self.output_padding, axes, 0)
        sizes = [
            (first[i - axes] - 1) * g.stride[i] - 2 * g.before[i] + (second[2 + i] - 1) * g.dilation[i] + extra[i] + 1
            for i in range(axes)
        ]
        if any(size < 1 for size in sizes):
            raise InputError(f"Output size is too small: input {list(first)} with padding {g.before} gives {sizes}")
        return (*first[: -axes - 1], second[1] * self.groups, *sizes)

    def channel_axis(self, result: Shape) -> int:
        return len(result) - self.axes - 1

    def lower(self, views: Views, epilogue: Epilogue) -> Lowered:
        return self.geometry().lower(1, views, epilogue)


class Gradient(NamedTuple):
    """Of a convolution's input, from its result's gradient and weight; or of its weight, from input and gradient."""

    of_weight: bool
    shape: Shape
    geometry: Geometry

    def result_shape(self, first: Shape, second: Shape) -> Shape:
        return self.shape

    def channel_axis(self, result: Shape) -> int:
        return 1

    def lower(self, views: Views, epilogue: Epilogue) -> Lowered:
        return self.geometry.lower(2 if self.of_weight else 1, views, epilogue)


class Pool(NamedTuple):
    maximum: bool
    kernel_size: PerAxis
    stride: PerAxis | None
    padding: PerAxis
    dilation: PerAxis
    ceil_mode: bool
    count_include_pad: bool
    divisor_override: int | None
    axes: int

    def windows(self) -> tuple[Shape, Shape, Shape, Shape]:
        window = per_axis("kernel_size", self.kernel_size, self.axes, 1)
        stride = per_axis("stride", window if self.stride in (None, ()) else self.stride or 0, self.axes, 1)
        padding, dilation = (
            per_axis("padding", self.padding, self.axes, 0),
            per_axis("dilation", self.dilation, self.axes, 1),
        )
        if any(2 * pad > (taps - 1) * apart + 1 for pad, taps, apart in zip(padding, window, dilation, strict=True)):
            raise InputError(
                f"pad should be at most half of effective kernel size, but got pad={padding}, kernel_size={window}"
            )
        if self.divisor_override == 0:
            raise InputError("divisor must be not zero")
        return window, stride, padding, dilation

    def result_shape(self, first: Shape, second: Shape) -> Shape:
        if not 1 <= self.axes <= 3 or len(first) not in (self.axes + 1, self.axes + 2):
            raise InputError(
                f"cannot pool {self.axes} axes of an input of shape {list(first)}: it takes 1 to 3, after the channels"
            )
        sizes = (
            window_outputs(size, (taps - 1) * apart + 1, stride, pad, pad, self.ceil_mode)
            for size, taps, stride, pad, apart in zip(first[-self.axes :], *self.windows(), strict=True)
        )
        return (*first[: -self.axes], *sizes)

    def channel_axis(self, result: Shape) -> int:
        return len(result) - self.axes - 1

    def lower(self, views: Views, epilogue: Epilogue) -> Lowered:
        views = _batched(views, self.axes)
        window, stride, before, dilation = self.windows()
        alpha, after, ceil, zeros = epilogue.alpha, before, self.ceil_mode, self.count_include_pad
        if self.divisor_override:
            # With zeros to the last window's end, every mean is over a whole window.
            ends = zip(views["result"].shape[2:], stride, window, views["first"].shape[2:], before, strict=True)
            after = tuple((outputs - 1) * step + taps - size - pad for outputs, step, taps, size, pad in ends)
            alpha, ceil, zeros = alpha * math.prod(window) / self.divisor_override, False, True
        tensors = _tensors(views, Epilogue())
        return Lowered(
            _core.pool_problem(tensors, alpha, self.maximum, window, stride, before, after, dilation, ceil, zeros),
            [[0, 0]],
        )
