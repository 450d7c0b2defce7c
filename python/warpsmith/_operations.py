"""Operations with PyTorch's arguments and logical shapes, and the problems that they come to."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from . import _core
from ._arrays import TYPES, View
from ._core import InputError
from ._shapes import Padding, PerAxis, Shape, both_sides, broadcast, is_channels_last, per_axis, window_outputs

Views = dict[str, View]
"""By role: first, second, result, and the names of the problem's other operands."""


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


class Operation(Protocol):
    """A tuple of the arguments that are no arrays. Outputs beyond the result are whatever its problem lists."""

    def result_shape(self, first: Shape, second: Shape) -> Shape: ...

    def channel_axis(self, result: Shape) -> int | None: ...

    def lower(self, views: Views, epilogue: Epilogue) -> Lowered: ...


def follows_channels_last(
    operation: Operation, result: Shape, inputs: Sequence[tuple[Sequence[int], Sequence[int]]]
) -> bool:
    """Whether one of the inputs, each a shape and strides, is a channels-last image or filter."""
    axis = operation.channel_axis(result)
    return axis is not None and any(
        is_channels_last(shape, strides, len(shape) - len(result) + axis) for shape, strides in inputs
    )


def described(views: Mapping[str, View], precision: str = "") -> dict[str, tuple[int, str, Shape, Shape]]:
    """As `_core` takes arrays."""

    def type_of(role: str, view: View) -> str:
        return (role == "first" and view.dtype == "float32" and precision) or TYPES[view.dtype][0]

    return {role: (v.alignment, type_of(role, v), v.shape, v.strides) for role, v in views.items()}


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

    def lower(self, views: Views, epilogue: Epilogue) -> Lowered:
        arrays = described(views, epilogue.precision)
        return Lowered(*_core.matmul_problem(arrays, epilogue.alpha, epilogue.steps, self.linear))


class Product(NamedTuple):
    """A quantised or grouped one. Its further inputs have the roles a_scale, b_scale and offsets."""

    linear: bool = False
    """The second operand is a weight, [n, k], and the first may have any number of axes."""
    nibbles: bool = False
    """Each of that weight's bytes has two values."""
    a_block: Shape = ()
    b_block: Shape = ()
    groups: int = 0

    def result_shape(self, first: Shape, second: Shape) -> Shape:
        ranks = (2, 3) if self.groups else (2,)
        if len(second) not in ranks or not (first if self.linear else len(first) == 2):
            raise InputError(
                f"cannot multiply tensors of shapes {list(first)} and {list(second)}: wrong number of axes"
            )
        k, n = second[::-1] if self.linear else second[-2:]
        k *= 2 if self.nibbles else 1
        if first[-1] != k:
            raise InputError(f"mat1 and mat2 shapes cannot be multiplied ({list(first)} and {[k, n]})")
        if len(second) == 3 and second[0] != self.groups:
            raise InputError(f"there are {self.groups} offsets for {second[0]} matrices. Give the end of each group.")
        return (self.groups, first[0], n) if self.groups and len(second) == 2 else (*first[:-1], n)

    def channel_axis(self, result: Shape) -> None:
        return None

    def lower(self, views: Views, epilogue: Epilogue) -> Lowered:
        arrays = described(views, epilogue.precision)
        if self.nibbles and views["second"].dtype == "uint8":
            arrays["second"] = (arrays["second"][0], "u4", *arrays["second"][2:])
        own = self.linear, self.a_block, self.b_block
        return Lowered(*_core.product_problem(arrays, epilogue.alpha, epilogue.steps, *own))


class Geometry(NamedTuple):
    stride: Shape
    before: Shape
    after: Shape
    dilation: Shape
    upsample: Shape
    groups: int

    def lower(self, kind: int, views: Views, epilogue: Epilogue) -> Lowered:
        tensors = described(views, epilogue.precision)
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
    padding: Padding | str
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
            before, after = both_sides(0 if isinstance(self.padding, str) else self.padding, axes)
        upsample = per_axis("upsample", self.upsample, axes, 1)
        return Geometry(stride, before, after, dilation, upsample, operator.index(self.groups))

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
        return Geometry(stride, before, after, dilation, (1,), operator.index(self.groups))

    def result_shape(self, first: Shape, second: Shape) -> Shape:
        axes = _spatial_axes(first, second, self.groups, 0)
        g, extra = self.geometry(), per_axis("output_padding", self.output_padding, axes, 0)
        sizes = [
            (first[i - axes] - 1) * g.stride[i] - 2 * g.before[i] + (second[2 + i] - 1) * g.dilation[i] + extra[i] + 1
            for i in range(axes)
        ]
        if any(size < 1 for size in sizes):
            raise InputError(f"Output size is too small: input {list(first)} with padding {g.before} gives {sizes}")
        return (*first[: -axes - 1], second[1] * g.groups, *sizes)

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
        unset = isinstance(self.stride, Sequence) and not self.stride
        stride = per_axis("stride", window if unset or self.stride is None else self.stride, self.axes, 1)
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

    def lower(self, views: Views, epilogue: Epilogue, is_gradient: bool = False) -> Lowered:
        window, stride, before, dilation = self.windows()
        alpha, after, ceil, zeros = epilogue.alpha, before, self.ceil_mode, self.count_include_pad
        if self.divisor_override:
            # With zeros to the last window's end, every mean is over a whole window.
            x, y = ("result", "first") if is_gradient else ("first", "result")
            sizes, results = views[x].shape[-self.axes :], views[y].shape[-self.axes :]
            ends = zip(results, stride, window, sizes, before, strict=True)
            after = tuple((outputs - 1) * step + taps - size - pad for outputs, step, taps, size, pad in ends)
            alpha, ceil, zeros = alpha * math.prod(window) / operator.index(self.divisor_override), False, True
        own = self.maximum, window, stride, before, after, dilation, ceil, zeros, is_gradient
        return Lowered(_core.pool_problem(described(views), alpha, *own), [[0] * len(views)])


class PoolGradient(NamedTuple):
    """Of a pooling's input, which has a batch axis: from its result's gradient and, for max, the input itself."""

    shape: Shape
    pool: Pool

    def result_shape(self, first: Shape, second: Shape) -> Shape:
        return self.shape

    def channel_axis(self, result: Shape) -> int:
        return 1

    def lower(self, views: Views, epilogue: Epilogue) -> Lowered:
        return self.pool.lower(views, epilogue, is_gradient=True)


NORM_KINDS = ("group", "batch", "layer", "rms", "l2")


class Norm(NamedTuple):
    """Group and batch norm have their channels second, and the others last."""

    kind: str
    groups: int
    eps: float
    is_gradient: bool = False
    """Of the input: from the result's gradient, and the input itself."""

    def is_per_pixel(self) -> bool:
        return self.kind not in ("group", "batch")

    def result_shape(self, first: Shape, second: Shape) -> Shape:
        if self.kind not in NORM_KINDS:
            raise InputError(f"there is no norm {self.kind!r}. There are: {', '.join(NORM_KINDS)}.")
        least = 1 if self.is_per_pixel() else 2
        if not least <= len(first) <= 5:
            raise InputError(f"{self.kind} norm takes an input of {least} to 5 axes; got shape {list(first)}")
        if self.kind == "group" and (self.groups < 1 or first[1] % self.groups != 0):
            raise InputError(f"num_groups={self.groups} must divide the channels of an input of shape {list(first)}")
        return first

    def channel_axis(self, result: Shape) -> int | None:
        return None if self.is_per_pixel() else 1

    def lower(self, views: Views, epilogue: Epilogue) -> Lowered:
        own = NORM_KINDS.index(self.kind), self.groups, self.eps, self.is_per_pixel()
        return Lowered(_core.norm_problem(described(views), epilogue.alpha, epilogue.steps, *own), [[0] * len(views)])
