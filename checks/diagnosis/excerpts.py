"""What a diagnosis keeps of a call that is too large to hold beside the others."""

from collections.abc import Iterator

import numpy as np

from ...core.call import Array, Outputs, map_present
from ...core.targets.machine import take
from ...oracles.graph.parts import PART
from ...oracles.judge import marks
from .evidence import Trial, UnderTest, spaced

_ELEMENTS = 2**15  # that are kept of all, and again of the failures, where each stands alone


def _picked(arrays: Outputs, places: Array) -> Outputs:
    return map_present(lambda x: take(x, places), arrays)


def pieces(tested: UnderTest, trial: Trial) -> Iterator[Trial]:
    """The trial's parts, as trials."""
    for part in tested.parts(trial.call, trial.outputs):
        codes = map_present(np.ravel, part.of(tuple(trial.codes)))
        yield Trial(part.call, part.of(trial.outputs), codes)


def excerpt(tested: UnderTest, trial: Trial) -> Trial:
    """An even sample if each element stands alone, and otherwise the part with the most failures."""
    if not (flat := tested.judge.oracle.flat(trial.call)):
        part = max(pieces(tested, trial), key=lambda x: x.failure_count)
        return Trial(part.call.map(np.copy), part.outputs, part.codes)
    size, chosen = flat.inputs[0].size, []
    for start in range(0, size, PART):
        own = [codes[start : start + PART] for codes in trial.codes if codes is not None]
        failing = np.flatnonzero(np.bitwise_or.reduce(own) & marks.FAILED)
        most = _ELEMENTS * PART // size + 1
        chosen.append(start + np.union1d(spaced(failing, most), spaced(np.arange(len(own[0])), most)))
    places = np.concatenate(chosen)
    return Trial(
        flat.map(lambda x: take(x, places)),
        _picked(trial.outputs, places),
        _picked(tuple(trial.codes), places),
    )
