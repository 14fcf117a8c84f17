"""Element-wise steps, compiled together into one kernel that serves every shape."""

from collections.abc import Callable, Collection, Container, Sequence
from functools import cache
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from ....core.call import Array
from ....core.compile.kernel import Kernel, Record, Slot, slot, widen
from ....core.compile.lanes import Lanes
from ....core.formats import of
from ....core.targets.cpu import Cpu, launch_of
from ..nodes import Node, rounds
from .estimate import Estimate, of_planes
from .steps import Lane, Step, numbers, result

# From the last step's estimate, any further operands and further numbers: an estimate, or any planes.
Finish = Callable[[Lane, Sequence[Lane], Sequence[Lanes]], Lane | list[Lanes]]
Operand = tuple[tuple[bool, bool, bool], tuple[np.dtype[Any], ...]]  # an estimate's form, and its dtypes
Program = tuple[tuple[Step, tuple[int, ...]], ...]  # each step reads operands, or the steps before it

_MOST_STEPS = 24  # beyond this, compiling takes longer and registers run out
_COMPILING = Lock()


def unchanged(x: Lane, more: Sequence[Lane], given: Sequence[Lanes]) -> Lane:
    return x


def past_copies(node: Node) -> Node:
    """A cast to a wider format changes nothing."""
    while node.op == "cast" and not rounds(node):
        node = node.args[0]
    return node


class Group(NamedTuple):
    leaves: tuple[Node, ...]  # what it reads
    program: Program = ()
    numbers: tuple[float, ...] = ()


def group_of(root: Node, most: int, stops: Container[Node], allow: Collection[str], double: bool) -> Group:
    """The element-wise steps that lead to `root`: at most so many, and none of `stops`."""
    steps: list[Node] = []
    leaves: list[Node] = []
    entered: set[Node] = set()
    stack = [(past_copies(root), False)]
    while stack:
        node, ready = stack.pop()
        if ready:
            steps.append(node)
        elif node in entered or node in leaves:
            continue
        elif not node.elementwise or node in stops or len(entered) >= min(most, _MOST_STEPS):
            leaves.append(node)
        else:
            entered.add(node)
            stack += [(node, True), *((past_copies(arg), False) for arg in reversed(node.args))]
    places = {node: k for k, node in enumerate([*leaves, *steps])}
    program = tuple((Step.of(x), tuple(places[past_copies(arg)] for arg in x.args)) for x in steps)
    return Group(tuple(leaves), program, tuple(n for x in steps for n in numbers(x, allow, double)))


def _loaded(record: Record, dtype: np.dtype[Any]) -> Lanes:
    fmt = of(dtype)
    return (widen(record[0], fmt) if fmt.floating else record[0]).to("f64")


@cache
def _kernel(
    program: Program, operands: tuple[Operand, ...], leaves: int, finish: Finish, count: int, double: bool
) -> tuple[Kernel, tuple[bool, bool, bool] | None]:
    """With the form of the estimate that it gives, if it gives one."""
    dtypes, form = [dtype for _, own in operands for dtype in own], None

    def body(*records: Record) -> list[Record]:
        nonlocal form
        planes, given = map(_loaded, records, dtypes), list(records[-1])
        found = [of_planes(own, planes) for own, _ in operands]
        found, more = found[:leaves], found[leaves:]
        for step, reads in program:
            found.append(result(step, [found[k] for k in reads], given[: step.numbers], double))
            del given[: step.numbers]
        last = finish(found[-1], more, given)
        form = last.form if isinstance(last, Estimate) else None
        return [[x] for x in (last.planes() if isinstance(last, Estimate) else last)]

    slots = [slot(of(dtype)) for dtype in dtypes]
    kernel = Kernel("the steps of a reference", slots, body, Slot("f64", count + 1))
    launch_of(kernel, 0, None)
    return kernel, form


def run(
    group: Group,
    leaves: Sequence[Estimate[Array]],
    double: bool,
    finish: Finish = unchanged,
    more: Sequence[Estimate[Array]] = (),
    given: Sequence[float] = (),
) -> Any:
    """What `finish` gives, as arrays of the shape to which all the operands broadcast."""
    planes = [x.planes() for x in (*leaves, *more)]
    operands = tuple(
        (x.form, tuple(y.dtype for y in own)) for x, own in zip((*leaves, *more), planes, strict=True)
    )
    uniforms = np.array([*group.numbers, *given, 0], float)
    with _COMPILING:  # or each thread would compile the same kernel
        kernel, form = _kernel(group.program, operands, len(leaves), finish, len(uniforms) - 1, double)
    inputs = [np.asarray(x) for own in planes for x in own]  # the kernel cannot read a NumPy scalar
    shapes = {x.shape for x in inputs}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    outputs = [np.empty(shape, own.dtype) for own in kernel.outputs]
    if size := outputs[0].size:
        Cpu().launch(launch_of(kernel, size, uniforms), (*inputs, *outputs), alone=True)
    return outputs if form is None else of_planes(form, iter(outputs))
