"""Arrays of libraries that trtwave knows only through DLPack and the array API standard."""

import sys
from types import ModuleType

import numpy as np
import pytest
import torch

from trtwave.core.arrays import as_array, dlpack
from trtwave.errors import InputError


class Exported:
    """An array that offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_an_arrays_address_and_order_are_read_from_its_export(kind):
    host = np.zeros((1, 4, 6), np.float32)
    array, start = kind(host), host.ctypes.data
    assert dlpack.layout(array) == (start, True)
    assert dlpack.layout(array[:, 1:]) == (start + 24, True)
    assert dlpack.layout(array[..., 2:]) == (start + 8, False)
    assert dlpack.layout(array.swapaxes(1, 2)) == (start, False)


def test_a_host_array_with_only_dlpack_is_read_without_a_copy():
    host = np.zeros((4, 6), np.float32)
    assert np.shares_memory(as_array(Exported(host), "The mel"), host)


def test_a_gpu_array_that_no_library_can_answer_says_what_to_import(monkeypatch):
    stranger = Exported(np.zeros(1))
    stranger.__dlpack_device__ = lambda: (2, 0)
    monkeypatch.setattr("trtwave.core.arrays.sys", type("Sys", (), {"modules": {}}))
    with pytest.raises(InputError, match="Import torch or CuPy"):
        as_array(stranger, "The mel")


@pytest.mark.parametrize("name", ["torch", "cupy", "pycuda.gpuarray"])
def test_a_library_that_another_thread_is_still_importing_has_no_arrays_yet(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, ModuleType(name))
    assert as_array([1.0], "It").tolist() == [1]
