"""The record of one kernel, the decorators that make it, and the arithmetic that kernels share."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import lastbit
import ml_dtypes
import numpy as np

E4M3, E5M2 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)
BF16, F16, F32, F64 = map(np.dtype, (ml_dtypes.bfloat16, np.float16, np.float32, np.float64))
C64 = np.dtype(np.complex64)


@dataclass(frozen=True)
class Kernel:
    name: str
    op: str | None  # None where the options hold a reference
    impl: Callable
    options: dict  # keywords for lastbit.check: one dtype, one mode and one set of params
    verdict: str = "pass"
    causes: frozenset = frozenset()  # every cause that is true of the kernel; none of them has to be named
    twin: str | None = None  # the sound kernel that is this one's fixed form
    factory: bool = False  # impl() makes the kernel, so that each check starts from a fresh state

    def check(self, seed):
        impl = self.impl() if self.factory else self.impl
        rules = {mode: quiet(self.options[mode]) for mode in ("jvp", "vjp") if mode in self.options}
        (result,) = lastbit.check(self.op, quiet(impl), seed=seed, **self.options | rules)
        return result


def declare(kernels):
    """Gives the decorators `sound` and `faulty`, which add a record to `kernels` under the function's name.

    The decorated function is the kernel. Where `forward` is given, that is the kernel, and the decorated
    function is its rule for `mode`. A faulty kernel is checked with the options of its twin.
    """

    def name(function):
        return function.__name__.replace("_", "-")

    def sound(op, dtype, mode="forward", *, forward=None, factory=False, **options):
        def add(function):
            rule = {mode: function} if forward else {}
            keywords = {"dtype": dtype.name, "mode": mode, **options, **rule}
            kernels.append(Kernel(name(function), op, forward or function, keywords, factory=factory))
            return function

        return add

    def faulty(twin, *causes, verdict="fail", factory=False, **options):
        def add(function):
            (fixed,) = (kernel for kernel in kernels if kernel.name == name(twin))
            mode = fixed.options["mode"]
            rule = {mode: function} if mode in fixed.options else {}
            kernels.append(
                replace(
                    fixed,
                    name=name(function),
                    impl=fixed.impl if rule else function,
                    options=fixed.options | options | rule,
                    verdict=verdict,
                    causes=frozenset(causes),
                    twin=fixed.name,
                    factory=factory,
                )
            )
            return function

        return add

    return sound, faulty


def quiet(function):
    """Silences NumPy's warnings, as hardware has none, and turns NumPy's scalars into 0-d arrays."""

    def array(value):
        return np.asarray(value) if isinstance(value, np.generic) else value

    @functools.wraps(function)
    def call(*args, **params):
        with np.errstate(all="ignore"):
            result = function(*args, **params)
        return tuple(map(array, result)) if isinstance(result, tuple) else array(result)

    return call


def named_after(core):
    """Unlike functools.wraps this keeps the wrapper's signature, from which lastbit reads the params."""

    def rename(wrapper):
        wrapper.__name__, wrapper.__doc__ = core.__name__, core.__doc__
        return wrapper

    return rename


def wide(x):
    return np.asarray(x).astype(np.complex128 if np.iscomplexobj(x) else F64)


def single(x):
    return np.asarray(x).astype(F32)


def bits(x):
    x = np.asarray(x)
    return x.view(f"u{x.itemsize}")


def from_bits(pattern, dtype):
    return np.asarray(pattern).astype(f"u{dtype.itemsize}").view(dtype)


def rounded(x, dtype):
    """Rounds once, to nearest even."""
    x = np.asarray(x)
    if x.dtype == F64 and dtype in (BF16, E4M3, E5M2):
        # ml_dtypes converts by way of float32. Rounding that step to odd keeps it from making a tie.
        short = truncated(x, F32)
        x = from_bits(bits(short) | (short != x), F32)
    return x.astype(dtype)


def truncated(x, dtype):
    near = rounded(x, dtype)
    return from_bits(bits(near) - (np.abs(wide(near)) > np.abs(x)), dtype)


def saturated(x, dtype):
    """Rounds to nearest, but a finite number that would overflow gives the largest one."""
    top = float(ml_dtypes.finfo(dtype).max)
    return rounded(np.where(np.isfinite(x), np.clip(x, -top, top), x), dtype)


def flushed(x):
    """Subnormals become zeros of the same sign."""
    value = wide(x)
    tiny = np.abs(value) < float(ml_dtypes.finfo(x.dtype).smallest_normal)
    return np.where(tiny, value * 0, value).astype(x.dtype)


def cut(x, precision, whole=np.trunc):
    """Keeps so many significant bits, whatever the exponent."""
    fraction, exponent = np.frexp(wide(x))
    return np.ldexp(whole(np.ldexp(fraction, precision)), exponent - precision).astype(x.dtype)


def libm(function, x):
    """A good library function in x's dtype. NumPy's own float32 functions differ from CPU to CPU."""
    return rounded(function(wide(x)), x.dtype)


def erfc(x):
    return np.fromiter(map(math.erfc, np.ravel(x).tolist()), F64).reshape(np.shape(x))


def sigmoid(x):
    """Each step is rounded to x's dtype, and none overflows or cancels."""
    one, small = x.dtype.type(1), libm(np.exp, -np.abs(x))
    return np.where(x >= 0, one, small) / (one + small)


def gated(x, gate):
    """x times its gate, which is -0 and not NaN at -inf."""
    return np.where(x == -np.inf, x.dtype.type(-0.0), x * gate)


def normal_cdf(x):
    return erfc(-x / math.sqrt(2)) / 2


def tiles(length, size):
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def summed_to(terms, shape, total=np.sum):
    """Sums a gradient over the axes along which an input of that shape was broadcast."""
    terms = np.asarray(terms)
    padded = (1,) * (terms.ndim - len(shape)) + shape
    axes = tuple(axis for axis, extent in enumerate(padded) if extent != terms.shape[axis])
    return np.reshape(total(terms, axes) if axes else terms, shape)


def gradients(primals, *terms):
    """One gradient for each input: summed in the dtype of its terms, and rounded once."""
    return tuple(rounded(summed_to(t, x.shape), x.dtype) for x, t in zip(primals, terms, strict=True))


def as_rows(x, axes):
    """Gives x as a matrix whose rows run over `axes`, and the shape of the other axes."""
    axes = range(x.ndim) if axes is None or x.ndim == 0 else [axis % x.ndim for axis in axes]
    others = [axis for axis in range(x.ndim) if axis not in axes]
    shape = tuple(x.shape[axis] for axis in others)
    length = math.prod(x.shape[axis] for axis in axes)
    return np.ascontiguousarray(x.transpose(*others, *axes) if x.ndim else x).reshape(
        math.prod(shape), length
    ), shape


def padded(rows, size, fill=0):
    """Fills each row up to a whole number of tiles, at least one, and gives it as (row, tile, lane)."""
    count = max(1, -(-rows.shape[1] // size))
    result = np.full((len(rows), count * size), fill, rows.dtype)
    result[:, : rows.shape[1]] = rows
    return result.reshape(len(rows), count, size)


def tile_sums(rows, size):
    """The sum of each tile of each row, in float32 or wider."""
    work = rows.astype(np.promote_types(F32, rows.dtype))
    return np.add.reduceat(work, np.arange(0, rows.shape[1], size), axis=1) if rows.shape[1] else work


def in_order(rows):
    """Adds each row from left to right, rounding to its dtype after every term."""
    return np.add.accumulate(rows, axis=1)[:, -1] if rows.shape[1] else np.zeros(len(rows), rows.dtype)
