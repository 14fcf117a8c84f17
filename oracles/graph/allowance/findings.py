"""From the marks of a tile's elements to its counts, its worst element and its verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ....core.call import EDGES, Array
from ....core.formats import F64, Format
from ..boxes import Box, shape_of
from .verdict import Marks, Statistics, statistics

SAMPLE = 2048  # elements of a tile that the statistics are taken from
MAP = 24, 48  # rows and columns of the error map
_SUMMED = (
    *("count", "unspecified", "beyond", "nonzero", "decisive", "ulp_sum", "sharpness"),
    *("sampled", "underflowed", "exact_squares", "error_squares"),
)
_OWN_ERROR = 2.0**-28  # of an allowance for float32 steps, with a margin of two
_LEEWAY = 1.25  # over the statistics of the reference itself, since a kernel may round at other steps


class Element(NamedTuple):
    place: tuple[int, ...]
    exact: float
    limit: float
    share: float
    ulps: float | None
    low: float = 0  # the second word of a float64's exact value


@dataclass
class Findings:
    """On one tile, or on a whole array."""

    count: int = 0
    unspecified: int = 0
    beyond: int = 0  # elements past their limit
    faults: dict[str, int] = field(default_factory=dict)  # "nan", "infinity", "noise" and "scale"
    nonzero: int = 0
    decisive: int = 0
    # Of the same sample as those two: its size, its values below the normal range, and two sums of squares.
    sampled: int = 0
    underflowed: int = 0
    exact_squares: float = 0
    error_squares: float = 0
    histogram: list[int] = field(default_factory=lambda: [0] * (len(EDGES) + 1))
    ulp_sum: float = 0  # one error counts for at most the last edge
    max_ulp: float | None = None
    max_abs: float = 0  # of the elements past their limit
    worst: Element | None = None
    places: dict[int, Array] = field(default_factory=dict)  # by axis: those of the elements past their limit
    statistics: Statistics = field(default_factory=Statistics)
    sharpness: list[float] = field(default_factory=list)  # each tile's median of the limit over the value
    map: Array = field(default_factory=lambda: np.full(MAP, -1.0, np.float32))

    @property
    def failures(self) -> int:
        return self.beyond or max(self.faults.values(), default=0)

    @staticmethod
    def of(tiles: Sequence["Findings"]) -> "Findings":
        total, wrong = Findings(), dict[int, list[Array]]()
        for own in tiles:
            total._add(own)
            for axis, places in own.places.items():
                wrong.setdefault(axis, []).append(places)
        for axis, found in wrong.items():
            met = np.zeros(max(places[-1] for places in found) + 1, bool)
            for places in found:
                met[places] = True
            total.places[axis] = np.flatnonzero(met)
        return total

    def _add(self, other: "Findings") -> None:
        for name in _SUMMED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for fault, count in other.faults.items():
            self.faults[fault] = self.faults.get(fault, 0) + count
        self.histogram = [a + b for a, b in zip(self.histogram, other.histogram, strict=True)]
        self.max_ulp = max((x for x in (self.max_ulp, other.max_ulp) if x is not None), default=None)
        self.max_abs = max(self.max_abs, other.max_abs)
        if other.worst and (not self.worst or other.worst.share > self.worst.share):
            self.worst = other.worst
        self.statistics = max(self.statistics, other.statistics, key=lambda x: max(x[:2]))
        np.maximum(self.map, other.map, out=self.map)


def _count_errors(found: Findings, ulps: Array) -> None:
    top, judged = float(ulps.max()), ulps.size if ulps.min() >= 0 else int(np.count_nonzero(ulps >= 0))
    if not judged:
        return
    found.max_ulp, found.ulp_sum = (
        top,
        float(ulps.sum() if top <= EDGES[-1] else np.minimum(ulps, EDGES[-1]).sum()),
    )
    found.ulp_sum += ulps.size - judged
    for k, edge in enumerate(EDGES):
        above = int(np.count_nonzero(mask := ulps > edge)) if top > edge else 0
        found.histogram[k], judged = judged - above, above
        if 0 < above < ulps.size // 32:
            ulps = ulps[mask]
    found.histogram[-1] = judged


def _pooled(share: Array, box: Box, shape: Sequence[int], into: Array) -> None:
    """The largest share in each cell of the map, whose rows are all axes but the last."""
    box, shape = (range(1), range(1), *box)[-max(len(box), 2) :], (1, 1, *shape)[-max(len(box), 2) :]
    rows = np.ravel_multi_index(np.ix_(*box[:-1]), shape[:-1]).ravel()
    cells, pooled = [], share.reshape(len(rows), -1)
    for axis, places, length in (
        (1, np.arange(box[-1].start, box[-1].stop), shape[-1]),
        (0, rows, np.prod(shape[:-1])),
    ):
        cell = places * min(MAP[axis], length) // length
        starts = np.flatnonzero(np.diff(cell, prepend=-1))
        pooled = np.maximum.reduceat(pooled, starts, axis)
        cells.append(cell[starts])
    into[cells[1][:, None], cells[0]] = pooled


def findings_of(
    marks: Marks,
    got: Array,
    box: Box,
    shape: Sequence[int] | None,
    fmt: Format,
    written: Callable[[], Marks] | None,
) -> Findings:
    """`shape` is the whole array's, if a map is wanted. `written` gives the marks of the reference itself."""
    flat, found = Marks(*(x.reshape(-1) for x in marks)), Findings()
    share, size = flat.share, flat.share.size
    found.unspecified = int(np.count_nonzero(share < 0)) if share.min() < 0 else 0
    found.count = size - found.unspecified
    if not found.count:
        return found
    _count_errors(found, flat.ulps)
    if shape is not None:
        _pooled(share, box, shape, found.map)
    at = int(share.argmax())
    index = tuple(int(r.start + i) for r, i in zip(box, np.unravel_index(at, shape_of(box)), strict=True))
    ulps = float(flat.ulps[at])
    found.worst = Element(
        index, float(flat.exact[at]), float(flat.limit[at]), float(share[at]), ulps if ulps >= 0 else None
    )
    if fmt is F64 and ulps >= 0:
        low = float(got.reshape(-1)[at] - flat.exact[at] - flat.error[at])
        found.worst = found.worst._replace(low=low if ulps < 2**20 else 0)
    if share[at] > 1:
        wrong = share > 1
        values, finite = got.reshape(-1)[wrong].astype(float), flat.ulps[wrong] >= 0
        found.beyond, found.max_abs = len(values), float(abs(flat.error[wrong][finite]).max(initial=0))
        for axis, r in enumerate(box):
            others = tuple(i for i in range(len(box)) if i != axis)
            found.places[axis] = r.start + np.flatnonzero(wrong.reshape(shape_of(box)).any(others))
        kinds = {"nan": np.isnan(values), "infinity": ~finite & ~np.isnan(values)}
        found.faults = {kind: int(mask.sum()) for kind, mask in kinds.items() if mask.any()}
    sample = _sample(flat)
    # Terms that cancel exactly, as in the gradient of a bias before a norm, leave only float64's own error.
    zero = np.maximum(sample.limit * _OWN_ERROR, fmt.tiny / 2) if fmt.floating else 0
    nonzero = (abs(sample.exact) > zero) & (sample.share >= 0)
    blunt = sample.limit[nonzero] / abs(sample.exact[nonzero])
    found.nonzero, found.decisive = len(blunt), int(np.count_nonzero(blunt < 1))
    found.sharpness = [float(np.partition(blunt, len(blunt) // 2)[len(blunt) // 2])] if len(blunt) else []
    if fmt.floating:
        exact, error = (x[sample.ulps >= 0] for x in (sample.exact, sample.error))
        found.sampled = len(exact)
        found.underflowed = int(np.count_nonzero((abs(exact) < fmt.normal) & (error != 0)))
        found.exact_squares, found.error_squares = float(exact @ exact), float(error @ error)
    found.statistics = own = statistics(sample)
    if found.beyond or max(own[:2]) <= 1:
        return found
    # Equal values are off alike, so each counts once.
    distinct = np.unique(abs(sample.exact), return_index=True)[1]
    found.statistics = own = statistics(Marks(*(x[distinct] for x in sample)))
    # 16-bit operands repeat, so the reference's own roundings may pull one way too: x * 0.9999 gives x.
    usual = (
        statistics(Marks(*(x[distinct] for x in _sample(written()))))
        if written and max(own[:2]) > 1
        else Statistics()
    )
    excess = {
        "noise": own.noise / max(_LEEWAY * usual.noise, 1),
        "scale": own.scale - _LEEWAY * max(usual.scale, 0),
    }
    if max(excess.values()) > 1:
        found.faults[max(excess, key=excess.__getitem__)] = max(round(own.beyond * found.count), 1)
    return found


def _sample(marks: Marks) -> Marks:
    if not (stride := marks.share.size // SAMPLE) > 1:
        return Marks(*(x.reshape(-1) for x in marks))
    return Marks(*(x.reshape(-1).take(_places(stride)) for x in marks))


@lru_cache(64)
def _places(stride: int) -> Array:
    steps = np.arange(SAMPLE)  # an even stride would meet only some columns
    return steps * stride + steps * 2654435761 % 2**32 * stride // 2**32
