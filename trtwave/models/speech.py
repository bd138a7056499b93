"""The demo sentence, which is the real speech on which a vocoder of mels is measured."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trtwave.core.collector import COLLECTOR_PAUSED

DEMO_MEL = Path(__file__).with_name("hello.npy")
"""The mel of one sentence: a float32 [80, frames] array, for `numpy.load`."""


@COLLECTOR_PAUSED
def speech(bands: int) -> NDArray[np.float32]:
    """The demo sentence's mel, stretched or squeezed along frequency to this many bands."""
    mel: NDArray[np.float32] = np.load(DEMO_MEL)
    return mel.take(np.linspace(0, len(mel) - 1, bands).round().astype(np.intp), axis=0)
