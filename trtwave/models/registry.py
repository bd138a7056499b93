"""The loaders, which read checkpoints, and the formats, which say what a bundle holds."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import Case
from trtwave.bundle.manifest import GOLDEN, WEIGHTS, Fact, Manifest
from trtwave.bundle.store import damaged_manifest, format_of
from trtwave.checkpoints import foreign
from trtwave.checkpoints.config_files import configs_beside, named_config
from trtwave.checkpoints.containers import Contents, read_contents
from trtwave.checkpoints.in_memory import contents_of
from trtwave.checkpoints.weights import Weights, digest
from trtwave.errors import InputError
from trtwave.models.bigvgan.loader import BIGVGAN
from trtwave.models.dac.loader import DAC
from trtwave.models.decoder.library import DecoderLibrary
from trtwave.models.decoder.loader import DECODER
from trtwave.models.decoder.spec import DecoderSpec
from trtwave.models.hifigan.cuda.library import HifiGanLibrary
from trtwave.models.hifigan.loader import HIFIGAN
from trtwave.models.hifigan.spec import HifiGanSpec, holds, implied_config
from trtwave.models.interface import Hints, Loader, Model, Spec
from trtwave.models.native.kernels import Library
from trtwave.models.snac.loader import SNAC
from trtwave.models.waveglow.cuda.library import WaveGlowLibrary
from trtwave.models.waveglow.loader import WAVEGLOW
from trtwave.models.waveglow.spec import WaveGlowSpec
from trtwave.models.waveglow.stored import implied_facts
from trtwave.torchfile.source import about


class Format(NamedTuple):
    """What a bundle of one format holds. `Spec.FORMAT` names it in the manifest."""

    name: str
    spec: type[Spec]
    library: type[Library[Any]]
    """The CUDA kernels of its `cuda` engines."""
    implied_facts: Callable[[Manifest], Sequence[Fact]] = lambda manifest: ()
    """For a rebuild, the facts of a manifest that records none."""
    implied_config: Callable[[Any, Sequence[Fact]], Mapping[str, Any]] | None = None
    """For a rebuild, the training config that a spec and its facts imply, if such a bundle kept no copy of it."""
    holds: Callable[[Weights, Weights], bool] = lambda stored, read: digest("", stored) == digest("", read)
    """Whether the weights of such a bundle are those that a loader now reads from a checkpoint."""


LOADERS = (DECODER, WAVEGLOW, BIGVGAN, HIFIGAN, SNAC, DAC)
"""The first that opens a file, or that recognises its tensors, reads it."""

FORMATS = {
    each.spec.FORMAT: each
    for each in (
        Format("WaveGlow", WaveGlowSpec, WaveGlowLibrary, implied_facts),
        Format("decoder", DecoderSpec, DecoderLibrary),
        # Release 0.1 wrote this one. A HiFi-GAN is now built as a decoder.
        Format("HiFi-GAN", HifiGanSpec, HifiGanLibrary, implied_config=implied_config, holds=holds),
    )
}

_WEIGHTS_IN_FOLDER = "model.safetensors", "pytorch_model.bin", "bigvgan_generator.pt"
_COMPILED = "_orig_mod"


def format_for(spec: Spec) -> Format:
    return FORMATS[spec.FORMAT]


def loader_of(module: object) -> Loader | None:
    """The loader that recognises the tensors of a live module or a state dict."""
    return _recognising(_uncompiled(contents_of(module)))


def why_no_plugin(spec: Spec) -> str | None:
    """Why the TensorRT plugin cannot run a model of these sizes, or None."""
    kind = format_for(spec)
    if not kind.library.HAS_PLUGIN:
        return f"there is no plugin for {kind.name}"
    return kind.library.unsupported(spec)


def load_checkpoint(source: object, **hints: Any) -> Model[Spec]:
    """Reads any model on the CPU: from a file or a folder, of which nothing is run, a live module or a state dict.

    The keywords are those of `Hints`.
    """
    given = Hints(**hints)
    if not isinstance(source, str | PathLike):
        return _read(contents_of(source), given)
    with about(Path(source)):
        path = file_in(Path(source))
        own = (each.open(path) for each in LOADERS if each.open)
        contents = next(filter(None, own), None) or read_contents(path)
        if contents.metadata:
            return _completed_from_bundle(_read(contents, given), path)
        return _read(contents, given, beside=path)


def model_of(bundle: Bundle) -> Model[Spec]:
    """A bundle's model, to run. `load_checkpoint` also gives the facts and further files that a rebuild needs."""
    with about(bundle.weights):
        return _read(read_contents(bundle.weights), Hints())


def file_in(path: Path) -> Path:
    """A folder in the layout of the transformers library stands for its weights."""
    with suppress(OSError):  # Opening the path itself then says what is wrong with it.
        return next((path / name for name in _WEIGHTS_IN_FOLDER if (path / name).is_file()), path)
    return path


def _read(contents: Contents, hints: Hints, beside: Path | None = None) -> Model[Spec]:
    contents = _uncompiled(contents)
    if hints.config is not None:
        contents = contents._replace(configs=(named_config(Path(hints.config)),))
    elif beside:
        contents = contents._replace(configs=configs_beside(beside))
    if (loader := _recognising(contents)) is None:
        raise foreign.refusal(contents)
    try:
        return loader.read(contents, hints)
    except InputError:
        if foreign.other_vocoder(contents):
            raise foreign.refusal(contents) from None
        raise


def _recognising(contents: Contents) -> Loader | None:
    return next((each for each in LOADERS if each.recognises(contents)), None)


def _uncompiled(contents: Contents) -> Contents:
    """`torch.compile` wraps a module, at any depth, as the `_orig_mod` of another. This takes the wrappers out."""
    inner = {name: value for name, value in contents.entries.items() if _COMPILED in name}
    outer = {name: value for name, value in contents.entries.items() if name not in inner}
    unwrapped = {".".join(part for part in name.split(".") if part != _COMPILED): inner[name] for name in inner}
    return contents._replace(entries=outer | unwrapped)


def _completed_from_bundle(model: Model[Spec], path: Path) -> Model[Spec]:
    """The bundle around a saved model says where each of its settings came from, and holds its further files."""
    bundle = Bundle.open(path.parent) if path.name == WEIGHTS and format_of(path.parent) else None
    if bundle is None or WEIGHTS not in bundle.manifest.files:
        return model
    manifest = bundle.manifest
    # A new hint changes the hash, and so does a format that is now read as another.
    if manifest.weight_hash != model.weight_hash and bundle.store.damage({WEIGHTS: manifest.files[WEIGHTS]}):
        return model
    if further := sorted(manifest.further_files()):
        bundle.check()
        model = replace(model, files={name: bundle.store.path(name).read_bytes() for name in further})
    facts = {fact.name: fact for fact in manifest.facts}
    for fact in model.facts:
        if fact.source == "given" or fact.name not in facts or fact.value != facts[fact.name].value:
            facts[fact.name] = fact
    return replace(model, facts=tuple(facts.values()))


def spec_of(bundle: Bundle) -> Spec:
    """The sizes that a bundle's manifest records, once they have been checked."""
    manifest = bundle.manifest
    if manifest.format not in FORMATS:
        raise InputError(
            f"{bundle.root} is a bundle of the format {manifest.format!r}, expected "
            f"{' or '.join(map(repr, FORMATS))}. A later release of trtwave may read it."
        )
    try:
        spec = msgspec.convert(manifest.spec, FORMATS[manifest.format].spec)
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
