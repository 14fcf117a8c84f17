"""Finite differences of an op's exact forward definition, which check its exact derivative."""

from fractions import Fraction
from typing import Any

import numpy as np

from ...core.call import Array, Call
from ...core.formats import of
from ..numbers.exact import PRECISIONS, Exact, Undecided
from ..numbers.real import Number, parts
from ..numbers.tiers import ExactTier, as_double
from ..oracle import Oracle, Standard, promoted

_STEP_BITS = 100
_AGREEMENT = Fraction(1, 2**50)


def step_exponent(x: Array, direction: Array) -> int:
    """log2 of a step that is small beside both |x| and 1 / |x|: the scales on which functions change."""
    size, speed = (np.maximum(abs(z.real), abs(z.imag)) for z in np.broadcast_arrays(x, direction))
    scales = -np.where(size > 0, abs(np.frexp(size)[1]), 1100) - np.frexp(speed)[1]
    return int(scales[speed > 0].min(initial=0)) - _STEP_BITS


def _moved(x: Number, direction: Number, step: Fraction) -> Number:
    return x + direction * step


def _directions(call: Call, output: int, index: int) -> list[Array | None]:
    if call.mode == "jvp":
        return [None if t is None else as_double(t) for t in call.tangents]
    unit = np.zeros(call.inputs[output].shape, complex if call.fmt.kind == "complex" else float)
    unit.flat[index] = 1
    return [unit if k == output else None for k in range(len(call.inputs))]


def _difference(
    oracle: Oracle,
    call: Call,
    output: int,
    index: int,
    standard: Standard,
    tier: ExactTier,
    directions: list[Array | None],
    step: Fraction,
) -> Any:
    sides = []
    for signed in (step, -step):
        inputs = tuple(
            x if t is None else tier.map(_moved, x, t, step=signed)
            for x, t in zip(call.inputs, directions, strict=True)
        )
        sides.append(oracle.expected(tier, Call(call.op, call.fmt, "forward", inputs, call.params), standard))

    def slopes(k: int) -> list[Any]:
        up, down = sides[0][k], sides[1][k]
        assert up and down
        return [(a - b) * (1 / (2 * step)) for a, b in zip(up.value.flat, down.value.flat, strict=True)]

    if call.mode == "jvp":
        return slopes(output)[index]
    terms = [
        g * slope
        for k, grad in enumerate(call.grads)
        if grad is not None
        for g, slope in zip(tier.load(grad).flat, slopes(k), strict=True)
    ]
    return sum(terms[1:], terms[0]) if terms else None


def disagreement(
    oracle: Oracle, call: Call, output: int, index: int, standard: Standard
) -> tuple[Any, Any] | None:
    """The stated derivative and the central difference, if they differ. `call` comes from `focus`."""
    floats = [as_double(x) for x in call.arrays if of(x.dtype).floating]
    if not all(np.isfinite(x).all() for x in floats) or not oracle.smooth(call):
        return None
    call, standard = promoted(call), Standard(standard.budget)  # no convention changes the derivative
    directions = _directions(call, output, index)
    exponent = min(
        step_exponent(as_double(x), t) for x, t in zip(call.inputs, directions, strict=True) if t is not None
    )
    for precision in (p for p in PRECISIONS if p > 60 - exponent):
        tier = ExactTier(precision)
        try:
            stated = oracle.expected(tier, call, standard)[output]
            assert stated is not None
            value = stated.value.flat[index]
            scale: Exact = (
                abs(value)
                if stated.scale is None
                else np.broadcast_to(stated.scale, stated.value.shape).flat[index]
            )
            if not (scale.isfinite() and value.isfinite()) or scale.bounds()[1] > 2**2048:
                return None
            found = _difference(
                oracle, call, output, index, standard, tier, directions, Fraction(2) ** exponent
            )
            if found is None or not found.isfinite():
                return None
            allowed = scale.bounds()[1] * _AGREEMENT + Fraction(call.fmt.tiny) / 2**20
            gaps = [gap.bounds() for gap in parts(found - value)]
        except Undecided:
            continue
        if any(low > allowed or high < -allowed for low, high in gaps):
            return value, found
        if all(-allowed <= low and high <= allowed for low, high in gaps):
            return None
    return None
