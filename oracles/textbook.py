"""The convention `textbook`: a result may be as far off as the op's usual formula can be.

The formula is a graph, so its derivatives and its allowance are those of a user's reference. Only the
allowance comes from there: the error is still measured from the op's exact value.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..core.call import Array, Call, Mode
from ..core.formats import F64
from .elementary import Function
from .graph import derivatives
from .graph.allowance.estimate import MARGIN, limit_of
from .graph.allowance.evaluate import TILE, Evaluator, Way
from .graph.allowance.liberties import prepared
from .graph.boxes import whole
from .graph.nodes import Node, argument, working
from .numbers.rounding import ulp_of
from .numbers.tiers import Tier, as_double
from .oracle import Expected, Standard


class Textbook(Function):
    """A function whose usual formula is less accurate than its budget."""

    formula: Callable[..., Node]  # takes x, and then the params as keywords
    formula_modes: Sequence[Mode] = ("forward", "jvp", "vjp")

    def expected(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        (found,) = super().expected(tier, call, standard)
        applies = "textbook" in standard.allow and standard.follows_input and call.mode in self.formula_modes
        if not (found and applies and found.value.size):
            return [found]
        excuse = _Excuse(self.formula, tier, call, standard, found)
        return [replace(found, nearest=excuse.nearest, extra_for=excuse.extra)]


class _Excuse:
    """Two hooks for an `Expected`. The formula is not evaluated until one is called."""

    def __init__(
        self, formula: Callable[..., Node], tier: Tier, call: Call, standard: Standard, found: Expected
    ) -> None:
        self.formula, self.tier, self.call, self.standard, self.found = formula, tier, call, standard, found
        self.fmt = fmt = standard.result_format(call)
        self.work = fmt if fmt.bits == 16 and "narrow-steps" in standard.allow else working(fmt)

    def _roots(self, length: int) -> list[Node]:
        x, t = (argument(k, (length,), self.work) for k in range(2))
        y = self.formula(x, **self.call.params)
        if self.call.mode == "forward":
            return [y]
        # With one input, the two modes take the same factors in another order. Kernels use either for both.
        return [*derivatives.jvp([y], {x: t}), *derivatives.vjp([y], [t], [x])]

    def _evaluated(self, way: Way) -> tuple[Array, Array]:
        """The values, after any step that overflows, and the limits. Each has a row for each root."""
        arrays = [as_double(x).reshape(-1) for x in self.call.arrays]
        allow = self.standard.allow & {"flush-subnormals"}

        def tile(own: list[Array]) -> Array:
            roots = self._roots(len(own[0]))
            roots = list(map(prepared(roots, allow).__getitem__, roots))
            evaluator = Evaluator(roots, own, allow, self.work is F64, way)
            found = (evaluator.at(root, whole(root.shape), evaluator.scope()) for root in roots)
            return np.stack([np.broadcast_arrays((y.other or y).value, limit_of(y)) for y in found], 1)

        tiles = [tile([x[k : k + TILE] for x in arrays]) for k in range(0, len(arrays[0]), TILE)]
        values, limits = np.concatenate(tiles, -1).reshape(2, -1, *self.found.value.shape)
        return values, limits

    @cached_property
    def _exact(self) -> Array:
        return self.tier.nearby(self.found.value)

    def _tells(self, limits: Array) -> Array:
        """False where a limit would pass nearly anything, as that of x^3 (1 - tanh^2) does for a large x.

        These functions and their slopes are about 1 in size, unless the exact value is larger.
        """
        size = 1.0 if self.call.mode == "forward" else abs(as_double(self.call.arrays[1]))
        underflow = 256 * self.work.normal  # several steps may each lose a subnormal, however small the rest
        return np.asarray(limits < np.maximum(size, abs(self._exact)) + underflow)

    @np.errstate(all="ignore")
    def nearest(self, got: Array) -> Array:
        """An infinity or a NaN is right where the formula gives just that, as x sigmoid(x) does at -inf."""
        found, wide = self.found, as_double(got)
        value = found.value if found.nearest is None else found.nearest(got)
        if np.isfinite(wide).all():
            return value
        # The careful way adds the steps that come within their error of overflowing.
        (written, _), (values, limits) = self._evaluated("as written"), self._evaluated("careful")
        own = np.concatenate([written, np.where(self._tells(limits), values, 0)])
        # In a derivative an infinity meets more factors and terms, which in another order give NaN.
        lost = np.isnan(own) if self.call.mode == "forward" else ~np.isfinite(own)
        same = (np.isinf(own) & (own == wide)) | (lost & np.isnan(wide))
        # A formula is about finite numbers. An approximation of erf, say, may give NaN for an infinite one.
        beyond = np.isinf(as_double(self.call.inputs[0])) & np.isnan(wide)
        return np.where(same.any(0) | beyond, self.tier.load(got), value)

    @np.errstate(all="ignore")
    def extra(self, got: Array) -> Array:
        """The larger of the op's own and the formula's."""
        found, (_, limits) = self.found, self._evaluated("quick")
        if not (tells := self._tells(limits)).all():  # there, the error that the formula really has
            limits = np.where(tells, limits, MARGIN * abs(self._evaluated("as written")[0] - self._exact))
        limit = np.where(self._tells(limits), limits, 0).max(0)
        if self.work is not self.fmt:  # outside the graph, whose margin would let a truncation pass
            limit = limit + ulp_of(abs(self._exact) + limit, self.fmt) / 2
        scale = self._exact if found.scale is None else self.tier.nearby(found.scale)
        ulps = np.where(np.isfinite(scale), np.minimum(limit / ulp_of(scale, self.fmt), 2.0**900), 0)
        return np.asarray(
            np.fmax(ulps - self.standard.budget.ulps, 0 if found.extra is None else found.extra)
        )
