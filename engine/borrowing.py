"""Other libraries' arrays as the engine's own, without a copy, for the length of one call."""

import sys
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.foreign import cuda_device, is_jax, is_tensor, on_host
from ..core.targets.machine import DeviceArray, Machine, address_of


class Loan:
    def __init__(self, on: Machine) -> None:
        self._on: Any = on
        self._streams: set[int | None] = set()

    def operand(self, x: Any, what: str) -> Any:
        """Numbers, lists and NumPy arrays stay as they are."""
        if type(x) is np.ndarray or x is None:
            return x
        if isinstance(x, dict):
            return {kind: self.operand(value, what) for kind, value in x.items()}
        if cuda_device(x) is not None:
            if self._on.target != "cuda":
                raise InputError(f'{what} is on the GPU: pass target="cuda"')
            adopted = x if isinstance(x, DeviceArray) else self._on.adopt(x)
            self._streams.add(adopted.stream)
            return adopted
        if not (is_tensor(x) or is_jax(x)):
            return x
        try:
            return on_host(x)
        except (BufferError, RuntimeError, TypeError) as error:
            raise InputError(f"{what} cannot be read as an array: {str(error).splitlines()[0]}") from None

    def output(self, out: Any) -> Any:
        if is_jax(out):
            raise InputError("out is a JAX array, and those are read-only")
        own = self.operand(out, "out")
        if is_tensor(out):
            if out.requires_grad:
                raise InputError("out requires a gradient, and autograd cannot follow the engine")
            if own.size and address_of(own) != out.data_ptr():
                raise InputError("out must be a plain tensor on the CPU or on CUDA, not a lazy conjugate")
            # So that autograd refuses a backward pass that saved the old values.
            sys.modules["torch"].autograd.graph.increment_version(out)
        return own

    def end(self) -> None:
        """The owners' later work must not overtake the engine's."""
        for stream in self._streams:
            self._on.hand_back(stream)
