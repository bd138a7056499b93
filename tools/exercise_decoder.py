"""Runs every HiFi-GAN kernel of the cuda back end on small models, as a target for a sanitizer or a profiler.

    compute-sanitizer --tool memcheck --leak-check full python -m tools.exercise_hifigan
    compute-sanitizer --tool racecheck python -m tools.exercise_hifigan

It imports no torch, so every kernel that the tool sees is ours. The status is 1 if two tactics disagree.
"""

import sys
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.denoiser import Denoiser
from trtwave.audio.settings import MelSettings
from trtwave.core.gpu import find_gpu
from trtwave.core.toolchain import find_toolchain
from trtwave.models.hifigan.cuda.library import HifiGanLibrary
from trtwave.models.hifigan.model import HifiGan
from trtwave.models.hifigan.spec import Block, HifiGanSpec, Stage
from trtwave.models.native.kernels import Kernels
from trtwave.models.segment import Segment

SETTINGS = MelSettings(n_fft=64, hop=8, window=64, bands=20)
BLOCKS = Block(3, (1, 2)), Block(3, (3,))
SPECS = (
    HifiGanSpec(SETTINGS.bands, SETTINGS.hop, 512, (Stage(1, 1), *[Stage(2, 4)] * 3), BLOCKS, True),
    HifiGanSpec(SETTINGS.bands, SETTINGS.hop, 20, (Stage(8, 16),), BLOCKS, False),
)
"""The first has a stage for every width of tile, and the second has unpaired blocks and padded channels."""
LENGTHS = (125, 1, 4)
"""Together, a whole tile of rows and a part of one, in every stage."""


def random_model(spec: HifiGanSpec) -> HifiGan:
    rng = np.random.default_rng(0)
    shapes = spec.tensor_shapes().items()
    return HifiGan(spec, {name: rng.standard_normal(shape, np.float32) * 0.02 for name, shape in shapes})


def audio(kernels: Kernels, tactic: int) -> NDArray[np.float32]:
    mels = (np.random.default_rng(0).normal(-5, 2, (SETTINGS.bands, n)).astype(np.float32) for n in LENGTHS)
    segments = [
        Segment({"mel": mel}, np.empty(mel.shape[1] * SETTINGS.hop, np.float32), mel.shape[1], denoise=0.01)
        for mel in mels
    ]
    kernels.run(segments, tactic)
    return np.concatenate([np.asarray(segment.out) for segment in segments])


def main() -> int:
    if (gpu := find_gpu()) is None:
        sys.exit("No GPU is visible.")
    path = find_toolchain(gpu.arch).build(HifiGanLibrary.sources(), gpu.arch).path
    denoiser, worst = Denoiser(np.ones(SETTINGS.n_fft // 2 + 1, np.float32), SETTINGS), []
    for spec in SPECS:
        library = HifiGanLibrary(path, spec, denoiser)
        weights = library.pack(random_model(spec))
        with closing(Kernels(library, weights, gpu.index, variant=library.VARIANTS[0], rows=1)) as kernels:
            outputs = [audio(kernels, tactic.id) for tactic in library.tactics() if not kernels.unsupported(tactic.id)]
        worst.append(np.ptp(outputs, axis=0).max() / np.abs(outputs).max())
        print(f"{spec.describe()}: {len(outputs)} runs differ by at most {worst[-1]:.1e} of the peak", flush=True)
    return 0 if np.max(worst) < 1e-2 else 1


if __name__ == "__main__":
    sys.exit(main())
