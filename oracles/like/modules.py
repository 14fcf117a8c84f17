"""A PyTorch module as a function of its inputs and its state, so that a parameter is one more array."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ...core.errors import InputError
from ...core.foreign import dtype_name, is_tensor

PREFIX = "self."  # no parameter of `forward` can have such a name
MOST_NAMED = 6


def is_module_class(x: Any) -> bool:
    return "torch" in sys.modules and isinstance(x, type) and issubclass(x, sys.modules["torch"].nn.Module)


def _keyword(key: str) -> str:
    return PREFIX + key.replace("_orig_mod.", "")  # as `torch.compile` renames what it wraps


def _holder(module: Any, forward: Callable[..., Any]) -> Any:
    holder = sys.modules["torch"].nn.Sequential(module)
    holder.forward = partial(forward, module)
    return holder


class Functional:
    """Takes the module's parameters and buffers as keywords, such as `self.conv.weight`."""

    def __init__(self, module: Any, forward: Callable[..., Any] | None = None) -> None:
        """`forward` stands for the module's own, and takes the module first."""
        self._holder = _holder(module, forward or type(module).__call__)
        inner = getattr(module, "_orig_mod", module)
        self.module, self.forward, self.__name__ = module, inner.forward, type(inner).__name__
        tensors = {key: x for key, x in module.state_dict(keep_vars=True).items() if is_tensor(x)}
        self._keys = {_keyword(key): f"0.{key}" for key in tensors}
        self.state = {_keyword(key): x for key, x in tensors.items()}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        state = {key: kwargs.pop(name) for name, key in self._keys.items() if name in kwargs}
        return sys.modules["torch"].func.functional_call(self._holder, state, args, kwargs)

    @property
    def layout(self) -> dict[str, str]:
        """The dtype and the shape of each tensor."""
        return {k: f"{dtype_name(x)}{list(x.shape)}" for k, x in self.state.items()}

    def refuse_other(self, wanted: dict[str, str]) -> None:
        """`wanted` is the reference's `layout`. A kernel may have more buffers, but no more parameters."""
        own, trained = self.layout, {_keyword(key) for key, _ in self.module.named_parameters()}
        flaws = [
            *(f"it lacks {k}, {text}" for k, text in wanted.items() if k not in own),
            *(f"its {k} is {own[k]}, not {text}" for k, text in wanted.items() if own.get(k, text) != text),
            *(f"it also has {k}, {text}" for k, text in own.items() if k in trained and k not in wanted),
        ]
        if flaws:
            more = f"; and {len(flaws) - MOST_NAMED} more" * (len(flaws) > MOST_NAMED)
            raise InputError(
                f"the parameters of {self.__name__} differ from the reference's: "
                + "; ".join(flaws[:MOST_NAMED])
                + more
            )
