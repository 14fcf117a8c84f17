"""What an exported file holds, and what must come back."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt

from ...core import formats
from ...core.call import Array, Mode, Recipe
from ...core.errors import InputError
from ...core.formats import Format
from ..io.arrays import NAMED, bytes_of, convert, naming

FORMAT = 1


class Slot(BaseModel):
    """One array."""

    name: str
    dtype: str
    shape: tuple[NonNegativeInt, ...]

    @property
    def fmt(self) -> Format:
        return formats.find(self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def fit(self, array: Array) -> Array:
        """A file's array as this one, with no value changed. It may be flat, and complex parts an axis."""
        with naming(self.name):
            parted = array.dtype.kind == "f" and array.shape in ((*self.shape, 2), (2 * self.size,))
            if parted and self.fmt.kind == "complex":
                array = convert(array, self.fmt.part, exact=True).ravel().view(self.fmt.dtype)
            if array.shape not in (self.shape, (self.size,)):
                raise InputError(f"its shape is {array.shape}, and must be {self.shape}")
            return convert(array, self.fmt, exact=True).reshape(self.shape)


class Entry(BaseModel):
    """One call of the kernel."""

    params: dict[str, Any]
    inputs: list[Slot] = Field(min_length=1)  # the op's inputs, then their tangents or the gradient
    outputs: list[Slot] = Field(min_length=1)
    # The input classes. With more than one, the arrays are flat and hold so many elements of each in turn.
    classes: dict[str, NonNegativeInt]
    recipe: Recipe | None = None  # how it was made from a reference's example


class Traced(BaseModel):
    """The reference of an export. Nothing here is ever loaded or run."""

    steps: str  # a digest of what it computes in the first call
    arrays: Literal["numpy", "torch", "jax"]
    inputs: list[str]
    wrt: list[str]
    bundled: bool = False  # whether it is lastbit's own, so that the op's name is enough


class Manifest(BaseModel):
    format: int
    op: str
    dtype: str
    mode: Mode
    params: dict[str, Any]
    seed: int
    digest: str  # of the inputs' bytes
    calls: list[Entry] = Field(min_length=1)
    like: Traced | None = None

    @property
    def inputs(self) -> list[Slot]:
        return [slot for entry in self.calls for slot in entry.inputs]

    @property
    def outputs(self) -> list[Slot]:
        return [slot for entry in self.calls for slot in entry.outputs]


def sidecar(path: Path) -> Path | None:
    """The manifest's own file, for a format that has no room for it."""
    return None if path.suffix.lower() in NAMED else path.with_name(f"{path.name}.json")


def digest(arrays: Iterable[Array]) -> str:
    total = hashlib.sha256()
    for array in arrays:
        for data in bytes_of(array):
            total.update(data)
    return total.hexdigest()


def stackable(slots: Sequence[Slot]) -> bool:
    return len({(slot.dtype, slot.shape) for slot in slots}) == 1
