"""A large call is drawn in blocks and judged in parts. Here they are made small, so that small calls do."""

import gc
import sys
import tracemalloc
from fractions import Fraction
from importlib import import_module

import lastbit
import numpy as np
import pytest
from lastbit.checks.adapters.engine import Engine
from lastbit.checks.diagnosis.evidence import UnderTest
from lastbit.checks.job import Block, Job
from lastbit.checks.plan import generated_calls, plan
from lastbit.checks.settings import Settings
from lastbit.core.call import INPUT_CLASSES, MODES
from lastbit.core.errors import InputError
from lastbit.oracles.judge import marks
from lastbit.oracles.numbers.tiers import ExactTier
from lastbit.oracles.reductions.totals import totals

_SIZES = {
    "graph.parts": ("LONG", "PART"),
    "inputs.blocks": ("WHOLE", "BLOCK"),
    "reductions.products": ("_RUN", "_SHORTEST_RUN"),
}
_READERS = (
    *("checks.diagnosis.diagnose", "checks.like.diagnose", "oracles.bundled.definition"),
    *(f"oracles.ops.{op}" for op in ("sum", "softmax", "matmul", "scatter")),
)
WATCHED = """
import tracemalloc
import numpy as np

tracemalloc.start()

def root(x):
    y = np.sqrt(x)
    assert tracemalloc.get_traced_memory()[1] < 2.5 * 4 * 1001**2
    return y
"""


@pytest.fixture
def in_pieces_of(monkeypatch):
    # A module that was first imported meanwhile would keep the small sizes for good.
    for name in _READERS:
        import_module(f"lastbit.{name}")

    def shrink(size):
        for home, names in _SIZES.items():
            own = dict(vars(sys.modules[f"lastbit.oracles.{home}"]))
            for module in [x for name, x in sys.modules.items() if name.startswith("lastbit.")]:
                for name in (name for name in names if vars(module).get(name) is own[name]):
                    monkeypatch.setattr(module, name, size)
        monkeypatch.setattr("lastbit.checks.like.diagnose._MOST_HELD", size)

    return shrink


def spoiled(got, rng):
    if got is None:
        return None
    factors = rng.choice([1, 1, 1, 1 + 2**-22, 1 + 2**-18, 2, np.inf], got.shape)
    with np.errstate(all="ignore"):
        return np.asarray(got * factors, got.dtype)


CALLS = [
    ("mul", {}, [(5, 6), (6,)]),
    ("mul", {}, [(3, 1, 4), (5, 1)]),
    ("sum", {"axes": [0, 2]}, [(3, 4, 5)]),
    ("sum", {"axes": None}, [(45,)]),
    ("softmax", {"axis": 0}, [(5, 7)]),
    ("matmul", {}, [(5, 19), (19, 4)]),
    ("matmul", {}, [(3, 4, 5), (5, 2)]),
    ("matmul", {}, [(2, 1, 3, 4), (3, 4, 2)]),
    ("matmul", {}, [(11,), (2, 11, 3)]),
    ("gather", {"dim": 0}, [(9,), (30,)]),
    ("gather", {"dim": -1}, [(6, 3), (4, 2)]),
    ("scatter", {"dim": 0, "update": "add"}, [(3, 6), (4, 4)]),
    *(("scatter", {"dim": 1, "update": update}, [(3, 7), (2, 12)]) for update in ("assign", "mul", "max")),
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("op", "params", "shapes"), CALLS)
def test_parts_get_the_marks_of_the_whole_call(op, params, shapes, mode, in_pieces_of):
    rng, (check,) = np.random.default_rng(0), plan([op], ["f32"], [mode], params)
    job = Job(Engine(), check, Settings(shapes=tuple(shapes), samples=1))
    tested = UnderTest(job, next(iter(job.outputs)))
    calls = [next(generated_calls(check, job.settings, Block(name, 0))) for name in INPUT_CLASSES]
    ran = [(call, tuple(spoiled(y, rng) for y in job.impl(call))) for call in calls]
    whole = [tested.mark(*one) for one in ran]
    in_pieces_of(8)
    for one, before in zip(ran, whole, strict=True):
        for old, new in zip(before.codes, tested.mark(*one).codes, strict=True):
            assert old is new is None or ((old ^ new) & marks.VERDICT == 0).all()


@pytest.mark.parametrize(("op", "params", "shapes"), CALLS)
def test_the_engine_passes_on_inputs_drawn_in_blocks(op, params, shapes, in_pieces_of):
    in_pieces_of(16)
    options = {**params, "shape": shapes, "samples": 1, "inputs": ["typical", "hard"]}
    results = lastbit.check(op, dtype="f32", mode="vjp" if op == "matmul" else "jvp", **options)
    assert [x.verdict for x in results] == ["pass"]


def test_a_long_sum_in_limbs_is_the_sum_of_fractions():
    rng = np.random.default_rng(0)
    a, b = np.ldexp(rng.standard_normal((2, 50)), rng.integers(-1074, 1000, (2, 50)))
    terms = [Fraction(x) * Fraction(y) * 1400 for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    total, size = totals(ExactTier(64), np.tile(a, 1400)[None], np.tile(b, 1400)[None])
    assert (total[0].estimate(), size[0].estimate()) == (sum(terms), sum(map(abs, terms)))


def test_a_fault_in_one_element_of_a_later_part_is_found_there(in_pieces_of):
    def kernel(x):
        y = x.astype(float).sum(-1).astype(x.dtype)
        y[37] += 1000
        return y

    in_pieces_of(64)
    options = {"axes": [-1], "shape": [(40, 9)], "samples": 1, "inputs": "typical"}
    (result,) = lastbit.check("sum", impl=kernel, dtype="f32", mode="forward", **options)
    assert (result.verdict, result.worst.origin[-1], result.failures) == ("fail", 37, result.count // 40)
    assert result.max_abs == pytest.approx(1000, abs=1)


def test_a_tail_is_named_from_excerpts(in_pieces_of):
    def kernel(a, b):
        y = a + b
        y[2048:] = 0
        return y

    in_pieces_of(512)
    (result,) = lastbit.check("add", impl=kernel, dtype="f32", mode="forward", shape=[(2055,)], samples=1)
    assert "vector-tail" in result.causes


@pytest.mark.parametrize(("op", "shapes"), [("softmax", [(2**23 + 1,)]), ("mul", [(4096, 4096), (1,)])])
def test_a_row_that_no_part_can_divide_is_refused(op, shapes):
    with pytest.raises(InputError, match=r"limit is 2\^23"):
        lastbit.check(op, dtype="f32", mode="vjp", shape=shapes)


def test_vast_sizes_of_a_bundled_reference_are_refused():
    with pytest.raises(InputError, match=r"limit is 2\^28"):
        lastbit.check("rms_norm", sizes={"cols": 10**10})


def peak_of(work, side=512):
    """In bytes, once everything is compiled."""
    work(96)
    gc.disable()  # the commands collect seldom, so no cycle may hold an array
    tracemalloc.start()
    try:
        return work(side), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize(
    ("op", "params", "each", "kernel"),
    [
        ("sum", {"axes": [-1]}, 4, None),
        ("gather", {"dim": 0}, 16, None),
        ("softmax", {"axis": -1}, 8, np.abs),
    ],
)
def test_memory_follows_the_arrays(op, params, each, kernel, in_pieces_of):
    def work(side):
        options = {**params, "shape": [(side, side)], "samples": 1, "inputs": "wide"}
        impl = {"impl": lambda x: kernel(x)} if kernel else {}
        return lastbit.check(op, dtype="f32", mode="forward", **impl, **options)[0]

    in_pieces_of(2**12)
    result, peak = peak_of(work)
    assert result.verdict == ("fail" if kernel else "pass")
    assert peak < 4 * each * 512**2 + 2**22  # Python's own tables may grow meanwhile


def test_a_kernels_process_holds_two_arrays_at_most(tmp_path):
    (file := tmp_path / "k.py").write_text(WATCHED)
    options = {"shape": [(1001, 1001)], "samples": 1, "inputs": ["typical", "wide"]}
    (result,) = lastbit.check("sqrt", f"{file}:root", dtype="f32", mode="forward", **options)
    assert (result.verdict, result.message) == ("pass", None)


def norm(x, weight, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight


def test_memory_follows_the_arrays_of_a_reference_and_its_diagnosis(in_pieces_of):
    def kernel(x, weight):
        y = x / np.sqrt(np.vecdot(x, x)[:, None] / x.shape[-1] + 1e-5)
        return np.multiply(y, weight, out=y)

    def work(side):
        def example(rows=side, cols=side):
            random = np.random.default_rng(0)
            return tuple(random.standard_normal(shape, np.float32) for shape in ((rows, cols), cols))

        return lastbit.check(impl=kernel, like=norm, args=example, inputs="hard")[0]

    in_pieces_of(2**15)
    result, peak = peak_of(work, 1536)
    assert (result.verdict, result.causes) == ("fail", ["wrong-constant"])
    assert peak < 5 * 8 * 1536**2


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_the_absolute_error_of_a_long_product_is_measured(dtype):
    def kernel(a, b):
        y = a @ b
        y[37, 5] += 1000
        return y

    options = {"shape": [(192, 192)], "samples": 1, "inputs": "typical"}
    (result,) = lastbit.check("matmul", impl=kernel, dtype=dtype, mode="forward", **options)
    assert (result.verdict, result.max_abs) == ("fail", pytest.approx(1000, abs=0.1))
