"""Code for a CPU with few instructions loads, and gives the same bits."""

import ctypes
import operator
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from lastbit.core.compile import half, host
from lastbit.core.compile.compiler import native
from lastbit.core.compile.kernel import Kernel, Slot
from lastbit.core.compile.lanes import by_multiplier
from lastbit.core.compile.vector import inner_loop
from lastbit.core.targets.select import machine

SCRIPT = Path(__file__).parents[2] / "scripts" / "engine_bits.py"
HALVES = np.arange(2**16, dtype=np.uint16)


def mapped(formula, x, source, dtype):
    out = np.empty(x.shape, dtype)
    machine("cpu").map(Kernel("conversion", [Slot(source)], lambda x: [[formula(x[0])]]), [x], [out])
    return out


def assert_same(got, due):
    bits = f"u{due.itemsize}"
    assert np.array_equal(np.isnan(got), np.isnan(due)) and np.array_equal(np.signbit(got), np.signbit(due))
    assert np.array_equal(got.view(bits)[~np.isnan(due)], due.view(bits)[~np.isnan(due)])


@np.errstate(all="ignore")
def test_every_float16_is_widened_without_the_instruction():
    got = mapped(lambda x: half.widened(x.view("f16")), HALVES, "u16", np.float32)
    assert_same(got, HALVES.view(np.float16).astype(np.float32))


@np.errstate(all="ignore")
def test_float32_is_narrowed_without_the_instruction_at_every_tie_and_beside_it():
    steps = np.append(HALVES[:0x7C00].view(np.float16).astype(np.float32), np.float32(65536))
    marks = np.concatenate([steps, (steps[1:] + steps[:-1]) / 2, np.float32([np.inf])]).view(np.uint32)
    bits = np.concatenate([marks - 1, marks, marks + 1, np.random.default_rng(0).integers(2**31, size=10**5)])
    x = np.concatenate([bits, bits ^ 2**31]).astype(np.uint32).view(np.float32)
    assert_same(mapped(lambda x: half.narrowed(x).view("u16"), x, "f32", np.float16), x.astype(np.float16))


@pytest.mark.parametrize("step", [operator.add, operator.sub])
@pytest.mark.parametrize(("type", "dtype"), [("f32", np.float32), ("f64", np.float64)])
@np.errstate(all="ignore")
def test_a_sum_by_the_multiplier_has_the_bits_of_a_sum(step, type, dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny, info.eps / 2, 1, 1 / 3, info.max, np.inf], dtype)
    a, b = np.meshgrid(*[np.concatenate([sizes, -sizes])] * 2)
    kernel = Kernel("sum", [Slot(type)] * 2, lambda a, b: [[by_multiplier(step(a[0], b[0]))]])
    machine("cpu").map(kernel, [a, b], [got := np.empty_like(a)])
    assert_same(*(np.where(np.isnan(x), np.nan, x) for x in (got, step(a, b))))


@pytest.mark.parametrize("system", ["unknown-linux-gnu", "pc-windows-msvc", "apple-darwin"])
def test_no_system_is_asked_for_a_helper_that_converts_float16(system, monkeypatch):
    triple = f"{host.processor().triple.partition('-')[0]}-{system}"
    monkeypatch.setattr(host, "processor", lambda: host.Processor(triple, "generic", ""))
    kernel = Kernel("root", [Slot("u16")], lambda x: [[x[0].view("f16").to("f32").sqrt().to("f16").bits]])
    module = host.llvm().parse_assembly(str(inner_loop(kernel, 4, "loop")))
    text = host.target_machine(host.processor()).emit_assembly(module)
    assert "sqrt" in text and not any(name in text for name in ("hfsf2", "sfhf2", "h2f_ieee", "f2h_ieee"))


def test_the_oldest_cpu_gives_the_same_bits(capsys):
    """On x86-64 it lacks F16C, FMA, AVX and an instruction that rounds to an integer."""
    options = ["--ops", "div,exp,sum", "--dtypes", "f16,f64", "--modes", "forward"]
    runpy.run_path(str(SCRIPT))["main"](options)
    # This run compiles everything afresh, so it also shows that switching Numba off does not reach our code.
    oldest = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_DISABLE_JIT": "1"}
    lines = subprocess.check_output([sys.executable, SCRIPT, *options], env=oldest, text=True)
    assert lines == capsys.readouterr().out and len(lines.splitlines()) == 8 and "refused" not in lines


def test_a_warm_start_does_without_numba():
    program = "import sys, lastbit; print(lastbit.apply('div', 1, 4), 'numba' in sys.modules)"
    said = [subprocess.check_output([sys.executable, "-c", program], text=True) for _ in range(2)]
    assert said[1] == "0.25 False\n"


def steps_below(stop, step):
    return len(range(0, stop, step))  # a step of 0 raises, so the code calls into Numba's runtime


def test_code_that_needs_numbas_runtime_loads_from_the_cache_too():
    key = Path(__file__).read_text()
    assert ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(native("steps", key, lambda: steps_below, 2))(10, 3) == 4
    program = f"""
import ctypes
from lastbit.core.compile.compiler import native
print(ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(native("steps", {key!r}, None, 2))(11, 2))"""
    assert subprocess.check_output([sys.executable], input=program, text=True) == "6\n"
