"""The common call, with next to no Python around the launch: one utterance that needs no cutting, on an idle engine.

Short input takes the GPU a few hundred microseconds, beside which planning and queueing show. This path checks nothing
twice: `InputReader` reads the first call with given names, types and shapes, and later ones reuse what it found. Any
call that needs more, has wrong arguments or gives wrong audio is left to the general path, which also words its error.
"""

import time
from typing import Any, NamedTuple

from trtwave.audio import conventions
from trtwave.core.arrays import HOST, Array, Arrays, arrays_of, as_array
from trtwave.errors import InputError
from trtwave.models.options import FLOAT32_MAX, fresh_seed
from trtwave.models.segment import ArrayBuffer, Buffer, Segment
from trtwave.runtime.planner import Planner

_REMEMBERED = 4096
"""The most signatures that a vocoder keeps. Each takes a few hundred bytes for each input."""


class _Reading(NamedTuple):
    """What is the same for all calls with one signature."""

    arrays: Arrays
    inputs: list[tuple[str, tuple[int, int], bool]]
    """Each one's name, its shape in the engine form, and whether it comes with time first."""
    frames: int
    audio_shape: tuple[int, ...]


class Shortcut:
    def __init__(self, planner: Planner) -> None:
        self._planner, self._reader = planner, planner.reader
        self._lead, self._noise = planner.reader.lead.name, [each.name for each in planner.spec.noise]
        self._readings: dict[tuple[object, ...], _Reading | None] = {}

    def try_call(self, value: Any, z: Any, sigma: Any, seed: Any, denoise: Any) -> Array | None:
        """The audio of a call that leaves its other arguments alone, or None if it is not a common one."""
        began, planner = time.monotonic(), self._planner
        if not (
            type(sigma) is type(denoise) is float
            and 0 <= sigma <= FLOAT32_MAX
            and (denoise == 0 or (0 < denoise <= FLOAT32_MAX and planner.denoiser_reach is not None))
            and (seed is None or (type(seed) is int and 0 <= seed < 1 << 64))
        ):
            return None
        given = value if isinstance(value, dict) else {self._lead: value}
        if z is not None and self._noise:
            given = given | {self._noise[0]: z}
        signature: list[object] = [type(value), type(z)]
        try:
            for name, array in given.items():
                signature += name, array.dtype, array.shape, type(array), arrays_of(array)
            reading = self._readings[key := tuple(signature)]
        except (AttributeError, TypeError):  # It is not an array.
            return None
        except KeyError:
            if len(self._readings) == _REMEMBERED:
                self._readings = {}
            reading = self._readings[key] = self._read(value, z, given)
        if reading is None:
            return None

        arrays, inputs, frames, shape = reading
        buffers: dict[str, Buffer] = {}
        with arrays.on(None) as stream:
            for name, size, is_time_first in inputs:
                array = arrays.transposed(arrays.reshaped(given[name], size[::-1])) if is_time_first else given[name]
                array = arrays.readable(array)
                buffers[name] = (
                    array.reshape(size)
                    if arrays is HOST
                    else ArrayBuffer(arrays.pointer(array), size, size[1], arrays.integers.get(array.dtype, 0), array)
                )
            audio = arrays.empty(*shape)
            out = audio.ravel() if arrays is HOST else ArrayBuffer(arrays.pointer(audio), shape[-1:], 0, 0, audio)
            segment = Segment(buffers, out, frames, 0, fresh_seed() if seed is None else seed, sigma, 0, denoise)
            outcome = planner.scheduler.run_if_idle(segment, stream)
        if outcome is None or planner.failures((outcome,)):
            return None
        if self._reader.takes_log_mel:
            mel = mel.array if isinstance(mel := buffers[self._lead], ArrayBuffer) else mel
            subject = self._reader.subject()
            conventions.warn(conventions.mel_doubt(mel, outcome.low, outcome.high, subject, planner.settings))
        planner.recorder.add_call(time.monotonic() - began, frames)
        return audio

    def _read(self, value: Any, z: Any, given: dict[str, Array]) -> _Reading | None:
        """`given` holds the arrays of `value` and of `z` by name."""
        planner, reader = self._planner, self._reader
        try:
            read = reader.read(value, reader.subject(), z)
        except InputError:
            return None
        arrays, frames = read.owner, read.frames
        if not (
            (arrays is HOST or (arrays.computes and planner.scheduler.executor.device == arrays.gpu is not None))
            and all(arrays_of(array) is arrays and as_array(array, "") is array for array in given.values())
            and read.batch in (None, 1)
            and not (read.square or read.transposed)
            and planner.shortest <= frames <= planner.uncut_frames
            and planner.overhang >= 0
        ):
            return None
        inputs = [(name, reader.inputs[name].shape(frames), read.inputs[name] is not given[name]) for name in given]
        samples = frames * planner.spec.hop + planner.overhang
        return _Reading(arrays, inputs, frames, (samples,) if read.batch is None else (1, samples))
