import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lastbit.checks.adapters.spec import Spec
from lastbit.checks.bench import contender, yardsticks
from lastbit.checks.bench.rows import recipe_of, rows_of, survey_rows, traffic
from lastbit.checks.bench.verify import Referee
from lastbit.checks.bench.yardsticks import blas_format
from lastbit.core import formats
from lastbit.core.errors import InputError
from lastbit.core.ops import SIGNATURES


def rows(op, mode="forward", layout="all", size=4096, outputs=("new",), **params):
    return rows_of([op], ["f32"], [mode], params, [size], (layout,), outputs)


@pytest.mark.parametrize(
    ("op", "mode", "layout", "words"),
    [
        ("div", "forward", "contiguous", 3 * 4096),
        ("div", "forward", "broadcast", 2 * 4096 + 64),
        ("div", "jvp", "contiguous", 5 * 4096),
        ("div", "vjp", "scalar", 3 * 4096 + 2),
        ("add", "jvp", "contiguous", 3 * 4096),  # it reads no primal
        ("add", "vjp", "contiguous", 0),  # it passes through
        ("add", "vjp", "broadcast", 4096 + 64),
        ("scatter", "forward", "1d-few", 3 * 4096 + 2 * 1024),
    ],
)
def test_only_bytes_that_must_move_are_counted(op, mode, layout, words):
    (row,) = rows(op, mode, layout)
    assert traffic(row) == 4 * words


def test_each_op_has_its_own_layouts():
    assert [row.layout for row in rows("exp")] == ["contiguous", "transposed"]
    assert [row.check.params["dim"] for row in rows("scatter")] == [0, 0, 1, 1, 0, 0]
    assert {row.check.params["update"] for row in rows("scatter", update="max")} == {"max"}
    assert [row.into for row in rows("div", "jvp", "scalar", outputs=("new", "out"))] == [False]
    with pytest.raises(InputError, match="--layout decides sum's axes"):
        rows("sum", axes="0")


@given(st.sampled_from(["div", "scatter", "gather", "sum", "softmax", "matmul"]), st.integers(1, 3000))
def test_every_size_gives_arrays_that_fit_together(op, size):
    for row in rows(op, "vjp", size=size):
        recipe = recipe_of(row.check, row.work)
        call = recipe.build()
        assert [x.shape for x in call.inputs] == [x.shape for x in row.work.operands]
        assert call.grad.shape == recipe.out_shape
        if op in ("scatter", "gather"):
            assert call.inputs[1].max() < call.inputs[0].shape[call.params["dim"]]


@pytest.mark.parametrize("op", ["div", "log", "scatter", "sum", "matmul"])
def test_the_referee_passes_numpy_and_sees_a_wrong_last_element(op, monkeypatch):
    monkeypatch.setattr(contender, "confine", lambda: None)
    numpy, referee = contender.Contender(Spec("numpy")), Referee()
    for row in rows(op, size=10_000):
        recipe = recipe_of(row.check, row.work)
        judge, samples = referee.expect(recipe), numpy.prepare(recipe, False).samples
        assert judge(samples) is None
        samples[0].values[-1] += abs(samples[0].values).max() / 10
        assert "out has" in judge(samples)
        samples[0].values = samples[0].values.astype(np.float64)
        assert "is not float32" in judge(samples)


def test_a_survey_has_every_op_in_each_of_its_dtypes_and_modes():
    found = {(x.check.op, x.check.fmt.name, x.check.mode) for x in survey_rows([], [], [], {}, [], (), [])}
    dtypes, modes = ("bfloat16", "float32", "float64"), ("forward", "vjp")
    assert found == {(op, dtype, mode) for op in SIGNATURES.names for dtype in dtypes for mode in modes}
    narrowed = survey_rows(["cast", "add"], ["float32"], ["forward"], {"to": "float16"}, [5], (), [])
    assert [(x.check.params, x.work.elements) for x in narrowed] == [({"to": "float16"}, 5), ({}, 5)]


def test_the_blas_product_is_the_one_that_makes_products_exact():
    found = [blas_format(formats.find(name)).name for name in ("bf16", "f16", "f32", "f64", "c64")]
    assert found == ["float32", "float32", "float64", "float64", "complex128"]


@pytest.mark.parametrize("shape", [(5, 5), (4, 5, 5)])
def test_each_way_of_the_blas_yardstick_does_all_of_the_products(shape, monkeypatch):
    monkeypatch.setattr(yardsticks, "confine", lambda: None)
    monkeypatch.setattr(yardsticks, "threads", lambda: 3)
    yardstick = yardsticks.Yardstick("cpu")
    yardstick.multiply([shape, shape], formats.F32, 2)
    results = [np.concatenate([y.ravel() for y in run()]) for run in yardstick.runs]
    assert [y.tolist() for y in results] == [[5] * 2 * np.prod(shape)] * 2
