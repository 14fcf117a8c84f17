"""Each library's mappings, against values worked out by hand or with the `math` module."""

import math
import subprocess
import sys
from functools import cache

import lastbit
import numpy as np
import pytest
from lastbit.checks.adapters.load import load, wrap
from lastbit.checks.adapters.spec import LIBRARIES, Spec
from lastbit.checks.implementation import Raised
from lastbit.core.call import Call, Check
from lastbit.core.errors import InputError
from lastbit.core.formats import BF16, C64, F32, F64
from lastbit.oracles.bundled import HOMES

TARGETS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@cache
def library(name, target="cpu"):
    pytest.importorskip(name)
    try:
        return load(Spec(name, target))
    except InputError as error:
        if target == "cpu":
            raise
        pytest.skip(str(error))


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


UNARY = {
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": sigmoid,
    "softplus": lambda x: math.log1p(math.exp(x)),
    "silu": lambda x: x * sigmoid(x),
    **{op: getattr(math, op) for op in ("sqrt", "exp", "log", "log1p", "sin", "cos", "tanh")},
}
TENSOR, INDICES, VALUE = [[1, 2, 3], [4, 5, 6]], np.array([[2, 2]], np.uint8), [[2, 8]]
FORWARD = [
    *((op, {}, [[0.75]], [f(0.75)]) for op, f in UNARY.items()),
    ("gelu", {"approximate": "none"}, [[2]], [1 + math.erf(2**0.5)]),
    ("gelu", {"approximate": "tanh"}, [[2]], [1 + math.tanh((2 / math.pi) ** 0.5 * (2 + 0.044715 * 8))]),
    *((op, {}, [[[6], [8]], [2, 4]], out) for op, out in [
        ("div", [[3, 1.5], [4, 2]]), ("add", [[8, 10], [10, 12]]),
        ("sub", [[4, 2], [6, 4]]), ("mul", [[12, 24], [16, 32]]),
    ]),
    ("div_approx", {"overload": "vector/scalar"}, [[[2, 4], [6, 8]], [2, 4]], [[1, 2], [1.5, 2]]),
    ("div_approx", {"overload": "scalar/matrix"}, [[8], [[1, 2], [4, 8]]], [[[8, 4], [2, 1]]]),
    ("div_approx", {"overload": "scalar/quaternion"}, [8, [1, 2, 4, 8]], [8, 4, 2, 1]),
    ("sum", {"axes": None}, [TENSOR], 21),
    ("sum", {"axes": [0]}, [TENSOR], [5, 7, 9]),
    ("sum", {"axes": []}, [TENSOR], TENSOR),
    ("softmax", {"axis": 0}, [[[0, 1], [0, 0]]], [[0.5, sigmoid(1)], [0.5, sigmoid(-1)]]),
    ("matmul", {}, [TENSOR, [[1], [0], [2]]], [[7], [16]]),
    ("gather", {"dim": 1}, [TENSOR, INDICES], [[3, 3]]),
    *(("scatter", {"dim": 1, "update": update}, [TENSOR, INDICES, VALUE], [[1, 2, last], [4, 5, 6]])
      for update, last in [("add", 13), ("mul", 48), ("min", 2), ("max", 8)]),
    ("scatter", {"dim": 0, "update": "assign"}, [TENSOR, np.array([[1, 0]]), VALUE], [[1, 8, 3], [2, 5, 6]]),
]  # fmt: skip


def arrays(items, fmt=F32):
    return tuple(x if isinstance(x, np.ndarray) else np.array(x, fmt.dtype) for x in items)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", LIBRARIES)
def test_each_op_is_mapped_to_the_right_function(name, target):
    impl, mapped = library(name, target), set()
    for op, params, inputs, expected in FORWARD:
        if not impl.lacks(Check(op, F32, "forward", params)):
            (got,) = impl(Call(op, F32, "forward", arrays(inputs), params))
            np.testing.assert_allclose(
                got, np.array(expected, "f"), 1e-6, err_msg=f"{op} {params}", strict=True
            )
            mapped.add(op)
    assert mapped >= impl.functions.keys() - {"cast", *HOMES}  # the references have their own tests


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("fmt", [BF16, F64])
@pytest.mark.parametrize("name", ["torch", "jax", "warp"])
def test_derivatives_hold_through_reversed_and_broadcast_views(name, fmt, target):
    impl = library(name, target)
    a, b = np.array([[8, 4], [2, 1]], fmt.dtype).T[::-1], np.broadcast_to(np.array(2, fmt.dtype), (2,))
    assert a.tolist() == [[4, 1], [8, 2]]
    grads = impl(Call("div", fmt, "vjp", (a, b), grads=(np.ones((2, 2), fmt.dtype),)))
    assert [(g.dtype, g.tolist()) for g in grads] == [(fmt.dtype, [[0.5] * 2] * 2), (fmt.dtype, [-3, -0.75])]
    if not impl.lacks(Check("div", fmt, "jvp", {})):
        (tangent,) = impl(Call("div", fmt, "jvp", (a, b), tangents=arrays([[[1, 1]] * 2, [1, 0]], fmt)))
        assert tangent.tolist() == [[-0.5, 0.5], [-1.5, 0.5]]


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_indices_get_no_gradient(name):
    call = Call("gather", F32, "vjp", arrays([TENSOR, INDICES]), {"dim": 1}, grads=(np.array([[1, 2]], "f"),))
    tensor, indices = library(name)(call)
    assert (tensor.tolist(), indices) == ([[0, 0, 3], [0, 0, 0]], None)


@pytest.mark.parametrize(("name", "expected"), [("torch", 1j), ("jax", -1j)])
def test_a_library_conjugates_just_if_it_declares_so(name, expected):
    impl = library(name)
    grads = impl(Call("div", C64, "vjp", arrays([1, 1j], C64), grads=(np.array(1, "F"),)))
    assert grads[0] == expected
    assert ("conjugate" in impl.conventions(Check("div", C64, "vjp"))) == (expected == 1j)


@pytest.mark.parametrize("name", ["numpy", "torch", "jax"])
def test_cast_gives_the_named_format(name):
    (got,) = library(name)(Call("cast", F64, "forward", (np.array([1 + 2.0**-9]),), {"to": "bfloat16"}))
    assert (got.dtype, got.tolist()) == (BF16.dtype, [1])


@pytest.mark.parametrize("target", TARGETS)
def test_a_tensor_keeps_its_strides_and_a_change_to_it_comes_back(target):
    library("torch", target)
    seen = []

    def in_place(a, b):
        seen.extend([a.stride(), b.stride(), a.device.type])
        return a.div_(b)

    a = np.full((4, 6), 8, BF16.dtype)[:, ::2].T
    b = np.broadcast_to(np.array(2, a.dtype), (4,))
    wrap(in_place, arrays="torch", target=target)(Call("div", BF16, "forward", (a, b)))
    assert seen == [(2, 6), (0,), target]
    assert (a == 4).all()


def test_hand_written_rules_get_what_the_manual_says():
    impl = wrap(
        lambda tensor, indices, dim: np.take_along_axis(tensor, indices, dim),
        jvp=lambda primals, tangents, dim: np.take_along_axis(tangents[0], primals[1], dim),
        vjp=lambda primals, grad, out: grad * out,
    )
    inputs = (np.array([5.0, 7.0]), np.array([1, 0]))
    assert impl(Call("gather", F64, "jvp", inputs, {"dim": 0}, (np.array([1.0, 2.0]), None)))[0].tolist() == [
        2,
        1,
    ]
    grad, none = impl(Call("gather", F64, "vjp", inputs, {"dim": 0}, grads=(np.array([1.0, 2.0]),)))
    assert (grad.tolist(), none) == ([7, 10], None)
    with pytest.raises(Raised, match="one gradient for each of the 2 inputs"):
        wrap(np.divide, vjp=lambda primals, grad, out: grad)(
            Call("div", F64, "vjp", inputs[:1] * 2, grads=(inputs[0],))
        )


def test_a_missing_rule_is_skipped_and_a_broken_one_is_not():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")

    class Broken(torch.autograd.Function):
        forward = staticmethod(lambda ctx, a, b: a / b)
        backward = staticmethod(lambda ctx, grad: 1 / 0)

    custom = jax.custom_vjp(lambda a, b: a / b)
    custom.defvjp(lambda a, b: (a / b, None), lambda _, grad: 1 / 0)
    for impl in (wrap(lambda a, b: Broken.apply(a, b), arrays="torch"), wrap(custom, arrays="jax")):
        assert "no jvp was supplied" in impl.lacks(Check("div", F32, "jvp", {}))
        assert impl.lacks(Check("div", F32, "vjp", {})) is None
        with pytest.raises(Raised, match="ZeroDivisionError"):
            impl(Call("div", F32, "vjp", arrays([1, 2]), grads=(np.array(1, "f"),)))


def test_without_the_libraries_the_rest_works_and_they_are_named_as_missing():
    script = """
import sys
sys.modules.update(torch=None, jax=None, warp=None)
from lastbit.checks.adapters.load import load
from lastbit.checks.adapters.spec import Spec
load(Spec("numpy"))
load(Spec("warp"))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.endswith("warp is not installed; `pip install warp-lang` adds it\n")


def test_a_kernel_that_switches_flushing_on_cannot_sway_the_judge(tmp_path):
    torch = pytest.importorskip("torch")
    source = "import torch\ndef div(a, b):\n    torch.set_flush_denormal(True)\n    return a / b"
    (tmp_path / "flushing.py").write_text(source)
    options = {"dtype": "f32", "mode": "forward", "inputs": "edges"}
    (apart,) = lastbit.check("div", f"{tmp_path}/flushing.py:div", **options)
    assert (apart.verdict, apart.causes) == ("fail", ["flushed-subnormals"])
    exec(source, names := {})
    try:
        (here,) = lastbit.check("div", names["div"], **options)
    finally:
        torch.set_flush_denormal(False)
    assert here.verdict == "error"
    assert "reads subnormals as zero" in here.message


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["torch", "jax", "warp"])
def test_on_a_gpu_addition_passes_in_every_layout(name):
    library(name, "cuda")
    results = lastbit.check("add", name, dtype="bf16,f32", mode="forward", inputs="typical", target="cuda")
    assert [result.verdict for result in results] == ["pass", "pass"]


def test_pytorch_saturates_and_multiplies_in_float8():
    library("torch")
    lastbit.assert_accurate("cast", "torch", dtype="f32", to="e4m3")
    results = lastbit.check("mul", "torch", dtype="e4m3", mode="forward,jvp")
    assert [result.verdict for result in results] == ["pass", "skipped"]
    (batched,) = lastbit.check("matmul", "torch", dtype="e5m2", mode="forward", shape=(2, 3, 3))
    assert batched.verdict == "inconclusive"


@pytest.mark.parametrize("mode", ["forward", "vjp"])
def test_a_function_on_jax_arrays_inherits_what_its_indexing_does(mode):
    library("jax")
    from lastbit.checks.adapters.numpy import places

    def verdict(kernel, **more):
        few = {"dtype": "f32", "mode": mode, "inputs": "hard", "samples": 50, "dim": 0}
        return lastbit.check("gather", kernel, arrays="jax", **few, **more)[0].verdict

    def reading(how):
        return lambda tensor, indices: tensor.at[places(indices, 0)].get(mode=how)

    assert [verdict(kernel) for kernel in ("jax", reading(None), reading("fill"))] == ["pass"] * 3
    assert verdict(reading("clip"), allow="clip-indices") == "pass"
    assert verdict(lambda tensor, indices: reading(None)(tensor, abs(indices))) == "fail"
