"""A deployment compiler for WaveGlow, HiFi-GAN and other convolutional audio decoders."""

import importlib
from typing import TYPE_CHECKING, Any

from trtwave.errors import TrtwaveError, TrtwaveWarning

if TYPE_CHECKING:
    from trtwave.audio.mel import mel
    from trtwave.compiler.api import build
    from trtwave.compiler.live.api import compile
    from trtwave.runtime.load import load
    from trtwave.runtime.vocoder import Vocoder

__version__ = "0.2.0"
__all__ = ["TrtwaveError", "TrtwaveWarning", "Vocoder", "build", "compile", "load", "mel"]

_HOMES = {
    "Vocoder": "runtime.vocoder",
    "build": "compiler.api",
    "compile": "compiler.live.api",
    "load": "runtime.load",
    "mel": "audio.mel",
}


def __getattr__(name: str) -> Any:
    """Imports a public name on first use, so that a deployment needs no torch and the command starts quickly."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
