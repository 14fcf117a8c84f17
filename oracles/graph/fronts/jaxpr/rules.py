"""JAX's primitives. Each rule takes the format of the result, the operands, and the equation's params."""

import string
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from .....core import formats
from .....core.call import Shape
from .....core.errors import InputError
from .....core.formats import BOOL, INT64, Format, holds
from ... import nodes
from ...nodes import Node, broadcast, cast, reshape, scalar, where, working
from .. import arithmetic, products, reductions, shapes, sorting
from ..arithmetic import clamp, compute, equal, isnan, logaddexp, minimum
from ..recording import Refused
from . import indexed, windowed

Rule: TypeAlias = Callable[..., Node | Sequence[Node]]

_SAME_NAME = "exp exp2 expm1 log log1p sqrt rsqrt tanh sin cos tan sinh cosh erf erfc square floor ceil"
# From JAX's name to that in `arithmetic`.
_ELEMENTWISE = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"a{name}": f"arc{name}" for name in ("sinh", "cosh", "tanh", "sin", "cos", "tan", "tan2")},
    **{name: f"bitwise_{name}" for name in nodes.BITWISE},
    **{"add": "add", "add_any": "add", "sub": "subtract", "mul": "multiply", "neg": "negative"},
    **{"pow": "power", "rem": "fmod", "not": "invert", "min": "minimum"},
    **{"shift_left": "left_shift", "shift_right_arithmetic": "right_shift"},
}
_TESTS = {
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
    **{"eq": "equal", "ne": "not_equal", "is_finite": "isfinite"},
}
# The format of a contraction's operands, and that of its sums.
_ALGORITHMS = {
    "BF16_BF16_F32": (formats.BF16, formats.F32),
    "F16_F16_F32": (formats.F16, formats.F32),
    "F32_F32_F32": (formats.F32, formats.F32),
    "F64_F64_F64": (formats.F64, formats.F64),
}
_RANDOM = "it is random; draw the numbers outside, and pass them as an argument"
_COMPILED = "a compiled kernel or a callback cannot be part of a reference; write it in plain JAX"


def format_of(dtype: Any) -> Format:
    if "key<" in str(dtype):
        raise Refused(_RANDOM)
    try:
        if (fmt := formats.of(dtype)).kind != "complex":
            return fmt
    except (InputError, TypeError):
        pass
    raise Refused(f"{dtype} numbers are not supported")


def refusal(name: str) -> Refused:
    if name.startswith(("random_", "rng_", "threefry")):
        return Refused(_RANDOM)
    return Refused(_COMPILED if name in ("pallas_call", "ffi_call") or name.endswith("callback") else "")


def _elementwise(name: str) -> Rule:
    return lambda fmt, *operands, **_: compute(name, fmt, *operands)


def _test(name: str) -> Rule:
    def rule(fmt: Format, *operands: Node) -> Node:
        if name == "not_equal" and operands[0] is operands[1]:  # JAX's isnan, which no error can sway
            return isnan(operands[0])
        return compute(name, operands[0].fmt, *operands)

    return rule


def _maximum(fmt: Format, a: Node, b: Node) -> Node:
    if a.op == "scalar" and a.detail == -np.inf:  # the `initial` of softmax's maximum, which would hide it
        return b
    return compute("maximum", fmt, a, b)


def _absolute(fmt: Format, x: Node) -> Node:
    """Its slope at zero is 1."""
    return where(equal(x, 0), x + 0, abs(x)) if fmt.floating else cast(abs(cast(x, INT64)), fmt)


def _logistic(fmt: Format, x: Node, **_: Any) -> Node:
    """JAX defines it by three steps in the dtype. In float32 the graph's sigmoid allows for them."""
    return arithmetic.sigmoid(x) if working(fmt) is fmt else 1 / (1 + arithmetic.exp(-x))


def _sign(fmt: Format, x: Node) -> Node:
    return where(isnan(x), np.nan, compute("sign", fmt, x)) if fmt.floating else compute("sign", fmt, x)


def _round(fmt: Format, x: Node, *, rounding_method: Any) -> Node:
    if rounding_method.name == "TO_NEAREST_EVEN":
        return compute("rint", fmt, x)
    return compute("trunc", fmt, x) + where(abs(compute("frac", fmt, x)) >= 0.5, _sign(fmt, x), 0)


def _shift_right_logical(fmt: Format, x: Node, n: Node) -> Node:
    if fmt.bits == 64:
        raise Refused("integers may be up to 2^53")
    unsigned = formats.find(f"uint{fmt.bits}")
    return cast(compute("right_shift", unsigned, cast(x, unsigned), n), fmt)


def _convert(fmt: Format, x: Node, **_: Any) -> Node:
    narrows = fmt.floating and (not x.fmt.floating or holds(x.fmt, fmt))
    if x.op == "scalar" and narrows and abs(x.detail) <= fmt.largest:  # a Python number stays a number
        return scalar(x.detail, fmt)
    if x.fmt.floating and fmt.kind == "integer":  # XLA saturates, and takes NaN to zero
        limits = np.iinfo(fmt.dtype)
        x = clamp(cast(where(isnan(x), 0, x), INT64), float(limits.min), float(limits.max))
    return cast(x, fmt)


def _reduce_precision(fmt: Format, x: Node, *, exponent_bits: int, mantissa_bits: int) -> Node:
    own = fmt.bits - fmt.precision
    wanted = min(exponent_bits, own), min(mantissa_bits + 1, fmt.precision)
    known = (fmt, formats.F32, formats.BF16, formats.F16, formats.E5M2)
    narrow = next((x for x in known if (x.bits - x.precision, x.precision) == wanted), None)
    if narrow is None:
        raise Refused("its bits must be those of float32, bfloat16, float16 or float8_e5m2")
    found = cast(cast(x, narrow), fmt)
    if exponent_bits >= own:
        return found
    why = "the derivative of reduce_precision cannot be traced with fewer exponent bits than its operand has"
    return nodes.without_slope(where(abs(found) < narrow.normal, 0, found), [x], why)  # it has no subnormals


def _select(fmt: Format, which: Node, *cases: Node) -> Node:
    found = cases[0]
    for k, case in enumerate(cases[1:], 1):
        found = where(which if which.fmt is BOOL else which >= k, case, found)
    return found


def _reduction(build: Callable[[Node, Sequence[int], Format], Node]) -> Rule:
    return lambda fmt, x, *, axes, **_: shapes.squeeze(cast(build(x, axes, fmt), fmt), axes)


def _on_bools(build: Callable[[Node, Sequence[int]], Node]) -> Rule:
    def checked(x: Node, axes: Sequence[int], fmt: Format) -> Node:
        if fmt is not BOOL:
            raise Refused("it is supported on bools alone")
        return build(x, axes)

    return _reduction(checked)


def _running(build: Callable[[Node, int, Format], Node]) -> Rule:
    def rule(fmt: Format, x: Node, *, axis: int, reverse: bool) -> Node:
        flipped = [axis] * reverse
        return shapes.flip(build(shapes.flip(x, flipped), axis, fmt), flipped)

    return rule


def _scanned(combine: reductions.Combine) -> Rule:
    return _running(lambda x, axis, fmt: reductions.scanned(x, axis, combine))


def _contraction(build: Callable[..., Node]) -> Rule:
    def rule(fmt: Format, a: Node, b: Node, *, precision: Any, **params: Any) -> Node:
        algorithm = "DEFAULT" if isinstance(precision, tuple | None) else getattr(precision, "name", "")
        if algorithm in _ALGORITHMS:
            operands, sums = _ALGORITHMS[algorithm]
            return cast(build(sums, cast(a, operands), cast(b, operands), **params), fmt)
        if algorithm != "DEFAULT":
            raise Refused(f"its algorithm must be one of {', '.join(_ALGORITHMS)}")
        # A narrower result is rounded at the end, and its operands stay as they are.
        wider = [x.fmt for x in (a, b) if fmt.floating and x.fmt.floating and not holds(fmt, x.fmt)]
        return cast(build(working(wider[0]) if wider else fmt, a, b, **params), fmt)

    return rule


def _dot(fmt: Format, a: Node, b: Node, *, dimension_numbers: Any, **_: Any) -> Node:
    (inner_a, inner_b), (batch_a, batch_b) = dimension_numbers
    left, right = string.ascii_letters[: a.ndim], list(string.ascii_letters[a.ndim : a.ndim + b.ndim])
    for i, j in zip((*inner_a, *batch_a), (*inner_b, *batch_b), strict=True):
        right[j] = left[i]
    result = [*(left[i] for i in batch_a), *(x for x in (*left, *right) if (x in left) != (x in right))]
    return products.einsum(f"{left},{''.join(right)}->{''.join(result)}", [a, b], fmt)


def _top_k(fmt: Format, x: Node, *, k: int, axis: int) -> list[Node]:
    """Of equal elements, JAX promises the earlier one first."""
    values, places = sorting.ranked(x, axis, range(k), descending=True, order="stable")
    return [values, cast(places, formats.find("int32"))]


def _sort(
    fmt: Format, keys: Node, *others: Node, dimension: int, is_stable: bool, num_keys: int
) -> list[Node]:
    if num_keys > 1:
        raise Refused("it is supported with one key")
    values, places = sorting.ranked(keys, dimension, order="stable" if is_stable else "sorted")
    return [values, *(nodes.gather(x, places, dimension) for x in others)]


def _broadcast(fmt: Format, x: Node, *, shape: Shape, broadcast_dimensions: Shape, **_: Any) -> Node:
    lengths = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = nodes.permute(x, np.argsort(broadcast_dimensions).tolist())
    return broadcast(reshape(x, [lengths.get(i, 1) for i in range(len(shape))]), shape)


def _reshape(fmt: Format, x: Node, *, new_sizes: Shape, dimensions: Shape | None, **_: Any) -> Node:
    return reshape(nodes.permute(x, dimensions or ()), new_sizes)


def _slice(
    fmt: Format, x: Node, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None
) -> Node:
    for axis, bounds in enumerate(zip(start_indices, limit_indices, strides or [1] * x.ndim, strict=True)):
        x = shapes.part(x, axis, *bounds)
    return x


def _pad(fmt: Format, x: Node, fill: Node, *, padding_config: Sequence[Shape]) -> Node:
    for axis, (before, after, between) in enumerate(padding_config):
        if between and (n := x.shape[axis]) > 1:
            places = range(0, length := n + (n - 1) * between, between + 1)
            marks = np.isin(np.arange(length), places).reshape(length, *[1] * (x.ndim - 1 - axis))
            x = where(nodes.constant(marks), nodes.spread(x, axis, places, length), fill)
        x = shapes.pad(x, axis, max(before, 0), max(after, 0), fill=(fill, fill))
        x = shapes.pad(x, axis, min(before, 0), min(after, 0))
    return x


def _iota(fmt: Format, *, shape: Shape, dimension: int, **_: Any) -> Node:
    return broadcast(cast(shapes.places(shape[dimension], len(shape) - 1 - dimension), fmt), shape)


def _same(fmt: Format, x: Node, **_: Any) -> Node:
    return x


RULES: dict[str, Rule] = {
    **{name: _elementwise(own) for name, own in _ELEMENTWISE.items() if own in arithmetic.NAMES},
    **{name: _test(own) for name, own in _TESTS.items()},
    "max": _maximum,
    "abs": _absolute,
    "logistic": _logistic,
    "sign": _sign,
    "round": _round,
    "div": lambda fmt, a, b: compute("divide" if fmt.floating else "trunc_divide", fmt, a, b),
    # JAX multiplies in the dtype.
    "integer_pow": lambda fmt, x, *, y: cast(
        arithmetic.power(x if fmt.floating else cast(x, INT64), scalar(y, fmt)), fmt
    ),
    "shift_right_logical": _shift_right_logical,
    "clamp": lambda fmt, low, x, high: clamp(x, low, high, tie=0),
    "select_n": _select,
    "convert_element_type": _convert,
    "reduce_precision": _reduce_precision,
    "stop_gradient": lambda fmt, x: nodes.detach(x) if fmt.floating else x,
    **dict.fromkeys(("copy", "name", "sharding_constraint", "reshard", "real"), _same),
    **dict.fromkeys(("device_put", "optimization_barrier"), lambda fmt, *operands, **_: operands),
    "reduce_sum": _reduction(reductions.summed),
    "reduce_prod": _reduction(reductions.product),
    "reduce_max": _reduction(lambda x, axes, fmt: reductions.extreme(x, axes)),
    "reduce_min": _reduction(lambda x, axes, fmt: reductions.extreme(x, axes, least=True)),
    "reduce_and": _on_bools(reductions.all_of),
    "reduce_or": _on_bools(reductions.any_of),
    "argmax": _reduction(lambda x, axes, fmt: reductions.place_of_extreme(x, axes[0])),
    "argmin": _reduction(lambda x, axes, fmt: reductions.place_of_extreme(x, axes[0], least=True)),
    "cumsum": _running(reductions.running_sum),
    "cumprod": _running(reductions.running_product),
    "cummax": _scanned(nodes.maximum),
    "cummin": _scanned(minimum),
    "cumlogsumexp": _scanned(logaddexp),
    "dot_general": _contraction(_dot),
    "conv_general_dilated": _contraction(windowed.convolution),
    "reduce_window_sum": windowed.window_sum,
    "reduce_window_max": windowed.window_max,
    "reduce_window_min": windowed.window_min,
    "top_k": _top_k,
    "sort": _sort,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda fmt, x, *, dimensions: shapes.squeeze(x, dimensions),
    "transpose": lambda fmt, x, *, permutation: nodes.permute(x, permutation),
    "rev": lambda fmt, x, *, dimensions: shapes.flip(x, dimensions),
    "tile": lambda fmt, x, *, reps: shapes.tile(x, reps),
    "slice": _slice,
    "concatenate": lambda fmt, *parts, dimension: shapes.join(parts, dimension, fmt),
    "stack": lambda fmt, *parts, axis: shapes.stack(parts, axis, fmt),
    "split": lambda fmt, x, *, sizes, axis: [
        shapes.part(x, axis, *run) for run in shapes.runs(map(int, sizes))
    ],
    "unstack": lambda fmt, x, *, axis: [shapes.select(x, axis, k) for k in range(x.shape[axis])],
    "pad": _pad,
    "iota": _iota,
    "dynamic_slice": indexed.dynamic_slice,
    "dynamic_update_slice": indexed.dynamic_update_slice,
    "gather": indexed.gather,
    "scatter": partial(indexed.scatter, False),
    "scatter-add": partial(indexed.scatter, True),
    "scatter-sub": lambda fmt, x, indices, updates, **params: indexed.scatter(
        True, fmt, x, indices, compute("negative", fmt, updates), **params
    ),
}
