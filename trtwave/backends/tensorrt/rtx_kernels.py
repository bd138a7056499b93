"""The kernels that TensorRT-RTX compiles when it loads a plan, and their place in the user's cache folder."""

from contextlib import suppress
from typing import Any

from trtwave.backends.tensorrt.library import RTX, require
from trtwave.core.files import atomic, cache_folder
from trtwave.errors import EngineError

CACHE_BYTES = 256 << 20
"""Past this, the kernels of the plans that were loaded longest ago are removed."""


class RtxKernels:
    """The runtime configuration of one plan. A cache file that is missing, stale or damaged only costs time."""

    def __init__(self, trt: Any, plan: Any, name: str) -> None:
        self.config = require("configure its runtime", plan.create_runtime_config)
        # By default it compiles kernels for each new shape in the background, and swaps them in after `load` has
        # verified the others. They would also pile up in the cache, one set for each length.
        self.config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.NONE
        self._cache = require("create a kernel cache", self.config.create_runtime_cache)
        self._file = cache_folder(RTX, f"{name}.kernels")
        with suppress(OSError, EngineError):
            require("read its kernel cache", self._cache.deserialize, self._file.read_bytes())
        require("use its kernel cache", self.config.set_runtime_cache, self._cache)

    def save(self) -> None:
        with suppress(OSError, EngineError):
            with atomic(self._file) as draft:
                draft.write_bytes(require("save its kernel cache", self._cache.serialize))
            self._trim()

    def _trim(self) -> None:
        used = 0
        for file in sorted(self._file.parent.glob("[!.]*"), key=lambda file: -file.stat().st_mtime_ns):
            used += file.stat().st_size
            if used > CACHE_BYTES:
                file.unlink()
