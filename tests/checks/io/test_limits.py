"""Integers that a float64 does not hold, and arrays of many axes."""

import json
from pathlib import Path

import lastbit
import numpy as np
import pytest
from lastbit.cli.main import main
from lastbit.core.errors import InputError

ODD = 2**63 + 1
# Just above the midpoint of two float32s. In float64 it is the midpoint, which then rounds down.
ABOVE_A_TIE, ROUNDED = 2**60 + 2**36 + 1, 2**60 + 2**37


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def result_of(line):
    assert main([*line.split(), "--out", "out.npy"]) == 0
    return np.load("out.npy").tolist()


def test_an_integer_is_read_exactly():
    np.save("odd.npy", np.uint64([ODD]))
    np.save("above.npy", np.int64([ABOVE_A_TIE]))
    for value in (f"[{ODD}]", "odd.npy"):
        assert result_of(f"run scatter [0] [0] {value} --dtype u64") == [ODD]
    for value in (f"[{ABOVE_A_TIE}]", "above.npy"):
        assert result_of(f"run add {value} 0 --dtype f32") == [ROUNDED]


@pytest.mark.parametrize("slip", [0, 1])
def test_a_case_expects_an_integer_exactly(slip):
    scatter = {"op": "scatter", "dtype": "u64", "inputs": {"tensor": [0], "indices": [0], "value": [ODD]}}
    add = {"op": "add", "dtype": "f32", "inputs": {"a": [ABOVE_A_TIE, 0.5], "b": 0}}
    for case, out in ((scatter, [ODD - slip]), (add, [2**60 if slip else ROUNDED, 0.5])):
        Path("c.yaml").write_text(json.dumps(case | {"expect": {"out": out}}))
        assert main(["validate", "c.yaml"]) == slip


def test_a_kernel_that_takes_integers_through_floats_fails():
    def gather(through):
        return lambda tensor, indices, dim: np.take_along_axis(through(tensor), indices, dim)

    options = {"dtype": "u64", "inputs": "wide", "samples": 50, "dim": 0, "shape": [(9,), (9,)]}
    for through, verdict in ((np.copy, "pass"), (lambda x: (x * 1.0).astype(x.dtype), "fail")):
        with np.errstate(invalid="ignore"):
            assert {x.verdict for x in lastbit.check("gather", gather(through), **options)} == {verdict}


@pytest.mark.parametrize("grad", [ABOVE_A_TIE, [ABOVE_A_TIE]])
def test_a_gradient_is_rounded_once(grad):
    seen = []

    def backward(primals, grad, out):
        seen.append(grad.item())
        return (-grad,)

    args = (np.float32([1]),)
    lastbit.assert_like(lambda x: -x, lambda x: -x, args, vjp=backward, grad=grad, inputs="given")
    assert seen[0] == ROUNDED


@pytest.mark.parametrize("rank", [33, 64, 65])
def test_too_many_axes_are_refused(rank, capsys):
    shape, nested = "x".join("1" * rank), f"{'[' * rank}1{']' * rank}"
    Path("c.yaml").write_text(f"{{op: sum, dtype: f32, generate: {{shapes: [{[1] * rank}]}}}}")
    np.save("x.npy", x := np.ones([1] * min(rank, 64), "f"))
    lines = [f"check add --shape {shape}", f"export add --shape {shape} --out x.bin", "validate c.yaml"]
    for line in (*lines, f"run sum {nested}", "run sum x.npy"):
        assert main(line.split()) == 2 and "at most 32 axes" in capsys.readouterr().err
    with pytest.raises(InputError, match="at most 32 axes"):
        lastbit.check("matmul", shape=[1] * rank)
    with pytest.raises(InputError, match="argument x may have at most 32 axes"):
        lastbit.assert_close(-x, lambda x: -x, (x,))


def test_32_axes_work_or_are_refused_for_those_that_an_op_adds():
    options = {"dtype": "f32", "inputs": "typical", "samples": 1, "shape": (1,) * 30 + (2, 2)}
    assert {x.verdict for x in lastbit.check("matmul", np.matmul, mode="forward", **options)} == {"pass"}
    with pytest.raises(InputError, match="the output of div_approx may have at most 32 axes"):
        lastbit.check("div_approx", **options, mode="forward")
