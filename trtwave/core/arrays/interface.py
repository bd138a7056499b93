"""The interface to an array library, which is also its implementation for NumPy."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.core import driver

Array = Any
"""An array of any library."""

_FLOAT32 = np.dtype(np.float32)
NO_STREAM = nullcontext(None)


class Arrays:
    """The arrays of one library on one device. This class is NumPy's; each other overrides what it spells otherwise."""

    name = "NumPy"
    xp: Any = np
    """The namespace for the functions that NumPy, torch and CuPy spell alike."""
    gpu: int | None = None
    computes = True
    """Whether `xp` works on these arrays, and slices of them are views that can be assigned to."""
    primary = True
    """Whether they live in the GPU's primary context, as every engine does."""
    integers: Mapping[Any, int] = MappingProxyType({})
    """The integer types in which an engine reads codes as they are, and the bytes of each."""

    def __str__(self) -> str:
        return self.name if self.gpu is None else f"{self.name} on GPU {self.gpu}"

    def on(self, stream: int | None) -> AbstractContextManager[int | None]:
        """Puts the block's work on `stream`, else on the library's current one, and yields that stream's handle."""
        return NO_STREAM if stream is None else nullcontext(stream)

    def wait(self, stream: int | None) -> None:
        """Returns when the work that is on a stream of their GPU has ended. Any thread may call it."""
        if self.gpu is not None:
            with primary_context(self.gpu).current():
                driver.call("cuStreamSynchronize", stream or 0)

    def is_idle(self, stream: int | None) -> bool:
        """Whether `wait` would return at once."""
        if self.gpu is None:
            return True
        try:
            with primary_context(self.gpu).current():
                driver.call("cuStreamQuery", stream or 0)
        except driver.DriverError:  # Mostly CUDA_ERROR_NOT_READY. `wait` raises any other.
            return False
        return True

    def adopt(self, array: Array, owner: "Arrays | None" = None) -> Array:
        """An array of any library, `owner`, as a contiguous float32 one of these. It is copied only if it must be."""
        owner = owner or arrays_of(array)
        if owner is self:
            return self.float32(array)
        return self.from_host(HOST.float32(owner.to_host(array)))

    def float32(self, array: Array) -> Array:
        return self.xp.ascontiguousarray(array, _FLOAT32)

    def readable(self, array: Array) -> Array:
        """`float32`, unless it is contiguous and has one of the types in `integers`."""
        return self.float32(array)

    def borrow(self, array: Array) -> Array:
        """`float32`, for an array that is about to be joined to others, and so need not be contiguous."""
        return array if type(array) is np.ndarray and array.dtype == _FLOAT32 else self.float32(array)

    def copy(self, array: Array) -> Array:
        """`float32`, in memory of its own."""
        return self.xp.array(array, dtype=np.float32, order="C")

    def float64(self, array: Array) -> Array:
        return array.astype(np.float64)

    def from_host(self, array: NDArray[Any]) -> Array:
        return array

    def from_host_many(self, arrays: list[NDArray[Any]]) -> list[Array]:
        """`from_host` for small arrays of one type. They may share a transfer, and each gets memory of its own."""
        return [self.from_host(each.copy()) for each in arrays]

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def empty(self, *shape: int) -> Array:
        return self.xp.empty(shape, _FLOAT32)

    def empties(self, count: int, size: int) -> list[Array]:
        """Vectors that each have their own memory."""
        return [self.empty(size)] if count == 1 else list(map(self.empty, [size] * count))

    def zeros(self, *shape: int) -> Array:
        return self.from_host(np.zeros(shape, np.float32))

    def arange(self, start: int, stop: int) -> Array:
        return self.xp.arange(start, stop, dtype=np.int64)

    def join(self, arrays: Sequence[Array], axis: int = -1) -> Array:
        """A contiguous float32 copy of `arrays`, end to end along an axis."""
        return self.float32(self.concatenate(arrays, axis))

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        return self.xp.concatenate(arrays, axis)

    def reshaped(self, array: Array, shape: tuple[int, ...]) -> Array:
        return array.reshape(*shape)

    def transposed(self, array: Array) -> Array:
        """A view with the last two axes exchanged."""
        return array.swapaxes(-1, -2)

    def is_float(self, array: Array) -> bool:
        return bool(array.dtype.kind == "f")

    def is_integer(self, array: Array) -> bool:
        return array.dtype.kind in "iu"

    def pointer(self, array: Array) -> int:
        if array.flags.carray and array.size:  # This way takes a third of the time.
            return ctypes.addressof(ctypes.c_char.from_buffer(array))
        return int(array.ctypes.data)


HOST = Arrays()

FINDERS: list[Callable[[Array], Arrays | None]] = []
"""Each recognises the arrays of some libraries. The package fills the list."""

primary_context = cache(driver.PrimaryContext)
"""Held to the end, as it is by the libraries whose arrays live in it."""


def arrays_of(array: Array) -> Arrays:
    """The library and device of an array. Arrays that share both give the same object."""
    if type(array) is not np.ndarray:
        for find in FINDERS:
            if found := find(array):
                return found
    return HOST
