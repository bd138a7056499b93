"""What a build takes over from the bundle that it writes into.

What the user has said about some tensors stays with them until the user says otherwise. `settings.settled` does that
for the mel settings. This module does it for the hints, which change how a checkpoint is read: their values are in the
manifest's facts, and the bundle holds a copy of each file that was given.
"""

import io
import json
import os
import shlex
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from trtwave.bundle.bundle import Bundle, weights_of
from trtwave.bundle.manifest import GIVEN, Fact
from trtwave.bundle.store import MANIFEST
from trtwave.checkpoints.facts import FLAGS
from trtwave.compiler.request import Request
from trtwave.core.hashes import fingerprint
from trtwave.core.progress import Progress
from trtwave.errors import InputError, TrtwaveError, TrtwaveWarning
from trtwave.models.interface import Model, Spec
from trtwave.models.registry import FORMATS, load_checkpoint, spec_of

Hints = Mapping[str, Any]
"""Fields of `interface.Hints`, without those that were left out."""
Read = Callable[[Hints], Model[Spec]]
"""Reads the source of a build with some hints."""

_HINT_OF_FLAG: dict[str, tuple[str, Callable[[str], object]]] = {
    "--glow-old": ("glow_old", lambda value: value == "glow_old"),
    "--hop": ("hop", int),
    "--dilations": ("dilations", lambda value: [int(each) for each in value.split(",")]),
    "--weights-key": ("weights_key", str),
}


def read_source(source: Path, out: Path | None, hints: Hints) -> Model[Spec]:
    """Reads a checkpoint or a bundle. A bundle's weights record its hints, so they take none from `out`."""
    weights = weights_of(source)
    is_bundle = weights != source
    model = read_for(None if is_bundle else out, lambda hints: load_checkpoint(weights, **hints), hints)
    took_example = not is_bundle and any(fact.flag == "--example" for fact in model.facts)
    if hints.get("example") is not None and not took_example:
        raise InputError(f"An example is for an ONNX file or a module, and {source} is neither. Leave it out.")
    return model


def read_for(out: Path | None, read: Read, hints: Hints) -> Model[Spec]:
    """Reads a source with these hints, and with the earlier ones too if `out` holds the same tensors."""
    given = {name: value for name, value in hints.items() if value is not None}
    if out is None or not (out / MANIFEST).is_file():
        return _with_given_files(read(given), given)
    bundle = _open(out)
    earlier, refusal = _hints_of(bundle, ("given",)), None
    # Only reading the source shows whether its tensors are the bundle's. If the earlier hints are not enough for that,
    # the second try adds the values that the earlier build read from a config, which may have gone since.
    for kept in (earlier, _hints_of(bundle, ("given", "read"))):
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                model = read(kept | given)
        except InputError as error:
            refusal = refusal or error
            continue
        if _same_tensors(model, bundle):
            for each in caught:  # They were held back in case this reading was to be thrown away.
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
            if "config" not in kept | given:
                model = _with_lost_config(model, bundle, has_new_hint=kept | given != kept)
            return _with_given_files(model, given)
        if not bundle.manifest.packed:  # Its weights were compared, and no hint changes those.
            break
    if refusal and not given and (own := _read_with_implied_config(bundle, read)):
        return own
    model = read(given)
    if refusal and model.weight_hash != bundle.manifest.weight_hash and _same_tensors(model, bundle):
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in earlier if name not in given)
        raise InputError(f"{out} keeps the {flags} that it was built with, and then {refusal}. Or name a new folder.")
    return _with_given_files(model, given)


def previous_build(model: Model[Spec], out: Path, request: Request, progress: Progress) -> Bundle | None:
    """The bundle at `out`, if it holds the same tensors. Another voice is replaced only if the user means it to be."""
    if not (out / MANIFEST).exists():
        return None
    bundle = _open(out)
    if _same_tensors(model, bundle):
        return bundle
    if request.demo:
        raise InputError(
            f"{out} holds another voice than the demo's, so it was left alone. Name a checkpoint, another "
            f"folder, or the bundle itself to add engines to it: `trtwave build {shlex.quote(str(out))}`."
        )
    if request.default_folder and bundle.manifest.source_key != source_key(request.source, out, None):
        raise InputError(
            f"{out} holds another voice, which is not known to be from {request.source}, so it was left alone. "
            f"Name another folder with -o, or replace that voice with `-o {shlex.quote(str(out))}`."
        )
    progress.note(f"{out} holds other weights, so all of its engines will be replaced.")
    known = {fact.name for fact in model.facts if fact.source != "assumed"} | request.mel.keys()
    lost = [fact.flag for fact in bundle.manifest.facts if fact.source == "given" and fact.name not in known]
    lost += [f"--{name}" for name in _given_files(bundle.manifest.files) if name not in _given_files(model.files)]
    if lost:
        message = f"{out} was built with {' and '.join(lost)}. The new weights go without, unless you give it again."
        warnings.warn(message, TrtwaveWarning, stacklevel=1)
    return None


def source_key(source: Path | None, out: Path, previous: Bundle | None) -> str | None:
    """Tells one checkpoint's path from another's, without showing it to whoever gets the bundle."""
    if source is None or source.resolve() == out.resolve():
        return previous.manifest.source_key if previous else None
    return fingerprint(os.fsencode(os.path.relpath(source.resolve(), out.resolve())))


def _open(out: Path) -> Bundle:
    """The bundle, with the facts that its format implies if its manifest records none."""
    bundle = Bundle.open(out)
    if bundle.manifest.facts or (kind := FORMATS.get(bundle.manifest.format)) is None:
        return bundle
    facts = tuple(kind.implied_facts(bundle.manifest))
    return replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, facts=facts))


def _hints_of(bundle: Bundle, sources: tuple[str, ...]) -> dict[str, Any]:
    """The hints that repeat the bundle's facts of these sources, and the files that it was given."""
    manifest, hints = bundle.manifest, {}
    for fact in manifest.facts:
        if fact.source in sources and fact.flag in _HINT_OF_FLAG:
            name, parse = _HINT_OF_FLAG[fact.flag]
            hints[name] = parse(fact.value)
    for hint, name in _given_files(manifest.files).items():
        if not bundle.store.damage({name: manifest.files[name]}):
            hints[hint] = bundle.store.path(name)
    return hints


def _read_with_implied_config(bundle: Bundle, read: Read) -> Model[Spec] | None:
    """The bundle's own model, if the source has the same tensors, and lacks only a config that the bundle implies."""
    spec = spec_of(bundle)
    if (implied_config := FORMATS[spec.FORMAT].implied_config) is None:
        return None
    with tempfile.TemporaryDirectory() as folder, suppress(InputError), warnings.catch_warnings(action="ignore"):
        (config := Path(folder, "config.json")).write_text(json.dumps(implied_config(spec, bundle.manifest.facts)))
        hints = _hints_of(bundle, ("given",)) | {"config": config}
        if _same_tensors(read(hints), bundle) and (own := _own_model(bundle)):
            return _with_given_files(own, hints)
    return None


def _given_files(names: Iterable[str]) -> dict[str, str]:
    """Those of these files that are copies of what the user gave, by the hint that gave each."""
    return {Path(name).stem.removeprefix(GIVEN): name for name in names if name.startswith(GIVEN)}


def _with_given_files(model: Model[Spec], given: Hints) -> Model[Spec]:
    """The model with copies of the config and the example, for its bundle to keep."""
    files = dict(model.files)
    if config := given.get("config"):
        files = {name: content for name, content in files.items() if not name.startswith(f"{GIVEN}config")}
        suffix = ".json" if Path(config).suffix.lower() == ".json" else ".yaml"
        files[f"{GIVEN}config{suffix}"] = Path(config).read_bytes()
    if isinstance(example := given.get("example"), Mapping):
        arrays: dict[str, Any] = {name: np.asarray(_detached(array)) for name, array in example.items()}
        np.savez(archive := io.BytesIO(), **arrays)
        files[f"{GIVEN}example.npz"] = archive.getvalue()
    elif example is not None:
        files[f"{GIVEN}example.npz"] = Path(example).read_bytes()
    return replace(model, files=files) if files != model.files else model


def _detached(array: Any) -> Any:
    return array.detach().cpu() if hasattr(array, "detach") else array


def _with_lost_config(model: Model[Spec], bundle: Bundle, has_new_hint: bool) -> Model[Spec]:
    """The model to build, given that the earlier build may have read a config which is no longer beside the source.

    If the model differs for want of that config, the bundle's own takes its place. That cannot be done for a packed
    bundle, or together with a new hint, so those are errors.
    """
    now = {fact.name: fact for fact in model.facts}
    files_read = {_file_of(fact) for fact in model.facts if fact.source == "read"}
    lost = [
        fact
        for fact in bundle.manifest.facts
        if fact.source == "read" and fact.name in now and _file_of(fact) not in files_read
    ]
    if not lost:
        return model
    # The manifest's hash may be of an earlier format, so the bundle's weights are also hashed as they are read today.
    own = model if model.weight_hash == bundle.manifest.weight_hash else _own_model(bundle)
    hash_is_explained = has_new_hint or (own is not None and own.weight_hash == model.weight_hash)
    if hash_is_explained and not any(_contradicts(now[fact.name], fact) for fact in lost):
        return model
    found = f"{bundle.root} was built with settings from {_file_of(lost[0])}, which this build does not read."
    if has_new_hint or (own := _own_model(bundle)) is None:
        raise InputError(f"{found} Give the config with --config, or name a new folder.")
    warnings.warn(f"{found} It keeps them. To change them, give --config.", TrtwaveWarning, stacklevel=1)
    return own


def _file_of(fact: Fact) -> str:
    return fact.origin.partition(":")[0]


def _contradicts(new: Fact, old: Fact) -> bool:
    """A mel setting that is now assumed contradicts nothing, since `settled` puts the earlier one in its place."""
    return new.value != old.value and (new.source == "read" or (new.source == "assumed" and new.name not in FLAGS))


def _same_tensors(model: Model[Spec], bundle: Bundle) -> bool:
    """Hints such as the hop are part of `weight_hash`, so where that differs the tensors themselves are compared."""
    if model.weight_hash == bundle.manifest.weight_hash:
        return True
    own, kind = _own_model(bundle), FORMATS.get(bundle.manifest.format)
    return own is not None and kind is not None and kind.holds(own.weights, model.weights)


def _own_model(bundle: Bundle) -> Model[Spec] | None:
    """The model in the bundle's own weights. None if the bundle is packed, or its weights are damaged."""
    try:
        with warnings.catch_warnings(action="ignore", category=TrtwaveWarning):
            return load_checkpoint(bundle.weights)
    except TrtwaveError:
        return None
