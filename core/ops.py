"""The signature of each built-in op."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import shapes
from .call import Params
from .errors import InputError, unknown
from .formats import BF16, COMPUTED, F16, F32, F64, FLOATS, REALS, STORAGE, Format, find
from .params import Param, choice, integer, read_axes, real_dtype
from .registry import Registry
from .shapes import COMPONENT_AXES
from .signature import INDICES, Operand, Signature

OVERLOADS = tuple(f"{a}/{b}" for a in COMPONENT_AXES for b in COMPONENT_AXES if "scalar" in (a, b))
UPDATES = ("assign", "add", "mul", "min", "max")


def _operands(names: str) -> tuple[Operand, ...]:
    return tuple(map(Operand, names.split()))


def _elementwise(name: str, summary: str, inputs: str, formats: tuple[Format, ...], **more: Any) -> Signature:
    return Signature(name, summary, _operands(inputs), formats, shapes.elementwise, **more)


def _function(name: str, summary: str, **more: Any) -> Signature:
    return _elementwise(name, summary, "x", REALS, family="functions", **more)


def _compounds(op: Signature, inputs: Sequence[Any], given: Params) -> tuple[Sequence[Any], Params]:
    """An input such as `{"vector": array}` sets the param `overload`."""
    if not any(isinstance(x, Mapping) for x in inputs):
        return inputs, given
    wrapped = [x if isinstance(x, Mapping) else {"scalar": x} for x in inputs]
    for name, x in zip(op.input_names, wrapped, strict=True):
        if len(x) != 1 or next(iter(x)) not in COMPONENT_AXES:
            raise unknown(f"kind of input {name}", ", ".join(map(str, x)), COMPONENT_AXES)
    (a,), (b,) = wrapped
    if "scalar" not in (a, b):
        raise InputError(f"{op.name} cannot divide a {a} by a {b}: one side must be a scalar")
    if (overload := op.read_params({"overload": f"{a}/{b}", **given})["overload"]) != f"{a}/{b}":
        raise InputError(f"the inputs are {a}/{b}, but param overload is {overload}")
    return (wrapped[0][a], wrapped[1][b]), {**given, "overload": overload}


def _updated(fmt: Format, params: Params) -> Format:
    if fmt.kind == "complex" and params["update"] in ("min", "max"):
        raise InputError(f"scatter has no update={params['update']} in {fmt}: complex numbers have no order")
    return fmt


_DIM = Param(0, integer, "the axis that the indices run along")
_APPROXIMATE = Param("none", choice("approximation", "none", "tanh"), "none for the erf form, or tanh")
_OVERLOAD = Param("scalar/scalar", choice("overload", *OVERLOADS), "what a and b are, as in vector/scalar")

_TABLE = [
    _elementwise("add", "a + b", "a b", FLOATS),
    _elementwise("sub", "a - b", "a b", FLOATS),
    _elementwise("mul", "a * b", "a b", FLOATS),
    _elementwise("div", "a / b", "a b", FLOATS),
    _elementwise("reciprocal", "1 / x", "x", FLOATS),
    _elementwise("fma", "a * b + c, rounded once", "a b c", REALS),
    _elementwise("sqrt", "the square root of x", "x", REALS),
    _elementwise("rsqrt", "1 / sqrt(x)", "x", REALS),
    _function("exp", "e^x"),
    _function("log", "the natural logarithm of x"),
    _function("log1p", "log(1 + x)"),
    _function("sin", "the sine of x radians"),
    _function("cos", "the cosine of x radians"),
    _function("tanh", "the hyperbolic tangent of x"),
    _function("sigmoid", "1 / (1 + e^-x)"),
    _function("softplus", "log(1 + e^x)"),
    _function("silu", "x sigmoid(x)"),
    _function(
        "gelu",
        "x Phi(x), with Phi the normal distribution function",
        params={"approximate": _APPROXIMATE},
    ),
    _elementwise(
        "cast",
        "x, rounded once to another dtype",
        "x",
        (*REALS, *STORAGE),
        on_request=STORAGE,
        params={"to": Param("float32", real_dtype, "the dtype of the result")},
        outputs=(Operand("out", lambda fmt, params: find(params["to"])),),
    ),
    Signature(
        "div_approx",
        "a / b, approximate on CUDA",
        _operands("a b"),
        (BF16, F16, F32, F64),
        shapes.componentwise,
        params={"overload": _OVERLOAD},
        unwrap=_compounds,
    ),
    Signature(
        "sum",
        "the sum of x over axes",
        _operands("x"),
        FLOATS,
        shapes.reduced,
        params={"axes": Param(None, read_axes, "the axes to sum, such as 0,2; or all")},
        family="reductions",
    ),
    Signature(
        "softmax",
        "e^x over its sum along axis",
        _operands("x"),
        REALS,
        shapes.along_axis,
        params={"axis": Param(-1, integer, "the axis along which the results sum to 1")},
        family="reductions",
    ),
    Signature(
        "matmul", "the matrix product a @ b", _operands("a b"), FLOATS, shapes.product, family="products"
    ),
    Signature(
        "gather",
        "the elements that the indices name along dim",
        (Operand("tensor"), INDICES),
        COMPUTED,
        shapes.gathered,
        params={"dim": _DIM},
        family="indexing",
    ),
    Signature(
        "scatter",
        "tensor, with value combined into the elements that the indices name along dim",
        (Operand("tensor"), INDICES, Operand("value")),
        COMPUTED,
        shapes.scattered,
        params={"dim": _DIM, "update": Param("add", choice("update", *UPDATES), ", ".join(UPDATES))},
        outputs=(Operand("out", _updated),),
        family="indexing",
    ),
]
_BY_NAME = {op.name: op for op in _TABLE}
SIGNATURES = Registry(_BY_NAME, _BY_NAME.__getitem__)
