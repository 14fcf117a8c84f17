"""What the engine declares of every op, beside its signature."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from ..core.call import Budget, Mode, Params, Shape, Target
from ..core.formats import Format
from ..core.ops import SIGNATURES
from ..core.signature import Signature

if TYPE_CHECKING:
    from ..core.targets.machine import Machine, Tensor


class Op(ABC):
    """An op of the engine. `engine.api` checks the arguments before it calls the three modes."""

    name: str
    in_place = False  # whether the output may be the very memory of an input
    repeats = False  # whether only the machine's tasks look at values; see `core.targets.recording`

    @cached_property
    def signature(self) -> Signature:
        return SIGNATURES[self.name]

    @cached_property
    def differentiable(self) -> tuple[bool, ...]:
        """For each input, whether it has a gradient."""
        return tuple(x.differentiable for x in self.signature.inputs)

    def out_format(self, fmt: Format, params: Params) -> Format:
        """Each of the engine's ops has one output."""
        return self.signature.outputs[0].format(fmt, params)

    def out_shape(self, shapes: Sequence[Shape], params: Params) -> Shape:
        signature = self.signature
        return signature.shapes(signature, shapes, params)[0]

    @abstractmethod
    def promise(self, fmt: Format, mode: Mode, params: Params, target: Target) -> Budget | None:
        """The accuracy to which the engine is held. None where that is just the oracle's budget."""

    @abstractmethod
    def forward(
        self, on: Machine, fmt: Format, params: Params, inputs: Sequence[Tensor], out: Tensor
    ) -> None:
        """Fill `out`, which may have any layout."""

    def result(
        self, on: Machine, fmt: Format, params: Params, inputs: Sequence[Tensor], shape: Shape
    ) -> Tensor:
        """`forward` into a new array. Nobody else sees it, so an op may write before it checks its inputs."""
        out = on.empty(shape, self.out_format(fmt, params).dtype)
        self.forward(on, fmt, params, inputs, out)
        return out

    @abstractmethod
    def jvp(
        self,
        on: Machine,
        fmt: Format,
        params: Params,
        inputs: Sequence[Tensor],
        tangents: Sequence[Tensor | None],
    ) -> Tensor:
        """The output's tangent. Only an index input's tangent is None."""

    @abstractmethod
    def vjp(
        self,
        on: Machine,
        fmt: Format,
        params: Params,
        inputs: Sequence[Tensor],
        grad: Tensor,
        needs: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        """One gradient per input. One that is not needed is not computed, and is None."""
