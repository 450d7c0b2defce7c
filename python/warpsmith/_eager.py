"""Calls on PyTorch's tensors. A warm call's time is mostly Python's, so one that repeats takes a shorter way."""

from collections.abc import Hashable, Sequence
from typing import Any

from . import _devices, _dispatch
from ._arrays import Array, Framework, framework_of
from ._core import planning_epoch
from ._operations import Operation

_repeats: dict[Hashable, tuple[_dispatch.Call, Framework, object]] = {}
"""Those whose result is new, with its dtype."""


def call(
    torch: Any, operation: Operation, roles: Sequence[str], arrays: Sequence[Array], settings: _dispatch.Settings
) -> Array | None:
    """The result, or None if PyTorch must see the call: to trace it, or to record it for gradients."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing():
        return None
    for array in arrays:
        if type(array) is not torch.Tensor and type(array) is not torch.nn.Parameter:
            return None if isinstance(array, torch.Tensor) else _dispatch.run(operation, roles, arrays, settings)
        if array.is_meta or (array.requires_grad and torch.is_grad_enabled()):
            return None
    if roles[-1] == "result":
        return _dispatch.run(operation, roles, arrays, settings)

    parts: list[Hashable] = [type(operation), operation, settings, _devices.default, planning_epoch(), *roles]
    addresses = []
    for array in arrays:
        address = array.data_ptr()
        addresses.append(address)
        parts += array.shape, array.stride(), array.dtype, array.device, array.is_neg(), address & 15
    key = tuple(parts)
    repeat = _repeats.get(key)
    if repeat is not None:
        known, framework, dtype = repeat
        out = arrays[0].new_empty_strided(known.result.shape, known.result.strides, dtype=dtype)
        addresses.append(out.data_ptr())
        known.launch(framework, addresses, out)
        return out

    out, known = _dispatch.run_call(operation, roles, arrays, settings)
    if not any(array.is_neg() for array in arrays):
        _dispatch.remember(_repeats, key, (known, framework_of(arrays, roles), out.dtype))
    return out
