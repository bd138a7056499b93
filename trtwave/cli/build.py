"""Compiles a model into a bundle of engines, and verifies those that this machine can run."""

import argparse
from pathlib import Path
from typing import Any, get_args

from trtwave.backends.registry import BACKENDS, all_options, option_names
from trtwave.bundle.publish import check_destination
from trtwave.bundle.shapes import Profile, Shape
from trtwave.bundle.store import MANIFEST
from trtwave.cli import console, engines
from trtwave.cli.checkpoint import add_checkpoint_options, read_checkpoint
from trtwave.cli.mel import add_settings_options, settings_overrides
from trtwave.compiler.build import build_bundle
from trtwave.compiler.request import Request
from trtwave.core.precision import Precision
from trtwave.models.waveglow.voice import DEMO_VOICE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "checkpoint",
        nargs="?",
        type=Path,
        metavar="CHECKPOINT",
        help="a checkpoint, an ONNX model, or a bundle to add engines to (default: the demo voice)",
    )
    add("-o", "--output", type=Path, metavar="BUNDLE", help="the bundle's folder (default: engines/NAME)")
    add_settings_options(parser)
    add_checkpoint_options(parser)
    add_engine_options(parser)


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    """The flags that `demo` has too, so that any advice of a build can be followed there."""
    add = parser.add_argument
    add("--arch", action="append", help="a target such as sm_86, or cpu; repeatable (default: this machine's)")
    add("--backend", action="append", choices=list(BACKENDS), help="repeatable (default: all that can be built)")
    add("--precision", choices=get_args(Precision), help="(default: fp16 for a GPU, fp32 for the CPU)")
    add("--min-snr", type=float, metavar="DB", help="the threshold (default: the bundle's, else 35; 80 for fp32)")
    add = parser.add_argument_group("shape profile, as BATCHxFRAMES; the minimum shape is always 1x1").add_argument
    add("--opt-shape", metavar="BxT", help=f"the shape to be fastest at (default: {Profile().opt})")
    add("--max-shape", metavar="BxT", help=f"larger input is split (default: {Profile().max})")
    for options in all_options():
        options.add_arguments(parser.add_argument_group(options.TITLE, argument_default=argparse.SUPPRESS))


def read_request(args: argparse.Namespace, **more: Any) -> Request:
    return Request(
        arch=args.arch or (),
        backends=args.backend or (),
        precision=args.precision,
        opt_shape=None if args.opt_shape is None else Shape.parse(args.opt_shape),
        max_shape=None if args.max_shape is None else Shape.parse(args.max_shape),
        min_snr=args.min_snr,
        options={name: value for name, value in vars(args).items() if name in option_names()},
        **more,
    )


def run(args: argparse.Namespace) -> None:
    source, demo = args.checkpoint or DEMO_VOICE, args.checkpoint is None
    is_bundle = (source / MANIFEST).is_file()
    out = args.output or (source if is_bundle else Path("engines", "demo" if demo else source.absolute().stem))
    request = read_request(args, mel=settings_overrides(args), source=source, default_folder=not args.output, demo=demo)
    progress = console.ConsoleProgress()
    if demo:
        progress.note("No checkpoint was given, so this builds the demo voice.")
    check_destination(out)
    report = build_bundle(read_checkpoint(source, args, progress, out), out, request, progress)
    console.say(f"Built {out}")
    engines.print_built(report.bundle.manifest.engines, report.verdicts)
