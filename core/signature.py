"""What an op takes and gives. The engine, the oracles and the checks all refer to this one description."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from .call import MODES, Call, Mode, Params, Shape
from .errors import InputError
from .formats import C64, C128, F64, INT64, STORAGE, Format, narrowest_holding, of
from .params import Param, read_params


@dataclass(frozen=True)
class Operand:
    """One input or output."""

    name: str
    # None for the dtype under check. A function gets that dtype and the params.
    dtype: Format | Callable[[Format, Params], Format] | None = None
    # Positions in another array: any integer dtype will do, and `dtype` is only the usual one.
    indices: bool = False
    constant: bool = False  # a float that has no tangent and no gradient

    def format(self, fmt: Format, params: Params) -> Format:
        return self.dtype(fmt, params) if callable(self.dtype) else self.dtype or fmt

    @cached_property
    def differentiable(self) -> bool:
        """Integers and bools have no tangent and no gradient."""
        return not self.constant and (not isinstance(self.dtype, Format) or self.dtype.floating)


INDICES = Operand("indices", INT64, indices=True)


class Due(NamedTuple):
    """An array that a call must give back."""

    fmt: Format
    shape: Shape


def check_widening(fmt: Format, widened: Format | None) -> None:
    if widened and widened.kind != fmt.kind:
        raise InputError(f"the result's dtype {widened} is not of the same kind as {fmt}")
    if widened in STORAGE:
        raise InputError(f"only cast gives {widened}: use its param to")


def _plain(op: Signature, inputs: Sequence[Any], given: Params) -> tuple[Sequence[Any], Params]:
    for name, x in zip(op.input_names, inputs, strict=True):
        if isinstance(x, Mapping):
            raise InputError(f"input {name} of {op.name} must be a plain array")
    return inputs, given


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    summary: str
    inputs: tuple[Operand, ...]
    formats: tuple[Format, ...]  # the dtypes in which the op can be checked
    shapes: Callable[[Signature, Sequence[Shape], Params], Sequence[Shape]]  # a rule of `core.shapes`
    params: Mapping[str, Param] = field(default_factory=dict)
    outputs: tuple[Operand, ...] = (Operand("out"),)
    # Gives plain arrays and params for inputs that may be compounds, such as `{"vector": array}`.
    unwrap: Callable[[Signature, Sequence[Any], Params], tuple[Sequence[Any], Params]] = _plain
    on_request: tuple[Format, ...] = ()  # those of `formats` that a check covers only when they are named
    family: str = "arithmetic"  # the ops that `bench` sums up together

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        return tuple(x.name for x in self.inputs)

    @cached_property
    def tangent_names(self) -> tuple[str, ...]:
        """The inputs that have a tangent and a gradient."""
        return tuple(x.name for x in self.inputs if x.differentiable)

    @cached_property
    def grad_names(self) -> tuple[str, ...]:
        """The outputs that have a tangent and a gradient."""
        return tuple(y.name for y in self.outputs if y.differentiable)

    def modes(self, fmt: Format) -> tuple[Mode, ...]:
        return MODES if fmt.floating and self.tangent_names and self.grad_names else ("forward",)

    def read_params(self, given: Params) -> dict[str, Any]:
        """All of the op's params, checked, with defaults for those not given."""
        return read_params(self.name, self.params, given)

    def common_format(self, typed: Sequence[Format], plain: Sequence[Format] = ()) -> Format:
        """The dtype of a call: the narrowest that holds every `typed` array exactly.

        `plain` are the formats of Python numbers and lists, which take the dtype of the arrays beside them.
        """
        if not typed:
            kinds = {fmt.kind for fmt in plain}
            typed = plain[:1] if len(kinds) == 1 and plain[0] in self.formats else [F64]
        found = narrowest_holding(typed)
        if found is None:
            mixed = " and ".join(sorted(set(map(str, typed))))
            raise InputError(f"the inputs of {self.name} mix dtypes {mixed}")
        if C128 in plain and found.kind == "real":
            found = C128 if found is F64 else C64
        if found not in self.formats:
            raise InputError(f"{self.name} has no {found}; it has {', '.join(map(str, self.formats))}")
        return found

    def out_formats(self, fmt: Format, params: Params, widened: Format | None = None) -> list[Format]:
        """`widened` is what a kernel gives in place of each dtype that the signature does not fix."""
        check_widening(fmt, widened)
        return [
            widened if widened and not isinstance(y.dtype, Format) else y.format(fmt, params)
            for y in self.outputs
        ]

    def out_shapes(self, shapes: Sequence[Shape], params: Params) -> Sequence[Shape]:
        return self.shapes(self, shapes, params)

    def returned(self, mode: Mode) -> list[str]:
        """The names of what a call gives back, in order: `out`, `jvp`, or `vjp.a` and `vjp.b`."""
        if mode == "vjp":
            return [f"vjp.{name}" for name in self.input_names]
        if mode == "jvp":
            return [f"jvp.{y.name}" for y in self.outputs] if self.outputs[1:] else ["jvp"]
        return [y.name for y in self.outputs]

    def due(self, call: Call, widened: Format | None = None) -> list[Due | None]:
        """One for each name in `returned`; None for the derivative of an integer or a bool."""
        if call.mode == "vjp":
            operands, found = self.inputs, [Due(of(x.dtype), x.shape) for x in call.inputs]
        else:
            shapes = self.out_shapes([x.shape for x in call.inputs], call.params)
            operands = self.outputs
            found = list(map(Due, self.out_formats(call.fmt, call.params, widened), shapes))
        return [
            due if x.differentiable or call.mode == "forward" else None
            for x, due in zip(operands, found, strict=True)
        ]

    def judged(self, mode: Mode) -> dict[str, tuple[int, ...]]:
        """Each result's `output`, with the places in `returned` that it covers.

        A result has one budget, in the ulps of one dtype. So each array gets its own, except that
        gradients in the dtype under check share the result `vjp`.
        """
        operands, names = self.inputs if mode == "vjp" else self.outputs, self.returned(mode)
        places = [k for k, x in enumerate(operands) if x.differentiable or mode == "forward"]
        if mode == "vjp" and all(operands[k].dtype is None for k in places):
            return {"vjp": tuple(places)}
        return {names[k]: (k,) for k in places}
