"""Gives the tensors of NVIDIA's generator the names of `BigVgan`."""

import re
from collections.abc import Collection, Mapping
from typing import Any

_ANCHOR = re.compile(r"(|.*\.)activation_post\.act\.alpha")
_SNAKE = {"act.alpha": "alpha", "act.beta": "beta", "upsample.filter": "up", "downsample.lowpass.filter": "down"}
_IN_BLOCK = re.compile(r"resblocks\.(\d+)\.(convs[12]?|activations)\.(\d+)\.(.+)")


def find_prefixes(entries: Mapping[str, Any]) -> list[str]:
    """What the names of each generator's tensors begin with."""
    return [match[1] for name in entries if (match := _ANCHOR.fullmatch(name))]


def is_paired(names: Collection[str]) -> bool:
    return "resblocks.0.convs2.0.bias" in names


def plain_names(names: Collection[str], blocks: int) -> dict[str, str]:
    """By a tensor's name in the checkpoint, its name in `BigVgan`, for this many blocks in a stage."""
    snakes = 2 if is_paired(names) else 1

    def plain(name: str) -> str:
        if match := _IN_BLOCK.fullmatch(name):
            (stage, block), step, leaf = divmod(int(match[1]), blocks), int(match[3]), match[4]
            if match[2] == "activations":
                step, layer = step // snakes, f"snake{step % snakes + 1}"
            else:
                layer = "conv2" if match[2] == "convs2" else "conv1"
            return f"stages.{stage}.blocks.{block}.{step}.{layer}.{_SNAKE.get(leaf, leaf)}"
        if leaf := _SNAKE.get(name.removeprefix("activation_post.")):
            return f"snake.{leaf}"
        return re.sub(r"^ups\.(\d+)\.0\.", r"stages.\1.upsample.", name).removeprefix("conv_")

    return {name: plain(name) for name in names}
