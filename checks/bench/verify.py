"""Whether a contender computed the row's result, judged at the timed size against the oracle.

This is no accuracy check: half of the dtype's bits must be right, relative to the usual size of the results.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ...core.call import Array, Budget, Call
from ...core.formats import of
from ...core.ops import SIGNATURES
from ...oracles.numbers.tiers import as_double
from ...oracles.ops import ORACLES
from ...oracles.oracle import Standard
from ..diagnosis.estimates import estimates
from .contender import Sample
from .inputs import Kept, Recipe, sample_places

# Where an element is a sum, this many are verified, or as many as hold this many terms.
SUMS, TERMS = 24, 2**18
_ANY = Standard(Budget(0, "flat", ""))


class Referee:
    """It keeps the last row's arrays, which the next one mostly shares."""

    def __init__(self) -> None:
        self._held: Kept = {}

    def expect(self, recipe: Recipe) -> Callable[[Sequence[Sample | None]], str | None]:
        """A function that says what is wrong with a contender's samples, if anything is."""
        call = recipe.build(self._held)
        due = [(recipe.out_shape, recipe.out_format)]
        if call.mode == "vjp":
            due = [(x.shape, call.fmt) for x in call.inputs]
        exact = [_exact(call, k, int(np.prod(shape))) for k, (shape, _) in enumerate(due)]
        names = SIGNATURES[call.op].returned(call.mode)

        def judge(samples: Sequence[Sample | None]) -> str | None:
            for name, sample, (shape, fmt), known in zip(names, samples, due, exact, strict=True):
                if known is None:
                    continue
                if sample is None or (sample.shape, sample.values.dtype) != (shape, fmt.dtype):
                    return f"{name} is not {fmt} of shape {shape}"
                chosen, value, scale = known
                got = sample.values[chosen]
                if (wrong := ~_close(got, value, scale)).any():
                    first = int(wrong.argmax())
                    return f"{name} has {got[first]} for {value[first]:.9g}"
            return None

        return judge


def _exact(call: Call, output: int, size: int) -> tuple[Array, Array, Array] | None:
    """Which of the sampled elements are verified, their exact values, and their scales."""
    oracle, places = ORACLES[call.op], sample_places(size)
    if call.mode == "vjp" and not of(call.inputs[output].dtype).floating:
        return None
    shape = call.inputs[0].shape
    if all(x.shape == shape for x in call.arrays) and oracle.flat(call.map(lambda x: x[..., :1])):
        found = estimates(oracle, call.map(lambda x: x.flat[places]), _ANY)[output]
        assert found
        return np.arange(len(places)), found.value, found.scale
    chosen, values, scales, terms = [], [], [], 0
    for k in np.unique(np.linspace(0, len(places) - 1, SUMS).astype(int))[::-1]:
        small, index = oracle.focus(call, output, int(places[k]))
        found = estimates(oracle, small, _ANY)[output]
        assert found
        chosen.append(k)
        values.append(found.value[index])
        scales.append(found.scale[index])
        if (terms := terms + max(x.size for x in small.arrays)) > TERMS:
            break
    return np.array(chosen), np.array(values), np.array(scales)


def _close(got: Array, value: Array, scale: Array) -> Array:
    fmt = of(got.dtype)
    if not fmt.floating:  # large whole numbers are compared as far as float64 holds them
        return np.asarray(got.astype(float) == value)
    with np.errstate(all="ignore"):
        ordinary = np.isfinite(scale) & (abs(value) < fmt.largest / 2)
        usual = np.median(scale[ordinary]) if ordinary.any() else 0
        # At most 16 bits, which an approximate float64 division on a GPU still has.
        tolerance = 2.0 ** -min(fmt.precision / 2, 16) * np.maximum(scale, usual) + fmt.tiny
        return np.asarray(~ordinary | (abs(as_double(got) - value) <= tolerance))
