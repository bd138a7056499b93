"""One call of a vocoder: its arguments become work, and the work's audio takes the form that was asked for."""

import time
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from trtwave.audio import conventions
from trtwave.audio.delivery.converter import Converter
from trtwave.audio.delivery.format import Format
from trtwave.audio.delivery.parallel import is_worth_a_thread
from trtwave.bundle.shapes import Context
from trtwave.core.arrays import HOST, Array
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.models.options import Floats, Seeds, are_plain, fresh_seed, read_options
from trtwave.models.segment import ArrayBuffer, Buffer, Segment
from trtwave.runtime.checks import saturation_notice
from trtwave.runtime.inputs import Given
from trtwave.runtime.planner import Job, Plan, Planner
from trtwave.runtime.threads import in_thread


def call_at_once(planner: Planner, value: Any, z: Any, sigma: Any, seed: Any, denoise: Any) -> Array | None:
    """Runs one utterance that needs no cutting on an idle engine, as one segment, with no plan and no queue.

    Planning and queueing take about 10 us, which is a noticeable share of a short call. It returns None if the call
    needs a `Call`, and also if the audio cannot be right, since a `Call` then runs it again and names the cause.
    """
    if isinstance(value, (list, tuple)) or not are_plain(sigma, seed, denoise):
        return None
    began, reader = time.monotonic(), planner.reader
    given = reader.read(value, reader.only, z)
    arrays, frames = given.owner, given.frames
    if not (
        (arrays is HOST or (arrays.computes and planner.scheduler.executor.device == arrays.gpu is not None))
        and given.batch in (None, 1)
        and planner.shortest <= frames <= planner.uncut_frames
        and planner.overhang >= 0
        and not (given.square or given.transposed or given.mixed or (denoise and planner.denoiser_reach is None))
    ):
        return None
    inputs: dict[str, Buffer] = {}
    samples = frames * planner.spec.hop + planner.overhang
    with arrays.on(None) as stream:
        for name, array in given.inputs.items():
            array, size = arrays.readable(array), given.shapes[name]
            if arrays is HOST:
                inputs[name] = array if array.shape == size else array.reshape(size)
            else:
                inputs[name] = ArrayBuffer(
                    arrays.pointer(array), size, size[1], arrays.integers.get(array.dtype, 0), array
                )
        audio = arrays.empty(1, samples) if given.batch else arrays.empty(samples)
        out = audio.ravel() if arrays is HOST else ArrayBuffer(arrays.pointer(audio), (samples,), samples, 0, audio)
        segment = Segment(inputs, out, frames, 0, fresh_seed() if seed is None else seed, sigma, 0, denoise)
        outcome = planner.scheduler.run_if_idle(segment, stream)
    if outcome is None or not planner.is_sound(outcome):
        return None
    low, high, _ = outcome
    if reader.takes_log_mel and not conventions.is_ordinary(low, high, planner.settings):
        mel = arrays.reshaped(given.inputs[reader.lead.name], given.shapes[reader.lead.name])
        conventions.warn(conventions.mel_doubt(mel, low, high, reader.only, planner.settings))
    planner.recorder.add_call(time.monotonic() - began, frames)
    return audio


class Call:
    """Checked and planned when it is made. Unless it makes a `copy` of the input, it reads the caller's arrays."""

    def __init__(
        self,
        planner: Planner,
        value: Any,
        z: Any,
        lengths: Any,
        options: tuple[Floats, Seeds, Floats],
        wanted: Format,
        context: Context,
        stream: int | None,
        *,
        copy: bool = False,
    ) -> None:
        planner.scheduler.admit()
        spec, reader, self._planner = planner.spec, planner.reader, planner
        self._listed = isinstance(value, (list, tuple))
        self._converter = None if wanted.is_native else Converter(wanted)
        subjects = list(map(reader.subject, range(len(value)))) if self._listed else [reader.only]
        givens = self._read_list(value, z, subjects) if self._listed else [reader.read(value, subjects[0], z)]
        padded: list[int] = []
        for index, given in enumerate(givens):
            reader.check_whole(given, subjects[index])
            padded += [given.frames] * (given.batch or 1)
        self._owner = owner = givens[0].owner if givens else HOST
        self._count, chosen = len(padded), read_options(len(padded), *options)
        frames = padded if lengths is None else _read_lengths(lengths, padded)
        for index, length in enumerate(frames):
            if not planner.shortest <= length <= planner.longest:
                planner.check_length(length, self._subject(index))
        self._frames, self._arrays = sum(frames), planner.workplace(owner)
        self._may_be_padded = len(padded) > len(givens) and lengths is None and spec.takes_log_mel
        self._is_direct = self._arrays is owner and not self._converter
        """Whether the engine writes the audio as the caller wants it. If not, it writes to the host."""

        self._jobs: list[Job] = []
        self._audios: list[Array] = []
        jobs, audios, arrays, overhang = self._jobs, self._audios, self._arrays, max(planner.overhang, 0)
        place = arrays if self._is_direct else HOST
        make, cast = place.empty if lengths is None else place.zeros, arrays.copy if copy else arrays.readable
        with owner.on(stream) as self._stream:
            reader.settle_squares(givens, subjects)
            for given in givens:
                inputs, samples = reader.convert(given, arrays, cast, batched=False), given.frames * spec.hop + overhang
                audios.append(audio := make(samples) if given.batch is None else make(given.batch, samples))
                for row in (None,) if given.batch is None else range(given.batch):
                    own, stop = chosen[len(jobs)], frames[len(jobs)]
                    needed = planner.context_for(context, own.denoise)
                    jobs.append(Job(arrays, inputs, audio, row, (own,), (0,), 0, stop, stop, needed, overhang))
            self._plan = planner.plan(jobs)
        if self._converter and len(jobs) > 1:
            self._plan.progress = _EarlyConversion(self._converter, self._plan, jobs, spec.hop)

    def run(self, began: float) -> Array:
        """`began` is when the call was made, by `time.monotonic`."""
        self._planner.scheduler.run(self._plan, self._arrays, self._stream)
        self._check()
        self._convert()
        return self._result(began)

    async def arun(self, began: float) -> Array:
        try:
            self._planner.scheduler.admit()  # Many calls may have been made before any of their tasks ran.
            await self._planner.scheduler.aqueue([(self._plan, self._arrays, self._stream)])
            self._check()
            if self._converter and is_worth_a_thread(self._frames * self._planner.spec.hop):
                await in_thread(self._convert)
            else:
                self._convert()
            return self._result(began)
        except Exception:
            self._planner.recorder.errors += 1
            raise

    def _check(self) -> None:
        """Raises if any audio cannot be right, and warns of inputs that seem wrong."""
        planner, jobs, padding = self._planner, self._jobs, None
        self._plan.collect()
        with self._owner.on(self._stream):
            if self._may_be_padded:
                padding = conventions.padding_doubt(jobs[0].inputs[planner.reader.lead.name], planner.settings)
            for index, job in enumerate(jobs):
                # A call that overflows ends early, and leaves some jobs without an outcome.
                if job.outcomes and not planner.is_sound(job.outcomes[0]):
                    error = planner.explain(job, 0, self._subject(index), padding)
                    error.index = index if self._count > 1 else None
                    raise error
            for index, job in enumerate(jobs):
                if doubt := planner.doubt(job, 0, self._subject(index)):
                    conventions.warn(doubt)
        conventions.warn(padding)

    def _convert(self) -> None:
        """Resamples and encodes, on the host. Any thread may do it."""
        if self._converter:
            hop = self._planner.spec.hop
            self._audios = self._converter.many(self._audios, [job.frames * hop for job in self._jobs])

    def _result(self, began: float) -> Array:
        audios = self._audios
        if not self._is_direct:
            with self._owner.on(self._stream):
                audios = [self._owner.from_host(audio) for audio in audios]
            self._owner.wait(self._stream)
        if self._converter:
            conventions.warn(saturation_notice(self._converter.saturated), TrtwaveWarning)
        if self._planner.overhang < 0:
            audios = [audio[..., : self._planner.overhang] for audio in audios]
        self._planner.recorder.add_call(time.monotonic() - began, self._frames)
        return audios if self._listed else audios[0]

    def _subject(self, index: int) -> str:
        return self._planner.reader.subject(index if self._count > 1 else None)

    def _read_list(self, values: Sequence[Any], z: Any, subjects: Sequence[str]) -> list[Given]:
        reader = self._planner.reader
        if z is None or not self._planner.spec.noise:
            z = [None] * len(values)
        elif not (isinstance(z, list | tuple) and len(z) == len(values)):
            raise InputError(f"The {reader.noun} is a list of {len(values)}, and z is not. Pass one z each, or a seed.")
        givens = list(map(reader.read, values, subjects, z))
        for given, subject in zip(givens, subjects, strict=True):
            if (given.batch or 1) > 1:
                raise InputError(f"{subject} is itself a batch of {given.batch}. Put each in the list on its own.")
        if len(kinds := {given.owner for given in givens}) > 1:
            raise InputError(f"The list mixes {' and '.join(sorted(map(str, kinds)))}. Keep to one kind of array.")
        return givens


class _EarlyConversion:
    """Hands each utterance to the converter once its last window has run, so that converting overlaps the engine."""

    def __init__(self, converter: Converter, plan: Plan, jobs: Sequence[Job], hop: int) -> None:
        self._converter, self._outcomes, self._jobs, self._hop = converter, plan.outcomes, jobs, hop
        ends = {id(job): end for end, job in enumerate(plan.jobs, 1)}
        self._waiting = sorted(((ends[id(job)], index) for index, job in enumerate(jobs)), reverse=True)

    def __call__(self) -> None:
        rows: dict[int, Array] = {}
        while self._waiting and self._waiting[-1][0] <= len(self._outcomes):
            job = self._jobs[index := self._waiting.pop()[1]]
            rows[index] = (job.out if job.row is None else job.out[job.row])[: job.frames * self._hop]
        self._converter.begin(rows)


def _read_lengths(value: Any, padded: Sequence[int]) -> list[int]:
    """The frames of each utterance."""
    given = value.tolist() if hasattr(value, "tolist") else value
    given = given if isinstance(given, list | tuple | range) else [given]
    lengths = [each.tolist() if hasattr(each, "tolist") else each for each in given]
    for length in lengths:
        if isinstance(length, bool) or not isinstance(length, Integral):
            raise InputError(f"lengths holds {length!r}, and a whole number of frames for each utterance is expected.")
    if len(lengths) != len(padded):
        raise InputError(f"lengths has {len(lengths)} values for {len(padded)} utterances. Give one for each.")
    for index, (length, frames) in enumerate(zip(lengths, padded, strict=True)):
        if not 1 <= length <= frames:
            raise InputError(
                f"lengths gives utterance {index} a length of {length}, and 1 to {frames} is expected. "
                "Lengths count frames, not samples."
            )
    return lengths
