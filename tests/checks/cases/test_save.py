from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from lastbit.checks.adapters.engine import Engine
from lastbit.checks.adapters.load import wrap
from lastbit.checks.cases.load import load
from lastbit.checks.cases.run import run_case
from lastbit.checks.cases.save import literal_of, one_line, save_cases
from lastbit.checks.io.literals import parse_argument, read_array
from lastbit.checks.io.stored import store
from lastbit.checks.plan import plan
from lastbit.checks.settings import Settings
from lastbit.core.formats import BOOL, F32, FORMATS
from shortcuts import run_check

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(FORMATS), array_shapes(min_dims=0, min_side=0, max_side=3), st.booleans(), st.data())
def test_any_array_comes_back_bit_for_bit(fmt, shape, turned, data):
    size = int(np.prod(shape)) * fmt.bits // 8
    octets = st.sampled_from([0, 1] if fmt is BOOL else [0, 1, 0x7F, 0x80, 0xC1, 0xFF])
    raw = np.array(data.draw(st.lists(octets, min_size=size, max_size=size)), np.uint8)
    array = (raw >> fmt.padding).view(fmt.dtype).reshape(shape)
    stored = store(array.T[::-1] if turned and shape else array)
    assert store(read_array(parse_argument(one_line(literal_of(stored, F32))), F32, Path())) == stored


def blind_to_strides(a, b):
    return a / b.ravel("K").reshape(b.shape)


def changing(a, b):
    a[...] = 0
    return a / b


def short_sums(primals, grad, out):
    def back(x, terms):
        axes = tuple(i for i, n in enumerate((1,) * (grad.ndim - x.ndim) + x.shape) if n == 1)
        total = terms.ravel()[:8192].sum() if x.ndim == 0 else terms.sum(axes)
        return np.reshape(total, x.shape).astype(np.float32)

    a, b = primals
    return back(a, grad.astype(float) / b), back(b, -grad.astype(float) * a / b / b)


def last_wins(tensor, indices, value, dim, update):
    places, out = list(np.indices(indices.shape)), tensor.copy()
    places[dim] = indices
    out[tuple(places)] += value
    return out


FAULTS = {
    "reciprocal": ("div f32 forward", wrap(lambda a, b: a * (1 / b))),
    "lost NaN": ("div f32 forward", wrap(lambda a, b: np.where(np.isnan(a), np.float32(0), a / b))),
    "strides": ("div f32 forward", wrap(blind_to_strides)),
    "changed input": ("div f32 forward", wrap(changing)),
    "textbook": ("div c64 forward", wrap(lambda a, b: a * np.conj(b) / (b * np.conj(b)).real)),
    "jvp": ("div f32 jvp", wrap(np.divide, jvp=lambda x, t: (t[0] - t[1] * x[0]) / x[1])),
    "long sum": ("div f32 vjp", wrap(np.divide, vjp=short_sums)),
    "duplicates": ("scatter i32 forward", wrap(last_wins)),
}


def verdicts(impl, path):
    suite = load([path])
    assert suite.problems == []
    return {result.verdict for case in suite.cases for result in run_case(impl, case, Settings())}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_saved_failure_fails_again_and_passes_on_the_engine(tmp_path, fault):
    subject, impl = FAULTS[fault]
    op, dtype, mode = subject.split()
    few = Settings(samples=200)
    checks = plan([op], [dtype], [mode], {"update": "add"} if op == "scatter" else {})
    assert save_cases(tmp_path / "saved.yaml", [run_check(impl, check, few) for check in checks], few)
    assert verdicts(impl, tmp_path / "saved.yaml") == {"fail"}
    assert verdicts(Engine(), tmp_path / "saved.yaml") == {"pass"}


def test_a_saved_case_keeps_the_budget_that_it_broke(tmp_path):
    [check], strict = plan(["div"], ["f32"], ["forward"]), Settings(samples=200, max_ulp=0.4)
    save_cases(tmp_path / "saved.yaml", [run_check(Engine(), check, strict)], strict)
    assert verdicts(Engine(), tmp_path / "saved.yaml") == {"fail"}
