"""Oracles of element-wise ops. One defines its value and partial derivatives; the three modes follow."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from math import nan, prod
from operator import add, and_, or_
from typing import Any, cast

import numpy as np

from ..core.call import Array, Budget, Call, Check, Params, Shape, Target
from ..core.formats import F32, Format
from .bounds import accumulator, excusing_overflow, is_probe, reach_of, sum_bound
from .budgets import narrowed
from .graph.boxes import cut, tiles, whole, within
from .graph.nodes import Node
from .graph.parts import PART, OneGradient, Part, is_wanted, places_of
from .graph.tiered import Tiered
from .graphed import Derived, derived, focused
from .inputs.draw import Draw
from .inputs.elementwise import ElementwiseGenerator, ElementwiseInputs
from .numbers.axes import as_rows
from .numbers.real import Complex, Number, Real, where
from .numbers.tiers import Tier, as_double
from .oracle import Expected, Oracle, Standard, end_to_end
from .two_step import Term, excusing_two_steps

Partial = Real | Complex | int


class Elementwise(Oracle, ElementwiseInputs):
    # These take one number for each input, then the params as keywords.
    value: Callable[..., Real | Complex]
    # One for each input: a number, or a tuple of terms that may cancel. Each is divided by `denominator`.
    partials: Callable[..., Sequence[Partial | tuple[Partial, ...]]]
    # Dividing last lets the precise tier see that a quotient is exact.
    denominator: Callable[..., Real | Complex] | None = None
    # Whether each gradient is the incoming one, or its negative, so that a term of its sum is exact.
    exact_terms = False
    has_partials = True
    # How often the usual 16-bit derivative rounds to the dtype before its result: once for the partial,
    # and once more for each time that the stored output counts in it, and for a sum of terms.
    narrow_roundings = 1
    # The conventions under which a 16-bit kernel need not work in float32.
    stepwise = frozenset({"narrow-steps"})

    def budgets(self, fmt: Format, params: Params, allow: frozenset[str]) -> tuple[Budget, Budget]:
        """For the value, and for the derivatives, where each step is rounded to the format."""
        raise NotImplementedError

    def budget(self, check: Check, output: str, allow: frozenset[str], target: Target) -> Budget:
        fmt, derivative = check.fmt, check.mode != "forward"
        own = self.budgets(fmt, check.params, allow)[derivative]
        if fmt.bits != 16 or allow & self.stepwise:
            return own
        wide = self.budgets(F32, check.params, allow)[derivative]
        return min(own, narrowed(wide, fmt, self.narrow_roundings * derivative), key=lambda x: x.ulps)

    def extra(self, tier: Tier, call: Call, standard: Standard, found: Expected) -> Array | None:
        """See `Expected.extra`. An op that has it also overrides `has_flat_budget`."""
        return None

    def has_flat_budget(self, standard: Standard) -> bool:
        """Whether every error above the budget is a failure, so that the fast tier may count it as one."""
        return True

    def gains(self, *inputs: Array, **params: Any) -> Sequence[Array | float]:
        """For each input, `two_step.Term.gain`."""
        return [1.0] * self.arity

    def slope(self, *inputs: Number, wrt: int, **params: object) -> Number:
        """One partial derivative, as one number."""
        return self.derivative(*inputs, inputs[0].like(1), wrt=wrt, **params)[0]

    def derivative(self, *operands: Number, wrt: int | None, **params: object) -> tuple[Number, Real]:
        """The jvp, or the vjp for input `wrt`, and the sum of its terms' magnitudes: NaN if unspecified."""
        inputs, directions = operands[: self.arity], operands[self.arity :]
        partials = cast("Sequence[Number | tuple[Number, ...]]", self.partials(*inputs, **params))
        pairs = zip(partials if wrt is None else [partials[wrt]], directions, strict=True)
        terms = [
            t * p for partial, t in pairs for p in (partial if isinstance(partial, tuple) else [partial])
        ]
        total, size = reduce(add, terms), reduce(add, map(abs, terms))
        if self.denominator is not None:
            denominator = cast("Number", self.denominator(*inputs, **params))
            total, size = total / denominator, size / abs(denominator)
        needed = operands[self.arity if self.exact_terms else 0 :]
        defined = reduce(and_, [x.isfinite() for x in needed], total.isfinite())
        return total, where(defined, abs(total) if len(terms) == 1 else size, nan)

    def result(self, operands: Sequence[Any], mode: str, output: int, params: Params) -> tuple[Any, Any]:
        """One output, and its scale or None, in the kind of number that is given."""
        if mode == "forward":
            return self.value(*operands, **params), None
        return self.derivative(*operands, wrt=output if mode == "vjp" else None, **params)

    def aligned(self, call: Call) -> Call:
        """With axes added, so that a scalar operand broadcasts over a vector's or a matrix's components."""
        trailing = self.trailing(call.params)
        if not any(trailing):
            return call

        def extend(arrays: Sequence[Any]) -> tuple[Array, ...]:
            return tuple(x.reshape(x.shape + (1,) * n) for x, n in zip(arrays, trailing, strict=False))

        return replace(
            call,
            inputs=extend(call.inputs),
            tangents=extend(call.tangents),
            params=self.scalar_params(call.params),
        )

    def expected(self, tier: Tier, call: Call, standard: Standard) -> Sequence[Expected | None]:
        given, call = call, self.aligned(call)
        if call.mode == "forward":
            return [
                self._with_extra(
                    tier, call, standard, Expected(tier.map(self.value, *call.inputs, **call.params))
                )
            ]
        if call.mode == "jvp":
            return [self._derived(tier, call, standard, None)]
        return [
            self._derived(tier, call, standard, k).reshaped(x.shape) if is_wanted(call, k) else None
            for k, x in enumerate(given.inputs)
        ]

    def _with_extra(self, tier: Tier, call: Call, standard: Standard, found: Expected) -> Expected:
        extra = self.extra(tier, call, standard, found) if standard.follows_input else None
        return found if extra is None else replace(found, extra=np.nan_to_num(extra, posinf=2.0**200))

    def _derived(self, tier: Tier, call: Call, standard: Standard, wrt: int | None) -> Expected:
        """The jvp, or the gradient of input `wrt`."""
        terms, sizes = tier.map(self.derivative, *call.arrays, wrt=wrt, **call.params)
        axes = [] if wrt is None else summed_axes(call.inputs[wrt].shape, terms.shape)
        if wrt is not None and axes:
            found = self._sum(tier, call, standard, terms, sizes, wrt)
        else:
            found = self._with_extra(tier, call, standard, Expected(terms, sizes))
        directions = [as_double(t) for t in call.arrays[self.arity :]]
        if not terms.size or (not standard.two_step and all(np.isfinite(t).all() for t in directions)):
            return found

        def summed(x: Array) -> Array:
            x = np.broadcast_to(x, terms.shape)
            return x.sum(tuple(axes)) if axes else x

        with np.errstate(all="ignore"):
            inputs = [as_double(x) for x in call.inputs]
            gains = self.gains(*inputs, **call.params)
            steps = [
                Term(tier.nearby(tier.map(self.slope, *inputs, wrt=k, **call.params)), t, gains[k])
                for k, t in zip(range(self.arity) if wrt is None else [wrt], directions, strict=True)
            ]
            regular = reduce(and_, map(np.isfinite, inputs)) | self.exact_terms
            # Where the partial is zero, a kernel may select zero and not multiply.
            reached = [regular & ~np.isfinite(x.direction) & (abs(x.partial) > 0) for x in steps]
        found = excusing_two_steps(tier, found, standard, call.fmt, steps, summed)
        return found.never_finite(tier, summed(reduce(or_, reached)) > 0)

    def _sum(
        self, tier: Tier, call: Call, standard: Standard, terms: Array, sizes: Array, wrt: int
    ) -> Expected:
        """The gradient of a broadcast input."""
        fmt, allow, graph = call.fmt, standard.allow, _broadcasting(call)
        grads = as_rows(as_double(call.grad), axes := summed_axes(call.inputs[wrt].shape, terms.shape))
        if not grads.size:
            return Expected(tier.load(np.zeros(grads.shape[:-1], fmt.dtype)))
        total, size = (
            Tiered(tier, [*call.inputs, x])(graph.outputs[wrt]).reshape(grads.shape[:-1])
            for x in (terms, sizes)
        )
        with np.errstate(all="ignore"):
            if self.exact_terms:
                probe = is_probe(fmt, allow, (grads == np.round(grads)).all(-1), abs(grads).sum(-1))
            else:  # counted in quarters, a product or quotient of such operands is whole and at most 64
                plain = as_rows(reduce(and_, map(_is_unit, call.arrays)), axes)
                probe = is_probe(fmt, allow, plain.all(-1), 64 * grads.shape[-1])
        if probe.any():  # an exact sum is measured in its own ulps, so that one lost term shows
            size = np.where(probe, tier.map(_size_unless_nan, total, size), size)
        each = 0 if self.exact_terms else self.budget(call.check, "vjp", allow, standard.target).ulps
        found = Expected(total, size, *sum_bound(fmt, allow, (grads != 0).sum(-1), each).unless(probe))
        return excusing_overflow(
            tier,
            found,
            standard,
            accumulator(fmt, allow),
            lambda: reach_of(as_rows(tier.nearby(terms), axes), lambda x: x.sum(-1)),
        )

    def has_fast_tier(self, standard: Standard) -> bool:
        """Whether `value` and `derivative` say all that `expected` does, as the fast tier uses only them."""
        return True

    def flat(self, call: Call) -> Call | None:
        call = self.aligned(call)
        shape = np.broadcast_shapes(*(x.shape for x in call.inputs))
        if call.mode == "vjp" and any(x.size != prod(shape) for x in call.inputs):
            return None
        return call.map(lambda x: _spread(x, shape or (1,)))

    def parts(self, call: Call, outputs: Collection[int]) -> Iterator[Part]:
        call = self.aligned(call)
        shape = np.broadcast_shapes(*(x.shape for x in call.inputs))
        call = call.map(lambda x: x.reshape((1,) * (len(shape) - x.ndim) + x.shape))
        for k in outputs:
            own = call.inputs[k].shape if call.mode == "vjp" else shape
            for box in tiles(whole(shape), PART // 4, summed_axes(own, shape)):
                small = call.map(lambda x, box=box: cut(x, within(box, x.shape)))  # type: ignore[misc]
                yield Part(OneGradient.of(small, k), {k: places_of(within(box, own), own)})

    def longest_row(self, check: Check, shapes: Sequence[Shape]) -> int:
        size = prod(self.signature.out_shapes(shapes, check.params)[0])
        return size // max(min(map(prod, shapes)), 1) if check.mode == "vjp" else 0

    def may_vary(self, call: Call, output: int, allow: frozenset[str]) -> bool:
        return call.mode == "vjp" and call.inputs[output].size < call.grad.size

    def joinable(self, call: Call) -> bool:
        return call.mode != "vjp" or all(x.size == call.grad.size for x in call.inputs)

    def join(self, calls: Sequence[Call]) -> Call:
        return end_to_end([flat for call in calls if (flat := self.flat(call))])

    def focus(self, call: Call, output: int, index: int) -> tuple[Call, int]:
        call = self.aligned(call)
        shape = np.broadcast_shapes(*(x.shape for x in call.inputs))
        if call.mode == "vjp" and summed_axes(call.inputs[output].shape, shape):
            return focused(call, _broadcasting(call), output, index), 0
        return call.map(lambda x: np.array(_spread(x, shape).flat[index], x.dtype)), 0

    def generate(self, draw: Draw) -> Iterator[Call]:
        return ElementwiseGenerator(draw, self).calls()


def _added(*inputs: Node) -> Node:
    return reduce(add, inputs)


def _broadcasting(call: Call) -> Derived:
    """The vjp of the inputs' sum. Given any op's terms as its gradient, it adds them up for each input."""
    return derived(_added, "vjp", tuple(x.shape for x in call.inputs))


def _is_unit(x: Array) -> Array:
    """Where `x` is 0, or 1 or 2 times a power of i. Products and quotients of such numbers are exact."""
    size = abs(x := as_double(x))
    unit = (size == 0) | (size == 1) | (size == 2)
    return np.asarray(unit & ((x.real == 0) | (x.imag == 0)) if x.dtype.kind == "c" else unit)


def _size_unless_nan(total: Real | Complex, size: Real) -> Real:
    return size.choose(size.isnan(), abs(total))


def _spread(x: Array, shape: Shape) -> Array:
    return x if x.shape == shape else np.broadcast_to(x, shape)


def summed_axes(own: Shape, shape: Shape) -> list[int]:
    own = (1,) * (len(shape) - len(own)) + own
    return [i for i, n in enumerate(shape) if own[i] != n]
