"""From a checkpoint of any generation to a `WaveGlow`, or to one line that says why not."""

import numpy as np

from trtwave.checkpoints.config import Config, Setting
from trtwave.checkpoints.containers import IN_MEMORY, Contents
from trtwave.checkpoints.facts import CHECKPOINT, SAVED, saved_audio, warn
from trtwave.checkpoints.mel_config import read_audio
from trtwave.checkpoints.weight_sets import choose, tensors_under
from trtwave.checkpoints.weights import DIVERGED, Weights, check_finite
from trtwave.errors import InputError
from trtwave.models.interface import Hints
from trtwave.models.waveglow import config
from trtwave.models.waveglow.layouts import SEPARATE_RES_AND_SKIP, canonical_weights, find_prefixes
from trtwave.models.waveglow.model import Metadata, WaveGlow
from trtwave.models.waveglow.shapes import read_sizes, with_settings

MAX_CONDITION = 1e6
"""Past this, undoing a 1x1 convolution in float32 leaves more rounding error than audio."""


def recognises(contents: Contents) -> bool:
    return bool(find_prefixes(contents.entries))


def read(contents: Contents, hints: Hints) -> WaveGlow:
    entries, saved, prefixes = contents.entries, contents.recorded(Metadata), find_prefixes(contents.entries)
    prefix, choice = choose(prefixes, hints.weights_key, entries)
    weights, traits = canonical_weights(tensors_under(entries, prefix, prefixes))
    sizes, modules = read_sizes(weights), config.Modules(entries, prefix)
    _check_values(weights)

    stride = (saved.hop, SAVED) if saved else modules.stride
    shown = {"bands": sizes.bands, "n_flows": len(sizes.flows), "n_group": sizes.group}
    configs = Config(contents, shown | {"hop": stride[0] if stride else hints.hop})
    hop, hop_fact = config.settle_hop(hints.hop, stride, configs)
    if saved:
        own_dilations = Setting(saved.dilations, SAVED) if isinstance(saved.dilations, tuple) else None
        own_coupling: Setting | None = None if hints.glow_old is False else Setting(saved.glow_old, SAVED)
    else:
        own_dilations = modules.dilations(sizes.layers)
        name = modules.name
        own_coupling = Setting("glow_old" in name.split("."), f"{CHECKPOINT}'s class, {name}") if name else None
    if own_dilations is None and hints.dilations is None:
        own_dilations = config.configured_dilations(configs, sizes.layers)
    dilations, dilations_fact = config.settle_dilations(hints.dilations, own_dilations, sizes.layers)
    glow_old, coupling_fact = config.settle_coupling(hints.glow_old, own_coupling)
    spec = with_settings(sizes, hop, dilations, glow_old)
    modules.check(spec)

    if saved and saved.mel and not hints.config:
        audio = saved_audio(saved.mel)
        if (saved.mel.hop, saved.mel.bands) != (spec.hop, spec.bands):
            raise InputError(f"its {saved.mel} do not fit {spec.bands} bands and a hop of {spec.hop}; save it again")
    else:
        audio = read_audio(configs, spec.bands, hop, "tacotron2", config.published_rate(spec))
    if SEPARATE_RES_AND_SKIP in traits and coupling_fact.source == "assumed":
        warn("The checkpoint is old enough to be from glow_old.py. If its audio is noise, give --glow-old.")
    if spec.layers > config.STOCK_LAYERS and dilations_fact.source == "assumed" and not saved:
        warn(
            f"The checkpoint records no dilations, and a stack of {spec.layers} layers often repeats a shorter cycle. "
            f"If they do not double up to {spec.dilations[-1]}, give --dilations."
        )

    state = "live" if contents.container == IN_MEMORY else "pickled"
    kind = f"{state} {modules.name}" if modules.name else "state dict"
    place = f" under {prefix.removesuffix('.')!r}" if prefix else ""
    coupling = ["odd flows swap halves (glow_old)"] if glow_old else []
    layout = ", ".join([contents.container, kind + place, *traits, *coupling])
    facts = *audio.facts, hop_fact, dilations_fact, coupling_fact, *choice
    mel, doubts = audio.mel if audio.facts else None, audio.doubts | config.doubts(spec, hop_fact)
    return WaveGlow(spec, weights, layout, mel, facts, doubts, sample_rate=audio.sample_rate)


def _check_values(weights: Weights) -> None:
    check_finite(weights)
    for name, weight in weights.items():
        if name.startswith("convinv.") and not np.linalg.cond(weight[..., 0].astype(np.float64)) < MAX_CONDITION:
            raise InputError(f"tensor {name} is singular, and inference needs its inverse; {DIVERGED}")
