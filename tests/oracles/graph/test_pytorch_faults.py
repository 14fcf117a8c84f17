"""Where PyTorch fails against itself, mpmath confirms that its kernel is at fault."""

import lastbit
import mpmath
import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from pytorch_faults import FAULTS


def operands(fault):
    """And the output's gradient. bfloat16 holds all their values."""
    rng = np.random.default_rng(0)
    args = [torch.tensor(rng.normal(size=shape)).bfloat16() for shape in fault.shapes]
    return args, torch.tensor(rng.normal(size=fault.kernel(*args).shape)).bfloat16()


def run(fault, dtype):
    args, grad = operands(fault)
    args = [x.to(dtype).requires_grad_(k == fault.wrt) for k, x in enumerate(args)]
    out = fault.kernel(*args)
    if fault.wrt is not None:
        out.backward(grad.to(dtype))
    return args, grad, out, (out if fault.wrt is None else args[fault.wrt].grad).detach()


def exact(fault, place):
    args, grad = operands(fault)
    *args, grad = (np.frompyfunc(mpmath.mpf, 1, 1)(x.double().numpy()) for x in (*args, grad))
    if fault.wrt is None:
        return fault.formula(*args)[place]

    def loss(value):
        args[fault.wrt][place] = value
        return (fault.formula(*args) * grad).sum()

    return mpmath.diff(loss, args[fault.wrt][place])


def ulp(x):
    return 2.0 ** (np.frexp(x)[1] - 8)


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_kernel_is_less_exact_than_its_float32_form_rounded_once(fault):
    (args, grad, out, narrow), wide = run(fault, torch.bfloat16), run(fault, torch.float32)[-1]
    narrow, near, wide = (x.double().numpy() for x in (narrow, wide, wide.bfloat16()))
    place = np.unravel_index((abs(narrow - near) / ulp(near)).argmax(), near.shape)
    with mpmath.workprec(100):
        true = float(exact(fault, place))
    assert abs(wide[place] - true) < 0.51 * ulp(true)
    assert abs(narrow[place] - true) > ulp(true)
    with pytest.raises(AssertionError):
        lastbit.assert_close(out, fault.kernel, tuple(args), grad=None if fault.wrt is None else grad)
