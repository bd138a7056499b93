"""HiFi-GAN as a live module: the authors' `Generator`, NeMo's, and the transformers library's."""

import inspect
from dataclasses import replace

import torch
from torch import Tensor, nn

from trtwave.bundle.cases import Case
from trtwave.errors import InputError
from trtwave.models.hifigan.spec import HifiGanSpec
from trtwave.models.live import Arguments, Binding, Run, audio_of, checked_mel, result_dtype


def find(module: nn.Module) -> tuple[nn.Module, str] | None:
    generators = (each for each in module.modules() if {"conv_pre", "resblocks"} <= dict(each.named_children()).keys())
    return next(((each, "forward") for each in generators), None)


def bind(owner: nn.Module, method: str, spec: HifiGanSpec) -> Binding:
    return _Forward(owner, spec)


class _Forward(Binding):
    """`forward(mel)`, with or without a batch axis.

    The authors' takes [B, bands, T] and gives [B, 1, samples]. A vocoder of the transformers library takes
    [B, T, bands] and gives [B, samples].
    """

    method = "forward"

    def __init__(self, owner: nn.Module, spec: HifiGanSpec) -> None:
        self.owner, self.spec = owner, spec
        self.frames_first = hasattr(owner, "upsampler") and spec.takes_log_mel
        self.signature = inspect.signature(owner.forward)
        self.mel_name = next(iter(self.signature.parameters))

    def serve(self, run: Run, arguments: Arguments) -> Tensor:
        given = dict(arguments)
        mel = given.pop(self.mel_name)
        if others := [name for name, value in given.items() if value is not self.signature.parameters[name].default]:
            raise InputError(f"`forward` was given `{others[0]}`, which the engine does not have. Leave it out.")
        unbatched = isinstance(mel, Tensor) and mel.ndim == 2
        mel = mel[None] if unbatched else mel
        if self.frames_first and isinstance(mel, Tensor) and mel.ndim == 3:
            mel = mel.mT
        audio: Tensor = run(checked_mel(mel, self.spec)).to(result_dtype(mel))
        audio = audio if self.frames_first else audio[:, None]
        return audio[0] if unbatched else audio

    def own_case(self, owner: nn.Module, probe: Case) -> Case:
        mel, (batch, samples) = torch.tensor(probe.mel, device=next(owner.parameters()).device), probe.audio.shape
        result = owner.forward(**{self.mel_name: mel.mT if self.frames_first else mel})
        audio = audio_of(result, (batch, samples) if self.frames_first else (batch, 1, samples), self.method)
        return replace(probe, audio=audio.reshape(batch, samples).float().cpu().numpy())
