"""How a model's process makes up for faults of Triton's. This needs no flag, so it also works in an export."""

import ctypes
import mmap
import os
import re
import subprocess
import threading
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_POLL_SECONDS = 0.1
_LARGE_BYTES = 8 << 20
_DIED = "error: A model's process has died, so Triton is being stopped. Check the machine's free memory."


class Watchdog:
    """Until it is closed, neither Triton nor this process outlives the other.

    Without it, Triton would still say that it is ready after this process had died, and this process could wait for
    ever on a Triton that had died. A shell watches this process, and a thread watches Triton.
    """

    def __init__(self) -> None:
        self._triton, self._closed = os.getppid(), threading.Event()
        script = 'read -r _ || { kill "$0" 2>/dev/null && echo "$1" >&2; }'  # The pipe ends when this process does.
        self._shell = subprocess.Popen(["/bin/sh", "-c", script, str(self._triton), _DIED], stdin=subprocess.PIPE)
        threading.Thread(target=self._follow_triton, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._shell.communicate(b"\n")

    def _follow_triton(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            if os.getppid() != self._triton:
                self._shell.kill()
                os._exit(1)


def protect_shared_memory() -> None:
    """Every tensor passes through a file in /dev/shm, which Triton lets all users read, whatever the umask."""
    for region in set(re.findall(r" (/dev/shm/\S+)$", Path("/proc/self/maps").read_text(), re.MULTILINE)):
        Path(region).chmod(0o600)


def take_array(tensor: Any) -> NDArray[Any]:
    """An input's values, which Triton has copied out of its shared memory.

    That pool never shrinks, so the pages of a large input are given back to the kernel here.
    """
    array: NDArray[Any] = tensor.as_numpy()
    if array.nbytes > _LARGE_BYTES and not np.may_share_memory(array, shared := np.from_dlpack(tensor)):
        start = shared.ctypes.data + -shared.ctypes.data % mmap.PAGESIZE
        size = (shared.ctypes.data + shared.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_REMOVE)
    return array
