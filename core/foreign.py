"""Other libraries' arrays. None of the libraries is imported here: who has such an array has done that."""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import formats
from .call import Array

_DLPACK_CUDA = (2, 13)  # device memory, and managed memory


def is_tensor(x: Any) -> bool:
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def dtype_name(x: Any) -> str:
    """Of any library's array, as its format is called."""
    return str(x.dtype).removeprefix("torch.")


def is_jax(x: Any) -> bool:
    return "jax" in sys.modules and isinstance(x, sys.modules["jax"].Array)


def is_array(x: Any) -> bool:
    """Of any library."""
    return isinstance(x, np.ndarray) or is_tensor(x) or is_jax(x)


def on_host(x: Any) -> Array:
    """A tensor or an array as a NumPy array with the same strides, and if it can the same memory."""
    if not is_tensor(x):
        return np.asarray(x)
    torch = sys.modules["torch"]
    fmt = formats.find(dtype_name(x))
    x = x.detach().resolve_conj().resolve_neg().cpu()
    # Not by `numpy()`, after which PyTorch refuses to resize the tensor.
    array = np.from_dlpack(x.view(getattr(torch, f"int{fmt.bits}")) if fmt.dtype.isbuiltin == 2 else x)
    if not array.flags.writeable:  # PyTorch or NumPy has an older DLPack, which cannot say that it is
        layout = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(owner=array, __array_interface__=layout))
    return array.view(fmt.dtype)


def cuda_device(x: Any) -> int | None:
    """The number of the GPU that the array is on, if any."""
    if is_tensor(x):
        return int(x.device.index) if x.is_cuda else None
    if isinstance(x, np.ndarray | np.generic | int | float | complex | list | tuple):
        return None
    try:  # the classes of JAX's arrays have the CUDA interface on the CPU too
        kind, number = x.__dlpack_device__()
    except (AttributeError, BufferError):
        return 0 if not is_jax(x) and hasattr(x, "__cuda_array_interface__") else None
    return int(number) if kind in _DLPACK_CUDA else None
