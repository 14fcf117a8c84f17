"""Finds kernels that PyTorch does not see, as Triton's: they change memory while no operator runs."""

import marshal
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import torch

_SAMPLE = 64  # elements
_UNWRITTEN = b""


def _stamp(x: Any) -> bytes:
    """Some elements from all over its storage. As bytes, since no NaN equals another."""
    count = x.untyped_storage().nbytes() // x.element_size()
    step = count // _SAMPLE | 1
    with torch._C._DisableTorchDispatch(), torch._C._AutoDispatchBelowADInplaceOrView():
        return marshal.dumps(x.as_strided([min(count // step, _SAMPLE)], [step], 0).tolist(), 2)


class Stamps:
    """What each storage held when an operator last wrote to it. It takes plain float tensors."""

    def __init__(self) -> None:
        self._held: WeakKeyDictionary[Any, tuple[Any, bytes]] = WeakKeyDictionary()

    def written(self, tensors: Iterable[Any]) -> None:
        for x in tensors:
            self._held[x.untyped_storage()] = x.dtype, _stamp(x)

    def allocated(self, tensors: Iterable[Any]) -> None:
        for x in tensors:
            self._held[x.untyped_storage()] = x.dtype, _UNWRITTEN

    def knows(self, x: Any) -> bool:
        return x.untyped_storage() in self._held

    def changed(self, tensors: Iterable[Any]) -> list[Any]:
        """Those that are read, though no operator has written what they hold. Each is told once."""
        found = []
        for x in tensors:
            dtype, stamp = self._held.get(x.untyped_storage(), (None, None))
            if dtype is x.dtype and stamp != _stamp(x):
                self.written([x])
                found.append(x)
        return found
