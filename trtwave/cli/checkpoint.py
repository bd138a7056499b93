"""The options of every command that reads a checkpoint."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from trtwave.compiler.previous import read_source
from trtwave.core.progress import Progress
from trtwave.models.interface import Hints, Model, Spec


def add_checkpoint_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what a bare state dict cannot show")
    group.add_argument(
        "--glow-old",
        action=argparse.BooleanOptionalAction,
        help="odd flows swap their halves, as in NVIDIA's glow_old.py",
    )
    group.add_argument("--hop", type=int, metavar="SAMPLES", help="the upsampler's stride")
    group.add_argument(
        "--dilations", type=_dilations, metavar="1,2,4,...", help="one for each layer (default: doubling)"
    )
    group.add_argument("--weights-key", metavar="KEY", help="which of several sets of weights to take, such as ema")
    group.add_argument(
        "--config", type=Path, metavar="FILE", help="its JSON or YAML config (default: the one beside it)"
    )
    parser.add_argument(
        "--example", type=Path, metavar="FILE.npz", help="typical inputs of an ONNX model, by name, with a batch axis"
    )


def _dilations(text: str) -> list[int]:
    try:
        return [int(number) for number in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(f"found {text!r}, expected whole numbers such as 1,2,4,8") from None


def hints_of(args: argparse.Namespace) -> dict[str, Any]:
    return {hint.name: getattr(args, hint.name, None) for hint in fields(Hints)}


def read_checkpoint(path: Path, args: argparse.Namespace, progress: Progress, out: Path | None = None) -> Model[Spec]:
    """Loads a checkpoint or a bundle with those options and any that `out` keeps, and reports its layout."""
    with progress.step(f"Reading {path.name}"):
        model = read_source(path, out, hints_of(args))
    progress.note(f"Layout: {model.layout}")
    return model
