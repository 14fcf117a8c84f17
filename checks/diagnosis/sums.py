"""Faults in sums, found by adding up the terms of failing elements in the faulty way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ...core.call import Array, Call
from ...core.formats import BF16, F16, F32, Format
from ...oracles.elementwise import Elementwise
from ...oracles.numbers.rounding import rounded
from ...oracles.numbers.tiers import as_double
from .evidence import SHARE, Exhibit, spaced

PER_EXHIBIT, MOST = 8, 48
FEWEST = 3  # sums that a fault must explain, unless it does so bit for bit


@dataclass(frozen=True)
class Sum:
    terms: Array
    got: complex
    fmt: Format

    @property
    def step(self) -> float:
        return 2.0 ** (1 - self.fmt.precision)

    @property
    def size(self) -> float:
        return float(abs(self.terms).sum())


def _candidates(x: Exhibit, small: Call) -> Iterator[Array]:
    """What the terms of a focused call may be: its numbers, its tangents, products, or an op's gradients."""
    if isinstance(x.tested.judge.oracle, Elementwise):
        shape = np.broadcast_shapes(*(y.shape for y in small.arrays))
        found = x.tested.estimates(small.map(lambda y: np.broadcast_to(y, shape)))[x.output]
        yield from [found.value] if found else []
        return

    def numbers(arrays: Sequence[Array | None]) -> list[Array]:
        return [as_double(y).reshape(-1) for y in arrays if y is not None and y.dtype.kind not in "iub"]

    for group in (small.inputs, small.tangents, small.grads):
        if found_numbers := numbers(group):
            yield np.concatenate(found_numbers)
    yield from (a * b for a, b in combinations(numbers(small.arrays), 2) if a.size == b.size)


def _modest(values: Array, fmt: Format) -> bool:
    return bool((abs(np.log2(abs(values[values != 0]))) <= max(fmt.emax // 4, 12)).all())


def _sums(exhibits: Sequence[Exhibit]) -> Iterator[Sum]:
    for x in exhibits:
        # At the ends of the range other faults are at work, and one huge number can spoil other sums.
        if not all(_modest(as_double(y), x.fmt) for y in x.call.arrays if y.dtype.kind not in "iub"):
            continue
        usable = x.open & x.finite & np.isfinite(x.got) & (x.scale >= x.fmt.normal)
        for index in () if x.flat or not x.fmt.floating else spaced(np.flatnonzero(usable), PER_EXHIBIT):
            small, _ = x.tested.judge.oracle.focus(x.call, x.output, int(index))
            for terms in _candidates(x, small):
                found = Sum(terms, x.got[index], x.fmt)
                if len(terms) > 1 and abs(terms.sum() - x.exact[index]) <= 2.0**-40 * found.size:
                    yield from [found] if _modest(terms, x.fmt) else []
                    break


def _in_order(fmt: Format | None, x: Sum) -> bool:
    """Each term added in turn, and rounded to a format narrower than an accumulator should be."""
    fmt = fmt or x.fmt.part
    if fmt.precision > x.fmt.precision or fmt.precision >= max(x.fmt.precision, F32.precision):
        return False
    parts = [(x.terms.real, x.got.real), (x.terms.imag, x.got.imag)]
    return all(np.add.accumulate(rounded(terms, fmt).astype(fmt.dtype))[-1] == got for terms, got in parts)


def _one_survives(x: Sum) -> bool:
    """Only one update took effect, on top of the first term or alone."""
    survivors = np.concatenate([x.terms, x.terms[0] + x.terms[1:]])
    return bool((abs(survivors - x.got) <= x.step / 2 * abs(survivors)).any())


def _one_missing(x: Sum) -> bool | None:
    """None where the terms are so many that any error of about this size would match one."""
    whole = np.array_equal(x.terms * 4, np.round(x.terms * 4))
    tolerance = x.step / 2 * abs(x.got) + (0 if whole else 4 * x.step * x.size / len(x.terms) ** 0.5)
    terms, error = np.unique(x.terms[x.terms != 0]), x.terms.sum() - x.got
    others = error + max(2 * tolerance, whole) * np.array([0, *range(-8, 0), *range(1, 9)])
    own, *chance = (abs(others[:, None] - terms) <= tolerance).any(1)
    return None if own and np.mean(chance) >= 0.4 else bool(own)


def _in_any_order(x: Sum) -> bool:
    """The error of a few roundings of partial sums to the dtype: far too small for a missing term."""
    narrow = x.fmt.precision < F32.precision
    return narrow and abs(x.terms.sum() - x.got) <= x.step * x.size * min(len(x.terms) ** 0.5, 4) / 2


def _narrow_products(exhibits: Sequence[Exhibit]) -> bool:
    """Whether a multiplying scatter gives what its factors do in turn, each product rounded to the dtype."""
    hits = []
    for x in exhibits:
        for index in spaced(np.flatnonzero(x.open & x.ordinary), PER_EXHIBIT):
            tensor, _, value = x.tested.judge.oracle.focus(x.call, x.output, int(index))[0].inputs
            hits.append(np.multiply.accumulate(np.append(tensor, value))[-1] == x.stored.flat[index])
    return len(hits) > 3 and sum(hits) >= SHARE * len(hits)


def _mostly(hits: Sequence[bool]) -> bool:
    return bool(hits) and sum(hits) >= SHARE * len(hits)


def _below_every_term(sums: Sequence[Sum]) -> bool:
    """Whether some error is far smaller than any term, so that no term can be lost or taken twice."""
    return any(abs(x.terms.sum() - x.got) < abs(x.terms[x.terms != 0]).min(initial=np.inf) / 2 for x in sums)


def cause(exhibits: Sequence[Exhibit]) -> str | None:
    """The first fault that reproduces nearly all of the failing sums."""
    call = exhibits[0].call
    if (update := call.params.get("update", "add")) != "add":
        narrow = (update, call.mode) == ("mul", "forward") and call.fmt.precision < F32.precision
        return "narrow-accumulator" if narrow and _narrow_products(exhibits) else None
    found = list(_sums(exhibits))
    sums = [found[k] for k in spaced(np.arange(len(found)), MOST)]
    for fmt in (None, F32, F16, BF16):
        if _mostly([_in_order(fmt, x) for x in sums]):
            return "narrow-accumulator"
    missing, rounded_sums = [_one_missing(x) for x in sums], [_in_any_order(x) for x in sums]
    # A long narrow sum may be off by as much as a term, and then tells nothing.
    if _mostly([x is not False for x in missing]):
        telling = sum(bool(x) and not narrow for x, narrow in zip(missing, rounded_sums, strict=True))
        return "dropped-term" if telling >= FEWEST else None
    if _mostly([_one_survives(x) for x in sums]):
        return "lost-update"
    return (
        "narrow-accumulator"
        if len(sums) >= FEWEST and all(rounded_sums) and _below_every_term(sums)
        else None
    )
