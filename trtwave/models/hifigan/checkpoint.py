"""From any toolkit's checkpoint of a HiFi-GAN to a decoder, or to one line that says why not."""

from dataclasses import replace
from typing import Any

from trtwave.audio.settings import FrontEnd
from trtwave.bundle.manifest import Fact
from trtwave.checkpoints.config import Config
from trtwave.checkpoints.containers import Contents
from trtwave.checkpoints.facts import CHECKPOINT, has_published_bands, warn
from trtwave.checkpoints.foreign import NO_LOADER
from trtwave.checkpoints.mel_config import read_audio
from trtwave.checkpoints.statistics import checked, read_statistics, statistics_beside
from trtwave.checkpoints.toolkits import TRANSFORMERS, Toolkit
from trtwave.checkpoints.weight_sets import choose, tensors_under
from trtwave.checkpoints.weights import Weights, check_finite, fused
from trtwave.errors import InputError
from trtwave.models.decoder.plain import check_hints
from trtwave.models.hifigan import geometry, stored
from trtwave.models.hifigan.generator import TITLE, as_decoder, loaded
from trtwave.models.hifigan.layouts import find_prefixes, read_kernels, renamed, toolkit_of
from trtwave.models.hifigan.sizes import KNOWN, Sizes
from trtwave.models.interface import Hints, Model, Spec

_BESIDE_LATENTS = "enc_p.", "posterior_encoder.", "text_encoder.", "flow.", "alignment_module."
"""The other parts of a VITS or a JETS, whose generator takes no mel."""
_SPEAKER = "cond.", "cond_layer.", "global_conv."


def read(contents: Contents, hints: Hints) -> Model[Spec]:
    entries, prefixes = contents.entries, find_prefixes(contents.entries)
    prefix, choice = choose(prefixes, hints.weights_key, entries)
    tensors = tensors_under(entries, prefix, prefixes)
    if any(name.startswith(_SPEAKER) for name in tensors):
        raise InputError(f"this is a HiFi-GAN that also takes a speaker's embedding; {NO_LOADER}")
    toolkit = toolkit_of(tensors)
    weights, traits = fused(renamed(tensors, toolkit))
    check_finite(weights)
    if contents.metadata:
        return stored.read(contents, weights)

    kernels = read_kernels(weights)
    shown = {"upsampler_kernels": kernels.stages, "block_kernels": kernels.blocks, "channels": kernels.channels}
    # A VITS's decoder has no last bias, and the bands in its config are those of the mel in its loss.
    is_inside_voice = _is_inside_voice(contents, prefix)
    may_take_latents = is_inside_voice or ("conv_pre.bias" in weights and "conv_post.bias" not in weights)
    config = Config(contents, shown | {"bands": None if may_take_latents else kernels.bands}, toolkit)
    bands = (listed := config.main.get("bands")) and config.main.measure("bands", listed)
    takes_mel = not may_take_latents or (not is_inside_voice and bands == kernels.bands)
    normalisation, missing = _settle_normalisation(weights, contents, config, kernels.bands) if takes_mel else ([], "")

    own = {name.removeprefix(prefix): each for name, each in entries.items() if name.startswith(prefix)}
    modules = renamed(own, toolkit)
    sizes, facts = geometry.settle(kernels, modules, config, toolkit, "mean" in weights)
    check_hints(hints, TITLE, sizes.hop)
    config.check_hop(sizes.hop)
    generator = loaded(sizes, weights)
    if toolkit.padding == "zeros":  # The others pad in a wrapper.
        geometry.check_modules(modules, dict(generator.named_modules()))

    rate = _published_rate(sizes, toolkit) if takes_mel else None
    audio = read_audio(config, sizes.bands if takes_mel else None, sizes.hop, "hifigan", rate)
    if missing and audio.mel:
        audio = audio._replace(mel=replace(audio.mel, style=FrontEnd(config.main.toolkit.name, unknown=missing)))
    place = f" under {prefix[:-1]!r}" if prefix else ""
    layout = ", ".join([contents.container, f"{config.main.toolkit.name} generator{place}", *traits])
    all_facts = *audio.facts, *facts, *normalisation, *choice
    fields: dict[str, Any] = audio._asdict() | {"layout": layout, "facts": all_facts}
    return as_decoder(generator, takes_mel=takes_mel, **fields)


def _is_inside_voice(contents: Contents, prefix: str) -> bool:
    parent = prefix[: prefix.rfind(".", 0, -1) + 1]
    siblings = tuple(parent + name for name in _BESIDE_LATENTS)
    return any(name.startswith(siblings) for name in contents.entries)


def _settle_normalisation(weights: Weights, contents: Contents, config: Config, bands: int) -> tuple[list[Fact], str]:
    """Leaves `mean` and `scale` among the weights if the input is normalised by them. It also says what is missing."""
    entries, toolkit = contents.entries, config.main.toolkit
    if "mean" in weights or "scale" in weights:
        statistics: Any = weights.pop("mean", None), weights.pop("scale", None)
        fact = Fact("normalisation", "on", "assumed", flag="--config")
        if setting := config.find("normalize_before"):  # transformers keeps both tensors, used or not.
            if not setting.converted(bool, "true or false"):
                return [setting.fact("normalisation", "off", "--config")], ""
            fact = setting.fact("normalisation", "on", "--config")
    elif not toolkit.has_statistics or ((kind := config.find("normalize")) and kind.is_null):
        return [], ""
    elif "normalize.mean" in entries:
        statistics = entries["normalize.mean"], entries.get("normalize.std")
        fact = Fact("normalisation", "on", "read", f"{CHECKPOINT}: normalize.mean")
    elif contents.path and (files := statistics_beside(contents.path)):
        statistics, fact = read_statistics(files[0], bands), Fact("normalisation", "on", "read", files[0].name)
    else:
        missing = "neither stats.h5 nor stats.npy was beside the checkpoint"
        if contents.path:
            warn(f"The voice will take only mels that are already normalised, since {missing}.")
        return [Fact("normalisation", "off", "assumed")], missing
    weights["mean"], weights["scale"] = checked(statistics, bands)
    return [fact], ""


def _published_rate(sizes: Sizes, toolkit: Toolkit) -> int | None:
    """That of the published model which has this upsampler. SpeechT5's counts only under its own names."""
    if toolkit.published_at_one_rate and has_published_bands(sizes.bands) and sizes.upsampling != "nearest":
        for known, rate in KNOWN.values():
            if known.stages == sizes.stages and (toolkit is TRANSFORMERS or not known.normalises):
                return rate
    return None
