"""Names everything in a loaded file, so that a reader need not know how it was nested."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from trtwave.errors import InputError
from trtwave.torchfile.unpickle import MAX_NAME, Inert

MAX_ENTRIES = 200_000
"""A whole pickled WaveGlow has about 4,000."""
_MAX_LIST = 16


def flatten(root: object) -> dict[str, Any]:
    """Every value by its dotted path, such as `model.WN.0.start.bias` or `config.n_flows`. The root's path is empty.

    A module appears under its own path, with its public attributes, and with the tensors of its `state_dict` but no
    others. Private attributes, entries whose key is no string, and references back to a parent are left out.
    """
    found: dict[str, Any] = {}
    pending: list[tuple[str, object, tuple[int, ...]]] = [("", root, ())]
    visited = 0
    while pending:
        path, value, parents = pending.pop()
        found[path] = value
        for key, child in _children(value):
            visited += 1
            if visited > MAX_ENTRIES:
                raise InputError(f"it has over {MAX_ENTRIES:,} entries, past the limit; save the weights alone")
            if isinstance(key, str) and len(path) + len(key) < MAX_NAME and id(child) not in (*parents, id(value)):
                pending.append((f"{path}.{key}" if path else key, _unboxed(child), (*parents, id(value))))
    return found


def _children(value: object) -> Iterator[tuple[object, object]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, Inert):
        is_module = "_parameters" in value.attributes
        for key, child in value.attributes.items():
            # `_content` is where OmegaConf keeps a config's entries.
            if key in ("_parameters", "_buffers", "_modules", "_content") and isinstance(child, dict):
                yield from child.items()
            else:
                hidden = str(key).startswith("_") or (is_module and isinstance(child, np.ndarray))
                yield None if hidden else key, child


def _unboxed(value: object, depth: int = 0) -> object:
    """OmegaConf wraps each plain value and each list in a node. A config's lists are nested two deep at most."""
    if not (isinstance(value, Inert) and value.name.startswith("omegaconf.")):
        return value
    content = value.attributes.get("_content")
    if isinstance(content, list) and depth < 2 and len(content) <= _MAX_LIST:
        return [_unboxed(each, depth + 1) for each in content]
    return value.attributes.get("_val", value)
