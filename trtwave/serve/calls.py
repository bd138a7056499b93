"""The requests that one model instance has taken from Triton and not yet answered. It imports only inside Triton.

The bound on them is kept here, and not by Triton's `max_queue_size`. With any queue policy, nothing wakes Triton's
batcher when an instance becomes free, so a queued request waits for the next arrival or for half a second.
"""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, NamedTuple

import triton_python_backend_utils as triton

from trtwave.errors import BusyError, InputError
from trtwave.serve.config import OUTPUTS
from trtwave.serve.host import release_pages
from trtwave.serve.work import Audio, Place, Request

_CODES = {InputError: "INVALID_ARG", BusyError: "UNAVAILABLE", CancelledError: "CANCELLED", Exception: "INTERNAL"}
_GAUGE_SECONDS = 0.05
_SENDERS = 4
"""Threads that talk to Triton. Each message waits for a round trip to its process."""


class Call(NamedTuple):
    request: Request
    sender: Any
    outbox: ThreadPoolExecutor

    async def send(self, audio: Audio) -> bool:
        """Sends a piece that is not the last response, and returns whether the client is still there."""
        return await asyncio.get_running_loop().run_in_executor(self.outbox, self._send, audio)

    async def is_cancelled(self) -> bool:
        return bool(await asyncio.get_running_loop().run_in_executor(self.outbox, self.sender.is_cancelled))

    def _send(self, audio: Audio) -> bool:
        self.sender.send(_audio_response(audio))
        return not self.sender.is_cancelled()


Answer = Callable[[Call], Awaitable[Audio | None]]
"""Gives the audio of a call's last response, if it is to have any."""


class Calls:
    """Admits requests, answers each in a task of its own event loop, and counts them for Prometheus."""

    def __init__(self, model: str, device: str, limit: int, answer: Answer, refused: Callable[[Place], None]) -> None:
        """`refused` hears, in the event loop and in turn, of each request that does not get as far as `answer`."""
        self._limit, self._answer, self._refused = limit, answer, refused
        self._count, self._lock, self._outbox = 0, threading.Lock(), ThreadPoolExecutor(_SENDERS)
        # During a reload two processes serve one model. With equal labels, the old would free the new one's metrics.
        family, labels = triton.MetricFamily, {"model": model, "device": device, "process": str(os.getpid())}
        self._families = pending, errors = (
            family("trtwave_pending_requests", "Requests that wait or run", family.GAUGE),
            family("trtwave_errors_total", "Requests that were answered with an error", family.COUNTER),
        )
        self._metric_lock = threading.Lock()
        self._pending = pending.Metric(labels)
        self._errors = {code: errors.Metric(labels | {"code": code}) for code in _CODES.values()}
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.new_event_loop()
        self._closing = threading.Event()
        self._threads = [
            threading.Thread(target=job, daemon=True) for job in (self._loop.run_forever, self._keep_gauge)
        ]
        for thread in self._threads:
            thread.start()

    def admit(self, requests: list[Any]) -> None:
        """Starts the requests that are good and have room, in order, and refuses the rest at once."""
        for each in requests:
            sender, flags = each.get_response_sender(), each.flags()
            ends = triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START, triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END
            place = Place(each.correlation_id(), *(bool(flags & end) for end in ends))
            try:
                if self._count >= self._limit:
                    raise BusyError(f"The queue is full, with {self._limit} requests. Try again later.")
                tensors = {tensor.name(): tensor.as_numpy() for tensor in each.inputs()}
                request = Request.read(place, outputs=each.requested_output_names(), **tensors)
            except Exception as error:
                release_pages(triton.get_input_tensor_by_name(each, "mel"))
                self._loop.call_soon_threadsafe(self._start, self._refuse(place))
                self._send_last(sender, error)
            else:
                self._add(1)
                self._loop.call_soon_threadsafe(self._start, self._serve(Call(request, sender, self._outbox)))

    def close(self) -> None:
        """Waits until every call has been answered."""
        asyncio.run_coroutine_threadsafe(self._drain(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._closing.set()
        for thread in self._threads:
            thread.join()
        self._loop.close()
        self._outbox.shutdown()
        del self._pending, self._errors, self._families  # Triton wants metrics gone before their families.

    def _start(self, coroutine: Any) -> None:
        self._tasks.add(task := self._loop.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, call: Call) -> None:
        result: Audio | Exception | None
        try:
            result = await self._answer(call)
        except Exception as error:  # Whatever it is, the client must hear of it, or it would wait for ever.
            result = error
        self._outbox.submit(self._finish, call.sender, result)

    async def _refuse(self, place: Place) -> None:
        self._refused(place)

    async def _drain(self) -> None:
        await asyncio.gather(*self._tasks)

    def _finish(self, sender: Any, result: Audio | Exception | None) -> None:
        self._send_last(sender, result)
        self._add(-1)

    def _send_last(self, sender: Any, result: Audio | Exception | None) -> None:
        try:
            sender.send(self._response(result), triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        except Exception as error:
            triton.Logger.log_error(f"A response could not be sent: {error}")

    def _response(self, result: Audio | Exception | None) -> Any:
        if not isinstance(result, Exception):
            return None if result is None else _audio_response(result)
        code = next(code for kind, code in _CODES.items() if isinstance(result, kind))
        with self._metric_lock:  # Triton 2.51 crashes if two threads change one metric at once.
            self._errors[code].increment(1)
        error = triton.TritonError(str(result) or repr(result), getattr(triton.TritonError, code))
        return triton.InferenceResponse(error=error)

    def _add(self, change: int) -> None:
        with self._lock:
            self._count += change

    def _keep_gauge(self) -> None:
        """Setting a metric is a round trip to Triton, which would be too dear for every request."""
        shown = 0
        while not self._closing.wait(_GAUGE_SECONDS):
            if shown != (shown := self._count):
                self._pending.set(shown)


def _audio_response(audio: Audio) -> Any:
    return triton.InferenceResponse([triton.Tensor(OUTPUTS[audio.dtype.name][0], audio)])
