"""The models that Triton's Python back end runs. It imports only there, in one process for each model and GPU.

Exported repositories name this module and its classes. Each answers from an event loop of its own, so that `execute`
returns at once and Triton can bring more requests. The vocoders' scheduler batches whatever then waits.
"""

import asyncio
import gc
import json
import sys
import warnings
from collections.abc import Coroutine
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from trtwave.core import limits
from trtwave.errors import EngineError, InputError, TrtwaveWarning
from trtwave.runtime.live import audio_in_pieces
from trtwave.runtime.streaming import growing_sizes
from trtwave.serve import config
from trtwave.serve.calls import Call, Calls
from trtwave.serve.host import Watchdog, protect_shared_memory
from trtwave.serve.metrics import Metrics
from trtwave.serve.request import Audio, Request, check_whole
from trtwave.serve.sequences import Sequences
from trtwave.serve.voices import Voices

_STALE_SECONDS = 0.25
"""How often a waiting request asks Triton whether its client is still there. Each question is a round trip."""
_TEND_SECONDS = 0.1
_FIRST_PIECE, _LARGEST_PIECE = 32, 512
"""The frames of audio in a response of `vocoder_stream`."""


class _Model:
    limit = limits.SERVED_REQUESTS
    gather_seconds = 0.0

    def initialize(self, args: dict[str, str]) -> None:
        protect_shared_memory()
        _check_numpy()
        # By default Python remembers the text of every warning. Those about mels all differ, so that would leak.
        warnings.simplefilter("always", TrtwaveWarning)
        warnings.showwarning = lambda message, *place, **more: triton.Logger.log_warn(str(message))
        device = args["model_instance_device_id"] if args["model_instance_kind"] == "GPU" else "cpu"
        folder = Path(args["model_repository"], args["model_version"])
        names = config.voices_in(json.loads(args["model_config"]))
        paths = {name: folder / place for name, place in config.places(names).items()}
        self.voices = Voices(paths, device, triton.Logger.log_error)
        self.metrics = Metrics(args["model_name"], device, names)
        self.calls = Calls(self.limit, self.gather_seconds, self.start, self.refused, self.metrics)
        self.watchdog = Watchdog()
        self._tending = asyncio.run_coroutine_threadsafe(self._keep_tending(), self.calls.loop)
        if len(names) == 1:  # A server is ready only once its one voice has been verified and warmed.
            try:
                self._run(self.voices.open_ahead(names[0]))
            except BaseException:
                self.finalize()
                raise
        gc.freeze()  # A full collection would otherwise visit every module, while all the callers wait.

    def execute(self, requests: list[Any]) -> None:
        self.calls.admit(requests)

    def finalize(self) -> None:
        self.watchdog.close()
        self.calls.drain()
        self._tending.cancel()
        self._run(self.voices.close())
        self.calls.close()
        self.metrics.close()

    def start(self, call: Call) -> None:
        """Sees that the call is answered, or raises."""
        raise NotImplementedError

    def refused(self, call: Call) -> None:
        """Hears of a call for which the queue has no room. Reading it labels its error with its voice."""
        with suppress(InputError):
            self.read(call)

    def read(self, call: Call) -> Request:
        """Reads a request for whole utterances, and labels the call with its voice."""
        call.voice = self.voices.name_for(call.asked_voice)
        request = call.read()
        check_whole(call.place)
        request.check_output(request.options)
        return request

    async def tend(self) -> None:
        """The periodic work: it updates the metrics, takes up replaced bundles and closes what is idle."""
        self.metrics.show(len(self.calls), self.voices.usage())
        await self.voices.tend()

    async def _keep_tending(self) -> None:
        while True:
            try:
                await self.tend()
            except Exception as error:
                triton.Logger.log_error(f"The periodic check of the voices failed: {error!r}")
            await asyncio.sleep(_TEND_SECONDS)

    def _run(self, coroutine: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self.calls.loop).result()


class Whole(_Model):
    """Answers each request with all of its audio, and drops the work of a client who has gone."""

    def start(self, call: Call) -> None:
        self.calls.answer_with(call, self._unless_gone(call, self.read(call)))

    async def _unless_gone(self, call: Call, request: Request) -> Audio:
        audio = asyncio.ensure_future(self._vocode(request, call.voice))
        while not (await asyncio.wait([audio], timeout=_STALE_SECONDS))[0]:
            if await call.is_cancelled():
                audio.cancel()
                raise CancelledError("The client has gone.")
        return audio.result()

    async def _vocode(self, request: Request, voice: str) -> Audio:
        async with self.voices.use(voice) as vocoder:
            audio: Audio = await vocoder.acall(await request.utterances(vocoder, voice), **request.options)
            return audio


class Stream(_Model):
    """Answers each request in pieces, and stops at the next piece when its client has gone."""

    def start(self, call: Call) -> None:
        self.calls.answer_with(call, self._send_pieces(call, self.read(call)))

    async def _send_pieces(self, call: Call, request: Request) -> None:
        async with self.voices.use(call.voice) as vocoder:
            inputs = await request.utterances(vocoder, call.voice)
            with vocoder.open_stream(**request.options) as live:
                async for audio in audio_in_pieces(live, inputs, growing_sizes(_FIRST_PIECE, _LARGEST_PIECE)):
                    if not await call.send(audio):
                        raise CancelledError("The client has gone.")


class Live(_Model):
    """Takes an utterance in the chunks of a sequence, and answers each with the audio that is then ready."""

    limit = 2 * config.SEQUENCES
    gather_seconds = 0.004
    """Chunks that start together share the CPU's work of planning a batch."""

    @cached_property
    def sequences(self) -> Sequences:
        return Sequences(self.voices)

    def start(self, call: Call) -> None:
        try:
            self.sequences.take(call, self.read(call))
        except Exception:
            self.sequences.abandon(call.place)
            raise

    def refused(self, call: Call) -> None:
        super().refused(call)
        self.sequences.abandon(call.place)

    def read(self, call: Call) -> Request:
        place = call.place
        call.voice = self.voices.name_for(call.asked_voice) if place.is_first else self.sequences.voice_of(place)
        return call.read()

    async def tend(self) -> None:
        self.sequences.tend()
        await super().tend()


def _check_numpy() -> None:
    """A back end that was compiled for NumPy 1 garbles arrays under NumPy 2, and the warm-up does not notice.

    When such a back end first makes a tensor, it imports NumPy's C interface under its old name, which shows it.
    """
    triton.Tensor("probe", np.zeros(1, np.float32))
    if int(np.__version__.partition(".")[0]) >= 2 and "numpy.core.multiarray" in sys.modules:
        raise EngineError(f"This Triton cannot use NumPy {np.__version__}. In its Python: pip install 'numpy<2'")
