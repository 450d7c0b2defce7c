"""Calls on PyTorch's tensors: straight to a launch, unless PyTorch must see them."""

import functools
from collections.abc import Callable
from typing import Any

from . import _devices, _dispatch
from ._arrays import Array, Torch, framework_of
from ._operations import Operation, Product


@functools.cache
def _framework() -> tuple[Torch, Callable[[object, list[Array], bool], Array]]:
    framework = Torch()
    return framework, framework.warm_calls(_dispatch.calls).run


def call(
    torch: Any, operation: Operation, roles: list[str], arrays: list[Array], settings: _dispatch.Settings
) -> Array:
    native = torch._C
    # PyTorch must see it while calls are traced or transformed, or while tensors may have tangents.
    if not (
        torch.compiler.is_compiling()
        or native._len_torch_dispatch_stack()
        or native._is_tracing()
        or native._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    ):
        if native._is_any_autocast_enabled() and roles[-1] != "result" and type(operation) is not Product:
            from ._torch.autocast import autocast

            framework_of(arrays, roles)
            tensors, settings = autocast(dict(zip(roles, arrays, strict=True)), settings)
            arrays = list(tensors.values())
        framework, run_warm = _framework()
        description, grad_enabled = (operation, settings, roles, _devices.default), torch.is_grad_enabled()
        if roles[-1] != "result" and not _dispatch.recordings:
            result = run_warm(description, arrays, grad_enabled)
            if result is not None:
                return result
        inspected = framework.read(description, arrays, grad_enabled)
        if inspected is not None:
            return _dispatch.run_inspected(framework, inspected, operation, roles, arrays, settings)
        framework_of(arrays, roles)  # which refuses a mixture

    from . import _torch

    return _torch.call(operation, roles, arrays, settings)
