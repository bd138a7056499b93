"""The requests that one model instance has taken from Triton and not yet answered. It imports only inside Triton.

The bound on them is kept here, and not by Triton's `max_queue_size`. With any queue policy, nothing wakes Triton's
batcher when an instance becomes free, so a queued request waits for the next arrival or for half a second.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

import triton_python_backend_utils as triton

from trtwave.errors import BusyError, InputError
from trtwave.serve.catalog import VOICE
from trtwave.serve.config import OUTPUTS
from trtwave.serve.host import take_array
from trtwave.serve.metrics import CODES, FIRST_AUDIO, REQUEST, Metrics
from trtwave.serve.request import Audio, Place, Request, read_shared

Result = Audio | Exception | None
"""What the last response to a request holds."""

_CODE_OF = dict(zip((InputError, BusyError, CancelledError, Exception), CODES, strict=True))
_SENDERS = 4
"""Threads that send last responses, and as many again for pieces. Each send waits for a round trip to Triton."""
_BUSY_CALLS = 16
"""With this many calls pending, the engine has a queue, so new calls lose little by waiting for each other."""


class Call:
    """One request, until its last response has been sent."""

    def __init__(self, taken: Any, arrived: float, calls: "Calls") -> None:
        flags = taken.flags()
        self.place = Place(
            taken.correlation_id(),
            bool(flags & triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START),
            bool(flags & triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END),
        )
        self.arrived = arrived
        self.began: float | None = arrived
        """When its utterance began, unless some of that utterance's audio has been sent."""
        self.voice = ""
        """The label of its metrics. It stays empty if the request names no voice of this server."""
        self._tensors = {tensor.name(): take_array(tensor) for tensor in taken.inputs()}
        self._outputs, self._sender = taken.requested_output_names(), taken.get_response_sender()
        self._calls, self._metrics = calls, calls.metrics

    @property
    def asked_voice(self) -> str | None:
        voice: str | None = read_shared(self._tensors, VOICE)
        return voice

    def read(self) -> Request:
        return Request.read(self._tensors, self._outputs)

    async def send(self, audio: Audio) -> bool:
        """Sends a piece that is not the last response, and returns whether the client is still there."""
        return await asyncio.wrap_future(self._calls.pool.submit(self._send_piece, audio))

    async def is_cancelled(self) -> bool:
        return bool(await asyncio.wrap_future(self._calls.pool.submit(self._sender.is_cancelled)))

    def answer(self, result: Result) -> None:
        """Queues the last response."""
        if isinstance(result, Exception):
            result = result.with_traceback(None)  # Its frames would hold the request's tensors in a cycle.
        self._tensors = {}
        self._calls.answers.put((self, result))

    def send_last(self, result: Result) -> None:
        """Returns when Triton has taken the response."""
        final = triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL
        try:
            if isinstance(result, Exception):
                code = next(code for kind, code in _CODE_OF.items() if isinstance(result, kind))
                self._metrics.count_error(self.voice, code)
                message = (str(result) or repr(result)).encode(errors="replace").decode()
                message = message.replace("`vocoder.inputs`", "the model's parameter `voices`")
                error = triton.TritonError(message, getattr(triton.TritonError, code))
                self._sender.send(triton.InferenceResponse(error=error), final)
            else:
                self._send(result, final)
        except Exception as error:
            triton.Logger.log_error(f"A response could not be sent: {error}")

    def _send_piece(self, audio: Audio) -> bool:
        self._send(audio, 0)
        return not self._sender.is_cancelled()

    def _send(self, audio: Audio | None, flags: int) -> None:
        now = time.monotonic()
        if audio is None:
            self._sender.send(None, flags)
        else:
            self._sender.send(triton.InferenceResponse([triton.Tensor(OUTPUTS[audio.dtype][0], audio)]), flags)
            if self.began is not None:
                self._metrics.observe(FIRST_AUDIO, self.voice, now - self.began)
                self.began = None
        if flags:
            self._metrics.observe(REQUEST, self.voice, now - self.arrived)


class Calls:
    """Admits requests, starts them in an event loop that has a thread of its own, and sends their answers."""

    def __init__(
        self,
        limit: int,
        gather_seconds: float,
        start: Callable[[Call], None],
        refused: Callable[[Call], None],
        metrics: Metrics,
    ) -> None:
        """In the loop and in order, each call goes to `start`, or to `refused` if there is no room for it.

        `start` must raise, or see that the call is answered. Under load, calls start only every `gather_seconds`.
        """
        self._limit, self._gather_seconds, self._start, self._refused = limit, gather_seconds, start, refused
        self.metrics, self.pool, self.loop = metrics, ThreadPoolExecutor(_SENDERS), asyncio.new_event_loop()
        self.answers: SimpleQueue[tuple[Call, Result] | None] = SimpleQueue()
        """The last responses that wait for a sender. The pool's futures would take several times as much CPU."""
        self._pending: set[Call] = set()
        self._arrivals: deque[Call] = deque()
        self._start_is_due = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing = asyncio.Event()
        self._looper = threading.Thread(target=self._run_loop, daemon=True)
        self._senders = [threading.Thread(target=self._send_answers, daemon=True) for _ in range(_SENDERS)]
        for thread in self._looper, *self._senders:
            thread.start()

    def __len__(self) -> int:
        return len(self._pending)

    def admit(self, requests: list[Any]) -> None:
        arrived = time.monotonic()
        for each in requests:
            call = Call(each, arrived, self)
            if len(self._pending) < self._limit:
                self._pending.add(call)
            self._arrivals.append(call)
        if not self._start_is_due:
            self._start_is_due = True
            self.loop.call_soon_threadsafe(self._start_arrivals)

    def answer_with(self, call: Call, audio: Awaitable[Audio | None]) -> None:
        """Awaits the audio in a task, and answers the call with it or with its error."""

        async def answer() -> None:
            try:
                call.answer(await audio)
            except Exception as error:
                call.answer(error)

        self._tasks.add(task := self.loop.create_task(answer()))
        task.add_done_callback(self._tasks.discard)

    def drain(self) -> None:
        """Waits until every call has been answered."""
        while self._pending or self._arrivals:
            time.sleep(0.01)

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self._closing.set)
        self._looper.join()
        for _ in self._senders:
            self.answers.put(None)
        for thread in self._senders:
            thread.join()
        self.pool.shutdown()

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:  # At its end it cancels the tasks that are left.
            runner.run(self._closing.wait())

    def _start_arrivals(self) -> None:
        if self._arrivals and len(self._pending) >= _BUSY_CALLS:
            self.loop.call_later(self._gather_seconds, self._start_arrivals)
        else:
            self._start_is_due = False  # It is cleared before the arrivals are taken, so that none is missed.
        for _ in range(len(self._arrivals)):
            call = self._arrivals.popleft()
            try:
                if call not in self._pending:
                    self._refused(call)
                    raise BusyError(f"The queue is full, with {self._limit} requests. Try again later.")
                self._start(call)
            except Exception as error:  # Whatever it is, the client must hear of it, or it would wait for ever.
                call.answer(error)

    def _send_answers(self) -> None:
        while answer := self.answers.get():
            call, result = answer
            call.send_last(result)
            self._pending.discard(call)
            del answer, call, result  # An idle thread must not keep the audio alive.
