"""The oracle of a bundled reference. Unlike a user's, it declares its dtypes and its params."""

from dataclasses import replace
from functools import cached_property

from ...core.call import Call
from ...core.formats import F64
from ...core.signature import Signature
from ..graph.nodes import ordered
from ..graph.plain import Plain, checked_index
from ..like.oracle import Like
from .definition import definition_of


class Bundled(Like):
    bundled = True

    @cached_property
    def signature(self) -> Signature:
        own = definition_of(self.name)
        # Most fused kernels work in float32 inside, and make no claim about float64.
        return replace(
            super().signature, summary=own.summary, formats=own.formats, params=own.params, on_request=(F64,)
        )

    def refuse_bad_labels(self, call: Call) -> None:
        """Before a kernel meets them, and is blamed for raising."""
        for node in ordered(self.graph(call).outputs.values()):
            if node.op == "gather":
                checked_index(node, Plain(call.inputs)(node.args[1]), node.args[0].shape[node.detail])
