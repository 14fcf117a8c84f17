"""The three tests of a kernel's errors, tile by tile.

Each element must be within its limit. The errors together must be no larger than their variance says.
And they must not add up to one factor, as a truncation or a slightly wrong constant gives.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import sqrt
from typing import NamedTuple

import numpy as np

from ....core.call import EDGES, Array
from ....core.compile.lanes import Lanes, maximum, minimum, where
from ....core.errors import InputError
from ....core.formats import F64, Format
from ..boxes import Box, cut, filled, pieces, shape_of, tiles, whole
from ..nodes import Node
from .estimate import MARGIN, SIGMAS, Estimate
from .evaluate import TILE, Evaluator
from .fusion import Group, run
from .liberties import prepared
from .steps import Lane
from .workers import each, one_blas_thread

SAMPLE = 2048  # elements of a tile that the statistics are taken from
MAP = 24, 48  # rows and columns of the error map
_NO_LIMIT = 2.0**1000
_LEEWAY = 1.25  # over the statistics of the reference itself, since a kernel may round at other steps


class Marks(NamedTuple):
    """For each element of a tile."""

    exact: Array
    variance: Array
    systematic: Array
    limit: Array
    share: Array  # the error over the limit; negative where the element is unspecified
    ulps: Array  # negative where the comparison is not between finite numbers
    error: Array


def _marks(x: Lane, more: Sequence[Lane], given: Sequence[Lanes]) -> list[Lanes]:
    got, exact, (normal, scale, most, reach) = more[0].value, x.value, given[:4]
    variance, systematic, worst = x.errors or [exact.like(0)] * 3
    limit = minimum(SIGMAS * variance.sqrt() + systematic, MARGIN * worst)
    error = got - exact if x.low is None else got - exact - x.low
    size, finite = abs(error), error.isfinite()
    share = where(got.equals(exact) & ~finite, 0, where(size.equals(0), 0, minimum(size / limit, np.inf)))
    share = where(~(abs(exact) <= reach) | (limit > most), -1, share)
    binade = maximum(abs(exact), normal).bits & 0x7FF << 52
    inverse = (binade.like(0x7FE << 52) - binade).view("f64")  # 1 / 2^k, with no division
    ulps = where(scale > 0, size * inverse * scale, size)
    ulps = where(finite & (share >= 0), minimum(ulps, 2.0**127), -1)
    return [exact, variance, systematic, limit, share.to("f32"), ulps.to("f32"), error]


def _numbers(fmt: Format, infinities: bool) -> list[float]:
    if not fmt.floating:
        return [1, 0, _NO_LIMIT, np.inf]
    return [
        fmt.normal,
        2.0 ** (fmt.precision - 1),
        min(max(fmt.largest, 2.0**128), _NO_LIMIT),
        np.inf if infinities else fmt.largest,
    ]


class Statistics(NamedTuple):
    """Each is 1 at its limit."""

    noise: float = 0  # the root mean square of the errors, in standard deviations
    scale: float = 0  # the factor that fits them best
    factor: float = 0  # that factor less one
    beyond: float = 0  # the share of elements that are off by more than two standard deviations


def statistics(sample: Marks) -> Statistics:
    usable = (sample.variance > 0) & (sample.ulps >= 0) & (sample.share <= 1)
    if not (count := int(np.count_nonzero(usable))):
        return Statistics()
    exact, variance, systematic, error = (
        x[usable] for x in (sample.exact, sample.variance, sample.systematic, sample.error)
    )
    # An allowance that is nearly all systematic says little about its random part.
    sigma = np.sqrt(variance + np.square(systematic / 4))
    excess, size = np.maximum(abs(error) - systematic, 0) / sigma, exact / sigma
    # A few elements may have a large mean square by chance.
    noise = sqrt(excess @ excess / (count * MARGIN**2 + 120))
    if not 0 < (weight := size @ size) < np.inf:
        return Statistics(noise, beyond=float(np.mean(excess > 2)))
    pull = size @ (error / sigma)
    scale = (abs(pull) - abs(size) @ (systematic / sigma)) / sqrt(weight) / max(SIGMAS, sqrt(count) / 2)
    return Statistics(noise, float(scale), float(pull / weight), float(np.mean(excess > 2)))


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

    def merge(self, other: "Findings") -> None:
        for name in ("count", "unspecified", "beyond", "nonzero", "decisive", "ulp_sum", "sharpness"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for fault, count in other.faults.items():
            self.faults[fault] = self.faults.get(fault, 0) + count
        self.histogram = [a + b for a, b in zip(self.histogram, other.histogram, strict=True)]
        self.max_ulp = max((x for x in (self.max_ulp, other.max_ulp) if x is not None), default=None)
        self.max_abs = max(self.max_abs, other.max_abs)
        if other.worst and (not self.worst or other.worst.share > self.worst.share):
            self.worst = other.worst
        for axis, places in other.places.items():
            self.places[axis] = np.union1d(self.places.get(axis, places), places)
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


def _found(
    marks: Marks, got: Array, box: Box, shape: Sequence[int], fmt: Format, written: Callable[[], Marks] | None
) -> Findings:
    """`written` gives the marks of the reference itself."""
    flat, found = Marks(*(x.reshape(-1) for x in marks)), Findings()
    share, size = flat.share, flat.share.size
    found.unspecified = int(np.count_nonzero(share < 0)) if share.min() < 0 else 0
    found.count = size - found.unspecified
    if not found.count:
        return found
    _count_errors(found, flat.ulps)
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
    nonzero = (abs(sample.exact) > (fmt.tiny / 2 if fmt.floating else 0)) & (sample.share >= 0)
    blunt = sample.limit[nonzero] / abs(sample.exact[nonzero])
    found.nonzero, found.decisive = len(blunt), int(np.count_nonzero(blunt < 1))
    found.sharpness = [float(np.partition(blunt, len(blunt) // 2)[len(blunt) // 2])] if len(blunt) else []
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
    steps = np.arange(SAMPLE)  # an even stride would meet only some columns
    places = steps * stride + steps * 2654435761 % 2**32 * stride // 2**32
    return Marks(*(x.reshape(-1)[places] for x in marks))


class Examiner:
    """Judges arrays against the nodes that they should be, on one set of inputs."""

    def __init__(self, roots: Sequence[Node], inputs: Sequence[Array], allow: Collection[str]) -> None:
        self._prepared = prepared(roots, allow)
        self.formats, self.roots = [x.fmt for x in roots], [self._prepared[x] for x in roots]
        self._evaluator = partial(Evaluator, self.roots, inputs, allow, F64 in self.formats)

    @cached_property
    def _quick(self) -> Evaluator:
        return self._evaluator()

    @cached_property
    def _careful(self) -> Evaluator:
        return self._evaluator("careful")

    @cached_property
    def _written(self) -> Evaluator:
        return self._evaluator("as written")

    @np.errstate(all="ignore")
    def words(self, node: Node, box: Box) -> list[Array]:
        """The values of any node that the roots depend on: one float64, or two that add up to it."""
        with one_blas_thread():
            found = self._quick.at(self._prepared[node], box, self._quick.scope())
        return [x.astype(float) for x in (found.value, found.low) if x is not None]

    def _tiles(self, root: Node) -> Iterator[Box]:
        box, most = whole(root.shape), self._quick.tile_of(root)
        if not _ends_in_a_contraction(root):
            return tiles(box, most)
        sides = pieces(box[-1], max(int(sqrt(most)), most // max(root.shape[-2], 1)))
        return (tile for columns in sides for tile in tiles((*box[:-1], columns), most))

    def _marks(self, k: int, got: Array, box: Box, careful: bool, infinities: bool) -> Marks:
        """`got` holds the box alone."""
        root, given = self.roots[k], _numbers(self.formats[k], infinities)
        # Unless the steps are fused, one kernel serves every dtype.
        more = [Estimate(got if root.size > TILE and not careful else got.astype(float))]
        if not careful:
            return Marks(*self._quick.finished(root, box, self._quick.scope(), _marks, more, given))
        found = self._careful.at(root, box, self._careful.scope())
        first, *rest = (
            Marks(*run(Group((root,)), [x], False, _marks, more, given)) for x in (found, found.other) if x
        )
        for other in rest:
            lost = np.isnan(other.exact) & np.isnan(more[0].value)  # as the reference itself would be
            better = (first.share > 0) & (lost | ((other.share < first.share) & ~np.isnan(other.exact)))
            first = Marks(*(np.where(better, *pair) for pair in zip(other, first, strict=True)))
        return first

    def _tile(self, k: int, got: Array, infinities: bool, careful: bool, box: Box) -> Findings:
        def written() -> Marks:
            values = self._written.at(self.roots[k], box, self._written.scope()).value
            return self._marks(k, filled(values, box), box, True, infinities)

        marks = self._marks(k, cut(got, box), box, careful, infinities)
        return _found(marks, cut(got, box), box, got.shape, self.formats[k], written if careful else None)

    @np.errstate(all="ignore")
    def judge(self, k: int, got: Array, infinities: bool = True) -> Findings:
        """`got` has the shape of root `k`. Without `infinities`, a value beyond its format is unspecified."""
        total = Findings()
        try:
            with one_blas_thread():
                cuts = list(self._tiles(self.roots[k])) if got.size else []
                found = list(each(partial(self._tile, k, got, infinities, False), cuts))
                # A failure stands only after the careful analysis. Once one has stood whole, so do the rest.
                failing = [i for i, own in enumerate(found) if own.failures]
                for i in sorted(failing, key=lambda i: -found[i].map.max()):
                    before, found[i] = found[i], self._tile(k, got, infinities, True, cuts[i])
                    if found[i].failures >= 0.9 * before.failures:
                        break
        except RecursionError:
            raise InputError("the reference has too many steps in a row on arrays this large") from None
        for own in found:
            total.merge(own)
        return total

    @np.errstate(all="ignore")
    def marks(self, k: int, got: Array, box: Box) -> Marks:
        """By the careful analysis, for a diagnosis."""
        with one_blas_thread():
            return self._marks(k, cut(got, box), box, True, True)


def _ends_in_a_contraction(root: Node) -> bool:
    """With no reduction after it, which would want whole rows. Its tiles may then be square."""
    seen, stack = {root}, [root]
    while stack:
        node = stack.pop()
        stack += (
            new := [x for x in node.args if x not in seen]
            if node.elementwise or node.op == "broadcast"
            else []
        )
        seen.update(new)
    kinds = {node.op for node in seen if node.ndim == root.ndim}
    return "matmul" in kinds and not kinds & {"sum", "max", "cumsum"}
