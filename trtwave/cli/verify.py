"""Runs each engine that this machine can run against audio from the PyTorch reference."""

import argparse
import importlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import msgspec

from trtwave.backends.registry import BACKENDS
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import Engine
from trtwave.cli import console, engines
from trtwave.cli.utterance_files import add_reading_options
from trtwave.core.collector import COLLECTOR_PAUSED
from trtwave.core.gpu import find_device
from trtwave.errors import EngineError, InputError
from trtwave.models.registry import model_of
from trtwave.runtime.load import load
from trtwave.verify import polygraphy_files
from trtwave.verify.verifier import Verdict, Verifier, check_min_snr

_FOR_GOLDEN, _FOR_MELS = ("full", "save_polygraphy"), ("mel_scale", "sigma", "save_audio")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("bundle", type=Path, metavar="BUNDLE")
    add("--backend", action="append", choices=list(BACKENDS), help="only this back end's engines; repeatable")
    add("--device", help="a GPU's index, or cpu (default: the first GPU)")
    add("--full", action="store_true", help="cover the profile's shapes on the CPU too, as is always done on a GPU")
    add("--min-snr", type=float, metavar="DB", help="(default: the build's, which is 35 for fp16 and 80 for fp32)")
    add("--save-polygraphy", type=Path, metavar="DIR", help="save the golden cases as Polygraphy's inputs and outputs")
    add("--json", action="store_true", help="print the results as JSON")
    add = parser.add_argument_group("on your own speech, with the engine that would be loaded").add_argument
    add("--mel", action="extend", nargs="+", type=Path, metavar="FILE", help="inputs or recordings to verify on")
    add_reading_options(add)
    add("--sigma", type=float, help="the noise's standard deviation (default: the voice's own)")
    add("--save-audio", type=Path, metavar="DIR", help="write the worst five, from both sides, with a picture of each")


def run(args: argparse.Namespace) -> int:
    bundle = Bundle.open(args.bundle)
    check_min_snr(args.min_snr)
    for flag in _FOR_GOLDEN if args.mel else _FOR_MELS:
        if (value := getattr(args, flag)) is not None and value is not False:
            raise InputError(f"--{flag.replace('_', '-')} has no effect {'with' if args.mel else 'without'} --mel.")
    if args.frames_first is not None and not args.mel:
        raise InputError("--frames-first and --bands-first have no effect without --mel.")
    if args.mel:
        return _on_mels(args, bundle)
    gpu = find_device(args.device)
    if (gpu or args.full) and not bundle.manifest.packed:
        # The profile's shapes will need torch, if it is installed. Its import takes as long as all that comes before.
        ThreadPoolExecutor(1).submit(COLLECTOR_PAUSED(importlib.import_module), "torch")
    verifier = Verifier(bundle, gpu, full=args.full, min_snr=args.min_snr, progress=console.ConsoleProgress())
    chosen = [engine for engine in bundle.manifest.engines if not args.backend or engine.backend in args.backend]
    if absent := set(args.backend or ()) - {engine.backend for engine in chosen}:
        raise InputError(f"{args.bundle} has no {min(absent)} engine. `trtwave inspect` lists those that it has.")
    headroom_db = None
    try:
        bundle.check()
    except EngineError as error:
        verdicts = [(engine, Verdict("failed", str(error).rstrip("."))) for engine in chosen]
    else:
        if args.save_polygraphy:
            polygraphy_files.save(bundle.golden, args.save_polygraphy)
        verdicts, headroom_db = verifier.with_fp16([(engine, verifier.verify(engine)) for engine in chosen])
    statuses = {verdict.status for _, verdict in verdicts}
    passed = "passed" in statuses and "failed" not in statuses
    if args.json:
        entries = [_entry(*pair) for pair in verdicts]
        console.print_json({"bundle": bundle.root, "passed": passed, "headroom_db": headroom_db, "engines": entries})
    else:
        engines.print_verified(verdicts)
        if headroom_db is not None:
            console.say(f"fp16 headroom: {headroom_db:.0f} dB")
    return 0 if passed else 1


def _on_mels(args: argparse.Namespace, bundle: Bundle) -> int:
    """Importing torch takes seconds, in which other threads read the weights, start CUDA and load the engines."""
    bundle.require_weights()  # A packed bundle is told so even where torch is not installed.
    with ExitStack() as stack, ThreadPoolExecutor(2) as threads:
        vocoders = (load(bundle.root, backend, args.device) for backend in dict.fromkeys(args.backend or [None]))
        loading = threads.submit(lambda: [stack.enter_context(vocoder) for vocoder in vocoders])
        reading = threads.submit(model_of, bundle)
        with COLLECTOR_PAUSED:
            from trtwave.cli import verify_mels

        return verify_mels.run(args, bundle, reading.result(), loading.result)


def _entry(engine: Engine, verdict: Verdict) -> dict[str, object]:
    identity = {name: getattr(engine, name) for name in ("backend", "arch", "precision", "folder")}
    worst = {figure: verdict.worst(figure) for figure in ("snr_db", "max_error")}
    return identity | worst | msgspec.structs.asdict(verdict)
