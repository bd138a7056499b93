"""Times the runtime as a service uses it: streams, mixed batches, denoising and very long input.

Every time is a median of whole calls from NumPy mels to NumPy audio, so Python and the transfers are counted.
"""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from itertools import count, pairwise
from typing import Any

import msgspec
import numpy as np

from trtwave.bench.speech import PIECE, Speech, batch_of, frame_seconds, pieces_of, utterance
from trtwave.bundle.shapes import Context
from trtwave.core import driver, limits
from trtwave.core.progress import SILENT, Progress
from trtwave.runtime.vocoder import ContextName, Vocoder
from trtwave.tuning.timer import medians, wall_clock

_UNIFORM = 8, 862
_MIXED = 64
_UNSEEN_STEP, _UNSEEN_MAXIMUM = 50, 1500


class StreamCost(msgspec.Struct, frozen=True):
    context: Context
    piece_ms: float
    """The work for each piece, once the context is filled."""
    real_time: float
    """Seconds of audio in a second of work."""

    def __str__(self) -> str:
        frames = f"{PIECE} frames between {self.context.left} and {self.context.right}"
        return f"{self.piece_ms:.2f} ms for {frames}, {self.real_time:,.1f}x real time"


class Scenarios(msgspec.Struct, frozen=True):
    unseen_length_ms: list[float]
    """For each of some lengths, what its first call takes over the later ones."""
    first_audio_frames: int
    """The mel that a stream takes before it yields audio."""
    first_audio_ms: float
    stream_measured: StreamCost
    stream_theoretical: StreamCost | None
    """None if the engine's profile is too short for that context."""
    mixed_khz: float
    """64 utterances of 1 to 10 s, in one call."""
    uniform_khz: float
    """8 x 862 frames."""
    plain_ms: float
    denoised_ms: float | None
    """1 x 862 frames, without and with the denoiser, which only a model that takes a mel has."""
    ten_minutes_bytes: int | None
    one_hour_bytes: int | None
    """The peak memory in use on the GPU, by every process, while that much mel is vocoded. None on the CPU."""

    def facts(self) -> list[tuple[str, str]]:
        """A title and a finding for each scenario."""
        streams = {"measured": self.stream_measured, "theoretical": self.stream_theoretical}
        facts = [("First streamed audio", f"after {self.first_audio_frames} frames and {self.first_audio_ms:.2f} ms")]
        for name, cost in streams.items():
            facts.append((f"Stream, {name} context", str(cost or "the engine's profile is too short for it")))
        share = self.mixed_khz / self.uniform_khz
        facts.append((f"{_MIXED} utterances of 1 to 10 s", f"{self.mixed_khz:,.0f} kHz, {share:.0%} of 8 x 862"))
        if (denoised := self.denoised_ms) is not None:
            added = denoised / self.plain_ms - 1
            facts.append(("Denoising 1 x 862", f"{added:+.1%}, from {self.plain_ms:.2f} to {denoised:.2f} ms"))
        if self.ten_minutes_bytes is not None and self.one_hour_bytes is not None:
            memory = f"{self.ten_minutes_bytes >> 20:,} MiB for ten minutes, {self.one_hour_bytes >> 20:,} for an hour"
            facts.append(("GPU memory in use", memory))
        if extra := self.unseen_length_ms:
            finding = f"{statistics.median(extra):+.2f} ms at the median of {len(extra)}, {max(extra):+.2f} at worst"
            facts.append(("A length not seen before", finding))
        return facts


def measure_scenarios(vocoder: Vocoder, speech: Speech, progress: Progress = SILENT) -> Scenarios:
    """Runs every scenario on `speech`, repeated as needed. In all it vocodes about 100 minutes of it.

    The model must be one that can be streamed.
    """
    spec, (batch, frames), per_second = vocoder.spec, _UNIFORM, 1 / frame_seconds(vocoder)
    lasting = partial(utterance, spec, speech)
    sentence = lasting(frames)

    with progress.step("Timing unseen lengths and streams"):
        unseen = _unseen_length_costs(vocoder, speech)
        first_frames = _frames_before_audio(vocoder, speech)
        (first_ms,) = medians(wall_clock(partial(_first_audio, vocoder, lasting(first_frames))))
        measured = _stream_cost(vocoder, speech, "measured", vocoder.context)
        bound = spec.receptive_field
        fits = bound.left + PIECE + bound.right <= vocoder.max_frames
        theoretical = _stream_cost(vocoder, speech, "theoretical", bound) if fits else None

    with progress.step("Timing mixed batches and the denoiser"):
        lengths = np.rint(np.random.default_rng(0).uniform(1, 10, _MIXED) * per_second).astype(int)
        lengths = np.maximum(lengths, spec.min_frames)
        mixed, uniform = list(map(lasting, lengths.tolist())), batch_of([sentence] * batch)
        mixed_ms, uniform_ms = medians(wall_clock(lambda: vocoder(mixed)), wall_clock(lambda: vocoder(uniform)))
        strengths = (0, 0.1) if vocoder.mel_settings else (0,)
        plain_ms, *denoised_ms = medians(*(wall_clock(partial(vocoder, sentence, denoise=each)) for each in strengths))

    ten_minutes = one_hour = None
    if (gpu := vocoder.device) is not None and 3600 * per_second <= limits.MEL_FRAMES:
        with progress.step("Vocoding ten minutes, then an hour"):
            ten_minutes, one_hour = (
                _peak_memory(gpu, partial(vocoder, lasting(round(seconds * per_second)))) for seconds in (600, 3600)
            )

    return Scenarios(
        unseen_length_ms=unseen,
        first_audio_frames=first_frames,
        first_audio_ms=first_ms,
        stream_measured=measured,
        stream_theoretical=theoretical,
        mixed_khz=int(lengths.sum()) * spec.hop / mixed_ms,
        uniform_khz=batch * frames * spec.hop / uniform_ms,
        plain_ms=plain_ms,
        denoised_ms=denoised_ms[0] if denoised_ms else None,
        ten_minutes_bytes=ten_minutes,
        one_hour_bytes=one_hour,
    )


def _unseen_length_costs(vocoder: Vocoder, speech: Speech) -> list[float]:
    """What the first call at each of some lengths takes over the later ones. No two share a CUDA graph."""
    spec, costs = vocoder.spec, []
    vocoder(utterance(spec, speech, max(_UNSEEN_STEP - 1, spec.min_frames)))
    for frames in range(max(_UNSEEN_STEP, spec.min_frames), min(vocoder.max_frames, _UNSEEN_MAXIMUM) + 1, _UNSEEN_STEP):
        first, *later = (wall_clock(partial(vocoder, utterance(spec, speech, frames)))() for _ in range(4))
        costs.append(first - statistics.median(later))
    return costs


def _frames_before_audio(vocoder: Vocoder, speech: Speech) -> int:
    with vocoder.open_stream() as live:
        return next(frame + 1 for frame in count() if live.push(utterance(vocoder.spec, speech, 1, frame)).size)


def _first_audio(vocoder: Vocoder, piece: Any) -> None:
    next(vocoder.stream([piece]))


def _stream_cost(vocoder: Vocoder, speech: Speech, name: ContextName, context: Context) -> StreamCost:
    pieces = pieces_of(vocoder.spec, speech, 40 + (context.left + context.right) // PIECE)
    moments = [time.perf_counter() for _ in vocoder.stream(pieces, context=name)]
    filled = moments[context.left // PIECE + 1 : -1]  # The last is of the tail.
    seconds = statistics.median(after - before for before, after in pairwise(filled))
    return StreamCost(context, 1000 * seconds, PIECE * frame_seconds(vocoder) / seconds)


def _peak_memory(gpu: int, work: Callable[[], object]) -> int:
    """The peak memory in use on the GPU, sampled every 10 ms during `work` and once after."""
    with ThreadPoolExecutor(1) as pool:
        running, samples = pool.submit(work), []
        while wait([running], 0.01).not_done:
            samples.append(driver.memory_in_use(gpu))
        running.result()
    return max([*samples, driver.memory_in_use(gpu)])
