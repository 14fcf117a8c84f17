"""A failure says where it lives, how large it is, and which convention would pass it."""

import re

import lastbit
import numpy as np
import pytest
from twins import KERNELS


def result_of(name):
    return next(kernel for kernel in KERNELS if kernel.name == name).check(0)


@pytest.mark.parametrize(
    ("name", "where"),
    [
        ("add-has-no-scalar-tail", "only at lengths that are no multiple of 8"),
        ("mul-knows-two-axes", "only at rank 3 or more"),
        ("softmax-is-uniform-on-long-rows", "only with an axis of 513 or more"),
        ("to-bfloat16-without-nan-test", "only where x is NaN"),
        ("add-truncates", None),
    ],
)
def test_where_a_fault_lives(name, where):
    assert result_of(name).where == where


def test_a_band_of_inputs_and_its_absolute_error():
    def off_in_a_band(x):
        with np.errstate(all="ignore"):
            y = np.tanh(x.astype(float))
            return np.where((x > 2) & (x < 3), y + 0.25, y).astype(np.float32)

    (result,) = lastbit.check("tanh", off_in_a_band, dtype="f32", mode="forward")
    low, high = map(float, re.fullmatch(r"only where x is from (\S+) to (\S+)", result.where).groups())
    assert 2 <= low < 2.05 and 2.95 < high <= 3
    assert result.max_abs == pytest.approx(0.25, 1e-5)
    assert result.passes_with == []


@pytest.mark.parametrize(
    ("name", "convention"),
    [
        ("matmul-in-tf32", "tf32"),
        ("mul-saturates", "saturate"),
        ("sigmoid-rounds-every-step", "narrow-steps"),
    ],
)
def test_the_convention_that_passes_it(name, convention):
    assert result_of(name).passes_with == [convention]


def test_tf32_is_named():
    assert result_of("matmul-in-tf32-for-long-k").causes == ["tf32"]


def test_a_gradient_that_a_loser_keeps_is_blamed_on_no_convention():
    def maximum(tensor, indices, value):
        return np.maximum(tensor, value)

    def leaky(primals, grad, out):
        tensor, _, value = primals
        return grad * np.where(tensor > value, 1, 2.0**-23).astype(grad.dtype), None, grad * (value >= tensor)

    shapes = [(1, 64)] * 2  # one slot in each line, so the scatter is element-wise
    options = {"dtype": "f32", "mode": "vjp", "inputs": "typical", "update": "max", "dim": 0, "shape": shapes}
    (result,) = lastbit.check("scatter", maximum, vjp=leaky, **options)
    assert (result.verdict, result.causes) == ("fail", [])
