"""Pauses the garbage collector around code that calls `ast.parse`.

NumPy reads the header of every .npy file with it, and the imports of torch and SciPy call it too. Before Python 3.11.8
all threads share the parser's depth counter (CPython's gh-106905). A collection is the only point at which a parse can
yield to another thread, and if that one parses as well, the first ends in a `SystemError`. A lock would not do, since
the other thread may be the user's.
"""

import gc
import os
import sys
import threading
from contextlib import ContextDecorator


class _Pause(ContextDecorator):
    def __init__(self) -> None:
        self._lock, self._blocks, self._paused = threading.RLock(), 0, False

    def __enter__(self) -> None:
        with self._lock:
            self._blocks += 1
            if sys.version_info < (3, 11, 8) and gc.isenabled():
                self._paused = True
                gc.disable()

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._blocks -= 1
            self._resume()
        if self._paused and gc.get_count()[0] > gc.get_threshold()[0]:
            gc.collect(1)  # Readers' blocks can overlap for hours. This thread is in no parse, so it may collect.

    def _resume(self) -> None:
        if self._paused and not self._blocks:
            self._paused = False
            gc.enable()

    def _after_fork(self) -> None:
        self._lock, self._blocks = threading.RLock(), 0
        self._resume()


COLLECTOR_PAUSED = _Pause()
"""A block or a decorator. Threads may be inside together, and the last to leave puts the collector back as it was."""

os.register_at_fork(after_in_child=COLLECTOR_PAUSED._after_fork)
