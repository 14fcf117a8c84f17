"""JAX. Its arrays have no strides, so only shapes reach it. The built-in functions run under `jit`."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...core import formats
from ...core.call import Array, Call, Check, Mode, Target
from ...core.errors import InputError
from .adapter import Entry, Library, by_overload, keywords
from .arrays import Arrays, Function, Run, as_tuple, is_floating, severed, unsupplied
from .numpy import places

# How JAX says that a function has no rule for a mode.
NO_RULE = (
    "to a custom_vjp function",
    "Pure callbacks do not support JVP",
    "cannot be differentiated",
    "Differentiation rule for",
)
# From the docstring of `jax.Array.at`. JAX cannot raise on a bad index: an update there is dropped, and a
# read gives a filler or the nearest element, both of which `drop-indices` takes.
INDEXING = (
    Entry("wrap-indices", ("scatter", "gather")),
    Entry("drop-indices", ("scatter", "gather")),
    Entry("any-duplicate", ("scatter",)),
)
# JAX keeps a program for each shape. Each takes a megabyte or so, and three mappings for each of its
# loops. Linux gives a process 65,530 mappings, and XLA crashes when it gets no more.
MOST_PROGRAMS = 1024
MOST_MAPPINGS = 16_384


def _count_mappings() -> int:
    maps = Path("/proc/self/maps")
    return maps.read_bytes().count(b"\n") if maps.exists() else 0


class JaxArrays(Arrays):
    differentiates = True
    strided = False
    _programs = _mappings = 0  # those that outlived the last clearing, since the user holds them
    _seen = 0  # the programs before the last call

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        # By default JAX takes three quarters of a GPU's memory, which others here need too.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        try:
            self.device = jax.devices(target)[0]
        except RuntimeError as error:
            raise InputError(f"JAX {jax.__version__} finds no {target} device: {error}") from None

    def conventions(self, check: Check) -> frozenset[str]:
        # As the docstring of `jax.lax.nextafter` says.
        flushing = ["flush-subnormals"] if check.fmt.floating and self.target == "cpu" else []
        return frozenset([*flushing, *(x.text for x in INDEXING if x.covers(check, self.target))])

    def scope(self, call: Call) -> AbstractContextManager[Any]:
        # Only where it must be: 64-bit mode changes how a user's constants promote.
        used = [call.fmt, formats.NAMES.get(str(call.params.get("to")), call.fmt)]
        used += [formats.of(x.dtype) for x in call.arrays if x.dtype.kind in "fc"]
        return jax.enable_x64(True) if any(fmt.part.bits == 64 for fmt in used) else nullcontext()

    def make_room(self) -> None:
        programs = self.device.client.live_executables
        count = len(programs())
        # Counting mappings takes milliseconds, which only a compilation hides.
        if count != JaxArrays._seen and (
            count > JaxArrays._programs + MOST_PROGRAMS
            or _count_mappings() > JaxArrays._mappings + MOST_MAPPINGS
        ):
            jax.clear_caches()
            count = JaxArrays._programs = len(programs())
            JaxArrays._mappings = _count_mappings()
        JaxArrays._seen = count

    def put(self, array: Array) -> Any:
        return jax.device_put(array, self.device)

    def wait(self, outputs: Sequence[Any]) -> None:
        for x in outputs:
            if isinstance(x, jax.Array):
                x.block_until_ready()

    def jvp(self, function: Function, inputs: Sequence[Any], tangents: Sequence[Any]) -> Run:
        return partial(_ruled, "jvp", _jvp, function, inputs, tangents)

    def vjp(self, function: Function, inputs: Sequence[Any], grads: Sequence[Any]) -> Run:
        return partial(_ruled, "vjp", _vjp, function, inputs, grads)


def array_of(array: Array, target: Target) -> Any:
    """In its own dtype, even one of 64 bits."""
    with jax.enable_x64(True):
        return JaxArrays(target).put(array)


def weakly(x: Any) -> Any:
    """The same array with a weak type, as `jnp.full(shape, 0.5)` has."""
    return jax.lax.convert_element_type_p.bind(x, new_dtype=x.dtype, weak_type=True, sharding=None)


def _ruled(mode: Mode, derive: Function, *args: Any) -> Any:
    try:
        return derive(*args)
    except jax.errors.TracerArrayConversionError as error:
        raise severed(mode, "JAX's autodiff", f"a jax.custom_{mode}") from error
    except (TypeError, ValueError, NotImplementedError) as error:
        if any(words in str(error) for words in NO_RULE):
            raise unsupplied(mode, str(error).splitlines()[0]) from error
        raise


def _split(function: Function, inputs: Sequence[Any]) -> tuple[Function, list[int]]:
    """The function of its floating inputs alone, and their places."""
    floating = [i for i, x in enumerate(inputs) if is_floating(x)]

    def of_floats(*floats: Any) -> Any:
        given = dict(zip(floating, floats, strict=True))
        return as_tuple(function(*(given.get(i, x) for i, x in enumerate(inputs))))

    return of_floats, floating


def _forward(function: Function, inputs: Sequence[Any], _: None) -> Sequence[Any]:
    return as_tuple(function(*inputs))


def _jvp(function: Function, inputs: Sequence[Any], tangents: Sequence[Any]) -> Sequence[Any]:
    of_floats, floating = _split(function, inputs)
    outs, found = jax.jvp(of_floats, [inputs[i] for i in floating], [tangents[i] for i in floating])
    return [t if is_floating(y) else None for y, t in zip(outs, found, strict=True)]


def _vjp(function: Function, inputs: Sequence[Any], grads: Sequence[Any]) -> Sequence[Any]:
    of_floats, floating = _split(function, inputs)
    outs, pull_back = jax.vjp(of_floats, *(inputs[i] for i in floating))
    # JAX wants an array of the empty dtype float0 for an output that can have no gradient.
    seeds = (
        np.zeros(y.shape, y.dtype if is_floating(y) else jax.dtypes.float0) if g is None else g
        for y, g in zip(outs, grads, strict=True)
    )
    found = dict(zip(floating, pull_back(tuple(seeds)), strict=True))
    return [found.get(i) for i in range(len(inputs))]


def scatter(tensor: Any, indices: Any, value: Any, dim: int, update: str) -> Any:
    method = {"assign": "set", "mul": "multiply"}.get(update, update)
    return getattr(tensor.at[places(_wide(indices), dim)], method)(value)


def gather(tensor: Any, indices: Any, dim: int) -> Any:
    corner = tuple(slice(None if axis == dim % tensor.ndim else n) for axis, n in enumerate(indices.shape))
    return jnp.take_along_axis(tensor[corner], _wide(indices), dim)


def _wide(indices: Any) -> Any:
    """JAX does arithmetic on indices in their own dtype, where a narrow one cannot hold the extent."""
    return indices if indices.dtype.itemsize >= 4 else indices.astype(jnp.int32)


def attention(*qkv: Any, causal: bool) -> Any:
    """JAX has the length before the heads."""
    return jax.nn.dot_product_attention(*(x.swapaxes(-2, -3) for x in qkv), is_causal=causal).swapaxes(-2, -3)


SAME_NAME = "add reciprocal sqrt exp log log1p sin cos tanh matmul"
FUNCTIONS: dict[str, Function] = {
    **{op: getattr(jnp, op) for op in SAME_NAME.split()},
    **{op: getattr(jax.nn, op) for op in ("sigmoid", "softplus", "silu", "softmax")},
    "div": jnp.divide,
    "sub": jnp.subtract,
    "mul": jnp.multiply,
    "rsqrt": jax.lax.rsqrt,
    "div_approx": by_overload(jnp.divide),
    "cast": lambda x, to: x.astype(formats.find(to).dtype),
    "gelu": lambda x, approximate: jax.nn.gelu(x, approximate=approximate == "tanh"),
    "scatter": scatter,
    "gather": gather,
    "sum": lambda x, axes: jnp.sum(x, axis=axes),
    # JAX's versions of the bundled references. Its norms, losses and optimizers are in other packages.
    "swiglu": lambda gate, up: jax.nn.silu(gate) * up,
    "geglu": lambda gate, up, approximate: jax.nn.gelu(gate, approximate=approximate == "tanh") * up,
    "log_softmax": jax.nn.log_softmax,
    "logsumexp": partial(jax.nn.logsumexp, axis=-1),
    "cumsum": partial(jnp.cumsum, axis=-1),
    "attention": attention,
}


@cache
def _compiled(op: str, mode: Mode, params: tuple[tuple[str, Any], ...]) -> Callable[..., Sequence[Any]]:
    derive: Function = {"forward": _forward, "jvp": _jvp, "vjp": _vjp}[mode]  # type: ignore[assignment]
    return jax.jit(partial(derive, partial(FUNCTIONS[op], **dict(params))))  # type: ignore[no-any-return]


SIX_BITS = (formats.E2M3, formats.E3M2)


class Jax(Library):
    functions = FUNCTIONS
    gaps = (
        Entry("XLA cannot run {dtype}", ("cast",), SIX_BITS),
        Entry("XLA cannot run {to}", ("cast",), params=tuple(("to", fmt.name) for fmt in SIX_BITS)),
        Entry(
            "JAX differentiates a multiplying scatter only where the indices are unique",
            ("scatter",),
            modes=("jvp", "vjp"),
            params=(("update", "mul"),),
        ),
        Entry(
            "JAX has no bool scatter with update={update}",
            ("scatter",),
            (formats.BOOL,),
            params=(("update", "add"), ("update", "mul")),
        ),
        Entry(
            "JAX has no erfc in float8",
            ("gelu",),
            (formats.E4M3, formats.E5M2),
            params=(("approximate", "none"),),
        ),
    )

    documented = (
        Entry("tf32", ("matmul",), (formats.F32, formats.C64), target="cuda"),  # `jax.lax.Precision.DEFAULT`
    )

    def __init__(self, target: Target) -> None:
        super().__init__("jax", JaxArrays(target))

    def stage(self, call: Call) -> Run:
        compiled = _compiled(call.op, call.mode, tuple(keywords(call.params).items()))
        return partial(compiled, call.inputs, call.tangents or call.grads)

    def stage_into(self, call: Call, out: Any) -> Run:
        """JAX's `out=` is donation: each run writes into the buffer of the one before."""
        function = self.function(call)
        compiled = jax.jit(lambda _, *inputs: function(*inputs), donate_argnums=0, keep_unused=True)
        held = [jnp.copy(out)]  # a buffer that shares NumPy's memory cannot be donated

        def run() -> Sequence[Any]:
            held[0] = compiled(held[0], *call.inputs)
            return held

        return run


ARRAYS, ADAPTER = JaxArrays, Jax
