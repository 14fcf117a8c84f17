"""A case's expectations, held against the oracle. The implementation is never judged by them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core import formats
from ...core.call import Budget, Call, Outputs
from ...core.ops import SIGNATURES
from ...oracles.graph.parts import is_long
from ...oracles.judge import marks
from ...oracles.judge.escalate import Criterion, Judge
from ...oracles.numbers.exact import Exact
from ...oracles.numbers.rounding import to_format
from ...oracles.ops import ORACLES
from ...oracles.oracle import Standard
from ..io.arrays import naming
from ..io.stored import hex_words
from ..io.text import show_words
from ..results import Result, Value, Verdict
from ..witness import exact_value, witness
from .given import read_like
from .schema import Body, by_output

CAUSE = "wrong-expectation"
_SMALL = 64  # elements; the exact tier is then quicker than compiling the precise one
# The place of an output; the count of its wrong elements; and the place and the exact value of the first.
_Wrong = tuple[int, int, int, Value]


def read_expected(body: Body, call: Call, folder: Path) -> Outputs:
    """What the case expects of each output of this call; None where it does not say."""
    if body.expect is None:
        return ()
    op = SIGNATURES[call.op]
    if call.mode == "vjp":
        literals = [body.expect.vjp.get(name) for name in op.input_names]
    else:
        given = by_output(call.op, body.expect.out if call.mode == "forward" else body.expect.jvp)
        literals = [given.get(y.name) for y in op.outputs]
    expected = []
    for name, literal, due in zip(_keys(call), literals, op.due(call, body.out_dtype), strict=True):
        with naming(name):
            expected.append(None if literal is None or due is None else read_like(literal, *due, folder))
    return tuple(expected)


def _keys(call: Call) -> list[str]:
    """Where in the case each expectation stands."""
    op = SIGNATURES[call.op]
    within = "out." if call.mode == "forward" and op.outputs[1:] else ""
    return [f"expect.{within}{name}" for name in op.returned(call.mode)]


def _against_oracle(expected: Outputs, body: Body, call: Call) -> Iterator[_Wrong]:
    # Whatever lies within n steps of the rounded value lies within n + 1/2 of the exact one.
    budget = Budget(math.floor(body.max_ulp or 0) + 0.5, "flat", "")
    conjugates = "conjugate" in body.allow and call.mode == "vjp" and call.fmt.kind == "complex"
    judge = Judge(ORACLES[call.op], [Criterion(Standard(budget, order_bound=False))], conjugates)
    exactly = max(x.size for x in call.arrays) <= _SMALL
    for output, array in enumerate(expected):
        if array is None:
            continue
        own, count, first = tuple(x if k == output else None for k, x in enumerate(expected)), 0, array.size
        for part in judge.oracle.parts(call, [output]) if is_long(call, own) else [None]:
            marked = judge.mark(part.call if part else call, part.of(own) if part else own, exactly)[output]
            if marked and len(wrong := np.flatnonzero(marked.code & (marks.FAILED | marks.OPEN))):
                places = part.places[output].flat[wrong] if part else wrong
                count, first = count + len(wrong), min(first, int(places.min()))
        if count:
            element = judge.element(call, output, first, array)
            yield output, count, first, witness(element, judge.exactly(element), []).exact


def _against_reference(expected: Outputs, body: Body, call: Call) -> Iterator[_Wrong]:
    """The values are worked out in float64, so a gap as small as its error does not count."""
    from ...oracles.graph.plain import Plain
    from ...oracles.like.oracle import Like

    oracle, values = ORACLES[call.op], Plain(call.arrays)
    assert isinstance(oracle, Like)
    roots = oracle.roots(call, oracle.forward(call, ()))
    for output, (array, root) in enumerate(zip(expected, roots, strict=True)):
        if array is None or root is None:
            continue
        fmt, exact = formats.of(array.dtype), values(root).ravel()
        nearest = to_format(exact, fmt).astype(float) if fmt.floating else exact
        slack = 2.0**-44 * abs(exact[np.isfinite(exact)]).max(initial=0)
        if len(wrong := np.flatnonzero(~np.isclose(array.ravel().astype(float), nearest, 0, slack, True))):
            first = float(exact[wrong[0]])
            yield (
                output,
                len(wrong),
                int(wrong[0]),
                exact_value((Exact.of(first) if fmt.floating else int(first),), fmt),
            )


def held_to(expected: Outputs, body: Body, call: Call, result: Result) -> Result:
    """The result, failed if an expectation is not the rounded exact value."""
    own = SIGNATURES[call.op].judged(call.mode)[result.output]
    expected = tuple(x if k in own else None for k, x in enumerate(expected))
    if all(x is None for x in expected):
        return result
    lines = [result.message] if result.message else []
    find = _against_reference if ORACLES[call.op].traced else _against_oracle
    for output, count, first, exact in find(expected, body, call):
        array = expected[output]
        assert array is not None
        place, fmt = [int(i) for i in np.unravel_index(first, array.shape)], formats.of(array.dtype)
        (given,), (rounded,) = (
            show_words(x, fmt) for x in (hex_words(np.asarray(array[*place])), exact.bits)
        )
        lines.append(
            f"the expectation is wrong: {_keys(call)[output]}{place or ''} is {given}, "
            f"and the exact value {exact.text} rounds to {rounded}"
            + (f" ({count - 1:,} more differ)" if count > 1 else "")
        )
    if len(lines) == bool(result.message):
        return result
    verdict: Verdict = "error" if result.verdict == "error" else "fail"
    return replace(result, verdict=verdict, message="\n".join(lines), causes=[*result.causes, CAUSE])
