"""One queue for each GPU, which all the vocoders of a process share, and the threads that serve it."""

import threading
import time
import weakref
from collections.abc import Callable, Sequence
from functools import partial

from trtwave.runtime.backlog import Backlog, Share, Work
from trtwave.runtime.threads import Helper

_CONTENDED_SECONDS = 60
"""After this long without contention, batches grow from one slice to the profile's maximum."""

Execute = Callable[[Sequence[Share]], None]
"""Runs a batch on one engine. It raises nothing: a failure goes into the work's `error`."""


class Dispatcher:
    """Runs a batch of the engine whose work has the earliest deadline, for as long as any work waits.

    A second thread wakes the callers of each batch, so that the next batch starts without waiting for that.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        """Guards the backlogs."""
        self.turn = threading.RLock()
        """Held by the thread that runs batches: the dispatcher's own, or a caller who found the device idle."""
        self.active = False
        """Whether work is queued or in the dispatcher's hands. No caller may then take the turn."""
        self._engines: dict[Backlog, Execute] = {}
        self._contended_until = 0.0
        self._thread, self._waker = Helper("trtwave dispatcher"), Helper("trtwave waker")
        for helper in self._thread, self._waker:
            weakref.finalize(self, helper.stop).atexit = False

    @property
    def contended(self) -> bool:
        return time.monotonic() < self._contended_until

    def add(self, backlog: Backlog, execute: Execute, work: Work) -> None:
        """Queues work, with `lock` held. An interrupt at any point leaves at worst a needless run of the thread."""
        self._thread.start()
        self._waker.start()
        if not work.follows and (self.active or not self._is_turn_free()):
            self._contended_until = time.monotonic() + _CONTENDED_SECONDS
        if not self.active:
            self._thread.submit(self._dispatch)
            self.active = True
        self._engines[backlog] = execute
        backlog.add(work)

    def _is_turn_free(self) -> bool:
        try:
            return self.turn.acquire(blocking=False)
        finally:
            try:  # noqa: SIM105 - An interrupt could strike within `suppress`, before the release.
                self.turn.release()
            except RuntimeError:
                pass

    def _dispatch(self) -> None:
        batch: list[Share] = []
        backlog = execute = None
        with self.turn:
            while True:
                with self.lock:
                    ended = []
                    for work, _ in batch:
                        if work.ended:
                            ended.append(work)
                        elif backlog is not None and execute:
                            self._engines[backlog] = execute
                            backlog.add(work)
                    self._engines = {each: function for each, function in self._engines.items() if each}
                    if not self._engines:
                        self.active = False
                        break
                    backlog = min(self._engines, key=lambda each: each.deadline)
                    batch, execute = backlog.take_batch(self.contended), self._engines[backlog]
                if ended:
                    self._waker.submit(partial(wake, ended))
                execute(batch)
        wake(ended)


def wake(ended: Sequence[Work]) -> None:
    for work in ended:
        function, work.wake = work.wake, None
        if function:
            function()


_BY_GPU: "weakref.WeakValueDictionary[int, Dispatcher]" = weakref.WeakValueDictionary()


def dispatcher_for(gpu: int | None) -> Dispatcher:
    """The GPU's dispatcher. Each engine on the CPU has its own, since the operating system shares the cores."""
    return Dispatcher() if gpu is None else _BY_GPU.setdefault(gpu, Dispatcher())


def forget_dispatchers() -> None:
    """For a forked child, which has none of their threads."""
    _BY_GPU.clear()
