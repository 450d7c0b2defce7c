"""Calls from JAX, which go through its foreign function interface and so work under `jit` and `vmap`."""

import functools
from collections.abc import Sequence

import jax

from . import _core
from ._arrays import Array
from ._dispatch import Call


@functools.cache
def _target(emulated: bool) -> str:
    # A name for each platform, so that neither's handler can be given the other's memory.
    name = "warpsmith_emulated" if emulated else "warpsmith"
    jax.ffi.register_ffi_target(name, _core.xla_handler(), platform="cpu" if emulated else "CUDA")
    return name


def call(bound: Call, arrays: Sequence[Array], has_out: bool, emulated: bool) -> Array:
    if has_out:
        raise TypeError("JAX arrays cannot be written to. Drop out=.")
    _core.register_for_xla(bound.name, bound.launcher)
    results = (
        jax.ShapeDtypeStruct(bound.result.shape, bound.result.dtype),
        jax.ShapeDtypeStruct((bound.workspace_bytes,), "uint8"),
    )
    return jax.ffi.ffi_call(_target(emulated), results, vmap_method="sequential")(*arrays, key=bound.name)[0]
