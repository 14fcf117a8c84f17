"""A small call that still fails. It keeps the length and the layout where the failure needs them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.call import Array, Call
from ...core.errors import InputError
from ...core.ops import SIGNATURES
from ...oracles.judge import marks
from ..io.stored import MOST_STORED, call_of, lay_out, layout_of, store_call
from ..results import Witness
from ..witness import witness
from .evidence import Trial, UnderTest

MOST_CALLS = 32  # of the implementation, for one witness; a library may compile for every shape
MOST_HELD = 2**21  # elements of a shrunk call, which no seed gives again, that a witness holds in memory


@dataclass(frozen=True)
class Failure:
    trial: Trial
    output: int
    index: int


def shrink(tested: UnderTest, found: Witness, source: Trial | None, most: float, fully: bool) -> Witness:
    """`found` holds the focused element, and `source` the call in which it failed, if that is known.

    No error above `most` ulps is taken, since the result's maximum would then not be one. Unless it is
    to shrink `fully`, a focused call that fails again is small enough.
    """
    check, search = tested.job.check, _Search(tested, found, most)
    # A kernel for one shape may not be given another.
    free = not tested.job.settings.shapes
    focused = call_of(found, check.op, check.fmt.name, check.mode) if found.whole else None
    if source and not focused and free:
        output = SIGNATURES[check.op].returned(check.mode).index(found.output)
        oracle = tested.judge.oracle
        focused = oracle.focus(oracle.observed(source.call, source.outputs), output, found.origin[-1])[0]
    failure = search.fails(focused) if free and focused else None
    if failure and max(x.size for x in failure.trial.call.arrays) <= (4 if fully else 256):
        return found
    if failure is None and source:
        failure = search.locate(source, found.origin[-1])
    if failure is None:
        return found
    if free:
        failure = search.reduce(failure)
    # Where the shape is fixed, an element's own operands say more than excerpts would.
    vast = not free and found.whole and sum(x.size for x in failure.trial.call.arrays) > MOST_HELD
    return found if vast and tested.judge.oracle.flat(failure.trial.call) else search.record(failure)


def pinned(tested: UnderTest, found: Witness, source: Trial) -> Witness:
    """What `shrink` gives for a long call in the user's shapes, whose trial holds no errors."""
    output, index = (
        SIGNATURES[source.call.op].returned(source.call.mode).index(found.output),
        found.origin[-1],
    )
    codes = source.codes[output]
    if codes is None or not codes[index] & marks.FAILED or tested.judge.oracle.flat(source.call):
        return found
    return _Search(tested, found, 0).record(Failure(source, output, index))


class _Search:
    def __init__(self, tested: UnderTest, found: Witness, most: float) -> None:
        self.tested, self.found, self.most, self.calls = tested, found, most, 0

    def fails(self, call: Call, near: int = 0) -> Failure | None:
        """Run as a replay would: on arrays of their own, in the same layout."""
        self.calls += 1
        trial = self.tested.attempt(call.map(lambda x: lay_out(x.copy(), layout_of(x))))
        return self.locate(trial, near) if trial else None

    def locate(self, trial: Trial, near: int) -> Failure | None:
        """A failure of the witness's kind, as near to a place as may be."""
        output = SIGNATURES[trial.call.op].returned(trial.call.mode).index(self.found.output)
        got, codes, places = trial.outputs[output], trial.codes[output], trial.failures(output)
        errors = trial.errors[output]
        if got is None or codes is None or errors is None:
            return None
        places = places[~(errors[places] > self.most * (1 + 1e-3))]
        places = places[[marks.fault_of(code) == self.found.fault for code in codes[places].tolist()]]
        return Failure(trial, output, int(places[abs(places - near).argmin()])) if len(places) else None

    def reduce(self, failure: Failure) -> Failure:
        for length in sorted({n for x in failure.trial.call.arrays for n in x.shape if n > 1}, reverse=True):
            failure = self._shorten(failure, length)
        call = failure.trial.call
        if any(not x.flags.c_contiguous for x in call.arrays):
            failure = self.fails(call.map(lambda x: x.copy()), failure.index) or failure
        return failure

    def _shorten(self, failure: Failure, length: int) -> Failure:
        """Cut every axis of this length to the shortest run that still fails."""
        got = failure.trial.outputs[failure.output]
        assert got is not None
        place = np.unravel_index(failure.index, got.shape)
        at = next((int(i) for i, n in zip(place, got.shape, strict=True) if n == length), None)

        def cut(count: int) -> Failure | None:
            # Around the element, which stays last if it can; of a sum, the first terms or the last.
            for start in dict.fromkeys([0, length - count] if at is None else [max(at + 1 - count, 0)]):
                call = _window(failure.trial.call, length, slice(start, start + count))
                if (
                    call
                    and self.calls < MOST_CALLS
                    and (found := self.fails(call, 0 if at is None else got.size))
                ):
                    return found
            return None

        # One more than a power of two leaves a tail after a vector of any smaller width.
        passes, best, fails = 0, failure, length
        for count in (1, *(2**k + 1 for k in range(length.bit_length()))):
            if count >= length:
                break
            if found := cut(count):
                best, fails = found, count
                break
            passes = count
        while fails - passes > 1 and self.calls < MOST_CALLS and at is None:
            middle = (passes + fails) // 2
            if found := cut(middle):
                best, fails = found, middle
            else:
                passes = middle
        return best

    def record(self, failure: Failure) -> Witness:
        call, judge = failure.trial.call, self.tested.judge
        got = failure.trial.outputs[failure.output]
        assert got is not None
        element = judge.element(
            judge.oracle.observed(call, failure.trial.outputs), failure.output, failure.index, got
        )
        return replace(
            witness(element, judge.exactly(element), self.found.origin),
            index=[int(i) for i in np.unravel_index(failure.index, got.shape)],
            source=self.found.source,
            # A call of a fixed shape is as it was drawn, so its seed gives it again.
            **store_call(call, MOST_STORED if self.tested.job.settings.shapes else MOST_HELD),
        )


def _window(call: Call, length: int, run: slice) -> Call | None:
    """The call with each axis of this length cut to `run`; None if that is no call of the op."""

    def cut(x: Array) -> Array:
        key: Any = (*(run if n == length else slice(None) for n in x.shape), ...)
        return np.asarray(x[key])

    small, op = call.map(cut), SIGNATURES[call.op]
    try:
        shapes = op.out_shapes([x.shape for x in small.inputs], small.params)
    except InputError:
        return None
    for own, x in zip(op.inputs, small.inputs, strict=True):
        if own.indices and x.max(initial=0) >= small.inputs[0].shape[small.params["dim"]]:
            return None
    return (
        small if all(g is None or g.shape == s for g, s in zip(small.grads, shapes, strict=False)) else None
    )
