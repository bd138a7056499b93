"""From a checkpoint to a `HifiGan`, or to one line that says why not."""

import re
from dataclasses import replace

import numpy as np

from trtwave.audio.settings import MelSettings
from trtwave.bundle.manifest import Fact
from trtwave.checkpoints.config import Config
from trtwave.checkpoints.containers import Contents
from trtwave.checkpoints.facts import RATE
from trtwave.checkpoints.mel_config import MelConfig, saved_facts
from trtwave.checkpoints.weight_sets import choose, tensors_under
from trtwave.checkpoints.weights import Weights, check_finite, fused
from trtwave.errors import InputError
from trtwave.models.hifigan import geometry, piper
from trtwave.models.hifigan.layouts import check_shapes, find_prefixes, read_kernels, renamed
from trtwave.models.hifigan.model import MEAN, SCALE, HifiGan, Metadata
from trtwave.models.hifigan.sizes import published_rate
from trtwave.models.hifigan.spec import Features, HifiGanSpec
from trtwave.models.interface import Hints

_VITS = re.compile(r"(^|\.)(enc_p|posterior_encoder)\.")
"""The other parts of a VITS, whose generator takes latents."""


def recognises(contents: Contents) -> bool:
    return bool(find_prefixes(contents.entries))


def read(contents: Contents, hints: Hints) -> HifiGan:
    if hints.glow_old or hints.dilations is not None:
        raise InputError(
            "this is a HiFi-GAN, and --glow-old and --dilations are WaveGlow's; its own come from --config"
        )
    entries, prefixes, config = contents.entries, find_prefixes(contents.entries), Config(contents)
    prefix, choice = choose(prefixes, hints.weights_key, entries)
    tensors = tensors_under(entries, prefix, prefixes)
    weights, traits = fused(renamed(tensors))
    kernels = read_kernels(weights)
    weights.setdefault("conv_post.bias", np.zeros(1, np.float32))  # A VITS's has none.
    normalisation = _settle_normalisation(weights, config)
    facts: list[Fact] = []
    if saved := contents.recorded(Metadata):
        spec = saved.spec
    else:
        modules = renamed(
            {name.removeprefix(prefix): each for name, each in entries.items() if name.startswith(prefix)}
        )
        spec, facts = geometry.settle(kernels, modules, config, _features(contents, tensors))
        facts += normalisation
    if hints.hop not in (None, spec.hop):
        raise InputError(f"its strides make a hop of {spec.hop} samples, not {hints.hop}; leave --hop out")
    check_shapes(weights, spec)
    check_finite(weights)

    mel, mel_facts = _mel(contents, spec, saved)
    doubts = {}
    if not any(fact.name == RATE for fact in mel_facts):
        if rate := published_rate(spec):
            mel = replace(mel, sample_rate=rate)
        else:
            doubts[RATE] = "no config gives it, and the model is not one that was published at a single rate"
    layout = ", ".join([contents.container, "HiFi-GAN" + (f" under {prefix[:-1]!r}" if prefix else ""), *traits])
    latents = saved.latents if saved else b""
    model = HifiGan(spec, weights, layout, mel, (*mel_facts, *facts, *choice), doubts, latents=latents)
    return piper.completed(model, contents) if contents.container == piper.CONTAINER else model


def _features(contents: Contents, tensors: Weights) -> Features:
    if contents.container == piper.CONTAINER or any(map(_VITS.search, contents.entries)):
        return "latents"
    return "log10-mel" if any(name.startswith("upsampler.") for name in tensors) else "log-mel"


def _settle_normalisation(weights: Weights, config: Config) -> list[Fact]:
    """transformers keeps `mean` and `scale` whether or not it uses them. This drops them if it does not."""
    if MEAN not in weights:
        return []
    if (setting := config.find("normalize_before")) is None:
        return [Fact("normalisation", "on", "assumed", flag="--config")]
    if setting.text.lower() not in ("true", "false"):
        raise InputError(f"{setting.origin} is {setting.text!r}, expected true or false; correct it")
    if setting.text.lower() == "false":
        del weights[MEAN]
        weights.pop(SCALE, None)
    return [setting.fact("normalisation", "on" if MEAN in weights else "off", "--config")]


def _mel(contents: Contents, spec: HifiGanSpec, saved: Metadata | None) -> tuple[MelSettings, tuple[Fact, ...]]:
    # A VITS's config gives the bands of the mel in its loss, which are not its decoder's.
    configs = MelConfig(contents, None if spec.features == "latents" else spec.bands, spec.hop)
    if (hop := configs.found.get("hop")) and hop.value != spec.hop:
        raise InputError(f"{hop.origin} is {hop.value:g}, and its strides make a hop of {spec.hop}; correct it")
    mel, facts = configs.settings(spec.hop, style="hifigan")
    if mel:
        return replace(mel, bands=spec.bands), facts
    if saved and saved.mel:
        return saved.mel, saved_facts(saved.mel)
    return MelSettings(hop=spec.hop, bands=spec.bands, style="hifigan"), ()
