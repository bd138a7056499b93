"""The models that trtwave compiles, and the two ways to reach one: from a checkpoint, and from a bundle."""

from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import Case
from trtwave.bundle.manifest import GOLDEN
from trtwave.bundle.store import damaged_manifest, format_of
from trtwave.checkpoints import foreign
from trtwave.checkpoints.config_files import configs_beside, named_config
from trtwave.checkpoints.containers import Contents, read_contents
from trtwave.checkpoints.in_memory import contents_of
from trtwave.errors import InputError
from trtwave.models.hifigan.architecture import HIFIGAN
from trtwave.models.interface import Architecture, Hints, Model, Spec
from trtwave.models.waveglow.architecture import WAVEGLOW
from trtwave.torchfile.source import about

ARCHITECTURES = {each.spec.FORMAT: each for each in (WAVEGLOW, HIFIGAN)}

_WEIGHTS_IN_FOLDER = "model.safetensors", "pytorch_model.bin"
_COMPILED = "_orig_mod"


def architecture_of(spec: Spec) -> Architecture:
    return ARCHITECTURES[spec.FORMAT]


def why_no_plugin(spec: Spec) -> str | None:
    """Why the TensorRT plugin cannot run a model of these sizes, or None."""
    architecture = architecture_of(spec)
    if not architecture.library.HAS_PLUGIN:
        return f"there is no plugin for {architecture.name}"
    return architecture.library.unsupported(spec)


def load_checkpoint(source: object, **hints: Any) -> Model[Spec]:
    """Reads any model on the CPU: from a file or a folder, of which nothing is run, a live module or a state dict.

    The keywords are those of `Hints`.
    """
    given = Hints(**hints)
    if not isinstance(source, str | PathLike):
        return _read(contents_of(source), given)
    with about(Path(source)):
        path = file_in(Path(source))
        own = (each.open(path) for each in ARCHITECTURES.values() if each.open)
        contents = next(filter(None, own), None) or read_contents(path)
        if contents.metadata:
            return _completed_from_bundle(_read(contents, given), path.parent)
        return _read(contents, given, beside=path)


def file_in(path: Path) -> Path:
    """A folder in the layout of the transformers library stands for its weights."""
    with suppress(OSError):  # Opening the path itself then says what is wrong with it.
        return next((path / name for name in _WEIGHTS_IN_FOLDER if (path / name).is_file()), path)
    return path


def _read(contents: Contents, hints: Hints, beside: Path | None = None) -> Model[Spec]:
    contents = contents._replace(entries=_uncompiled(contents.entries))
    architecture = next((each for each in ARCHITECTURES.values() if each.recognises(contents)), None)
    if architecture is None:
        raise _foreign(contents)
    if hints.config is not None:
        contents = contents._replace(configs=(named_config(Path(hints.config)),))
    elif beside:
        contents = contents._replace(configs=configs_beside(beside))
    try:
        return architecture.read(contents, hints)
    except InputError:
        if foreign.other_vocoder(contents):
            raise _foreign(contents) from None
        raise


def _uncompiled(entries: dict[str, Any]) -> dict[str, Any]:
    """`torch.compile` wraps a module, at any depth, as the `_orig_mod` of another. This takes the wrappers out."""
    inner = {name: value for name, value in entries.items() if _COMPILED in name}
    outer = {name: value for name, value in entries.items() if name not in inner}
    return outer | {".".join(part for part in name.split(".") if part != _COMPILED): inner[name] for name in inner}


def _foreign(contents: Contents) -> InputError:
    expected = " or a ".join(each.name for each in ARCHITECTURES.values())
    remedy = "run it with its own code" if foreign.other_vocoder(contents) else "give the vocoder's checkpoint"
    return InputError(f"this is {foreign.describe(contents)}, expected a {expected}; {remedy}")


def _completed_from_bundle(model: Model[Spec], folder: Path) -> Model[Spec]:
    """The bundle around a saved model says which of its settings were only assumed, and holds its further files."""
    bundle = Bundle.open(folder) if format_of(folder) else None
    if bundle is None or bundle.manifest.weight_hash != model.weight_hash:
        return model
    if further := sorted(bundle.manifest.further_files()):
        bundle.check()
        model = replace(model, files={name: bundle.store.path(name).read_bytes() for name in further})
    return (
        replace(model, facts=bundle.manifest.facts)
        if bundle.manifest.facts and bundle.manifest.mel == model.mel
        else model
    )


def spec_of(bundle: Bundle) -> Spec:
    """The sizes that a bundle's manifest records, once they have been checked."""
    manifest = bundle.manifest
    if manifest.format not in ARCHITECTURES:
        raise InputError(
            f"{bundle.root} is a bundle of the format {manifest.format!r}, expected "
            f"{' or '.join(map(repr, ARCHITECTURES))}. A later release of trtwave may read it."
        )
    try:
        spec = msgspec.convert(manifest.spec, ARCHITECTURES[manifest.format].spec)
    except msgspec.ValidationError as error:
        raise damaged_manifest(bundle.root, error) from error
    if manifest.mel and (manifest.mel.bands, manifest.mel.hop) != (spec.bands, spec.hop):
        raise damaged_manifest(bundle.root, "expected mel settings of the model's bands and hop")
    return spec


def golden_of(bundle: Bundle) -> list[Case]:
    """A bundle's golden cases, once they have been checked against its sizes."""
    spec = spec_of(bundle)
    for case in bundle.golden:
        expected = {each.name: (case.shape.batch, *each.shape(case.shape.frames)) for each in spec.inputs}
        if case.hop != spec.hop or {name: array.shape for name, array in case.inputs.items()} != expected:
            raise bundle.damaged(f"{GOLDEN} does not fit the manifest's sizes")
    return bundle.golden
