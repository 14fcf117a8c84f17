"""Shapes and input classes for a function of rows, of which only the signature is known."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from ...core.call import Array, Call, Shape
from ...core.errors import InputError
from ..inputs.draw import Draw, from_double
from ..inputs.families import Family, banded, plain, sprinkled
from ..numbers.tiers import as_double
from .definition import Declaration
from .pools import awkward

# Elements in the typical class, unless the user names a count. The other classes need many more bits.
SAMPLES, OTHER_SHARE = 400, 1 / 4
# A gradient takes one finite difference of the whole row for each element.
MOST_VJP_WORK = 2**20


def batch_shape(about: Declaration, shapes: Sequence[Shape]) -> Shape:
    listed = ", ".join(f"{name} {shape}" for name, shape in zip(about.inputs, shapes, strict=True))
    lengths = {shape[-1:] for shape, row in zip(shapes, about.rows, strict=True) if row}
    if len(lengths) > 1 or () in lengths:
        raise InputError(f"{about.name} takes rows of one length along the last axis, and got {listed}")
    try:
        return np.broadcast_shapes(*(s[: len(s) - row] for s, row in zip(shapes, about.rows, strict=True)))
    except ValueError:
        raise InputError(f"the shapes of {about.name}'s inputs do not broadcast: {listed}") from None


def out_shape(about: Declaration, shapes: Sequence[Shape]) -> Shape:
    return batch_shape(about, shapes) + (shapes[about.rows.index(True)][-1:] if about.gives_row else ())


def _shifted(draw: Draw, shape: Shape) -> Array:
    """Rows whose mean is far larger than their spread."""
    top = min(draw.fmt.precision * 2 // 3, draw.fmt.emax - 1)
    middle = draw.scaled(draw.integers(top // 2, top, (*shape[:-1], 1)))
    return from_double(middle + as_double(draw.typical(shape)), draw.fmt)


def _plan(draw: Draw) -> list[tuple[Family, int]]:
    """Families, and the lengths of their rows. Those leave a tail after a vector of any width."""
    plans: dict[str, list[tuple[Family, int]]] = {
        "typical": [(plain, 7), (plain, 19 if draw.mode == "vjp" else 67)],
        "wide": [(banded, 5)],
        "edges": [(sprinkled, 7)],
        "hard": [(_shifted, 7), (awkward, 7)],
    }
    return plans[draw.inputs]


def calls(about: Declaration, draw: Draw, default: bool) -> Iterator[Call]:
    arity, plan = len(about.inputs), _plan(draw)
    samples = int(SAMPLES * (1 if draw.inputs == "typical" else OTHER_SHARE)) if default else draw.samples
    if draw.mode == "vjp" and default:
        samples //= 2 * arity
    if len(draw.shapes) not in (0, 1, arity):
        raise InputError(f"{about.name} takes one shape, or one for each of its {arity} inputs")
    for family, length in dict(plan).items() if draw.shapes else plan:
        count = max(samples // len(plan) // length, 1)
        own = [(count, length) if row else (count,) for row in about.rows]
        shapes = draw.shapes * (arity // len(draw.shapes)) if draw.shapes else own
        batch = batch_shape(about, shapes)
        length = shapes[about.rows.index(True)][-1]
        size = prod(batch) * length
        if draw.mode == "vjp" and draw.shapes and size * length > MOST_VJP_WORK:
            raise InputError(
                f"a reference's vjp costs the row's length for each element, here {size * length:,}, and "
                f"the limit is {MOST_VJP_WORK:,}; take fewer or shorter rows, or --mode forward,jvp"
            )
        for _ in range(min(-(-samples // len(plan) // max(size, 1)), 64) if draw.shapes else 1):
            # Only the first input is made difficult.
            inputs = [
                (family if k == 0 else _typical)(draw, shape or (1,)).reshape(shape)
                for k, shape in enumerate(shapes)
            ]
            out = out_shape(about, shapes)
            yield draw.call(inputs, [draw.typical(shape) for shape in shapes], [draw.typical(out)])


def _typical(draw: Draw, shape: Shape) -> Array:
    return draw.typical(shape)
