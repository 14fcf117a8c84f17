"""The op of a case that an audit has saved: one of PyTorch's operators, held to its own definition."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from ...oracles.like.oracle import Like
from ..adapters.arrays import library
from ..adapters.isolated import Isolated
from ..adapters.spec import Spec
from ..implementation import Implementation
from .kernel import Calling, LikeKernel
from .named import Reference
from .subject import calling_of


def _operator(name: str) -> Any:
    library("torch")
    from ...oracles.like.operators import find_operator

    return find_operator(name)


def _open(name: str, calling: Calling, spec: Spec) -> LikeKernel:
    return LikeKernel(spec.name, calling, _operator(name), None, None)


@dataclass(frozen=True)
class OperatorReference(Reference):
    """`like` is its name, as aten.addmm.default."""

    arrays: str | None = "torch"

    @cached_property
    def _named(self) -> Any:
        return _operator(self.like)

    def kernel(self, spec: Spec, oracle: Like) -> Implementation:
        """PyTorch's, unless the user names a function. In a child process, since bad sizes can crash it."""
        if spec.name not in ("engine", "torch"):
            return super().kernel(spec, oracle)
        if (key := (self.like, repr(calling := calling_of(oracle)))) not in self._kernels:
            self._kernels[key] = Isolated(replace(spec, name="torch"), partial(_open, self.like, calling))
        return self._kernels[key]
