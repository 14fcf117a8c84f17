"""The oracles of scatter and gather: planted faults fail, and other valid answers pass."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lastbit.checks.adapters.engine import Engine
from lastbit.checks.adapters.load import wrap
from lastbit.checks.job import Block
from lastbit.checks.plan import generated_calls, plan
from lastbit.checks.settings import Settings
from lastbit.core.call import Check
from lastbit.core.errors import InputError
from lastbit.core.formats import F32, F64, find
from lastbit.oracles.judge import marks
from lastbit.oracles.numbers.tiers import ExactTier
from lastbit.oracles.ops import ORACLES
from lastbit.oracles.oracle import Standard
from shortcuts import judge_of, make_call, run_check

TYPICAL = Settings(inputs=("typical",))


def places(indices, dim):
    grid = list(np.indices(indices.shape, sparse=True))
    grid[dim] = indices
    return tuple(grid)


def sound(tensor, indices, value, dim, update, wide=float):
    out = tensor.astype(wide)
    {"add": np.add, "mul": np.multiply}[update].at(out, places(indices, dim), value.astype(wide))
    return out.astype(tensor.dtype)


def loses_duplicates(tensor, indices, value, dim, update):
    out = tensor.copy()
    out[places(indices, dim)] += value
    return out


def narrow(tensor, indices, value, dim, update):
    return sound(tensor, indices, value, dim, update, tensor.dtype)


def drops_one_of_many(tensor, indices, value, dim, update):
    """Only where the bound for any order is too slack to notice."""
    value = value.copy()
    if len(tensor) < 3 and len(value) > 10_000:
        value[np.flatnonzero(indices == np.bincount(indices).argmax())[7777]] = 0
    return sound(tensor, indices, value, dim, update)


def dividing_vjp(primals, grad, out, dim, update):
    tensor, indices, value = primals
    total = grad * sound(tensor.astype(float), indices, value, dim, update)
    return (total / tensor).astype(grad.dtype), None, (total[places(indices, dim)] / value).astype(grad.dtype)


def verdict(impl, dtype, update, mode="forward", settings=TYPICAL):
    with np.errstate(all="ignore"):
        result = run_check(impl, Check("scatter", find(dtype), mode, {"dim": 0, "update": update}), settings)
    return result.verdict


@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [(loses_duplicates, "f32"), (narrow, "bf16"), (narrow, "f16"), (drops_one_of_many, "f32")],
)
def test_planted_faults_fail(kernel, dtype):
    assert verdict(wrap(sound), dtype, "add") == "pass"
    assert verdict(wrap(kernel), dtype, "add") == "fail"


def test_a_narrow_accumulator_passes_once_it_is_allowed():
    allowed = Settings(inputs=("typical",), allow=frozenset({"narrow-accumulation"}))
    assert verdict(wrap(narrow), "bf16", "add", settings=allowed) == "pass"


def test_a_mul_gradient_that_divides_fails_only_at_zeros():
    impl = wrap(sound, vjp=dividing_vjp)
    assert verdict(impl, "f32", "mul", "vjp") == "pass"
    assert verdict(impl, "f32", "mul", "vjp", Settings(inputs=("hard",))) == "fail"


@pytest.mark.parametrize(("to_all", "expected"), [(False, "pass"), (True, "fail")])
def test_a_whole_check_takes_any_subgradient(to_all, expected):
    def largest(tensor, indices, value, dim, update):
        out = tensor.copy()
        np.maximum.at(out, places(indices, dim), value)
        return out

    def to_the_last(primals, grad, out, dim, update):
        tensor, indices, value = primals
        at, last = places(indices, dim), np.full(tensor.shape, -1)
        order = np.arange(value.size).reshape(value.shape)
        np.maximum.at(last, at, np.where(value == out[at], order, -1))
        won = value == out[at] if to_all else last[at] == order
        return np.where(last < 0, grad, 0), None, np.where(won, grad[at], 0)

    assert (
        verdict(wrap(largest, vjp=to_the_last), "f32", "max", "vjp", Settings(inputs=("hard",))) == expected
    )


@pytest.mark.parametrize("dtype", ["bf16", "f64", "c64", "int8", "bool"])
def test_the_engine_passes(dtype):
    checks = [
        check
        for check in plan(["scatter", "gather"], [dtype])
        if check.fmt.floating or check.mode == "forward"
    ]
    results = [run_check(Engine("cpu"), check, Settings(samples=2000)) for check in checks]
    assert [(r.op, r.mode, r.params, r.worst) for r in results if r.verdict != "pass"] == []


def passes(inputs, outputs, allow=(), op="scatter", mode="forward", tangents=(), grad=None, **params):
    """Whether these outputs pass, on which the precise and the exact tier must agree."""
    call = make_call(op, F32, mode, inputs, params, tangents, grad)
    check = Check(op, F32, mode, call.params)
    judge = judge_of(wrap(sound), check, Settings(allow=frozenset(allow)))
    outputs = tuple(None if x is None else np.array(x, np.float32) for x in outputs)
    call = ORACLES[op].observed(call, outputs)
    precise, exact = (
        [(found.code & marks.VERDICT).tolist() for found in judge.mark(call, outputs, exactly) if found]
        for exactly in (False, True)
    )
    assert precise == exact
    return not any(code & marks.FAILED for codes in exact for code in codes)


TIES = [7], [0, 0, 0], [7, 1, 7]


@pytest.mark.parametrize(
    ("shares", "valid"),
    [
        ([2, 2, 0, 2], True),
        ([6, 0, 0, 0], True),
        ([0, 1, 0, 5], True),
        ([0, 0, 0, 0], False),
        ([6, 6, 0, 6], False),
        ([3, 3, 0, 3], False),
        ([0, 3, 3, 0], False),
        ([0, 7, 0, -1], False),
        ([0, 6, 0, np.nan], False),
    ],
)
def test_any_subgradient_passes_at_a_tie_and_nothing_else(shares, valid):
    assert passes(TIES, (shares[:1], None, shares[1:]), mode="vjp", grad=[6], update="max") == valid


@pytest.mark.parametrize(("got", "valid"), [(1, True), (2.5, True), (4, True), (0.9, False), (7, False)])
def test_a_tangent_at_a_tie_lies_between_those_of_the_ties(got, valid):
    assert passes(TIES, [[got]], mode="jvp", tangents=([1], [2, 9, 4]), update="max") == valid


TWICE = [1, 2], [0, 0], [3, 4]
VJP = {"mode": "vjp", "grad": [5, 6], "update": "assign"}


@pytest.mark.parametrize(
    ("convention", "inputs", "allowed", "wrong", "more"),
    [
        ("wrap-indices", ([1, 2], [-1], [5]), [[1, 7]], [[1, 2]], {}),
        ("drop-indices", ([1, 2], [2, 0], [5, 1]), [[2, 2]], [[2, 7]], {}),
        ("wrap-indices", ([1, 2], [-1, 0]), [[2, 1]], [[1, 1]], {"op": "gather"}),
        ("drop-indices", ([1, 2], [5, 0]), [[np.nan, 1]], [[np.nan, 2]], {"op": "gather"}),
        ("drop-indices", ([1, 2], [2, 0], [3, 4]), ([0, 6], None, [0, 5]), ([0, 6], None, [6, 5]), VJP),
        ("any-duplicate", TWICE, [[3, 2]], [[1, 2]], {"update": "assign"}),
        ("any-duplicate", TWICE, ([0, 6], None, [5, 0]), ([0, 6], None, [5, 5]), VJP),
        ("gradient-to-duplicates", TWICE, ([0, 6], None, [5, 5]), ([5, 6], None, [5, 5]), VJP),
        (
            "gradient-to-ties",
            TIES,
            ([6], None, [6, 0, 6]),
            ([6], None, [6, 6, 6]),
            {**VJP, "grad": [6], "update": "max"},
        ),
        ("ignore-nan", ([1], [0, 0], [np.nan, 3]), [[3]], [[1]], {"update": "max"}),
        ("zero-sign", ([0.0], [0], [-0.0]), [[0.0]], [[1]], {"update": "min"}),
    ],
)
def test_a_convention_allows_its_own_answer_and_no_other(convention, inputs, allowed, wrong, more):
    assert not passes(inputs, allowed, **more)
    assert passes(inputs, allowed, [convention], **more)
    assert not passes(inputs, wrong, [convention], **more)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([0, 30, 1023]), st.sampled_from([5, 300, 2000]))
def test_sums_are_exact(seed, spread, count):
    rng = np.random.default_rng(seed)
    value = np.ldexp(rng.uniform(-1, 1, count), rng.integers(-spread - spread // 20, spread + 1, count))
    indices = rng.integers(0, 9, count) // 8
    call = make_call("scatter", F64, "forward", ([0.1, 0.2], indices, value), {})
    standard = Standard(ORACLES["scatter"].budget(call.check, "out", frozenset(), "cpu"))
    (found,) = ORACLES["scatter"].expected(ExactTier(192), call, standard)
    for cell, first in enumerate([0.1, 0.2]):
        assert found.value[cell].estimate() == sum(map(Fraction, [first, *value[indices == cell]]))


def test_millions_of_updates_are_judged():
    shaped = Settings(inputs=("typical",), shapes=((1000,), (2_000_000,)))
    assert verdict(Engine("cpu"), "f32", "add", settings=shaped) == "pass"


@pytest.mark.parametrize("dim", [0, 2, -1, -3])
def test_the_inputs_vary(dim):
    check = Check("scatter", F32, "forward", {"dim": dim, "update": "add"})
    indices = [call.inputs[1] for call in generated_calls(check, Settings(), Block("typical", 0))]
    lines = [np.moveaxis(x, dim, -1).reshape(-1, x.shape[dim])[0] for x in indices if x.size]
    assert {x.dtype.name for x in indices} >= {"int8", "uint8", "int32", "int64"}
    assert any(not x.size for x in indices) and any(not x.flags.c_contiguous for x in indices)
    assert any(len(set(line)) == 1 for line in lines) and any(len(set(line)) == len(line) for line in lines)
    assert max(np.bincount(line).max() for line in lines) > 10_000


@pytest.mark.parametrize("shapes", [((3,), (4, 4)), ((3, 3), (4, 4)), ((0,), (4,)), ((3,), (4,), (5,))])
def test_shapes_that_do_not_fit_are_refused(shapes):
    with pytest.raises(InputError, match="shape"):
        verdict(Engine("cpu"), "f32", "add", settings=Settings(shapes=shapes))
