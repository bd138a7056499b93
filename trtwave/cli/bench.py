"""Times every engine that can run here beside PyTorch eager and the baseline: torch.compile in a CUDA graph."""

import argparse
from pathlib import Path

import numpy as np

from trtwave import __version__
from trtwave.backends.registry import BACKENDS
from trtwave.bench.report import LayerTimes, Plan, Report, measure, measure_only_interfaces
from trtwave.bench.rows import GPU_SHAPES, Row
from trtwave.bench.speech import PIECE
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import Inputs
from trtwave.bundle.shapes import Shape
from trtwave.cli import console
from trtwave.cli.utterance_files import UtteranceReader, add_reading_options
from trtwave.core import limits
from trtwave.core.arch import arch_name
from trtwave.core.files import atomic
from trtwave.core.gpu import Gpu, find_device
from trtwave.core.progress import Progress
from trtwave.errors import InputError
from trtwave.models.registry import spec_of
from trtwave.runtime.encoder import Encoder
from trtwave.torchfile.source import about
from trtwave.tuning.record import Record, write_record

_FIGURES = ("Median ms", "p95 ms", "kHz", "x real time", "TFLOP/s", "GPU MiB", "SNR dB", "x baseline")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, shapes = parser.add_argument, ", ".join(map(str, GPU_SHAPES))
    add("bundles", nargs="+", type=Path, metavar="BUNDLE")
    add("--shape", action="append", metavar="BxT", help=f"repeatable (default: {shapes}; on the CPU, the first)")
    add("--mel", type=Path, metavar="FILE", help="inputs or a recording to repeat (default: the bundle's own speech)")
    add_reading_options(add)
    add("--backend", action="append", choices=list(BACKENDS), help="only this back end's engines; repeatable")
    add("--device", help="a GPU's index, or cpu (default: the first GPU)")
    add("--no-peers", action="store_true", help="leave the PyTorch rows out; compiling the baseline takes minutes")
    add("--no-scenarios", action="store_true", help="leave out streams, live callers, mixed batches and long input")
    add("--profile", action="store_true", help="give the cuda engine's time by layer")
    add("--libraries", type=Path, metavar="FILE", help="time a layer through cuDNN and cuBLAS into this tactic record")
    add(
        "--interfaces",
        action="store_true",
        help="instead, time lists, streams and infer at one shape (default: 256x257, or fewer if that is slow)",
    )
    add("--json", action="store_true", help="print the results as JSON")


def run(args: argparse.Namespace) -> None:
    bundles, gpu = [Bundle.open(path) for path in args.bundles], find_device(args.device)
    shapes, progress = [_shape(text) for text in args.shape or ()], console.ConsoleProgress()
    if args.interfaces and (args.profile or args.libraries or len(shapes) > 1 or len(args.backend or ()) > 1):
        raise InputError("--interfaces times one back end at one shape, with neither --profile nor --libraries.")
    reports = []
    for bundle in bundles:
        plan = Plan(
            shapes=shapes,
            backends=args.backend or (),
            speech=_speech(args, bundle, progress) if args.mel else None,
            peers=not args.no_peers,
            scenarios=not args.no_scenarios,
            profile=args.profile,
            libraries=bool(args.libraries),
        )
        reports.append((measure_only_interfaces if args.interfaces else measure)(bundle, gpu, plan, progress))
        if not args.json:
            _print(reports[-1])
    if args.json:
        console.print_json({"trtwave": __version__, "bundles": reports})
    if args.libraries and gpu:
        _write_libraries(reports, gpu, args.libraries)


def _shape(text: str) -> Shape:
    shape = Shape.parse(text)
    if 0 in shape:
        raise InputError(f"The shape {shape} is empty. Name one of at least 1x1.")
    limits.check(f"The shape {shape}", shape.batch * shape.frames, limits.MEL_FRAMES, "frames", "Time a smaller one.")
    return shape


def _speech(args: argparse.Namespace, bundle: Bundle, progress: Progress) -> Inputs:
    """The file's utterances, joined. A vector is the first one's."""
    spec = spec_of(bundle)
    read = UtteranceReader(spec, bundle.manifest.mel, args.mel_scale, args.frames_first, encoder=Encoder.of(bundle))
    with about(args.mel):
        found = read(args.mel, progress)
    return {
        each.name: np.hstack([one.inputs[each.name] for one in (found if each.rate else found[:1])], dtype=np.float32)
        for each in spec.given
    }


def _print(report: Report) -> None:
    console.say(f"{report.bundle}: {report.channels} channels, on {report.device}")
    if shape := report.interfaces_shape:
        console.say(f"The shape is {shape}, and a stream's piece is {PIECE} frames.")
        rows = [[each.name, f"{each.real_time:,.1f}", f"{each.share:.0%}"] for each in report.interfaces]
        console.table(["Interface", "x real time", "Share"], rows, right=["x real time", "Share"])
    else:
        console.table(["Shape", "Runner", *_FIGURES, "Transfers"], map(_cells, report.rows), right=["Shape", *_FIGURES])
    facts = [(name, f"not run: {reason}") for name, reason in report.not_run.items()]
    if report.matmul_tflops:
        facts.append(("A large fp16 torch.matmul", f"{report.matmul_tflops:.0f} TFLOP/s"))
    if report.load_s:
        facts.append(("Loading the bundle", f"{report.load_s:.2f} s"))
    if report.scenarios:
        facts += [*report.scenarios.facts(), ("Live callers", str(report.live_callers or "no load met the deadline"))]
    console.say()
    console.table([], facts)
    for times in report.profile:
        _print_layers(times)
    console.say()


def _print_layers(times: LayerTimes) -> None:
    headers = ["Block", *(name.partition("/")[2] for name in times.names[0]), "All"]
    rows = [
        [names[0].partition("/")[0], *(f"{1000 * ms:.1f}" for ms in (*block, sum(block)))]
        for names, block in zip(times.names, times.ms, strict=True)
    ]
    console.say(f"\nMicroseconds at {times.batch}x{times.frames}, each layer launched by itself")
    console.table(headers, rows, right=headers[1:])


def _cells(row: Row) -> list[str]:
    return [
        f"{row.batch}x{row.frames}",
        row.runner,
        f"{row.median_ms:.2f}",
        f"{row.p95_ms:.2f}",
        f"{row.khz:,.0f}",
        "-" if row.real_time is None else f"{row.real_time:,.1f}",
        f"{row.tflops:.3g}",
        "-" if row.gpu_bytes is None else f"{row.gpu_bytes >> 20:,}",
        "-" if row.snr_db is None else f"{row.snr_db:.1f}",
        "-" if row.speedup is None else f"{row.speedup:.2f}",
        "counted" if row.transfers else "no",
    ]


def _write_libraries(reports: list[Report], gpu: Gpu, path: Path) -> None:
    from trtwave.bench.libraries import NOTE

    operations = [operation for report in reports for operation in report.libraries]
    with atomic(path) as draft:
        record = Record("trtwave", __version__, gpu.name, arch_name(gpu.arch), operations=operations, notes=[NOTE])
        write_record(record, draft)
