"""NumPy, torch, CuPy, PyCUDA and any GPU array with DLPack behind one interface, so that code is written once."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np

from trtwave.core.arrays import dlpack, libraries, standard
from trtwave.core.arrays.interface import FINDERS, HOST, Array, Arrays, arrays_of
from trtwave.errors import InputError

__all__ = ["HOST", "Array", "Arrays", "arrays_of", "as_array", "is_float", "read_floats", "rows", "stream_handle"]

FINDERS.extend([libraries.find, standard.find])


def as_array(value: Any, subject: str) -> Array:
    """`value` itself if it is an array of a known library, and otherwise what one of those makes of it."""
    if type(value) is np.ndarray or arrays_of(value) is not HOST:
        return value
    if dlpack.gpu_of(value) is not None:
        if library := sys.modules.get("torch") or sys.modules.get("cupy"):
            return library.from_dlpack(value)
        raise InputError(
            f"{subject} is a {type(value).__name__} on a GPU, whose library does not follow the array API standard, "
            "so no result can be made in it. Import torch or CuPy first, and the result will be of that library."
        )
    try:
        return np.from_dlpack(value) if dlpack.is_only_way_into(value) else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{subject} is not an array: {error}. Pass a NumPy, torch, CuPy or PyCUDA array.") from error


def is_float(array: Array) -> bool:
    return arrays_of(array).is_float(array)


def read_floats(value: object, subject: str) -> Array:
    array = as_array(value, subject)
    if not is_float(array):
        found = f"holds {array.dtype}" if array.ndim else f"is a {type(value).__name__}"
        raise InputError(f"{subject} {found}, and an array of floats is expected.")
    return array


def rows(array: Array, ndim: int) -> list[Array]:
    """The utterances of an array, each with `ndim` axes, whether or not it has a batch axis."""
    return [array] if array.ndim == ndim else [array[row] for row in range(array.shape[0])]


def stream_handle(stream: object) -> int | None:
    """The handle of a torch, CuPy, PyCUDA, cuda.core or cuda-bindings stream. A handle stands for itself."""
    if stream is None or (type(stream) is int and stream >= 0):
        return stream
    for attribute in ("cuda_stream", "ptr", "handle"):
        stream = getattr(stream, attribute, stream)
    if not isinstance(stream, bool | float) and hasattr(stream, "__int__"):
        with suppress(RuntimeError, TypeError, ValueError):
            if (handle := int(stream)) >= 0:
                return handle
    raise InputError(f"cuda_stream is {stream!r}. Pass a torch, CuPy or PyCUDA stream, or a stream's handle.")
