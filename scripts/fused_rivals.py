"""How fixed tolerances judge the fused twins: one run on each example, against the reference in its dtype."""

import argparse
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/support"))

from fused import KERNELS
from fused.kernel import NUMPY, array, tensor

TORCH = {numpy: dtype for dtype, numpy in NUMPY.items()}
NAMED = {kernel.name: kernel for kernel in KERNELS}


def as_tensor(x):
    if torch.is_tensor(x):
        return x.detach()
    return tensor(x).to(TORCH[x.dtype]) if x.dtype in TORCH else torch.as_tensor(x)


def run(kernel, function, rule, seed):
    """Outputs, then gradients. Each run draws the same example afresh, as some kernels work in place."""
    args = kernel.example(seed)
    out = function(*args, **kernel.problem.kwargs or {})
    outputs = out if isinstance(out, tuple) else (out,)
    leaves = [x for x in args if getattr(x, "requires_grad", False)]
    gradients = ()
    if rule or leaves:
        moving = [y for y in outputs if rule or y.requires_grad]
        grads = [kernel.options.get("grad", torch.randn(y.shape).to(as_tensor(y).dtype)) for y in moving]
        gradients = rule(args, array(grads[0]), out) if rule else torch.autograd.grad(moving, leaves, grads)
    return [as_tensor(x) for x in (*outputs, *gradients)]


def allclose(got, want, dtype):
    tolerance = 1e-4 if dtype == torch.float32 else 1e-2
    return torch.allclose(got.double(), want.double(), rtol=tolerance, atol=tolerance)


def assert_close(got, want, dtype):
    try:
        torch.testing.assert_close(got, want)
    except AssertionError:
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--slow", action="store_true", help="include the kernels from torch.compile")
    parser.add_argument("--list", action="store_true", help="name the kernels that each rule gets wrong")
    options = parser.parse_args()
    kernels = [kernel for kernel in KERNELS if options.slow or not kernel.slow]
    wrong = {allclose: [], assert_close: []}
    for kernel in kernels:
        got = run(kernel, kernel.impl, kernel.options.get("vjp"), options.seed)
        # NumPy has no autograd, so the sound twin's rule stands in for the reference's gradients.
        rule = NAMED[kernel.twin or kernel.name].options.get("vjp")
        want = run(kernel, kernel.problem.reference, rule, options.seed)
        for rival, missed in wrong.items():
            passed = all(rival(*pair, kernel.dtype) for pair in zip(got, want, strict=True))
            if passed != (kernel.verdict == "pass"):
                missed.append(kernel)
    for rival, missed in wrong.items():
        counts = []
        for verdict, words in ("pass", "sound passed"), ("fail", "faults caught"):
            total, errors = (sum(k.verdict == verdict for k in group) for group in (kernels, missed))
            counts.append(f"{total - errors} of {total} {words}")
        print(f"{rival.__name__}: {', '.join(counts)}")
        for kernel in missed if options.list else ():
            print(f"  {'missed' if kernel.twin else 'false alarm'}: {kernel.name}")


if __name__ == "__main__":
    main()
