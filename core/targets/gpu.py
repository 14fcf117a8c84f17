"""A real GPU, through the driver."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from ..errors import InputError, InternalError
from .cuda import Cuda
from .grid import Program
from .ptx import ENTRY, cubin

_BLOCK = 256
_STREAM = driver.CUstream(0)


def _checked(answer: Sequence[Any]) -> Any:
    status, *values = answer
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    if status:
        raise InternalError(f"CUDA: {status.name}")
    return values[0] if values else None


class _Allocation:
    def __init__(self, gpu: "Gpu", size: int) -> None:
        self.gpu, self.free, self.address = gpu, driver.cuMemFreeAsync, 0
        self.address = int(_checked(driver.cuMemAllocAsync(max(size, 1), _STREAM)))

    def __del__(self, stream: Any = _STREAM) -> None:  # at exit the module's names may be gone
        if self.address:
            self.gpu.enter()
            self.free(self.address, stream)


class Gpu(Cuda):
    """Device 0, in the primary context, which PyTorch, JAX and CuPy also use."""

    def __init__(self) -> None:
        try:
            _checked(driver.cuInit(0))
            self._device = _checked(driver.cuDeviceGet(0))
        except (RuntimeError, OSError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f"the CUDA target needs an NVIDIA GPU and its driver, and found none ({cause})"
            ) from None
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(self._device))
        self._thread, self._set_context = threading.local(), driver.cuCtxSetCurrent
        self._functions: dict[Program, Any] = {}
        major, minor = (
            getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}")
            for part in ("MAJOR", "MINOR")
        )
        self.capability = tuple(
            _checked(driver.cuDeviceGetAttribute(x, self._device)) for x in (major, minor)
        )
        self.enter()
        # By default the pool hands its memory back at every wait, and the next allocation is slow.
        keep = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        pool = _checked(driver.cuDeviceGetDefaultMemPool(self._device))
        _checked(driver.cuMemPoolSetAttribute(pool, keep, driver.cuuint64_t(2**33)))

    def enter(self) -> None:
        if not hasattr(self._thread, "entered"):
            self._set_context(self._context)
            self._thread.entered = True

    def describe(self) -> str:
        return str(_checked(driver.cuDeviceGetName(96, self._device)).partition(b"\0")[0].decode())

    def allocate(self, size: int, zeroed: bool) -> tuple[int, object]:
        self.enter()
        memory = _Allocation(self, size)
        if zeroed:
            _checked(driver.cuMemsetD8Async(memory.address, 0, size, _STREAM))
        return memory.address, memory

    def upload(self, to: int, source: int, size: int) -> None:
        _checked(driver.cuMemcpyHtoD(to, source, size))

    def download(self, to: int, source: int, size: int) -> None:
        self.enter()
        _checked(driver.cuMemcpyDtoH(to, source, size))

    def order(self, first: int, then: int) -> None:
        self.enter()
        event = _checked(driver.cuEventCreate(int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)))
        _checked(driver.cuEventRecord(event, driver.CUstream(first)))
        _checked(driver.cuStreamWaitEvent(driver.CUstream(then), event, 0))
        _checked(driver.cuEventDestroy(event))  # the driver keeps it until the wait is over

    def wait(self) -> None:
        self.enter()
        _checked(driver.cuStreamSynchronize(_STREAM))

    def _load(self, program: Program) -> Any:
        module = _checked(driver.cuModuleLoadData(cubin(program, self.capability)))
        self._functions[program] = function = _checked(driver.cuModuleGetFunction(module, ENTRY.encode()))
        return function

    def launch(self, program: Program, count: int, words: Sequence[int]) -> None:
        self.enter()
        function = self._functions.get(program) or self._load(program)
        words, _table = self.parameters(program, words)
        values = np.array([count, *words], np.int64)
        start = values.ctypes.data
        pointers = np.arange(start, start + values.nbytes, 8)
        blocks = min(-(-count // _BLOCK), 2**22)
        if blocks:
            _checked(
                driver.cuLaunchKernel(
                    function, blocks, 1, 1, _BLOCK, 1, 1, 0, _STREAM, pointers.ctypes.data, 0
                )
            )
