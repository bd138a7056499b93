"""The reference of a decoder on a GPU, against ONNX Runtime on the same source."""

from dataclasses import replace

import pytest
import torch

from tests.graph.decoders import made
from tests.graph.spellings import SPELLINGS, around
from tests.graph.support import EXPORTERS, exported
from tests.support import snr
from tools import full_size
from trtwave.models.decoder.model import Decoder
from trtwave.models.decoder.onnx_in_torch import TorchSession
from trtwave.models.registry import load_checkpoint
from trtwave.models.workload import stretch

NARROW = {
    "bigvgan": lambda: full_size.bigvgan.BigVgan(
        replace(full_size.BIGVGAN_BASE, channels=32, strides=(4, 2), upsample_kernels=(8, 4))
    ),
    "dac": lambda: full_size.Dac(replace(full_size.DAC, channels=32, latents=16)),
    "snac": lambda: full_size.Snac(replace(full_size.SNAC, channels=32, latents=16), (4, 2, 1)),
}


def ran_in_torch(decoder, device="cpu"):
    """Whether torch computed the reference. Either way, its audio must be ONNX Runtime's."""
    decoder, frames = replace(decoder, call=None), max(13, decoder.spec.min_frames)
    inputs = stretch(decoder.spec, decoder.example(), frames) | decoder.spec.draw(1, 1.0, frames)
    reference = decoder.reference(device)
    if device == "cpu":
        reference.use_torch(device)
    assert snr(decoder.reference().infer(**inputs), reference.infer(**inputs)) > 100
    return reference.in_torch is not None


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", NARROW)
def test_the_known_models_run_in_torch(name, device):
    module = full_size.well_scaled(NARROW[name]())
    assert ran_in_torch(Decoder.from_module(module, (full_size.example(module, 8),)), device)


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", ["Reflecting", "Causal"])
def test_a_file_from_either_exporter_runs_in_torch(name, exporter, tmp_path):
    assert ran_in_torch(load_checkpoint(exported(made(name), tmp_path / "model.onnx", exporter)))


def test_whatever_torch_cannot_compute_falls_to_onnx_runtime(tmp_path):
    modules = {name: around(step) for name, step in SPELLINGS.items()}
    ran = {name: ran_in_torch(Decoder.from_module(each, each.example(20))) for name, each in modules.items()}
    assert (ran["padding by flipped rows"], ran["linear resize"], ran["a 2-D convolution"]) == (True, False, False)
    assert not ran_in_torch(load_checkpoint(exported(made("Causal"), tmp_path / "model.onnx", opset_version=11)))


def test_no_node_reads_a_value_back_from_the_device():
    module = NARROW["bigvgan"]().eval()
    source = Decoder.from_module(module, (full_size.example(module, 8),)).imported.runnable
    feeds = {source.proto.graph.input[0].name: torch.empty(1, 100, 9, device="meta")}
    assert TorchSession(source, torch.device("meta")).run(feeds).shape == (1, 1, 72)
