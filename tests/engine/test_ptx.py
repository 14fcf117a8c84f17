"""Every CUDA kernel compiles and links without a GPU, and holds the instructions that it should."""

import re

import numpy as np
import pytest
from lastbit.checks.adapters.programs import _Recorder, programs_of
from lastbit.checks.job import Block
from lastbit.checks.plan import generated_calls, plan
from lastbit.checks.settings import Settings
from lastbit.cli.main import main
from lastbit.engine.ops import OPS
from lastbit.oracles.judge import fast
from lastbit.oracles.ops import ORACLES

pytest.importorskip("numba_cuda", reason="the cuda extra is not installed")

from lastbit.core.targets.ptx import cubin, ptx

HOPPER = (9, 0)


def programs(check):
    return programs_of(next(generated_calls(check, Settings(samples=4096), Block("typical", 0))))


def instructions(text):
    return set(re.findall(r"(?m)^\s+(?:@!?%p\d+ )?([a-z]+(?:\.\w+)+)\s", text))


def of(op, dtype, mode="forward"):
    return instructions("\n".join(ptx(p, HOPPER) for p in programs(plan([op], [dtype], [mode])[0])))


def assert_sound(op, found):
    for program in set(found):
        assert cubin(program, HOPPER).startswith(b"\x7fELF")
        used = instructions(ptx(program, HOPPER))
        # Without a rounding mode, ptxas may fuse a product and a sum.
        assert not {x for x in used if re.fullmatch(r"(add|sub|mul|mad)\.f(32|64)", x)}, program.name
        if op != "div_approx":
            assert not {x for x in used if re.search("approx|ftz|full", x)}, program.name


@pytest.mark.parametrize("op", OPS.names)
def test_every_kernel_links_and_rounds_as_written(op):
    found = [program for check in plan([op]) for program in programs(check)]
    assert found
    assert_sound(op, found)


@pytest.mark.parametrize("dtype", ["e2m1", "e8m0", "e5m2fnuz"])
def test_so_do_casts_of_the_formats_that_lack_something(dtype):
    (check,) = plan(["cast"], [dtype], ["forward"], {"to": dtype})
    assert_sound("cast", programs(check))


def test_so_does_the_fast_tier():
    (check,), on = plan(["tanh"], ["f32"], ["vjp"]), _Recorder()
    kernel = fast._kernel(ORACLES["tanh"], "vjp", 0, (check.fmt,) * 3, False, False)
    x = on.empty((4,), check.fmt.dtype)
    on.map(kernel, [x] * 3, [x], np.ones(2))
    assert on.programs
    assert_sound("tanh", on.programs)


@pytest.mark.parametrize("dtype", ["bf16", "f64"])
def test_so_do_those_for_other_layouts(dtype):
    made = (
        generated_calls(check, Settings(samples=64), Block("typical", 0)) for check in plan(["div"], [dtype])
    )
    found = [program for block in made for call in block for program in programs_of(call)]
    assert {"strided", "summed"} <= {word for program in found for word in program.name.split()}
    assert_sound("div", found)


def test_so_do_those_of_a_sparse_scatter(monkeypatch):
    monkeypatch.setattr("lastbit.engine.indexing.cuda.CudaIndexer.sparse", True)
    found = programs(plan(["scatter"], ["f32"], ["forward"], {"update": "add"})[0])
    assert "put 4 bytes" in {program.name for program in found}
    assert_sound("scatter", found)


@pytest.mark.parametrize(("dtype", "width"), [("bf16", 32), ("f16", 32), ("f32", 32), ("f64", 64)])
def test_div_is_exact_and_div_approx_is_not(dtype, width):
    assert f"div.rn.f{width}" in of("div", dtype)
    approximate = of("div_approx", dtype)
    assert ("div.approx.f32" if width == 32 else "rcp.approx.ftz.f64") in approximate
    assert f"div.rn.f{width}" not in approximate


def test_no_fused_multiply_add_appears_unasked():
    assert not [x for x in of("mul", "f32", "jvp") | of("mul", "c64") if x.startswith("fma")]
    assert "fma.rn.f32" in of("fma", "f32")


@pytest.mark.parametrize("dtype", ["e4m3", "bf16", "f32", "f64", "c64", "c128"])
def test_loads_and_stores_are_16_bytes_wide(dtype):
    moves = {x for x in of("add", dtype) if x.startswith(("ld.global", "st.global"))}
    assert moves
    assert all(re.search(r"\.v4\.[a-z]32$|\.v2\.[a-z]64$", x) for x in moves), moves


def test_the_command_prints_it(capsys):
    assert main(["ptx", "div_approx", "--dtype", "f16", "--arch", "sm_80"]) == 0
    out = capsys.readouterr().out
    assert ".target sm_80" in out
    assert "div.approx.f32" in out
