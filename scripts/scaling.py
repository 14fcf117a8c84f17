"""Runs each command at a usual size and at ten times it, and prints its processor time and its memory.

python scripts/scaling.py [PATTERN] [--elements N] [--dtype DTYPE] [--once]

Memory is the peak over all of the command's processes, less that of the same command on tiny arrays. It is
given as a multiple of one call's arrays. Memory that the processes share counts once. It needs Linux.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from math import isqrt, prod
from pathlib import Path

from lastbit.core import formats

KERNELS = """
import numpy as np

def spoiled(y):
    y[..., ::7] *= y.dtype.type(1.25)
    return y

def add(a, b): return a + b
def sum(x, axes): return x.sum(axes, np.float64).astype(x.dtype)
def matmul(a, b): return a @ b
def gather(tensor, indices, dim): return np.take_along_axis(tensor, indices, dim)

def softmax(x, axis):
    y = x - x.max(axis, keepdims=True)
    return np.divide(np.exp(y, out=y), y.sum(axis, keepdims=True), out=y)

def scatter(tensor, indices, value):
    np.add.at(y := tensor.copy(), (indices, np.arange(y.shape[1])), value)
    return y

def norm(x, w):
    return x * (1 / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)) * w

def fused(x, w):
    y = x / np.sqrt(np.vecdot(x, x)[:, None] / x.shape[-1] + 1e-6)
    return np.multiply(y, w, out=y)

def fused_vjp(primals, grad, out):
    (x, w), dw, dx = primals, 0, np.empty_like(grad)
    for k in range(0, len(x), 64):
        h, g = x[k : k + 64].astype(float), grad[k : k + 64].astype(float)
        h *= (r := 1 / np.sqrt((h * h).mean(-1, keepdims=True) + 1e-6))
        dx[k : k + 64], dw = r * (g * w - h * (g * w * h).mean(-1, keepdims=True)), dw + (g * h).sum(0)
    return dx, dw.astype(w.dtype)

def example(rows=SIDE, cols=SIDE):
    random = np.random.default_rng(0)
    return random.standard_normal((rows, cols), np.float32), random.standard_normal(cols, np.float32)

def squares(n=SIDE):
    return tuple(np.random.default_rng(0).standard_normal((2, n, n), np.float32))

def bad_add(a, b): return spoiled(add(a, b))
def bad_sum(x, axes): return spoiled(sum(x, axes))
def bad_matmul(a, b): return spoiled(a @ b)
def bad_softmax(x, axis): return spoiled(softmax(x, axis))
def bad_gather(tensor, indices, dim): return spoiled(gather(tensor, indices, dim))
def bad_scatter(tensor, indices, value): return spoiled(scatter(tensor, indices, value))
def bad_fused(x, w): return spoiled(fused(x, w))
"""
MODEL = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return x.softmax(-1)

def get_inputs():
    return [torch.randn(SIDE, SIDE)]
"""
# An op's options; and in each mode, how many floats and how many indices go with each element.
OPS = {
    "add": ("add --shape {square}", (3, 5, 5), 0),
    "broadcast": ("mul --shape {square} --shape {side}", (2, 3, 3), 0),
    "sum": ("sum --shape {square} --param axes=[-1]", (1, 2, 2), 0),
    "sum of all": ("sum --shape {flat} --param axes=[0]", (1, 2, 2), 0),
    "softmax": ("softmax --shape {square}", (2, 3, 3), 0),
    "softmax of one row": ("softmax --shape {flat}", (2, 3, 3), 0),
    "matmul": ("matmul --shape {side}x64 --shape 64x{side}", (1, 1, 1), 0),
    "square matmul": ("matmul --shape {square}", (3, 5, 5), 0),
    "scatter": ("scatter --shape {square} --param dim=0 --param update=add", (3, 5, 5), 1),
    "scatter along one line": ("scatter --shape {flat} --param dim=0 --param update=add", (3, 5, 5), 1),
    "gather": ("gather --shape {square} --param dim=0", (2, 3, 3), 1),
}
LIKE = "check --like kernels.py:norm --args kernels.py:example --impl kernels.py:"
CALL = "import lastbit, kernels as k; "


def rows(dtype):
    """Each one's arguments to Python, the bytes of its arrays for each element, and its exit status."""
    found, size = {}, formats.find(dtype).dtype.itemsize

    def command(text):
        return ["-m", "lastbit", *text.split()]

    for name, (options, floats, indices) in OPS.items():
        for mode, count in zip(("forward", "jvp", "vjp"), floats, strict=True):
            check, each = f"check {options} --dtype {dtype} --mode {mode}", size * count + 8 * indices
            found[f"{name}, {mode}"] = command(check), each, 0
            if mode == "forward" and f"def bad_{name}(" in KERNELS:
                check += " --allow unchecked-indices" * indices
                found[f"{name}, own kernel"] = command(f"{check} --impl kernels.py:{name}"), each, 0
                found[f"{name}, failing"] = command(f"{check} --impl kernels.py:bad_{name}"), each, 1
    close = "lastbit.assert_close(k.{}(*(args := k.{}())), k.{}, args)"
    return found | {
        "--like": (command(f"{LIKE}fused"), 8, 0),
        "--like, vjp": (command(f"{LIKE}fused --impl-vjp kernels.py:fused_vjp --mode vjp"), 12, 0),
        "--like, failing": (command(f"{LIKE}bad_fused"), 8, 1),
        "assert_like": (["-c", CALL + "lastbit.assert_like(k.fused, k.norm, k.example)"], 8, 0),
        "assert_like, failing": (["-c", CALL + "lastbit.assert_like(k.bad_fused, k.norm, k.example)"], 8, 1),
        "assert_close": (["-c", CALL + close.format("fused", "example", "norm")], 8, 0),
        "assert_close, failing": (["-c", CALL + close.format("bad_fused", "example", "norm")], 8, 1),
        "assert_close, square matmul": (["-c", CALL + close.format("matmul", "squares", "matmul")], 12, 0),
        "audit": (command("audit model.py"), 8, 0),
    }


def resident(pid):
    """In bytes: what a process and its descendants hold alone, and what they share."""
    own = shared = 0
    with suppress(OSError, KeyError):
        status = dict(re.findall(r"Rss(\w+):\s+(\d+)", Path(f"/proc/{pid}/status").read_text()))
        own, shared = 1024 * int(status["Anon"]), 1024 * (int(status["Shmem"]) + int(status["File"]))
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            theirs, common = resident(child)
            own, shared = own + theirs, max(shared, common)
    return own, shared


def run(arguments, side, status):
    """The processor's seconds, and the peak of memory."""
    sizes = {"side": side, "square": f"{side}x{side}", "flat": side * side}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        for name, text in (("kernels.py", KERNELS), ("model.py", MODEL)):
            Path(folder, name).write_text(text.replace("SIDE", str(side)))
        before, peak = os.times(), 0
        command = [sys.executable, *(x.format(**sizes) for x in arguments)]
        with subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
            while process.poll() is None:
                peak = max(peak, sum(resident(process.pid)))
                time.sleep(0.02)
        if process.returncode != status:
            log.seek(0)
            print(f"{' '.join(command)} exits {process.returncode}:\n{log.read()[-2000:]}", file=sys.stderr)
    return sum(os.times()[2:4]) - sum(before[2:4]), peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--elements", type=int, default=2 * 10**7, help="in an array of the larger size")
    parser.add_argument("--dtype", default="f32", help="of the built-in ops")
    parser.add_argument("--once", action="store_true", help="leave out the usual size")
    options = parser.parse_args()
    small, large = isqrt(options.elements // 10), isqrt(options.elements)
    print(
        "| command | arrays, MB | seconds at a tenth | seconds | memory over the arrays |\n"
        + "|---" * 5
        + "|"
    )
    for name, (arguments, each, status) in rows(options.dtype).items():
        if re.search(options.pattern, name):
            idle = run(arguments, 64, status)[1]
            usual = "" if options.once else f"{run(arguments, small, status)[0]:.1f}"
            (seconds, peak), size = run(arguments, large, status), prod([each, large, large])
            print(
                f"| {name} | {size / 1e6:.0f} | {usual} | {seconds:.1f} | {(peak - idle) / size:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
