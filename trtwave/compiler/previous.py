"""What a build takes over from the bundle that it writes into.

A fact that the user gave stays with the same tensors until another is given. Mel settings are kept by `settled`. The
hints, which change how a checkpoint is read, are kept here: the manifest's facts record their values, and the bundle
holds a copy of a file that was given.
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

import numpy as np

from trtwave.audio.settings import MelSettings
from trtwave.bundle.bundle import Bundle, weights_of
from trtwave.bundle.manifest import GIVEN, Fact, Manifest
from trtwave.bundle.store import MANIFEST
from trtwave.checkpoints.facts import FLAGS
from trtwave.checkpoints.weights import digest
from trtwave.compiler.request import Request
from trtwave.core.hashes import fingerprint
from trtwave.core.progress import Progress
from trtwave.errors import InputError, TrtwaveError, TrtwaveWarning
from trtwave.models.hifigan.spec import HifiGanSpec
from trtwave.models.interface import Model, Spec
from trtwave.models.registry import load_checkpoint, spec_of

Hints = Mapping[str, Any]
"""Fields of `interface.Hints`, without those that were left out."""

_HINT_OF_FLAG: dict[str, tuple[str, Callable[[str], object]]] = {
    "--glow-old": ("glow_old", lambda value: value == "glow_old"),
    "--hop": ("hop", int),
    "--dilations": ("dilations", lambda value: [int(each) for each in value.split(",")]),
    "--weights-key": ("weights_key", str),
}


def read_source(source: Path, out: Path | None, hints: Hints) -> Model[Spec]:
    """A checkpoint, or a bundle, whose weights record all the hints that it was built with."""
    weights = weights_of(source)
    model = read_for(out if weights == source else None, lambda hints: load_checkpoint(weights, **hints), hints)
    took_example = weights == source and any(fact.flag == "--example" for fact in model.facts)
    if hints.get("example") is not None and not took_example:
        raise InputError(f"An example is for an ONNX file or a module, and {source} is neither. Leave it out.")
    return model


def read_for(out: Path | None, read: Callable[[Hints], Model[Spec]], hints: Hints) -> Model[Spec]:
    """Reads a checkpoint with these hints, and with the earlier ones too if `out` holds the same tensors."""
    given = {name: value for name, value in hints.items() if value is not None}
    if out is None or not (out / MANIFEST).is_file():
        return _with_given_files(read(given), given)
    bundle = Bundle.open(out)
    earlier, refusal = _hints_of(bundle, ("given",)), None
    # What was once read from a config stands in for that config, where the bundle's own weights cannot.
    for kept in (earlier, _hints_of(bundle, ("given", "read"))):
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                model = read(kept | given)
        except InputError as error:
            refusal = refusal or error
            continue
        if _same_tensors(model, bundle):
            for each in caught:
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
            if "config" not in kept | given:
                model = _unless_less_is_known(model, bundle, changed=kept | given != kept)
            return _with_given_files(model, given)
        if not bundle.manifest.packed:
            break
    if refusal and not given and (own := _stored_hifigan(bundle, read)):
        return own
    model = read(given)
    if refusal and model.weight_hash != bundle.manifest.weight_hash and _same_tensors(model, bundle):
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in earlier if name not in given)
        raise InputError(f"{out} keeps the {flags} that it was built with, and then {refusal}. Or name a new folder.")
    return _with_given_files(model, given)


def previous_build(model: Model[Spec], out: Path, request: Request, progress: Progress) -> Bundle | None:
    """The bundle at `out`, if it holds the same tensors. It refuses to replace a voice that the user may not mean."""
    if not (out / MANIFEST).exists():
        return None
    bundle = Bundle.open(out)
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
    if lost := lost + [f"--{name}" for name in _given(bundle.manifest.files) if name not in _given(model.files)]:
        message = f"{out} was built with {' and '.join(lost)}. The new weights go without, unless you give it again."
        warnings.warn(message, TrtwaveWarning, stacklevel=1)
    return None


def source_key(source: Path | None, out: Path, previous: Bundle | None) -> str | None:
    """Tells one checkpoint's path from another's, without showing it to whoever gets the bundle."""
    if source is None or source.resolve() == out.resolve():
        return previous.manifest.source_key if previous else None
    return fingerprint(os.fsencode(os.path.relpath(source.resolve(), out.resolve())))


def _hints_of(bundle: Bundle, sources: tuple[str, ...]) -> dict[str, Any]:
    manifest, hints = bundle.manifest, {}
    for fact in manifest.facts or _facts_in_the_spec(manifest):
        if fact.source in sources and fact.flag in _HINT_OF_FLAG:
            name, parse = _HINT_OF_FLAG[fact.flag]
            hints[name] = parse(fact.value)
    for hint, name in _given(manifest.files).items():
        if not bundle.store.damage({name: manifest.files[name]}):
            hints[hint] = bundle.store.path(name)
    return hints


def _stored_hifigan(bundle: Bundle, read: Callable[[Hints], Model[Spec]]) -> Model[Spec] | None:
    """The model of a HiFi-GAN bundle of release 0.1, if the checkpoint is the same one without its config."""
    if not isinstance(spec := spec_of(bundle), HifiGanSpec):
        return None
    sizes = {
        "upsample_rates": [stage.stride for stage in spec.stages],
        "resblock_dilation_sizes": [block.dilations for block in spec.blocks],
        "normalize_before": any((fact.name, fact.value) == ("normalisation", "on") for fact in bundle.manifest.facts),
    }
    with tempfile.TemporaryDirectory() as folder, suppress(InputError), warnings.catch_warnings(action="ignore"):
        (config := Path(folder, "config.json")).write_text(json.dumps(sizes))
        hints = _hints_of(bundle, ("given",)) | {"config": config}
        if _same_tensors(read(hints), bundle) and (own := _own_model(bundle)):
            return _with_given_files(own, hints)
    return None


def _given(names: Iterable[str]) -> dict[str, str]:
    """Those of the files that were given to a build, by the hint that gave each."""
    return {Path(name).stem.removeprefix(GIVEN): name for name in names if name.startswith(GIVEN)}


def _facts_in_the_spec(manifest: Manifest) -> list[Fact]:
    """The first release recorded no facts. A WaveGlow's sizes that are not the stock ones were meant."""
    swapped, hop = any(flow["swapped"] for flow in manifest.spec.get("flows", ())), manifest.spec.get("hop")
    facts = [Fact("coupling", "glow_old", "given", flag="--glow-old")] if swapped else []
    if "flows" in manifest.spec and hop != MelSettings.hop:
        facts.append(Fact("hop", str(hop), "given", flag="--hop"))
    return facts


def _with_given_files(model: Model[Spec], given: Hints) -> Model[Spec]:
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


def _unless_less_is_known(model: Model[Spec], bundle: Bundle, changed: bool) -> Model[Spec]:
    """The bundle's own model, if its build read something that this one cannot, such as a config that has gone.

    `changed` says that the user gave a new hint, which explains another `weight_hash`.
    """
    now = {fact.name: fact for fact in model.facts}
    files_read = {_file_of(fact) for fact in model.facts if fact.source == "read"}
    unread = [fact for fact in bundle.manifest.facts if fact.source == "read" and _file_of(fact) not in files_read]
    unread = [fact for fact in unread if fact.name in now]
    if not unread:
        return model
    own = _own_model(bundle) if model.weight_hash != bundle.manifest.weight_hash else model
    contradicted = any(_contradicts(now[fact.name], fact) for fact in unread)
    if not contradicted and (changed or model.weight_hash == (own or bundle.manifest).weight_hash):
        return model
    found = f"{bundle.root} was built with settings from {_file_of(unread[0])}, which this build does not read."
    if changed or (own := _own_model(bundle)) is None:
        raise InputError(f"{found} Give the config with --config, or name a new folder.")
    warnings.warn(f"{found} It keeps them. To change them, give --config.", TrtwaveWarning, stacklevel=1)
    return own


def _file_of(fact: Fact) -> str:
    return fact.origin.partition(":")[0]


def _contradicts(new: Fact, old: Fact) -> bool:
    """`settled` never lets an assumed mel setting replace one that was read."""
    return new.value != old.value and (new.source == "read" or (new.source == "assumed" and new.name not in FLAGS))


def _same_tensors(model: Model[Spec], bundle: Bundle) -> bool:
    """Hints such as the hop are part of `weight_hash`, so where that differs the tensors themselves are compared."""
    if model.weight_hash == bundle.manifest.weight_hash:
        return True
    if (own := _own_model(bundle)) is None:
        return False
    if bundle.manifest.format == model.spec.FORMAT:
        return digest("", own.weights) == digest("", model.weights)
    # Release 0.1 held less of a Piper voice, under other names, and with zeros for a bias that it lacked.
    earlier, now = ({digest("", {"": w}) for w in each.weights.values() if w.any()} for each in (own, model))
    return earlier <= now


def _own_model(bundle: Bundle) -> Model[Spec] | None:
    """None if the bundle is packed, or its weights are damaged."""
    try:
        with warnings.catch_warnings(action="ignore", category=TrtwaveWarning):
            return load_checkpoint(bundle.weights)
    except TrtwaveError:
        return None
