"""Faults that depend on where an element lies. Each is shown by moving the same values elsewhere."""

from collections.abc import Sequence

import numpy as np

from ...core.call import Array
from .evidence import Trial, UnderTest

WIDEST = 1024  # a vector, an unrolled loop or a GPU block, in elements
LONG = 256


def cause(tested: UnderTest, every: Sequence[Trial]) -> str | None:
    """The fault that all of the failing trials show, if they do."""
    trials = [trial for trial in every if trial.fails]
    if all(any(not x.flags.c_contiguous for x in trial.call.arrays) for trial in trials):
        again = [tested.attempt(trial.call.map(lambda x: x.copy())) for trial in trials]
        if all(trial and not trial.fails for trial in again):
            return "layout"
    if not any(tested.judge.oracle.flat(trial.call) for trial in trials):
        return None
    # A fault of place shows on vectors too. One that needs more axes is a fault of indexing.
    vectors = [trial for trial in every if _output(trial).ndim == 1 and _size(trial) > 1]
    if vectors and not any(trial.fails for trial in vectors):
        return None
    moved = [_follows_place(tested, trial) for trial in sorted(trials, key=_size)[-4:]]
    if False in moved or True not in moved:
        return None
    if all(_in_tail(trial) for trial in trials):
        return "vector-tail"
    return "long-arrays" if all(_places(trial).min() >= LONG for trial in trials) else None


def _output(trial: Trial) -> Array:
    return max((x for x in trial.outputs if x is not None), key=np.size)


def _size(trial: Trial) -> int:
    return _output(trial).size


def _places(trial: Trial) -> Array:
    """The failures among the elements of the outputs that are no sums."""
    whole = [k for k, x in enumerate(trial.outputs) if x is not None and x.size == _size(trial)]
    return np.concatenate([trial.failures(k) for k in whole])


def _in_tail(trial: Trial) -> bool:
    """Whether all failures lie past the last whole vector, of the array or of their row."""
    places = _places(trial)
    for length in (_size(trial), *_output(trial).shape[-1:]):
        if (places % length >= length - length % WIDEST).all():
            return True
    return False


def _follows_place(tested: UnderTest, trial: Trial) -> bool | None:
    """Whether failing elements pass once the order is reversed. None if that moves none of them clear."""
    size, places = _size(trial), _places(trial)
    clear = size - 1 - places[size - 1 - places < places.min(initial=size)]
    again = tested.attempt(trial.call.map(lambda x: np.flip(x).copy())) if len(clear) else None
    if again is None:
        return None
    return not np.isin(clear, _places(again)).any()
