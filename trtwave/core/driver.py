"""The one wrapper of the CUDA driver."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trtwave.errors import EngineError

_MEMINFO = Path("/proc/meminfo")


class DriverError(EngineError):
    """A call of the driver failed."""

    def __init__(self, message: str, status: str = "") -> None:
        super().__init__(message)
        self.status = status
        """The name of the `CUresult`."""


def call(name: str, *arguments: object) -> Any:
    """Calls a function of the driver and returns what it gives beside its status: one value, or a tuple of them."""
    from cuda.bindings import driver

    result = getattr(driver, name)(*arguments)
    if (status := result[0].name) == "CUDA_ERROR_OUT_OF_MEMORY":
        raise DriverError("The GPU is out of memory. Free some, or build with a smaller shape profile.", status)
    if status != "CUDA_SUCCESS":
        raise DriverError(f"The CUDA driver's {name} failed with {status}. Run `trtwave doctor`.", status)
    return result[1] if len(result) == 2 else result[1:]


class PrimaryContext:
    """The context that a GPU's engines share with torch, CuPy and the CUDA runtime."""

    def __init__(self, gpu: int) -> None:
        call("cuInit", 0)
        self._device = call("cuDeviceGet", gpu)
        self._context = call("cuDevicePrimaryCtxRetain", self._device)
        self.handle = int(self._context)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes it this thread's context for a block, and then puts the caller's back."""
        call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")

    def release(self) -> None:
        call("cuDevicePrimaryCtxRelease", self._device)


def memory_in_use(gpu: int) -> int:
    """The bytes that all processes hold on a GPU."""
    free, total = _memory(gpu)
    return total - free


def memory_free(gpu: int) -> int:
    return _memory(gpu)[0]


def _memory(gpu: int) -> tuple[int, int]:
    context = PrimaryContext(gpu)
    try:
        with context.current():
            free, total = call("cuMemGetInfo")
    finally:
        context.release()
    # A GPU that shares the host's memory, as on Jetson and DGX Spark, counts the page cache as used. Linux frees that.
    shared = device_attribute(call("cuDeviceGet", gpu), "INTEGRATED") and _MEMINFO.exists()
    if shared and (available := re.search(r"MemAvailable: +(\d+) kB", _MEMINFO.read_text())):
        free = min(int(available[1]) << 10, total)
    return int(free), int(total)


def device_attribute(device: object, name: str) -> int:
    """The `CU_DEVICE_ATTRIBUTE_` with this ending."""
    from cuda.bindings import driver

    return int(call("cuDeviceGetAttribute", getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device))
