"""The model of `lastbit audit FILE.py`, and one pass through it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ...core.call import Target
from ...core.errors import InputError
from ...core.formats import Format
from ...oracles.like.example import Sizes
from ..adapters.source import find, home_of
from ..adapters.spec import Spec
from ..adapters.torch import Tensors
from ..like.problem import Problem
from .tensors import floats, tensors_in

MOST_BYTES = 2**30  # of the inputs


@dataclass(frozen=True)
class Model:
    """Its methods run the user's code, and raise whatever that does."""

    module: Any
    inputs: Any  # by position, or in a dict by name
    backward: bool

    @staticmethod
    def of(text: str, sizes: Sizes, seed: int, device: Target, fmt: Format | None, backward: bool) -> "Model":
        spec = Spec(text := f"{text}:Model" if text.endswith(".py") or ":" not in text else text)
        if fmt and not (fmt.kind == "real" and fmt.bits >= 16):
            raise InputError(f"a model runs in bfloat16, float16, float32 or float64, and not in {fmt}")
        Tensors(device)  # refuses a device that PyTorch does not find
        problem = Problem(find(spec, text), home_of(spec, text), sizes, seed, device)
        dtype = fmt and getattr(torch, fmt.name)

        def converted(x: Any) -> Any:
            # The copy is no leaf, so the model may change it in place.
            return x.to(dtype).requires_grad_(backward).clone() if x.is_floating_point() else x

        problem.refuse_inputs(MOST_BYTES)
        inputs = tree_map_only(torch.Tensor, converted, problem.inputs({}))
        return Model(problem.module.to(dtype), inputs, backward)

    def run(self) -> None:
        """The backward pass starts from the losses, or with none from random gradients of the outputs."""
        args, kwargs = ((), self.inputs) if isinstance(self.inputs, Mapping) else (self.inputs, {})
        with torch.set_grad_enabled(self.backward):
            outputs = [y for y in floats(tensors_in(self.module(*args, **kwargs))) if y.requires_grad]
        outputs = [y for y in outputs if not y.ndim] or outputs
        with torch._C._DisableTorchDispatch():  # these calls are not the model's
            grads = [torch.randn_like(y) if y.ndim else torch.ones_like(y) for y in outputs]
        if outputs:
            torch.autograd.backward(outputs, grads)
