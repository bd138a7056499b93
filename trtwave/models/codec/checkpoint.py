"""What the loaders of DAC and SNAC do alike."""

import math
from collections.abc import Callable
from typing import Any

from trtwave.checkpoints.config import Config
from trtwave.checkpoints.containers import Contents
from trtwave.checkpoints.mel_config import read_audio
from trtwave.checkpoints.weight_sets import choose, tensors_under
from trtwave.checkpoints.weights import Weights, check_finite, fused
from trtwave.errors import InputError
from trtwave.models.codec.module import Codec, Sizes
from trtwave.models.codec.tensors import find_prefixes, is_needed, numbers, plain_names
from trtwave.models.decoder.model import Decoder
from trtwave.models.decoder.plain import check_hints, with_weights
from trtwave.models.interface import Hints, Model, Spec

_EXAMPLE_FRAMES = 128


def read_codec(contents: Contents, hints: Hints, title: str, make: Callable[[Sizes, Config], Codec]) -> Model[Spec]:

    prefixes = find_prefixes(contents.entries)
    prefix, choice = choose(prefixes, hints.weights_key, contents.entries)
    tensors = {
        name: each for name, each in tensors_under(contents.entries, prefix, prefixes).items() if is_needed(name)
    }
    if any(name.startswith("decoder.") and ".to_qkv." in name for name in tensors):
        raise InputError(
            f"this {title} has attention, as its music models do, and only convolutions can be compiled; "
            "run it with its own code, or use the 24 kHz speech model"
        )
    weights, traits = fused(tensors)
    check_finite(weights)
    names = plain_names(weights)
    sizes = _sizes({names[name]: weight for name, weight in weights.items()})
    hop, strides = math.prod(sizes.strides), tuple(sizes.strides)
    config = Config(contents, {"decoder_rates": strides, "upsampling_ratios": strides})
    module = with_weights(lambda: make(sizes, config), weights, names, title)
    audio = read_audio(config, None, hop, "hifigan", None)
    fields: dict[str, Any] = audio._asdict() | {"facts": (*audio.facts, *choice)}
    layout = ", ".join([contents.container, title + (f" under {prefix[:-1]!r}" if prefix else ""), *traits])
    model = Decoder.from_module(module, (module.random_codes(_EXAMPLE_FRAMES),), title=title, layout=layout, **fields)
    check_hints(hints, title, model.spec.hop)
    return model


def _sizes(weights: Weights) -> Sizes:
    """Of tensors with the names of `Codec`. An upsampler has twice its stride in taps, so they show every size."""

    def shape(name: str, axes: int) -> tuple[int, ...]:
        if name not in weights or weights[name].ndim != axes or 0 in weights[name].shape:
            raise InputError(f"its decoder has no {name} of {axes} axes; save the whole model again")
        return weights[name].shape

    tables = [shape(f"codebooks.{i}.table.weight", 2) for i in numbers(weights, "codebooks.")]
    return Sizes(
        codebooks=[(codes, width) for codes, width in tables],
        latents=shape("codebooks.0.project.weight", 3)[0],
        channels=shape("stages.0.upsample.weight", 3)[0],
        strides=[max(shape(f"stages.{i}.upsample.weight", 3)[2] // 2, 1) for i in numbers(weights, "stages.")],
        depthwise="widen.weight" in weights,
        noisy="stages.0.noise.gain.weight" in weights,
    )
