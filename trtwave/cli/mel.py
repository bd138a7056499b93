"""Computes the mel of each recording, and writes it as NAME.npy: float32, bands by frames."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.inputs import mel_of_recording, recording_settings
from trtwave.audio.mel_files import is_container
from trtwave.audio.settings import STYLES, MelSettings, Style, settings_for
from trtwave.cli import console
from trtwave.cli.output_names import OutputNames
from trtwave.cli.pipeline import Job, pipeline
from trtwave.cli.workers import processes_for
from trtwave.core.files import save_array
from trtwave.core.progress import Progress
from trtwave.errors import InputError

_SETTINGS = {
    "sample_rate": (["--sampling-rate", "--sampling_rate"], int, "HZ", "the audio's sample rate"),
    "n_fft": (["--n-fft"], int, "N", "the size of the Fourier transform"),
    "window": (["--win-length"], int, "N", "the length of the window"),
    "fmin": (["--mel-fmin"], float, "HZ", "where the lowest band starts"),
    "fmax": (["--mel-fmax"], float, "HZ", "where the highest band ends"),
}
"""The settings that a checkpoint's tensors do not show."""
_VOICE_STYLES: tuple[Style, ...] = ("tacotron2", "hifigan")
"""The front ends that vocoders are trained with."""
_GROUP_VALUES = 1 << 20
"""Mels are handed on to be written, and their paths printed, in groups of this size."""
_WAITING = 512
"""Mels whose writing may be queued, behind the reading that has run ahead."""


def add_settings_options(
    parser: argparse.ArgumentParser, styles: Sequence[Style] = _VOICE_STYLES
) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("mel settings", "Each overrides the voice's own, where it has one.")
    group.add_argument("--style", choices=styles, help=f"whose front end (stock: {MelSettings.style})")
    for name, (flags, kind, metavar, meaning) in _SETTINGS.items():
        stock = getattr(MelSettings, name)
        group.add_argument(*flags, dest=name, type=kind, metavar=metavar, help=f"{meaning} (stock: {stock:g})")
    return group


def settings_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that the user gave, as arguments for `dataclasses.replace`."""
    return {name: getattr(args, name) for name in (*_SETTINGS, "style") if getattr(args, name) is not None}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recordings", nargs="+", type=Path, metavar="WAV", help="WAV, FLAC, MP3, Ogg and others")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write to")
    parser.add_argument("--bundle", type=Path, help="use the mel settings of this bundle's voice")
    group = add_settings_options(parser, STYLES)
    group.add_argument("--hop-length", type=int, metavar="N", help=f"samples a frame (stock: {MelSettings.hop})")
    group.add_argument("--n-mels", type=int, metavar="N", help=f"bands (stock: {MelSettings.bands})")


def run(args: argparse.Namespace) -> int:
    settings = _settings(args)
    names, progress = OutputNames(args.output, ".npy", args.recordings), console.ConsoleProgress()
    count = len(args.recordings)
    with processes_for(count) as processes, pipeline("Computing mels", count, progress, processes) as files:
        for group in files.read(args.recordings, partial(_compute, settings), lambda mel: mel.size / _GROUP_VALUES):
            files.catch_up(_WAITING)
            files.later([Job(file, partial(_write, names.take(file.path), mel)) for file, mel in group])
    return files.status


def _compute(settings: MelSettings, path: Path, progress: Progress) -> NDArray[np.float32]:
    if is_container(path):
        raise InputError("this is already a mel, expected a recording; give it to `trtwave infer`")
    return mel_of_recording(path, settings, progress)


def _write(target: Path, mel: NDArray[np.float32]) -> Path:
    save_array(target, mel)
    return target


def _settings(args: argparse.Namespace) -> MelSettings:
    sizes = {name: size for name, size in {"hop": args.hop_length, "bands": args.n_mels}.items() if size is not None}
    given = settings_overrides(args) | sizes
    if args.bundle is None:
        return settings_for(**{"style": MelSettings.style} | given)
    # Importing these takes a quarter of the command's start-up time, so it waits until they are needed.
    from trtwave.bundle.bundle import Bundle
    from trtwave.models.registry import spec_of

    bundle = Bundle.open(args.bundle)
    return recording_settings(bundle.manifest.mel if spec_of(bundle).takes_log_mel else None, given)
