"""`apply`, `jvp` and `vjp`: arrays in, arrays out. Inputs are never changed.

Results come back on the device if any input was there, and otherwise on the host.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import formats
from ..core.call import Mode, Params, Shape
from ..core.errors import InputError
from ..core.formats import Format
from ..core.targets.machine import DeviceArray, Machine, Tensor, address_of
from ..core.targets.select import machine
from .arguments import as_array, bind, bind_tangents, on_device, shaped, unwrapped
from .copies import convert
from .op import Op
from .ops import OPS
from .replay import call_key, recorded, replayed


def _to_caller(on: Machine, result: Tensor, given: Sequence[Any]) -> Any:
    return result if on.target == "cpu" or any(map(on_device, given)) else on.get(result)


def _writable(on: Machine, out: Any, shape: Shape, fmt: Format) -> Tensor:
    if not isinstance(out, np.ndarray) and not on_device(out):
        raise InputError(f"out must be an array, not {type(out).__name__}")
    target = out if isinstance(out, np.ndarray) else as_array(on, out, "out")
    if target.shape != shape or target.dtype != fmt.dtype:
        raise InputError(
            f"out is {target.dtype} of shape {target.shape}, and the result is {fmt} of shape {shape}"
        )
    if not (target.writeable if isinstance(target, DeviceArray) else target.flags.writeable):
        raise InputError("out is read-only")
    if (
        0 in target.strides
        and any(n > 1 and not s for n, s in zip(shape, target.strides, strict=True))
        and target.size
    ):
        raise InputError("out is a broadcast view, so its elements share memory")
    return target


def _same_memory(x: Tensor, y: Tensor) -> bool:
    return x is y or (x.shape, x.strides, x.itemsize, address_of(x)) == (
        y.shape,
        y.strides,
        y.itemsize,
        address_of(y),
    )


def _apply(op: Op, on: Machine, inputs: Sequence[Any], out: Any, given: Params) -> Sequence[Any]:
    fmt, params, arrays = bind(op.signature, on, inputs, given)
    shape, result_format = op.out_shape([x.shape for x in arrays], params), op.out_format(fmt, params)
    result = None if out is None else _writable(on, out, shape, result_format)
    if result is None or (on.target == "cuda" and isinstance(result, np.ndarray)):
        result = op.result(on, fmt, params, arrays, shape)
        if out is None:
            return [_to_caller(on, result, inputs)]
        out[...] = on.get(result)
        return [out]

    def apart(x: Tensor) -> Tensor:
        clash = on.overlap(x, result) and not (op.in_place and _same_memory(x, result))
        return convert(on, x, formats.of(x.dtype)) if clash else x

    op.forward(on, fmt, params, list(map(apart, arrays)), result)
    return [out]


def _differentiable(
    op: Op, on: Machine, inputs: Sequence[Any], given: Params
) -> tuple[Format, Params, Sequence[Tensor], Shape, Format]:
    """The results of `bind`, then the output's shape and format."""
    fmt, params, arrays = bind(op.signature, on, inputs, given)
    if not fmt.floating:
        raise InputError(f"{op.name} has no derivative in {fmt}")
    result_format = op.out_format(fmt, params)  # this also refuses params that the dtype does not have
    return fmt, params, arrays, op.out_shape([x.shape for x in arrays], params), result_format


def _jvp(op: Op, on: Machine, inputs: Sequence[Any], tangents: Sequence[Any], given: Params) -> Sequence[Any]:
    fmt, params, arrays, _, _ = _differentiable(op, on, inputs, given)
    result = op.jvp(on, fmt, params, arrays, bind_tangents(op.signature, on, fmt, arrays, tangents))
    return [_to_caller(on, result, inputs)]


def _vjp(
    op: Op, on: Machine, inputs: Sequence[Any], more: tuple[Any, Sequence[bool] | None], given: Params
) -> Sequence[Any]:
    grad, needs = more
    fmt, params, arrays, shape, result_format = _differentiable(op, on, inputs, given)
    if needs is not None and len(needs) != len(arrays):
        raise InputError(
            f"needs must hold one bool for each of {', '.join(op.signature.input_names)}; got {len(needs)}"
        )
    wanted = (
        op.differentiable
        if needs is None
        else [a and bool(b) for a, b in zip(op.differentiable, needs, strict=True)]
    )
    grad = shaped(on, unwrapped(grad), result_format, shape, "the gradient")
    results = []
    for x, bound, gradient in zip(inputs, arrays, op.vjp(on, fmt, params, arrays, grad, wanted), strict=True):
        if gradient is None:
            gradient = on.empty((0,), fmt.dtype)
        elif x is not bound and hasattr(unwrapped(x), "dtype"):
            own = formats.of(as_array(on, unwrapped(x), "an input").dtype)
            gradient = gradient if own is fmt else convert(on, gradient, own)
        results.append(_to_caller(on, gradient, inputs))
    return results


def _run(
    mode: Mode,
    name: str,
    target: str,
    inputs: Sequence[Any],
    more: Any,
    params: Params,
    key: object,
    operands: Sequence[Any],
) -> Sequence[Any]:
    op, run = OPS[name], _MODES[mode]
    if key is not None and op.elementwise:
        return recorded(key, operands, lambda on: run(op, on, inputs, more, params))
    return run(op, machine(target), inputs, more, params)


_MODES: dict[Mode, Callable[..., Sequence[Any]]] = {"forward": _apply, "jvp": _jvp, "vjp": _vjp}


def _key(mode: Mode, name: str, target: str, params: Params, count: int, operands: Sequence[Any]) -> object:
    return (
        call_key((mode, name, repr(params) if params else "", count), operands) if target == "cpu" else None
    )


def _tuple(given: Any, what: str) -> None:
    if not isinstance(given, (tuple, list)):
        raise InputError(f"the {what} must come as a tuple, with one item for each input")


def apply(op: str, /, *inputs: Any, out: Any = None, target: str = "cpu", **params: Any) -> Any:
    """The op's value. `out` may overlap an input."""
    key = _key("forward", op, target, params, 0, inputs)
    return (replayed(key, inputs, out) or _run("forward", op, target, inputs, out, params, key, inputs))[0]


def jvp(
    op: str, inputs: Sequence[Any], tangents: Sequence[Any], /, *, target: str = "cpu", **params: Any
) -> Any:
    """The output's tangent, given one for each input. None stands for zero."""
    _tuple(inputs, "inputs")
    _tuple(tangents, "tangents")
    key = _key("jvp", op, target, params, len(inputs), operands := (*inputs, *tangents))
    return (replayed(key, operands) or _run("jvp", op, target, inputs, tangents, params, key, operands))[0]


def vjp(
    op: str,
    inputs: Sequence[Any],
    grad: Any,
    /,
    needs: Sequence[bool] | None = None,
    *,
    target: str = "cpu",
    **params: Any,
) -> tuple[Any, ...]:
    """One gradient for each input, in its dtype; an empty array where `needs` is false, and for indices.

    Complex gradients are not conjugated. One that passes through unchanged is a read-only view of `grad`.
    """
    _tuple(inputs, "inputs")
    operands = (*inputs, grad)
    key = _key("vjp", op, target, params, 0, operands) if needs is None else None
    return tuple(
        replayed(key, operands) or _run("vjp", op, target, inputs, (grad, needs), params, key, operands)
    )
