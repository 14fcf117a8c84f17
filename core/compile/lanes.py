"""Traced numbers: each operation on them adds a node to a graph.

A formula is plain Python over `Lanes`, which stand for one value in each lane of a vector. `lowering` turns
its graph into vector code for the CPU or scalar code for CUDA, and `evaluate` runs it in the CUDA simulator.
Every operation rounds as IEEE 754 says, and none is ever fused or reordered.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..call import Array

DTYPES: dict[str, np.dtype[Any]] = {
    "bool": np.dtype(bool),
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
}

Operand: TypeAlias = "Lanes | float"


def _binary(op: str, result: str | None = None, swap: bool = False) -> Callable[[Lanes, Operand], Lanes]:
    def method(self: Lanes, other: Operand) -> Lanes:
        if not isinstance(other, Lanes | int | float):
            return NotImplemented
        pair = (self, self.like(other))
        return Lanes(op, result or self.type, pair[::-1] if swap else pair)

    return method


class Lanes:
    """One value per element, of one machine type. Types never mix: convert with `to` or `view`."""

    __slots__ = ("args", "detail", "op", "type")

    def __init__(self, op: str, type: str, args: tuple[Lanes, ...] = (), detail: Any = None) -> None:
        self.op, self.type, self.args, self.detail = op, type, args, detail

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    __floordiv__ = _binary("div")  # unsigned integers only
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __gt__ = _binary("lt", "bool"), _binary("lt", "bool", swap=True)
    __le__, __ge__ = _binary("le", "bool"), _binary("le", "bool", swap=True)
    equals, differs = _binary("eq", "bool"), _binary("ne", "bool")

    def __bool__(self) -> bool:
        raise TypeError("lanes have no single truth value; use `where`")

    def __neg__(self) -> Lanes:
        return Lanes("neg", self.type, (self,))

    def __abs__(self) -> Lanes:
        return Lanes("abs", self.type, (self,))

    def __invert__(self) -> Lanes:
        return Lanes("not", self.type, (self,))

    def like(self, value: Operand) -> Lanes:
        """`value` as lanes of this type."""
        if not isinstance(value, Lanes):
            return constant(value, self.type)
        if value.type != self.type:
            raise TypeError(f"{self.type} and {value.type} do not mix")
        return value

    def to(self, type: str) -> Lanes:
        """Convert the value. A float becomes an integer by truncation, and must fit."""
        return self if type == self.type else Lanes("to", type, (self,))

    def view(self, type: str) -> Lanes:
        """Reinterpret the bits."""
        return self if type == self.type else Lanes("view", type, (self,))

    @property
    def bits(self) -> Lanes:
        return self.view(f"u{self.type[1:]}")

    def sqrt(self) -> Lanes:
        return Lanes("sqrt", self.type, (self,))

    def rint(self) -> Lanes:
        return Lanes("rint", self.type, (self,))

    def isnan(self) -> Lanes:
        return self.differs(self)

    def isinf(self) -> Lanes:
        return abs(self).equals(np.inf)

    def isfinite(self) -> Lanes:
        return abs(self) < np.inf

    def signbit(self) -> Lanes:
        return self.view(f"i{self.type[1:]}") < 0


def constant(value: float, type: str) -> Lanes:
    return Lanes("constant", type, (), float(value) if type == "f64" else DTYPES[type].type(value).item())


def _alike(*operands: Operand) -> tuple[Lanes, ...]:
    for model in operands:
        if isinstance(model, Lanes):
            return tuple(map(model.like, operands))
    return _alike(constant(0, "f64"), *operands)[1:]


def fma(a: Operand, b: Operand, c: Operand) -> Lanes:
    args = _alike(a, b, c)
    return Lanes("fma", args[0].type, args)


def by_multiplier(x: Lanes) -> Lanes:
    """The same sum or difference of floats, which a CPU may work out as fma(±1, b, a).

    Some have adders apart from their multipliers, so a formula that only adds leaves half of them idle.
    """
    assert x.op in ("add", "sub") and x.type[0] == "f"
    return Lanes(x.op, x.type, x.args, "by multiplier")


def where(mask: Lanes, yes: Operand, no: Operand) -> Lanes:
    """`yes` where the mask holds, else `no`. If both are plain numbers, the result is float64."""
    args = _alike(yes, no)
    return Lanes("where", args[0].type, (mask, *args))


def minimum(a: Operand, b: Operand) -> Lanes:
    """The smaller; `b` if either is NaN, as in the x86 instruction."""
    x, y = _alike(a, b)
    return where(x < y, x, y)


def maximum(a: Operand, b: Operand) -> Lanes:
    """The larger; `b` if either is NaN."""
    x, y = _alike(a, b)
    return where(x > y, x, y)


def copysign(size: Operand, sign: Lanes) -> Lanes:
    return (abs(sign.like(size)).bits | (sign.bits & sign.like(-0.0).bits)).view(sign.type)


def divide(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """`divmod` for int64 lanes that are not negative."""
    quotient = (x.bits // y.bits).view("i64")
    return quotient, x - quotient * y


def power_of_two(exponent: Lanes) -> Lanes:
    """2^exponent, for float64 lanes that hold a whole number in [-1022, 1023]."""
    # Adding 2^52 leaves the biased exponent in the low bits, with no conversion to an integer.
    return ((exponent + (2.0**52 + 1023)).bits << 52).view("f64")


def exponent_field(x: Lanes) -> Lanes:
    """floor(log2 |x|) as float64, for normal float64 x; -1023 below that range and 1024 above."""
    # The reverse of `power_of_two`: in the low bits of 2^52, the field reads as 2^52 + field.
    return ((abs(x).bits >> 52) | x.like(2.0**52).bits).view("f64") - (2.0**52 + 1023)


def usually(mask: Lanes, usual: Sequence[Lanes], rare: Sequence[Lanes]) -> tuple[Lanes, ...]:
    """`where(mask, usual[i], rare[i])` for each i, but `rare` is computed only if some lane needs it."""
    branch = Lanes("branch", "tuple", (mask, *usual), tuple(rare))
    return tuple(Lanes("item", x.type, (branch,), i) for i, x in enumerate(usual))


def lookup(table: Array, index: Lanes) -> Lanes:
    """`table[index]`, from a table compiled in. The index must be in range in every lane, NaN or not."""
    type = f"{table.dtype.kind}{8 * table.itemsize}"
    return Lanes("lookup", type, (index,), table.tobytes())


def element(table: Lanes, index: Lanes, type: str) -> Lanes:
    """`lookup` in a table in memory. Its address is the same in every lane, and the index is unsigned."""
    return Lanes("element", type, (table, index))


def row(table: Lanes, index: Lanes, type: str) -> tuple[Lanes, ...]:
    """The four values of row `index`, from a table in memory that is aligned to 16 bytes."""
    loaded = Lanes("row", "tuple", (table, index), type)
    return tuple(Lanes("item", type, (loaded,), i) for i in range(4))


def approximate(instruction: str, exact: Lanes, *args: Lanes) -> Lanes:
    """A PTX instruction on CUDA, and `exact` everywhere else."""
    return Lanes("ptx", exact.type, (exact, *args), instruction)


def load(address: Lanes, type: str, count: int = 1) -> tuple[Lanes, ...]:
    """`count` neighbouring values. On CUDA the address is aligned to their total size, or to 16 bytes."""
    loaded = Lanes("load", "tuple", (address,), (type, count))
    return tuple(Lanes("item", type, (loaded,), i) for i in range(count))


def store(address: Lanes, values: Sequence[Lanes]) -> Lanes:
    """Write neighbouring values. Only a `Scalar` formula may store, and only the stores it returns happen."""
    return Lanes("store", "void", (address, *values))


def atomic(op: str, mask: Lanes, address: Lanes, value: Lanes) -> Lanes:
    """An atomic "add" or "max" of a u32 or u64 on CUDA, where `mask` holds. Return it, as with `store`."""
    return Lanes("atomic", "void", (mask, address, value), op)


def ready(values: Sequence[Lanes]) -> Lanes:
    """Compute `values` now. Returned before the stores, it lets all the loads be in flight at once."""
    return Lanes("ready", "void", tuple(values))


def ordered(roots: Iterable[Lanes], known: Container[int] = (), rare: bool = False) -> list[Lanes]:
    """The nodes that `roots` depend on, each after its arguments.

    Those whose `id` is `known` are left out, and so is the rare side of `usually` unless `rare` is set.
    """
    order: list[Lanes] = []
    seen: set[int] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif id(node) not in seen and id(node) not in known:
            seen.add(id(node))
            stack.append((node, True))
            args = (*node.args, *node.detail) if rare and node.op == "branch" else node.args
            stack += [(arg, False) for arg in reversed(args)]
    return order


def fingerprint(roots: Sequence[Lanes]) -> str:
    """A hash of the computation itself, so that no edit anywhere can leave a cached kernel stale."""
    places: dict[int, int] = {}
    rows = []
    for node in ordered(roots, rare=True):
        detail = [places[id(x)] for x in node.detail] if node.op == "branch" else node.detail
        rows.append((node.op, node.type, [places[id(x)] for x in node.args], detail))
        places[id(node)] = len(places)
    return hashlib.sha256(repr((rows, [places[id(root)] for root in roots])).encode()).hexdigest()
