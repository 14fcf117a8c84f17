"""`apply`, `jvp` and `vjp`: arrays in, arrays out. Inputs are never changed.

Results come back on the device if any input was there, and otherwise on the host.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import is_not
from typing import Any

import numpy as np

from ..core import formats
from ..core.call import Params, Shape
from ..core.errors import InputError
from ..core.formats import Format
from ..core.targets.machine import DeviceArray, Machine, Tensor, address_of
from ..core.targets.recording import record, repeater
from ..core.targets.select import machine
from .arguments import as_array, bind, bind_tangents, on_device, shaped, unwrapped
from .borrowing import Loan
from .copies import convert, set_aside
from .op import Op
from .ops import OPS

# What a mode does with the op, the operands, `out` and the machine.
_Mode = Callable[[Op, tuple[Any, ...], Any, Machine], Any]


def _to_caller(on: Machine, result: Tensor, given: Sequence[Any]) -> Any:
    return result if on.target == "cpu" or any(map(on_device, given)) else on.get(result)


def _writable(target: Any, shape: Shape, fmt: Format) -> Tensor:
    if not isinstance(target, np.ndarray | DeviceArray):
        raise InputError(f"out must be an array, not {type(target).__name__}")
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


def _apply(given: Params, op: Op, inputs: Sequence[Any], out: Any, on: Machine) -> Any:
    fmt, params, arrays = bind(op.signature, on, inputs, given)
    shape, result_format = op.out_shape([x.shape for x in arrays], params), op.out_format(fmt, params)
    result = None if out is None else _writable(out, shape, result_format)
    if result is None or (on.target == "cuda" and isinstance(result, np.ndarray)):
        result = op.result(on, fmt, params, arrays, shape)
        if out is None:
            return _to_caller(on, result, inputs)
        out[...] = on.get(result)
        return out

    def apart(x: Tensor) -> Tensor:
        clash = on.overlap(x, result) and not (op.in_place and _same_memory(x, result))
        return set_aside(on, x) if clash else x

    op.forward(on, fmt, params, list(map(apart, arrays)), result)
    return out


def _differentiable(
    op: Op, on: Machine, inputs: Sequence[Any], given: Params
) -> tuple[Format, Params, Sequence[Tensor], Shape, Format]:
    """The results of `bind`, then the output's shape and format."""
    fmt, params, arrays = bind(op.signature, on, inputs, given)
    if not fmt.floating:
        raise InputError(f"{op.name} has no derivative in {fmt}")
    result_format = op.out_format(fmt, params)  # this also refuses params that the dtype does not have
    return fmt, params, arrays, op.out_shape([x.shape for x in arrays], params), result_format


def _jvp(given: Params, count: int, op: Op, operands: Sequence[Any], out: None, on: Machine) -> Any:
    inputs, tangents = operands[:count], operands[count:]
    fmt, params, arrays, _, _ = _differentiable(op, on, inputs, given)
    result = op.jvp(on, fmt, params, arrays, bind_tangents(op.signature, on, fmt, arrays, tangents))
    return _to_caller(on, result, inputs)


def _vjp(
    given: Params, needs: Sequence[bool] | None, op: Op, operands: Sequence[Any], out: None, on: Machine
) -> tuple[Any, ...]:
    *inputs, grad = operands
    fmt, params, arrays, shape, result_format = _differentiable(op, on, inputs, given)
    if needs is not None and len(needs) != len(arrays):
        raise InputError(
            f"needs must hold one bool for each of {', '.join(op.signature.input_names)}; got {len(needs)}"
        )
    wanted = (
        op.differentiable
        if needs is None
        else [a and b for a, b in zip(op.differentiable, needs, strict=True)]
    )
    grad = shaped(on, unwrapped(grad), result_format, shape, "the gradient")
    results = []
    for x, bound, gradient in zip(inputs, arrays, op.vjp(on, fmt, params, arrays, grad, wanted), strict=True):
        if gradient is None:
            gradient = on.empty((0,), fmt.dtype)
        elif x is not bound and hasattr(unwrapped(x), "dtype"):
            own = formats.of(as_array(unwrapped(x), "an input").dtype)
            gradient = gradient if own is fmt else convert(on, gradient, own)
        results.append(_to_caller(on, gradient, inputs))
    return tuple(results)


def _unrecorded(subject: Hashable, operands: tuple[Any, ...], out: Any) -> Any:
    """Stands in for the compiled function, which a process with no repeated call does without."""


_repeat: Callable[[Hashable, tuple[Any, ...], Any], Any] = _unrecorded
_sightings = Counter[Hashable]()


def _often(subject: Hashable, operands: Sequence[Any]) -> bool:
    """A recording costs as much as a few calls, and a check makes most of its calls just twice."""
    if len(_sightings) > 2**12:
        _sightings.clear()
    kind = subject, *[(x.shape, x.dtype) for x in operands if type(x) is np.ndarray]
    _sightings[kind] += 1
    return _sightings[kind] > 2


def _run(subject: Hashable, name: str, target: str, given: tuple[Any, ...], out: Any, mode: _Mode) -> Any:
    """The long way, with every check. `given` are the inputs, and then the tangents or the gradient."""
    global _repeat
    op, on = OPS[name], machine(target)
    names, loan = op.signature.input_names, Loan(on)
    try:
        operands = tuple(
            loan.operand(x, f"input {names[k]} of {name}" if k < len(names) else "a tangent or gradient")
            for k, x in enumerate(given)
        )
        place = loan.output(out)
        borrowed = place is not out or any(map(is_not, operands, given))
        result = _repeat(subject, operands, place) if borrowed else None  # the caller has tried its own
        if result is None and target == "cpu" and op.repeats and _often(subject, operands):
            result, _repeat = record(subject, operands, place, partial(mode, op, operands, place)), repeater()
        elif result is None:
            result = mode(op, operands, place, on)
    finally:
        loan.end()
    return result if out is None else out


def _tuple(given: Any, what: str) -> None:
    if not isinstance(given, (tuple, list)):
        raise InputError(f"the {what} must come as a tuple, with one item for each input")


def apply(op: str, /, *inputs: Any, out: Any = None, target: str = "cpu", **params: Any) -> Any:
    """The op's value. `out` may overlap an input."""
    subject = (op, target, repr(params)) if params or target != "cpu" else op
    result = _repeat(subject, inputs, out)
    return _run(subject, op, target, inputs, out, partial(_apply, params)) if result is None else result


def jvp(
    op: str, inputs: Sequence[Any], tangents: Sequence[Any], /, *, target: str = "cpu", **params: Any
) -> Any:
    """The output's tangent, given one for each input. None stands for zero."""
    _tuple(inputs, "inputs")
    _tuple(tangents, "tangents")
    subject, operands = ("jvp", op, target, repr(params) if params else "", len(inputs)), (*inputs, *tangents)
    result = _repeat(subject, operands, None)
    if result is None:
        return _run(subject, op, target, operands, None, partial(_jvp, params, len(inputs)))
    return result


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
    needs = None if needs is None else tuple(map(bool, needs))
    subject, operands = ("vjp", op, target, repr(params) if params else "", needs), (*inputs, grad)
    gradients: tuple[Any, ...] = _repeat(subject, operands, None) or _run(
        subject, op, target, operands, None, partial(_vjp, params, needs)
    )
    return gradients
