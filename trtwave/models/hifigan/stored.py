"""Reads the weights in a bundle of the format `trtwave-hifigan`, which release 0.1 wrote."""

from dataclasses import replace
from typing import Literal

import msgspec
import numpy as np

from trtwave.audio.settings import FrontEnd, MelSettings, completed
from trtwave.checkpoints.containers import Contents
from trtwave.checkpoints.facts import RATE, saved_audio
from trtwave.checkpoints.weights import Weights
from trtwave.models.hifigan.generator import as_decoder, loaded
from trtwave.models.hifigan.sizes import Sizes
from trtwave.models.hifigan.spec import HifiGanSpec
from trtwave.models.interface import Model, Spec


class Metadata(msgspec.Struct, frozen=True):
    spec: HifiGanSpec
    mel: MelSettings | None
    latents: bytes = b""
    """For a Piper voice, what its encoder makes of one sentence: little-endian float32 [bands, T]."""
    version: Literal[1] = 1


def read(contents: Contents, weights: Weights) -> Model[Spec]:
    saved = contents.recorded(Metadata)
    assert saved, "only a file with metadata is read here"
    spec, takes_mel = saved.spec, saved.spec.features != "latents"
    shared = {name: getattr(spec, name) for name in ("bands", "channels", "stages", "blocks", "paired", "outer_kernel")}
    generator = loaded(Sizes(**shared, normalises="mean" in weights), weights)
    mel = saved.mel or completed(bands=spec.bands, hop=spec.hop, style="hifigan")
    audio = saved_audio(mel)
    if not takes_mel:
        audio = audio._replace(mel=None, facts=audio.facts[:1])
    elif spec.features == "log10-mel":
        own = FrontEnd("transformers", unknown="release 0.1 did not record it; build from the checkpoint again")
        audio = audio._replace(mel=replace(mel, style=own))
    if saved.mel is None:
        audio = audio._replace(facts=(), doubts={RATE: "the saved model records none"})
    example = np.frombuffer(saved.latents, "<f4").reshape(spec.bands, -1) if saved.latents else None
    return as_decoder(generator, takes_mel=takes_mel, example=example, layout="saved by trtwave 0.1", **audio._asdict())
