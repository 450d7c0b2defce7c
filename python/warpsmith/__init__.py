"""GPU kernels for GEMM, convolution, pooling and norms, on PyTorch, CuPy, JAX and NumPy arrays.

Importing this starts neither CUDA nor any framework, so a process may fork afterwards.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import _core, _install
from ._core import DeviceFault, Error, InputError, Operand, Problem, allow_compiling, load_bundle, misses
from ._devices import emulate
from ._dispatch import record
from ._functions import avg_pool, conv, conv_transpose, linear, matmul, max_pool
from ._norms import batch_norm, group_norm, layer_norm, rms_norm
from ._plans import MemoryUse, Plan, Prepared, Profile, Tuned, limit_memory, memory_use, preload, profile, tune
from ._products import QuantisedWeights, grouped_matmul, pack_weights, quantised_linear, scaled_matmul

__version__ = _core.version
__all__ = [
    "DeviceFault",
    "Error",
    "InputError",
    "MemoryUse",
    "Operand",
    "Plan",
    "Prepared",
    "Problem",
    "Profile",
    "QuantisedWeights",
    "Tuned",
    "allow_compiling",
    "avg_pool",
    "batch_norm",
    "conv",
    "conv_transpose",
    "emulate",
    "group_norm",
    "grouped_matmul",
    "layer_norm",
    "limit_memory",
    "linear",
    "load_bundle",
    "matmul",
    "max_pool",
    "memory_use",
    "misses",
    "pack_weights",
    "preload",
    "profile",
    "quantised_linear",
    "record",
    "rms_norm",
    "scaled_matmul",
    "tune",
]

for _folder in _install.library_folders():
    _core.add_library_folder(_folder)

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        """`warpsmith.torch` imports PyTorch, so it waits until it is used."""
        if name != "torch":
            raise AttributeError(f"module 'warpsmith' has no attribute {name!r}")
        return importlib.import_module(".torch", __name__)
