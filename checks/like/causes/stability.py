"""The variance in one pass, E[x^2] - E[x]^2: as a kernel's fault, and as a weakness of its reference."""

from collections.abc import Sequence
from dataclasses import replace

from ....oracles.graph.allowance.examiner import Examiner
from ....oracles.graph.nodes import VIEWS, Node, ordered, rewritten, total
from .evidence import Trial


def _under(node: Node) -> Node:
    """Past views, casts, and the division by a count."""
    while (
        node.op in VIEWS
        or node.op == "cast"
        or (node.op in ("div", "mul") and _under(node.args[1]).op == "scalar")
    ):
        node = node.args[0]
    return node


def _of(node: Node, outer: str, inner: str) -> Node | None:
    """The inner step, if the node is outer(inner(...))."""
    node = _under(node)
    return found if node.op == outer and (found := _under(node.args[0])).op == inner else None


def one_pass_in(outputs: Sequence[Node]) -> Node | None:
    steps = (x for x in ordered(outputs) if x.op == "sub")
    return next(
        (x for x in steps if _of(x.args[0], "sum", "square") and _of(x.args[1], "square", "sum")), None
    )


def _centred(node: Node) -> Node | None:
    """x - mean(x), if the node sums its squares."""
    square = _of(node, "sum", "square") if node.op == "sum" else None
    gap = square and _under(square.args[0])
    return (
        gap
        if gap and gap.op == "sub" and gap.shape == node.args[0].shape and _under(gap.args[1]).op == "sum"
        else None
    )


def _in_one_pass(old: Node, new: Node) -> Node:
    if not (gap := _centred(new)):
        return new
    x, mean = gap.args
    return total(x * x, new.detail, new.fmt) - replace(total(mean * mean, new.detail), fmt=new.fmt)


def one_pass_explains(trials: Sequence[Trial]) -> Node | None:
    """The variance's node, if the kernel is as good as the reference would be with that in one pass."""
    found = None
    for trial in trials:
        found = next(filter(_centred, trial.order), found)
        root = rewritten([trial.root], _in_one_pass)[trial.root]
        if (
            Examiner([root], trial.call.arrays, trial.examination.allow)
            .judge(0, trial.output, False)
            .failures
        ):
            return None
    # With a mean near zero nothing cancels, so a kernel that also fails there has another fault.
    typical = any(x.found.failures and x.call.recipe and x.call.recipe.inputs == "typical" for x in trials)
    return (
        None
        if typical
        and not any(x.call.recipe and x.call.recipe.inputs == "given" and x.found.failures for x in trials)
        else found
    )
