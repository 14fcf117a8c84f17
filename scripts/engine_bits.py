"""Print a hash of the engine's results for each op, dtype and mode, to compare two machines with `diff`.

python scripts/engine_bits.py [--ops add,exp] [--dtypes f16,f64] [--modes forward]

Every NaN counts as the same, since IEEE 754 leaves its sign and payload to the processor.
"""

import argparse
import hashlib
import random
from itertools import product

import lastbit
import numpy as np
from lastbit.core import formats
from lastbit.core.ops import SIGNATURES, UPDATES

SHAPE = (96, 131)
SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-7, 65520.0]
VARIANTS = {
    "cast": [{"to": fmt.name} for fmt in (*formats.REALS, *formats.STORAGE)],
    "gelu": [{}, {"approximate": "tanh"}],
    "scatter": [{"update": update} for update in UPDATES],
    "softmax": [{"axis": 0}, {"axis": 1}],
    "sum": [{"axes": 0}, {"axes": 1}],
}


def raw(source, dtype):
    return np.frombuffer(source.randbytes(np.prod(SHAPE) * dtype.itemsize), dtype).reshape(SHAPE)


def numbers(source, fmt):
    """Ordinary numbers, with any bits at all in one corner and special values in another."""
    x = (raw(source, np.dtype("i8")) * 2.0**-60).astype(fmt.part.dtype)
    x[:48, :64] = raw(source, fmt.part.dtype)[:48, :64]
    x[-4:, -64:] = np.reshape(source.choices(SPECIAL, k=256), (4, 64))
    if fmt.kind == "complex":
        return np.stack([x, numbers(source, fmt.part)], -1).view(fmt.dtype)[..., 0]
    return x


def shaped_like(x, source):
    """From the middle rows on, so that a small array holds ordinary numbers."""
    return np.resize(np.roll(numbers(source, formats.of(x.dtype)), -48, 0), x.shape)


def digest(arrays):
    found = hashlib.sha256()
    for x in map(np.array, arrays):
        if x.size:
            parts = x.reshape(-1).view(formats.of(x.dtype).part.dtype)
            nan = np.isnan(parts)
            found.update(nan.tobytes() + parts[~nan].tobytes())
    return found.hexdigest()[:16]


def results(name, fmt, params, mode):
    source = random.Random(0)
    inputs = [
        raw(source, np.dtype("u1")).astype(np.int64) % SHAPE[0] if x == "indices" else numbers(source, fmt)
        for x in SIGNATURES[name].input_names
    ]
    if name == "matmul":  # the rows of ordinary numbers, since a NaN would fill its row of the result
        inputs = [inputs[0][48:90], inputs[1][48:90].T]
    out = lastbit.apply(name, *inputs, **params)
    if mode == "jvp":
        tangents = [shaped_like(x, source) if x.dtype == fmt.dtype else None for x in inputs]
        return [lastbit.jvp(name, inputs, tangents, **params)]
    if mode == "vjp":
        return lastbit.vjp(name, inputs, shaped_like(out, source), **params)
    return [out]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ops", default=",".join(SIGNATURES.names))
    parser.add_argument("--dtypes", default=",".join(fmt.name for fmt in formats.FLOATS))
    parser.add_argument("--modes", default="forward,jvp,vjp")
    options = parser.parse_args(argv)
    for name, dtype, mode in product(*(x.split(",") for x in (options.ops, options.dtypes, options.modes))):
        fmt = formats.find(dtype)
        for params in VARIANTS.get(name, [{}]) if fmt in SIGNATURES[name].formats else ():
            try:
                with np.errstate(all="ignore"):
                    found = digest(results(name, fmt, params, mode))
            except lastbit.InputError as error:
                found = f"refused: {error}"
            print(name, fmt, *params.values(), mode, found, flush=True)


if __name__ == "__main__":
    main()
