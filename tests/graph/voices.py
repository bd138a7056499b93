"""A small voice with several speakers, laid out as Piper's VITS is, and under other names."""

import warnings

import torch
from torch import nn
from torch.nn import functional

from tests.graph.decoders import quiet, well_scaled

TOKENS, SPEAKERS = 30, 4


def sequence_mask(lengths):
    return (torch.arange(lengths.max())[None] < lengths[:, None])[:, None].float()


class Coupling(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.gate, self.last = nn.Conv1d(4, 6, 1), nn.Conv1d(6, 12, 5, padding=2), nn.Conv1d(6, 4, 1)
        self.voice = nn.Conv1d(5, 12, 1)

    def forward(self, x, mask, speaker):
        kept, moved = x.flip(1).split(4, 1)
        value, gate = (self.gate(self.first(kept) * mask) + self.voice(speaker)).chunk(2, 1)
        shift = self.last(torch.tanh(value) * torch.sigmoid(gate) * mask) * mask
        return torch.cat([kept, (moved - shift) * torch.exp(-torch.zeros_like(shift)) * mask], 1)


class Back(nn.Module):
    """The flow and the decoder, which Piper's streaming export saves as `decoder.onnx`."""

    def __init__(self):
        super().__init__()
        self.couplings, self.voice = nn.ModuleList([Coupling(), Coupling()]), nn.Conv1d(5, 16, 1)
        self.start = nn.Conv1d(8, 16, 7, padding=3)
        ups = (
            nn.LeakyReLU(0.1),
            nn.ConvTranspose1d(16, 8, 8, 4, 2),
            nn.LeakyReLU(0.1),
            nn.ConvTranspose1d(8, 4, 4, 2, 1),
        )
        self.rest = nn.Sequential(*ups, nn.LeakyReLU(), quiet(nn.Conv1d(4, 1, 7, padding=3)), nn.Tanh())

    def forward(self, z, y_mask, g):
        for coupling in self.couplings:
            z = coupling(z, y_mask, g)
        return self.rest(self.start(z * y_mask) + self.voice(g))


class Front(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.speakers = nn.Embedding(TOKENS, 8), nn.Embedding(SPEAKERS, 5)
        self.prior, self.pace, self.voice = (
            nn.Conv1d(8, 16, 1),
            quiet(nn.Conv1d(8, 1, 3, padding=1)),
            nn.Conv1d(5, 8, 1),
        )

    def forward(self, input, input_lengths, scales, sid):
        x, speaker = self.tokens(input), self.speakers(sid)[..., None]
        x = (x + (x @ x.transpose(1, 2)).softmax(2) @ x).transpose(1, 2) * sequence_mask(input_lengths)
        ends = torch.ceil(2 * self.pace(x + self.voice(speaker)).exp() * scales[1]).cumsum(2)
        mask = sequence_mask(ends[:, 0, -1].long())
        before = (torch.arange(mask.shape[2])[None, None] < ends.transpose(1, 2)).float()
        path = (before - functional.pad(before, (0, 0, 1, 0))[:, :-1]) * mask
        mean, log_deviation = (self.prior(x) @ path).chunk(2, 1)
        return mean + torch.randn_like(mean) * log_deviation.exp() * scales[0], mask, speaker


class Voice(nn.Module):
    def __init__(self):
        super().__init__()
        self.front, self.back = Front(), Back()

    def forward(self, *feeds):
        return self.back(*self.front(*feeds)).unsqueeze(1)


def feeds(tokens=11, speaker=2):
    """With no noise."""
    ids, scales = torch.arange(tokens)[None] * 7 % TOKENS, torch.tensor([0.0, 1, 0])
    return {"input": ids, "input_lengths": torch.tensor([tokens]), "scales": scales, "sid": torch.tensor([speaker])}


def exported_voice(path, part="whole"):
    """The whole voice, or its `encoder` or its `decoder`."""
    voice, inputs = well_scaled(Voice()), feeds()
    axes = {"input": {0: "batch", 1: "phonemes"}, "input_lengths": {0: "batch"}, "sid": {0: "batch"}}
    if part == "decoder":
        inputs = dict(zip(("z", "y_mask", "g"), voice.front(**inputs), strict=True))
        axes = {"z": {0: "batch", 2: "time"}, "y_mask": {0: "batch", 2: "time"}, "g": {0: "batch"}}
    module = {"whole": voice, "encoder": voice.front, "decoder": voice.back}[part]
    with warnings.catch_warnings(action="ignore"):
        arguments, names = tuple(inputs.values()), list(inputs)
        torch.onnx.export(module, arguments, path, dynamo=False, input_names=names, dynamic_axes=axes, opset_version=15)
    return path
