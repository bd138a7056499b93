"""Checks a manifest of release 0.1, which has no checksums, against the other places that hold the same values."""

from typing import Any

import msgspec
import safetensors

from trtwave.bundle.manifest import WEIGHTS, Manifest
from trtwave.bundle.store import Store


def contradiction(store: Store, manifest: Manifest) -> str | None:
    """The first value that differs from its copy in the facts or in the weights' header."""
    mel, saved = msgspec.to_builtins(manifest.mel) or {}, _saved(store)
    for fact in manifest.facts:
        value = mel.get(fact.name)
        if isinstance(value, int | float) and fact.value != f"{value:.10g}":
            return f"its {fact.name} is {value} in one place and {fact.value} in another"
    copies = [(mel, saved.get("mel") or {}), (manifest.spec, saved.get("spec", {})), (manifest.spec, saved)]
    for own, copy in copies:
        differing = [name for name in sorted(own.keys() & copy.keys()) if own[name] != copy[name]]
        # Damaged weights are reported as that, when they are needed.
        if differing and WEIGHTS in manifest.files and not store.damage({WEIGHTS: manifest.files[WEIGHTS]}):
            return f"its {differing[0]} is {own[differing[0]]}, and that of {WEIGHTS} is {copy[differing[0]]}"
    return None


def _saved(store: Store) -> dict[str, Any]:
    """What `Model.save` recorded beside the tensors. A packed bundle has none."""
    try:
        with safetensors.safe_open(store.path(WEIGHTS), "numpy") as file:
            return msgspec.json.decode((file.metadata() or {})["trtwave"], type=dict[str, Any])
    except (OSError, KeyError, safetensors.SafetensorError, msgspec.DecodeError):
        return {}
