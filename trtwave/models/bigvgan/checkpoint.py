"""Reads BigVGAN from a generator's checkpoint and its config."""

import math
from itertools import count, takewhile
from typing import Any

from trtwave.bundle.manifest import Fact
from trtwave.checkpoints.config import Config
from trtwave.checkpoints.containers import Contents
from trtwave.checkpoints.mel_config import read_audio
from trtwave.checkpoints.weight_sets import choose, tensors_under
from trtwave.checkpoints.weights import Weights, check_finite, fused
from trtwave.errors import InputError
from trtwave.models.bigvgan.module import BigVgan, Sizes, low_pass
from trtwave.models.bigvgan.tensors import find_prefixes, is_paired, plain_names
from trtwave.models.decoder.model import Decoder
from trtwave.models.decoder.plain import check_hints, required, with_weights
from trtwave.models.interface import Hints, Model, Spec
from trtwave.models.workload import speech

TITLE = "BigVGAN"


def read(contents: Contents, hints: Hints) -> Model[Spec]:

    prefixes = find_prefixes(contents.entries)
    prefix, choice = choose(prefixes, hints.weights_key, contents.entries)
    weights, traits = fused(tensors_under(contents.entries, prefix, prefixes))
    check_finite(weights)
    for snake in [name.removesuffix("act.alpha") for name in weights if name.endswith("act.alpha")]:
        for taps in ("upsample.filter", "downsample.lowpass.filter"):  # Some forks do not save these constants.
            weights.setdefault(snake + taps, low_pass().numpy())
    shown = _shown(weights)
    config = Config(contents, shown)
    sizes, facts = _sizes(weights, shown, config)
    hop = math.prod(sizes.strides)
    check_hints(hints, TITLE, hop)
    config.check_hop(hop)
    module = with_weights(lambda: BigVgan(sizes), weights, plain_names(weights, len(sizes.block_kernels)), TITLE)
    audio = read_audio(config, sizes.bands, hop, "hifigan", None)
    layout = ", ".join([contents.container, TITLE + (f" under {prefix[:-1]!r}" if prefix else ""), *traits])
    fields: dict[str, Any] = audio._asdict() | {"layout": layout, "facts": (*audio.facts, *facts, *choice)}
    return Decoder.from_module(module, speech(sizes.bands)[None], title=TITLE, features="log-mel", **fields)


def _shown(weights: Weights) -> dict[str, Any]:
    """The settings that the tensors' shapes show, by which a config is known to be this model's."""

    def kernels(pattern: str) -> tuple[int, ...]:
        names = takewhile(weights.__contains__, map(pattern.format, count()))
        return tuple(weights[name].shape[-1] for name in names)

    stages, blocks = kernels("ups.{}.0.weight"), kernels(f"resblocks.{{}}.convs{'1' * is_paired(weights)}.0.weight")
    first = weights.get("conv_pre.weight")
    if first is None or first.ndim != 3 or not 0 < len(stages) <= len(blocks) or not first.size >> len(stages):
        raise InputError(f"it lacks some of {TITLE}'s conv_pre, ups and resblocks; save the whole generator again")
    block_kernels = blocks[: len(blocks) // len(stages)]
    return {
        "channels": len(first),
        "bands": first.shape[1],
        "upsampler_kernels": stages,
        "block_kernels": block_kernels,
    }


def _sizes(weights: Weights, shown: dict[str, Any], config: Config) -> tuple[Sizes, list[Fact]]:

    rates, spacing, scale = (required(config, name, TITLE) for name in ("strides", "dilations", "snake_logscale"))
    kernels, blocks = shown["upsampler_kernels"], shown["block_kernels"]
    strides = rates.converted(tuple[int, ...], "a list of whole numbers")
    if len(strides) != len(kernels) or not all(0 < stride <= k for stride, k in zip(strides, kernels, strict=False)):
        raise InputError(f"{rates.origin} is {rates.shown}, which does not fit upsamplers of {list(kernels)} taps")
    dilations = spacing.converted(tuple[tuple[int, ...], ...], "a list of whole numbers for each block")
    if len(dilations) != len(blocks) or not all(0 < each <= 1024 for block in dilations for each in block):
        raise InputError(f"{spacing.origin} is {spacing.shown}, expected 1 to 1,024 for {len(blocks)} blocks")
    last = config.find("use_tanh_at_final")  # Version 1 has no such setting.
    sizes = Sizes(
        bands=shown["bands"],
        channels=shown["channels"],
        strides=strides,
        upsample_kernels=kernels,
        block_kernels=blocks,
        dilations=dilations,
        paired=is_paired(weights),
        has_beta="activation_post.act.beta" in weights,
        logarithmic=scale.converted(bool, "true or false"),
        final_bias="conv_post.bias" in weights,
        final_tanh=last.converted(bool, "true or false") if last else True,
    )
    if not (last or sizes.final_bias):
        required(config, "use_tanh_at_final", TITLE)  # Only version 2 drops the bias, so this config is not its own.
    return sizes, [
        each.fact(name, each.shown, "--config") for name, each in [("strides", rates), ("dilations", spacing)]
    ]
