"""From calls and their outputs to a tally. The worst elements and a sample are derived again exactly."""

import hashlib
import zlib
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from ..core.call import Array, Call, Outputs, map_present
from ..core.errors import InternalError
from ..core.formats import F64, Format, of
from ..core.targets.machine import take
from ..oracles.bias import MOST
from ..oracles.conventions import is_narrow
from ..oracles.elementwise import Elementwise
from ..oracles.graph.parts import Part, is_long
from ..oracles.judge import marks
from ..oracles.judge.element import rules_for
from ..oracles.judge.escalate import Judge
from ..oracles.judge.exact import Mark
from ..oracles.judge.fast import fast_counts
from ..oracles.judge.fast_counts import error_sums
from ..oracles.judge.fast_marks import LEFT
from ..oracles.judge.marks import Marks
from ..oracles.judge.precise_long import tried_first
from ..oracles.numbers.tiers import as_double
from ..oracles.stochastic import biases
from .confirm import Suspect, confirm, describe, is_cheap
from .results import Tally
from .witness import witness

FAST_FROM = 2**17  # shorter calls do not repay the fast tier's compilation
_PIECE = 2**16
_HEAD, _SAMPLE = 4096, 512
_AUDITS = 3

_SMALL, _MOST_WAITING = 2**13, 128  # elements in a call that waits to be judged with others; such calls

Places = Array | range
# From an output and a place in it: the call that it belongs to, that call's number, and the place there.
Locate = Callable[[int, int], tuple[Call, int, int]]


def fingerprint(call: Call) -> bytes:
    """For a tally's digest: a CRC, which is far quicker than a hash, and of a long array only the head."""
    heads = (_head(x) if x.size >= FAST_FROM else x for x in call.arrays)
    return "".join(
        repr((x.shape, zlib.crc32(head.tobytes()))) for x, head in zip(call.arrays, heads, strict=True)
    ).encode()


def _head(x: Array) -> Array:
    while isinstance(x, np.ndarray) and x.size >= _HEAD * len(x):  # a row's places are quicker to find
        x = x[0]
    return take(x, range(_HEAD))


class _Origin(NamedTuple):
    call: Call
    number: int


class Tallier:
    """Counts what the judge finds in one block, on the returned arrays at `places`."""

    def __init__(
        self,
        judge: Judge,
        places: Collection[int],
        block: int,
        exactly: bool = False,
        nearest: Judge | None = None,
    ) -> None:
        """With `nearest`, a judge that does not allow stochastic rounding, it also tests for bias."""
        self.nearest = nearest
        self.judge, self.places, self.block, self.exactly = judge, places, block, exactly
        self.tally, self._calls, self._now = Tally(), 0, 0  # the calls so far, and the one being marked
        self._waiting: list[tuple[_Origin, Outputs]] = []
        self._ranks, self._lengths = set[int](), set[int]()
        self._digest = hashlib.blake2b(str(block).encode(), digest_size=8)
        self._suspects: dict[str, tuple[float, Suspect]] = {}
        self._largest: dict[int, int] = {}  # by output, the fast tier's largest error
        self._audits: list[tuple[int, Suspect]] = []

    def add(self, call: Call, outputs: Outputs, errors: Array | None = None) -> None:
        """`errors`, for a flat call, is raised to each element's error; to infinity at a fault."""
        oracle = self.judge.oracle
        self._digest.update(fingerprint(call))
        self._cover(call)
        if self.nearest and is_long(call, outputs) and oracle.flat(call) is None:
            for part in oracle.parts(call, [k for k in self.places if outputs[k] is not None]):
                self._test_bias(
                    self.nearest, oracle.observed(part.call, own := part.of(outputs)), self._own(own)
                )
        elif self.nearest:
            self._test_bias(self.nearest, oracle.observed(call, outputs), self._own(outputs))
        origin, self._calls = _Origin(call, self._calls), self._calls + 1
        if (
            errors is None
            and not self.exactly
            and max(x.size for x in call.arrays) <= _SMALL
            and oracle.joinable(call)
        ):
            # The implementation may hand out the same buffer again, but the guard has copied a small one.
            self._waiting.append((origin, outputs))
            if len(self._waiting) == _MOST_WAITING:
                self._mark_waiting()
            return
        self._now, large = origin.number, is_long(call, outputs)
        if large and errors is None and oracle.flat(call) is None:
            for part in oracle.parts(call, [k for k in self.places if outputs[k] is not None]):
                self._mark_part(oracle.observed(call, outputs), outputs, part)
        else:
            self._mark_whole(oracle.observed(call, outputs), self._own(outputs), errors)
        if large:  # so that the call can be freed
            judge = self.judge
            self._suspects = {kind: (size, x.focused(judge)) for kind, (size, x) in self._suspects.items()}
            audits = ((lot, x.focused(judge)) for lot, x in self._audits)
            self._audits = [(lot, x) for lot, x in audits if not is_long(x.call)]

    def _mark_part(self, call: Call, outputs: Outputs, part: Part) -> None:
        def locate(output: int, index: int) -> tuple[Call, int, int]:
            return call, self._now, int(part.places[output].flat[index])

        own = part.of(outputs)
        self._mark(self.judge.oracle.observed(part.call, own), self._own(own), None, None, locate=locate)

    def _mark_whole(self, call: Call, outputs: Outputs, errors: Array | None) -> None:
        oracle = self.judge.oracle
        long = max(x.size for x in outputs if x is not None) > _PIECE
        if not long or (flat := oracle.flat(call)) is None:
            self._mark(call, outputs, None, errors)
            return
        shape = flat.inputs[0].shape
        outputs = map_present(lambda x: x if x.shape == shape else x.reshape(shape), outputs)
        fmts = [of(x.dtype) for x in (*flat.arrays, *outputs) if x is not None]
        if flat.inputs[0].size >= FAST_FROM and self.is_fast(fmts):
            for k in self.places:
                self._count_fast(flat, tuple(x if i == k else None for i, x in enumerate(outputs)), k, errors)
        else:
            first_try = flat.inputs[0].size >= FAST_FROM and self._has_first_try(fmts)
            self._mark_places(flat, outputs, range(flat.inputs[0].size), errors, first_try)

    def badness(self, call: Call, outputs: Outputs) -> tuple[bool, bool, float]:
        """For choosing between two runs. It counts nothing."""
        found = self.judge.mark(self.judge.oracle.observed(call, outputs), self._own(outputs), self.exactly)
        codes, errors, _ = (np.concatenate(x) for x in zip(*filter(None, found), strict=True))
        return (codes & marks.FAILED).any(), (codes & marks.OPEN).any(), np.fmax.reduce(errors, initial=0)

    def _test_bias(self, nearest: Judge, call: Call, outputs: Outputs) -> None:
        outputs = tuple(x if x is not None and x.size and is_narrow(of(x.dtype)) else None for x in outputs)
        size = max((x.size for x in outputs if x is not None), default=0)
        if size > _PIECE and (flat := nearest.oracle.flat(call)):
            call, outputs = _at(flat, outputs, _spaced(size, min(size, MOST), self.block))
        for bias in biases(nearest, call, outputs) if size else ():
            self.tally.merge(Tally(bias=bias))

    def _own(self, outputs: Outputs) -> Outputs:
        return tuple(x if k in self.places else None for k, x in enumerate(outputs))

    def _cover(self, call: Call) -> None:
        for x in call.inputs:
            self._ranks.add(x.ndim)
            self._lengths.update(x.shape)

    def _mark_waiting(self) -> None:
        """Judging a call costs far more than its elements do, so small ones are judged as one."""
        if not (waiting := self._waiting):
            return
        self._waiting, oracle = [], self.judge.oracle
        columns = zip(*(outputs for _, outputs in waiting), strict=True)
        outputs = tuple(None if column[0] is None else np.concatenate(column, None) for column in columns)

        def locate(output: int, index: int) -> tuple[Call, int, int]:
            for origin, own in waiting:
                if index < (size := np.asarray(own[output]).size):
                    return oracle.observed(origin.call, own), origin.number, index
                index -= size
            raise IndexError(index)

        call = oracle.observed(oracle.join([origin.call for origin, _ in waiting]), outputs)
        self._mark(call, self._own(outputs), None, None, locate=locate)

    def is_fast(self, fmts: Iterable[Format]) -> bool:
        return all(fmt.floating and fmt.part.bits <= 32 for fmt in fmts) and self._fuses()

    def _has_first_try(self, fmts: Iterable[Format]) -> bool:
        oracle, wide = self.judge.oracle, all(fmt.part is F64 for fmt in fmts)
        flat = isinstance(oracle, Elementwise) and oracle.has_flat_budget(self.judge.criteria[0].standard)
        return wide and flat and self._fuses()

    def _fuses(self) -> bool:
        """Whether one loop may work out the op's formula and judge by it."""
        oracle, standard = self.judge.oracle, self.judge.criteria[0].standard
        plain = (
            isinstance(oracle, Elementwise) and oracle.has_fast_tier(standard) and standard.budget.ulps >= 0.5
        )
        return plain and not self.exactly and not self.judge.conjugates

    def _count_fast(self, call: Call, outputs: Outputs, output: int, errors: Array | None) -> None:
        oracle, got, tally = self.judge.oracle, outputs[output], self.tally
        assert isinstance(oracle, Elementwise) and got is not None
        rules = rules_for(oracle, call, got, self.judge.criteria[0].standard)
        sample = _spaced(got.size, _SAMPLE, self.block)[: 0 if output in self._largest else None]
        final = len(self.judge.criteria) == 1 and oracle.has_flat_budget(self.judge.criteria[0].standard)
        found, histogram, failures = fast_counts(oracle, call, output, got, rules, sample, final, errors)
        tally.merge(Tally(sum(histogram) + found.specials, failures, found.unspecified, histogram=histogram))
        tally.merge(Tally(error_sum=found.sums[0], excess_sum=found.sums[1]))
        self._mark_places(call, outputs, found.left, errors)
        # The fast tier only counts. So one sample in each block, and each new worst element, also go
        # through the precise tier: that confirms the counts, and gives the witnesses and the profile.
        record = found.largest > self._largest.get(output, -1)
        self._largest[output] = max(found.largest, self._largest.get(output, -1))
        settled = found.sampled != LEFT
        places = np.append(sample[settled], [found.worst or 0] if record else []).astype(np.int64)
        if len(places):
            few, results = _at(call, outputs, places)
            marked, shown = self._mark(few, results, places, None, counted=False)[output], results[output]
            assert marked is not None and shown is not None
            seen, again = found.sampled[settled], marked.error[: settled.sum()]
            wrong = np.where(seen < 0, ~np.isnan(again), ~(abs(seen - again) <= 1e-3 * np.maximum(seen, 1)))
            if wrong.any():
                element = self.judge.element(few, output, int(wrong.argmax()), shown)
                raise InternalError(f"the fast and the precise tier disagree on {describe(element)}")

    def _mark_places(
        self, call: Call, outputs: Outputs, places: Places, errors: Array | None, first_try: bool = False
    ) -> None:
        for start in range(0, len(places), _PIECE):
            own = _at(call, outputs, piece := places[start : start + _PIECE])
            found = tried_first(self.judge, *own) if first_try else None
            first_try = found is not None  # the other pieces are of the same kind
            self._mark(*own, piece, errors, found=found)

    def _mark(
        self,
        call: Call,
        outputs: Outputs,
        places: Places | None,
        errors: Array | None,
        counted: bool = True,
        locate: Locate | None = None,
        found: list[Marks | None] | None = None,
    ) -> list[Marks | None]:
        """`places` are the elements' own in a longer call. `locate` serves a call made of several."""
        found = found or self.judge.mark(call, outputs, self.exactly)
        for output, (got, marked) in enumerate(zip(outputs, found, strict=True)):
            if got is None or marked is None or not got.size:
                continue
            counts = np.bincount(marked.code)
            codes = np.flatnonzero(counts).tolist()
            for code in codes:
                _count(self.tally, code, int(counts[code]), counted)
            if counted:
                unjudged, judged = marks.UNSPECIFIED | marks.OPEN, marked.error
                if any(code & unjudged for code in codes):
                    judged = judged[marked.code & unjudged == 0]
                steps, excess = error_sums(judged)
                self.tally.error_sum += steps
                self.tally.excess_sum += excess
            self._note(call, output, got, marked, codes, places, locate)
            if errors is not None:
                at = slice(None) if places is None else np.asarray(places)
                faults = np.where(marked.code & marks.FAILED, np.inf, 0)
                errors[at] = np.maximum(errors[at], np.where(np.isnan(marked.error), faults, marked.error))
        return found

    def _note(
        self,
        call: Call,
        output: int,
        got: Array,
        marked: Marks,
        codes: list[int],
        places: Places | None,
        locate: Locate | None,
    ) -> None:
        """Keep the elements that may become witnesses, and some to derive again."""

        def suspect(index: int) -> Suspect:
            mark = Mark(int(marked.code[index]), float(marked.error[index]), float(marked.other[index]))
            own, number, at = locate(output, index) if locate else (call, self._now, index)
            origin = [self.block, number, at if places is None else int(places[index])]
            return Suspect(own, output, at, np.array(got.flat[index], got.dtype), mark, origin)

        def propose(kind: str, sizes: Array) -> int:
            index = int(sizes.argmax())
            if kind not in self._suspects or sizes[index] > self._suspects[kind][0]:
                self._suspects[kind] = float(sizes[index]), suspect(index)
            return index

        sizes = np.fmax(marked.error, -1.0)
        worst = propose("ulp", sizes)
        for fault in {code & marks.FAULT for code in codes if code & marks.FAILED}:
            among = marked.code & (marks.FAULT | marks.FAILED) == fault | marks.FAILED
            propose(marks.fault_of(fault) or "failure", np.where(among, sizes, -2.0))
        if of(got.dtype).kind == "complex" and sizes[worst] >= 0:
            flat = self.judge.criteria[0].standard.budget.measure == "flat"
            found = [float(sizes[worst]), float(np.fmax.reduce(marked.other))][:: 1 if flat else -1]
            self.tally.merge(Tally(max_ulp_component=found[0], max_ulp_norm=found[1]))
        if call.inputs[0].shape == got.shape and of(call.inputs[0].dtype).floating:
            _profile(self.tally, call, sizes, worst)
        for k in range(_AUDITS if got.size > 4096 else 1):
            lot = int.from_bytes(
                hashlib.blake2b(self._digest.digest() + bytes([output, k]), digest_size=6).digest()
            )
            self._audits = sorted(
                [*self._audits, (lot >> 8 * (got.size > 4096), suspect(lot % got.size))], key=lambda x: x[0]
            )[:_AUDITS]

    def finish(self) -> Tally:
        self._mark_waiting()
        tally, judge = self.tally, self.judge
        tally.ranks, tally.lengths = sorted(self._ranks), sorted(self._lengths)
        for kind, (_, suspect) in self._suspects.items():
            element = suspect.element(judge)
            found = witness(element, confirm(judge, element, suspect.mark, kind == "ulp"), suspect.origin)
            examples = {kind: found} if kind != "failure" and (found.ulp is not None or found.failed) else {}
            tally.merge(Tally(max_ulp=found.ulp if kind == "ulp" else None, worst=found, examples=examples))
        for k, (_, suspect) in enumerate(() if self.exactly else self._audits):
            if is_cheap(element := suspect.element(judge)):
                confirm(judge, element, suspect.mark, differences=k == 0)
        tally.mean_ulp = tally.mean()
        tally.digest = self._digest.hexdigest()
        return tally


def _spaced(size: int, count: int, block: int) -> Array:
    """So many places, one in each stretch. An even stride would meet only some patterns of low bits."""
    steps, stride = np.arange(count), size // count
    return np.asarray(steps * stride + (steps + block) * 2654435761 % stride)


def _at(call: Call, outputs: Outputs, places: Places) -> tuple[Call, Outputs]:
    return call.map(lambda x: take(x, places)), tuple(None if x is None else take(x, places) for x in outputs)


def _count(tally: Tally, code: int, count: int, counted: bool) -> None:
    tally.nonzero += count * bool(code & marks.NONZERO)
    tally.decisive += count * bool(code & marks.DECISIVE)
    if not counted:
        return
    if code & marks.UNSPECIFIED:
        tally.unspecified += count
    elif code & marks.OPEN:
        tally.unsettled += count
    else:
        tally.count += count
        tally.failures += count * bool(code & marks.FAILED)
        tally.excused += count * bool(code & marks.EXCUSED)
        if fault := marks.fault_of(code):
            tally.faults[fault] = tally.faults.get(fault, 0) + count
        if code & marks.BIN != marks.NO_BIN:
            tally.histogram[code & marks.BIN] += count


def _profile(tally: Tally, call: Call, errors: Array, worst: int) -> None:
    fmt, places = (
        of(call.inputs[0].dtype),
        np.append(np.arange(0, len(errors), len(errors) // _SAMPLE + 1), worst),
    )
    with np.errstate(all="ignore"):
        sizes = abs(as_double(call.inputs[0].flat[places]))
        usable = (sizes > 0) & (sizes < np.inf) & (errors[places] >= 0)
    width = max((fmt.emax - fmt.emin) // 48, 1)
    bands = (np.frexp(sizes[usable])[1] - 1) // width
    least = int(bands.min(initial=0))
    tops = np.full(int(bands.max(initial=0)) - least + 1, -1.0)
    np.maximum.at(tops, bands - least, errors[places[usable]])
    for band, error in enumerate(tops.tolist(), least):
        if error > tally.profile.get(band * width, -1):
            tally.profile[band * width] = error
