"""Finds and parses the JSON or YAML config that goes with a checkpoint."""

import json
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from trtwave.core import limits
from trtwave.core.text import decode
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.torchfile import flatten
from trtwave.torchfile.source import opened

_SUFFIXES = ".json", ".yaml", ".yml"
_USUAL_NAMES = "config", "model_config", "hparams"
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*"?)|//.*')


class ConfigFile(NamedTuple):
    name: str
    entries: dict[str, Any]
    """By dotted path. A list is one entry."""
    named: bool = False
    """The user named it. One that was only found may belong to another model."""


def named_config(path: Path) -> ConfigFile:
    try:
        return ConfigFile(path.name, _read(path), named=True)
    except InputError as error:
        raise InputError(f"cannot use the config {path}: {error}") from error


def configs_beside(checkpoint: Path) -> tuple[ConfigFile, ...]:
    """Those named for the checkpoint, and then those of the usual names. One that cannot be read is a warning."""
    names = dict.fromkeys(stem + end for stem in (checkpoint.name, checkpoint.stem, *_USUAL_NAMES) for end in _SUFFIXES)
    beside = set(_listing(checkpoint.parent)) - {checkpoint.name}
    found = []
    for name in filter(beside.__contains__, names):
        try:
            found.append(ConfigFile(name, _read(checkpoint.with_name(name))))
        except InputError as error:
            warnings.warn(f"Ignoring {checkpoint.with_name(name)}: {error}.", TrtwaveWarning, stacklevel=2)
    return tuple(found)


def _listing(folder: Path) -> list[str]:
    try:
        return [path.name for path in folder.iterdir()]
    except PermissionError:
        return []


def _read(path: Path) -> dict[str, Any]:
    with opened(path) as file:
        limits.check("it", path.stat().st_size, limits.CONFIG_BYTES, "bytes", "Give the audio settings alone")
        data = file.read()
    entries = flatten(parse(data, "it", is_json=path.suffix.lower() == ".json"))
    # Weights & Biases writes each setting as a section, with the setting as its `value`.
    return entries | {name.removesuffix(".value"): each for name, each in entries.items() if name.endswith(".value")}


def parse(data: bytes, subject: str, is_json: bool = False) -> Any:
    """A config's sections and settings. YAML's values stay strings: no object is made, whatever the tags."""
    text = decode(data)
    try:
        # Mozilla TTS and its descendants write comments in their JSON.
        tree = json.loads(_STRING_OR_COMMENT.sub(r"\1", text)) if is_json else yaml.load(text, yaml.BaseLoader) or {}
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{subject} is not {'JSON' if is_json else 'YAML'} ({reason}); correct it") from None
    if not isinstance(tree, dict):
        raise InputError(f"{subject} holds no named settings; give the JSON or YAML that the model was trained with")
    return tree
