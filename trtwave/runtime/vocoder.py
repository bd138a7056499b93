"""The object that `trtwave.load` returns."""

import time
from collections.abc import AsyncGenerator, AsyncIterable, Coroutine, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from trtwave.audio.delivery.encodings import Encoding
from trtwave.audio.delivery.format import read_format
from trtwave.audio.denoiser import Denoiser
from trtwave.audio.mel import mel_with
from trtwave.audio.settings import MelSettings
from trtwave.backends.executor import Executor
from trtwave.bundle.shapes import Context, Shape
from trtwave.core.arrays import HOST, Array, arrays_of, read_floats, stream_handle
from trtwave.core.precision import Precision
from trtwave.errors import InputError
from trtwave.models.interface import Spec
from trtwave.models.options import Floats, Seeds, read_amount
from trtwave.runtime.call import Call, call_at_once
from trtwave.runtime.cohorts import Cohorts
from trtwave.runtime.encoder import Encoder
from trtwave.runtime.live import LiveStream, push_of
from trtwave.runtime.planner import Planner
from trtwave.runtime.pushes import raising
from trtwave.runtime.stats import Stats
from trtwave.runtime.streaming import astream_audio, read_pieces, stream_audio
from trtwave.runtime.utterance import Utterance

ContextName = Literal["measured", "theoretical"]
Lengths = int | Sequence[int] | Array


class Vocoder:
    """Turns a model's inputs into audio on one engine, for any number of threads and tasks at once.

    Wherever a method takes a mel, it also takes a mapping of the arrays that `inputs` lists. Closing frees its memory.
    """

    def __init__(
        self,
        executor: Executor,
        *,
        backend: str,
        spec: Spec,
        precision: Precision,
        mel_settings: MelSettings | None,
        context: Context,
        max_batch: int,
        max_frames: int,
        sample_rate: int | None = None,
        denoiser: Denoiser | None = None,
        encoder: Encoder | None = None,
    ) -> None:
        self.backend, self.device, self.precision = backend, executor.device, precision
        self.spec, self.mel_settings, self.context = spec, mel_settings, context
        self.max_batch, self.max_frames = max_batch, max_frames
        self.inputs = spec.given
        """Each input's name, channels, rate, type and layout."""
        self.sample_rate = mel_settings.sample_rate if mel_settings else sample_rate
        """The voice's own, in Hz, or None if it was built without one."""
        self.encoder, self._denoiser, self._sigma = encoder, denoiser, float(spec.sigma)
        self._planner = Planner(executor, spec, precision, mel_settings, Shape(max_batch, max_frames))
        self._scheduler, self._cohorts = self._planner.scheduler, Cohorts()

    def __call__(
        self,
        mel: Array,
        *,
        lengths: Lengths | None = None,
        sigma: Floats | None = None,
        seed: Seeds = None,
        z: Array | None = None,
        denoise: Floats = 0.0,
        sample_rate: int | None = None,
        encoding: Encoding = "float32",
        cuda_stream: object = None,
        context: ContextName = "measured",
    ) -> Array:
        """Vocodes [bands, T] to [hop T], [B, bands, T] to [B, hop T], or a list of mels to a list.

        The audio is the same kind of array as the mel and on its device, and is complete on return.

        Args:
            lengths: The frames of each utterance in a padded batch. The padding is not read, and its audio is silent.
            sigma: The noise's standard deviation, by default the model's own. Like `seed` and `denoise`, it is one
                value or one for each utterance.
            seed: Fixes the noise: an utterance then sounds the same alone, in any batch, split or streamed.
            z: The model's noise input, already multiplied by sigma, to use in place of `sigma` and `seed`. For a
                model with several, a mapping.
            denoise: The denoiser's strength. 0 turns it off, and 0.1 is usual.
            sample_rate: The rate to resample the audio to, in Hz.
            encoding: "float32", "int16", or G.711's "mulaw" or "alaw", which are uint8.
            cuda_stream: The stream that GPU arrays are ready on, if it is not their library's current one.
            context: How far the parts overlap, when a long mel is split.
        """
        sigma = self._sigma if sigma is None else sigma
        plain = lengths is sample_rate is cuda_stream is None and isinstance(encoding, str) and isinstance(context, str)
        try:
            if plain and encoding == "float32" and context == "measured":
                audio = call_at_once(self._planner, mel, z, sigma, seed, denoise)
                if audio is not None:
                    return audio
            began, wanted = time.monotonic(), read_format(self.sample_rate, sample_rate, encoding)
            options, stream = (sigma, seed, denoise), stream_handle(cuda_stream)
            call = Call(self._planner, mel, z, lengths, options, wanted, self._context(context), stream)
            return call.run(began)
        except Exception:
            self._planner.recorder.errors += 1
            raise

    def acall(
        self,
        mel: Array,
        *,
        lengths: Lengths | None = None,
        sigma: Floats | None = None,
        seed: Seeds = None,
        z: Array | None = None,
        denoise: Floats = 0.0,
        sample_rate: int | None = None,
        encoding: Encoding = "float32",
        cuda_stream: object = None,
        context: ContextName = "measured",
    ) -> Coroutine[Any, Any, Array]:
        """A call, for asyncio. It copies its input when it is called. Cancelling it drops the work that has not run."""
        try:
            began, wanted = time.monotonic(), read_format(self.sample_rate, sample_rate, encoding)
            options, stream = (self._sigma if sigma is None else sigma, seed, denoise), stream_handle(cuda_stream)
            call = Call(self._planner, mel, z, lengths, options, wanted, self._context(context), stream, copy=True)
        except Exception as error:
            self._planner.recorder.errors += 1
            return raising(error)
        return call.arun(began)

    def open_stream(
        self,
        sigma: Floats | None = None,
        seed: Seeds = None,
        denoise: Floats = 0.0,
        sample_rate: int | None = None,
        encoding: Encoding = "float32",
        *,
        cuda_stream: object = None,
        context: ContextName = "measured",
    ) -> LiveStream:
        """Begins an utterance whose input is pushed a piece at a time. The options are those of a call."""
        wanted = read_format(self.sample_rate, sample_rate, encoding)
        options = self._sigma if sigma is None else sigma, seed, denoise
        utterance = Utterance(self._planner, options, wanted, self._context(context), stream_handle(cuda_stream))
        self._scheduler.admit()
        return LiveStream(utterance, self._cohorts)

    def push_many(
        self, streams: Sequence[LiveStream], pieces: Any, finish: bool | Sequence[bool] = False
    ) -> list[Array]:
        """Gives each stream a piece, and returns the audio that is now ready for each.

        If it raises, no stream has changed, and the error's `index` is that of the stream at fault, where one is.

        Args:
            streams: Streams of this vocoder.
            pieces: A list with a piece or None for each stream, or stacked arrays with a row for each.
            finish: Whether a stream ends after this piece, and gives the rest of its audio. One flag, or one for each.
        """
        return push_of(self._planner, streams, pieces, finish).run()

    def apush_many(
        self, streams: Sequence[LiveStream], pieces: Any, finish: bool | Sequence[bool] = False
    ) -> Coroutine[Any, Any, list[Array]]:
        """`push_many`, for asyncio. It copies the pieces when it is called, and keeps them if it is cancelled."""
        try:
            return push_of(self._planner, streams, pieces, finish).start()
        except InputError as error:
            return raising(error)

    def stream(
        self,
        mel_pieces: Iterable[Array],
        *,
        sigma: Floats | None = None,
        seed: Seeds = None,
        denoise: Floats = 0.0,
        sample_rate: int | None = None,
        encoding: Encoding = "float32",
        cuda_stream: object = None,
        context: ContextName = "measured",
    ) -> Iterator[Array]:
        """Takes pieces [bands, t] or [B, bands, t] of any lengths, and yields audio as soon as its context has come.

        Joined, the audio is that of the whole mel with the same seed. The options are those of a call.
        """
        live = self.open_stream(sigma, seed, denoise, sample_rate, encoding, cuda_stream=cuda_stream, context=context)
        return stream_audio(live, read_pieces(self._planner.reader, mel_pieces))

    def astream(
        self,
        mel_pieces: AsyncIterable[Array] | Iterable[Array],
        *,
        sigma: Floats | None = None,
        seed: Seeds = None,
        denoise: Floats = 0.0,
        sample_rate: int | None = None,
        encoding: Encoding = "float32",
        cuda_stream: object = None,
        context: ContextName = "measured",
    ) -> AsyncGenerator[Array, None]:
        """`stream`, for asyncio. Pieces that arrive while the engine is busy with an earlier one are merged."""
        live = self.open_stream(sigma, seed, denoise, sample_rate, encoding, cuda_stream=cuda_stream, context=context)
        return astream_audio(live, read_pieces(self._planner.reader, mel_pieces, may_be_async=True))

    def denoise(self, audio: Array, strength: float = 0.1) -> Array:
        """Denoises audio [..., N] of this voice at its own rate, or a list of them, as a call's `denoise` would."""
        strength = read_amount("strength", strength)
        if isinstance(audio, list | tuple) and all(getattr(each, "ndim", 0) for each in audio):
            return [self.denoise(each, strength) for each in audio]
        if self._denoiser is None:
            raise InputError("This vocoder has no denoiser. Only a voice that takes a mel has one.")
        audio = read_floats(audio, "The audio")
        if audio.ndim == 0 or 0 in audio.shape:
            raise InputError(f"The audio has shape {list(audio.shape)}, and [..., samples], not empty, is expected.")
        if audio.ndim == 2 and audio.shape[1] <= 2 < audio.shape[0]:
            raise InputError(f"The audio has shape {list(audio.shape)}, like [samples, channels]. Put samples last.")
        owner = arrays_of(audio)
        arrays = owner if owner.computes else HOST
        with owner.on(None):
            audio = arrays.adopt(audio, owner)
            if not np.isfinite([float(audio.min()), float(audio.max())]).all():
                raise InputError("The audio holds NaN or infinity. Check whatever produced it.")
            return owner.adopt(self._denoiser(audio, strength), arrays)

    def mel(self, audio: Array) -> Array:
        """`trtwave.mel`, with this voice's own settings."""
        if not (self.spec.takes_log_mel and self.mel_settings):
            raise InputError("This voice does not take our log-mels. Use its own encoder or front end.")
        mel = mel_with(audio, self.mel_settings)
        return arrays_of(mel).transposed(mel) if self._planner.reader.is_time_first(self.spec.lead) else mel

    def encode(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """Runs the head of a whole model on the CPU, and returns one utterance's inputs. Any thread may call it.

        `feeds` are the original model's inputs by name, as ONNX Runtime would take them.
        """
        if self.encoder is None:
            raise InputError("This voice has no encoder. Only one that was built from a whole ONNX model has one.")
        inputs, reader = self.encoder(feeds, self.inputs), self._planner.reader
        turned = [each.name for each in self.inputs if reader.is_time_first(each) != (each.layout == "tc")]
        return inputs | {name: inputs[name].T for name in turned}

    def stats(self) -> Stats:
        """What its callers have got so far. Any thread may call it, also after `close`."""
        frame_seconds = self.spec.hop / self.sample_rate if self.sample_rate else 0.0
        return self._planner.recorder.stats(frame_seconds, self._scheduler.backlog.callers)

    def close(self) -> None:
        """Waits for the batch that is running, then frees the engine's memory. Callers who are waiting get an error."""
        self._scheduler.close()
        if self.encoder:
            self.encoder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        place = "the CPU" if self.device is None else f"GPU {self.device}"
        return f"<Vocoder: {self.backend}, {self.precision}, on {place}>"

    def _context(self, name: ContextName) -> Context:
        if not isinstance(name, str) or name not in ("measured", "theoretical"):
            raise InputError(f"context is {name!r}, and 'measured' or 'theoretical' is expected.")
        return self.context if name == "measured" else self.spec.receptive_field


def unsliced(vocoder: Vocoder) -> Vocoder:
    """Has a vocoder split calls only where its engine must, so that verification reaches the largest shape."""
    vocoder._planner.stop_slicing()
    return vocoder


def with_layout(vocoder: Vocoder, frames_first: bool | None) -> Vocoder:
    """Has a vocoder take its inputs one way only. None is the source model's way."""
    vocoder._planner.reader.declare_layout(frames_first)
    return vocoder


def like_source(vocoder: Vocoder, *, overhang: bool = True) -> Vocoder:
    """Has a vocoder take just the source model's layouts, and with `overhang`, give its length from a whole call."""
    vocoder._planner.overhang = vocoder.spec.overhang if overhang else 0
    return with_layout(vocoder, None)
