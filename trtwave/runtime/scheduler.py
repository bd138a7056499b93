"""Continuous batching: the one way to an engine, for every thread, task and stream.

A caller who finds the device idle runs the engine in their own thread, and so waits for nobody. Any other joins the
backlog, which the device's dispatcher runs a batch at a time. Callers prepare their segments and check their audio
themselves, while the engine runs.

Ctrl-C raises at the start of any Python function. So a lock is released only by `with`, or by the first statement of a
`finally`, and no caller ever has to hand the engine on.
"""

import asyncio
import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from trtwave.audio.delivery.parallel import elsewhere
from trtwave.backends.executor import Executor
from trtwave.core.arrays import HOST, Arrays
from trtwave.core.reentry import SUBMITTING, code_ids, is_within
from trtwave.core.shutdown import NATIVE_CODE
from trtwave.errors import BusyError, EngineError, InputError
from trtwave.models.segment import Outcome, Segment
from trtwave.runtime.backlog import Backlog, Capacity, Share, Work
from trtwave.runtime.dispatcher import Dispatcher, dispatcher_for, forget_dispatchers, wake
from trtwave.runtime.threads import call_in_loop, resolve

MAXIMUM_WAITING = 2048
"""Calls and streams that may wait for one engine."""

BEFORE_RUN: ContextVar[Callable[[], object] | None] = ContextVar("before_run", default=None)
"""Called as this thread is about to run an engine, which is the moment to wake another thread that needs the GIL.

It is not called if the work is queued for the dispatcher, and is called once for each batch otherwise.
"""

PER_THREAD_STREAM = 2
"""`cudaStreamPerThread`, which CuPy may use. In another thread, this handle means another stream."""

_FORK_REMEDY = "Load the bundle after the fork, or start processes with multiprocessing's 'spawn' method."

T = TypeVar("T")

Order = tuple[Work, Arrays, int | None]
"""Work, the kind of its buffers, and the CUDA stream on which they are ready."""


class Scheduler:
    """Owns an executor, and frees it when it is closed or dropped."""

    def __init__(self, executor: Executor, capacity: Capacity) -> None:
        self.executor, self.backlog, self._dispatcher = executor, Backlog(capacity), dispatcher_for(executor.device)
        self._closed = False
        self._lost: str | None = None
        """Why the engine cannot be used in this process, which is a fork."""
        self._running = threading.Lock()
        """Held while the engine runs, or is freed."""
        self._free = weakref.finalize(self, executor.close)
        self._free.atexit = False
        _SCHEDULERS.add(self)

    def admit(self) -> None:
        """Raises if no more work can be taken. It comes before the caller changes anything, or allocates."""
        self._check_open()
        if self.backlog.callers >= MAXIMUM_WAITING:
            raise BusyError(
                f"The vocoder is overloaded: {MAXIMUM_WAITING:,} calls and streams are waiting. Try again later, "
                "or spread the callers over more GPUs."
            )

    def run(self, work: Work, arrays: Arrays, stream: int | None) -> None:
        """Returns when the work has ended. Its buffers are of `arrays`, and are ready on `stream`."""
        # Nobody else should wait for what is on this caller's stream.
        if arrays.gpu is None or self._dispatcher.contended:
            arrays.wait(stream)
            arrays, stream = HOST, None
        if not self._if_idle(self._run_alone, work, stream):
            self._queue(work, arrays, stream)
        if work.error:
            raise work.error

    def run_if_idle(self, segment: Segment, stream: int | None) -> Outcome | None:
        """Runs one segment at once in this thread, or returns None if that cannot be done or would hold up others."""
        if stream is not None and self._dispatcher.contended:
            return None
        outcomes = self._if_idle(self._run_engine, (segment,), stream)
        return outcomes[0] if outcomes else None

    def start(
        self,
        work: Work,
        arrays: Arrays,
        stream: int | None,
        then: Callable[[], object],
        fill: Callable[[], object] | None = None,
    ) -> None:
        """`run`, for an event loop, which calls `then` when the work has ended. Any failure is the work's `error`.

        If the work's buffers are on the host, `fill` may have a worker write their inputs first.
        """
        loop, wait = asyncio.get_running_loop(), partial(arrays.wait, stream)
        work.wake = partial(call_in_loop, loop, then)

        def submit(after: Callable[[], object] | None = None) -> None:
            try:
                if after:
                    after()
                self._submit(work)
            except Exception as error:
                work.error = error
                wake([work])

        if fill:
            elsewhere(partial(submit, fill), or_now=True)
        elif arrays is HOST and len(work.segments) == 1 and not self._dispatcher.contended:
            submit(partial(self._if_idle, self._start_engine, work.segments[0]))
        elif stream == PER_THREAD_STREAM:
            submit(wait)
        elif arrays.is_idle(stream):
            submit()
        else:
            loop.run_in_executor(None, submit, wait)

    async def aqueue(self, orders: Iterable[Order]) -> None:
        """Queues each piece of one caller's work as soon as it has been made, and returns when all have ended."""
        queued: dict[Work, asyncio.Future[None]] = {}
        try:
            for work, arrays, stream in orders:
                if not work.ended:
                    queued[work] = ended = asyncio.get_running_loop().create_future()
                    work.follows = len(queued) > 1
                    self.start(work, arrays, stream, partial(resolve, ended))
            for work, ended in queued.items():
                await ended
                if work.error:
                    raise work.error
        except BaseException as error:
            for work in queued:
                self.cancel(work, error)
            raise

    def cancel(self, work: Work, error: BaseException) -> None:
        """Ends the work with this error: now, or after the batch in which it is running."""
        work.error = work.error or error
        _outside_the_scheduler(self._withdraw, work)

    def close(self) -> None:
        """Fails the work that waits, lets the running batch end, and frees the engine."""
        self._closed = True
        _outside_the_scheduler(self._shut)

    def _if_idle(self, function: Callable[..., T], *arguments: Any) -> T | None:
        """Calls the function with the device's turn, unless another thread has the turn or is queued for it.

        A signal handler gets the turn of the call that it has interrupted, and may then find the engine running.
        """
        dispatcher = self._dispatcher
        try:
            is_idle = dispatcher.turn.acquire(False) and not dispatcher.active and not self._running.locked()
            return function(*arguments) if is_idle else None
        finally:
            try:  # noqa: SIM105 - An interrupt could strike within `suppress`, before the release.
                dispatcher.turn.release()
            except RuntimeError:  # This thread did not get it.
                pass

    def _run_alone(self, work: Work, stream: int | None) -> bool:
        """Runs the work for as long as nobody else wants the device. Returns whether it has ended."""
        while not work.ended:
            if self._dispatcher.active:
                return False
            is_single = len(work.segments) == 1
            segments = work.segments if is_single else self.backlog.next_of(work, self._dispatcher.contended)
            self._execute([(work, segments)], stream)
        return True

    def _queue(self, work: Work, arrays: Arrays, stream: int | None) -> None:
        """Has the dispatcher run the work, and waits."""
        if work.ended:
            return
        arrays.wait(stream)
        ended = threading.Lock()
        ended.acquire()
        work.wake = ended.release
        try:
            self._submit(work)
            ended.acquire()
        except BaseException as error:
            self.cancel(work, error)
            raise

    def _submit(self, work: Work) -> None:
        dispatcher = self._dispatcher
        if is_within(_LOCKING, sys._getframe(1)):
            raise BusyError(
                "A signal handler or a finaliser called the vocoder while its own thread was inside another call, "
                "so each would wait for the other. Set a flag there, and call the vocoder afterwards."
            )
        with dispatcher.lock:
            self._check_open()
            if work.error:
                raise work.error
            dispatcher.add(self.backlog, self._execute_queued, work)

    def _withdraw(self, work: Work) -> None:
        with self._dispatcher.lock:
            waited = self.backlog.remove(work)
        if waited:
            wake([work])

    def _execute_queued(self, batch: Sequence[Share]) -> None:
        try:
            self._execute(batch, None)
        except BaseException as error:  # Whatever it is, these callers would otherwise wait for ever.
            for work, _ in batch:
                work.error = error

    def _execute(self, batch: Sequence[Share], stream: int | None) -> None:
        segments = batch[0][1] if len(batch) == 1 else [each for _, own in batch for each in own]
        try:
            outcomes = self._run_engine(segments, stream)
        except Exception as error:
            if len(batch) == 1:
                batch[0][0].error = error
                return
            for share in batch:  # Only a caller whose work also fails alone gets an error.
                self._execute([share], stream)
            return
        start = 0
        for work, own in batch:
            found = outcomes[start : (start := start + len(own))]
            work.outcomes += found
            if work.whole and not work.ended:
                if not all(each.audio_finite for each in found):
                    del work.segments[len(work.outcomes) :]  # Its caller will raise, so the rest need not run.
                elif work.progress:
                    work.progress()

    def _start_engine(self, segment: Segment) -> None:
        """Has the GPU begin while the dispatcher is still waking. If other work joins the batch, it begins again."""
        with self._running, NATIVE_CODE:
            self._check_open()
            self.executor.start(segment)

    def _run_engine(self, segments: Sequence[Segment], stream: int | None) -> list[Outcome]:
        with self._running, NATIVE_CODE:
            self._check_open()
            if before := BEFORE_RUN.get():
                before()
            return self.executor.run(segments, stream)

    def _check_open(self) -> None:
        if self._closed:
            raise _closed_error()
        if self._lost:
            raise EngineError(f"This process is a fork, and cannot use its parent's vocoder: {self._lost}")

    def _shut(self) -> None:
        with self._dispatcher.lock:
            for work in (waiting := self.backlog.clear()):
                work.error = _closed_error()
        wake(waiting)
        with self._running:
            self._free()
        self._dispatcher = Dispatcher()  # The device's threads end with its last open vocoder.

    def _after_fork(self) -> None:
        """The child has none of the parent's other threads, and any lock of theirs would stay held."""
        if self.executor.device is not None:
            self._lost = f"CUDA does not survive a fork. {_FORK_REMEDY}"
        elif self._running.locked():
            self._lost = f"another thread was in a call, which left the engine half-way. {_FORK_REMEDY}"
        self.backlog.clear()
        self._running, self._dispatcher = threading.Lock(), Dispatcher()
        # Freeing the engine would wait for its library's threads too, so it is kept until the process ends.
        if self._free.detach():
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.executor))


def _closed_error() -> InputError:
    return InputError("The vocoder is closed. Load the bundle again.")


_LOCKING = SUBMITTING | code_ids(
    Scheduler._if_idle, Scheduler._submit, Scheduler._withdraw, Scheduler._shut, Dispatcher._dispatch
)
"""The functions that hold a lock which the dispatcher, or queueing, closing or cancelling, may need."""


def _outside_the_scheduler(function: Callable[..., None], *arguments: Any) -> None:
    """Calls the function, in a new thread if a signal handler or a finaliser has interrupted a lock's holder."""
    if is_within(_LOCKING, sys._getframe()):
        threading.Thread(target=function, args=arguments, name="trtwave closer", daemon=False).start()
    else:
        function(*arguments)


_SCHEDULERS: "weakref.WeakSet[Scheduler]" = weakref.WeakSet()


def _after_fork() -> None:
    forget_dispatchers()
    for scheduler in list(_SCHEDULERS):
        scheduler._after_fork()


os.register_at_fork(after_in_child=_after_fork)
