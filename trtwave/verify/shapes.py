"""Cases at a profile's shapes, whose expected audio costs a few hundred frames of the reference, whatever the shape.

The inputs repeat, with a prime period if the model allows one. Farther from both ends than the receptive field, the
audio must then repeat too, so a short run gives every sample of a long one exactly. A model that cannot be streamed
has no such field, and is run whole.
"""

import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import Case, stacked
from trtwave.bundle.shapes import Shape
from trtwave.core.arrays import Array
from trtwave.core.gpu import Gpu
from trtwave.models.interface import Input, Spec
from trtwave.models.registry import model_of, spec_of
from trtwave.models.workload import shortest_checked

PERIOD = 61
DISTINCT_UTTERANCES = 3

Vocode = Callable[..., NDArray[np.float32]]
"""Gives the audio for one utterance's inputs, which it takes by name."""


def shape_case(bundle: Bundle, name: str, shape: Shape, vocode: Vocode) -> Case:
    spec, speech = spec_of(bundle), bundle.speech
    frames, period = max(shape.frames, shortest_checked(spec)), spec.aligned(PERIOD + spec.period - 1)
    cut, source = _shortened(spec, frames, period)
    speakers = max(bundle.golden, key=lambda case: case.shape.batch).utterances()
    utterances = []
    for index in range(min(shape.batch, DISTINCT_UTTERANCES)):
        offset, speaker = index * period // DISTINCT_UTTERANCES, speakers[index % len(speakers)]
        inputs = {
            each.name: _cycle(each, speech[each.name], frames, period, offset) if each.rate else speaker[each.name]
            for each in spec.inputs
        }
        short = vocode(**{each.name: inputs[each.name][:, : each.length(frames - cut)] for each in spec.inputs})
        utterances.append((inputs, short.reshape(-1, spec.hop)[source].ravel()))
    batch = [utterances[index % len(utterances)] for index in range(shape.batch)]
    return Case(name, stacked([inputs for inputs, _ in batch]), np.stack([audio for _, audio in batch]), spec.lead.name)


def _shortened(spec: Spec, frames: int, period: int) -> tuple[int, NDArray[np.intp]]:
    """The frames that the short run can go without, and for each frame of the long one, the frame that it sounds as."""
    context, frame = spec.receptive_field, np.arange(frames)
    if not spec.streamable:
        return 0, frame
    head = context.left + period
    cut = max(0, frames - max(head + context.right, spec.min_frames)) // period * period
    source = np.where(frame < context.left, frame, context.left + (frame - context.left) % period)
    source[head + cut :] = frame[head + cut :] - cut
    return cut, source


def _cycle(kind: Input, array: Array, frames: int, period: int, offset: int) -> NDArray[np.float32]:
    """Repeats the last `period` frames of an input, and ends `offset` frames before their end."""
    length, cycle = kind.length(frames), kind.length(period)
    return np.asarray(array).take(
        (np.arange(length) - length - kind.length(offset)) % cycle - cycle, axis=1, mode="wrap"
    )


def torch_has_cuda() -> bool:
    """Silences torch's warning about a driver that is too old for it, since the CPU serves as well."""
    import torch

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.cuda.is_available()


def pytorch_reference(bundle: Bundle, gpu: Gpu | None) -> Vocode | None:
    """The fp32 reference, on the GPU if this build of torch can use it. None without torch or the full weights."""
    if bundle.manifest.packed:
        return None
    try:
        import torch

        from trtwave.models.reference import exact_cudnn
        from trtwave.verify.unplanned import Unplanned

        model = model_of(bundle)
    except ImportError:  # A decoder needs onnx too.
        return None

    def vocode(**inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        if gpu is not None and torch_has_cuda():
            try:
                reference = model.reference(f"cuda:{gpu.index}")
                with exact_cudnn(enabled=False), Unplanned():
                    return reference.infer(**inputs)
            except RuntimeError:
                pass  # This torch has no kernels for the GPU, or its memory is full, so the CPU is used.
            finally:
                torch.cuda.empty_cache()
        return model.reference().infer(**inputs)

    return vocode
