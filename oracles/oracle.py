"""What every op's oracle declares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..core.call import INPUT_CLASSES, Array, Budget, Call, Check, Outputs, Params, Shape, Target
from ..core.formats import Format, of
from ..core.ops import SIGNATURES
from ..core.signature import Signature
from .graph.boxes import whole
from .graph.parts import Part, places_of
from .inputs.draw import Draw
from .numbers.real import Complex, Real, parts
from .numbers.tiers import Tier, as_double


@dataclass(frozen=True)
class Standard:
    """What an implementation is held to."""

    budget: Budget
    allow: frozenset[str] = frozenset()
    target: Target = "cpu"
    # A sum is held to the bound for any order of summation, to the budget, or to both.
    order_bound: bool = True
    budget_binds_sums: bool = False
    two_step: bool = False  # whether a derivative is excused where its partial leaves the range
    widened: Format | None = None  # the output's format, if the kernel gives a wider one

    @property
    def follows_input(self) -> bool:
        """Whether an element may have an allowance of its own. A promise or the user's budget is flat."""
        return self.order_bound and not self.budget_binds_sums

    def result_format(self, call: Call | Check) -> Format:
        """That of the call's results, for an op whose output has the dtype under check."""
        return self.widened if self.widened and call.mode != "vjp" else call.fmt


@dataclass(frozen=True)
class Expected:
    """The exact value of one output. Each array broadcasts to the output's shape."""

    value: Array  # numbers; for an integer or bool output, just that array
    # The sum of the terms' magnitudes, as real numbers. NaN leaves an element unspecified.
    scale: Array | None = None
    # For sums: half an ulp of the value may be exceeded by slack * scale + floor * the smallest subnormal.
    slack: Array | None = None
    floor: Array | None = None
    # Where several answers are right, this gives the one nearest to what the implementation gave.
    nearest: Callable[[Array], Array] | None = None
    # Given the results, a scale that is NaN for those that cannot be judged, as when a partial sum overflows.
    scale_for: Callable[[Array], Array] | None = None
    # Where there is no slack: how many ulps each element may have beyond the budget.
    extra: Array | None = None
    extra_for: Callable[[Array], Array] | None = None  # the same, where it depends on the results

    def never_finite(self, tier: Tier, where: Array) -> Expected:
        """Here a result must be infinite or NaN, and either will do: a gradient that is one has reached it.

        Loss scaling relies on that, to notice an overflow at the end of a backward pass.
        """
        if not where.any():
            return self
        assert self.scale is not None
        near = tier.nearby(self.value)
        lost = tier.load(np.full((), np.nan, near.dtype))
        value = np.where(where & np.isfinite(near), lost, self.value)

        def nearest(got: Array) -> Array:
            other = value if self.nearest is None else np.where(where, value, self.nearest(got))
            return np.where(where & ~np.isfinite(as_double(got)), tier.load(got), other)

        def scaled(scale: Array) -> Array:
            return np.where(where, tier.load(np.zeros(())), scale)

        before = self.scale_for
        scale_for = before and (lambda got: scaled(before(got)))
        return replace(self, value=value, scale=scaled(self.scale), nearest=nearest, scale_for=scale_for)

    def rearranged(self, there: Callable[[Array], Array], back: Callable[[Array], Array]) -> Expected:
        """In another shape. `there` takes an array to that shape, and `back` undoes it."""

        shape = self.value.shape

        # Neither calls itself: that would be a cycle, which holds its arrays until Python next collects.
        def array(x: Array) -> Array:
            return there(x if isinstance(x, np.ndarray) and x.shape == shape else np.broadcast_to(x, shape))

        def moved(field: Any) -> Any:
            if callable(field):
                return lambda got: array(field(back(got)))
            return None if field is None else array(field)

        return Expected(*map(moved, vars(self).values()))

    def reshaped(self, shape: Shape) -> Expected:
        return self.rearranged(lambda x: x.reshape(shape), lambda x: x.reshape(self.value.shape))


@dataclass(frozen=True)
class Affords:
    """How much work an oracle can be given, in elements."""

    exhaustive: int = 2**36  # in a whole check
    call: int = 2**22  # in one call of a search or of a diagnosis
    model: int = 4096  # of one call, when a diagnosis fits a model of a fault


class Oracle(ABC):
    name: str
    affords = Affords()
    classes: tuple[str, ...] = INPUT_CLASSES  # of inputs
    axis_param: str | None = None  # the param that names an axis, which a check varies unless the user set it
    # Whether IEEE 754 or C fixes the sign of a zero result. It is never judged in a derivative or a sum.
    signed_zeros = True
    # Whether complex infinities follow C's Annex G, where any infinite part will do.
    annex_g = False
    # Whether a derivative is a sum of products of a partial derivative and a direction: see `two_step`.
    has_partials = False
    # Whether it is a user's reference, which needs no `expected` and no `focus`.
    traced = False

    @cached_property
    def signature(self) -> Signature:
        return SIGNATURES[self.name]

    def variants(self, fmt: Format) -> Sequence[Params]:
        """The param sets that a default check covers."""
        return [{}]

    @abstractmethod
    def budget(self, check: Check, output: str, allow: frozenset[str], target: Target) -> Budget:
        """The error within which any sound implementation stays, and why. `output` names the result."""

    def expected(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        """One for each array that the call gives back, or None, as for the gradient of an index.

        Complex vjps are not conjugated. The judge asks through `expected_of`.

        For finite differences the forward mode is also called with float inputs that are already arrays of
        exact numbers, so it reads their values through `tier.map` alone.
        """
        raise NotImplementedError

    def expected_at(
        self, tier: Tier, call: Call, standard: Standard, output: int, index: int
    ) -> tuple[Expected | None, int]:
        """Some part of one output that holds this element, and its flat index there."""
        return self.expected(tier, call, standard)[output], index

    def focus(self, call: Call, output: int, index: int) -> tuple[Call, int]:
        """A small call that holds all that determines one element, and that element's flat index there."""
        raise NotImplementedError

    @abstractmethod
    def generate(self, draw: Draw) -> Iterator[Call]:
        """The calls of one block of an input class."""

    def filter_for(self, call: Call) -> Tier | None:
        """A tier to try before the precise one, if the call is long enough to repay that."""
        return None

    def filter_under(self, standard: Standard, call: Call) -> Tier | None:
        """That tier, unless the results are widened beyond what it allows for."""
        wide = standard.result_format(call).part.bits > max(call.fmt.part.bits, 32)
        return None if wide else self.filter_for(call)

    def observed(self, call: Call, outputs: Outputs) -> Call:
        """The call to judge these outputs on, where what is right for one element depends on the others."""
        return call

    def flat(self, call: Call) -> Call | None:
        """The call on arrays of one shape, if each output depends only on the operands at its own place."""
        return None

    def parts(self, call: Call, outputs: Collection[int]) -> Iterator[Part]:
        """Of a long call. Between them they hold each element of these outputs once."""
        dues = enumerate(self.signature.due(call))
        yield Part(call, {k: places_of(whole(due.shape), due.shape) for k, due in dues if due})

    def longest_row(self, check: Check, shapes: Sequence[Shape]) -> int:
        """With inputs of these shapes, the most elements that no part can divide."""
        return 0

    def invalid(self, call: Call, allow: frozenset[str]) -> str | None:
        """What to say of a kernel that takes this call, if under these conventions it must refuse it."""
        return None

    def may_refuse(self, call: Call) -> bool:
        """Whether a sound kernel may raise on this valid call, as at a size that it was not made for."""
        return False

    def may_vary(self, call: Call, output: int, allow: frozenset[str]) -> bool:
        """Whether this output's bits may differ between two runs, as a sum's do with the order of terms."""
        return True

    def joinable(self, call: Call) -> bool:
        """Whether `join` takes this call."""
        return False

    def join(self, calls: Sequence[Call]) -> Call:
        """One call whose outputs are those of these calls, flat and end to end. It is quicker to judge."""
        raise NotImplementedError

    def smooth(self, call: Call) -> bool:
        """Whether finite differences apply to this call from `focus`: false at a kink."""
        return True

    def remark(self, call: Call, target: Target) -> str | None:
        """What someone who gave these inputs should know, though it changes no verdict."""
        return None


def end_to_end(calls: Sequence[Call]) -> Call:
    """The first call, with each array replaced by those of all the calls, flat and end to end."""
    columns = (np.concatenate(column, None) for column in zip(*(call.arrays for call in calls), strict=True))
    return calls[0].map(lambda _: next(columns))


def promoted(call: Call) -> Call:
    """The call with x + 0j for each real x that stands beside complex arrays, as NumPy and PyTorch do."""
    if call.fmt.kind != "complex" or all(of(x.dtype).kind != "real" for x in call.arrays):
        return call
    return call.map(lambda x: as_double(x).astype(call.fmt.dtype) if of(x.dtype).kind == "real" else x)


def _real_part(z: Real | Complex) -> Real:
    return parts(z)[0]


def _as_due(tier: Tier, call: Call, output: int, y: Expected | None) -> Expected | None:
    """In a call that mixes real and complex arrays, a real input's gradient is real."""
    mixed = call.mode == "vjp" and call.fmt.kind == "complex" and of(call.inputs[output].dtype).kind == "real"
    return replace(y, value=tier.map(_real_part, y.value)) if y and mixed else y


def expected_of(oracle: Oracle, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
    """`Oracle.expected`, for a call that may mix real and complex arrays."""
    return [_as_due(tier, call, k, y) for k, y in enumerate(oracle.expected(tier, promoted(call), standard))]


def expected_at(
    oracle: Oracle, tier: Tier, call: Call, standard: Standard, output: int, index: int
) -> tuple[Expected, int]:
    """The same for `Oracle.expected_at`."""
    part, index = oracle.expected_at(tier, promoted(call), standard, output, index)
    found = _as_due(tier, call, output, part)
    assert found is not None
    return found, index
