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
from typing import Any

import triton_python_backend_utils as triton
from numpy.typing import NDArray

from trtwave.errors import BusyError, InputError
from trtwave.serve.catalog import VOICE
from trtwave.serve.config import OUTPUTS
from trtwave.serve.host import take_array
from trtwave.serve.metrics import CODES, FIRST_AUDIO, REQUEST, Metrics
from trtwave.serve.request import Place, Request, read_shared

Audio = NDArray[Any]
"""[rows, samples], in the encoding that was asked for."""

_CODE_OF = dict(zip((InputError, BusyError, CancelledError, Exception), CODES, strict=True))
_SENDERS = 4
"""Threads that talk to Triton. Each message waits for a round trip to its process."""
_BUSY_CALLS, _GATHER_SECONDS = 8, 0.002
"""With this many calls pending, the engine has a queue anyway. New calls then start together, at this interval, and so
share the CPU's work of planning a batch."""


class Call:
    """One request, until its last response has been sent."""

    def __init__(self, taken: Any, arrived: float, outbox: ThreadPoolExecutor, metrics: Metrics) -> None:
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
        self._outbox, self._metrics = outbox, metrics

    @property
    def asked_voice(self) -> str | None:
        voice: str | None = read_shared(self._tensors, VOICE)
        return voice

    def read(self) -> Request:
        return Request.read(self._tensors, self._outputs)

    async def send(self, audio: Audio) -> bool:
        """Sends a piece that is not the last response, and returns whether the client is still there."""
        return await asyncio.wrap_future(self._outbox.submit(self._send_piece, audio))

    async def is_cancelled(self) -> bool:
        return bool(await asyncio.wrap_future(self._outbox.submit(self._sender.is_cancelled)))

    def finish(self, result: Audio | Exception | None) -> None:
        """Sends the last response, and waits until Triton has taken it."""
        self._tensors, final = {}, triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL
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
            self._sender.send(triton.InferenceResponse([triton.Tensor(OUTPUTS[audio.dtype.name][0], audio)]), flags)
            if self.began is not None:
                self._metrics.observe(FIRST_AUDIO, self.voice, now - self.began)
                self.began = None
        if flags:
            self._metrics.observe(REQUEST, self.voice, now - self.arrived)


Answer = Callable[[Call], Awaitable[Audio | None]]
"""Gives the audio of a call's last response, if it is to have any."""


class Calls:
    """Admits requests, and answers each in a task of an event loop that runs in a thread of its own."""

    def __init__(self, limit: int, answer: Answer, refused: Answer, metrics: Metrics) -> None:
        """`refused` hears, in the loop and in turn, of each request for which there is no room."""
        self._limit, self._answer, self._refused, self._metrics = limit, answer, refused, metrics
        self._pending: set[Call] = set()
        self._arrivals: deque[Call] = deque()
        self._start_is_due = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._outbox, self.loop = ThreadPoolExecutor(_SENDERS), asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def __len__(self) -> int:
        return len(self._pending)

    def admit(self, requests: list[Any]) -> None:
        """Starts the requests for which there is room, in order, and refuses the rest at once."""
        arrived = time.monotonic()
        for each in requests:
            call = Call(each, arrived, self._outbox, self._metrics)
            if len(self._pending) < self._limit:
                self._pending.add(call)
            self._arrivals.append(call)
        if not self._start_is_due:
            self._start_is_due = True
            self.loop.call_soon_threadsafe(self._start)

    async def drain(self) -> None:
        """Waits until every call has been answered."""
        self._start()
        await asyncio.gather(*self._tasks)

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()
        self._outbox.shutdown()

    def _start(self) -> None:
        if self._arrivals and len(self._pending) >= _BUSY_CALLS:
            self.loop.call_later(_GATHER_SECONDS, self._start)
        else:
            self._start_is_due = False  # It is cleared before the arrivals are taken, so that none is missed.
        for _ in range(len(self._arrivals)):
            self._tasks.add(task := self.loop.create_task(self._serve(self._arrivals.popleft())))
            task.add_done_callback(self._tasks.discard)

    async def _serve(self, call: Call) -> None:
        result: Audio | Exception | None
        try:
            if call not in self._pending:
                await self._refused(call)
                raise BusyError(f"The queue is full, with {self._limit} requests. Try again later.")
            result = await self._answer(call)
        except Exception as error:  # Whatever it is, the client must hear of it, or it would wait for ever.
            result = error.with_traceback(None)  # Its frames would hold the request's tensors in a cycle.
        self._outbox.submit(self._finish, call, result)

    def _finish(self, call: Call, result: Audio | Exception | None) -> None:
        call.finish(result)
        self._pending.discard(call)
