"""GPU arrays of any library that follows the array API standard, such as JAX."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.core import driver
from trtwave.core.arrays import dlpack
from trtwave.core.arrays.interface import Array, Arrays, primary_context


class _ArrayApi(Arrays):
    """The library allocates and converts, and the engine reaches its memory through DLPack."""

    computes = False

    def __init__(self, xp: Any, device: Any, gpu: int) -> None:
        self.xp, self._device, self.gpu = xp, device, gpu
        self.name = xp.__name__.partition(".")[0]

    def on(self, stream: int | None) -> AbstractContextManager[int | None]:
        """The standard has no streams. `pointer` orders the default stream after the library's own work."""
        if stream:
            self.wait(stream)
        return nullcontext(0)

    def float32(self, array: Array) -> Array:
        array = self.xp.astype(array, self.xp.float32, copy=False)
        if dlpack.layout(array).contiguous:
            return array
        return self.xp.reshape(self.xp.concat([self.xp.reshape(array, (-1,))]), array.shape)

    def from_host(self, array: NDArray[Any]) -> Array:
        return self.xp.asarray(array, device=self._device)

    def to_host(self, array: Array) -> NDArray[Any]:
        array, host = self.float32(array), np.empty(array.shape, np.float32)
        if host.size:
            with primary_context(self.gpu).current():
                driver.call("cuMemcpyDtoH", host.ctypes.data, self.pointer(array), host.nbytes)
        return host

    def empty(self, *shape: int) -> Array:
        return self.xp.empty(shape, dtype=self.xp.float32, device=self._device)

    def copy(self, array: Array) -> Array:
        return self.join([array])

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        return self.xp.concat(list(arrays), axis=axis)

    def reshaped(self, array: Array, shape: tuple[int, ...]) -> Array:
        return self.xp.reshape(array, shape)

    def transposed(self, array: Array) -> Array:
        return self.xp.matrix_transpose(array)

    def is_float(self, array: Array) -> bool:
        return bool(self.xp.isdtype(array.dtype, "real floating"))

    def is_integer(self, array: Array) -> bool:
        return bool(self.xp.isdtype(array.dtype, "integral"))

    def pointer(self, array: Array) -> int:
        return dlpack.layout(array).pointer


_array_api = cache(_ArrayApi)


def find(array: Array) -> Arrays | None:
    if (gpu := dlpack.gpu_of(array)) is None:
        return None
    import array_api_compat

    if not array_api_compat.is_array_api_obj(array):
        return None
    return _array_api(array_api_compat.array_namespace(array), array_api_compat.device(array), gpu)
