import json
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from lastbit.engine.ir import ScatterOpIr, TensorIr


def results(cli, line):
    """The text of each element, by output."""
    done = cli(f"run --json - {line}")
    assert done.status == 0, done.err
    return {o["name"]: [e["got"]["text"] for e in o["elements"]] for o in json.loads(done.out)["outputs"]}


def test_it_shows_the_result_the_exact_value_and_the_error(cli):
    done = cli("run div 1 3 --dtype bf16 --bits")
    assert done.status == 0
    # 171/512 lies a third of 2^-9 above a third.
    assert ["out", "0.334", "0.33333333", "0.33"] in [line.split() for line in done.out.splitlines()]
    assert "0x3eab" in done.out


@pytest.mark.parametrize(
    ("line", "out"),
    [
        ("div -1.5 -3", ["0.5"]),
        ("div --dtype f64 -1e-3 -inf", ["0"]),
        ("div -0 0x1p3", ["-0"]),
        ("div -- -1/4 -.5", ["0.5"]),
        ("DIV '[[1, 2], [3, 4]]' '[2, 4]'", ["0.5", "0.5", "1.5", "1"]),
        ("mul -1+2i -j", ["2+1j"]),
        ("add '{bits: 0x3f80}' 0x1p-8 --dtype bf16", ["1"]),
        ("add [] 1", []),
        ("cast 0x1.01000004p0 --dtype f64 --param to=bf16", ["1.01"]),
        ("div_approx 8 '{quaternion: [1, 2, 4, 8]}'", ["8", "4", "2", "1"]),
        ("scatter '[0, 0]' '[1, 1]' '[2, -3]' --param update=add --dtype i8", ["0", "-1"]),
    ],
)
def test_literals(cli, line, out):
    assert results(cli, line) == {"out": out}


def test_derivatives(cli):
    expected = {"out": ["3"], "jvp": ["5"], "vjp.a": ["-2.5"], "vjp.b": ["7.5"]}
    assert results(cli, "div 6 2 --jvp 1 --jvp -3 --vjp -5") == expected


def test_files_set_the_dtype_and_take_the_result(cli):
    np.save("a.npy", np.array([[1, 2], [3, 256]], ml_dtypes.bfloat16).T)
    assert cli("run add a.npy 1 --out sum.npy").status == 0
    assert np.load("sum.npy").view(ml_dtypes.bfloat16).tolist() == [[2, 4], [3, 256]]
    assert cli("run mul sum.npy 2 --vjp 1 --out all.npz").status == 0
    with np.load("all.npz") as file:
        assert (file.files, file["vjp_b"].view(ml_dtypes.bfloat16)) == (["out", "vjp_a", "vjp_b"], 264)


def test_a_wrong_element_past_the_limit_is_shown_and_fails(cli):
    Path("kernel.py").write_text("def add(a, b):\n    return a + b + (a == 99)\n")
    np.save("a.npy", np.arange(100, dtype=np.float32))
    done = cli("run add a.npy 1 --impl kernel.py:add --limit 2")
    assert done.status == 1
    assert ["101", "100"] in [line.split()[-3:-1] for line in done.out.splitlines()]
    assert "1 of 100 elements wrong" in done.out


def test_a_derivative_that_is_skipped_fails(cli):
    assert cli("run div 1 3 --vjp 1 --impl numpy").status == 1


@pytest.fixture
def ir(cli):
    tensor, value = TensorIr(0, (1, 2), "ReadWrite", "BF16"), TensorIr(2, (1, 3), "ReadOnly", "BF16")
    made = ScatterOpIr.create(tensor, 1, TensorIr(1, (1, 3), "ReadOnly", "U8"), value, "Mul", lambda: 3)
    Path("ir.json").write_text(made.to_json(wrapped=True))
    np.save("wide.npy", np.zeros((1, 3), np.int64))


def test_an_ir_gives_the_dtype_and_the_params(cli, ir):
    assert results(cli, "scatter --ir ir.json [[1,7]] [[1,1,0]] [[37,1,5]]") == {"out": ["5", "260"]}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("dvi 1 2", "did you mean 'div'"),
        ("div 1", "takes a, b"),
        ("div 1 2 --dtpye f32", "did you mean '--dtype'"),
        ("div 1,5 2", "input a: '1,5' is not a number; write a decimal point"),
        ("div [1,2] [1,2,3]", "do not broadcast"),
        ("div 1 2 --dtype i32", "div has no int32"),
        ("div 1 2 --jvp 1", "once for each of a, b"),
        ("div [1,2] 2 --vjp [1,2,3]", "grad: its shape is (3,), and must be (2,)"),
        ("div 1 2 --vjp 1 --out x.npy", "holds one array"),
        ("div 1 2 --out x.csv", "must end in"),
        ("div 1 absent.npy", "input b: absent.npy: there is no such file"),
        ("div wide.npy 2", "Name the dtype"),
        ("div '{values: 1, shape: [100000, 1]}' '{values: 1, shape: [100000]}'", "beyond the limit"),
        ("scatter [0] [1] [1]", "out of range"),
        ("scatter --ir ir.json [[1,2]] [[0]] [[1]]", "indices.shape"),
        ("scatter --ir ir.json [[1,2]] wide.npy [[1,2,3]]", "indices.dtype"),
        ("scatter --ir ir.json 1 1 1 --dtype f32", "tensor.dtype"),
        ("scatter --ir ir.json 1 1 1 --param update=add", "update: the IR has mul"),
        ("fma --ir ir.json 1 1 1", "describes scatter"),
    ],
)
def test_bad_input(cli, ir, line, cause):
    done = cli(f"run {line}")
    assert (done.status, done.out) == (2, "")
    assert cause in done.err


def test_the_worst_element_is_one_of_the_given_ones(cli):
    """Shrunk to fewer terms, this sum would have other figures."""
    Path("kernel.py").write_text("def total(x, **params):\n    return x.sum(-1) * x.dtype.type(1.5)\n")
    np.save("x.npy", np.float32([[0] * 8, [0] * 8, [1, 2, 3, 4, 5, 6, 7, 8]]))
    shown = cli("run sum x.npy --param axes=-1 --impl kernel.py:total --limit 1").out
    *named, error = next(line for line in shown.splitlines() if line.startswith("worst")).split()
    assert named == ["worst:", "out[2]", "54", "36"] and f"error up to {error} ulp" in shown


def test_a_worst_element_with_no_ulps_stands_beside_the_largest_error(cli):
    Path("kernel.py").write_text("def divide(a, b):\n    return a * (1 / b)\n")
    shown = cli("run div [1,0,5] [3,1e-45,3] --impl kernel.py:divide --limit 1").out
    # 5 / 3 lies a third of an ulp above one float32, and the kernel gives the next.
    assert re.search(r"worst: out\[1\] +nan .*\nmost ulps: out\[2\] .* 0.67\n", shown)
    assert "error up to 0.67 ulp" in shown


def test_against_a_reference_the_closing_figures_are_those_of_the_rows(cli):
    shown = cli("run layer_norm [[-0.19608398,-0.35896066,0.07757242,-0.6894975]] [1,1,1,1] [0,0,0,0]").out
    rows = [(float(a), int(b)) for a, b in re.findall(r"(?m)^out.* (\S+) +(\d+)%$", shown)]
    most, used = map(max, zip(*rows, strict=True))
    assert f"error up to {most:.2f} ulp, and {used}% of the allowance" in shown
    worst = float(re.search(r"its allowance, and is (\S+) ulp off", shown)[1])
    assert (worst, used) in rows and worst < most
