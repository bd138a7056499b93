"""The models that Triton's Python back end runs. It imports only there, in one process for each model and GPU.

Exported repositories name this module and its classes. Each answers from an event loop of its own, so that `execute`
returns at once and Triton can bring more requests. The vocoder's scheduler batches whatever then waits.
"""

import asyncio
import sys
import warnings
from concurrent.futures import CancelledError
from contextlib import aclosing
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from trtwave.core import limits
from trtwave.errors import EngineError, TrtwaveWarning
from trtwave.runtime.load import load
from trtwave.serve.calls import Call, Calls
from trtwave.serve.config import BUNDLE, SEQUENCES
from trtwave.serve.host import Watchdog, protect_shared_memory
from trtwave.serve.work import Audio, Place, Sequences, vocode_stream, vocode_whole

_STALE_SECONDS = 0.25
"""After each such wait, it is worth a round trip to ask Triton whether the client is still there."""


class _Model:
    limit = limits.SERVED_REQUESTS

    def initialize(self, args: dict[str, str]) -> None:
        protect_shared_memory()
        _check_numpy()
        # By default Python remembers each warning's text, and a doubtful mel's has its range in it.
        warnings.simplefilter("always", TrtwaveWarning)
        warnings.showwarning = lambda message, *place, **more: triton.Logger.log_warn(str(message))
        device = args["model_instance_device_id"] if args["model_instance_kind"] == "GPU" else "cpu"
        self.vocoder = load(Path(args["model_repository"], args["model_version"], BUNDLE), device=device)
        self.calls = Calls(args["model_name"], device, self.limit, self.answer, self.refused)
        self.watchdog = Watchdog()

    def execute(self, requests: list[Any]) -> None:
        self.calls.admit(requests)

    def finalize(self) -> None:
        self.watchdog.close()
        self.calls.close()
        self.vocoder.close()

    async def answer(self, call: Call) -> Audio | None:
        raise NotImplementedError

    def refused(self, place: Place) -> None:
        """Hears of a request that was refused before `answer`."""


class Whole(_Model):
    """Answers each request with all of its audio, and drops the work of a client who has gone."""

    async def answer(self, call: Call) -> Audio:
        audio = asyncio.ensure_future(vocode_whole(self.vocoder, call.request))
        while not (await asyncio.wait([audio], timeout=_STALE_SECONDS))[0]:
            if await call.is_cancelled():
                audio.cancel()
                raise CancelledError("The client has gone.")
        return audio.result()


class Stream(_Model):
    """Answers each request in pieces, and stops at the next piece when its client has gone."""

    async def answer(self, call: Call) -> None:
        async with aclosing(vocode_stream(self.vocoder, call.request)) as pieces:
            async for audio in pieces:
                if not await call.send(audio):
                    return


class Live(_Model):
    """Takes a mel in the chunks of a sequence, and answers each with the audio that is then ready."""

    limit = 2 * SEQUENCES

    def initialize(self, args: dict[str, str]) -> None:
        super().initialize(args)
        self.sequences = Sequences(self.vocoder)

    async def answer(self, call: Call) -> Audio:
        return await self.sequences.answer(call.request)

    def refused(self, place: Place) -> None:
        self.sequences.abandon(place)


def _check_numpy() -> None:
    """A back end that was compiled for NumPy 1 garbles arrays under NumPy 2, and the warm-up does not notice.

    Such a back end gives itself away by importing NumPy's C interface under its old name.
    """
    triton.Tensor("probe", np.zeros(1, np.float32))
    if int(np.__version__.partition(".")[0]) >= 2 and "numpy.core.multiarray" in sys.modules:
        raise EngineError(f"This Triton cannot use NumPy {np.__version__}. In its Python: pip install 'numpy<2'")
