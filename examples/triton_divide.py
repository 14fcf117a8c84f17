"""Division in Triton, whose `/` is not correctly rounded, and its fix. This needs a GPU.

lastbit check div --impl examples/triton_divide.py:divide --arrays torch --target cuda \\
    --dtype float32 --mode forward
lastbit check div --impl examples/triton_divide.py:fixed --arrays torch --target cuda \\
    --dtype float32 --mode forward
"""

from functools import partial

import torch
import triton
import triton.language as tl


@triton.jit
def kernel(a, b, out, count, ROUNDED: tl.constexpr, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = places < count
    x, y = tl.load(a + places, mask=inside), tl.load(b + places, mask=inside, other=1.0)
    if ROUNDED:
        tl.store(out + places, tl.div_rn(x, y), mask=inside)
    else:
        tl.store(out + places, x / y, mask=inside)


def launch(a, b, rounded):
    a, b = (x.contiguous() for x in torch.broadcast_tensors(a, b))
    out = torch.empty_like(a)
    if out.numel():
        kernel[(triton.cdiv(out.numel(), 1024),)](a, b, out, out.numel(), ROUNDED=rounded, BLOCK=1024)
    return out


divide, fixed = partial(launch, rounded=False), partial(launch, rounded=True)
