"""Faults that depend on where an element lies. Each is shown by moving the same values elsewhere."""

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import or_

import numpy as np

from ...core.call import Array
from ...oracles.judge import marks
from .evidence import Trial, UnderTest

WIDEST = 1024  # a vector, an unrolled loop or a GPU block, in elements
LONG = 256


class Placed:
    """Where a trial's failures lie. An answer that takes another call is worked out only on request."""

    def __init__(self, tested: UnderTest, trial: Trial) -> None:
        self._tested, self._trial = tested, trial
        self.fails, self.size, self.rank = trial.fails, _size(trial), _output(trial).ndim
        self.strided = any(not x.flags.c_contiguous for x in trial.call.arrays)
        self.flat = tested.judge.oracle.flat(trial.call) is not None

    def alone(self) -> "Placed":
        """With all its answers, and without the trial's arrays."""
        if self.fails:
            _ = (
                self.strided and self.passes_when_dense,
                self.flat and (self.first, self.in_tail, self.follows),
            )
        del self._trial
        return self

    @cached_property
    def passes_when_dense(self) -> bool:
        again = self._tested.attempt(self._trial.call.map(lambda x: x.copy()))
        return bool(again and not again.fails)

    @cached_property
    def first(self) -> int:
        return int(_failed(self._trial).argmax())

    @cached_property
    def in_tail(self) -> bool:
        """Whether all failures lie past the last whole vector, of the array or of their row."""
        failed, lengths = _failed(self._trial), (self.size, *_output(self._trial).shape[-1:])
        return any(not failed.reshape(-1, n)[:, : n - n % WIDEST].any() for n in lengths)

    @cached_property
    def follows(self) -> bool | None:
        """Whether failing elements pass once the order is reversed. None if that moves none of them clear."""
        clear = _failed(self._trial)[::-1][: self.first]
        again = (
            self._tested.attempt(self._trial.call.map(lambda x: np.flip(x).copy())) if clear.any() else None
        )
        return None if again is None else not (clear & _failed(again)[: self.first]).any()


def cause(every: Sequence[Placed]) -> str | None:
    """The fault that all of the failing trials show, if they do."""
    failing = [x for x in every if x.fails]
    if all(x.strided for x in failing) and all(x.passes_when_dense for x in failing):
        return "layout"
    if not any(x.flat for x in failing):
        return None
    # A fault of place shows on vectors too. One that needs more axes is a fault of indexing.
    vectors = [x for x in every if x.rank == 1 and x.size > 1]
    if vectors and not any(x.fails for x in vectors):
        return None
    moved = [x.follows for x in sorted(failing, key=lambda x: x.size)[-4:]]
    if False in moved or True not in moved:
        return None
    if all(x.in_tail for x in failing):
        return "vector-tail"
    return "long-arrays" if all(x.first >= LONG for x in failing) else None


def _output(trial: Trial) -> Array:
    return max((x for x in trial.outputs if x is not None), key=np.size)


def _size(trial: Trial) -> int:
    return _output(trial).size


def _failed(trial: Trial) -> Array:
    """Marks the failures among the elements of the outputs that are no sums."""
    whole = (codes for codes in trial.codes if codes is not None and codes.size == _size(trial))
    return reduce(or_, ((codes & marks.FAILED).astype(bool) for codes in whole), np.zeros(_size(trial), bool))
