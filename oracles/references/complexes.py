"""Complex numbers inside a watched definition. Each is a pair of reals, and each of those has a radius.

The operators here are written in the reals' own, so the watch follows their errors too.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from mpmath import mp

Pair: TypeAlias = tuple[Any, Any]


def is_complex(x: object) -> bool:
    return isinstance(x, complex) or hasattr(x, "_mpc_")


def join(re: Any, im: Any) -> Any:
    """Without rounding. The parts are kept, since they carry the radii."""
    z: Any = object.__new__(mp.mpc)
    z._mpc_, z.parts = (re._mpf_, im._mpf_), (re, im)
    return z


def split(z: Any) -> Pair:
    """The parts of any number."""
    if isinstance(z, complex):
        return mp.convert(z.real), mp.convert(z.imag)
    if not hasattr(z, "_mpc_"):
        return z if hasattr(z, "_mpf_") else mp.convert(z), mp.zero
    return getattr(z, "parts", None) or (_real(z._mpc_[0]), _real(z._mpc_[1]))


def _real(raw: object) -> Any:
    x: Any = object.__new__(mp.mpf)
    x._mpf_ = raw
    return x


def _product(x: Pair, y: Pair) -> Any:
    return join(x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0])


def _quotient(x: Pair, y: Pair) -> Any:
    (re, im), norm = split(_product(x, (y[0], -y[1]))), y[0] * y[0] + y[1] * y[1]
    return join(re / norm, im / norm)


BINARY: dict[str, Callable[[Pair, Pair], Any]] = {
    "add": lambda x, y: join(x[0] + y[0], x[1] + y[1]),
    "sub": lambda x, y: join(x[0] - y[0], x[1] - y[1]),
    "mul": _product,
    "truediv": _quotient,
    "eq": lambda x, y: x[0] == y[0] and x[1] == y[1],
    "ne": lambda x, y: x[0] != y[0] or x[1] != y[1],
}
UNARY: dict[str, Callable[[Pair], Any]] = {
    "__neg__": lambda x: join(-x[0], -x[1]),
    "__pos__": lambda x: join(+x[0], +x[1]),
    "__bool__": lambda x: bool(x[0]) or bool(x[1]),
    "conjugate": lambda x: join(x[0], -x[1]),
    "real": lambda x: x[0],
    "imag": lambda x: x[1],
}


def construct(real: Any = 0, imag: Any = 0) -> Any:
    """As `mp.mpc`."""
    (a, b), (c, d) = split(real), split(imag)
    return join(a - d, b + c)
