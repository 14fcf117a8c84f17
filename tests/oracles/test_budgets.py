"""What passes and what fails at one input. Each expected value is worked out here, by hand or in mpmath."""

import mpmath
import numpy as np
import pytest
from lastbit.checks.adapters.engine import Engine
from lastbit.checks.adapters.load import wrap
from lastbit.checks.driver import drive
from lastbit.checks.job import Given, Job
from lastbit.checks.settings import Settings
from lastbit.core.formats import BF16, E5M2, F32
from shortcuts import check_calls, make_call

INF, NAN = np.inf, np.nan


def judged(op, fmt, inputs, outputs, params=None, allow=(), target="cpu", **direction):
    """The result for a kernel that gives these outputs."""
    mode = "vjp" if "grad" in direction else "jvp" if direction else "forward"
    with np.errstate(all="ignore"):
        call = make_call(op, fmt, mode, inputs, params or {}, **direction)
        given = Given(call, outputs=tuple(None if y is None else np.array(y, fmt.dtype) for y in outputs))
    impl = wrap(lambda *inputs: None)
    impl.target, impl.live, impl.lacks = target, False, lambda check: None
    (result,) = drive([Job(impl, call.check, Settings(allow=frozenset(allow)), [given])])
    return result


def verdict(*args, **options):
    return judged(*args, **options).verdict


def test_a_16_bit_value_must_be_the_nearest_unless_it_rounds_every_step():
    # e = 2.71828 lies between 2.703125 and 2.71875.
    assert verdict("exp", BF16, [1], [2.71875]) == "pass"
    assert verdict("exp", BF16, [1], [2.703125]) == "fail"
    assert verdict("exp", BF16, [1], [2.703125], allow=["narrow-steps"]) == "pass"


def test_a_16_bit_derivative_may_start_from_the_stored_output_and_a_wider_one_may_not():
    # tanh(4) is stored as 1 in bfloat16, and tanh(10) in float32, so 1 - y^2 is zero.
    assert verdict("tanh", BF16, [4], [0], grad=1) == "pass"
    assert verdict("tanh", F32, [10], [0], grad=1) == "fail"
    assert verdict("tanh", BF16, [0.125], [0.96 * float(mpmath.sech(0.125) ** 2)], grad=1) == "fail"


@pytest.mark.parametrize(("x", "expected"), [(1, "fail"), (-10, "pass")])
def test_gelu_is_allowed_more_only_in_its_tail(x, expected):
    nearest = np.float32(x * mpmath.ncdf(x))
    assert verdict("gelu", F32, [x], [nearest + 100 * np.spacing(nearest)]) == expected


def test_a_partial_may_leave_the_range_but_a_step_towards_it_may_not():
    assert verdict("exp", F32, [-120], [0], grad=1e37) == "pass"  # it is 7.7e-16
    assert verdict("exp", F32, [-80], [0], grad=1e37) == "fail"
    assert verdict("mul", F32, [3e38, 3e38], [NAN], tangents=[2, -2]) == "pass"  # it is 0
    assert verdict("div", F32, [2.0**70, 2.0**70], [2.0**-70, -(2.0**-70)], grad=1) == "pass"
    assert verdict("div", F32, [2.0**70, 2.0**70], [2.0**-70, 0], grad=1) == "fail"


@pytest.mark.parametrize("grad", [INF, NAN])
@pytest.mark.parametrize(("op", "x"), [("exp", 1), ("gelu", 1), ("sum", [1]), ("softmax", [1, 2])])
def test_a_gradient_that_is_not_finite_does_not_come_back_finite(op, x, grad):
    verdicts = [verdict(op, F32, [x], [np.full(np.shape(x), y)], grad=grad) for y in (0, grad)]
    assert verdicts == ["fail", "pass"]


def test_zeros_add_nothing_to_the_bound_of_a_sum():
    terms = np.zeros(4096)
    terms[:2] = 1.25, 2.0**-10
    off = 1.25 + 2.0**-10 + 8 * 2.0**-23
    assert verdict("sum", F32, [terms], [off]) == "fail"
    assert verdict("sum", F32, [np.where(terms, terms, 2.0**-60)], [off]) == "pass"


def test_a_scatter_may_overflow_beside_an_infinite_term_as_a_sum_may():
    inputs = [[3e38], [0, 0], [3e38, -INF]]
    assert judged("scatter", F32, inputs, [[NAN]], {"update": "add"}).failures == 0
    assert judged("scatter", F32, inputs, [[0]], {"update": "add"}).failures == 1


def test_approximate_division_is_held_to_two_steps_from_the_rounded_quotient():
    a, b = np.float32(4.4856485e-10), np.float32(247.34888)
    steps = {k: (a / b).view(np.int32) + np.int32(k) for k in range(-3, 4)}
    results = {
        k: judged("div_approx", F32, [a, b], [x.view(np.float32)], target="cuda") for k, x in steps.items()
    }
    assert [k for k, result in results.items() if result.verdict == "pass"] == [-2, -1, 0, 1, 2]
    assert max(results[k].max_ulp for k in (-2, 2)) > 2


def test_a_wrong_value_at_a_wrapped_index_is_shown_beside_the_right_one():
    result = judged("gather", F32, [[1, 2, 3], [-1]], [[2]], allow=["wrap-indices"])
    assert (result.verdict, result.worst.exact.text) == ("fail", "3")


def test_a_masked_element_is_decided_where_the_mean_tangent_cancels():
    call = make_call(
        "softmax", E5M2, "jvp", [[-1.75, -INF, 0.25, -1.75]], {}, [[2.0**-16, 0, 0, -(2.0**-16)]]
    )
    assert check_calls(Engine("cpu"), call.check, Settings(), [call]).verdict == "pass"
