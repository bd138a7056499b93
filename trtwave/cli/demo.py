"""Builds the demo voice for this machine, verifies it, and writes a WAV of one sentence."""

import argparse
from pathlib import Path

import numpy as np

from trtwave.audio.wav import write_wav
from trtwave.cli import console, engines
from trtwave.cli.build import add_engine_options, read_request
from trtwave.compiler.build import build_bundle
from trtwave.models.registry import load_checkpoint
from trtwave.models.waveglow.voice import DEMO_VOICE
from trtwave.models.workload import DEMO_MEL
from trtwave.runtime.load import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("engines"),
        metavar="DIR",
        help="the folder for the bundle `demo` and the WAV (default: engines)",
    )
    add_engine_options(parser)


def run(args: argparse.Namespace) -> None:
    progress = console.ConsoleProgress()
    bundle, wav = args.output / "demo", args.output / f"{DEMO_MEL.stem}_synthesis.wav"
    report = build_bundle(load_checkpoint(DEMO_VOICE), bundle, read_request(args, demo=True), progress)
    console.say(f"Built {bundle}")
    engines.print_built(report.bundle.manifest.engines, report.verdicts)
    # The build has said why nothing runs on the GPU, if nothing does, and `load` need not say it again.
    on_gpu = any(verdict.status == "passed" and verdict.device != "CPU" for _, verdict in report.verdicts)
    with progress.step("Vocoding the demo sentence"), load(bundle, device=None if on_gpu else "cpu") as vocoder:
        audio = vocoder(np.load(DEMO_MEL), seed=0, denoise=0.01)
    rate, place = report.bundle.sample_rate, "CPU" if vocoder.device is None else "GPU"
    write_wav(wav, audio, rate)
    console.say(f"Wrote {wav}: {len(audio) / rate:.1f} s of speech, from {vocoder.backend} on the {place}")
