"""The three origins of a `cuda` engine's tactics: a search, a record to replay, or nothing but the defaults."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import msgspec

from trtwave import __version__
from trtwave.backends.cuda.run import CHOICES, Choice
from trtwave.backends.cuda.search import RUNNER, buckets, search, time_layers
from trtwave.bundle.cases import Case
from trtwave.bundle.manifest import Traits
from trtwave.bundle.shapes import Profile
from trtwave.core.arch import arch_name
from trtwave.core.gpu import Gpu
from trtwave.core.progress import Progress
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.models.interface import Spec
from trtwave.models.native.kernels import Library, Packed
from trtwave.tuning.record import FILE_NAME, Record, read_record, write_record
from trtwave.tuning.search import remembered

SOURCE_KEY = "kernel_source"
"""The entry of an engine's `details` that holds a hash of its kernels' source, flags and compiler."""

_ONE_FAMILY = "Every shape's tactic is of one family, so that audio never depends on the size of the call."
_LAYER_BY_LAYER = "Layers were timed in a launch each, so their times add up to more than a call's."
_MIXED_FAMILIES = (
    "The record chooses tactics of more than one family, which round differently, so an utterance will not have the "
    "same bits alone and in a batch. `trtwave tune` chooses from one family."
)


def untuned(arch: int) -> Record:
    note = "Nothing was timed: tactics go by the input's size until `trtwave tune` is run on the GPU."
    return Record(RUNNER, __version__, arch=arch_name(arch), notes=[note])


def tuned(
    library: Library[Spec],
    source: str,
    weights: Packed,
    golden: Case,
    profile: Profile,
    gpu: Gpu,
    fresh: bool,
    progress: Progress,
) -> Record:
    """Searches. Unless `fresh`, it reuses the timings of this GPU model, model shape and kernel source."""

    def run(earlier: Record | None) -> Record:
        known = earlier.operations if earlier else []
        operations = search(library, weights, golden, buckets(profile), gpu, known, progress)
        record = Record(RUNNER, __version__, gpu.name, arch_name(gpu.arch), operations=operations, notes=[_ONE_FAMILY])
        for each in operations:
            if not record.layers and each.choice and (each.batch, each.frames) == profile.opt:
                record.layers = time_layers(library, weights, golden, profile.opt, each.name, each.choice, gpu)
        if record.layers:
            record.notes.append(_LAYER_BY_LAYER)
        return record

    return remembered([gpu.name, gpu.driver, *library.timing_key, source], run, fresh=fresh)


def replayed(path: Path, arch: int, variants: Sequence[str]) -> Record:
    record = read_record(path)
    if record.library != RUNNER or not all(each.name in variants for each in record.operations):
        raise InputError(f"{path} is not a cuda engine's record. Pass the {FILE_NAME} from such an engine's folder.")
    if record.arch != arch_name(arch):
        raise InputError(f"{path} was made for {record.arch}, and this engine is for {arch_name(arch)}. Match them.")
    return record


def install(record: Record, library: Library[Spec], folder: Path, profile: Profile, traits: Traits) -> Traits:
    """Writes the record and its choices into an engine's folder, and adds what it found to the traits."""
    write_record(record, folder / FILE_NAME)
    (folder / CHOICES).write_bytes(msgspec.json.encode(_choices(record, library)))
    optimal = (each.choice for each in record.operations if (each.batch, each.frames) == profile.opt)
    candidates = (candidate for operation in record.operations for candidate in operation.candidates)
    return msgspec.structs.replace(
        traits,
        tactics_timed=sum(candidate.time_ms is not None for candidate in candidates),
        tuned_on=record.gpu,
        details=traits.details | {name: "\n".join(lines) for name, lines in library.outline().items()},
        time_ms=next((choice.time_ms for choice in optimal if choice), None),
    )


def _choices(record: Record, library: Library[Spec]) -> list[Choice]:
    tactics = {str(tactic.id): tactic for tactic in library.tactics()}
    choices, families = [], {name: set[tuple[str, bool]]() for name in library.VARIANTS}
    for operation in record.operations:
        if choice := operation.choice:
            if choice.tactic not in tactics or not operation.batch or not operation.frames:
                raise InputError(
                    f"The record chooses tactic {choice.tactic} for {operation.batch}x{operation.frames}. "
                    f"Expected a shape, and one of the tactics {', '.join(tactics)}."
                )
            rows = operation.batch * (operation.frames + library.gap) - library.gap
            choices.append(Choice(operation.name == library.VARIANTS[0], rows, tactics[choice.tactic].id))
            families[operation.name].add(tactics[choice.tactic].family)
    if any(len(each) > 1 for each in families.values()):
        warnings.warn(_MIXED_FAMILIES, TrtwaveWarning, stacklevel=2)
    return choices
