"""How a check is made: its inputs, and the user's own terms."""

from dataclasses import dataclass

from ..core.call import INPUT_CLASSES, Shape
from ..core.formats import Format


@dataclass(frozen=True)
class Settings:
    inputs: tuple[str, ...] = INPUT_CLASSES
    samples: int = 20_000  # random elements per input class, beside the class's fixed inputs
    seed: int = 0
    exhaustive: bool = False
    search: float | None = None  # seconds per check
    range: tuple[float, float] | None = None  # the closed interval in which the op's inputs lie
    shapes: tuple[Shape, ...] = ()  # one for all inputs, or one each
    out_format: Format | None = None  # for a kernel that widens its result
    index_format: Format | None = None  # for a kernel that takes one type of indices
    max_ulp: float | None = None
    allow: frozenset[str] = frozenset()
    deterministic: bool = False  # whether even a sum must give the same bits on every call
