"""PyTorch, with forward-mode AD for the jvp and autograd for the vjp."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.nn import functional
from torch.optim.adamw import adamw as adamw_step

from ...core import formats
from ...core.call import Array, Call, Check, Mode, Outputs, Target
from ...core.errors import InputError
from ...core.foreign import on_host
from ...core.formats import C64, C128, E4M3, E5M2
from ...core.threads import threads
from ..implementation import Raised, Severed, Untaken
from ..isolation.layout import span
from .adapter import Entry, Library, by_overload
from .arrays import Arrays, Function, Run, as_tuple, is_floating, severed, unsupplied

# How PyTorch says that a custom function has no rule for a mode.
NO_RULE = (
    "You must implement the jvp function for custom autograd.Function",
    "You must implement either the backward or vjp method",
    "no autograd formula was registered",
)
# That a function leaves autograd.
CUT = ("Can't call numpy() on Tensor that requires grad", "functions with out=", "it is an out= function")
# That one of its own functions lacks a derivative.
LACKING = re.compile(r"derivative for \S+ is not implemented|forward AD with \S+ that does not support it")


def cut_off(mode: Mode) -> Severed:
    return severed(mode, "PyTorch's autograd", "a torch.autograd.Function")


@contextmanager
def explaining(mode: Mode) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if any(words in str(error) for words in NO_RULE):
            raise unsupplied(mode, "a custom function in it has no rule for that") from error
        if any(words in str(error) for words in CUT):
            raise cut_off(mode) from error
        if LACKING.search(str(error)):
            raise unsupplied(mode, f"PyTorch says: {str(error).splitlines()[0]}") from error
        raise


def _traced(mode: Mode, function: Function, inputs: Sequence[Any]) -> tuple[list[Any], tuple[Any, ...]]:
    """The inputs as leaves of autograd, and the outputs. Raises `Severed` unless the two are connected."""
    leaves = [x.detach().requires_grad_(is_floating(x)) for x in inputs]
    with explaining(mode):
        outs = as_tuple(function(*leaves))
    if not all(getattr(y, "requires_grad", False) for y in outs if _depends(y, inputs)):
        raise cut_off(mode)
    return leaves, outs


def _depends(out: Any, inputs: Sequence[Any]) -> bool:
    """Whether an output has a derivative to lose. A kernel may return early where an array is empty."""
    return is_floating(out) and all(0 not in x.shape for x in (out, *inputs))


def tensor_of(array: Array, device: str) -> Any:
    dtype = getattr(torch, array.dtype.name)
    if array.size == 0:
        return torch.empty(array.shape, dtype=dtype, device=device)
    if not _shareable(array):
        array = array.copy(order="K")
    own = span(array)[0]
    flat = torch.from_numpy(own if own.flags.writeable else own.copy()).to(device).view(dtype)
    return flat.as_strided(array.shape, [stride // array.itemsize for stride in array.strides])


def gradients_of(outputs: Sequence[Any], grads: Sequence[Any], leaves: Sequence[Any]) -> Sequence[Any]:
    """An output whose gradient is None has no part in them."""
    pairs = [(y, g) for y, g in zip(outputs, grads, strict=True) if g is not None and g.numel()]
    if not all(getattr(y, "requires_grad", False) for y, _ in pairs):
        raise cut_off("vjp")
    if not pairs:
        return list(map(torch.zeros_like, leaves))
    with explaining("vjp"):
        return list(
            torch.autograd.grad([y for y, _ in pairs], leaves, [g for _, g in pairs], materialize_grads=True)
        )


class Tensors(Arrays):
    differentiates = True

    def __init__(self, target: Target) -> None:
        if target == "cuda" and not torch.cuda.is_available():
            raise InputError(f"PyTorch {torch.__version__} finds no CUDA device")
        super().__init__(target)

    def use_threads(self) -> None:
        torch.set_num_threads(threads())

    def conventions(self, check: Check) -> frozenset[str]:
        return frozenset({"conjugate"} if check.fmt.kind == "complex" and check.mode == "vjp" else ())

    def scope(self, call: Call) -> AbstractContextManager[Any]:
        return torch.inference_mode(False)  # type: ignore[no-any-return]  # which also turns gradients on

    def put(self, array: Array) -> Any:
        return tensor_of(array, self.target)

    def get(self, native: Any) -> Array:
        return on_host(native)

    def write_back(self, native: Any, array: Array) -> None:
        if array.flags.writeable and (self.target != "cpu" or not _shareable(array)):
            array[...] = self.get(native)

    def wait(self, outputs: Sequence[Any]) -> None:
        if self.target == "cuda":
            torch.cuda.synchronize()

    def clock(self, run: Run, repeats: int) -> float:
        if self.target == "cpu":
            return super().clock(run, repeats)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()
        start.record()
        for _ in range(repeats):
            run()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    def jvp(self, function: Function, inputs: Sequence[Any], tangents: Sequence[Any]) -> Run:
        # A tangent is copied into its primal's layout, so a primal's elements may not share memory.
        primals = [x.contiguous() if 0 in x.stride() else x for x in inputs]

        def run() -> Sequence[Any]:
            with explaining("jvp"), forward_ad.dual_level():
                pairs = zip(primals, tangents, strict=True)
                outs = as_tuple(function(*(x if t is None else forward_ad.make_dual(x, t) for x, t in pairs)))
                found = [forward_ad.unpack_dual(y).tangent if torch.is_tensor(y) else None for y in outs]
            if any(t is None and _depends(y, inputs) for y, t in zip(outs, found, strict=True)):
                _traced("jvp", function, inputs)
                # Compiled code and custom ops drop a tangent without a word.
                raise unsupplied("jvp", "a step in it has a backward, but no rule for forward-mode AD")
            return [
                torch.zeros_like(torch.as_tensor(y)) if t is None and is_floating(y) else t
                for y, t in zip(outs, found, strict=True)
            ]

        return run

    def vjp(self, function: Function, inputs: Sequence[Any], grads: Sequence[Any]) -> Run:
        leaves, every = _traced("vjp", function, inputs)
        wanted = [x for x in leaves if x.requires_grad]
        pairs = [(y, g) for y, g in zip(every, grads, strict=True) if getattr(y, "requires_grad", False)]
        outs, seeds = [y for y, _ in pairs], [g for _, g in pairs]

        def run() -> Sequence[Any]:
            with explaining("vjp"):
                found = iter(
                    torch.autograd.grad(outs, wanted, seeds, retain_graph=True, materialize_grads=True)
                    if outs
                    else map(torch.zeros_like, wanted)
                )
            return [next(found) if x.requires_grad else None for x in leaves]

        return run


def _shareable(array: Array) -> bool:
    """Tensors have no negative strides."""
    return min(array.strides, default=0) >= 0


def scatter(tensor: Any, indices: Any, value: Any, dim: int, update: str, **out: Any) -> Any:
    if update == "assign":
        return torch.scatter(tensor, dim, indices.long(), value, **out)
    if update == "add":
        return torch.scatter_add(tensor, dim, indices.long(), value, **out)
    reduction = {"mul": "prod", "min": "amin", "max": "amax"}[update]
    return torch.scatter_reduce(tensor, dim, indices.long(), value, reduction, **out)


def total(x: Any, axes: tuple[int, ...] | None, **out: Any) -> Any:
    if axes == ():  # PyTorch reads no axes as all of them
        return torch.sum(x.unsqueeze(0), 0, **out)
    return torch.sum(x, axes, **out)


def cast(x: Any, to: str, out: Any = None) -> Any:
    return x.to(getattr(torch, to), copy=True) if out is None else out.copy_(x)


@torch.no_grad()  # type: ignore[untyped-decorator]
def adamw(*arrays: Any, step: int, moments: str, **settings: float) -> tuple[Any, ...]:
    """The optimizer's own step, in place. To time the making of an optimizer would flatter its rivals."""
    lists, steps = [[x] for x in arrays], [torch.tensor(step - 1.0)]
    adamw_step(*lists, [], steps, amsgrad=False, maximize=False, **settings)
    return arrays[0], *arrays[2:]


# PyTorch's versions of the bundled references.
FUSED: dict[str, Function] = {
    "rms_norm": lambda x, weight, eps, offset: functional.rms_norm(x, weight.shape, weight, eps),
    "layer_norm": lambda x, weight, bias, eps: functional.layer_norm(x, weight.shape, weight, bias, eps),
    "swiglu": lambda gate, up: functional.silu(gate) * up,
    "geglu": lambda gate, up, approximate: functional.gelu(gate, approximate=approximate) * up,
    **{op: partial(getattr(torch, op), dim=-1) for op in ("log_softmax", "logsumexp", "cumsum")},
    "cross_entropy": functional.cross_entropy,
    "attention": lambda *qkv, causal: functional.scaled_dot_product_attention(
        *qkv, is_causal=causal, enable_gqa=True
    ),
    "adamw": adamw,
    "scaled_matmul": lambda a, b, scale_a, scale_b, to: torch._scaled_mm(
        a, b.T, scale_a, scale_b.T, out_dtype=getattr(torch, to)
    ),
}
SAME_NAME = "div add sub mul reciprocal sqrt rsqrt exp log log1p sin cos tanh sigmoid matmul"
FUNCTIONS: dict[str, Function] = {
    **{op: getattr(torch, op) for op in SAME_NAME.split()},
    "div_approx": by_overload(torch.div),
    "cast": cast,
    "softplus": functional.softplus,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "scatter": scatter,
    "gather": lambda tensor, indices, dim, **out: torch.gather(tensor, dim, indices.long(), **out),
    "sum": total,
    "softmax": lambda x, axis, **out: torch.softmax(x, axis, **out),
}
WIDE_UNSIGNED = tuple(formats.find(f"uint{bits}") for bits in (16, 32, 64))
FLOAT8, PRODUCTS = (E4M3, E5M2), ("mul", "matmul")
UNCONVERTED = tuple(fmt for fmt in formats.STORAGE if not hasattr(torch, fmt.name))
MUL = (("update", "mul"),)


class Torch(Library):
    functions = FUNCTIONS | FUSED
    gaps = (
        Entry("PyTorch cannot convert {dtype}", ("cast",), UNCONVERTED),
        Entry("PyTorch cannot convert to {to}", ("cast",), params=tuple(("to", x.name) for x in UNCONVERTED)),
        Entry("PyTorch only converts {dtype}", tuple(FUNCTIONS.keys() - {"cast"}), WIDE_UNSIGNED),
        Entry(
            "PyTorch only converts and multiplies {dtype}",
            tuple(FUNCTIONS.keys() - {"cast", *PRODUCTS}),
            FLOAT8,
        ),
        Entry("PyTorch cannot add {dtype}, as the jvp of a product must", PRODUCTS, FLOAT8, ("jvp",)),
        Entry("on CUDA PyTorch only converts {dtype}", PRODUCTS, FLOAT8, target="cuda"),
        Entry("PyTorch has no jvp of a multiplying scatter", ("scatter",), modes=("jvp",), params=MUL),
        Entry(
            "PyTorch has no vjp of a complex multiplying scatter", ("scatter",), (C64, C128), ("vjp",), MUL
        ),
        Entry(
            "on CUDA PyTorch has no {dtype} scatter with update={update}",
            ("scatter",),
            (C64, C128, formats.BOOL),
            params=(*MUL, ("update", "min"), ("update", "max")),
            target="cuda",
        ),
    )
    documented = (
        Entry("any-duplicate", ("scatter",)),
        Entry("gradient-to-duplicates", ("scatter",), modes=("vjp",)),
        # Every rounding to this format does, by `fp8e4m3fn_from_fp32_value` in Float8_e4m3fn.h.
        Entry("saturate", ("cast",), params=(("to", E4M3.name),)),
        Entry("saturate", ("cast",), (E4M3,), ("vjp",)),
        Entry("saturate", PRODUCTS, (E4M3,)),
        # It goes through oneDNN, which rounds by x86's VCVTNEPS2BF16. That instruction always flushes.
        Entry(
            "flush-subnormals", ("gelu",), (formats.BF16,), params=(("approximate", "none"),), target="cpu"
        ),
        # `torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction` and its twin are on.
        Entry("narrow-accumulation", ("matmul",), (formats.F16, formats.BF16), target="cuda"),
    )
    with_out = frozenset(FUNCTIONS.keys() - {"silu"})

    def __init__(self, target: Target) -> None:
        super().__init__("torch", Tensors(target))

    def lacks(self, check: Check) -> str | None:
        if check.op == "rms_norm" and check.params["offset"]:
            return "PyTorch's rms_norm has no offset"
        if check.op == "adamw" and check.params["moments"] not in ("same", check.fmt.name):
            return "PyTorch's AdamW keeps its moments in the dtype of the parameter"
        return super().lacks(check)

    def function(self, call: Call) -> Function:
        own = super().function(call)
        return (lambda *arrays: own(*map(torch.clone, arrays))) if call.op == "adamw" else own

    def run(self, call: Call) -> Outputs:
        try:
            return super().run(call)
        except Raised as error:
            # In float8 it has no product with a single number, of a vector or of batches, and no sum.
            if call.fmt in FLOAT8 and isinstance(error.__cause__, NotImplementedError):
                raise Untaken(f"PyTorch has no {call.fmt} {call.op} for these shapes") from None
            raise


ARRAYS, ADAPTER = Tensors, Torch
