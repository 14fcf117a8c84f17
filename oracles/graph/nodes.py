"""The graph: its nodes, and the few kinds of step from which every reference is built.

A node's value is exact, with no rounding on the way. Its `fmt` says to what a kernel may round it.
All the arguments of a step have one rank, and those of an element-wise step have one shape.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ...core.call import Array, Shape
from ...core.formats import BOOL, F32, INT64, Format, holds, narrowest_holding, of

LEAVES = frozenset({"input", "constant", "scalar"})
# These move elements, and change none. `detach` stops a derivative, and `rule` has one of its own.
VIEWS = frozenset(
    {"reshape", "permute", "slice", "spread", "window", "stagger", "broadcast", "concat", "detach", "rule"}
)
# An element of these depends on many elements of an argument, or on one that an index picks.
ACROSS = frozenset({"sum", "max", "argmax", "argsort", "cumsum", "matmul", "gather", "scatter_add"})
# All other steps are element-wise: those below, the arithmetic, and the `functions`.
# `roundoff` is zero, with the error of rounding its argument to the dtype of the inputs.
# `reaches` and `same` both test whether an element is its row's maximum: see `derivatives`.
TESTS = frozenset({"less", "less_equal", "equal", "isnan", "reaches", "same"})
# `quantise` gives the nearest number of its format: see `like.quantisers`.
# `binade` gives the largest power of two that is not above its argument, or else zero.
WHOLE = frozenset({"floor", "trunc", "round", "quantise", "binade"})
SATURATED = "saturated"  # the detail of a cast that follows a clamp to its format's range
BITWISE = frozenset({"and", "or", "xor"})
# Their result is one of their arguments, but for its sign.
SELECTIONS = frozenset({"neg", "abs", "maximum", "where"})


class Origin(NamedTuple):
    """Where in the reference a step comes from."""

    file: str = ""
    line: int = 0
    name: str = ""  # of the operation that the user called, such as "mean"
    backward: bool = False  # whether it is a step of that operation's gradient


_NOWHERE = Origin()
_ORIGIN = ContextVar("origin", default=_NOWHERE)


@contextmanager
def at(origin: Origin) -> Iterator[None]:
    """Nodes that are made inside have this origin."""
    token = _ORIGIN.set(origin)
    try:
        yield
    finally:
        _ORIGIN.reset(token)


def named(name: str) -> AbstractContextManager[None]:
    """Nodes that are made inside keep the present file and line, under this name."""
    return at(_ORIGIN.get()._replace(name=name))


Term: TypeAlias = "Node | float"


def _operator(op: str, swap: bool = False) -> Callable[[Node, Term], Node]:
    return lambda self, other: apply(op, other, self) if swap else apply(op, self, other)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: str
    args: tuple[Node, ...]
    shape: Shape
    fmt: Format
    detail: Any = None  # the function that makes each kind of step says what this holds
    origin: Origin = field(default_factory=_ORIGIN.get)

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swap=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swap=True)

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __abs__(self) -> Node:
        return apply("abs", self)

    def __repr__(self) -> str:
        return f"<{self.op} {self.fmt}{list(self.shape)}, line {self.origin.line}>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def elementwise(self) -> bool:
        return not (self.op in LEAVES or self.op in VIEWS or self.op in ACROSS)


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Node, ...]
    outputs: Mapping[str, Node]
    # The outputs that the reference does not return, but leaves in an input: each with that input's place.
    written: Mapping[str, int] = field(default_factory=dict)
    # Whether Python saw a value of an input, so that the graph holds for these inputs alone.
    specialised: bool = False


def ordered(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The nodes that `roots` depend on, each after its arguments, as far back as those that are `known`."""
    done: dict[Node, None] = {}
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            done[node] = None
        elif node not in seen and node not in known:
            seen.add(node)
            stack += [(node, True), *((arg, False) for arg in reversed(node.args))]
    return list(done)


def rewritten(roots: Iterable[Node], change: Callable[[Node, Node], Node]) -> dict[Node, Node]:
    """Each node's counterpart: `change(node, the same step on its arguments' counterparts)`."""
    new: dict[Node, Node] = {}
    for node in ordered(roots):
        args = tuple(new[arg] for arg in node.args)
        with at(node.origin):
            new[node] = change(node, node if args == node.args else replace(node, args=args))
    return new


def working(fmt: Format) -> Format:
    """The format in which a step works before it rounds to `fmt`."""
    return F32 if fmt.floating and fmt.bits < 32 else fmt


def argument(place: int, shape: Shape, fmt: Format) -> Node:
    return Node("input", (), shape, fmt, place)


def constant(array: Array) -> Node:
    """Exact values, in their own dtype. The array is not copied."""
    return Node("constant", (), array.shape, of(array.dtype), array)


def scalar(value: float, fmt: Format) -> Node:
    """A number as the reference wrote it. A kernel may round it to `fmt`."""
    return Node("scalar", (), (), fmt, float(value))


def full(shape: Shape, value: float, fmt: Format) -> Node:
    return broadcast(scalar(value, fmt), shape)


def _common(args: Iterable[Term]) -> Format:
    nodes = [x for x in args if isinstance(x, Node)]
    floats = [x.fmt for x in nodes if x.fmt.floating]
    if floats:
        return narrowest_holding(floats) or floats[0]
    return nodes[0].fmt if len({x.fmt for x in nodes}) == 1 else INT64


def apply(op: str, *args: Term, fmt: Format | None = None, detail: Any = None) -> Node:
    """An element-wise step. The arguments broadcast, and `fmt` is the one in which it takes them.

    `add`, `sub`, `mul`, `div` and `square` round to `fmt`, and `quotient` is a division that does not.
    A step on integers never wraps around: see `cast`.
    """
    first = int(op == "where")  # a condition keeps its format
    fmt = fmt or _common(args[first:])
    nodes = [x if isinstance(x, Node) else scalar(x, fmt) for x in args]
    if op in SELECTIONS:
        nodes[first:] = [cast(x, fmt) for x in nodes[first:]]
    shape = nodes[0].shape
    if any(x.shape != shape for x in nodes):
        shape = np.broadcast_shapes(*(x.shape for x in nodes))
    if op == "mul" and nodes[0] is nodes[1]:  # the two factors have one error, not two independent ones
        op, nodes = "square", nodes[:1]
    return Node(op, tuple(broadcast(x, shape) for x in nodes), shape, BOOL if op in TESTS else fmt, detail)


def where(condition: Node, yes: Term, no: Term, fmt: Format | None = None) -> Node:
    return apply("where", condition, yes, no, fmt=fmt)


def maximum(a: Term, b: Term, tie: float = 0.5, fmt: Format | None = None) -> Node:
    """NaN if either is. Where they are equal, `a` has the share `tie` of the derivative."""
    return apply("maximum", a, b, fmt=fmt, detail=tie)


def cast(x: Node, fmt: Format) -> Node:
    """As C converts: a float is truncated to an integer, and an integer wraps into a narrower one."""
    if x.fmt is fmt:
        return x
    if fmt is BOOL:
        return apply("equal", apply("equal", x, 0), 0)
    if not fmt.infinities:  # it saturates, as in PyTorch; the NaN of other libraries counts as an overflow
        x = x if x.fmt.floating and holds(x.fmt, fmt) else cast(x, F32)
        x = maximum(x, -fmt.largest if fmt.signed else fmt.tiny, tie=1)
        return apply("cast", -maximum(-x, -fmt.largest, tie=1), fmt=fmt, detail=SATURATED)
    if fmt.kind == "integer":
        x = apply("trunc", x) if x.fmt.floating else x
        x = x if fmt.bits == 64 or x.fmt is BOOL else apply("wrap", x, fmt=fmt)
    return x if x.fmt is fmt else apply("cast", x, fmt=fmt)


def unsaturated(node: Node) -> Node:
    """What a step `cast` was given, before any clamp of its own."""
    x = node.args[0]
    return x.args[0].args[0].args[0].args[0] if node.detail == SATURATED else x


def rounds(node: Node) -> bool:
    """Whether an element-wise step may round its result."""
    if not node.fmt.floating or node.op in SELECTIONS or node.op in WHOLE or node.op == "quotient":
        return False
    return node.op != "cast" or not (node.args[0].fmt is BOOL or holds(node.fmt, node.args[0].fmt))


def _view(op: str, x: Node, shape: Iterable[int], detail: Any = None) -> Node:
    return Node(op, (x,), tuple(shape), x.fmt, detail)


def reshape(x: Node, shape: Sequence[int]) -> Node:
    assert prod(shape) == x.size
    x = x.args[0] if x.op == "reshape" else x
    return x if x.shape == tuple(shape) else _view("reshape", x, shape)


def permute(x: Node, order: Sequence[int]) -> Node:
    if list(order) == sorted(order):
        return x
    return _view("permute", x, (x.shape[i] for i in order), tuple(order))


def transposed(x: Node) -> Node:
    return permute(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _with(shape: Shape, axes: Sequence[int], length: int) -> Shape:
    return tuple(length if i in axes else n for i, n in enumerate(shape))


def sliced(x: Node, axis: int, places: range) -> Node:
    """The elements at these places along an axis. The step may be negative."""
    if places == range(x.shape[axis]):
        return x
    return _view("slice", x, _with(x.shape, [axis], len(places)), (axis, places))


def spread(x: Node, axis: int, places: range, length: int) -> Node:
    """The reverse of `sliced`: `x` at these places of an axis of this length, and zeros between."""
    return _view("spread", x, _with(x.shape, [axis], length), (axis, places))


class Sliding(NamedTuple):
    """Tap t of window p is at the place `p * stride + t * dilation` of an axis."""

    taps: int  # the axis that counts the taps
    axis: int
    stride: int
    dilation: int


def window(x: Node, sliding: Sliding, size: int, count: int) -> Node:
    """So many windows of this size. Along the axis of the taps, `x` has that length or one."""
    shape = _with(_with(x.shape, [sliding.taps], size), [sliding.axis], count)
    return _view("window", x, shape, sliding)


def stagger(x: Node, sliding: Sliding, length: int) -> Node:
    """The reverse of `window`: each tap's elements at their places on an axis of this length."""
    return _view("stagger", x, _with(x.shape, [sliding.axis], length), sliding)


def broadcast(x: Node, shape: Sequence[int]) -> Node:
    if x.shape == (shape := tuple(shape)):
        return x
    x = x.args[0] if x.op == "broadcast" else x
    x = reshape(x, (1,) * (len(shape) - x.ndim) + x.shape)
    return x if x.shape == shape else _view("broadcast", x, shape)


def concat(parts: Sequence[Node], axis: int) -> Node:
    """The parts have one format."""
    length = sum(x.shape[axis] for x in parts)
    return Node("concat", tuple(parts), _with(parts[0].shape, [axis], length), parts[0].fmt, axis)


def detach(x: Node) -> Node:
    return _view("detach", x, x.shape)


def with_rule(name: str, y: Node, x: Node, axes: Sequence[int]) -> Node:
    """`y`, which is the softmax, log_softmax or logsumexp of `x`. Its derivative starts from its value."""
    return Node("rule", (y, x), y.shape, y.fmt, (name, tuple(axes)))


def with_slope(y: Node, linear: Node) -> Node:
    """`y`, with the derivative of `linear` in place of its own, as a user's rule states it."""
    return Node("rule", (y, linear), y.shape, y.fmt, ("stated", ()))


def without_slope(y: Node, xs: Sequence[Node], why: str) -> Node:
    """`y`, which depends on `xs`. To ask for its derivative is an error with this message."""
    link = concat([cast(reshape(x, [x.size]), y.fmt) for x in xs], 0)
    return Node(
        "rule", (y, broadcast(reshape(total(link, [0]), ()), y.shape)), y.shape, y.fmt, ("refused", why)
    )


def with_pullbacks(y: Node, operands: Sequence[Node], pullbacks: Sequence[Callable[..., Node]]) -> Node:
    """`y`, with a formula for each operand's gradient: `pullback(gradient, *operands)`."""
    return Node("rule", (y, *operands), y.shape, y.fmt, ("pullbacks", tuple(pullbacks)))


def total(x: Node, axes: Sequence[int], fmt: Format | None = None) -> Node:
    """A sum that keeps its axes, at length one. It is added up in the `working` format, and then rounded."""
    fmt = fmt or (x.fmt if x.fmt.floating else INT64)
    axes = tuple(sorted(i for i in axes if x.shape[i] != 1))
    return Node("sum", (x,), _with(x.shape, axes, 1), fmt, axes) if axes else cast(x, fmt)


def largest(x: Node, axes: Sequence[int], first: bool = False) -> Node:
    """A maximum that keeps its axes. Ties share its derivative, or along one axis the `first` takes it."""
    return Node("max", (x,), _with(x.shape, axes, 1), x.fmt, (tuple(sorted(axes)), first))


def argmax(x: Node, axis: int) -> Node:
    """The first place of the maximum. It keeps its axis."""
    return Node("argmax", (x,), _with(x.shape, [axis], 1), INT64, axis)


class Ranking(NamedTuple):
    axis: int
    ranks: range  # the largest element has the rank 0
    # Equal elements keep their order, or come in any; or all those of these ranks come in any.
    order: Literal["stable", "sorted", "unsorted"]


def argsort(x: Node, ranking: Ranking) -> Node:
    """The places of the elements of these ranks."""
    return Node("argsort", (x,), _with(x.shape, [ranking.axis], len(ranking.ranks)), INT64, ranking)


def cumsum(x: Node, axis: int, fmt: Format | None = None) -> Node:
    return Node("cumsum", (x,), x.shape, fmt or (x.fmt if x.fmt.floating else INT64), axis)


def matmul(a: Node, b: Node, fmt: Format | None = None) -> Node:
    """Of at least two axes each. The others broadcast. It adds up as `total` does."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (reshape(x, (1,) * (len(batch) + 2 - x.ndim) + x.shape) for x in (a, b))
    return Node("matmul", (a, b), (*batch, a.shape[-2], b.shape[-1]), fmt or _common((a, b)))


def gather(x: Node, index: Node, axis: int) -> Node:
    """As `np.take_along_axis`, with no negative index. Off the axis `index` is like `x`, or of length one."""
    return Node("gather", (x, index), _with(x.shape, [axis], index.shape[axis]), x.fmt, axis)


def scatter_add(x: Node, index: Node, axis: int, length: int) -> Node:
    """The reverse of `gather`: each element of `x` is added to its place on an axis of this length."""
    return Node("scatter_add", (x, index), _with(x.shape, [axis], length), x.fmt, axis)


def by_rank(node: Node) -> bool:
    """Whether it gathers or scatters by an `argsort`, along the axis that was sorted."""
    index = node.args[-1]
    return node.op in ("gather", "scatter_add") and index.op == "argsort" and index.detail.axis == node.detail


def adds_nothing(node: Node) -> bool:
    """Whether it is a `scatter_add` that sends at most one element to each place."""
    return node.op == "scatter_add" and (node.args[0].shape[node.detail] == 1 or by_rank(node))
