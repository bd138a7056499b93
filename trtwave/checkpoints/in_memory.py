"""Gives a live module or a state dict the entries that it would have in a checkpoint. It imports no torch."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import numpy as np

from trtwave.checkpoints.containers import IN_MEMORY, Contents, without_statistics
from trtwave.errors import InputError
from trtwave.torchfile import Inert
from trtwave.torchfile.arrays import PickledArray

_MAX_DEPTH = 32
_PLAIN = bool, int, float, str, tuple, list, type(None)


def is_module(value: object) -> bool:
    """Only the type is asked, since a config's `__getattr__` may answer to any name, or raise `KeyError`."""
    return hasattr(type(value), "named_modules")


def contents_of(source: object) -> Contents:
    """The source is left as it was, and no model that is read from the result shares its memory."""
    if not is_module(source) and not isinstance(source, Mapping):
        raise InputError(
            f"The model is of type {type(source).__name__}, expected a path, a torch module or a state dict."
        )
    entries: dict[str, Any] = {}
    _add(entries, "", source, ())
    return Contents(IN_MEMORY, without_statistics(entries))


def _add(entries: dict[str, Any], path: str, value: Any, parents: tuple[int, ...]) -> None:
    if id(value) in parents or len(parents) > _MAX_DEPTH:
        return
    if is_module(value):
        _add_module(entries, path, value, (*parents, id(value)))
    elif isinstance(value, Mapping | Namespace):
        for key, child in _items(value):
            _add(entries, _joined(path, key), child, (*parents, id(value)))
    elif hasattr(type(value), "detach"):
        entries[path] = _array(path, value)
    elif isinstance(value, np.ndarray):
        entries[path] = _read_only(value.view(PickledArray))
    elif isinstance(value, np.generic):
        entries[path] = value.item()
    elif isinstance(value, _PLAIN):
        entries[path] = value
    elif type(value).__module__ == "omegaconf.listconfig":
        entries[path] = [list(each) if type(each) is type(value) else each for each in value]


def _add_module(entries: dict[str, Any], path: str, root: Any, parents: tuple[int, ...]) -> None:
    for name, module in root.named_modules(remove_duplicate=False):
        place = _joined(path, name)
        entries[place] = Inert(f"{type(module).__module__}.{type(module).__name__}")
        for key, value in vars(module).items():
            if key == "config" and not name and hasattr(type(value), "to_dict"):  # The transformers library's.
                value = value.to_dict()
            # `_cfg` is where NeMo keeps a model's config.
            if (key == "_cfg" or not key.startswith("_")) and isinstance(value, (*_PLAIN, Mapping, Namespace)):
                settings: dict[str, Any] = {}
                _add(settings, _joined(place, key.lstrip("_")), value, parents)
                entries |= {at: each for at, each in settings.items() if not isinstance(each, np.ndarray)}
    _add(entries, path, root.state_dict(), parents)


def _items(value: Any) -> list[tuple[str, Any]]:
    if type(value).__module__.startswith("omegaconf."):  # Unresolved, since a `???` would raise.
        value = dict(value.items_ex(resolve=False))
    items = vars(value).items() if isinstance(value, Namespace) else value.items()
    return [(key, child) for key, child in items if isinstance(key, str)]


def _array(name: str, tensor: Any) -> np.ndarray[Any, Any]:
    if tensor.is_meta:
        raise InputError(f"tensor {name} is on the meta device, and has no values; load the weights first")
    tensor = tensor.detach().cpu()
    return _read_only((tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy())


def _read_only(view: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A reader copies what is read-only, so later training cannot change the model."""
    view.flags.writeable = False
    return view


def _joined(path: str, key: str) -> str:
    return f"{path}.{key}" if path and key else path or key
