import pytest
from huggingface_hub import hf_hub_download

import trtwave
from tests.bundle.doubles import build_small
from tests.support import random_model


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve") / "a voicé"
    return build_small(random_model(), folder, precision="fp32").bundle


@pytest.fixture(scope="session")
def vocoder(bundle):
    with trtwave.load(bundle.root, device="cpu") as loaded:
        yield loaded


@pytest.fixture(scope="session")
def thirty(tmp_path_factory):
    """The folders of thirty tiny voices. The last has other bands and another rate."""
    folder = tmp_path_factory.mktemp("voices")
    for index in range(30):
        model = random_model(channels=4, bands=5 + (index == 29), layers=1, widths=(8,), seed=index)
        mel = {"sample_rate": 16000} if index == 29 else {}
        build_small(model, folder / f"voice{index:02}", precision="fp32", mel=mel)
    return sorted(folder.iterdir())


@pytest.fixture(scope="session")
def piper(tmp_path_factory):
    """The folder of a released Piper voice."""
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice, _ = (hf_hub_download("rhasspy/piper-voices", name + ending) for ending in ("", ".json"))
    return trtwave.build(voice, tmp_path_factory.mktemp("released") / "piper", arch="cpu", precision="fp32")
