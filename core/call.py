"""One call of an op, and the standard to which its results are held."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from .formats import Format

if TYPE_CHECKING:
    import numpy as np

    Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
else:
    Array = Any  # the commands import this module before they know that they need NumPy

Shape: TypeAlias = tuple[int, ...]
Params: TypeAlias = Mapping[str, Any]
# What a call gives back: one array for each of the op's outputs, or in a vjp for each of its inputs.
# An integer or a bool has no derivative, and None stands in its place.
Outputs: TypeAlias = tuple[Array | None, ...]

Mode = Literal["forward", "jvp", "vjp"]
Target = Literal["cpu", "cuda"]
# Under "allowance" each element has a limit of its own, and the budget is the share of it that passes.
Measure = Literal["flat", "terms", "norm", "allowance"]

MODES: tuple[Mode, ...] = ("forward", "jvp", "vjp")
TARGETS: tuple[Target, ...] = ("cpu", "cuda")
INPUT_CLASSES = ("typical", "wide", "edges", "hard")
LIKE_CLASSES = ("given", "typical", "hard")  # those of a check against a reference, unless others are named
# Bin i of a histogram counts errors in (EDGES[i - 1], EDGES[i]]; one more bin holds the rest.
EDGES = tuple(2.0**k for k in range(-1, 11))


@dataclass(frozen=True)
class Check:
    """One op, in one dtype, mode and param set."""

    op: str
    fmt: Format
    mode: Mode
    params: Params = field(default_factory=dict)
    every_axis: bool = False  # whether some generated calls name other axes than `params` does


@dataclass(frozen=True)
class Recipe:
    """How a call was made from a user's example. With the seed, it gives the same call again."""

    inputs: str  # the input class
    values: str  # such as "x times 8"
    sizes: dict[str, int]


@dataclass(frozen=True)
class Call:
    """All that an implementation is given. Each array has its own dtype, and any layout."""

    op: str
    fmt: Format  # the dtype under check
    mode: Mode
    inputs: tuple[Array, ...]
    params: Params = field(default_factory=dict)  # complete, and plain JSON values
    tangents: tuple[Array | None, ...] = ()  # for jvp, one like each input; None for an integer or a bool
    grads: tuple[Array | None, ...] = ()  # for vjp, one like each output; likewise
    recipe: Recipe | None = None

    @property
    def check(self) -> Check:
        return Check(self.op, self.fmt, self.mode, self.params)

    @property
    def grad(self) -> Array:
        """In the vjp of an op with one output, that output's gradient."""
        (grad,) = self.grads
        assert grad is not None
        return grad

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(x for x in (*self.inputs, *self.tangents, *self.grads) if x is not None)

    def map(self, change: Callable[[Array], Array]) -> Call:
        """This call with `change` applied to each of its arrays."""
        return replace(
            self,
            inputs=tuple(map(change, self.inputs)),
            tangents=map_present(change, self.tangents),
            grads=map_present(change, self.grads),
        )

    def conjugated(self) -> Call:
        """With conjugated gradients. A vjp that conjugates is conj(vjp(conj(g))); this is its inner call."""
        return replace(self, grads=map_present(conjugate, self.grads))


def conjugate(x: Array) -> Array:
    """It keeps a 0-d array an array, where `np.conj` would make it a scalar."""
    return x.conj()[...] if x.dtype.kind == "c" else x


def map_present(change: Callable[[Array], Array], arrays: Outputs) -> Outputs:
    """`change` applied to each array, with each None left in its place."""
    return tuple(None if x is None else change(x) for x in arrays)


@dataclass(frozen=True)
class Budget:
    """The largest error that passes. 0.5 in the flat measure means correctly rounded, ties to even."""

    ulps: float
    measure: Measure
    reason: str
