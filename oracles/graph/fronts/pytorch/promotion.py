"""PyTorch's dtypes, and which of them an operator works in."""

from __future__ import annotations

from functools import reduce

import torch

from .....core import formats
from .....core.formats import BOOL, INT64, Format
from ...nodes import Node, Term

FORMATS = {
    getattr(torch, fmt.name): fmt
    for fmt in formats.FORMATS
    if fmt.kind != "complex" and hasattr(torch, fmt.name)
}
DTYPES = {fmt: dtype for dtype, fmt in FORMATS.items()}


def promoted(*terms: Term | None) -> Format:
    """A tensor with no axes, and after it a number, counts only if it is of a higher kind."""
    found = BOOL
    tensors = [x for x in terms if isinstance(x, Node)]
    numbers = [format_of(x) for x in terms if x is not None and not isinstance(x, Node)]
    for group in ([x.fmt for x in tensors if x.ndim], [x.fmt for x in tensors if not x.ndim], numbers):
        fmt = reduce(
            lambda a, b: a if a is b else FORMATS[torch.promote_types(DTYPES[a], DTYPES[b])], group or [BOOL]
        )
        found = fmt if (fmt.floating, fmt is not BOOL) > (found.floating, found is not BOOL) else found
    return found


def format_of(number: float) -> Format:
    return BOOL if isinstance(number, bool) else INT64 if isinstance(number, int) else real(INT64)


def real(fmt: Format) -> Format:
    return fmt if fmt.floating else FORMATS[torch.get_default_dtype()]
