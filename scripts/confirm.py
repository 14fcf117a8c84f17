"""A second opinion on a failure, from plain mpmath formulas that share nothing with the oracles."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import lastbit
import numpy as np
from lastbit.checks.io.stored import call_of
from lastbit.checks.results import Result, Value, Witness
from lastbit.core.call import Call
from lastbit.core.formats import E4M3, Format, find
from mpmath import mp

# mpmath has no signed zero, and no limits. So 2^3500 stands for an infinity, and its inverse for a zero.
_FAR = 3500
_REACH = 2200  # beyond 2^this lies no product of two numbers, and only what a stand-in gives
_LONG = 1000  # elements in a witness that gets fewer bits, as its numbers are ordinary


def _gelu(x: Any, approximate: str) -> Any:
    if abs(x) > 1e6:  # the tails are far below every format, and mpmath's erfc overflows
        return x if x > 0 else x * mp.exp(-abs(x))
    if approximate == "none":
        return x * mp.ncdf(x)
    return x / (1 + mp.exp(-2 * mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3)))


def _scatter(tensor: Any, indices: Any, value: Any, dim: int, update: str) -> Any:
    combine = {"assign": lambda _, new: new, "min": min, "max": max}.get(update) or getattr(operator, update)
    out, dim = tensor.copy(), dim % tensor.ndim
    for place in np.ndindex(indices.shape):
        cell = (*place[:dim], indices[place], *place[dim + 1 :])
        out[cell] = combine(out[cell], value[place])
    return out


def _softmax(x: Any, axis: int) -> Any:
    powers = np.vectorize(mp.exp, [object])(x)
    return powers / powers.sum(axis, keepdims=True)


_BY_ELEMENT: dict[str, Callable[..., Any]] = {
    **{name: getattr(mp, name) for name in ("sqrt", "exp", "log", "log1p", "sin", "cos", "tanh")},
    **{name: getattr(mp, f"f{name}") for name in ("add", "sub", "mul", "div")},
    "cast": lambda x, to: x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "silu": lambda x: x / (1 + mp.exp(-x)),
    "gelu": _gelu,
}
FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: np.vectorize(formula, [object]) for name, formula in _BY_ELEMENT.items()},
    "scatter": _scatter,
    "gather": lambda tensor, indices, dim: np.take_along_axis(tensor, indices, dim),
    "sum": lambda x, axes: np.sum(x, None if axes is None else tuple(axes)),
    "matmul": np.matmul,
    "softmax": _softmax,
}


def _number(x: Any, zeros: bool) -> Any:
    if isinstance(x, complex):
        x = np.nan_to_num(x, nan=0, posinf=np.inf, neginf=-np.inf) if np.isinf(x) else x  # by C's Annex G
        return mp.mpc(_number(x.real, zeros), _number(x.imag, zeros))
    far = np.isinf(x) or (zeros and x == 0)
    return mp.ldexp(np.copysign(1, x), _FAR if x else -_FAR) if far else mp.mpf(x)


def _numbers(x: Any, zeros: bool) -> Any:
    if x is None or x.dtype.kind in "iu":
        return x
    with np.errstate(invalid="ignore"):
        items = x.astype(complex if x.dtype.kind == "c" else float).ravel().tolist()
    return np.array([_number(item, zeros) for item in items], object).reshape(x.shape)


def _exact(call: Call, found: Witness, conjugates: bool, zeros: bool) -> Any:
    """A derivative is a central difference."""
    index, step = tuple(found.index), mp.ldexp(1, -mp.prec // 2)
    inputs = [_numbers(x, zeros) for x in call.inputs]
    directions = [_numbers(t, zeros) for t in call.tangents] or [None] * len(inputs)
    if call.mode == "vjp":
        k = list(found.inputs).index(found.output.removeprefix("vjp."))
        directions[k] = np.zeros(inputs[k].shape, object)
        directions[k][index] = 1

    def at(shift: Any) -> Any:
        moved = [
            x if t is None else np.asarray(x + t * shift) for x, t in zip(inputs, directions, strict=True)
        ]
        return np.asarray(FORMULAS[call.op](*moved, **call.params))

    if call.mode == "forward":
        return at(0)[index]
    slopes = np.asarray((at(step) - at(-step)) / (2 * step))
    if call.mode == "jvp":
        return slopes[index]
    return np.sum((np.vectorize(mp.conj)(slopes) if conjugates else slopes) * _numbers(call.grad, zeros))


def _parts(value: Value, fmt: Format) -> list[float]:
    words = np.array([int(word, 16) for word in value.bits.split()], fmt.part.raw)
    with np.errstate(invalid="ignore"):
        return words.view(fmt.part.dtype).astype(float).tolist()


def _steps(x: float, exact: Any, fmt: Format) -> Any:
    """How far a number is from the exact one, in ulps; infinity where it is of the wrong kind."""
    edge = fmt.largest + mp.ldexp(1, fmt.emax - fmt.precision)  # where rounding overflows
    if mp.isnan(exact) or (fmt is E4M3 and abs(exact) > edge):  # that format has no infinity
        return 0 if np.isnan(x) else mp.inf
    if not np.isfinite(x):
        return 0 if exact * np.sign(x) >= edge else mp.inf
    if x == 0 and exact * np.copysign(1, x) < 0 and abs(exact) < fmt.normal:
        return mp.inf
    exponent = min(max(mp.frexp(exact)[1] - 1 if exact else fmt.emin, fmt.emin), fmt.emax)
    return mp.ldexp(abs(x - exact), fmt.precision - 1 - exponent)


def _error(value: Value, exact: Any, fmt: Format) -> Any:
    """Of a complex number, that of the worse component."""
    parts = _parts(value, fmt)
    if fmt.kind == "real":
        return _steps(parts[0], mp.nan if mp.im(exact) else mp.re(exact), fmt)
    if abs(exact) > mp.ldexp(1, _REACH):  # there is one complex infinity
        return 0 if np.isinf(parts).any() else mp.inf
    if abs(exact) < mp.ldexp(1, -_REACH) and not any(parts):  # and one zero, whatever the signs
        return 0
    return max(_steps(parts[0], mp.re(exact), fmt.part), _steps(parts[1], mp.im(exact), fmt.part))


def _confirmed(result: Result, found: Witness) -> bool:
    call = call_of(found, result.op, result.dtype, result.mode)
    fmt = find(call.params.get("to", result.dtype) if call.mode != "vjp" else result.dtype)
    long = max(x.size for x in call.arrays) > _LONG
    with np.errstate(
        invalid="ignore"
    ):  # a sum of whole numbers is exact, and only its last rounding is allowed
        probe = (
            call.mode == "vjp"
            and call.grad.size > 1
            and all((x % 1 == 0).all() for x in map(abs, call.arrays))
        )
    budget = 0.5 if probe else result.budget
    for bits, zeros in [(1000, False)] if long else [(5000, False), (8 * _FAR, False), (8 * _FAR, True)]:
        with mp.workprec(bits):
            try:
                exact = _exact(call, found, "conjugate" in result.conventions, zeros)
            except ZeroDivisionError:
                continue
            got, claimed = (_error(value, exact, fmt) for value in (found.got, found.exact))
            wrong_tie = got == 0.5 and int(found.got.bits, 16) % 2
            if claimed <= 0.5 + 2.0**-40 and (wrong_tie or got > max(budget, claimed)):
                return True
    return False


def unconfirmed(result: Result) -> Iterator[Witness]:
    """The failing witnesses whose exact value mpmath does not give, or that it finds within the budget."""
    if result.worst and not result.worst.whole:  # a report holds excerpts of a large call, and a check all
        again = lastbit.check(result.op, result.impl, dtype=result.dtype, mode=result.mode, **result.params)
        (result,) = (x for x in again if x.output == result.output)
    failed = [x for x in (result.worst, *result.examples.values()) if x and x.failed]
    whole = [x for k, x in enumerate(failed) if x.whole and x not in failed[:k]]
    yield from (x for x in whole if not _confirmed(result, x)) if whole else failed
