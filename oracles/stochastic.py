"""Stochastic rounding in a built-in op: what the test for bias needs to know of each element."""

from collections.abc import Iterator

import numpy as np

from ..core.bias import Bias
from ..core.call import Array, Call, Outputs
from ..core.formats import of
from .bias import bias_of, spacing
from .judge import marks
from .judge.element import adapt, rules_for
from .judge.escalate import Judge
from .numbers.tiers import PRECISE, as_double
from .oracle import Expected, Standard, expected_of


def biases(nearest: Judge, call: Call, outputs: Outputs) -> Iterator[Bias]:
    """One for each output that is not None. `nearest` has every convention but stochastic rounding."""
    standard = nearest.criteria[-1].standard
    for k, (got, marked) in enumerate(zip(outputs, nearest.mark(call, outputs), strict=True)):
        if got is None or marked is None:
            continue
        if not (needed := int(np.count_nonzero(marked.code & marks.FAILED))):
            yield Bias()
            continue
        expected = expected_of(nearest.oracle, PRECISE, call, standard)[k]
        assert expected
        expected, rules = adapt(expected, got, standard, rules_for(nearest.oracle, call, got, standard))
        exact = PRECISE.nearby(expected.value)
        before = _before(expected, exact, got, standard)
        # A flush is no rounding.
        before = np.where(rules.flush & (abs(exact) < rules.fmt.normal), np.inf, before)
        exact, before = (np.broadcast_to(x, got.shape).ravel() for x in (exact, before))
        yield bias_of(exact, as_double(got).ravel(), before, rules.fmt, needed)


@np.errstate(all="ignore")
def _before(expected: Expected, exact: Array, got: Array, standard: Standard) -> Array:
    """Each element's limit, less its last rounding. It is NaN where the element is unspecified."""
    fmt = of(got.dtype)
    scale = abs(exact) if expected.scale is None else PRECISE.nearby(expected.scale)
    if expected.slack is not None:
        return np.asarray(
            expected.slack * scale + (0 if expected.floor is None else expected.floor) * fmt.tiny
        )
    ulps = max(standard.budget.ulps, 0.5) + (0 if expected.extra is None else expected.extra)
    unit = exact if standard.budget.measure == "flat" else scale
    return np.where(np.isnan(scale), np.nan, ulps * spacing(unit, fmt) - spacing(exact, fmt) / 2)
