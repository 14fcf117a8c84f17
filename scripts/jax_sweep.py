"""Each JAX snippet, eager and jitted, against itself as the reference. It lists what does not pass."""

import argparse
import sys
from collections import Counter
from itertools import product
from pathlib import Path

import jax
import jax.numpy as jnp
import lastbit

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/support"))

from jax_snippets import SNIPPETS, prepared

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("only", nargs="*", type=int, help="the numbers of some snippets")
parser.add_argument("--inputs", default="given,typical,hard")
parser.add_argument("--dtype", default="float32,bfloat16")
options, counts = parser.parse_args(), Counter()
for k, dtype in product(options.only or range(len(SNIPPETS)), options.dtype.split(",")):
    reference, args = prepared(SNIPPETS[k], jnp.dtype(dtype))
    floats = [name for name, x in zip(reference.__code__.co_varnames, args, strict=False) if x.dtype == dtype]
    for how, kernel in (("eager", reference), ("jitted", jax.jit(reference))):
        results = lastbit.check(impl=kernel, like=reference, args=args, wrt=floats, inputs=options.inputs)
        others = [r for r in results if r.verdict != "pass"]
        counts[dtype, how, min((r.verdict for r in others), default="pass")] += 1
        if others:
            found = ", ".join(f"{r.output} {r.verdict} {r.max_share:.3g} {r.passes_with}" for r in others)
            print(f"{k} {dtype} {how}: {SNIPPETS[k][:70]}\n    {found}", flush=True)
for key, count in sorted(counts.items()):
    print(*key, count)
