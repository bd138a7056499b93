"""The common call, with next to no Python around the launch: one plain utterance, on an idle engine.

Short input takes the GPU about a millisecond, beside which the general path's time shows. This one converts, cuts and
queues nothing. It declines any call that needs more, or whose arguments are wrong, and leaves it to the general path.
"""

from typing import Any

from trtwave.audio import conventions
from trtwave.bundle.cases import MEL
from trtwave.core.arrays import HOST, Array, Arrays, arrays_of
from trtwave.models.options import FLOAT32_MAX, Options, fresh_seed
from trtwave.models.segment import ArrayBuffer, Buffer, Segment
from trtwave.runtime.planner import Job, Planner


def try_shortcut(planner: Planner, mel: Any, z: Any, sigma: Any, seed: Any, denoise: Any) -> Array | None:
    """The audio of a call that leaves its other arguments alone, or None if it is not a common one."""
    spec, arrays, scheduler = planner.spec, arrays_of(mel), planner.scheduler
    if not (
        arrays.is_plain(mel)
        and (arrays is HOST or (arrays.gpu is not None and arrays.gpu == scheduler.executor.device))
        and type(sigma) is type(denoise) is float
        and 0 <= sigma <= FLOAT32_MAX
        and 0 <= denoise <= FLOAT32_MAX
        and (seed is None or (type(seed) is int and 0 <= seed < 1 << 64))
        and (len(shape := mel.shape) == 2 or (len(shape) == 3 and shape[0] == 1))
        and shape[-2] == spec.bands != (frames := shape[-1])
        and 0 < frames <= planner.uncut_frames
    ):
        return None
    row, samples = 0 if len(shape) == 3 else None, frames * spec.hop
    inputs = {MEL: _whole(mel, row, (spec.bands, frames), arrays)}
    if z is not None:
        if not (planner.noise and arrays_of(z) is arrays and arrays.is_plain(z)):
            return None
        if z.shape != (*shape[:-2], *(size := planner.noise[0].shape(frames))):
            return None
        inputs[planner.noise[0].name] = _whole(z, row, size, arrays)
    seed = fresh_seed() if seed is None else seed

    with arrays.on(None) as stream:
        audio = arrays.empty(samples) if row is None else arrays.empty(1, samples)
        segment = Segment(inputs, _whole(audio, row, (samples,), arrays), frames, 0, seed, sigma, 0, denoise)
        outcome = scheduler.run_if_idle(segment, stream)
    if outcome is None:
        return None
    job = Job("The mel", {MEL: mel}, audio, row, Options(sigma, seed, denoise), 0, frames, frames)
    planner.check_outcome(job, outcome, own_noise=z is not None)
    conventions.warn(planner.doubt(job))
    return audio


def _whole(array: Array, row: int | None, shape: tuple[int, ...], arrays: Arrays) -> Buffer:
    if arrays is HOST:
        view: Buffer = array if row is None else array[0]
        return view
    return ArrayBuffer(arrays.pointer(array), shape, shape[-1], array, (...,) if row is None else (0,))
