"""Runs the fp32 reference and the fp16 model on the user's own inputs, so that a GPU is kept busy."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trtwave.bundle.cases import Case, Inputs, stacked
from trtwave.core.gpu import Gpu
from trtwave.errors import InputError, TrtwaveError
from trtwave.models.interface import Model, Spec
from trtwave.models.reference import exact_cudnn, without_onednn
from trtwave.runtime.checks import invalid_values
from trtwave.runtime.inputs import InputReader, cut
from trtwave.verify import tf32_terms
from trtwave.verify.fp16 import HalfModel, Headroom
from trtwave.verify.shapes import torch_has_cuda
from trtwave.verify.unplanned import Gaps, Unplanned

Audio = NDArray[np.float32]
T = TypeVar("T")

SEED = 0
_WINDOW = 896
"""The frames that the reference vocodes at once, beside their context. It bounds the memory that a long mel takes,
and leaves a sentence of ten seconds whole."""
_ROOM, _BYTES_FOR_A_FRAME = 3584, 16 << 20
"""A launch gathers this many frames, or fewer on a GPU with little free memory, so that the activations fit."""


class Expected(NamedTuple):
    """What PyTorch makes of one utterance."""

    case: Case
    """With the fp32 reference's audio."""
    sigma: float
    """That of the noise, which was drawn from `SEED`."""
    half: Audio | None = None
    headroom: Headroom | None = None
    """Both from fp16 arithmetic, and None if the weights themselves do not fit it."""


class _Segment(NamedTuple):
    """A stretch of an utterance that PyTorch vocodes as if it were whole."""

    utterance: int
    inputs: Inputs
    """With the noise."""
    frames: int
    kept: range
    """The frames whose audio is used. The others are context."""


class _Part(NamedTuple):
    """What the models make of a segment. The arrays are valid only once the GPU has copied into them."""

    exact: Audio
    half: Audio
    peaks: NDArray[np.float32]
    layers: list[str]
    """Empty if there is no fp16 model, and `half` and `peaks` then mean nothing."""


@contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise TrtwaveError("The GPU has too little free memory for PyTorch's reference. Free some.") from None


class TorchModels:
    """Holds a model in PyTorch at both precisions, and nothing of any utterance."""

    @_within_memory()
    def __init__(self, model: Model[Spec], device: str, sigma: float, *, in_terms: bool = False) -> None:
        """`in_terms` lets a GPU use `tf32_terms`, which are exact enough to judge fp16 engines only."""
        self._spec, self._sigma, self._device = model.spec, sigma, torch.device(device)
        self._in_terms = tf32_terms.Convolver() if in_terms else None
        self._drawn: Inputs = {}
        self._drawn_frames = 0
        threads = ThreadPoolExecutor(2)
        threads.submit(_start_blas, device)
        self._half = threads.submit(_half_model, model, device)  # It is first needed after the reference has run.
        threads.shutdown(wait=False)
        self._reference = model.reference(device)
        self.room = 1
        """The frames to gather for one launch. A GPU runs a single sentence sooner than Python can launch it."""
        if self._device.type == "cuda" and self._reference.gap is not None:
            self.room = min(_ROOM, 1 + torch.cuda.mem_get_info(device)[0] // _BYTES_FOR_A_FRAME)

    def checked(self, given: Inputs) -> Inputs:
        """One utterance in the engine form, as float32. Raises an `InputError` if the model cannot take it."""
        spec, reader, frames = self._spec, InputReader(self._spec), given[self._spec.lead.name].shape[1]
        if frames < spec.min_frames:
            raise InputError(f"{reader.subject()} has {frames} frames, and this voice needs {spec.min_frames} or more.")
        with np.errstate(over="ignore"):  # A float64 that becomes infinite is refused below.
            given = {name: np.array(array, np.float32) for name, array in given.items()}
        if error := invalid_values(reader, given, reader.subject()):
            raise error
        return given

    @_within_memory()
    def launch(self, utterances: Sequence[Inputs]) -> Callable[[int], Expected]:
        """Queues checked utterances, and returns a function that waits for the result of the one with a given index.

        One thread at a time may launch. Others may wait, so that a GPU has no pause between launches.
        """
        parts: list[list[_Part]] = [[] for _ in utterances]
        segments = (each for index, given in enumerate(utterances) for each in self._segments(index, given))
        with torch.inference_mode(), exact_cudnn(enabled=False), without_onednn():
            for run in filled(segments, lambda each: each.frames / self.room):
                for segment, part in zip(run, self._launch(run), strict=True):
                    parts[segment.utterance].append(part)
        library = torch.get_device_module(self._device)
        (copied := library.Event()).record(library.current_stream(self._device))

        def expected(index: int) -> Expected:
            copied.synchronize()
            own, lead = parts[index], self._spec.lead.name
            case = Case("mel", stacked([utterances[index]]), np.concatenate([each.exact for each in own])[None], lead)
            if not own[0].layers:
                return Expected(case, self._sigma)
            least = min((Headroom.of(each.peaks.max(1), each.layers) for each in own), key=lambda each: each.db)
            return Expected(case, self._sigma, np.concatenate([each.half for each in own]), least)

        return expected

    def _segments(self, index: int, given: Inputs) -> Iterator[_Segment]:
        """They overlap by the whole receptive field, so that the joined audio is exactly that of one run."""
        spec, field, frames = self._spec, self._spec.receptive_field, given[self._spec.lead.name].shape[1]
        window = _WINDOW if spec.streamable else frames
        for first in range(0, frames, window):
            last = min(first + window, frames)
            start = spec.aligned(max(0, min(first - field.left, frames - spec.min_frames)))
            stop = min(frames, last + field.right)
            inputs = cut(spec, given, start, stop) | self._noise(start, stop)
            yield _Segment(index, inputs, stop - start, range(first - start, last - start))

    def _noise(self, start: int, stop: int) -> dict[str, Any]:
        """Every utterance has the same noise, so what has been drawn from frame 0 is kept for the next."""
        if start:
            return self._spec.draw(SEED, self._sigma, stop - start, start)
        if stop > self._drawn_frames:
            self._drawn, self._drawn_frames = self._spec.draw(SEED, self._sigma, stop, 0), stop
        return cut(self._spec, self._drawn, 0, stop)

    def _launch(self, run: Sequence[_Segment]) -> Iterator[_Part]:
        """Runs both models once, on the segments laid end to end."""
        gap, hop = self._reference.gap or 0, self._spec.hop
        *starts, end = accumulate((each.frames + gap for each in run), initial=0)
        inputs, gaps = run[0].inputs, None
        if len(run) > 1:
            inputs = {
                kind.name: np.hstack([np.pad(each.inputs[kind.name], [(0, 0), (0, kind.length(gap))]) for each in run])
                for kind in self._spec.inputs
            }
            gaps = Gaps(self._uploaded(np.add.outer([*starts[1:], end], np.arange(-gap, 0)).ravel()), end)
        tensors = {name: self._uploaded(array[None]) for name, array in inputs.items()}
        with Unplanned(gaps, self._in_terms):
            audio = self._reference(**tensors)
        half_model = self._half.result()
        *rest, layers = half_model.launch(tensors, gaps) if half_model else (audio, audio, [])
        exact, half, peaks = (each.to("cpu", non_blocking=True).numpy() for each in (audio, *rest))
        for start, (_, _, frames, kept) in zip(starts, run, strict=True):
            samples = slice((start + kept.start) * hop, (start + kept.stop) * hop)
            yield _Part(exact[0, samples], half[0, samples], peaks[:, start : start + frames], layers)

    def _uploaded(self, array: NDArray[Any]) -> Tensor:
        """A copy from pageable memory would wait for the GPU's earlier work."""
        tensor = torch.from_numpy(np.ascontiguousarray(array))
        return tensor.pin_memory().to(self._device, non_blocking=True) if self._device.type == "cuda" else tensor


def filled(items: Iterable[T], share: Callable[[T], float]) -> Iterator[list[T]]:
    """Runs of the items. Each ends once its shares add up to 1."""
    run: list[T] = []
    for item in items:
        run.append(item)
        if sum(map(share, run)) >= 1:
            yield run
            run = []
    if run:
        yield run


def _start_blas(device: str) -> None:
    """cuBLAS takes a while over its first product, and needs no GIL for that."""
    square = torch.empty(64, 64, device=device)
    torch.addmm(square[0], square, square)


def _half_model(model: Model[Spec], device: str) -> HalfModel | None:
    with suppress(InputError):  # A weight is too large for fp16, so the bundle has fp32 engines only.
        return HalfModel(model, device)
    return None


def torch_device(gpu: Gpu | None) -> str:
    """The GPU, if torch can use it."""
    if gpu is not None and torch_has_cuda():
        with suppress(RuntimeError):  # This torch has no kernels for the GPU.
            return str(torch.ones(1, device=f"cuda:{gpu.index}").add(1).device)
    return "cpu"
