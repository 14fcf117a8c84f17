"""Where in an output the wrong elements lie, in words."""

import numpy as np

from ...core.call import Array, Shape
from ...oracles.graph.allowance.findings import Findings


def _axis_name(axis: int, rank: int) -> str:
    return "elements" if rank == 1 else {1: "columns", 2: "rows"}.get(rank - axis, f"places on axis {axis}")


def _along(places: Array, length: int, name: str) -> str:
    first, last, count = int(places[0]), int(places[-1]), len(places)
    one = name.replace("s", "", 1) if name.startswith("places") else name.removesuffix("s")
    if count == 1:
        return f"the last {one}" if first == length - 1 else f"{one} {first:,} of {length:,}"
    if count >= 0.9 * (last - first + 1):
        if last == length - 1:
            return f"the last {length - first:,} {name} of {length:,}, from {first:,} on"
        return (
            f"the first {last + 1:,} {name} of {length:,}"
            if not first
            else f"{name} {first:,} to {last:,} of {length:,}"
        )
    if count > 3 and (step := int(np.gcd.reduce(np.diff(places)))) > 1:
        return f"one {one} in every {step:,}, from {first:,}"
    return (
        f"{name} {', '.join(map(str, places))} of {length:,}"
        if count <= 4
        else f"{count:,} of {length:,} {name}"
    )


def where(found: Findings, shape: Shape) -> str | None:
    if not found.beyond:
        return None
    if found.beyond >= 0.9 * found.count:
        return "all over" if found.count > 1 else None
    parts = []
    for axis, places in found.places.items():
        # Scattered errors leave out some rows by chance: about so many would be hit if they fell at random.
        expected = shape[axis] * -np.expm1(-found.beyond / shape[axis])
        run = places[-1] - places[0] < len(places) / 0.9 and len(places) < 0.9 * shape[axis]
        if len(places) < shape[axis] and (len(places) < 0.7 * expected or found.beyond <= 4 or run):
            parts.append(_along(places, shape[axis], _axis_name(axis, len(shape))))
    return "; ".join(parts) or f"scattered over {100 * found.beyond / found.count:.2g}% of the output"
