"""Spreads work that releases the GIL, as soxr and NumPy do, over the machine's cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

_MAXIMUM_THREADS = 8
_SAMPLES_PER_THREAD = 1 << 16
"""About half a millisecond of resampling. Waking a thread for less would cost more than it saves."""

T = TypeVar("T")
R = TypeVar("R")


def in_shares(function: Callable[[Sequence[T]], list[R]], items: Sequence[T], samples: int) -> list[R]:
    """`function(items)`, made of calls on shares of them. `samples` is the size of the whole job."""
    threads = min(len(items), samples // _SAMPLES_PER_THREAD, _MAXIMUM_THREADS)
    if threads < 2 or (threads := min(threads, len(os.sched_getaffinity(0)))) < 2:
        return function(items)
    # Every n-th item, so that a list that is sorted by length is still shared evenly.
    shares = [items[start::threads] for start in range(threads)]
    try:
        others = [_pool().submit(function, share) for share in shares[1:]]
    except RuntimeError:  # The pool takes no work once the main thread has returned.
        return function(items)
    results = [function(shares[0]), *(future.result() for future in others)]
    return [results[index % threads][index // threads] for index in range(len(items))]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAXIMUM_THREADS - 1, "trtwave converter")


os.register_at_fork(after_in_child=_pool.cache_clear)
