"""What a sum or a dot product is held to: the bound for any order of summation, or nothing on a probe."""

from ..core.call import Call, Shape
from ..core.formats import F32
from .bounds import (
    TF32_BITS,
    Reach,
    accumulator,
    cuts_to_tf32,
    dot_bound,
    excusing_overflow,
    is_probe,
    unspecified,
)
from .graph.nodes import Node
from .graph.tiered import Tiered, is_number
from .numbers.tiers import Tier
from .oracle import Expected, Standard


def dots(tier: Tier, call: Call, standard: Standard, node: Node, shape: Shape, pieces: int = 1) -> Expected:
    """For a node that `Tiered.products` takes, in this shape.

    The terms may come in several pieces, such as a jvp's two products. Each may then be rounded to the
    dtype before they are added.
    """
    fmt, allow = call.fmt, standard.allow
    if any(map(is_number, call.inputs)):  # for finite differences
        return Expected(Tiered(tier, call.arrays).numbers(node))
    terms = Tiered(tier, call.arrays, len({x.dtype for x in call.arrays}) > 1).products(node)
    value, scale, size = terms.totals(tier)
    probe = is_probe(fmt, allow, terms.whole, size)
    specified = terms.finite | (fmt.kind == "real" and call.mode == "forward")
    if pieces > 1 and probe.any():
        probe &= terms.largest_piece(pieces) <= 2**fmt.precision
    if terms.multiplies and cuts_to_tf32(fmt, allow):
        probe &= terms.each(lambda x: abs(x) <= 2**TF32_BITS)
        specified &= terms.each(lambda x: (x == 0) | ~(abs(x) < F32.normal))  # subnormals keep fewer bits
    bound = dot_bound(fmt, standard, terms.count(), pieces, terms.multiplies)
    found = Expected(value, unspecified(tier, scale, ~specified), *bound.unless(probe))
    held_in = fmt.part if pieces > 1 else accumulator(fmt, allow)
    found = excusing_overflow(tier, found, standard, held_in, lambda: Reach(*terms.sides(), terms.finite))
    if not specified.all():
        found = found.never_finite(tier, ~specified & terms.reached())
    return found.reshaped(shape)
