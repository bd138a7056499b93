"""Runs the TensorRT plugin on this machine's GPU without TensorRT, and times it beside the `cuda` engine.

    python -m tools.plugin_harness [--tensorrt-include DIR]

The program in `plugins/tensorrt/harness` plays TensorRT's part. This gives it the attributes of the exported plugin
nodes, and judges the audio of every run against the PyTorch reference.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from tools.widen import widen
from trtwave.backends.tensorrt.plugin_library import compile_plugin, find_headers
from trtwave.bundle.cases import Case
from trtwave.bundle.shapes import Shape
from trtwave.cli import console
from trtwave.compiler.export import export_with_plugin
from trtwave.core.gpu import find_gpu
from trtwave.core.toolchain import PLUGINS, find_toolchain
from trtwave.errors import EngineError, TrtwaveError
from trtwave.models.native.kernels import Kernels
from trtwave.models.waveglow.cuda.launcher import NAMESPACE
from trtwave.models.waveglow.cuda.library import WaveGlowLibrary
from trtwave.models.waveglow.cuda.packing import pack_model
from trtwave.models.waveglow.model import WaveGlow
from trtwave.models.waveglow.rewrites import rewrite_flow
from trtwave.models.workload import segments_of, speech, speech_case

STAGES = ("built", "replayed", "loaded", "first", "second")
"""Before serialisation; then after it, from a graph, launched directly, and from two contexts at once."""

SPEECH_SHAPES = (Shape(1, 862), Shape(3, 129), Shape(2, 1))
SPEECH_THRESHOLDS_DB = np.array([[52], [40], [40]])
"""For each of those shapes, as for the `cuda` engine."""

REPEATS = 15


@dataclass(frozen=True)
class Harness:
    """The program and the plugin library that it drives."""

    program: Path
    library: Path

    @classmethod
    def compile(cls, headers: Path, arch: int) -> "Harness":
        main = PLUGINS / "tensorrt" / "harness" / "main.cu"
        program = find_toolchain(arch).build([main], arch, includes=[headers], executable=True)
        return cls(program.path, compile_plugin(WaveGlowLibrary.sources(), headers, arch).path)

    def run(self, folder: Path, repeats: int = 0, under: Sequence[str] = ()) -> dict[str, list[str]]:
        """Runs on what `write_inputs` wrote, and returns the lines that it printed, by their first word."""
        command = [*under, str(self.program), str(self.library), str(folder), str(repeats)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        if done.returncode or done.stderr:
            raise EngineError(f"The harness ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
        facts: dict[str, list[str]] = {}
        for line in done.stdout.splitlines():
            name, _, value = line.partition(" ")
            facts.setdefault(name, []).append(value)
        return facts


def speech_cases(model: WaveGlow, shapes: Sequence[Shape]) -> list[Case]:
    """The demo sentence, repeated, from a different place for each utterance."""
    reference = model.reference("cuda" if torch.cuda.is_available() else "cpu")
    cases = (speech_case(model.spec, speech(model.spec.bands)[:, 20:], shape) for shape in shapes)
    return [replace(case, name=str(case.shape), audio=reference.infer(**case.inputs)) for case in cases]


def write_inputs(folder: Path, model: WaveGlow, cases: Sequence[Case], portable: bool = False) -> None:
    export_with_plugin(model, folder / "plugin.onnx", portable)
    nodes = [node for node in onnx.load(folder / "plugin.onnx").graph.node if node.domain == NAMESPACE]
    for index, (node, (k, flow)) in enumerate(zip(nodes, reversed(list(enumerate(model.spec.flows))), strict=True)):
        coupling = {"swapped": np.int32(flow.swapped), "inverse": rewrite_flow(model, k).inverse}
        _write_arrays(folder / f"node{index}", node_fields(node) | coupling)
    widenings = sorted({flow.width for flow in model.spec.flows})[:-1]
    for index, case in enumerate(cases):
        noise = np.concatenate(np.split(case.inputs["z"], widenings, axis=1)[::-1], axis=1)
        sizes = {"batch": np.int32(case.shape.batch), "frames": np.int32(case.shape.frames)}
        _write_arrays(folder / f"case{index}", sizes | {"mel": case.mel, "noise": noise})


def node_fields(node: onnx.NodeProto) -> dict[str, Any]:
    """A node's numbers and tensors, typed as TensorRT's parser types them for a plugin."""
    numbers = {field.name: np.array(field.i, np.int32) for field in node.attribute if field.type == field.INT}
    tensors = {
        field.name: onnx.numpy_helper.to_array(field.t) for field in node.attribute if field.type == field.TENSOR
    }
    return numbers | tensors


def read_snr(folder: Path, cases: Sequence[Case]) -> dict[int, NDArray[np.float64]]:
    """For each tactic, the SNR in dB of every run as [case, stage]. It is NaN if the audio holds one."""

    def snr(index: int, stage: str, tactic: int) -> float:
        case = cases[index]
        rows = np.fromfile(folder / f"case{index}" / f"{stage}-{tactic}.audio", np.float32).reshape(
            case.inputs["z"].shape
        )
        error = rows.swapaxes(1, 2).reshape(case.audio.shape) - case.audio
        return float(20 * np.log10(np.linalg.norm(case.audio) / np.linalg.norm(error)))

    tactics = sorted(int(file.stem.partition("-")[2]) for file in (folder / "case0").glob("built-*.audio"))
    return {
        tactic: np.array([[snr(index, stage, tactic) for stage in STAGES] for index in range(len(cases))])
        for tactic in tactics
    }


def cuda_engine_ms(library: WaveGlowLibrary, model: WaveGlow, case: Case) -> dict[int, float]:
    """The `cuda` engine's median kernel time for each tactic that runs the case on this GPU."""
    segments = segments_of(case, np.empty_like(case.audio))
    with closing(Kernels(library, pack_model(model), 0, variant="folded", rows=case.shape.frames)) as kernels:
        return {
            tactic.id: statistics.median([kernels.time(segments, tactic.id) for _ in range(2 * REPEATS)][REPEATS:])
            for tactic in library.tactics()
            if not (kernels.unsupported(tactic.id) or tactic.too_long(case.shape.frames))
        }


def compare(headers: Path) -> bool:
    """Prints the plugin's results for the 256-channel voice, and says whether all its audio was right."""
    if (gpu := find_gpu()) is None:
        raise EngineError("The harness needs an NVIDIA GPU, and none is visible.")
    harness, model = Harness.compile(headers, gpu.arch), widen(256)
    cases, library = speech_cases(model, SPEECH_SHAPES), WaveGlowLibrary(harness.library, model.spec)
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder), model, cases)
        facts = harness.run(Path(folder), REPEATS)
        snr = read_snr(Path(folder), cases)
    engine_ms = cuda_engine_ms(library, model, cases[0])
    shown = {0, *engine_ms}  # The default tactic, and those that really run this case.
    plugin_ms = {int(tactic): float(ms) for tactic, ms in map(str.split, facts["time_ms"]) if int(tactic) in shown}

    names = {0: "default"} | {tactic.id: tactic.name for tactic in library.tactics()}
    figures = [*(f"{case.name} dB" for case in cases), "Plugin ms", "cuda ms"]
    rows = [
        [
            names[tactic],
            *(f"{worst:.1f}" for worst in runs.min(axis=1)),
            *(f"{times[tactic]:.2f}" if tactic in times else "" for times in (plugin_ms, engine_ms)),
        ]
        for tactic, runs in snr.items()
    ]
    console.say(f"{gpu}, 256 channels. Each SNR is the worst of {len(STAGES)} stages; times are for {cases[0].name}.")
    console.table(["Tactic", *figures], rows, right=figures)
    ratio = min(plugin_ms.values()) / min(engine_ms.values())
    first, second = (int(taken) / 1e6 for taken in facts["context_bytes"])
    console.say(f"The plugins take {ratio:.2f} times the cuda engine's kernel time, each on its best tactic.")
    console.say(f"The first context took {first:,.0f} MB of GPU memory, and the second {second:,.0f} MB.")
    return all((runs >= SPEECH_THRESHOLDS_DB).all() for runs in snr.values())


def _write_arrays(folder: Path, arrays: dict[str, Any]) -> None:
    folder.mkdir()
    for name, array in arrays.items():
        (folder / f"{name}.{array.dtype}").write_bytes(array.tobytes())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tensorrt-include", type=Path, metavar="DIR", help="the folder that holds NvInferRuntime.h")
    try:
        if compare(find_headers(parser.parse_args().tensorrt_include)):
            return 0
        console.error(f"Some audio is under its threshold: {', '.join(map(str, SPEECH_THRESHOLDS_DB.flat))} dB.")
    except TrtwaveError as error:
        console.error(str(error))
    return 1


if __name__ == "__main__":
    sys.exit(main())
