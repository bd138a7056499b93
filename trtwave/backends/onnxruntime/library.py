"""Whether the installed ONNX Runtime can use a GPU, and the install that would mend it."""

import importlib
import io
import statistics
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

from trtwave.core.fatbin import Target, fatbins
from trtwave.core.gpu import Gpu, cuda_version
from trtwave.core.packages import import_onnxruntime, installed

CUDA = "CUDAExecutionProvider"
CPU_BUILD, GPU_BUILD = "onnxruntime", "onnxruntime-gpu"
"""Two distributions of one package. pip lets both in, and the later one's files win."""

_FIRST_FOR_CUDA_13 = "1.27"


def requirement(gpu: Gpu | None) -> str:
    """The GPU build for this driver, with the CUDA and cuDNN libraries that it loads."""
    return f"{GPU_BUILD}[cuda,cudnn]" + (f"<{_FIRST_FOR_CUDA_13}" if gpu and gpu.driver < 13000 else "")


def clash() -> str | None:
    """What to do if the GPU build is installed and its files have been overwritten, or None."""
    version = installed(GPU_BUILD)
    if version is None or CUDA in import_onnxruntime().get_available_providers():
        return None
    return (
        f"{CPU_BUILD} was installed over {GPU_BUILD}, which has lost its CUDA provider. "
        f"`pip install --force-reinstall --no-deps {GPU_BUILD}=={version}` restores it"
    )


def why_no_provider(gpu: Gpu) -> str | None:
    if CUDA not in import_onnxruntime().get_available_providers():
        return clash() or f"this ONNX Runtime has no CUDA provider. `pip install '{requirement(gpu)}'` brings it"
    if (major := _cuda_major()) and 1000 * major > gpu.driver:
        remedy = f"`pip install '{requirement(gpu)}'` suits it" if gpu.driver >= 12000 else "Upgrade the driver"
        return f"this ONNX Runtime is for CUDA {major}, and the driver is for {cuda_version(gpu.driver)}. {remedy}"
    provider = Path(import_onnxruntime().__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
    if (targets := _targets(provider)) and not any(target.runs_on(gpu) for target in targets):
        return (
            f"this ONNX Runtime has no code for {gpu}, only for {', '.join(map(str, targets))}. "
            f"Install a release of {GPU_BUILD} that has, or use another back end"
        )
    return None


@cache
def preload() -> str:
    """Loads CUDA and cuDNN from where pip put them, and returns its first complaint.

    ONNX Runtime prints those to standard output, where a command may be writing audio or JSON.
    """
    import_onnxruntime().set_default_logger_severity(3)  # It warns at each session that CUDA is no plugin provider.
    with redirect_stdout(io.StringIO()) as printed:
        getattr(import_onnxruntime(), "preload_dlls", lambda: None)()
    return printed.getvalue().partition("\n")[0]


@cache
def _targets(provider: Path) -> tuple[Target, ...]:
    """What most of the provider's kernels were compiled for. Without such code it starts, and fails when it runs."""
    if not provider.is_file():
        return ()
    with provider.open("rb") as library:
        found = [tuple(sorted(target for target, _ in fatbin)) for fatbin in fatbins(library)]
    return statistics.mode(found) if found else ()


def _cuda_major() -> int | None:
    try:
        version = importlib.import_module("onnxruntime.capi.build_and_package_info").cuda_version
        return int(version.partition(".")[0])
    except (ImportError, AttributeError, ValueError):
        return None
