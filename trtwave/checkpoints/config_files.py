"""Finds and parses the JSON and YAML configs that may go with a checkpoint."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml

from trtwave.core import limits
from trtwave.core.text import decode
from trtwave.errors import InputError
from trtwave.torchfile import flatten
from trtwave.torchfile.source import opened

_SUFFIXES = ".json", ".yaml", ".yml"
_USUAL_NAMES = "config", "model_config", "hparams", "hyperparams"
_SIZES = b"upsample_", b"n_flows"
"""A file of another name is parsed only if that begins with `config`, or if it mentions a vocoder's sizes."""
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*"?)|//.*')


class ConfigFile(NamedTuple):
    name: str
    entries: dict[str, Any]
    """By dotted path. A list is one entry."""
    kind: Literal["given", "inside", "namesake", "usual", "other"]
    """The user gave it, the checkpoint holds it, or it lies beside the checkpoint under such a name."""
    fault: str = ""
    """Why it has no entries."""


def named_config(path: Path) -> ConfigFile:
    if (config := _read(path, "given")).fault:
        raise InputError(f"cannot use the config {path}: {config.fault}")
    return config


def configs_beside(checkpoint: Path) -> tuple[ConfigFile, ...]:
    found = []
    with suppress(PermissionError):  # The folder may hide its listing.
        for path in sorted(each for each in checkpoint.parent.iterdir() if each.suffix.lower() in _SUFFIXES):
            if (is_usual := path.stem.lower() in _USUAL_NAMES) or path.stem in (checkpoint.name, checkpoint.stem):
                found.append(_read(path, "usual" if is_usual else "namesake"))
            elif path.name.startswith("config") or (not path.name.startswith(".") and _mentions_sizes(path)):
                found.append(_read(path, "other"))
    return tuple(each for each in found if each.name != checkpoint.name)


def _mentions_sizes(path: Path) -> bool:
    with suppress(InputError), opened(path) as file:
        data = file.read(limits.CONFIG_BYTES).replace(b"\0", b"")  # UTF-16 has a zero beside each letter.
        return any(word in data for word in _SIZES)
    return False


def _read(path: Path, kind: Literal["given", "namesake", "usual", "other"]) -> ConfigFile:
    try:
        with opened(path) as file:
            limits.check("it", path.stat().st_size, limits.CONFIG_BYTES, "bytes", "Give the audio settings alone")
            entries = flatten(parse(file.read(), "it", is_json=path.suffix.lower() == ".json"))
    except InputError as error:
        return ConfigFile(path.name, {}, kind, str(error))
    # Weights & Biases writes each setting as a section, with the setting as its `value`.
    unwrapped = {name.removesuffix(".value"): each for name, each in entries.items() if name.endswith(".value")}
    return ConfigFile(path.name, entries | unwrapped, kind)


def parse(data: bytes, subject: str, is_json: bool = False) -> Any:
    """A config's sections and settings. YAML's values stay strings: no object is made, whatever the tags."""
    text = decode(data)
    try:
        # Mozilla TTS and its descendants write comments in their JSON.
        tree = json.loads(_STRING_OR_COMMENT.sub(r"\1", text)) if is_json else yaml.load(text, yaml.BaseLoader) or {}
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())[:200]
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            reason = f"{', '.join(filter(None, [error.context, error.problem]))}, at line {error.problem_mark.line + 1}"
        raise InputError(f"{subject} is not {'JSON' if is_json else 'YAML'} ({reason}); correct it") from None
    if not isinstance(tree, dict):
        raise InputError(f"{subject} holds no named settings; give the JSON or YAML that the model was trained with")
    return tree
