"""Runs the autoregressive WaveNets of NVIDIA's nv-wavenet, with the flags of its benchmark and its inference script."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.file_list import read_file_list
from trtwave.audio.wav import write_wav
from trtwave.cli import console
from trtwave.cli.output_names import OutputNames
from trtwave.cli.pipeline import pipeline
from trtwave.cli.workers import attempt
from trtwave.core import limits
from trtwave.core.files import atomic
from trtwave.core.progress import Progress
from trtwave.errors import InputError
from trtwave.models.options import read_options
from trtwave.tuning.record import write_record

_PERF_NUMBERS = {
    "-l": ("--layers", 20, "layers"),
    "-r": ("--residual", 64, "residual channels: 32, 64, 128 or 256"),
    "-s": ("--skip", 128, "skip channels: 128 or 256"),
    "-a": ("--classes", 256, "audio channels: 256, 512 or 1024"),
    "-b": ("--batch", 1, "utterances"),
    "-c": ("--batch-per-block", 1, "utterances that share a block; at 1, mode 0 searches for the best number"),
    "-n": ("--samples", 16384, "samples of each utterance"),
    "-d": ("--max-dilation", 512, "the maximum dilation"),
    "-t": ("--chunk", 2048, "samples in a chunk"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    perf = commands.add_parser("perf", help="measure the sample rate of a random model", allow_abbrev=False)
    perf.set_defaults(action=_perf)
    add = perf.add_argument
    for flag, (name, default, meaning) in _PERF_NUMBERS.items():
        add(flag, name, type=_positive, default=default, metavar="N", help=f"{meaning} (default: {default})")
    modes = "0 automatic, 1 single block, 2 dual block, 3 persistent, 4 many blocks"
    add("-m", "--mode", type=int, choices=range(5), default=0, metavar="N", help=f"{modes} (default: 0)")
    add("-p", "--precision", type=int, choices=[16, 32], default=16, help="bits (default: 16)")
    add("-f", "--device", type=int, metavar="N", help="the GPU's index (default: 0)")
    add("--save-tactics", type=Path, metavar="FILE", help="write the search's record, for `trtwave tactics`")

    infer = commands.add_parser("infer", help="turn each mel into NAME.wav", allow_abbrev=False)
    infer.set_defaults(action=_infer)
    add = infer.add_argument
    add("-f", "--filelist_path", required=True, metavar="LIST", help="names a mel (.pt or .npy) a line; - for stdin")
    add("-c", "--checkpoint_path", required=True, type=Path, metavar="CHECKPOINT", help="from nv-wavenet's train.py")
    add("-o", "--output_dir", required=True, type=Path, metavar="DIR", help="the folder to write to")
    add("-b", "--batch_size", type=_positive, default=1, metavar="N", help="mels to run together (default: 1)")
    add("-i", "--implementation", choices=["auto", "single", "dual", "persistent"], help="ignored: the fastest runs")
    add("--precision", choices=["fp16", "fp32"], default="fp16", help="on a GPU (default: fp16)")
    add("--seed", type=int, metavar="N", help="make the same audio every time")
    add("--sampling-rate", type=_positive, default=16000, metavar="HZ", help="of the WAV files (default: 16000)")
    add("--device", metavar="N", help="a GPU's index, or cpu")


def run(args: argparse.Namespace) -> int:
    status: int = args.action(args, console.ConsoleProgress())
    return status


def _positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {2**31 - 1:,}")
    return int(text)


def _perf(args: argparse.Namespace, progress: Progress) -> int:
    from trtwave.models.wavenet.model import Sizes
    from trtwave.models.wavenet.perf import MODES, measure

    sizes = Sizes(args.layers, args.residual, args.skip, args.classes, args.max_dilation)
    result = measure(
        sizes,
        batch=args.batch,
        width=args.batch_per_block,
        samples=args.samples,
        chunk=args.chunk,
        mode=args.mode,
        precision="fp16" if args.precision == 16 else "fp32",
        device=args.device,
        progress=progress,
    )
    console.say(f"Model: {sizes}, {result.precision}")
    console.say(f"Work: a batch of {args.batch}, {args.samples} samples each, in chunks of {args.chunk}")
    console.say(f"Device: {result.device}")
    console.say(f"Mode: {args.mode} ({MODES[args.mode][0]})")
    console.say(f"Tactic: {result.tactic}")
    console.say(f"Sample rate: {args.samples / result.seconds / 1000:.3f} kHz")
    if args.save_tactics:
        if result.record is None:
            raise InputError("The CPU has no tactics, so none were saved. Run on a GPU, or leave out --save-tactics.")
        with atomic(args.save_tactics) as draft:
            write_record(result.record, draft)
    return 0


def _infer(args: argparse.Namespace, progress: Progress) -> int:
    from trtwave.models.wavenet.infer import read_mel, synthesize
    from trtwave.wavenet import Generator, load_checkpoint

    read_options(1, 0.0, args.seed, 0.0)
    limits.check("The sampling rate", args.sampling_rate, limits.SAMPLE_RATE, "Hz", "Lower it.")
    paths = read_file_list(args.filelist_path)
    model = load_checkpoint(args.checkpoint_path)
    assert model.conditioner is not None
    bands, names = model.conditioner.bands, OutputNames(args.output_dir, ".wav", paths)
    progress.note(f"{args.checkpoint_path}: {model.sizes}")

    # Every mel is checked before the long work, which then takes mels of like lengths together.
    jobs: list[tuple[int, Path, Path]] = []
    with pipeline("Reading mels", len(paths), progress) as files:
        for group in files.read(paths, lambda path, _: read_mel(path, bands).shape[1]):
            jobs += [(frames, file.path, names.take(file.path)) for file, frames in group]
    status = files.status
    if not jobs:
        return status
    jobs.sort(key=lambda job: job[0])
    generator = Generator(model, device=args.device, precision=args.precision, progress=progress)
    statuses = [status]

    def report(sources: Sequence[Path], work: Callable[[], None]) -> None:
        if failure := attempt(work).failure:
            console.error(f"{', '.join(map(str, sources))}: {failure}")
            statuses.append(failure.exit_status)

    def write(target: Path, audio: NDArray[np.float32]) -> None:
        write_wav(target, audio, args.sampling_rate)
        console.say(str(target))

    def generate(sources: Sequence[Path], targets: Sequence[Path]) -> None:
        clips = synthesize(generator, [read_mel(path, bands) for path in sources], args.seed, progress)
        for source, target, audio in zip(sources, targets, clips, strict=True):
            report([source], partial(write, target, audio))

    for first in range(0, len(jobs), args.batch_size):
        _, sources, targets = zip(*jobs[first : first + args.batch_size], strict=True)
        report(sources, partial(generate, sources, targets))
    return max(statuses)
