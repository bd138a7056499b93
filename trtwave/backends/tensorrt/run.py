"""Runs a plan of standard TensorRT or of TensorRT-RTX."""

from collections.abc import Mapping
from typing import Any

from trtwave.backends.dense import DenseExecutor
from trtwave.backends.memory import Footprint
from trtwave.backends.signature import check_signature
from trtwave.backends.tensorrt.library import (
    PLAN,
    PLUGIN,
    RTX,
    import_library,
    open_plan,
    require,
    why_no_rtx_plan,
    why_unusable,
)
from trtwave.backends.tensorrt.rtx_kernels import RtxKernels
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import AUDIO
from trtwave.bundle.manifest import Engine
from trtwave.core import driver
from trtwave.core.gpu import Gpu
from trtwave.core.hashes import fingerprint
from trtwave.errors import EngineError
from trtwave.models.registry import spec_of

COMPATIBILITY = "hardware_compatibility_level"
EMBEDDED = "plugin_embedded"
"""Its own keys in `Traits.details`."""

_NAN = 0x7FC00000


def unavailable(backend: str, gpu: Gpu) -> str | None:
    return why_unusable(backend, gpu) or (why_no_rtx_plan(gpu.arch) if backend == RTX else None)


def unsupported(engine: Engine, gpu: Gpu) -> str | None:
    traits, installed = engine.traits, import_library(engine.backend).__version__
    if installed != traits.library:
        return f"it was built with {engine.backend} {traits.library}, and {installed} is installed"
    if traits.details.get(COMPATIBILITY) == "none" and traits.tuned_on != gpu.name:
        return f"it was built for {traits.tuned_on} alone, with no --hardware-compatibility-level, and this is {gpu}"
    return None


def open_executor(bundle: Bundle, engine: Engine, gpu: Gpu | None, memory_limit: int | None) -> "TensorRTExecutor":
    assert gpu is not None, "a plan has an architecture"
    return TensorRTExecutor(bundle, engine, gpu, memory_limit)


class TensorRTExecutor(DenseExecutor):
    """One execution context, whose memory is taken at the start for the profile's maximum shape."""

    def __init__(self, bundle: Bundle, engine: Engine, gpu: Gpu, memory_limit: int | None) -> None:
        super().__init__(spec_of(bundle), bundle.denoiser, gpu.index)
        self._execution: Any = None  # It keeps its engine alive.
        self._kernels: RtxKernels | None = None
        try:
            with self.current():
                self._open(bundle, engine, gpu, memory_limit)
        except BaseException:
            self.close()
            raise

    def forward(self, inputs: Mapping[str, int], audio: int, batch: int, frames: int, stream: int) -> None:
        execution, action = self._execution, f"run {batch} x {frames} frames"
        for each in self.spec.inputs:
            require(action, execution.set_input_shape, each.name, (batch, *each.shape(frames)))
        for name, pointer in {**inputs, AUDIO: audio}.items():
            require(action, execution.set_tensor_address, name, pointer)
        # The buffer may hold an earlier caller's audio. What the plan fails to write is now caught as not finite.
        driver.call("cuMemsetD32Async", audio, _NAN, batch * self.samples(frames), stream)
        require(action, execution.execute_async_v3, stream)

    def close(self) -> None:
        with self.current():
            if self._kernels and self._execution is not None:
                self._kernels.save()
            self._execution = self._kernels = None
        super().close()

    def _open(self, bundle: Bundle, engine: Engine, gpu: Gpu, memory_limit: int | None) -> None:
        plugin = bundle.path(engine, PLUGIN).absolute() if engine.traits.plugin else None
        embedded = bool(engine.traits.details.get(EMBEDDED))
        trt = import_library(engine.backend)
        plan = open_plan(trt, bundle.path(engine, PLAN), plugin, embedded)
        names = [plan.get_tensor_name(index) for index in range(plan.num_io_tensors)]
        inputs = [name for name in names if plan.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        check_signature(self.spec, inputs, [name for name in names if name not in inputs])
        # The weights are on the GPU by now, so what is free need only hold the activations.
        recorded, activations = Footprint.of(engine), plan.device_memory_size_v2
        fixed = recorded.fixed if recorded else 0
        footprint = Footprint(engine.profile, fixed, fixed + activations)
        reason = None if memory_limit is None else footprint.too_large(memory_limit, "the limit is")
        if reason := reason or footprint.too_large(fixed + driver.memory_free(gpu.index), f"{gpu} can spare"):
            raise EngineError(reason)
        if engine.backend == RTX:
            self._kernels = RtxKernels(trt, plan, fingerprint((engine.files[PLAN], gpu.name)))
        config = [self._kernels.config] if self._kernels else []
        self._execution = require("create an execution context", plan.create_execution_context, *config)
        if self._kernels:
            self._kernels.save()  # Now as well, for a process that never closes its vocoder.
