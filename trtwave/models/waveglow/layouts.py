"""Finds the WaveGlow among a checkpoint's entries, and brings every generation's tensors to one layout."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.checkpoints.weights import Weights, fused, is_bookkeeping, misfit, take
from trtwave.errors import InputError
from trtwave.models.waveglow.shapes import other_architecture

SEPARATE_RES_AND_SKIP = "separate res and skip layers"
"""The trait of the oldest generation, to which `glow_old` belongs."""

_ANCHOR = re.compile(r"(|.*\.)convinv\.\d+\.conv\.weight")
_INVERSE = re.compile(r".*\.(inv_conv\.weight|W_inverse)")
_STOCK_NAME = re.compile(
    r"(upsample|convinv\.\d+\.conv|WN\.\d+\.(start|end|cond_layer|(in|cond|res_skip|res|skip)_layers\.\d+))"
    r"\.(weight|bias|weight_[gv]|parametrizations\.weight\.original[01])"
)


def find_prefixes(entries: Mapping[str, Any]) -> list[str]:
    """What the names of each WaveGlow's tensors begin with, such as `state_dict.module.`."""
    names = [name for name, value in entries.items() if isinstance(value, np.ndarray)]
    return sorted({match[1] for name in names if (match := _ANCHOR.fullmatch(name))})


def canonical_weights(tensors: Mapping[str, NDArray[Any]]) -> tuple[Weights, list[str]]:
    """The tensors as a `Model` holds them, and the traits of the layout that they were in."""
    named = {re.sub(r"^wavenet\.", "WN.", name): each for name, each in tensors.items() if not _INVERSE.fullmatch(name)}
    stock = {name: each for name, each in named.items() if _STOCK_NAME.fullmatch(name)}
    others = {name: each for name, each in named.items() if name not in stock and not is_bookkeeping(name, each)}
    if unknown := [name for name, each in others.items() if not _is_alias(name, each, stock)]:
        raise other_architecture(unknown)
    weights, traits = fused(stock)
    traits += [f"{len(others)} aliased tensors"] if others else []
    traits.append("a cond layer for each layer" if _join_cond_layers(weights) else "one cond layer")
    traits.append(SEPARATE_RES_AND_SKIP if _join_res_and_skip(weights) else "joint res and skip layers")
    return weights, traits


def _is_alias(name: str, tensor: NDArray[Any], stock: Mapping[str, NDArray[Any]]) -> bool:
    """Whether it is a stock tensor under a second name, as `WN_rev` holds `WN`'s flows in reverse for TorchScript."""
    ending = "." + name.rpartition(".")[2]
    return any(
        other.shape == tensor.shape
        and its_name.endswith(ending)
        and np.array_equal(other.flat[:8], tensor.flat[:8])
        and np.array_equal(other, tensor)
        for its_name, other in stock.items()
    )


def _join_cond_layers(weights: Weights) -> bool:
    matches = _matches(weights, r"(WN\.\d+)\.cond_layers\.0\.(weight|bias)")
    for flow, kind in matches:
        layers = 1
        while f"{flow}.cond_layers.{layers}.{kind}" in weights or f"{flow}.in_layers.{layers}.bias" in weights:
            layers += 1
        _join(weights, f"{flow}.cond_layer.{kind}", [f"{flow}.cond_layers.{i}.{kind}" for i in range(layers)])
    return bool(matches)


def _join_res_and_skip(weights: Weights) -> bool:
    matches = _matches(weights, r"(WN\.\d+)\.skip_layers\.(\d{1,4})\.(weight|bias)")
    for flow, i, kind in matches:
        residual, skip = f"{flow}.res_layers.{i}.{kind}", f"{flow}.skip_layers.{i}.{kind}"
        is_last = f"{flow}.in_layers.{int(i) + 1}.bias" not in weights
        if is_last:
            weights.pop(residual, None)  # Some forks keep a last residual, which nothing reads.
        _join(weights, f"{flow}.res_skip_layers.{i}.{kind}", [skip] if is_last else [residual, skip])
    return bool(matches)


def _matches(weights: Weights, pattern: str) -> list[tuple[str, ...]]:
    return [match.groups() for name in weights if (match := re.fullmatch(pattern, name))]


def _join(weights: Weights, joined: str, names: list[str]) -> None:
    parts = {name: take(weights, name) for name in names}
    if joined in weights:
        raise InputError(
            f"it has both {joined} and {names[0]}, expected one; use the checkpoint from before conversion"
        )
    for name, part in parts.items():
        if part.ndim == 0 or part.shape != parts[names[0]].shape:
            raise misfit({names[0]: parts[names[0]], name: part})
    weights[joined] = np.concatenate(list(parts.values()))
