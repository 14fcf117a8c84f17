"""Times the check against a reference beside one float64 run of PyTorch with its comparison.

python scripts/like_speed.py [PATTERN]
"""

import math
import re
import sys
import time
import tracemalloc

import lastbit
import torch
from torch.nn import functional

ROUNDS = 5
BF16 = torch.bfloat16


def wide(x):
    return x if x.dtype == torch.float64 else x.float()


def rms_norm(x, weight):
    h = wide(x)
    return weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def swiglu(gate, up):
    return functional.silu(gate) * up


def log_softmax(x):
    return torch.log_softmax(x, -1)


def attention(q, k, v):
    scores = wide(q) @ wide(k).mT / math.sqrt(q.shape[-1])
    causal = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
    return (scores.masked_fill(~causal, -math.inf).softmax(-1) @ wide(v)).to(q.dtype)


def fused_attention(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


ROWS = {
    "RMSNorm, 4096 x 4096": (rms_norm, [(4096, 4096), (4096,)]),
    "SwiGLU, 4096 x 4096": (swiglu, [(4096, 4096)] * 2),
    "log-softmax, 128 x 128,256": (log_softmax, [(128, 128256)]),
    "causal attention, 8 x 2048 x 64": (attention, [(1, 8, 2048, 64)] * 3),
    "the same, by PyTorch's fused kernel": (fused_attention, [(1, 8, 2048, 64)] * 3),
    "matmul, 2048 x 2048 x 2048": (torch.matmul, [(2048, 2048)] * 2),
    "matmul, 4096 x 4096 x 4096": (torch.matmul, [(4096, 4096)] * 2),
}


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def row(reference, shapes):
    args = [torch.randn(shape).to(BF16) for shape in shapes]
    got = reference(*args)

    def ours():
        lastbit.assert_close(got, reference, args)

    def theirs():
        torch.testing.assert_close(got.double(), reference(*(x.double() for x in args)), rtol=0.1, atol=0.1)

    ours(), theirs()
    mine, other = map(min, zip(*((seconds(ours), seconds(theirs)) for _ in range(ROUNDS)), strict=True))
    tracemalloc.start()
    ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{mine:.2f} s | {other:.2f} s | {other / mine:.2f} | {peak / 2**20:.0f} MiB"


def example(rows=512, cols=4096):
    return [torch.randn(shape).to(BF16).requires_grad_() for shape in ((rows, cols), (cols,))]


if __name__ == "__main__":
    pattern = "".join(sys.argv[1:])
    print("| reference | `assert_close` | float64 PyTorch | times as fast | memory |\n|---|---|---|---|---|")
    for name, (reference, shapes) in ROWS.items():
        if re.search(pattern, name):
            print(f"| {name} | {row(reference, shapes)} |", flush=True)
    if re.search(pattern, "assert_like"):
        times = [seconds(lambda: lastbit.assert_like(rms_norm, rms_norm, example)) for _ in range(3)]
        print(f"assert_like of RMSNorm at 512 x 4096, with gradients: {min(times):.1f} s")
