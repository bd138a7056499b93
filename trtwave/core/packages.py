"""What is installed beside trtwave, and the one import of ONNX Runtime."""

import importlib
import os
import sys
from importlib import metadata
from typing import Any


def installed(distribution: str) -> str | None:
    """Its version, or None."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def onnxruntime_threads() -> int:
    """`OMP_NUM_THREADS`, which ONNX Runtime itself ignores, else 0 for its own choice."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else 0


def import_onnxruntime() -> Any:
    """The module, with its telemetry off unless the user has chosen, by the variable or by importing it first.

    With telemetry on it reports to Microsoft, writes a device id, and hangs a forked child at exit.
    """
    if "onnxruntime" not in sys.modules:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module("onnxruntime")
