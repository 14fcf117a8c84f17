"""One element in the exact tier, at a precision that rises until its verdict is certain."""

from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256

import numpy as np

from ...core.call import EDGES, Array, Call
from ...core.formats import of
from ..conventions import STOCHASTIC, is_narrow
from ..numbers.exact import PRECISIONS, Exact, Undecided
from ..numbers.real import parts
from ..numbers.tiers import ExactTier, as_double
from ..oracle import Expected, Oracle, Standard, expected_at
from . import marks
from .exact import Mark, exact_mark
from .rules import Rules


def _contents(x: Array) -> bytes:
    """Keys are kept, so a long array is there by its hash."""
    return x.tobytes() if x.size < 2**12 else sha256(np.ascontiguousarray(x).view(np.uint8).data).digest()


@dataclass(frozen=True)
class Element:
    """One element of an output, in the small call that determines it."""

    call: Call
    output: int
    index: int
    got: Array  # 0-d

    @cached_property
    def key(self) -> object:
        """Equal for elements that must get the same mark."""
        arrays = tuple((x.dtype, x.shape, _contents(x)) for x in (self.got, *self.call.arrays))
        return self.call.mode, repr(self.call.params), self.output, self.index, arrays


@dataclass(frozen=True)
class ExactMark:
    mark: Mark
    exact: tuple[Exact | int, ...]  # the components of the exact value


def rules_for(oracle: Oracle, call: Call, got: Array, standard: Standard) -> Rules:
    forward, fmt = call.mode == "forward", of(got.dtype)
    annex_g = oracle.annex_g and fmt.kind == "complex"
    narrower = call.mode == "vjp" and fmt.precision < call.fmt.precision
    signed_zeros = forward and oracle.signed_zeros and not annex_g
    return Rules(
        fmt,
        # Even a copied gradient is rounded, if its input has a narrower dtype than the call.
        max(standard.budget.ulps, 0.5) if narrower else standard.budget.ulps,
        standard.budget.measure,
        standard.budget_binds_sums,
        signed_zeros=signed_zeros and fmt.negative_zero and "zero-sign" not in standard.allow,
        annex_g=annex_g,
        flush="flush-subnormals" in standard.allow,
        saturate="saturate" in standard.allow,
        stochastic=STOCHASTIC in standard.allow and is_narrow(fmt),
    )


def adapt(expected: Expected, got: Array, standard: Standard, rules: Rules) -> tuple[Expected, Rules]:
    """The exact value and the rules, as they apply to this result under this standard."""
    if expected.nearest is not None:
        expected = replace(expected, value=expected.nearest(got))
    if expected.scale_for is not None:
        expected = replace(expected, scale=expected.scale_for(got))
    if expected.extra_for is not None and standard.follows_input:
        expected = replace(expected, extra=expected.extra_for(got))
    if expected.slack is not None and rules.signed_zeros:  # a sum's zero has no fixed sign
        rules = replace(rules, signed_zeros=False)
    return expected if standard.order_bound else replace(expected, slack=None, floor=None), rules


def judge_exactly(
    oracle: Oracle, call: Call, output: int, index: int, got: Array, standard: Standard
) -> ExactMark:
    """`call` comes from `Oracle.focus`, and `got` is 0-d. The mark is open if no precision decides it."""
    exact: tuple[Exact | int, ...] = ()
    for precision in PRECISIONS:
        try:
            expected, at = expected_at(oracle, ExactTier(precision), call, standard, output, index)
            shape = expected.value.shape
            expected, rules = adapt(
                expected,
                np.broadcast_to(got, shape) if shape else got,
                standard,
                rules_for(oracle, call, got, standard),
            )
            value, scale, slack, floor, extra = (
                None if x is None else (x if np.shape(x) == shape else np.broadcast_to(x, shape)).flat[at]
                for x in (expected.value, expected.scale, expected.slack, expected.floor, expected.extra)
            )
            assert value is not None
            if not rules.fmt.floating:
                found = compare_whole(np.reshape(got, 1), np.reshape(value, 1))
                return ExactMark(Mark(int(found.code[0]), float(found.error[0])), (int(value),))
            exact = parts(value)
            rules = rules if extra is None else replace(rules, budget=rules.budget + float(extra))
            bound = None if slack is None else (float(slack), float(floor or 0))
            return ExactMark(exact_mark(as_double(got).item(), value, scale, bound, rules), exact)
        except Undecided:
            continue
    return ExactMark(Mark(marks.NO_BIN | marks.OPEN), exact)


def compare_whole(got: Array, want: Array) -> marks.Marks:
    """Integers and bools are right or wrong. The error is the distance."""
    got, want = got.reshape(-1), want.reshape(-1)
    wrong = got != want
    error = np.where(wrong, np.maximum(abs(got.astype(float) - want.astype(float)), 1), 0.0)
    code = (
        np.searchsorted(EDGES, error) | wrong * marks.FAILED | (want != 0) * (marks.NONZERO | marks.DECISIVE)
    )
    return marks.Marks(code.astype(np.uint16), error, error)
