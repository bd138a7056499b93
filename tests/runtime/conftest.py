from itertools import cycle

import numpy as np
import pytest
import torch

import trtwave
from tests.runtime.support import build_on_cpu
from tests.support import STOCK_WIDTHS, random_model
from trtwave.core.arrays import arrays_of
from trtwave.models.workload import DEMO_MEL


@pytest.fixture(scope="session")
def speech():
    mel = np.load(DEMO_MEL)
    mel.flags.writeable = False
    return mel


@pytest.fixture(scope="session")
def deep_model():
    """Dense and random, with the stock receptive field, and narrow enough to be quick."""
    return random_model(channels=8, layers=8, widths=STOCK_WIDTHS)


@pytest.fixture(scope="session")
def deep_bundle(deep_model, tmp_path_factory):
    return build_on_cpu(deep_model, tmp_path_factory.mktemp("deep"))


@pytest.fixture(scope="session")
def deep(deep_bundle):
    with trtwave.load(deep_bundle, device="cpu") as vocoder:
        yield vocoder


@pytest.fixture(scope="session")
def voice_cuda_bundle(tmp_path_factory):
    return trtwave.build(None, tmp_path_factory.mktemp("voice_cuda") / "bundle", backends=["cuda"])


@pytest.fixture(scope="session")
def random_cuda_bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random_cuda")
    random_model(channels=64, bands=80, layers=8, widths=STOCK_WIDTHS).save(folder / "model.safetensors")
    return trtwave.build(folder / "model.safetensors", folder / "bundle", backends=["cuda"])


@pytest.fixture(scope="session")
def voice_cuda(voice_cuda_bundle):
    with trtwave.load(voice_cuda_bundle, backend="cuda") as vocoder:
        yield vocoder


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Has the runtime treat torch's CPU tensors as those of GPU 0, which checks its own addresses and bookkeeping."""
    arrays, answers = arrays_of(torch.zeros(1)), cycle([True, False])
    monkeypatch.setattr(arrays, "gpu", 0)
    monkeypatch.setattr(arrays, "wait", lambda stream: None)
    monkeypatch.setattr(arrays, "is_idle", lambda stream: next(answers))
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda gpu: 0, raising=False)
