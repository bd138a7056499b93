"""What a model's process does about the Triton that hosts it. It holds for an export too, whatever Triton's flags."""

import ctypes
import mmap
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

_DIED = "error: A model's process has died, so Triton is being stopped. Check the machine's free memory."


class Watchdog:
    """Stops Triton if this process ends before `close`. Triton would go on saying that it is ready."""

    def __init__(self) -> None:
        script = 'read -r _ || { kill "$0" 2>/dev/null && echo "$1" >&2; }'
        self._shell = subprocess.Popen(["/bin/sh", "-c", script, str(os.getppid()), _DIED], stdin=subprocess.PIPE)

    def close(self) -> None:
        self._shell.communicate(b"\n")


def protect_shared_memory() -> None:
    """Every tensor passes through a file in /dev/shm, which Triton lets all users read, whatever the umask."""
    for region in set(re.findall(r" (/dev/shm/\S+)$", Path("/proc/self/maps").read_text(), re.MULTILINE)):
        Path(region).chmod(0o600)


def release_pages(tensor: Any) -> None:
    """Frees the shared memory of an input that will not be read. Triton would keep it for as long as it runs."""
    shared = np.from_dlpack(tensor)  # `as_numpy` gives a copy.
    start = shared.ctypes.data + -shared.ctypes.data % mmap.PAGESIZE
    if (pages := (shared.ctypes.data + shared.nbytes - start) // mmap.PAGESIZE) > 0:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(pages * mmap.PAGESIZE), mmap.MADV_REMOVE)
