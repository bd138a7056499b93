"""torch, CuPy and PyCUDA.

A library is never imported here. It is found among the loaded modules once the caller hands over one of its arrays.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from itertools import compress
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.core.arrays.interface import HOST, NO_STREAM, Array, Arrays, primary_context
from trtwave.errors import EngineError, InputError


class _OnTorchStream:
    """A block on torch's current stream. Every push enters one, and a generator would take several times as long."""

    __slots__ = ("_arrays", "_stream")

    def __init__(self, arrays: Arrays, stream: int) -> None:
        self._arrays, self._stream = arrays, stream

    def __enter__(self) -> int:
        return self._stream

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, self._arrays.xp.cuda.OutOfMemoryError):
            raise _out_of_memory(self._arrays) from error


class _Torch(Arrays):
    name = "torch"

    def __init__(self, device: Any) -> None:
        if device.type == "meta":
            raise InputError("The tensor is on the meta device, and has no values. Check the model that produced it.")
        self.xp, self._device = sys.modules["torch"], device
        self.gpu = device.index if device.type == "cuda" else None
        self.computes = device.type in ("cpu", "cuda")
        self.integers = {self.xp.int32: 4, self.xp.int64: 8}

    def on(self, stream: int | None) -> AbstractContextManager[int | None]:
        if self.gpu is None:
            return NO_STREAM
        # torch.compile uses this function too. `cuda.current_stream` is slower, since it wraps the handle in an object.
        current = self.xp._C._cuda_getCurrentRawStream(self.gpu)
        return _OnTorchStream(self, current) if stream is None or stream == current else self._switched(stream)

    @contextmanager
    def _switched(self, stream: int) -> Iterator[int | None]:
        cuda = self.xp.cuda
        # An external stream whose handle is 0 would be a new one.
        chosen = cuda.ExternalStream(stream, self.gpu) if stream else cuda.default_stream(self.gpu)
        with cuda.stream(chosen), _OnTorchStream(self, stream):
            yield stream

    def float32(self, array: Array) -> Array:
        is_plain = array.dtype is self.xp.float32 and not array.requires_grad
        return (array if is_plain else array.detach().float()).contiguous()

    def readable(self, array: Array) -> Array:
        is_plain = array.dtype in self.integers or (array.dtype is self.xp.float32 and not array.requires_grad)
        return array if is_plain and array.is_contiguous() else self.float32(array)

    def borrow(self, array: Array) -> Array:
        return array if array.dtype is self.xp.float32 and not array.requires_grad else self.float32(array)

    def copy(self, array: Array) -> Array:
        if array.dtype is self.xp.float32 and not array.requires_grad and array.is_contiguous():
            return array.clone()  # It is quicker than `to`, whose arguments take time to parse.
        return array.detach().to(self.xp.float32, copy=True, memory_format=self.xp.contiguous_format)

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        return self.xp.cat(arrays, axis)

    def float64(self, array: Array) -> Array:
        return array.double()

    def from_host(self, array: NDArray[Any]) -> Array:
        return self.xp.from_numpy(array if array.flags.writeable else array.copy()).to(self._device)

    def from_host_many(self, arrays: list[NDArray[Any]]) -> list[Array]:
        if self.gpu is None or len(arrays) < 4 or not any(sizes := [each.size for each in arrays]):
            return super().from_host_many(arrays)
        joined = self.from_host(np.frombuffer(bytearray().join([each.tobytes() for each in arrays]), arrays[0].dtype))
        models = {size: joined[:size] for size in set(sizes)}
        results = list(map(self.xp.empty_like, map(models.get, sizes)))  # It is quicker than `empty`.
        # One launch fills all the results that are not empty.
        self.xp.split_with_sizes_copy(joined, list(filter(None, sizes)), out=list(compress(results, sizes)))
        if arrays[0].ndim == 1:
            return results
        return [result.view(each.shape) for result, each in zip(results, arrays, strict=True)]

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array.detach().float().cpu())

    def empty(self, *shape: int) -> Array:
        return self.xp.empty(*shape, dtype=self.xp.float32, device=self._device)

    def empties(self, count: int, size: int) -> list[Array]:
        vectors = [self.empty(size)]
        if count > 1:
            vectors += map(self.xp.empty_like, vectors * (count - 1))  # It is quicker than `empty`.
        return vectors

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
        self.integers = {np.dtype(np.int32): 4, np.dtype(np.int64): 8}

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

    def readable(self, array: Array) -> Array:
        return array if array.dtype in self.integers and array.flags.c_contiguous else self.float32(array)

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
    """A library that another thread is still importing may lack its array type, and then has no arrays yet."""
    modules: Any = sys.modules
    if hasattr(torch := modules.get("torch"), "Tensor") and isinstance(array, torch.Tensor):
        if array.is_nested or array.layout is not torch.strided:
            raise InputError("The tensor is nested or sparse. Pass `list(tensor.unbind())` or `tensor.to_dense()`.")
        return _torch(array.device)
    if hasattr(cupy := modules.get("cupy"), "ndarray") and isinstance(array, cupy.ndarray):
        return _cupy(array.device.id)
    if hasattr(gpuarray := modules.get("pycuda.gpuarray"), "GPUArray") and isinstance(array, gpuarray.GPUArray):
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
