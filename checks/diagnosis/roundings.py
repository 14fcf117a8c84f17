"""Faults that can be redone bit for bit: each model here predicts the very output."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ...core.call import Array
from ...core.formats import BF16, F16, F32, F64, Format
from ...oracles.numbers.rounding import rounded
from ...oracles.numbers.tiers import as_double
from .evidence import Exhibit, Fit, Model

Prediction = Callable[[Exhibit], Array | None]


def _toward_zero(x: Exhibit) -> Array:
    """The exact value, truncated to float64."""
    return np.where(np.sign(x.rest) * np.sign(x.exact) < 0, np.nextafter(x.exact, 0), x.exact)


def _unrounded(by: Format | None, x: Exhibit) -> Array:
    """The value before its last rounding: rounded to `by` if that is wider, and else as good as exact."""
    return rounded(x.exact, by) if by and by.precision > x.fmt.precision else _toward_zero(x)


def _truncated(by: Format | None, x: Exhibit) -> Array:
    start = _unrounded(by, x)
    return rounded(
        np.where(np.isinf(start), start, start.clip(-x.fmt.largest, x.fmt.largest)), x.fmt, np.floor
    )


def _ties_away(by: Format | None, x: Exhibit) -> Array:
    if x.fmt is F64:
        beyond = np.nextafter(x.exact, np.copysign(np.inf, x.exact))
        return np.where(2 * x.rest == beyond - x.exact, beyond, x.exact)
    return rounded(_unrounded(by, x), x.fmt, lambda ulps: np.floor(ulps + 0.5))


def _twice(by: Format, x: Exhibit) -> Array | None:
    return rounded(rounded(x.exact, by), x.fmt) if by.precision > x.fmt.precision else None


def _unfused(x: Exhibit) -> Array | None:
    if (x.call.op, x.call.mode) != ("fma", "forward"):
        return None
    a, b, c = map(as_double, x.call.inputs)
    return rounded(rounded(a * b, x.fmt) + c, x.fmt)


def _reciprocal(by: Format | None, x: Exhibit) -> Array | None:
    if x.call.op not in ("div", "div_approx") or x.call.mode != "forward":
        return None
    a, b = map(as_double, x.call.inputs)
    return rounded(rounded(a * rounded(1 / b, by or x.call.fmt), by or F64), x.fmt)


def _fit(predict: Prediction, x: Exhibit) -> Fit | None:
    predicted = predict(x) if x.fmt.kind == "real" else None
    if predicted is None:
        return None
    agrees = (predicted == x.got) & (np.signbit(predicted) == np.signbit(x.got))
    agrees |= np.isnan(predicted) & np.isnan(x.got)
    # Other faults may lie at the ends of the range, so there the model is held to nothing.
    plain = [size >= x.call.fmt.normal for size in x.operands]
    inside = np.logical_and.reduce([x.finite, abs(x.exact) >= x.fmt.normal, *plain])
    return Fit(agrees, inside & (x.failed | ~agrees))


def models() -> Iterator[tuple[str, Model]]:
    """Narrow formats are mostly worked out in float32, so most faults have a variant by way of that."""
    predictions: list[tuple[str, Prediction]] = [
        *(("truncation", partial(_truncated, by)) for by in (None, F32, F64)),
        *(("reciprocal", partial(_reciprocal, by)) for by in (None, F32)),
        *(("ties-away", partial(_ties_away, by)) for by in (None, F32)),
        *(("double-rounding", partial(_twice, by)) for by in (F32, F16, BF16, F64)),
        ("double-rounding", _unfused),
    ]
    return ((name, partial(_fit, predict)) for name, predict in predictions)
