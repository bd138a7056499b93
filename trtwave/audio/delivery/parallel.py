"""Spreads work that releases the GIL, as soxr and NumPy do, over the machine's cores."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import TypeVar

from trtwave.core.reentry import SUBMITTING, is_within

_MAXIMUM_THREADS = 8
_SAMPLES_PER_THREAD = 1 << 16
"""About half a millisecond of resampling. Waking a thread for less would cost more than it saves."""
_ITEM_SAMPLES_PER_THREAD = 4096
"""Each item needs the GIL for a moment. With short items, further threads would only queue for it."""

T = TypeVar("T")
R = TypeVar("R")


def begin(
    function: Callable[[Sequence[T]], list[R]], items: Sequence[T], samples: int, joins: bool = False
) -> Callable[[], list[R]]:
    """Starts `function(items)` in other threads, a share of the items in each, and returns a function that waits.

    `samples` is the size of the whole job. With `joins`, one share is left for the thread that waits.
    """
    per_item = samples // max(len(items), 1)
    count = min(len(items), samples // _SAMPLES_PER_THREAD, 2 + per_item // _ITEM_SAMPLES_PER_THREAD, _MAXIMUM_THREADS)
    if count <= joins or (count := min(count, len(os.sched_getaffinity(0)))) <= joins:
        return partial(function, items)
    # Every n-th item, so that a list that is sorted by length is still shared evenly.
    own = [partial(function, items[start::count]) for start in range(count)]
    shares: list[Callable[[], list[R]]] = [*own[:joins], *map(elsewhere, own[joins:])]

    def result() -> list[R]:
        results = [share() for share in shares]
        return [results[index % count][index // count] for index in range(len(items))]

    return result


def is_worth_a_thread(samples: int) -> bool:
    return samples >= _SAMPLES_PER_THREAD


def elsewhere(function: Callable[[], R], *, or_now: bool = False) -> Callable[[], R]:
    """Has another thread call the function, and returns a function that waits for the result.

    If no worker has started by then, the waiting thread makes the call itself, so workers can wait for one another.
    A caller who may never wait passes `or_now`, and makes the call at once if the pool cannot take it.
    """
    if not is_within(SUBMITTING, sys._getframe()):
        with suppress(RuntimeError):  # The pool takes no work once the main thread has returned.
            future = _pool().submit(function)
            return lambda: function() if future.cancel() else future.result()
    if not or_now:
        return function
    result = function()
    return lambda: result


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAXIMUM_THREADS, "trtwave worker")


os.register_at_fork(after_in_child=_pool.cache_clear)
