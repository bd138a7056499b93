"""Runs every kernel of the cuda back end on a small model, as a target for a sanitizer or a profiler.

    compute-sanitizer --tool memcheck --leak-check full python -m tools.exercise_kernels --long
    compute-sanitizer --tool racecheck python -m tools.exercise_kernels

It imports no torch, so every kernel that the tool sees is ours. The status is 1 if two tactics disagree.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.denoiser import Denoiser
from trtwave.audio.settings import MelSettings
from trtwave.core.gpu import find_gpu
from trtwave.core.toolchain import find_toolchain
from trtwave.models.native.kernels import Kernels
from trtwave.models.segment import Segment
from trtwave.models.waveglow.cuda.library import WaveGlowLibrary
from trtwave.models.waveglow.cuda.packing import pack_model
from trtwave.models.waveglow.model import WaveGlow
from trtwave.models.waveglow.shapes import tensor_shapes
from trtwave.models.waveglow.spec import Flow, WaveGlowSpec

CHANNELS = (64, 128, 256, 512)
"""Between them, every tiling."""
NARROW = 128
"""Racecheck is slow, and a wider model adds only tilings: it gets one flow, and no portable tactic."""
LENGTHS = (130, 1, 9)
"""Together, a whole tile of rows and a part of one."""
SHORT_CALLS = ((9, 1), (50,), (90,), (100,), (200,))
"""With `LENGTHS`, every height of tile of a tactic for short input, and two tiles."""
LONG_CALL, LONG_TACTICS = (6400,), ("mma_fused", "wgmma_fused_pair", "wgmma_split")
"""On 132 multiprocessors, the taller tile of the first, tiles in pairs for the second, and many waves of the third."""
_NVTX = "NVTX_INJECTION64_PATH"
SETTINGS = MelSettings(n_fft=64, hop=16, window=64, bands=33)
"""The bands give the folded conditioning three blocks, which is more than one stage of any kernel."""


def small_model(channels: int) -> WaveGlow:
    """Two phases and three layers keep a sanitizer's run short, and still reach across tiles."""
    flows = (Flow(8), Flow(6, swapped=True)) if channels <= NARROW else (Flow(8),)
    spec = WaveGlowSpec(SETTINGS.bands, SETTINGS.hop, 4 * SETTINGS.hop, 8, channels, 3, 3, flows)
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.03, shape) for name, shape in tensor_shapes(spec).items()}
    for k, flow in enumerate(spec.flows):
        weights[f"convinv.{k}.conv.weight"] += np.eye(flow.width)[..., None]
    return WaveGlow(spec, {name: weight.astype(np.float32) for name, weight in weights.items()})


def audio(kernels: Kernels, tactic: int, lengths: Sequence[int] = LENGTHS) -> NDArray[np.float32]:
    mels = (np.random.default_rng(0).normal(-5, 2, (SETTINGS.bands, n)).astype(np.float32) for n in lengths)
    segments = [
        Segment({"mel": mel}, np.empty(mel.shape[1] * SETTINGS.hop, np.float32), mel.shape[1], sigma=0.6, denoise=0.1)
        for mel in mels
    ]
    kernels.run(segments, tactic)
    return np.concatenate([np.asarray(segment.out) for segment in segments])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("channels", nargs="*", type=int, default=CHANNELS, help=f"(default: {CHANNELS})")
    parser.add_argument("--long", action="store_true", help="also run the tilings that only long input gets")
    arguments = parser.parse_args()
    if (gpu := find_gpu()) is None:
        sys.exit("No GPU is visible.")
    if "sanitizer" in os.environ.get(_NVTX, ""):
        del os.environ[_NVTX]  # The launcher would take it for a profiler's, and launch each flow by itself.
    path = find_toolchain(gpu.arch).build(WaveGlowLibrary.sources(), gpu.arch).path
    denoiser, worst = Denoiser(np.ones(SETTINGS.n_fft // 2 + 1, np.float32), SETTINGS), []
    for channels in arguments.channels:
        model, outputs = small_model(channels), []
        library, weights = WaveGlowLibrary(path, model.spec, denoiser), pack_model(model)
        for variant in WaveGlowLibrary.VARIANTS:
            with closing(Kernels(library, weights, gpu.index, variant=variant, rows=1)) as kernels:
                wanted = (tactic.id for tactic in library.tactics() if channels <= NARROW or not tactic.portable)
                tactics = [tactic for tactic in wanted if not kernels.unsupported(tactic)]
                outputs += [audio(kernels, tactic) for tactic in tactics + tactics[:1]]  # The last replays a graph.
                calls = [(each.id, call) for each in library.tactics() if each.max_rows for call in SHORT_CALLS]
                if arguments.long:
                    calls += [(each.id, LONG_CALL) for each in library.tactics() if each.name in LONG_TACTICS]
                worst += [
                    np.abs(audio(kernels, tactic, call) - audio(kernels, tactics[0], call)).max()
                    for tactic, call in calls
                    if tactic in tactics
                ]
        worst.append(np.ptp(outputs, axis=0).max() if outputs else 0)
        print(f"{channels} channels: {len(outputs)} runs differ by at most {worst[-1]:.1e}")
    return 0 if np.max(worst) < 1e-2 else 1


if __name__ == "__main__":
    sys.exit(main())
