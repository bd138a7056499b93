"""Turns each mel, set of named inputs or recording into NAME_synthesis.wav, and prints the paths that it wrote.

With -w it takes the command line of NVIDIA's inference.py, and builds and caches a bundle on first use.
"""

import argparse
import math
import re
import sys
from pathlib import Path

from trtwave.audio.delivery.encodings import ENCODINGS
from trtwave.audio.delivery.format import Format, read_format
from trtwave.audio.file_list import read_file_list
from trtwave.audio.settings import MelSettings
from trtwave.cli import console
from trtwave.cli.infer_synthesis import Synthesis
from trtwave.cli.mel import add_settings_options, settings_overrides
from trtwave.cli.output_names import OutputNames
from trtwave.cli.pipeline import pipeline
from trtwave.cli.utterance_files import UtteranceReader, add_reading_options
from trtwave.cli.workers import processes_for
from trtwave.compiler.cached import cached_bundle
from trtwave.core import limits
from trtwave.core.gpu import find_device
from trtwave.core.progress import Progress
from trtwave.errors import InputError
from trtwave.models.options import read_options
from trtwave.runtime.load import load
from trtwave.runtime.vocoder import Vocoder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s BUNDLE INPUT... -o DIR [options]\n       %(prog)s -f LIST -w CHECKPOINT -o DIR [options]"
    add = parser.add_argument
    add("paths", nargs="*", type=Path, metavar="BUNDLE INPUT", help="a bundle, then files of inputs or recordings")
    add("-f", "--filelist_path", metavar="LIST", help="a file or pipe that names more inputs, one a line; - for stdin")
    add("-w", "--waveglow_path", type=Path, metavar="CHECKPOINT", help="a checkpoint, in place of a bundle")
    add("--is_fp16", action="store_true", help="with -w, run in fp16 and not in fp32")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("-o", "--output", "--output_dir", type=Path, metavar="DIR", help="the folder to write to")
    where.add_argument(
        "--stream", action="store_true", help="write raw little-endian samples to stdout as they are made"
    )
    add("--output-rate", type=int, metavar="HZ", help="resample the audio to this rate, at the same pitch")
    add("--encoding", choices=ENCODINGS, default="int16", help="of the samples (default: int16)")
    add("-s", "--sigma", type=float, help="the noise's standard deviation (default: the voice's; 1.0 with -w)")
    add("--seed", type=int, metavar="N", help="make the same audio every time")
    add(
        "-d",
        "--denoise",
        "--denoiser_strength",
        type=float,
        default=0.0,
        metavar="STRENGTH",
        help="off by default; try 0.1",
    )
    add_reading_options(add)
    add("--context", choices=["measured", "theoretical"], default="measured", help="the overlap of a mel's parts")
    add("--backend", metavar="NAME", help="the back end to run on (default: the fastest that fits)")
    add("--device", metavar="N", help="a GPU's index, or cpu")
    add("--memory-limit", type=_bytes, metavar="SIZE", help="the GPU memory for the engine to keep to, as in 2G")
    add_settings_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.sigma is None and args.waveglow_path:
        args.sigma = 1.0
    _check(args)
    inputs = args.paths if args.waveglow_path else args.paths[1:]
    inputs += read_file_list(args.filelist_path) if args.filelist_path else []
    if not inputs:
        raise InputError("There is no input. Name mel files or recordings after the bundle, or list them with -f.")
    names = None if args.stream else OutputNames(args.output, "_synthesis.wav", inputs)
    progress = console.ConsoleProgress()
    bundle = _bundle(args, progress)
    batched = names is not None and find_device(args.device) is not None
    with (
        processes_for(len(inputs) * batched) as processes,
        load(bundle, args.backend, args.device, memory_limit=args.memory_limit) as vocoder,
    ):
        wanted = _format(args, vocoder, bundle)
        reader = UtteranceReader.of(vocoder, args, inputs, settings_overrides(args))
        with (
            pipeline("Vocoding", len(inputs), progress, processes) as files,
            Synthesis(vocoder, names, wanted, args, files, progress) as synthesis,
        ):
            for group in files.read(inputs, reader, synthesis.share):
                synthesis(group)
        return files.status


def _format(args: argparse.Namespace, vocoder: Vocoder, bundle: Path) -> Format:
    """Checks the options against the voice. Only raw samples at the voice's own rate need no rate."""
    if args.denoise and vocoder.mel_settings is None:
        raise InputError("--denoise is for a voice that takes a mel, and this one takes none. Leave it out.")
    rate = args.sample_rate or vocoder.sample_rate
    if rate is None and (args.output_rate or not args.stream):
        raise InputError(f"{bundle} records no sample rate. Give it with --sampling-rate, here or to `trtwave build`.")
    if vocoder.sample_rate not in (None, rate):
        _warn_of_pitch(args.sample_rate, vocoder.sample_rate)
    return Format(rate, args.output_rate or rate, "float32")


def _bytes(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([MG])(?:I?B)?", text.upper())
    size = int(float(found[1]) * {"M": 2**20, "G": 2**30}[found[2]]) if found else 0
    if not size:
        raise argparse.ArgumentTypeError(f"found {text!r}, expected a size with its unit, as in 2G or 600M")
    return size


def _check(args: argparse.Namespace) -> None:
    """Checks the options before any long work."""
    read_options(1, args.sigma or 0.0, args.seed, args.denoise)
    if not args.waveglow_path and not args.paths:
        raise InputError("There is no voice. Give a bundle first, or a checkpoint with -w.")
    if args.is_fp16 and not args.waveglow_path:
        raise InputError("--is_fp16 goes with -w. A bundle's precision is set by `trtwave build --precision`.")
    if args.waveglow_path and args.backend == "cuda" and not args.is_fp16:
        raise InputError("-w runs in fp32, as NVIDIA's script does, and the cuda back end is fp16 only. Add --is_fp16.")
    if args.sample_rate is not None and not 0 < args.sample_rate <= limits.SAMPLE_RATE:
        raise InputError(f"The sampling rate is {args.sample_rate}, and 1 to {limits.SAMPLE_RATE:,} Hz is expected.")
    try:
        read_format(MelSettings.sample_rate, args.output_rate, args.encoding)
    except InputError as error:
        raise InputError(str(error).replace("sample_rate", "--output-rate")) from None
    if args.stream and sys.stdout.isatty():
        raise InputError("--stream writes raw audio, and standard output is a terminal. Pipe it to a player or a file.")


def _warn_of_pitch(declared: int, own: int) -> None:
    change = "higher and faster" if declared > own else "lower and slower"
    console.warning(
        f"--sampling-rate {declared} relabels audio of {own:,} Hz without resampling it, so the pitch changes: "
        f"it plays {abs(12 * math.log2(declared / own)):.1f} semitones {change}. To keep the pitch, use "
        f"--output-rate {declared} instead. If the voice was trained at {declared:,} Hz, this is right; "
        "give that rate to `trtwave build`."
    )


def _bundle(args: argparse.Namespace, progress: Progress) -> Path:
    if not args.waveglow_path:
        return Path(args.paths[0])
    gpu = find_device(args.device)
    if gpu and not args.is_fp16:
        console.warning(
            "-w runs in fp32, as NVIDIA's script does, and the fast cuda back end is fp16 only. Without TensorRT or "
            "onnxruntime-gpu, fp32 runs on the CPU. Add --is_fp16 for speed."
        )
    return cached_bundle(args.waveglow_path, "fp16" if args.is_fp16 else "fp32", args.backend, gpu, progress)
