"""How fast `lastbit check` judges, against the script that one would otherwise write.

lastbit is timed as a whole command, start-up included, with a warm cache. Each script draws its inputs,
runs the same kernel, redoes the op in float64 or in mpmath, and measures ulps. A script is timed on
part of the work, at the best of several block sizes.

The second table is of long sums. There both sides get the same calls, those of the command, and their
processor time is taken on one thread. lastbit's time includes mpmath's on the worst elements.

The third is of whole commands at their default settings. "Cores" is processor time over wall time.

    python scripts/checking_speed.py
    python scripts/checking_speed.py "div float32 vjp" "check scatter"    # the rows that hold one of these
    python scripts/checking_speed.py "tanh float32" --rounds 1 --scale 0.3    # with other sample counts
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from itertools import product
from math import log2
from time import perf_counter, process_time
from typing import Any

import lastbit
import mpmath
import numpy as np
from lastbit.checks.adapters.engine import Engine
from lastbit.checks.adapters.load import wrap
from lastbit.checks.guard import run_guarded
from lastbit.checks.isolation.garbage import keep_freed_memory
from lastbit.checks.job import Job
from lastbit.checks.plan import blocks, calls, plan
from lastbit.checks.run import Talliers
from lastbit.checks.settings import Settings
from lastbit.core.call import MODES
from lastbit.core.threads import set_threads
from ml_dtypes import bfloat16, finfo
from threadpoolctl import threadpool_limits

BLOCKS = (2**13, 2**14, 2**20)
SECONDS = 0.4
rng = np.random.default_rng(0)

VALUES: dict[str, Callable[..., Any]] = {"add": np.add, "div": np.divide, "exp": np.exp, "tanh": np.tanh}
TERMS: dict[tuple[str, str], Callable[..., Any]] = {
    ("div", "jvp"): lambda a, b, ta, tb: [(ta / b, -a * tb / (b * b))],
    ("div", "vjp"): lambda a, b, g: [(g / b,), (-g * a / (b * b),)],
    ("tanh", "vjp"): lambda x, g: [(g / np.cosh(x) ** 2,)],
}


def draw(dtype: Any, count: int) -> Any:
    if np.dtype(dtype).kind == "c":
        return rng.standard_normal(2 * count).view(complex).astype(dtype)
    return rng.standard_normal(count, np.float64 if dtype is np.float64 else np.float32).astype(dtype)


def numpy_script(op: str, dtype: Any, mode: str, exhaustive: bool, block: int) -> int:
    arity, info, raw = 2 if op in ("add", "div") else 1, finfo(dtype), f"u{np.dtype(dtype).itemsize}"
    if exhaustive:
        counting = np.arange(block, dtype=raw) + rng.integers(0, np.iinfo(raw).max, dtype=raw)
        operands = [np.full(block, counting[7]).view(dtype), counting.view(dtype)][-arity:]
    else:
        operands = [draw(dtype, block) for _ in range(arity + {"forward": 0, "jvp": arity, "vjp": 1}[mode])]
    inputs, rest = operands[:arity], operands[arity:]
    wide = [x.astype(np.promote_types(x.dtype, np.float64)) for x in operands]
    if mode == "forward":
        got, terms = [lastbit.apply(op, *inputs)], [(VALUES[op](*wide),)]
    else:
        got = [lastbit.jvp(op, inputs, rest)] if mode == "jvp" else list(lastbit.vjp(op, inputs, rest[0]))
        terms = TERMS[op, mode](*wide)
    for output, (first, *more) in zip(got, terms, strict=True):
        size = np.maximum(sum(map(abs, more), abs(first)), float(info.tiny))
        np.fmax.reduce(
            abs(output.astype(first.dtype) - sum(more, first)) / np.spacing(size) * 2.0 ** (info.nmant - 52)
        )
    return block * len(got)


def mpmath_script(op: str, dtype: Any, mode: str, exhaustive: bool, block: int) -> int:
    inputs = [draw(dtype, 1000) for _ in range(2 if op == "div" else 1)]
    exactly = mpmath.fdiv if op == "div" else getattr(mpmath, op)
    with mpmath.workprec(200):
        for got, *values in zip(*(x.tolist() for x in (lastbit.apply(op, *inputs), *inputs)), strict=True):
            exact = exactly(*map(mpmath.mpmathify, values))
            float(mpmath.ldexp(abs(got - exact), 53 - mpmath.frexp(abs(exact))[1]))
    return 1000


ROWS = [
    # op, dtype, mode, samples (None for all inputs), script, the ratio aimed at
    ("add", bfloat16, "forward", None, numpy_script, 10),
    ("div", bfloat16, "forward", None, numpy_script, 10),
    ("exp", np.float32, "forward", None, numpy_script, 10),
    ("div", np.float32, "forward", 2**30, numpy_script, 5),
    ("div", np.float32, "vjp", 2**29, numpy_script, 5),
    ("div", np.float32, "jvp", 2**29, numpy_script, 5),
    ("div", bfloat16, "vjp", 2**29, numpy_script, 5),
    ("tanh", np.float32, "vjp", 2**28, numpy_script, 5),
    ("div", np.complex64, "forward", 2**27, numpy_script, 5),
    ("div", np.float64, "forward", 2**27, mpmath_script, 200),
    ("exp", np.float64, "forward", 2**27, mpmath_script, 200),
    ("div", np.complex128, "forward", 2**26, mpmath_script, 1000),
]


COMMANDS = ["", "scatter", "matmul", "div_approx", "--impl numpy"]


def command(*options: str) -> tuple[float, float, float]:
    """Of `lastbit check`: the elements a second, the seconds, and the cores that it kept busy."""
    words = [sys.executable, "-m", "lastbit", "check", *options, "--json", "-"]
    before, start = os.times(), perf_counter()
    done = subprocess.run(words, capture_output=True, text=True)
    seconds, after = perf_counter() - start, os.times()
    assert done.returncode in (0, 1 if "--impl" in options else 0), done.stderr
    count = sum(x["count"] + x["unspecified"] for x in json.loads(done.stdout)["results"])
    busy = after.children_user + after.children_system - before.children_user - before.children_system
    return count / seconds, seconds, busy / seconds


def script_rate(script: Callable[..., int], *row: Any) -> float:
    with np.errstate(all="ignore"):
        script(*row)
        count, start = 0, perf_counter()
        while perf_counter() - start < SECONDS:
            count += script(*row)
    return count / (perf_counter() - start)


def softmax_again(mode: str, x: Any, t: Any = None) -> list[Any]:
    y = np.exp(x - x.max(-1, keepdims=True))
    y /= y.sum(-1, keepdims=True)
    return [y if t is None else y * (t - (y * t).sum(-1, keepdims=True))]


def matmul_again(mode: str, a: Any, b: Any, *rest: Any) -> list[Any]:
    if mode == "vjp":
        return [rest[0] @ b.T, a.T @ rest[0]]
    return [rest[0] @ b + a @ rest[1] if rest else a @ b]


REALS = ("float32", "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2")
SUMS = [
    # op, dtype, mode, whose kernel
    *product(["softmax"], [*REALS, "float64"], MODES, ["engine"]),
    *product(["matmul"], [*REALS, "complex64"], MODES, ["engine"]),
    # In float64 the engine itself takes minutes on the wide inputs, which it sums term by term.
    *product(["matmul"], ["float32", "float64", "complex128"], ["forward"], ["numpy"]),
]
SHAPES = {"softmax": (6, 128256), "matmul": (1024, 1024)}
AGAIN = {"softmax": softmax_again, "matmul": matmul_again}


def timed(work: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    start = process_time()
    return work(*args), process_time() - start


def sums_script(again: Callable[..., Any], call: Any, outputs: Any) -> None:
    with np.errstate(all="ignore"):
        wide = [x.astype(complex if x.dtype.kind == "c" else float) for x in call.arrays]
        for got, exact in zip(outputs, again(call.mode, *wide), strict=True):
            np.fmax.reduce(abs(got.astype(exact.dtype) - exact) / np.spacing(abs(exact)), None)


def sums_seconds(job: Job, again: Callable[..., Any]) -> tuple[int, float, float, float]:
    """The elements; and the seconds of lastbit, of the script, and of the inputs and the kernel."""
    count, ours, theirs, start = 0, 0.0, 0.0, process_time()
    for block in blocks(job):
        talliers = Talliers(job, block.number)
        for call in calls(job, block):
            outputs = run_guarded(job, call)
            count += sum(x.size for x in outputs)
            ours += timed(talliers.add, call, outputs)[1]
            theirs += timed(sums_script, again, call, outputs)[1]
        tallies, seconds = timed(talliers.finish)
        assert not any(tally.failures or tally.unsettled for tally in tallies.values())
        ours += seconds
    return count, ours, theirs, process_time() - start - ours - theirs


def long_sums(wanted: Callable[[str], bool], rounds: int, scale: float) -> Iterator[list[str]]:
    for op, dtype, mode, impl in SUMS:
        if wanted(name := f"{op} {dtype} {mode}, {impl}"):
            shape, again = SHAPES[op], AGAIN[op]
            options = ["--dtype", dtype, "--mode", mode, "--impl", impl, "--shape", "x".join(map(str, shape))]
            kernel = Engine() if impl == "engine" else wrap(np.errstate(all="ignore")(lambda a, b: a @ b))
            job = Job(kernel, plan([op], [dtype], [mode])[0], Settings(shapes=(shape,)))
            set_threads(1)
            keep_freed_memory()
            with threadpool_limits(1):
                each = [sums_seconds(job, again) for _ in range(rounds)]
            count, ours, theirs, shared = map(min, zip(*each, strict=True))
            rates = [f"{count / ours / 1e6:.3g}", f"{count / theirs / 1e6:.3g}", f"{theirs / ours:.2f}"]
            yield [
                name,
                *rates,
                f"{(theirs + shared) / (ours + shared):.2f}",
                f"{command(op, *options)[1]:.1f}",
            ]


def elementwise(wanted: Callable[[str], bool], rounds: int, scale: float) -> Iterator[list[str]]:
    for op, dtype, mode, samples, script, aim in ROWS:
        if wanted(name := f"{op} {np.dtype(dtype)} {mode}"):
            options = ["--exhaustive"]
            if samples:
                options = ["--inputs", "typical", "--samples", str(samples := round(samples * scale))]
            ours, theirs = [], []
            for _ in range(rounds):
                ours.append(command(op, "--dtype", np.dtype(dtype).name, "--mode", mode, *options))
                theirs += [script_rate(script, op, dtype, mode, not samples, block) for block in BLOCKS]
            (rate, seconds, cores), other = max(ours), max(theirs)
            yield [
                name,
                f"2^{log2(samples):.3g}" if samples else "all 2^32",
                *(f"{seconds:.1f}", f"{cores:.2f}", f"{rate / 1e6:,.0f}"),
                "NumPy" if script is numpy_script else "mpmath",
                *(f"{other / 1e6:.3g}", f"{rate / other:.1f}", str(aim)),
            ]


def commands(wanted: Callable[[str], bool], rounds: int, scale: float) -> Iterator[list[str]]:
    for options in COMMANDS:
        if wanted(name := f"check {options or 'all ops'}"):
            _, seconds, cores = max(command(*options.split()) for _ in range(rounds))
            yield [name, f"{seconds:.1f}", f"{cores:.2f}"]


TABLES = {
    elementwise: "check | inputs | seconds | cores | M/s | script | its M/s | ratio | aim",
    long_sums: "check | judging, M/s | the script's | ratio | with inputs and kernel | the command, seconds",
    commands: "command | seconds | cores",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument(
        "--rounds", type=int, default=2, help="the best counts; the first may have to compile"
    )
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of samples")
    given = parser.parse_args()
    for table, columns in TABLES.items():
        rows = table(lambda name: any(word in name for word in given.words), given.rounds, given.scale)
        for count, row in enumerate(rows):
            if not count:
                print(f"\n| {columns} |\n" + "|---" * len(row) + "|")
            print(f"| {' | '.join(row)} |", flush=True)
