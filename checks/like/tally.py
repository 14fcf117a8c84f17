"""From the calls of a check against a reference, and their outputs, to tallies."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable
from fractions import Fraction
from math import floor, isfinite, log2

import numpy as np

from ...core.call import Array, Call, Outputs
from ...core.formats import Format, of
from ...core.ops import SIGNATURES
from ...oracles.conventions import STOCHASTIC
from ...oracles.graph.allowance.examiner import Examiner
from ...oracles.graph.allowance.findings import Findings
from ...oracles.graph.nodes import Node
from ...oracles.graph.parts import is_long
from ...oracles.judge.fast_marks import STEPS
from ...oracles.like.oracle import Like
from ...oracles.like.stochastic import bias_against, either_way
from ...oracles.numbers.exact import Exact
from ...oracles.ops import ORACLES
from ..io.stored import MOST_STORED, hex_words, store_call
from ..io.text import show_words
from ..job import Job
from ..results import MAP_EDGES, MAP_KEY, Tally, Value, Witness
from ..tally import fingerprint
from ..witness import exact_value
from .confirm import Suspect, confirm, confirm_slope
from .places import where

_MOST_SHARE = 2.0**100  # JSON has no infinity


def oracle_for(job: Job) -> Like:
    oracle = ORACLES[job.check.op]
    assert isinstance(oracle, Like)
    return oracle


class Examination:
    """One call's graph in its mode. The results of a job share it."""

    def __init__(self, oracle: Like, call: Call, allow: Collection[str]) -> None:
        self.call, self.allow = call, allow
        found = oracle.roots(call, oracle.forward(call, allow))
        self.roots: dict[int, Node] = {place: root for place, root in enumerate(found) if root}
        if STOCHASTIC in allow:
            self.roots = {place: either_way(root) for place, root in self.roots.items()}
        self.examiner = Examiner(list(self.roots.values()), call.arrays, allow)

    def judge(self, place: int, got: Array) -> Findings:
        # What the reference makes of drawn values that overflow it is no promise of the kernel's.
        drawn = self.call.recipe and self.call.recipe.inputs in ("typical", "hard")
        return self.examiner.judge(list(self.roots).index(place), got, not drawn)


def witness_of(call: Call, place: int, got: Array, found: Findings, origin: list[int]) -> Witness:
    element, fmt = found.worst, of(got.dtype)
    assert element
    words, small = hex_words(np.asarray(got[element.place])), sum(x.size for x in call.arrays) <= MOST_STORED
    exact = Exact.of(Fraction(element.exact) + Fraction(element.low) if element.low else element.exact)
    whole = int(element.exact) if isfinite(element.exact) else 0
    cells = found.map[: np.prod(got.shape[:-1], dtype=int), : got.shape[-1] if got.ndim else 1]
    return Witness(
        output=SIGNATURES[call.op].returned(call.mode)[place],
        index=list(element.place),
        got=Value(show_words(words, fmt)[0], words),
        exact=exact_value((exact if fmt.floating else whole,), fmt),
        ulp=element.ulps,
        failed=bool(found.failures),
        fault=None if element.ulps is not None and found.beyond else next(iter(found.faults), None),
        origin=origin,
        share=min(element.share, _MOST_SHARE),
        allowance=element.limit,
        recipe=call.recipe,
        shape=list(got.shape),
        where=where(found, got.shape),
        map=["".join(MAP_KEY[k] for k in row) for row in np.searchsorted(MAP_EDGES, cells)],
        **(store_call(call) if small else {"inputs": {}, "params": dict(call.params)}),
    )


def tally_of(found: Findings) -> Tally:
    bits = (min(max(floor(-log2(x)), 0), 64) if x else 64 for x in found.sharpness)
    tally = Tally(
        found.count, found.failures, found.unspecified, nonzero=found.nonzero, decisive=found.decisive
    )
    tally.histogram, tally.faults, tally.sharpness = found.histogram, found.faults, dict(Counter(bits))
    tally.max_ulp, tally.max_abs, tally.error_sum = (
        found.max_ulp,
        found.max_abs or None,
        round(found.ulp_sum * STEPS),
    )
    tally.max_share, tally.mean_ulp = found.worst and min(found.worst.share, _MOST_SHARE), tally.mean()
    return tally


class _Shared:
    def __init__(self, job: Job) -> None:
        self.oracle, self.allow = oracle_for(job), job.allow
        self.last: Examination | None = None

    def of(self, call: Call) -> Examination:
        if not self.last or self.last.call is not call:
            self.last = Examination(self.oracle, call, self.allow)
        return self.last


class LikeTallier:
    exactly = False

    def __init__(self, shared: _Shared, places: Collection[int], block: int) -> None:
        self.shared, self.places, self.block, self.tally = shared, places, block, Tally()
        (self._place,), self._calls = places, 0
        self._digest = hashlib.blake2b(str(block).encode(), digest_size=8)
        self._worst: Suspect | None = None
        self._sloped = False

    def is_fast(self, fmts: Iterable[Format]) -> bool:
        return False

    def _judged(self, call: Call, outputs: Outputs) -> tuple[Array, Findings]:
        got = outputs[self._place]
        assert got is not None
        return got, self.shared.of(call).judge(self._place, got)

    def badness(self, call: Call, outputs: Outputs) -> tuple[bool, bool, float]:
        found = self._judged(call, outputs)[1]
        return bool(found.failures), False, found.worst.share if found.worst else 0

    def add(self, call: Call, outputs: Outputs, errors: Array | None = None) -> None:
        self._digest.update(fingerprint(call))
        (got, found), examination = self._judged(call, outputs), self.shared.of(call)
        own, self._calls = tally_of(found), self._calls + 1
        own.ranks, own.lengths = [x.ndim for x in call.inputs], [n for x in call.inputs for n in x.shape]
        own.failed_on = [call.recipe] if found.failures and call.recipe else []
        if STOCHASTIC in self.shared.allow:
            own.bias = bias_against(examination.roots[self._place], got, call.arrays, self.shared.allow)
        before = self.tally.worst
        if found.worst:
            about = f"output {self._place} of {call.op} {call.fmt} {call.mode}, {call.recipe or 'as given'}"
            suspect = Suspect(
                about, call.arrays, examination.roots[self._place], examination.examiner, found.worst
            )
            if call.mode != "forward" and not self._sloped:
                self._sloped = confirm_slope(
                    self.shared.oracle, call, self._place, suspect, self.shared.allow
                )
            if not before or (bool(found.failures), own.max_share) > before.badness[:2]:
                self._worst = suspect
                own.worst = witness_of(call, self._place, got, found, [self.block, self._calls - 1, 0])
        self.tally.merge(own)
        if is_long(call, outputs):  # so that it can be freed
            self._confirm()
            if self._place == max(examination.roots):
                self.shared.last = None

    def _confirm(self) -> None:
        if self._worst:
            confirm(self._worst)
        self._worst = None

    def finish(self) -> Tally:
        self._confirm()
        self.tally.digest = self._digest.hexdigest()
        return self.tally


def talliers(job: Job, block: int) -> dict[str, LikeTallier]:
    shared = _Shared(job)
    return {output: LikeTallier(shared, places, block) for output, places in job.outputs.items()}
