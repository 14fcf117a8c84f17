"""The shapes that each op is timed on. An op that is not in `SPECIAL` is element-wise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import isqrt, prod
from typing import Literal

from ...core.call import Params, Shape

FEW_SLOTS, FEW_PER_LINE, COLUMNS = 1024, 16, 64
COMPONENTS = {"scalar": (), "vector": (3,), "matrix": (3, 3), "quaternion": (4,)}


@dataclass(frozen=True)
class Operand:
    shape: Shape
    # Magnitudes in [2^-4, 2^4]; terms whose long sums stay finite; factors whose long products do; indices.
    values: Literal["typical", "terms", "factors", "indices"] = "typical"
    extent: int = 0  # indices lie below it
    transposed: bool = False


@dataclass(frozen=True)
class Work:
    operands: tuple[Operand, ...]
    elements: int
    params: Params = field(default_factory=dict)  # those that the shapes decide
    blas: bool = False  # a matrix product, whose yardstick is BLAS and not a copy


# From the size, the number of inputs and the params; None where the layout makes no sense for them.
Layout = Callable[[int, int, Params], Work | None]


def _grid(size: int) -> Shape:
    columns = isqrt(size)
    return size // columns, columns


def _contiguous(size: int, arity: int, params: Params) -> Work:
    return Work((Operand((size,)),) * arity, size)


def _last_differs(how: str, size: int, arity: int, params: Params) -> Work | None:
    grid = _grid(size)
    last = {
        "broadcast": Operand(grid[1:]),
        "scalar": Operand(()),
        "transposed": Operand(grid, transposed=True),
    }
    if arity == 1 and how != "transposed":
        return None
    return Work((*[Operand(grid)] * (arity - 1), last[how]), prod(grid))


def _compound(size: int, arity: int, params: Params) -> Work:
    left, right = (COMPONENTS[kind] for kind in params["overload"].split("/"))
    batch = max(size // prod(left + right), 1)
    return Work((Operand((batch, *left)), Operand((batch, *right))), batch * prod(left + right))


def _indexed(along: str, many: bool, size: int, arity: int, params: Params) -> Work:
    if along == "1d":
        shape, dim, slots = (size,), 0, max(size // 4, 1) if many else FEW_SLOTS
    elif along == "rows":  # each row is indexed within itself
        shape, dim, slots = _grid(size), 1, isqrt(size) if many else FEW_PER_LINE  # type: ignore[assignment]
    else:
        lines = max(size // COLUMNS, 1)
        shape, dim, slots = (lines, COLUMNS), 0, max(lines // 4, 1) if many else FEW_PER_LINE  # type: ignore[assignment]
    values: Literal["factors", "terms"] = "factors" if params.get("update") == "mul" else "terms"
    tensor = Operand((*shape[:dim], slots, *shape[dim + 1 :]), values)
    operands = tensor, Operand(shape, "indices", slots), Operand(shape, values)
    return Work(operands[:arity], prod(shape), {"dim": dim})


def _reduced(params: Params, size: int, arity: int, _: Params) -> Work:
    return Work((Operand(_grid(size), "terms"),), prod(_grid(size)), params)


def _product(batched: bool, size: int, arity: int, params: Params) -> Work:
    """Its elements are multiply-adds, eight times `size` of them: 2^24 is a product of order 512."""
    order = max(round((8 * size) ** (1 / 3) / 8) * 8, 2)
    shape = (max(8 * size // 32**3, 1), 32, 32) if batched else (order, order)
    return Work((Operand(shape, "factors"), Operand(shape, "terms")), prod(shape) * shape[-1], blas=True)


ELEMENTWISE: Mapping[str, Layout] = {
    "contiguous": _contiguous,
    **{how: partial(_last_differs, how) for how in ("broadcast", "scalar", "transposed")},
}
INDEXED: Mapping[str, Layout] = {
    f"{along}-{slots}": partial(_indexed, along, slots == "many")
    for along in ("1d", "rows", "columns")
    for slots in ("few", "many")
}
SPECIAL: Mapping[str, Mapping[str, Layout]] = {
    "div_approx": {"contiguous": _compound},
    "scatter": INDEXED,
    "gather": INDEXED,
    "sum": {
        name: partial(_reduced, {"axes": axes})
        for name, axes in (("total", None), ("rows", [1]), ("columns", [0]))
    },
    "softmax": {name: partial(_reduced, {"axis": axis}) for name, axis in (("rows", 1), ("columns", 0))},
    "matmul": {"square": partial(_product, False), "batched": partial(_product, True)},
}
LAYOUTS = tuple(dict.fromkeys(name for layouts in (ELEMENTWISE, *SPECIAL.values()) for name in layouts))

# Unless others are named. Ops with many layouts would otherwise have thousands of rows.
DEFAULT_PARAMS: Mapping[str, Params] = {"scatter": {"update": "add"}}
DEFAULT_DTYPES = {"scatter": ("bfloat16", "float32"), "gather": ("bfloat16", "float32")}

# A survey of every op: a format of each width, the two passes of training, and sizes at which the cost
# of a call, the cache and memory decide in turn. None is a power of two, to which kernels tend to be tuned.
SURVEY_DTYPES, SURVEY_MODES = ("bfloat16", "float32", "float64"), ("forward", "vjp")
SURVEY_SIZES = (1000, 90_000, 4_000_000)
# Larger, so that the largest arrays of a batch of products are as large as other ops' are.
SURVEY_OWN_SIZES = {"matmul": tuple(4 * size for size in SURVEY_SIZES)}
# Of an op with many variants, it takes these.
SURVEY_PARAMS: Mapping[str, tuple[Params, ...]] = {
    "cast": tuple({"to": name} for name in SURVEY_DTYPES),
    "div_approx": ({"overload": "scalar/scalar"}, {"overload": "vector/scalar"}),
}


def layouts_of(op: str, named: tuple[str, ...]) -> dict[str, Layout]:
    """Those named, or all for `all`. With none named, an element-wise op has only the contiguous one."""
    own = SPECIAL.get(op, ELEMENTWISE)
    wanted = own if "all" in named else named or (own if op in SPECIAL else ("contiguous",))
    return {name: layout for name, layout in own.items() if name in wanted}
