"""Describes a bundle, with the engines that fit this machine, or a checkpoint of any layout."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import msgspec

from trtwave.audio.settings import MelSettings
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import Fact
from trtwave.bundle.store import MANIFEST
from trtwave.checkpoints.facts import table
from trtwave.cli import console, engines
from trtwave.cli.checkpoint import add_checkpoint_options, hints_of, read_checkpoint
from trtwave.compiler.settings import settled
from trtwave.core.gpu import find_gpu
from trtwave.core.progress import SILENT
from trtwave.errors import InputError
from trtwave.models.interface import Input, Spec
from trtwave.models.registry import file_in, spec_of
from trtwave.runtime import selection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="a bundle's folder, or a checkpoint")
    parser.add_argument("--json", action="store_true", help="print the description as JSON")
    parser.add_argument("--graph", action="store_true", help="list a decoder's operations, fusions, reach and FLOPs")
    add_checkpoint_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.graph:
        _describe_graph(args)
    elif (args.path / MANIFEST).exists() or file_in(args.path).is_dir():
        bundle = Bundle.open(args.path)
        if given := [name.replace("_", "-") for name, value in hints_of(args).items() if value is not None]:
            raise InputError(f"--{given[0]} is for a checkpoint, and {args.path} is a bundle. Leave it out.")
        _describe_bundle(bundle, args.json)
    else:
        _describe_checkpoint(args)


def _describe_graph(args: argparse.Namespace) -> None:
    model = read_checkpoint(args.path, args, SILENT)
    lines = model.listing()
    if args.json:
        console.print_json({"kind": "graph", "path": args.path.absolute(), "spec": model.spec, "lines": lines})
    else:
        console.say("\n".join(lines))


def _describe_bundle(bundle: Bundle, as_json: bool) -> None:
    manifest, spec, gpu = bundle.manifest, spec_of(bundle), find_gpu()
    unsupported = [
        selection.damage(bundle, engine) or selection.unsupported(bundle, engine, selection.place(bundle, engine, gpu))
        for engine in manifest.engines
    ]
    if as_json:
        described = {"kind": "bundle", "path": bundle.root, **msgspec.to_builtins(manifest)}
        for engine, reason in zip(described["engines"], unsupported, strict=True):
            engine["obstacle"] = reason
        console.print_json(described)
        return
    context = f"{manifest.context.left} frames before and {manifest.context.right} after"
    facts = [
        ("Bundle", f"{bundle.root}, format version {manifest.version}" + ", packed" * manifest.packed),
        ("Size", f"{sum(file.size for file in manifest.listing().values()) / 1e6:,.1f} MB"),
        *_model_facts(spec, manifest.weight_hash, manifest.mel, manifest.sample_rate),
        ("Context", context if spec.streamable else "the whole utterance, so it cannot be streamed"),
        ("Built with", ", ".join(f"{tool} {version}" for tool, version in manifest.tools.items())),
    ]
    if manifest.headroom_db is not None:
        facts.append(("fp16 headroom", f"{manifest.headroom_db:.0f} dB"))
    console.table([], facts)
    _print_facts(manifest.facts)
    console.say()
    rows = []
    for engine, reason in zip(manifest.engines, unsupported, strict=True):
        here = f"no: {reason}" if reason else f"on {selection.place(bundle, engine, gpu) or 'the CPU'}"
        built = engine.profile, engine.traits.library, engine.folder
        rows.append([*engines.cells(engine), *engines.needs(engine), *built, here])
    headers = [*engines.HEADERS, *engines.NEEDS, "Profile", "Library", "Folder", "Runs here"]
    console.table(headers, rows, right=engines.RIGHT)


def _describe_checkpoint(args: argparse.Namespace) -> None:
    model = settled(read_checkpoint(args.path, args, SILENT), {}, needs_rate=False)
    parameters = sum(weight.size for weight in model.weights.values())
    if args.json:
        fields = {
            name: getattr(model, name) for name in ("layout", "weight_hash", "spec", "mel", "sample_rate", "facts")
        }
        console.print_json({"kind": "checkpoint", "path": args.path.absolute(), "parameters": parameters, **fields})
        return
    facts = [("Checkpoint", str(args.path)), ("Layout", model.layout), ("Parameters", f"{parameters:,}")]
    console.table([], facts + _model_facts(model.spec, model.weight_hash, model.mel, model.sample_rate))
    _print_facts(model.facts)


def _print_facts(facts: Sequence[Fact]) -> None:
    for line in ["", *table(facts)] if facts else []:
        console.say(line)


def _model_facts(spec: Spec, weight_hash: str, mel: MelSettings | None, rate: int | None) -> list[tuple[str, str]]:
    audio = f"{rate} Hz" if rate else "no sample rate is recorded"
    if mel:
        audio += f", FFT {mel.n_fft}, window {mel.window}, {mel.fmin:g} to {mel.fmax:g} Hz"
    return [
        ("Model", spec.describe()),
        *(("Input", _input(each)) for each in spec.given),
        ("Weight hash", weight_hash),
        ("Mel" if mel and spec.takes_log_mel else "Audio", audio),
    ]


def _input(given: Input) -> str:
    """As a caller gives it, without the batch axis."""
    sizes = {"c": str(given.channels), "t": "T" if given.rate == 1 else f"{given.rate} T", "1": "1"}
    codes = f", from 0 to {given.limit - 1}" if given.limit else ""
    return f"{given.name}: {given.dtype} [{', '.join(sizes[axis] for axis in given.layout)}]{codes}"
