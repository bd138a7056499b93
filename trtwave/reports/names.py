"""What to call a candidate or an operation, and when two candidates from different builds are the same."""

import re
from collections import Counter

from trtwave.reports import words
from trtwave.tuning.logs.notation import tactic_number
from trtwave.tuning.record import Candidate, Layer, Operation

LIBRARIES = ("cuDNN", "cuBLAS")
"""The runners that a search may time beside its own kernels."""

CPU_CLOCK = {"Clock": "CPU"}
"""The metric that marks a profile's row as timed on the CPU."""

CUDNN_ALGORITHMS = {
    "IMPLICIT_GEMM": "implicit GEMM",
    "IMPLICIT_PRECOMP_GEMM": "implicit precomputed GEMM",
    "GEMM": "explicit GEMM",
    "DIRECT": "direct convolution",
    "FFT": "FFT",
    "FFT_TILING": "tiled FFT",
    "WINOGRAD": "Winograd",
    "WINOGRAD_NONFUSED": "non-fused Winograd",
}
"""cuDNN's forward algorithms, in the order of their numbers."""

_CUDNN_RUNNERS = ("CudaConvolution", "CudnnConvolution")
_CUDNN_STRIDE = 56
"""TensorRT's runners that call cuDNN number their tactics as cuDNN does, and again from 56 and from 112."""
_LONG_KERNEL = re.compile(r"(sm\d+_[a-z]+_[a-z]+)_\w*?((?:[a-z]+\d+){2}_(?:[a-z]+\d+){2})_\w*(tilesize[\dx]+)\w*")


def cudnn_algorithm(candidate: Candidate) -> str | None:
    """The key in `CUDNN_ALGORITHMS`, whether cuDNN listed the candidate or TensorRT did."""
    if candidate.runner == "cuDNN" and candidate.kernel:
        algorithm = candidate.kernel.removeprefix("CUDNN_CONVOLUTION_FWD_ALGO_")
        return algorithm if algorithm in CUDNN_ALGORITHMS else None
    number = tactic_number(candidate.tactic) if candidate.runner in _CUDNN_RUNNERS else None
    if number is not None and number < 3 * _CUDNN_STRIDE and number % _CUDNN_STRIDE < len(CUDNN_ALGORITHMS):
        return list(CUDNN_ALGORITHMS)[number % _CUDNN_STRIDE]
    return None


def candidate_name(candidate: Candidate) -> str:
    """Its cuDNN algorithm, its tactic's name, its kernel's name or its id: the first that it has."""
    if algorithm := cudnn_algorithm(candidate):
        return CUDNN_ALGORITHMS[algorithm]
    if candidate.runner in LIBRARIES and candidate.kernel not in (None, candidate.tactic):
        return f"{candidate.runner} ({candidate.kernel})"
    number = tactic_number(candidate.tactic)
    if number is None and candidate.tactic:
        return candidate.tactic
    if candidate.kernel or number is None:
        return candidate.kernel or candidate.runner or "not stated"
    runner = f"runner {candidate.runner}" if candidate.runner.isdecimal() else candidate.runner
    return f"{runner} tactic {number if number < 2**32 else hex(number)}".lstrip()


def distinct_names(candidates: list[Candidate]) -> list[str]:
    """Their names, with the ids of those that share one. Where ids repeat too, as in cuDNN, they are numbered."""
    names = list(map(candidate_name, candidates))
    counts = Counter(names)
    return words.numbered(
        f"{name}, id {candidate.tactic}" if counts[name] > 1 and candidate.tactic != candidate.kernel else name
        for name, candidate in zip(names, candidates, strict=True)
    )


def short_name(candidate: Candidate) -> str:
    """For a sentence: of a long kernel's name, only its prefix, the types and the tile."""
    name = candidate_name(candidate)
    parts = _LONG_KERNEL.fullmatch(name) if 64 < len(name) < 256 else None
    return "...".join(parts.groups()) if parts else name


def tactic_key(candidate: Candidate) -> tuple[str, int | str] | None:
    """Its runner and id, if those identify it from build to build. A table's rows are only numbered."""
    if not candidate.tactic or candidate.origin == "table":
        return None
    number = tactic_number(candidate.tactic)
    return candidate.runner, candidate.tactic if number is None else number


def same_tactic(a: Candidate, b: Candidate) -> bool:
    """Ids decide within one runner, and names elsewhere."""
    keys = tactic_key(a), tactic_key(b)
    return keys[0] == keys[1] if all(keys) and a.runner == b.runner else candidate_name(a) == candidate_name(b)


def layer_details(layer: Layer) -> str:
    return ", ".join(filter(None, [layer.kernel, *(f"{name} {value}" for name, value in layer.metrics.items())]))


def operation_name(operation: Operation) -> str:
    """Its name, with its shape bucket if it has one."""
    if operation.frames is None:
        return operation.name if operation.batch is None else f"{operation.name} at batch {operation.batch}"
    return f"{operation.name} at {operation.batch or 1} x {operation.frames}"
