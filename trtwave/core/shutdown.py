"""Keeps daemon threads out of native libraries while the interpreter ends.

Python ends such a thread by unwinding its stack, which aborts the process if C++ code is on it.
"""

import atexit
import os
import threading
import time


class _NativeCode:
    def __init__(self) -> None:
        self._inside: set[int] = set()
        self._survivor: int | None = None
        """The thread that is ending the interpreter, once one is."""

    def __enter__(self) -> None:
        self._inside.add(thread := threading.get_ident())
        if self._survivor not in (None, thread):
            self._inside.discard(thread)
            raise SystemExit  # Only daemon threads are left, and this ends one in silence.

    def __exit__(self, *exception: object) -> None:
        self._inside.discard(threading.get_ident())

    def _wait(self) -> None:
        self._survivor = threading.get_ident()
        while self._inside - {self._survivor}:
            time.sleep(0.001)


NATIVE_CODE = _NativeCode()
"""A block that calls a library which releases the GIL. The exit waits for it. Such blocks do not nest."""

atexit.register(NATIVE_CODE._wait)
os.register_at_fork(after_in_child=NATIVE_CODE._inside.clear)
