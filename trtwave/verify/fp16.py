"""Runs a model's deployable module in fp16 arithmetic on any machine, and measures how near it comes to overflowing.

An engine on the CPU cannot show this: ONNX Runtime widens fp16 to fp32 there, and so passes a model that gives NaN on
every GPU. Here each result is rounded to fp16. A convolution sums in fp32 and rounds once, as a tensor core does.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn import functional

from trtwave.bundle.cases import Case, Inputs
from trtwave.bundle.scoring import score
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import BuildError
from trtwave.models.deployable import layers
from trtwave.models.interface import Model, Spec
from trtwave.models.reference import setting
from trtwave.verify.unplanned import Gaps, Unplanned

FP16_MAX = 65504.0
_NO_NEW_PEAK = {
    torch.tanh,
    torch.sigmoid,
    functional.pad,
    torch.transpose,
    Tensor.transpose,
    Tensor.reshape,
    Tensor.__getitem__,
}


class Headroom(NamedTuple):
    """The largest magnitude that had to be held in fp16, or else the first that could not be."""

    peak: float
    layer: str

    @classmethod
    def of(cls, peaks: NDArray[np.float32], layers: Sequence[str]) -> Self:
        """From the peak of each result, in the order of their computation, and the layer that gave each."""
        # Everything after an overflow is infinite or NaN too, so only the first says where the fault is.
        past = np.flatnonzero(~(peaks <= FP16_MAX))
        index = int(past[0] if past.size else peaks.argmax())
        return cls(float(peaks[index]), layers[index])

    @property
    def overflows(self) -> bool:
        return not self.peak <= FP16_MAX

    @property
    def db(self) -> float:
        """How far the peak is under fp16's maximum. It is minus infinity if the overflow's size is unknown."""
        return 20 * math.log10(FP16_MAX / max(self.peak, 1e-30)) if math.isfinite(self.peak) else -math.inf

    def __str__(self) -> str:
        if not self.overflows:
            return f"fp16 headroom: {self.db:.0f} dB; the largest value is {self.peak:,.0f}, in {self.layer}"
        size = f"reaches {self.peak:,.0f}, past" if math.isfinite(self.peak) else "passes"
        return f"layer {self.layer} overflows fp16: it {size} the maximum of {FP16_MAX:,.0f}"


class HalfModel:
    """A model in fp16 arithmetic. It serves one call at a time."""

    def __init__(self, model: Model[Spec], device: str = "cpu") -> None:
        self._module, self._running = model.deployable("fp16").to(device), ["the model"]
        for name, layer in layers(self._module):
            layer.forward = partial(_named, self._running, name, layer.forward)  # Hooks take several times as long.

    def __call__(self, inputs: Inputs) -> tuple[NDArray[np.float32], Headroom]:
        with _Meter(self._running) as meter:
            audio = self._module.infer(**inputs)
        return audio, Headroom.of(torch.cat(meter.peaks).cpu().numpy(), meter.layers)

    def launch(self, tensors: Mapping[str, Tensor], gaps: Gaps | None) -> tuple[Tensor, Tensor, list[str]]:
        """For inputs on the model's device, without waiting for it: the audio, the peaks and their layers.

        The peaks have a row for each result. With gaps there is a column for each frame, and otherwise only one.
        """
        in_fp32 = setting(torch.backends.cuda.matmul, "allow_fp16_reduced_precision_reduction", False)
        with in_fp32, _Meter(self._running, gaps) as meter:
            audio = self._module(**tensors)
        return audio, torch.stack(meter.peaks), meter.layers


def check_fp16(model: Model[Spec], golden: Sequence[Case], min_snr: float, progress: Progress = SILENT) -> Headroom:
    """Raises a `BuildError` if the model overflows fp16, or loses too much to it, on the first golden case."""
    with progress.step("Checking fp16 arithmetic"):
        audio, headroom = HalfModel(model)(golden[0].inputs)
    if headroom.overflows:
        raise BuildError(f"On real speech, {headroom}, so a GPU would give NaN. Build with --precision fp32.")
    if failure := score(golden[0], audio, min_snr).failure:
        raise BuildError(f"The model failed verification in fp16 arithmetic: {failure}. Build with --precision fp32.")
    return headroom


def _named(running: list[str], name: str, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    running.append(name)
    try:
        return forward(*args, **kwargs)
    finally:
        running.pop()


class _Meter(Unplanned):
    """Records the peak of every fp16 result, before rounding where that is known, with the layer that is running."""

    def __init__(self, running: Sequence[str], gaps: Gaps | None = None) -> None:
        super().__init__(gaps)
        self._running = running
        self.layers: list[str] = []
        self.peaks: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        # A GPU's own fp16 convolution sums in fp32. The CPU's need not, and is slow.
        if func in (torch.conv1d, torch.conv_transpose1d) and _is_half(args[0]) and args[0].is_cpu:
            wide = super().__torch_function__(func, types, [x.float() if _is_half(x) else x for x in args], kwargs)
            self._record(wide)
            return wide.half()
        result = super().__torch_function__(func, types, args, kwargs)
        if _is_half(result) and func not in _NO_NEW_PEAK:
            self._record(args[0] if func in (Tensor.to, Tensor.half) else result)
        return result

    def _record(self, values: Tensor) -> None:
        if values.numel():
            peaks = _peaks(values, 1).reshape(self.gaps.total, -1).amax(1) if self.gaps else _peaks(values, ())[None]
            self.peaks.append(peaks)
            self.layers.append(self._running[-1])


def _peaks(values: Tensor, axis: int | tuple[()]) -> Tensor:
    """Along an axis, or over all. The norm is a single launch on a GPU, and slow on the CPU."""
    return values.abs().amax(axis).float() if values.is_cpu else vector_norm(values, math.inf, axis, dtype=torch.float)


def _is_half(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.float16
