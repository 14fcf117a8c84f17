"""The tensors among the arguments and the results of a call."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def tensors_in(tree: Any) -> list[Any]:
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def floats(tensors: Iterable[Any]) -> list[Any]:
    """Those that hold any."""
    return [x for x in tensors if (x.is_floating_point() or x.is_complex()) and x.numel() and not x.is_meta]


def is_plain(x: Any) -> bool:
    """Whether its elements lie in a storage of its own."""
    subclass = type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return x.layout is torch.strided and not (x.is_nested or x.is_quantized or x.is_meta or subclass)


def plain_floats(tree: Any) -> list[Any]:
    return list(filter(is_plain, floats(tensors_in(tree))))
