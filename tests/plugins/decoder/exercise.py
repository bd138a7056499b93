"""Runs every kernel of the decoder engine, as a target for a sanitizer or a profiler.

    compute-sanitizer --tool memcheck --leak-check full python -m tests.plugins.decoder.exercise [NAME...]

torch stays on the CPU, so every kernel that the tool sees is ours.
"""

import sys

import numpy as np

from tests.plugins.decoder.graphs import SMALL, WIDE
from tests.plugins.decoder.support import opened, random_inputs, run, tactics_of
from trtwave.core.gpu import find_gpu
from trtwave.core.toolchain import find_toolchain
from trtwave.models.decoder.library import DecoderLibrary

if __name__ == "__main__":
    path = find_toolchain().build(DecoderLibrary.sources(), find_gpu().arch).path
    for name in sys.argv[1:] or SMALL | WIDE:
        graph = (SMALL | WIDE)[name]()
        utterances = [random_inputs(graph, frames) for frames in (70, 2)]
        with opened(path, graph) as kernels:
            runs = [np.concatenate(run(kernels, graph, utterances, tactic.id)) for tactic in tactics_of(kernels)]
        assert np.ptp(runs, axis=0).max() < 1e-2 * np.abs(runs).max(), name
