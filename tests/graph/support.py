"""Exports modules as their users would, and runs them as the judge of an import."""

import warnings
from unittest.mock import patch

import numpy as np
import torch

import trtwave
from tests.support import snr

EXPORTERS = "torchscript", "dynamo"


def keywords(module, example):
    """An example by the names of the module's parameters."""
    if isinstance(example, dict):
        return example
    return dict(zip(module.forward.__code__.co_varnames[1:], example, strict=False))


def exported(module, path, exporter="torchscript", frames=20, batch=1, fixed=False, **options):
    """Every axis whose size follows the batch or the length is dynamic, unless `fixed`."""
    example, other = (keywords(module, module.example(*size)) for size in ((frames, batch), (frames + 1, batch + 1)))
    axes = {
        name: {axis: f"{name}_{axis}" for axis in range(x.ndim) if x.shape[axis] != other[name].shape[axis]}
        for name, x in example.items()
    }
    if not fixed and exporter == "dynamo":
        options["dynamic_shapes"] = {name: dict.fromkeys(each, torch.export.Dim.AUTO) for name, each in axes.items()}
    elif not fixed:
        options["dynamic_axes"] = axes
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (),
            path,
            kwargs=example,
            input_names=list(example),
            dynamo=exporter == "dynamo",
            verbose=False,
            **options,
        )
    return path


def engine_form(decoder, example):
    """One utterance, converted by the layouts that the decoder declares."""
    arrays = {}
    for each in decoder.spec.given:
        array = example[each.name][0].numpy().astype(np.float32)
        arrays[each.name] = (array.T if each.layout == "tc" else array).reshape(each.channels, -1)
    return arrays


def own_audio(module, example, noise=()):
    """What the module's own code gives for one utterance, with these arrays [channels, rows] as its noise."""
    draws = (torch.from_numpy(np.array(each[None])) for each in noise)
    with torch.no_grad(), patch.multiple(torch, randn=lambda *_, **__: next(draws), randn_like=lambda _: next(draws)):
        return module(**example).flatten().numpy()


def agreement(decoder, module, frames):
    """The SNR of a decoder's graph against a module, over all that the module gives."""
    example, noise = keywords(module, module.example(frames, seed=frames)), decoder.spec.draw(1, 1.0, frames)
    inputs = {name: torch.from_numpy(np.array(x[None])) for name, x in (engine_form(decoder, example) | noise).items()}
    return snr(own_audio(module, example, noise.values()), decoder.graph.compute(**inputs).flatten().numpy())


def bundle_agreement(module, spec, folder):
    """The SNR of a bundle against its module, for a whole utterance and for a stream of uneven pieces."""
    frames = 45
    bundle = trtwave.build(module, folder, example=module.example(24), sample_rate=16000, arch="cpu")
    example = keywords(module, module.example(frames, seed=1))
    expected = own_audio(module, example, spec.draw(5, 1.0, frames).values())
    inputs = {name: tensor[0].numpy() for name, tensor in example.items()}

    def piece(start, stop):
        rows = {each.name: slice(each.length(start), each.length(stop)) for each in spec.given if each.rate}
        frames_first = {each.name for each in spec.given if each.layout == "tc"}
        return {
            name: array if name not in rows else array[rows[name]] if name in frames_first else array[..., rows[name]]
            for name, array in inputs.items()
        }

    with trtwave.load(bundle, device="cpu") as vocoder:
        whole = vocoder(inputs, seed=5)
        streamed = np.concatenate(
            list(vocoder.stream((piece(*ends) for ends in ((0, 1), (1, 9), (9, 44), (44, 45))), seed=5))
        )
    count = min(len(expected), frames * spec.hop)
    return snr(expected[:count], whole[:count]), snr(expected[:count], streamed[:count])
