"""The executor of any engine with the ONNX model's signature: named inputs [B, channels, time] in, audio out.

Such an engine neither draws noise nor denoises, so this does both around it, in the caller's own array library: on the
GPU for torch and CuPy arrays, and on the host for the rest.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate

import numpy as np

from trtwave.audio.denoiser import Denoiser
from trtwave.backends.executor import Executor
from trtwave.core import driver
from trtwave.core.arrays import HOST, Array, Arrays, arrays_of
from trtwave.models.interface import Spec
from trtwave.models.segment import ArrayBuffer, Buffer, Outcome, Segment

_ALIGNMENT = 256
"""TensorRT wants each tensor to start on a multiple of this."""


class DenseExecutor(Executor):
    """Runs segments of one length and array library as one batch. It never pads, which would change the audio."""

    needs_array_library = True

    def __init__(self, spec: Spec, denoiser: Denoiser | None, device: int | None) -> None:
        self.spec, self.denoiser, self.device = spec, denoiser, device
        self._context = None if device is None else driver.PrimaryContext(device)
        self._staging, self._staging_bytes = 0, 0

    @abstractmethod
    def forward(self, inputs: Mapping[str, int], audio: int, batch: int, frames: int, stream: int) -> None:
        """Puts the engine's work on `stream`, given pointers to contiguous float32 on its device.

        `audio` has `samples(frames)` for each utterance.
        """

    def samples(self, frames: int) -> int:
        """What the engine gives for one utterance."""
        return frames * self.spec.hop + max(self.spec.overhang, 0)

    def current(self) -> AbstractContextManager[None]:
        """A block in which the device's primary context is current, as it is in `forward`."""
        return nullcontext() if self._context is None else self._context.current()

    def run(self, segments: Sequence[Segment], stream: int | None = None) -> list[Outcome]:
        batches: dict[tuple[Arrays, int], list[int]] = {}
        lead = self.spec.lead.name
        for index, segment in enumerate(segments):
            batches.setdefault((arrays_of(_array(segment.inputs[lead])), segment.frames), []).append(index)
        outcomes: dict[int, Outcome] = {}
        with self.current(), np.errstate(invalid="ignore", over="ignore"):
            for (arrays, _), indices in batches.items():
                with arrays.on(stream) as handle:
                    found = self._run_batch([segments[index] for index in indices], arrays, handle or 0)
                outcomes.update(zip(indices, found, strict=True))
        return [outcomes[index] for index in range(len(segments))]

    def close(self) -> None:
        if self._context is not None:
            with self.current():
                self._free_staging()
            self._context.release()
            self._context = None

    def _run_batch(self, segments: list[Segment], arrays: Arrays, stream: int) -> list[Outcome]:
        spec, xp, batch, frames = self.spec, arrays.xp, len(segments), segments[0].frames
        inputs = {each.name: arrays.empty(batch, *each.shape(frames)) for each in spec.inputs}
        audio = arrays.empty(batch, self.samples(frames))
        for row, segment in enumerate(segments):
            given = {name: _array(buffer) for name, buffer in segment.inputs.items()}
            if len(given) < len(inputs):
                given = spec.draw(segment.seed, segment.sigma, frames, segment.position, arrays) | given
            for name, array in inputs.items():
                array[row] = given[name]
        valid = self._clear_invalid_codes(inputs, arrays)

        if arrays is HOST and self.device is not None:
            self._forward_staged(inputs, audio, frames, stream)
        else:
            pointers = {name: arrays.pointer(array) for name, array in inputs.items()}
            self.forward(pointers, arrays.pointer(audio), batch, frames, stream)

        for row, segment in enumerate(segments):
            out, first = _array(segment.out), segment.skip * spec.hop
            if segment.denoise and self.denoiser:
                audio[row] = self.denoiser(audio[row], segment.denoise)
            out[...] = arrays_of(out).adopt(audio[row, first : first + out.shape[0]], arrays)
        for each in spec.given:
            if each.name != spec.lead.name:
                valid.append(xp.isfinite(inputs[each.name]).reshape(batch, -1).all(1))
        lead = inputs[spec.lead.name]
        high = xp.amax(lead, (1, 2))
        for rows in valid:
            high = xp.where(rows, high, math.inf)
        # Reading these waits for the stream, and so for the audio.
        seen = xp.amin(lead, (1, 2)).tolist(), high.tolist(), xp.isfinite(audio).all(1).tolist()
        return [Outcome(*values) for values in zip(*seen, strict=True)]

    def _clear_invalid_codes(self, inputs: dict[str, Array], arrays: Arrays) -> list[Array]:
        """An engine would read past a codebook, or fail the whole batch. Returns each input's rows that had none."""
        valid = []
        for each in self.spec.given:
            if each.limit is not None:
                codes = inputs[each.name]
                inside = (codes >= 0) & (codes < each.limit)
                codes[...] = arrays.xp.where(inside, codes, 0)
                valid.append(inside.reshape(len(codes), -1).all(1))
        return valid

    def _forward_staged(self, inputs: Mapping[str, Array], audio: Array, frames: int, stream: int) -> None:
        """`forward` for host arrays and an engine on a GPU, through one allocation that is kept between calls."""
        sizes = (-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in inputs.values())
        *offsets, audio_offset = accumulate(sizes, initial=0)
        if (needed := audio_offset + audio.nbytes) > self._staging_bytes:
            self._free_staging()
            self._staging, self._staging_bytes = int(driver.call("cuMemAlloc", needed)), needed
        pointers = {name: self._staging + offset for name, offset in zip(inputs, offsets, strict=True)}
        for name, array in inputs.items():
            driver.call("cuMemcpyHtoDAsync", pointers[name], HOST.pointer(array), array.nbytes, stream)
        gpu_audio = self._staging + audio_offset
        self.forward(pointers, gpu_audio, len(audio), frames, stream)
        driver.call("cuMemcpyDtoHAsync", HOST.pointer(audio), gpu_audio, audio.nbytes, stream)
        driver.call("cuStreamSynchronize", stream)

    def _free_staging(self) -> None:
        if self._staging:
            driver.call("cuMemFree", self._staging)
            self._staging, self._staging_bytes = 0, 0


def _array(buffer: Buffer) -> Array:
    return buffer.array if isinstance(buffer, ArrayBuffer) else buffer
