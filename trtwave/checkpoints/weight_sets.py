"""Chooses among the sets of weights in one checkpoint, such as a model and its moving average."""

import re
from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from trtwave.bundle.manifest import Fact
from trtwave.checkpoints.facts import warn
from trtwave.errors import InputError

FLAG = "--weights-key"
TOP = "."
"""The key that stands for the top level of the checkpoint."""

_USUAL = re.compile(r"(model|state_dict|model_state_dict|generator)\.|$")
_AVERAGED = re.compile(r"(^|[._])(ema|swa|avg|averaged?|shadow)[._]", re.IGNORECASE)


def choose(
    prefixes: Collection[str], key: str | None, entries: Mapping[str, Any] | None = None
) -> tuple[str, tuple[Fact, ...]]:
    """One of the prefixes under which a model was found, such as `model.`, and a fact if there was a choice.

    With `entries`, sets that hold the same values count as one.
    """
    found = sorted(prefixes, key=lambda prefix: (len(prefix), prefix))
    if key is not None:
        prefix = _keyed(found, key)
        return prefix, (_fact(prefix, found, "given"),)
    if len(found) == 1 or (entries and _all_equal([tensors_under(entries, each, found) for each in found])):
        return found[0], ()
    trained = [prefix for prefix in found if not _AVERAGED.search(prefix)] or found
    usual = [prefix for prefix in trained if _USUAL.match(prefix)] or trained
    if len(usual) > 1:
        raise InputError(f"it holds sets of weights under {_listed(found)}; choose one with {FLAG}")
    warn(f"The checkpoint holds sets of weights under {_listed(found)}. Taking {_key(usual[0])!r}; {FLAG} chooses.")
    return usual[0], (_fact(usual[0], found, "assumed"),)


def tensors_under(entries: Mapping[str, Any], prefix: str, others: Collection[str] = ()) -> dict[str, NDArray[Any]]:
    """The tensors of one set, by their names within it. Another set that is nested in it is left out."""
    nested = tuple(other for other in others if len(other) > len(prefix))
    return {
        name.removeprefix(prefix): value
        for name, value in entries.items()
        if isinstance(value, np.ndarray) and name.startswith(prefix) and not name.startswith(nested)
    }


def _keyed(prefixes: list[str], key: str) -> str:
    """The key may be the whole prefix, its start, or any run of its parts."""
    wanted = f".{key.replace('_orig_mod', '').strip('.')}.".replace("..", ".")
    for matches in (str.__eq__, str.startswith, str.__contains__):
        if matched := [prefix for prefix in prefixes if matches(f".{prefix}", wanted)]:
            if len(matched) > 1:
                raise InputError(f"{FLAG} {key} fits the weights under {_listed(matched)}; give one of these whole")
            return matched[0]
    raise InputError(f"it has no weights under {key!r}, only under {_listed(prefixes)}; correct {FLAG}")


def _all_equal(sets: list[dict[str, NDArray[Any]]]) -> bool:
    first, *others = sets
    return all(
        other.keys() == first.keys() and all(np.array_equal(other[name], first[name]) for name in first)
        for other in others
    )


def _fact(prefix: str, prefixes: list[str], source: Literal["given", "assumed"]) -> Fact:
    return Fact("weights", _key(prefix), source, f"among {_listed(prefixes)}" if prefixes[1:] else "", FLAG)


def _key(prefix: str) -> str:
    return prefix.removesuffix(".") or TOP


def _listed(prefixes: list[str]) -> str:
    *first, last = (repr(_key(prefix)) for prefix in prefixes[:10])
    return f"{', '.join(first)} and {last}" if first else last
