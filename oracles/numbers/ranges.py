"""What a number counts as in a format that has no NaN, or no sign and no zero."""

from math import nan

from ...core.formats import Format
from .real import R, Real, where


def attainable(x: R, fmt: Format) -> R:
    """With no way to overflow a format saturates. With no zero, it does so at the other end."""
    if not fmt.nan:
        x = where(x > fmt.largest, x.like(fmt.largest), where(x < -fmt.largest, x.like(-fmt.largest), x))
    return x if fmt.zero else where(x < fmt.tiny, x.like(fmt.tiny), x)


def unless_unspecified(size: Real, x: Real, fmt: Format) -> Real:
    """`size`; but NaN where no standard says what `x` becomes."""
    size = size if fmt.nan else where(x.isnan(), size.like(nan), size)
    return size if fmt.signed else where(x < 0, size.like(nan), size)
