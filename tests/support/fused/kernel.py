"""The record of one kernel, the decorators that make it, and the arithmetic that kernels share."""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import lastbit
import ml_dtypes
import numpy as np
import torch

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
NUMPY = {BF16: np.dtype(ml_dtypes.bfloat16), F16: np.dtype(np.float16), F32: np.dtype(np.float32)}
LOG2E = math.log2(math.e)

CAUSES = {
    "narrow-accumulation": "a sum, mean, scan or matmul keeps its partial sums in a 16-bit format",
    "narrow-step": "an intermediate is rounded to a narrower format than the reference gives it",
    "tf32": "a matmul's float32 operands are cut to TF32",
    "truncation": "a result is rounded toward zero",
    "wrong-constant": "a constant or scalar of the reference behaves as another value",
    "missing-step": "a step of the reference is left out",
    "missing-gradient": "the gradient through some step of the reference is missing",
    "dropped-terms": "a sum leaves out some of its terms",
    "unwritten": "some elements of the output are left zero, NaN or stale",
    "wrong-function": "another function stands in for the reference's",
    "scale": "the whole result is off by one constant factor",
    "overflow": "an intermediate overflows, or NaN or inf comes out where the true result is finite",
    "cancellation": "the formula is unstable",
    "shifted": "a mask, index or position is off by a constant",
}
NARROW_SUM = "narrow-accumulation narrow-step"  # a partial sum is an intermediate too


@dataclass(frozen=True)
class Problem:
    name: str
    reference: Callable
    example: Callable  # from a dtype to `args`: a tuple, or a function of the sizes
    kwargs: dict | None = None


@dataclass(frozen=True)
class Kernel:
    name: str
    family: str
    dtype: torch.dtype
    impl: Callable
    problem: Problem
    options: dict = field(default_factory=dict)  # more keywords for lastbit.check: vjp, grad, allow
    verdict: str = "pass"
    causes: frozenset = frozenset()  # every cause that is true of the kernel; none of them has to be named
    twin: str | None = None  # the sound kernel that is this one's fixed form
    slow: bool = False

    def args(self, seed):
        """NumPy examples draw from PyTorch's generator too, so one seed serves."""
        torch.manual_seed(seed)
        return self.problem.example(self.dtype)

    def example(self, seed):
        args = self.args(seed)
        return args() if callable(args) else args

    def check(self, seed):
        """A result for each output and each gradient."""
        return lastbit.check(
            impl=self.impl,
            like=self.problem.reference,
            args=self.args(seed),
            kwargs=self.problem.kwargs,
            seed=seed,
            **self.options,
        )


def declare(kernels, family):
    """Gives `sound`, `faulty` and `itself`, which add a record to `kernels` for each dtype.

    What is decorated is the kernel: a function, or a subclass of `Fused`. Where `forward` is given, that is
    the kernel, and the decorated function is its vjp rule. A faulty kernel takes its twin's problem and
    options; the twin is a decorated kernel, or the name that one was given.
    """

    def label(thing, dtype):
        words = re.sub(r"(?<=.)(?=[A-Z])|_", "-", getattr(thing, "__name__", thing)).lower()
        return f"{words}-{str(dtype).removeprefix('torch.')}"

    def runnable(thing):
        return thing.run if isinstance(thing, type) else quiet(thing)

    def sound(problem, *dtypes, name=None, forward=None, slow=False, **options):
        def add(thing):
            impl, rule = runnable(forward or thing), {"vjp": quiet(thing)} if forward else {}
            for dtype in dtypes:
                title = label(name or thing, dtype)
                kernels.append(Kernel(title, family, dtype, impl, problem, options | rule, slow=slow))
            return thing

        return add

    def faulty(twin, causes, *dtypes, name=None):
        def add(thing):
            for dtype in dtypes:
                (fixed,) = (kernel for kernel in kernels if kernel.name == label(twin, dtype))
                rule = {"vjp": quiet(thing)} if "vjp" in fixed.options else {}
                kernels.append(
                    replace(
                        fixed,
                        name=label(name or thing, dtype),
                        impl=fixed.impl if rule else runnable(thing),
                        options=fixed.options | rule,
                        verdict="fail",
                        causes=frozenset(causes.split()),
                        twin=fixed.name,
                    )
                )
            return thing

        return add

    def itself(problem, *dtypes, compiled=False):
        name = f"{problem.name}-{'compiled' if compiled else 'itself'}"
        impl = compiled_on_use(problem.reference) if compiled else problem.reference
        sound(problem, *dtypes, name=name, slow=compiled)(impl)

    return sound, faulty, itself


def quiet(function):
    """Silences NumPy's warnings, as hardware has none."""

    @functools.wraps(function)
    def call(*args, **kwargs):
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return call


def compiled_on_use(function):
    """torch.compile takes seconds to import, which collecting the tests should not pay."""
    build = functools.cache(lambda: torch.compile(function, dynamic=True))
    return lambda *args, **kwargs: build()(*args, **kwargs)


class Fused:
    """A kernel with a hand-written backward pass. A variant overrides one step.

    As in Triton, floats are loaded as float32 and `store` rounds to the first argument's dtype. `forward`
    saves what it needs on `self`, and `backward` gives the gradients of the leading arguments.
    """

    @classmethod
    def run(cls, *args, **kwargs):
        kernel = cls()
        kernel.dtype = args[0].dtype
        return Launch.apply(kernel, kwargs, *args)

    def store(self, x):
        return x.to(self.dtype)

    def narrow(self, x):
        return x.to(self.dtype).float()


class Launch(torch.autograd.Function):
    @staticmethod
    def forward(ctx, kernel, kwargs, *args):
        ctx.kernel = kernel
        loaded = (x.detach().float() if torch.is_tensor(x) and x.is_floating_point() else x for x in args)
        out = kernel.forward(*loaded, **kwargs)
        # Copies: an output that the kernel had saved would keep its own graph alive.
        return tuple(y.clone() for y in out) if isinstance(out, tuple) else out.clone()

    @staticmethod
    def backward(ctx, *grads):
        found = ctx.kernel.backward(*(grad.float() for grad in grads))
        needed = enumerate(ctx.needs_input_grad[2:])
        return None, None, *(ctx.kernel.store(found[k]) if need else None for k, need in needed)


def normal(dtype, *shape, std=1.0, mean=0.0, grad=False):
    return (torch.randn(shape) * std + mean).to(dtype).requires_grad_(grad)


def array(x):
    return x.detach().float().numpy().astype(NUMPY[x.dtype]) if x.is_floating_point() else x.numpy()


def tensor(x):
    """A NumPy array's values, in float32."""
    return torch.from_numpy(np.array(x, np.float32))


def tiles(length, size):
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def whole(length, size):
    """How many elements lie in whole tiles."""
    return length // size * size


def padded(x, size, fill=0.0):
    """Fills the last axis up to a whole number of tiles."""
    return torch.nn.functional.pad(x, (0, -x.shape[-1] % size), value=fill)


def lanes(x, size, fill=0.0):
    """The last axis as (tile, lane)."""
    return padded(x, size, fill).unflatten(-1, (-1, size))


def running(x, dim, dtype=F32):
    """Partial sums, each rounded to `dtype`. torch.cumsum would keep a wider accumulator."""
    with np.errstate(all="ignore"):
        return tensor(np.add.accumulate(array(x.to(dtype)), axis=dim))


def in_order(x, dim, dtype=F32):
    return running(x, dim, dtype).select(dim, -1)


def truncated(x, dtype):
    """Rounds float32 toward zero, to a 16-bit format."""
    near = x.to(dtype)
    return (near.view(torch.int16) - (near.float().abs() > x.abs()).to(torch.int16)).view(dtype)


def tf32(x, nearest=True):
    bits = x.contiguous().view(torch.int32)
    return ((bits + (0x1000 if nearest else 0)) & ~0x1FFF).view(F32)


def online(x, size, rescale=True, guard=True):
    """Each row's maximum and its sum of exp(x - maximum), in one pass over tiles."""
    top = torch.full_like(x[..., :1], -math.inf)
    total = torch.zeros_like(top)
    for tile in tiles(x.shape[-1], size):
        new = torch.maximum(top, x[..., tile].amax(-1, keepdim=True))
        # While all so far is masked, -inf - -inf would be NaN.
        shift = new.masked_fill(new == -math.inf, 0) if guard else new
        if rescale:
            total = total * torch.exp(top - shift)
        top, total = new, total + torch.exp(x[..., tile] - shift).sum(-1, keepdim=True)
    return top, total
