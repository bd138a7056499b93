"""`trtwave verify --mel`: the engine against the PyTorch reference on the user's own files, worst first."""

import argparse
import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from trtwave.audio.conventions import MelWarning, warn
from trtwave.audio.wav import write_wav
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import Inputs
from trtwave.cli import console
from trtwave.cli.pipeline import File, Job, pipeline
from trtwave.cli.utterance_files import Utterance, UtteranceReader
from trtwave.core.gpu import find_device
from trtwave.core.progress import Progress
from trtwave.errors import InputError, TrtwaveError, TrtwaveWarning
from trtwave.models.interface import Model, Spec
from trtwave.models.options import read_options
from trtwave.runtime.vocoder import Vocoder
from trtwave.verify.expected import Expected, TorchModels, filled, torch_device
from trtwave.verify.utterances import Figures, compare
from trtwave.verify.verifier import threshold_of

SAVED = 5
"""How many of the worst utterances `--save-audio` writes."""


class Checked(NamedTuple):
    """An engine under verification, and its threshold."""

    vocoder: Vocoder
    min_snr: float

    @property
    def label(self) -> str:
        return f"{self.vocoder.backend} {self.vocoder.precision}"

    @property
    def place(self) -> str:
        return "CPU" if self.vocoder.device is None else f"GPU {self.vocoder.device}"


class Row(NamedTuple):
    """Only figures are kept from each file, so that memory does not grow with their number."""

    file: Path
    utterance: str
    engine: Checked | None
    """None if the file could not be read."""
    figures: Figures

    @property
    def name(self) -> str:
        return f"{self.file}[{self.utterance}]" if self.utterance else str(self.file)


class _Accepted(NamedTuple):
    """An utterance that the model can take."""

    file: File
    name: str
    inputs: Inputs
    frames: int


def run(args: argparse.Namespace, bundle: Bundle, model: Model[Spec], loaded: Callable[[], list[Vocoder]]) -> int:
    """`loaded` waits for the engines."""
    sigma = read_options(1, model.spec.sigma if args.sigma is None else args.sigma, 0, 0.0)[0].sigma
    if args.save_audio:  # Neither a missing rate nor a wrong path may wait for the last file.
        rate = bundle.sample_rate
        args.save_audio.mkdir(parents=True, exist_ok=True)
    device, progress = torch_device(find_device(args.device)), console.ConsoleProgress()
    engines = [Checked(each, threshold_of(bundle, each) if args.min_snr is None else args.min_snr) for each in loaded()]
    models = TorchModels(model, device, sigma, in_terms=all(each.vocoder.precision == "fp16" for each in engines))
    read = UtteranceReader.of(engines[0].vocoder, args, args.mel, {})
    rows = _rows(args.mel, read, models, engines, progress)
    saved = _save(args.save_audio, rate, rows, read, models, progress) if args.save_audio else []
    failed = [row for row in rows if row.figures.failure]
    if args.json:
        described = [{"engine": each.label, "device": each.place, "min_snr": each.min_snr} for each in engines]
        report = {"bundle": bundle.root, "passed": not failed, "sigma": sigma, "engines": described}
        console.print_json(report | {"files": list(map(_entry, rows)), "saved": saved})
    else:
        _print(rows, engines)
        if saved:
            console.say(f"The audio of the worst is in {args.save_audio}.")
    return 1 if any(row.engine for row in failed) else InputError.exit_status if failed else 0


def _rows(
    paths: Sequence[Path], reader: UtteranceReader, models: TorchModels, engines: Sequence[Checked], progress: Progress
) -> list[Row]:
    """The main thread runs PyTorch, while others read the next files, and run and score the engines."""
    rows = []

    def refuse(path: Path, utterance: str, error: InputError) -> None:
        rows.append(Row(path, utterance, None, Figures(failure=str(error).rstrip("."))))

    def read(path: Path, notes: Progress) -> list[Utterance]:
        try:
            return reader(path, notes)
        except InputError as error:
            refuse(path, "", error)
            return []

    def check(path: Path, utterance: Utterance) -> Inputs | None:
        warn(utterance.doubt, TrtwaveWarning)
        try:
            return models.checked(utterance.inputs)
        except InputError as error:
            refuse(path, utterance.name, error)
            return None

    def launch(run: Sequence[_Accepted]) -> list[Job]:
        try:
            wait = models.launch([each.inputs for each in run])
        except InputError as error:
            for each in run:
                refuse(each.file.path, each.name, error)
            return []
        return [Job(each.file, partial(judge, each, wait, index)) for index, each in enumerate(run)]

    def judge(utterance: _Accepted, wait: Callable[[int], Expected], index: int) -> None:
        expected = wait(index)
        for engine in engines:
            figures, _ = compare(engine.vocoder, expected, engine.min_snr)
            rows.append(Row(utterance.file.path, utterance.name, engine, figures))

    with pipeline(f"Verifying {len(paths):,} {'file' if len(paths) == 1 else 'files'}", len(paths), progress) as files:
        warnings.simplefilter("ignore", MelWarning)  # Each mel has been judged whole.
        for group in files.read(paths, read, lambda found: sum(each.frames for each in found) / models.room):
            accepted = (
                _Accepted(file, each.name, inputs, each.frames)
                for file, utterances in group
                for each in utterances
                if (inputs := files.now(file, partial(check, file.path, each)))
            )
            for run in filled(accepted, lambda each: each.frames / models.room):
                jobs = files.now(run[0].file, partial(launch, run)) or []
                files.catch_up(len(jobs))
                files.later(jobs)
    if files.status:
        raise TrtwaveError("The verification is incomplete.")
    order = {path: index for index, path in enumerate(paths)}
    return sorted(rows, key=lambda row: (row.figures.rank, order[row.file], row.utterance))


def _save(
    folder: Path, rate: int, rows: Sequence[Row], read: UtteranceReader, models: TorchModels, progress: Progress
) -> list[Path]:
    """Vocodes the worst again, with the same noise. Audio that holds NaN is never written."""
    from trtwave.verify import picture  # It imports matplotlib, which takes a second.

    worst, written = [(row, row.engine) for row in rows if row.engine][:SAVED], []
    with progress.step("Saving the worst", len(worst)) as advance, warnings.catch_warnings(action="ignore"):
        for rank, (row, engine) in enumerate(worst, 1):
            stem = "-".join(filter(None, [str(rank), row.file.stem[:48], row.utterance[:48]]))
            for utterance in (each for each in read(row.file) if each.name == row.utterance):
                expected = models.launch([models.checked(utterance.inputs)])(0)
                _, audio = compare(engine.vocoder, expected, engine.min_snr)
                reference = expected.case.audio[0] if np.isfinite(expected.case.audio).all() else None
                for kind, sound in (("reference", reference), ("engine", audio)):
                    if sound is not None:
                        written.append(folder / f"{stem}.{kind}.wav")
                        write_wav(written[-1], sound, rate)
                if reference is not None and audio is not None:
                    written.append(folder / f"{stem}.png")
                    title = f"{stem} on {engine.label}: SNR {row.figures.snr_db:.1f} dB"
                    picture.draw(written[-1], title.encode(errors="replace").decode(), engine.vocoder, reference, audio)
            advance(1)
    return written


def _entry(row: Row) -> dict[str, object]:
    identity = {"file": row.file, "utterance": row.utterance or None, "engine": row.engine and row.engine.label}
    return identity | msgspec.structs.asdict(row.figures)


def _print(rows: Sequence[Row], engines: Sequence[Checked]) -> None:
    def cells(row: Row) -> list[object]:
        found = row.figures
        figures = (found.snr_db, 1), (found.worst_frame_db, 1), (found.log_mel_distance, 4), (found.headroom_db, 0)
        numbers = ["-" if math.isnan(value) else f"{value:.{places}f}" for value, places in figures]
        result = "ok" if not found.failure else "FAILED" if row.engine else "NOT READ"
        return [row.name, row.engine.label if row.engine else "-", found.frames or "-", *numbers, result]

    numeric = ["Frames", "SNR (dB)", "Worst frame (dB)", "Log-mel distance", "fp16 headroom (dB)"]
    console.table(["File", "Engine", *numeric, "Result"], map(cells, rows), right=numeric)
    console.say()
    for row in rows:
        if row.figures.failure:
            console.say(f"{row.name}: {row.figures.failure}.")
    for engine in engines:
        own = [row for row in rows if row.engine is engine]
        passed = sum(not row.figures.failure for row in own)
        console.say(f"{engine.label} on {engine.place}: {passed:,} of {len(own):,} passed, at {engine.min_snr:g} dB.")
        rounded = [row.figures.fp16_snr_db for row in own if not math.isnan(row.figures.fp16_snr_db)]
        if rounded and (engine.vocoder.precision, engine.vocoder.device) == ("fp16", None):
            console.say(f"The CPU computes in fp32. In fp16 arithmetic, the worst SNR is {min(rounded):.1f} dB.")
