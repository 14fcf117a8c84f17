"""Parts of a long call. Each determines some of its outputs' elements, and is judged on its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from ...core.call import Array, Call, Outputs, Shape
from .boxes import Box

LONG = 2**20  # elements in an array of a call that is judged in parts
PART = 2**19  # about the most in a part's; an oracle needs some hundred bytes for each


@dataclass(frozen=True)
class OneGradient(Call):
    """A vjp of which only this input's gradient is wanted. It lacks terms of the others."""

    wrt: int = 0

    @staticmethod
    def of(call: Call, wrt: int) -> Call:
        return OneGradient(**{**vars(call), "wrt": wrt}) if call.mode == "vjp" else call


def is_wanted(call: Call, output: int) -> bool:
    return not isinstance(call, OneGradient) or call.mode != "vjp" or output == call.wrt


def is_long(call: Call, outputs: Outputs = ()) -> bool:
    return any(x is not None and x.size > LONG for x in (*call.arrays, *outputs))


def places_of(box: Box, shape: Shape) -> Array:
    """Those of the box's elements in C order, in the shape of the box."""
    steps = (np.arange(r.start, r.stop) * prod(shape[axis + 1 :]) for axis, r in enumerate(box))
    return np.asarray(sum(np.ix_(*steps)), np.intp)


class Part(NamedTuple):
    call: Call
    places: Mapping[int, Array]  # by output: where each element of this call's lies in the long call's

    def of(self, outputs: Outputs) -> Outputs:
        """Its share of the long call's outputs."""
        return tuple(
            np.asarray((x.reshape(-1) if x.flags.c_contiguous else x.flat)[self.places[k]], x.dtype)
            if x is not None and k in self.places
            else None
            for k, x in enumerate(outputs)
        )
