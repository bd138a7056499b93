"""The common call, with next to no Python around the launch: one plain utterance, on an idle engine.

Short input takes the GPU a millisecond or less, beside which the general path's time shows. This one converts, cuts and
queues nothing. It declines any call that needs more, or whose arguments are wrong, and leaves it to the general path.
"""

import time
from typing import Any

from trtwave.audio import conventions
from trtwave.bundle.shapes import Context
from trtwave.core.arrays import HOST, Array, Arrays, arrays_of
from trtwave.models.options import FLOAT32_MAX, Options, fresh_seed
from trtwave.models.segment import ArrayBuffer, Buffer, Segment
from trtwave.runtime.inputs import EngineForm
from trtwave.runtime.planner import Job, Planner


class Shortcut:
    """It takes float32 arrays that are in the engine form already."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._spec, self._reader = planner, planner.spec, planner.reader
        self._noise = [each.name for each in planner.spec.noise]
        self._given = {each.name for each in planner.given}
        self._upright = {
            each.name
            for each in planner.spec.inputs
            if each.dtype == "float32"
            and not planner.reader.is_time_first(each)
            and (each.layout != "t" or each.name != planner.reader.lead.name)
        }

    def try_call(self, value: Any, z: Any, sigma: Any, seed: Any, denoise: Any) -> Array | None:
        """The audio of a call that leaves its other arguments alone, or None if it is not a common one."""
        began, planner, lead, kind = time.monotonic(), self._planner, self._reader.lead, type(value)
        given = value if kind is dict or kind is EngineForm else {lead.name: value}
        if z is not None and self._noise:
            if len(self._noise) > 1:
                return None
            given = {**given, self._noise[0]: z}
        names = given.keys()
        if not (self._given <= names <= (self._reader.inputs.keys() if kind is EngineForm else self._upright)):
            return None
        arrays = arrays_of(first := given[lead.name])
        if not (
            arrays.is_plain(first)
            and (arrays is HOST or (arrays.gpu is not None and arrays.gpu == planner.scheduler.executor.device))
            and type(sigma) is type(denoise) is float
            and 0 <= sigma <= FLOAT32_MAX
            and (denoise == 0 or (0 < denoise <= FLOAT32_MAX and planner.denoiser_reach is not None))
            and (seed is None or (type(seed) is int and 0 <= seed < 1 << 64))
            and (len(shape := first.shape) == 2 or (len(shape) == 3 and shape[0] == 1))
            and shape[-2] == lead.channels
            and planner.shortest <= (frames := shape[-1]) <= planner.uncut_frames
            and lead.rate == 1
            and (frames != lead.channels or kind is EngineForm or not self._reader.may_transpose)
            and planner.overhang >= 0
        ):
            return None
        batched = len(shape) == 3
        inputs = {lead.name: _whole(first, batched, (lead.channels, frames), arrays)}
        for name, array in given.items() if len(given) > 1 else ():
            if name != lead.name:
                size = self._reader.inputs[name].shape(frames)
                if not (arrays_of(array) is arrays and arrays.is_plain(array)):
                    return None
                if array.shape != (expected := (*shape[:-2], *size)):
                    if min(size) > 1 or array.shape != (*shape[:-2], max(size)):
                        return None
                    given = {**given, name: (array := arrays.reshaped(array, expected))}
                inputs[name] = _whole(array, batched, size, arrays)
        seed, samples = fresh_seed() if seed is None else seed, frames * self._spec.hop + planner.overhang

        with arrays.on(None) as stream:
            audio = arrays.empty(1, samples) if batched else arrays.empty(samples)
            segment = Segment(inputs, _whole(audio, batched, (samples,), arrays), frames, 0, seed, sigma, 0, denoise)
            outcome = planner.scheduler.run_if_idle(segment, stream)
        if outcome is None:
            return None
        low, high, finite = outcome
        if not (finite and -planner.limit <= low <= high <= planner.limit):
            row, options = 0 if batched else None, (Options(sigma, seed, denoise),)
            job = Job(arrays, given, [], row, options, (0,), 0, frames, frames, Context(0, 0), outcomes=(outcome,))
            raise planner.explain(job, 0, self._reader.subject())
        if self._reader.takes_log_mel:
            mel = first[0] if batched else first
            conventions.warn(conventions.mel_doubt(mel, low, high, self._reader.subject(), planner.settings))
        planner.recorder.add_call(time.monotonic() - began, frames)
        return audio


def _whole(array: Array, batched: bool, shape: tuple[int, ...], arrays: Arrays) -> Buffer:
    if arrays is HOST:
        view: Buffer = array[0] if batched else array
        return view
    return ArrayBuffer(arrays.pointer(array), shape, shape[-1], array, (0,) if batched else (...,))
