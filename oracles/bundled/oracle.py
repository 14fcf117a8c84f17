"""The oracle of a bundled reference. Unlike a user's, it declares its dtypes and its params."""

from dataclasses import replace
from functools import cached_property

from ...core.formats import F64
from ...core.signature import Signature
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
