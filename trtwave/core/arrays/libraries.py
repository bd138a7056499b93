"""torch, CuPy and PyCUDA.

A library is never imported here. It is found among the loaded modules once the caller hands over one of its arrays.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.core.arrays.interface import HOST, Array, Arrays, primary_context
from trtwave.errors import EngineError, InputError


class _Torch(Arrays):
    name = "torch"

    def __init__(self, device: Any) -> None:
        self.xp, self._device = sys.modules["torch"], device
        self.gpu = device.index if device.type == "cuda" else None
        self.computes = device.type in ("cpu", "cuda")

    @contextmanager
    def on(self, stream: int | None) -> Iterator[int | None]:
        cuda = self.xp.cuda
        # As torch.compile asks. `cuda.current_stream` would spend longer on making an object of the handle.
        current = None if self.gpu is None else self.xp._C._cuda_getCurrentRawStream(self.gpu)
        try:
            if stream in (None, current) or current is None:
                yield current
                return
            # An external stream whose handle is 0 would be a new one.
            with cuda.stream(cuda.ExternalStream(stream, self.gpu) if stream else cuda.default_stream(self.gpu)):
                yield stream
        except cuda.OutOfMemoryError as error:
            raise _out_of_memory(self) from error

    def float32(self, array: Array) -> Array:
        return array if self.is_plain(array) else array.detach().float().contiguous()

    def copy(self, array: Array) -> Array:
        array = array.detach() if array.requires_grad else array
        return array.to(dtype=self.xp.float32, copy=True, memory_format=self.xp.contiguous_format)

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        return self.xp.cat(arrays, axis)

    def is_plain(self, array: Array) -> bool:
        return bool(array.dtype is self.xp.float32 and not array.requires_grad and array.is_contiguous())

    def float64(self, array: Array) -> Array:
        return array.double()

    def from_host(self, array: NDArray[Any]) -> Array:
        return self.xp.from_numpy(array if array.flags.writeable else array.copy()).to(self._device)

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array.detach().float().cpu())

    def empty(self, *shape: int) -> Array:
        return self.xp.empty(shape, dtype=self.xp.float32, device=self._device)

    def zeros(self, *shape: int) -> Array:
        return self.empty(*shape).zero_()

    def arange(self, start: int, stop: int) -> Array:
        return self.xp.arange(start, stop, device=self._device)

    def is_float(self, array: Array) -> bool:
        return bool(array.dtype.is_floating_point)

    def is_integer(self, array: Array) -> bool:
        return not (array.dtype.is_floating_point or array.dtype.is_complex or array.dtype is self.xp.bool)

    def pointer(self, array: Array) -> int:
        return int(array.data_ptr())


class _CuPy(Arrays):
    name = "CuPy"

    def __init__(self, gpu: int) -> None:
        self.xp, self.gpu = sys.modules["cupy"], gpu

    @contextmanager
    def on(self, stream: int | None) -> Iterator[int | None]:
        cuda = self.xp.cuda
        with cuda.Device(self.gpu):
            current = cuda.get_current_stream()
            if stream in (None, current.ptr):
                chosen = current
            elif hasattr(cuda.Stream, "from_external"):
                chosen = cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))
            else:  # before CuPy 14
                chosen = cuda.ExternalStream(stream)
            try:
                with chosen:
                    yield chosen.ptr
            except cuda.memory.OutOfMemoryError as error:
                raise _out_of_memory(self) from error

    def from_host(self, array: NDArray[Any]) -> Array:
        return self.xp.asarray(array)

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array.get())

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, np.float32)

    def is_plain(self, array: Array) -> bool:
        return bool(array.dtype == np.float32 and array.flags.c_contiguous)

    def pointer(self, array: Array) -> int:
        return int(array.data.ptr)


class _PyCuda(Arrays):
    """PyCUDA copies on the default stream, which a non-blocking one ignores, so its copies wait for the whole GPU."""

    name = "PyCUDA"
    computes = False

    def __init__(self, gpu: int, primary: bool) -> None:
        self.xp, self._driver = sys.modules["pycuda.gpuarray"], sys.modules["pycuda.driver"]
        self.gpu, self.primary = gpu, primary

    @contextmanager
    def on(self, stream: int | None) -> Iterator[int | None]:
        try:
            yield stream or 0
        except self._driver.MemoryError as error:
            raise _out_of_memory(self) from error

    def float32(self, array: Array) -> Array:
        if array.dtype != np.float32 or array.strides[-1] != array.itemsize:
            return self.from_host(HOST.float32(self.to_host(array)))
        return array if array.flags.c_contiguous else self.join([array])

    def from_host(self, array: NDArray[Any]) -> Array:
        copy = self.xp.to_gpu(array)
        self._driver.Context.synchronize()
        return copy

    def to_host(self, array: Array) -> NDArray[Any]:
        self._driver.Context.synchronize()
        return np.asarray(array.get())

    def copy(self, array: Array) -> Array:
        return self.join([self.float32(array)])

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        self._driver.Context.synchronize()
        joined = self.xp.concatenate(arrays, axis % arrays[0].ndim)
        self._driver.Context.synchronize()
        return joined

    def transposed(self, array: Array) -> Array:
        return array.transpose((*range(array.ndim - 2), array.ndim - 1, array.ndim - 2))

    def pointer(self, array: Array) -> int:
        return int(array.ptr)


_torch, _cupy, _pycuda = cache(_Torch), cache(_CuPy), cache(_PyCuda)


def find(array: Array) -> Arrays | None:
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return _torch(array.device)
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return _cupy(array.device.id)
    if (gpuarray := sys.modules.get("pycuda.gpuarray")) and isinstance(array, gpuarray.GPUArray):
        return _pycuda(*_pycuda_context())
    return None


def _pycuda_context() -> tuple[int, bool]:
    """The GPU of PyCUDA's current context, where its arrays live, and whether that is the primary context."""
    pycuda = sys.modules["pycuda.driver"]
    context = pycuda.Context.get_current()
    if context is None:
        raise InputError(
            "This thread has no PyCUDA context, so it cannot use a PyCUDA array. Push the array's context."
        )
    gpu = next(index for index in range(pycuda.Device.count()) if pycuda.Device(index) == context.get_device())
    return gpu, context.handle == primary_context(gpu).handle


def _out_of_memory(arrays: Arrays) -> EngineError:
    return EngineError(f"{arrays} is out of memory. Free some, or pass less at once; the next call can still work.")
