"""Events and copies on the GPU's default stream, on which the engine queues its work."""

from typing import Any

from cuda.bindings import driver

from ...core.errors import InternalError
from ...core.targets.machine import DeviceArray
from ..adapters.arrays import Run

_STREAM = driver.CUstream(0)


def _ask(function: Any, *args: Any) -> Any:
    status, *values = function(*args)
    if status:
        raise InternalError(f"CUDA: {function.__name__} gave {status.name}")
    return values[0] if values else None


def clock(run: Run, repeats: int) -> float:
    """The seconds that the device takes over this many runs."""
    start, end = (_ask(driver.cuEventCreate, 0) for _ in range(2))
    _ask(driver.cuStreamSynchronize, _STREAM)
    _ask(driver.cuEventRecord, start, _STREAM)
    for _ in range(repeats):
        run()
    _ask(driver.cuEventRecord, end, _STREAM)
    _ask(driver.cuEventSynchronize, end)
    milliseconds = float(_ask(driver.cuEventElapsedTime, start, end))
    for event in (start, end):
        _ask(driver.cuEventDestroy, event)
    return milliseconds / 1000


def copy(target: DeviceArray, source: DeviceArray) -> None:
    _ask(driver.cuMemcpyDtoDAsync, target.address, source.address, source.size * source.itemsize, _STREAM)
