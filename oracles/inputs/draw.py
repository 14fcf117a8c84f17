"""Generated inputs. Each word is a hash of its place, so it is the same on any machine and thread count."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import inf, nan, prod
from typing import Any

import numpy as np

from ...core.call import Array, Call, Mode, Params, Shape
from ...core.compile.kernel import Kernel, Record, Slot
from ...core.errors import InputError
from ...core.formats import Format, of
from ...core.ops import SIGNATURES
from ...core.signature import Signature
from ...core.targets.select import machine
from . import blocks

# Raised with every change to what is generated, since reports from different inputs cannot be compared.
VERSION = 3

_GOLDEN = 0x9E3779B97F4A7C15
_STEPS = np.arange(2048, dtype=np.uint64) * np.uint64(_GOLDEN)


def _scramble(row: Record, column: Record, uniforms: Record) -> list[Record]:
    """SplitMix64, then masks that act on each of the numbers that share the word.

    `keep` and `add` set the exponents' range. A magnitude that `carry` pushes into the `signs` bit is
    not finite, and loses its exponent's top bit.
    """
    key, keep, add, signs, carry = uniforms
    x = key + row[0] + column[0]
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    x = ((x ^ (x >> 31)) & keep) + add
    return [[x & ~((((x & ~signs) + carry) & signs) >> 1)]]


_SCRAMBLE = Kernel("random numbers", [Slot("u64")] * 2, _scramble, Slot("u64", 5))


def from_double(x: Array | Sequence[float], fmt: Format) -> Array:
    """Nearby values of the format. Generators need no particular rounding."""
    with np.errstate(all="ignore"):
        return np.asarray(x).astype(fmt.dtype)


def join(re: Array, im: Array, fmt: Format) -> Array:
    return np.stack([re, im], -1).view(fmt.dtype)[..., 0]


@cache
def _numbers(fmt: Format) -> Array:
    """All the numbers of a format that is not `complete`, in order. Its patterns follow no one rule."""
    every = np.arange(2**fmt.width, dtype=np.uint8).view(fmt.dtype)
    wide = every.astype(float)
    return every[np.lexsort((~np.signbit(wide), wide))[: np.isfinite(wide).sum()]]


def to_ordinal(x: Array, fmt: Format) -> Array:
    """Each real's rank, so that neighbours differ by one. In a complete format -0 is -1 and +0 is 0."""
    if not fmt.complete:
        ranks = np.full(256, 256)
        ranks[_numbers(fmt).view(np.uint8)] = range(len(_numbers(fmt)))
        return np.asarray(ranks[np.asarray(x).view(np.uint8)])
    signed = np.asarray(x).view(f"i{fmt.bits // 8}").astype(np.int64)
    return np.where(signed < 0, -1 - (signed & (2 ** (fmt.bits - 1) - 1)), signed)


def from_ordinal(ordinal: Array, fmt: Format) -> Array:
    if not fmt.complete:
        return np.asarray(_numbers(fmt).take(ordinal, mode="clip"))
    signed = np.where(ordinal < 0, (-1 - ordinal) | np.int64(-(2 ** (fmt.bits - 1))), ordinal)
    return signed.astype(f"i{fmt.bits // 8}").view(fmt.dtype)


def nudge(x: Array, steps: Array | int, fmt: Format) -> Array:
    """The reals that many steps above."""
    return from_ordinal(to_ordinal(x, fmt) + steps, fmt)


def ordinal_range(interval: tuple[float, float], fmt: Format) -> tuple[int, int]:
    """The first and last ordinal in a closed interval."""
    ends = []
    for end, inward in zip(interval, (1, -1), strict=True):
        limit = inf if fmt.infinities else fmt.largest
        near = from_double([min(max(end, -limit if fmt.signed else fmt.tiny), limit) or -inward * 0.0], fmt)
        ends.append(int(to_ordinal(near, fmt)[0]) + inward * (inward * float(near[0]) < inward * end))
    if ends[0] > ends[1]:
        raise InputError(f"no {fmt} lies in the range [{interval[0]:g}, {interval[1]:g}]")
    return ends[0], ends[1]


@cache
def edge_values(fmt: Format) -> Array:
    """Zeros, subnormals, extremes, infinities and NaN; for a complex format, fewer of them, crossed."""
    step = 2.0 ** (1 - fmt.precision)
    sizes = [0, fmt.tiny, 1, fmt.largest, inf]
    if fmt.kind == "real":
        sizes += [fmt.normal - fmt.tiny, fmt.normal, 1 - step / 2, 1 + step, 3, 2.0**fmt.emax]
    values = from_double([nan, *sizes, *(-float(x) for x in sizes)], fmt.part)
    re, im = cross([values] * 2)
    return values if fmt.kind == "real" else join(re, im, fmt)


@cache
def nan_values(fmt: Format) -> Array:
    """Quiet and signalling NaNs of both signs, in a real format.

    A payload in the low bits alone turns into infinity when it is cut off, and a full one carries when it
    is rounded. So these have each single bit, each run of low bits and each run of high bits.
    """
    if not fmt.complete:  # it has one at most
        return from_double([nan], fmt)
    sign, full = 1 << (fmt.bits - 1), (1 << (fmt.precision - 1)) - 1
    payloads = {x for k in range(fmt.precision - 1) for x in (1 << k, (2 << k) - 1, full >> k << k)}
    patterns = [sign - 1 - full + payload for payload in (sorted(payloads) if fmt.infinities else [full])]
    return np.array([*patterns, *(sign | x for x in patterns)], fmt.raw).view(fmt.dtype)


def cross(columns: Sequence[Array]) -> list[Array]:
    """Every combination of one value from each."""
    return [x.ravel() for x in np.meshgrid(*columns, indexing="ij")]


@dataclass(frozen=True)
class Draw:
    """One block of one input class. What it gives depends on its fields alone."""

    op: str
    fmt: Format
    mode: Mode
    params: Params
    out_formats: Sequence[Format]
    inputs: str  # the class
    samples: int
    seed: int = 0
    number: int = 0  # the first block also holds the class's fixed inputs and layouts
    shapes: tuple[Shape, ...] = ()  # the user's; one for all inputs, or one each
    range: tuple[float, float] | None = None
    index_format: Format | None = None
    allow: frozenset[str] = frozenset()  # a convention brings the inputs that it is about
    every_axis: bool = False  # whether some calls may name another axis than `params` does

    @property
    def signature(self) -> Signature:
        return SIGNATURES[self.op]

    @property
    def out_format(self) -> Format:
        """For an op with one output."""
        return self.out_formats[0]

    def out_shape(self, *shapes: Shape) -> Shape:
        """For an op with one output."""
        return self.signature.out_shapes(shapes, self.params)[0]

    def along(self, params: Params) -> "Draw":
        """This draw with some other params. It goes on from the same random words."""
        other = replace(self, params={**self.params, **params})
        vars(other)["_keys"] = self._keys
        return other

    @cached_property
    def _keys(self) -> Iterator[int]:
        subject = (self.op, self.fmt.name, self.mode, sorted(self.params.items()))
        key = repr((subject, self.inputs, self.seed, self.number)).encode()
        # Each request starts 2^40 places after the last.
        return itertools.count(int.from_bytes(hashlib.sha256(key).digest()[:8]), _GOLDEN << 40)

    def bits(self, shape: Shape | int, dtype: Any = np.uint64, masks: Sequence[int] = ()) -> Array:
        """Random words; `masks` are as in `_scramble`, for one word."""
        count, size = prod(shape) if isinstance(shape, tuple | list) else shape, np.dtype(dtype).itemsize
        words, repeat = -(-count * size // 8), (2**64 - 1) // (256**size - 1)
        uniforms = [next(self._keys) % 2**64, *(mask * repeat for mask in masks or (256**size - 1, 0, 0, 0))]
        columns = min(words, len(_STEPS))
        rows = np.arange(-(-words // len(_STEPS)), dtype=np.uint64) * np.uint64(_GOLDEN * len(_STEPS) % 2**64)
        out = np.empty((len(rows), columns), np.uint64)
        machine("cpu").map(
            _SCRAMBLE, (rows[:, None], _STEPS[:columns]), (out,), np.array(uniforms, np.uint64)
        )
        return np.asarray(out.reshape(-1).view(dtype)[:count].reshape(shape))

    def integers(self, low: int, high: int, shape: Shape | int) -> Array:
        """From `low` to `high`, both included."""
        offsets = self.bits(shape) % np.uint64(min(high - low + 1, 2**64 - 1))
        return np.asarray(np.add(offsets.view(np.int64) if offsets.ndim else offsets.astype(np.int64), low))

    def pick(self, values: Array | Sequence[Any], shape: Shape | int) -> Array:
        return np.asarray(np.asarray(values)[self.integers(0, len(values) - 1, shape)])

    def shuffled(self, count: int) -> Array:
        # Each key ends in its own place. So all differ, and any sorting algorithm gives the same order.
        keys = self.bits(count) << np.uint64(32) | np.arange(count, dtype=np.uint64)
        return np.asarray(np.sort(keys).view(np.int64) & (2**32 - 1))

    def _reals(self, shape: Shape | int, fmt: Format, typical: bool) -> Array:
        part = fmt.part
        if not part.complete:
            sizes = abs(_numbers(fmt).astype(float))
            return self.pick(_numbers(fmt)[((sizes >= 2**-4) & (sizes < 2**4)) | (not typical)], shape)
        fraction, sign = part.precision - 1, 1 << (part.bits - 1)
        if typical:  # three bits choose among the eight binades of [2^-4, 2^4)
            masks = (sign | ((8 << fraction) - 1), (-3 - part.emin) << fraction, 0, 0)
        else:
            masks = (2 * sign - 1, 0, sign, 1 << fraction if part.infinities else 1)
        shape = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        return self.bits((*shape, fmt.bits // part.bits), fmt.raw, masks).view(fmt.dtype)[..., 0]

    def typical(self, shape: Shape | int, fmt: Format | None = None) -> Array:
        return self._reals(shape, fmt or self.fmt, True)

    def wide(self, shape: Shape | int, fmt: Format | None = None) -> Array:
        """Finite numbers of every exponent."""
        return self._reals(shape, fmt or self.fmt, False)

    def edges(self, shape: Shape | int, fmt: Format | None = None) -> Array:
        values, shape = (
            edge_values(fmt or self.fmt),
            tuple(shape) if isinstance(shape, tuple | list) else (shape,),
        )
        return blocks.by_shape(lambda own: self.with_payloads(self.pick(values, own)), shape)

    def with_payloads(self, x: Array) -> Array:
        """`x` with each NaN replaced by any of `nan_values`."""
        part = of(x.dtype).part
        flat = x.reshape(-1).view(part.dtype).copy()
        lost = flat != flat
        flat[lost] = self.pick(nan_values(part), int(lost.sum()))
        return flat.view(x.dtype).reshape(x.shape)

    def values(self, shape: Shape | int, fmt: Format | None = None) -> Array:
        """Numbers of this draw's class; for `hard`, typical ones."""
        return {"wide": self.wide, "edges": self.edges}.get(self.inputs, self.typical)(shape, fmt)

    def scaled(self, exponents: Array, bits: int | None = None) -> Array:
        """float64 of either sign in the binades given, with this many significant bits or the format's."""
        bits = bits or self.fmt.precision
        mantissas = self.integers(2 ** (bits - 1), 2**bits - 1, exponents.shape) * self.pick(
            [1, -1], exponents.shape
        )
        with np.errstate(all="ignore"):
            return np.asarray(np.ldexp(mantissas.astype(float), exponents - bits + 1))

    def units(self, shape: Shape | int, fmt: Format | None = None) -> Array:
        """±1 and ±2, times i or not: the stuff of probes, whose products and quotients are exact."""
        fmt = fmt or self.fmt
        return from_double(
            self.pick([1, -1, 2, -2, *([1j, -1j, 2j] if fmt.kind == "complex" else [])], shape), fmt
        )

    def confine(self, x: Array) -> Array:
        """`x`, with whatever lies outside the user's range drawn again inside it."""
        if self.range is None or not of(x.dtype).floating:
            return x
        if not blocks.is_whole(x.shape):
            return blocks.mapped(self.confine, x)
        part = of(x.dtype).part
        first, last = ordinal_range(self.range, part)
        ordinals = to_ordinal(np.ascontiguousarray(x).reshape(-1).view(part.dtype), part)
        outside = (ordinals < first) | (ordinals > last)
        if self.inputs == "wide":
            outside[:] = True
        ordinals[outside] = self.integers(first, last, int(outside.sum()))
        return from_ordinal(ordinals, part).view(x.dtype).reshape(x.shape) if outside.any() else x

    def _positions(self, x: Array) -> Array:
        """Indices in the user's type. Those too large for it wrap to ones that it holds."""
        if self.index_format is None:
            return x
        return np.asarray(
            x & min(np.iinfo(self.index_format.dtype).max, np.iinfo(x.dtype).max), self.index_format.dtype
        )

    def call(
        self,
        inputs: Sequence[Array],
        tangents: Sequence[Array | None] | None = None,
        grads: Sequence[Array | None] | None = None,
        params: Params | None = None,
    ) -> Call:
        """A call in this draw's mode. Tangents and gradients are drawn unless they are given."""
        op, params = self.signature, self.params if params is None else params
        operands = list(zip(op.inputs, inputs, strict=True))
        if self.mode == "jvp" and tangents is None:
            tangents = [
                self.values(x.shape, of(x.dtype)) if own.differentiable else None for own, x in operands
            ]
        if self.mode == "vjp" and grads is None:
            shapes = op.out_shapes([x.shape for x in inputs], params)
            outputs = zip(op.outputs, shapes, self.out_formats, strict=True)
            grads = [self.values(shape, fmt) if y.differentiable else None for y, shape, fmt in outputs]
        return Call(
            self.op,
            self.fmt,
            self.mode,
            tuple(self._positions(x) if own.indices else self.confine(x) for own, x in operands),
            params,
            tuple(tangents or ()) if self.mode == "jvp" else (),
            tuple(grads or ()) if self.mode == "vjp" else (),
        )
