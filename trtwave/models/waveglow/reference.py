"""WaveGlow inference in plain PyTorch. It uses no rewrite, because it is what the rewrites are judged by."""

import math

import torch
from torch import Tensor, nn

from trtwave.models.interface import Model
from trtwave.models.reference import Reference, assign, conv1d
from trtwave.models.waveglow.spec import WaveGlowSpec


class ReferenceFlow(nn.Module):
    """One flow, backwards: undoes the affine coupling, then the 1x1 convolution."""

    def __init__(self, model: Model[WaveGlowSpec], k: int) -> None:
        super().__init__()
        layers, dilations = range(model.spec.layers), model.spec.dilations
        self.width, self.swapped = model.spec.flows[k].width, model.spec.flows[k].swapped
        self.start = conv1d(*model.conv(f"WN.{k}.start"))
        self.cond = conv1d(*model.conv(f"WN.{k}.cond_layer"))
        self.dilated = nn.ModuleList(conv1d(*model.conv(f"WN.{k}.in_layers.{i}"), dilations[i]) for i in layers)
        self.res_skip = nn.ModuleList(conv1d(*model.conv(f"WN.{k}.res_skip_layers.{i}")) for i in layers)
        self.end = conv1d(*model.conv(f"WN.{k}.end"))
        mixing = torch.from_numpy(model.weights[f"convinv.{k}.conv.weight"][..., 0])
        self.inverse = nn.Buffer(mixing.double().inverse().contiguous()[..., None])

    def forward(self, audio: Tensor, features: Tensor) -> Tensor:
        """[B, width, columns] to the same, given the upsampled mel [B, bands * group, columns]."""
        first, second = audio.chunk(2, 1)
        kept, changed = (second, first) if self.swapped else (first, second)
        shift, log_scale = self.network(kept, features).chunk(2, 1)
        changed = (changed - shift) / log_scale.exp()
        return nn.functional.conv1d(torch.cat([changed, kept] if self.swapped else [kept, changed], 1), self.inverse)

    def network(self, kept: Tensor, features: Tensor) -> Tensor:
        """The gated stack, which gives the shift and then the log scale."""
        x, skips = self.start(kept), []
        channels = x.shape[1]
        conds = self.cond(features).split(2 * channels, 1)
        for dilated, res_skip, cond in zip(self.dilated, self.res_skip, conds, strict=True):
            signal, gate = (dilated(x) + cond).chunk(2, 1)
            mixed = res_skip(signal.tanh() * gate.sigmoid())
            if mixed.shape[1] > channels:
                x = x + mixed[:, :channels]
            skips.append(mixed[:, -channels:])
        out: Tensor = self.end(sum(skips[1:], skips[0]))
        return out


class WaveGlowReference(Reference):
    """The whole model. On the CPU in float32 it shares the model's memory."""

    def __init__(self, model: Model[WaveGlowSpec]) -> None:
        super().__init__()
        self.spec = spec = model.spec
        self.upsample = nn.ConvTranspose1d(spec.bands, spec.bands, spec.upsample_kernel, spec.hop, device="meta")
        assign(self.upsample, *model.conv("upsample"))
        self.flows = nn.ModuleList(ReferenceFlow(model, k) for k in range(len(spec.flows)))
        if spec.period == 1:
            self.gap = max(spec.window - 1, math.ceil(spec.kernel // 2 * max(spec.dilations) / spec.phases))

    def blocks(self) -> list[nn.Module]:
        return list(self.flows)

    def forward(self, mel: Tensor, z: Tensor) -> Tensor:
        """Mel [B, bands, T] and noise [B, group, columns], already multiplied by sigma, to audio [B, hop * T].

        There are `hop * T // group` columns. Any samples that are left over, which NVIDIA's code drops, are silent.
        """
        samples = mel.shape[2] * self.spec.hop
        left_over = samples % self.spec.group if self.spec.period > 1 else 0
        upsampled = self.upsample(mel)[..., : samples - left_over]
        features = upsampled.unflatten(2, (-1, self.spec.group)).transpose(2, 3).flatten(1, 2)
        audio = z[:, : self.spec.flows[-1].width]
        for k, flow in reversed(list(enumerate(self.spec.flows))):
            if flow.width > audio.shape[1]:
                audio = torch.cat([z[:, audio.shape[1] : flow.width], audio], 1)
            audio = self.flows[k](audio, features)
        audio = audio.transpose(1, 2).flatten(1)
        return nn.functional.pad(audio, (0, left_over)) if left_over else audio
