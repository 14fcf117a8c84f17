"""The ways to name a kernel and its reference from Python."""

import lastbit
import numpy as np
import pytest

FEW = {"dtype": "float32", "mode": "forward", "inputs": "edges"}


def doubled(x):
    return x + x


def tripled(x):
    return x + x + x


@pytest.mark.parametrize(
    "against",
    [{"reference": doubled, **FEW}, {"like": doubled, "args": (np.float32([1, 2]),), "inputs": "given"}],
)
def test_a_reference_needs_no_op(against):
    for call in (lastbit.check, lastbit.assert_accurate):
        ways = call(doubled, **against), call(impl=doubled, **against), call(None, doubled, **against)
        assert [[r.verdict for r in results] for results in ways] == [["pass"]] * 3
    with pytest.raises(AssertionError, match="FAIL doubled float32 forward, tripled"):
        lastbit.assert_accurate(tripled, **against)


@pytest.mark.parametrize(
    ("args", "options", "words"),
    [
        ((doubled,), {}, "name the op"),
        ((doubled, tripled), {}, "by its keyword"),
        ((doubled, tripled), {"reference": doubled}, "by its keyword"),
        (("div",), {}, "needs the kernel"),
        ((), {"reference": doubled}, "needs the kernel"),
    ],
)
def test_a_call_that_leaves_the_kernel_in_doubt_is_refused(args, options, words):
    with pytest.raises(lastbit.InputError, match=words):
        lastbit.assert_accurate(*args, **options)
