"""Runs a bundle's ONNX model on ONNX Runtime: on its CUDA provider, or on the CPU."""

import math
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trtwave.audio.denoiser import Denoiser
from trtwave.backends.dense import DenseExecutor
from trtwave.backends.executor import Executor
from trtwave.backends.onnxruntime.library import CUDA, preload, requirement, why_no_provider
from trtwave.backends.signature import check_signature
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import AUDIO
from trtwave.bundle.manifest import ONNX, Engine
from trtwave.core import driver
from trtwave.core.gpu import Gpu, find_gpu
from trtwave.core.packages import import_onnxruntime, onnxruntime_threads
from trtwave.errors import EngineError
from trtwave.models.interface import Spec
from trtwave.models.registry import spec_of

RUN_FRAMES = 256
"""The frames that one run takes of a batch of short utterances, and on a GPU of a long one too."""
_REORDERING = ["GatherSliceToSplitFusion"]
"""Its new node comes last in the order, so all of WaveGlow's conditioning would be held at once."""
_REASON_CHARACTERS = 500
"""cuDNN's errors end with the whole of its graph as JSON."""


def unavailable(backend: str, gpu: Gpu) -> str | None:
    return why_no_provider(gpu)


def unsupported(engine: Engine, gpu: Gpu) -> str | None:
    return None


def open_executor(bundle: Bundle, engine: Engine, gpu: Gpu | None, memory_limit: int | None) -> Executor:
    # The provider has one switch for tensor cores, which also rounds the operands of fp32 convolutions to TF32. Of
    # the fp16 models, only the HiFi-GAN of release 0.1 has such a convolution on a signal: its first.
    tensor_cores = engine.precision == "fp16" and bundle.manifest.format != "trtwave-hifigan"
    model, device = bundle.path(engine, ONNX), None if gpu is None else gpu.index
    return OnnxRuntimeExecutor(model, spec_of(bundle), bundle.denoiser, device, memory_limit, tensor_cores)


class OnnxRuntimeExecutor(DenseExecutor):
    """With a device it runs on that GPU or raises: it never falls back to the CPU on its own."""

    def __init__(
        self,
        model: Path,
        spec: Spec,
        denoiser: Denoiser | None,
        device: int | None,
        memory_limit: int | None = None,
        tensor_cores: bool = False,
    ) -> None:
        if device is not None:
            preload()
            # The provider keeps cuDNN's plans for the last shape only, and makes them all again for any other.
            self.window = RUN_FRAMES
        super().__init__(spec, denoiser, device)
        try:
            with self.current():
                self._session = _open_session(model, device, memory_limit, tensor_cores)
            inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
            check_signature(spec, [each.name for each in inputs], [each.name for each in outputs])
        except EngineError:
            self.close()
            raise

    def forward(self, inputs: Mapping[str, int], audio: int, batch: int, frames: int, stream: int) -> None:
        if self.device is not None:
            driver.call("cuStreamSynchronize", stream)  # The provider works on a stream of its own.
        spec, place = self.spec, ("cpu", 0) if self.device is None else ("cuda", self.device)
        step = max(1, RUN_FRAMES // frames)
        if self.device is not None:
            step = _rows_on_gpu(batch, step, [self.samples(frames), *(math.prod(e.shape(frames)) for e in spec.inputs)])
        for row in range(0, batch, step):
            rows = min(step, batch - row)
            binding = self._session.io_binding()
            for each in spec.inputs:
                channels, length = each.shape(frames)
                pointer = inputs[each.name] + 4 * row * channels * length
                binding.bind_input(each.name, *place, np.float32, (rows, channels, length), pointer)
            samples = self.samples(frames)
            binding.bind_output(AUDIO, *place, np.float32, (rows, samples), audio + 4 * row * samples)
            try:
                self._session.run_with_iobinding(binding)
                binding.synchronize_outputs()
            except Exception as error:  # Its exceptions have no common base.
                raise _failure(f"run {rows} x {frames} frames", error) from error

    def close(self) -> None:
        with self.current():
            self._session = None
        super().close()


def _rows_on_gpu(batch: int, wanted: int, row_floats: list[int]) -> int:
    """The rows in a run, as near to `wanted` as they can be.

    They divide the batch, so that the last run has the shape of the others. And each run starts on a multiple of 16
    bytes in every array, without which cuDNN refuses it.
    """
    aligned = 4 // math.gcd(4, *row_floats)
    possible = [rows for rows in range(aligned, batch, aligned) if batch % rows == 0] + [batch]
    return max((rows for rows in possible if rows <= wanted), default=possible[0])


def _open_session(model: Path, device: int | None, memory_limit: int | None, tensor_cores: bool) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors arrive as exceptions.
    options.enable_mem_pattern = False  # It would keep a plan for every length that it has seen.
    # This keeps to the file's order. The default runs all that depends on the mel alone first, and holds the results.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.intra_op_num_threads = onnxruntime_threads()
    providers: list[object] = ["CPUExecutionProvider"]
    if device is not None:
        providers.insert(0, (CUDA, _cuda_options(device, memory_limit, tensor_cores)))
    try:
        session = onnxruntime.InferenceSession(
            str(model), options, providers, enable_fallback=0, disabled_optimizers=_REORDERING
        )
    except Exception as error:
        raise _failure(f"load {model}", error) from error
    if device is not None and CUDA not in session.get_providers():
        cause = f" ({preload()})" if preload() else ""
        raise EngineError(
            f"ONNX Runtime's CUDA provider did not start{cause}. "
            f"`pip install '{requirement(find_gpu(device))}'` brings the CUDA and cuDNN libraries that it needs."
        )
    session.disable_fallback()
    return session


def _cuda_options(device: int, memory_limit: int | None, tensor_cores: bool) -> dict[str, object]:
    return {
        "device_id": device,
        "use_tf32": int(tensor_cores),
        # A signal as [N, C, 1, T], as torch gives it to cuDNN, which has no plan for some layers as [N, C, T, 1].
        "cudnn_conv1d_pad_to_nc1d": 1,
        "cudnn_conv_algo_search": "HEURISTIC",  # An exhaustive search would be repeated for every new length.
        **({} if memory_limit is None else {"gpu_mem_limit": memory_limit}),
    }


def _failure(work: str, error: Exception) -> EngineError:
    if any(sign in str(error) for sign in ("Failed to allocate", "out of memory", "bad_alloc", "Available memory of")):
        return EngineError(
            f"ONNX Runtime ran out of memory, and could not {work}. Free some, or build with fewer frames in "
            "--max-shape."
        )
    reason = textwrap.shorten(str(error), _REASON_CHARACTERS, placeholder=" ...").rstrip(".")
    return EngineError(f"ONNX Runtime could not {work}: {reason}. Run `trtwave doctor`, or build the bundle again.")
