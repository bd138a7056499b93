"""Writes a checkpoint as an ONNX model with dynamic batch and length: its named inputs in, audio out, all float32."""

import argparse
from fractions import Fraction
from pathlib import Path
from typing import get_args

from trtwave.bundle.bundle import weights_of
from trtwave.bundle.manifest import ONNX
from trtwave.bundle.store import format_of
from trtwave.cli import console
from trtwave.cli.checkpoint import add_checkpoint_options, read_checkpoint
from trtwave.compiler.export import export_onnx, export_with_plugin
from trtwave.compiler.settings import check_hop
from trtwave.core.precision import Precision
from trtwave.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help="a vocoder's checkpoint, or a bundle")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.onnx", help="the file to write")
    parser.add_argument("--precision", choices=get_args(Precision), default="fp16", help="default: %(default)s")
    parser.add_argument("--plugin", action="store_true", help="use trtwave's TensorRT plugin for the heavy layers")
    add_checkpoint_options(parser)


def run(args: argparse.Namespace) -> None:
    output: Path = args.output
    if output.is_dir():
        raise InputError(f"{output} is a folder, expected a file's name. Try -o {output / 'vocoder.onnx'}.")
    if output.exists() and output.samefile(args.checkpoint):
        raise InputError(f"{output} is the model that would be exported, so it stays. Choose another name with -o.")
    if output.exists() and (output.suffix != ".onnx" or not output.is_file()):
        raise InputError(f"{output} exists and is not a .onnx file, so it stays. Choose another name with -o.")
    if output.name == ONNX and format_of(output.parent):
        raise InputError(f"{output} is part of a bundle, which only `trtwave build` changes. Choose another with -o.")
    if args.plugin and args.precision != "fp16":
        raise InputError("The plugin's kernels are fp16 only. Leave out --plugin or --precision.")
    progress = console.ConsoleProgress()
    model = read_checkpoint(weights_of(args.checkpoint), args, progress)
    check_hop(model)
    if args.plugin:
        export_with_plugin(model, output, progress=progress)
    else:
        export_onnx(model, output, args.precision, progress)
    spec, size = model.spec, output.stat().st_size / 1e6
    inputs = (" and " if len(spec.inputs) < 3 else ", ").join(
        f"{each.name} [B, {each.channels}, {_length(each.rate)}]" for each in spec.inputs
    )
    console.say(f"Wrote {output} ({args.precision}, {size:,.1f} MB): {inputs} to audio [B, {_length(spec.hop)}]")


def _length(steps: int | Fraction) -> str:
    return "1" if not steps else "T" if steps == 1 else f"{steps} T"
