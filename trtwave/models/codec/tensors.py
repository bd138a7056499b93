"""Gives a codec's tensors the names of `Codec`, from Descript's, which SNAC shares, or from those of transformers."""

import re
from collections.abc import Collection, Mapping
from itertools import count, takewhile
from typing import Any

_ANCHOR = re.compile(r"(|.*\.)quantizer\.quantizers\.0\.codebook\.weight")
_SNAKES = "decoder.model.1.block.0.alpha", "decoder.model.2.block.0.alpha", "decoder.model.3.block.0.alpha"
_TRANSFORMERS = "decoder.block.0.snake1.alpha"
_UNIT = "snake1", "conv1", "snake2", "conv2"


def find_prefixes(entries: Mapping[str, Any]) -> list[str]:
    """What the names of each codec's tensors begin with."""
    prefixes = [match[1] for name in entries if (match := _ANCHOR.fullmatch(name))]
    return [prefix for prefix in prefixes if any(prefix + name in entries for name in (*_SNAKES, _TRANSFORMERS))]


def is_needed(name: str) -> bool:
    """Whether decoding reads a tensor."""
    return name.startswith(("decoder.", "quantizer.")) and ".in_proj." not in name


def plain_names(names: Collection[str]) -> dict[str, str]:
    """By a tensor's name in the checkpoint, once weight norm is fused, its name in `Codec`."""
    layers = _transformers_layers(names) if _TRANSFORMERS in names else _descript_layers(names)
    for i in numbers(names, "quantizer.quantizers."):
        layers[f"quantizer.quantizers.{i}.codebook"] = f"codebooks.{i}.table"
        layers[f"quantizer.quantizers.{i}.out_proj"] = f"codebooks.{i}.project"
    parts = (name.rpartition(".") for name in names)
    return {f"{layer}.{leaf}": f"{layers.get(layer, layer)}.{leaf}" for layer, _, leaf in parts}


def _transformers_layers(names: Collection[str]) -> dict[str, str]:
    layers = {"decoder.conv1": "pre", "decoder.snake1": "snake", "decoder.conv2": "post"}
    for i in numbers(names, "decoder.block."):
        layers[f"decoder.block.{i}.snake1"] = f"stages.{i}.snake"
        layers[f"decoder.block.{i}.conv_t1"] = f"stages.{i}.upsample"
        for unit in range(3):
            layers |= {f"decoder.block.{i}.res_unit{unit + 1}.{at}": f"stages.{i}.units.{unit}.{at}" for at in _UNIT}
    return layers


def _descript_layers(names: Collection[str]) -> dict[str, str]:
    """Its layers are numbered in sequence, so the optional ones shift those that follow."""
    stages = [f"decoder.model.{n}" for n in numbers(names, "decoder.model.")]
    stages = [layer for layer in stages if f"{layer}.block.0.alpha" in names]
    first, last = (int(stages[end].rpartition(".")[2]) for end in (0, -1)) if stages else (0, 0)
    outer = {0: "pre", last + 1: "snake", last + 2: "post"} | ({1: "widen"} if first > 1 else {})
    layers = {f"decoder.model.{n}": name for n, name in outer.items()}
    for i, stage in enumerate(stages):
        noisy = f"{stage}.block.2.linear.weight" in names
        parts = {"0": "snake", "1": "upsample", "2.linear": "noise.gain"}
        for unit in range(3):
            parts |= {f"{2 + noisy + unit}.block.{n}": f"units.{unit}.{name}" for n, name in enumerate(_UNIT)}
        layers |= {f"{stage}.block.{theirs}": f"stages.{i}.{ours}" for theirs, ours in parts.items()}
    return layers


def numbers(names: Collection[str], prefix: str) -> list[int]:
    """The parts that are numbered from 0 under a prefix."""
    found = {name.removeprefix(prefix).partition(".")[0] for name in names if name.startswith(prefix)}
    return list(takewhile(lambda number: str(number) in found, count()))
