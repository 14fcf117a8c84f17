"""Verdicts worked out by hand. The exact and the precise tier must each reach them."""

from math import inf, nan

import numpy as np
import pytest
from lastbit.checks.adapters.load import wrap
from lastbit.checks.settings import Settings
from lastbit.core.call import Check
from lastbit.core.formats import find
from lastbit.oracles.judge import marks
from shortcuts import judge_of, make_call

U = 2.0**-7  # bfloat16's ulp above 1
TINY, NORMAL, LARGEST = 2.0**-133, 2.0**-126, (2 - U) * 2.0**127
MAX64 = 1.7976931348623157e308

# op, dtype, inputs, got, settings; then passes, error, fault.
ROWS = [
    ("div", "bf16", (1, 3), 171 / 512, {}, True, 1 / 3, None),
    ("div", "bf16", (1, 3), 170 / 512, {}, False, 2 / 3, None),
    ("div", "bf16", (1, 3), 170 / 512, {"max_ulp": 0.7}, True, 2 / 3, None),
    ("add", "bf16", (1, U / 2), 1, {}, True, 0.5, None),
    ("add", "bf16", (1, U / 2), 1 + U, {}, False, 0.5, "tie"),
    ("add", "bf16", (1, U / 2), 1 + U, {"max_ulp": 1}, True, 0.5, None),
    ("add", "bf16", (1, 0), 1 - U / 2, {}, False, 0.5, "tie"),
    # Just below 1 the ulp is half as large.
    ("add", "bf16", (1, -TINY), 1 - U / 2, {"max_ulp": 1}, True, 1, None),
    ("add", "bf16", (1, TINY), 1 - U, {"max_ulp": 1}, False, 1, None),
    ("add", "f64", (1, 5e-324), 1 + 2**-52, {"max_ulp": 1}, True, 1, None),
    ("add", "f64", (1 + 2**-52, 5e-324), 1, {"max_ulp": 1}, False, 1, None),
    ("fma", "f64", (1 + 2**-52, 1.5, -5e-324), 1.5 + 2**-51, {}, False, 0.5, None),
    ("fma", "f64", (1 + 2**-52, 1.5, -(2.0**-130)), 1.5 + 2**-51, {}, False, 0.5, None),
    ("fma", "f64", (1 + 2**-52, 1.5, 5e-324), 1.5 + 2**-51, {}, True, 0.5, None),
    ("add", "bf16", (LARGEST, 2.0**119), inf, {}, True, None, None),
    ("add", "bf16", (LARGEST, 2.0**119), LARGEST, {}, False, None, "infinity"),
    ("add", "bf16", (LARGEST, 2.0**118), inf, {}, False, None, "infinity"),
    ("add", "bf16", (LARGEST, 2.0**118), inf, {"max_ulp": 1}, True, None, None),
    ("add", "bf16", (LARGEST, LARGEST), -inf, {"max_ulp": 1}, False, None, "infinity"),
    ("add", "bf16", (LARGEST, LARGEST), LARGEST, {"allow": {"saturate"}}, True, None, None),
    # The largest float64 ends in a set bit, so a bound that is rounded to odd equals it from either side.
    ("add", "f64", (MAX64, 2.0**970), MAX64, {"allow": {"saturate"}}, True, None, None),
    ("add", "f64", (-MAX64, -1.5 * 2.0**970), -MAX64, {"allow": {"saturate"}}, True, None, None),
    ("add", "f64", (MAX64, 0), MAX64, {"allow": {"saturate"}}, True, 0, None),
    ("add", "f64", (MAX64, -(2.0**969)), MAX64, {"allow": {"saturate"}}, True, 0.25, None),
    # This budget ends in a set bit too. The errors are 6 + 2^-52 and 6 + 2^-50 + 2^-52.
    ("fma", "f64", (1 + 2**-52, 1 + 2**-52, 2**-50), 1, {"max_ulp": 6 + 2**-50}, True, 6, None),
    ("fma", "f64", (1 + 2**-52, 1 + 2**-52, 2**-50 + 2**-102), 1, {"max_ulp": 6 + 2**-50}, False, 6, None),
    ("add", "e4m3", (448, 16), 448, {}, True, 0.5, None),
    ("add", "e4m3", (448, 16), nan, {}, False, None, "nan"),
    ("add", "e4m3", (448, 18), nan, {}, True, None, None),
    ("div", "bf16", (TINY, 2), 0, {}, True, 0.5, None),
    ("div", "bf16", (TINY, 2), TINY, {}, False, 0.5, "tie"),
    ("div", "bf16", (NORMAL, 2), 0, {}, False, 64, "flushed"),
    ("div", "bf16", (NORMAL, 2), 0, {"allow": {"flush-subnormals"}}, True, None, None),
    ("div", "bf16", (NORMAL, 1), 0, {"max_ulp": 1}, False, 128, None),
    ("div", "bf16", (1, NORMAL / 2), inf, {"allow": {"flush-subnormals"}}, True, None, None),
    ("div", "bf16", (-TINY, 8), 0, {}, False, 0.125, "zero-sign"),
    ("add", "bf16", (-0.0, -0.0), 0, {}, False, 0, "zero-sign"),
    ("add", "bf16", (-0.0, -0.0), 0, {"allow": {"zero-sign"}}, True, 0, None),
    ("add", "bf16", (1, -1), -0.0, {}, False, 0, "zero-sign"),
    ("div", "bf16", (0, 0), nan, {}, True, None, None),
    ("div", "bf16", (0, 0), 0, {}, False, None, "nan"),
    ("div", "bf16", (1, -0.0), inf, {}, False, None, "infinity"),
    ("div", "bf16", (1, 1), nan, {"max_ulp": 1e30}, False, None, "nan"),
    ("div", "c64", (3 + 4j, 1), complex(3 + 3 * 2**-21, 4 + 4 * 2**-21), {}, True, 5, None),
    ("div", "c64", (3 + 4j, 1), complex(3 + 6 * 2**-21, 4 + 8 * 2**-21), {}, False, 10, None),
    ("div", "c64", (1j, 0), complex(nan, inf), {}, True, None, None),
    ("div", "c64", (1j, 0), complex(nan, nan), {}, False, None, "infinity"),
    ("div", "c128", (2.0**1023 * (1 + 1j), 1 + 1j), inf, {}, False, None, "infinity"),
]


def mark(op, dtype, mode, inputs, got, exactly, options=None, **directions):
    fmt, options = find(dtype), dict(options or {})
    options["allow"] = frozenset(options.get("allow", ()))
    call = make_call(op, fmt, mode, [np.array(x, fmt.dtype) for x in inputs], {}, **directions)
    judge = judge_of(wrap(abs), Check(op, fmt, mode), Settings(**options))
    outputs = tuple(None if x is None else np.array(x, fmt.dtype) for x in got)
    (found,) = filter(None, judge.mark(call, outputs, exactly))
    return int(found.code[0]), float(found.error[0])


@pytest.mark.parametrize("exactly", [True, False])
@pytest.mark.parametrize(("op", "dtype", "inputs", "got", "options", "passes", "error", "fault"), ROWS)
def test_forward(op, dtype, inputs, got, options, passes, error, fault, exactly):
    code, found = mark(op, dtype, "forward", inputs, [got], exactly, options)
    assert not code & (marks.OPEN | marks.UNSPECIFIED)
    assert (not code & marks.FAILED, marks.fault_of(code)) == (passes, fault)
    assert found == pytest.approx(nan if error is None else error, nan_ok=True)


@pytest.mark.parametrize("exactly", [True, False])
class TestDerivatives:
    def test_terms_that_cancel_are_measured_by_their_size(self, exactly):
        # The terms are 1/3 and -1/3, and ulp(2/3) is 2^-24.
        code, error = mark("div", "f32", "jvp", (3, 3), [2**-22], exactly, tangents=(1, 1))
        assert (code & marks.FAILED, error) == (0, pytest.approx(4))

    @pytest.mark.parametrize("inputs", [(1, 0), (inf, 1), (1, nan)])
    def test_poles_and_non_finite_inputs_are_unspecified(self, inputs, exactly):
        assert mark("div", "f32", "jvp", inputs, [7], exactly, tangents=(1, 1))[0] & marks.UNSPECIFIED

    @pytest.mark.parametrize(("got", "passes"), [(300, True), (256, False), (302, False)])
    def test_a_probe_is_held_to_half_an_ulp(self, got, passes, exactly):
        code, _ = mark("add", "bf16", "vjp", ([0] * 300, 0), [None, got], exactly, grad=1)
        assert (not code & marks.FAILED) == passes

    @pytest.mark.parametrize(("steps", "passes"), [(2, True), (4, False)])
    def test_any_order_of_summation_passes(self, steps, passes, exactly):
        # Three terms of sum 1.5: half an ulp, and gamma(2) * 1.5 = 1.5 ulp.
        got = [None, 1.5 + steps * 2**-23]
        code, _ = mark("add", "f32", "vjp", ([0] * 3, 0), got, exactly, grad=[0.5] * 3)
        assert (not code & marks.FAILED) == passes

    @pytest.mark.parametrize(
        ("grad", "got", "unspecified"),
        [
            ([1, 1, -1], inf, True),
            ([1, 1, -1], -inf, False),
            ([1, 1, -1], nan, False),
            ([1, 1, -1, -1], nan, True),
        ],
    )
    def test_so_does_an_overflow_that_some_order_gives(self, grad, got, unspecified, exactly):
        code, _ = mark(
            "add", "f32", "vjp", ([0] * len(grad), 0), [None, got], exactly, grad=[3e38 * g for g in grad]
        )
        assert code & (marks.UNSPECIFIED | marks.FAILED) == (
            marks.UNSPECIFIED if unspecified else marks.FAILED
        )

    @pytest.mark.parametrize(("allow", "got"), [((), -1j), (("conjugate",), 1j)])
    def test_conjugate_replaces_the_default(self, allow, got, exactly):
        for given, failed in ((got, 0), (-got, marks.FAILED)):
            code, _ = mark("div", "c64", "vjp", (1, 1j), [given, None], exactly, {"allow": allow}, grad=1)
            assert code & marks.FAILED == failed
