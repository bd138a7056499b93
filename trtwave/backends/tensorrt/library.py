"""The two TensorRT libraries, and a plan opened with either. The builder and the executor share this."""

import ctypes
import importlib
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from trtwave.core.arch import arch_name
from trtwave.core.gpu import Gpu, cuda_version
from trtwave.core.packages import installed
from trtwave.errors import EngineError

STANDARD = "tensorrt"
RTX = "tensorrt-rtx"

PLAN = "model.plan"
PLUGIN = "libtrtwave_plugin.so"

_CUDA_RELEASES = 13, 12
_OLDEST_ARCH = 75

_logged = threading.local()
"""The first error that this thread's call has logged."""


def import_library(backend: str) -> Any:
    """The back end's Python module."""
    return importlib.import_module(backend.replace("-", "_"))


def cuda_major(backend: str) -> int | None:
    """The release of CUDA that the installed wheels are for. A library from elsewhere does not say."""
    return next((major for major in _CUDA_RELEASES if installed(f"{backend}-cu{major}")), None)


def distribution(backend: str, gpu: Gpu | None) -> str:
    """What to install for this GPU's driver. The plain name is for the newest CUDA."""
    return f"{backend}-cu12" if gpu and gpu.driver < 13000 else backend


def why_unusable(backend: str, gpu: Gpu | None, *others: str) -> str | None:
    """Why the library, or one of the `others` that it needs, does not import or suit the driver; or None."""
    if gpu and gpu.driver < 1000 * min(_CUDA_RELEASES):
        found = cuda_version(gpu.driver)
        return f"{backend} needs a driver for CUDA {min(_CUDA_RELEASES)}, and this one is for {found}. Upgrade it"
    if gpu and gpu.arch < _OLDEST_ARCH:
        return f"{backend} has no code for {gpu}, only for {arch_name(_OLDEST_ARCH)} and later"
    install = f"pip install {' '.join((distribution(backend, gpu), *others))}"
    if gpu and (major := cuda_major(backend)) and 1000 * major > gpu.driver:
        # The wheels of both releases install into the same folders, so the old ones must go first.
        wheels = " ".join([backend, *(f"{backend}-cu{major}{part}" for part in ("", "-bindings", "-libs"))])
        return (
            f"the installed {backend} is for CUDA {major}, and the driver is for {cuda_version(gpu.driver)}. "
            f"`pip uninstall -y {wheels} && {install}` replaces it"
        )
    for name in (backend, *others):
        try:
            import_library(name)
        except (ImportError, OSError) as error:
            absent = isinstance(error, ModuleNotFoundError) and error.name == name.replace("-", "_")
            return f"{name} {'is not installed' if absent else f'does not import ({error})'}: {install}"
    return None


def why_no_rtx_plan(arch: int) -> str | None:
    """Why TensorRT-RTX has no plans for an architecture, or None."""
    targets = import_library(RTX).ComputeCapability.__members__
    archs = sorted(int(name[2:]) for name in targets if name.startswith("SM"))
    if arch in archs:
        return None
    return (
        f"TensorRT-RTX builds for {', '.join(map(arch_name, archs))}, and not for {arch_name(arch)}. "
        "The cuda back end serves sm_75 and later"
    )


@cache
def logger(trt: Any) -> Any:
    """The library's one logger. It logs to the first that it is given, even after that one's runtime is gone."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.ERROR, trt.ILogger.INTERNAL_ERROR):
                vars(_logged).setdefault("error", message)

    return Logger()


def require(action: str, call: Callable[..., Any], *arguments: object) -> Any:
    """The result of a call into TensorRT, which must neither return None or False, nor log an error.

    Some failures, such as a kernel that did not launch, show only in the log, and the call still returns True.
    """
    vars(_logged).clear()
    result = call(*arguments)
    reason = vars(_logged).pop("error", None)
    if reason is not None or result is None or result is False:
        raise EngineError(f"TensorRT could not {action}: {(reason or 'it gave no reason').strip().rstrip('.')}.")
    return result


def load_plugin(owner: Any, library: Path) -> None:
    """Loads into a builder's or a runtime's own registry, so that plans with different plugins can share a process."""
    require(f"load the plugin library {library}", owner.get_plugin_registry().load_library, str(library))


def open_plan(trt: Any, file: Path, plugin: Path | None, embedded: bool) -> Any:
    """The deserialised engine, which keeps its runtime alive. An `embedded` plugin is taken from the plan itself."""
    runtime = require("start", _start, trt)
    if embedded:
        runtime.engine_host_code_allowed = True
    elif plugin:
        load_plugin(runtime, plugin)
    return require(f"load {file}", runtime.deserialize_cuda_engine, file.read_bytes())


def _start(trt: Any) -> Any:
    try:
        runtime = trt.Runtime(logger(trt))
    except TypeError:  # How the bindings report a constructor that returned nothing.
        return None
    if "error" in vars(_logged):
        # Where CUDA does not start, TensorRT may return a runtime that crashes when it is used, or even destroyed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(runtime))
    return runtime
