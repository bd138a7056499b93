"""Follows the manual on the CPU, with tiny models under the names that it uses, and a stand-in for the GPU back ends.

The code of the pages on the runtime, streams, serving and deployment is run by the tests of those packages.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import trtwave
from tests.compiler.live.modules import Hub
from tests.docs.pages import blocks, commands
from tests.graph.decoders import quiet, well_scaled
from tests.models.codec.support import saved_snac
from tests.models.hifigan.support import TINY
from tests.models.wavenet.support import saved, trainer_module
from tests.support import random_inputs, random_model, snr
from trtwave.bundle.bundle import Bundle
from trtwave.cli.main import main
from trtwave.models.hifigan.generator import random_generator

pytest_plugins = ["tests.bundle.fixtures"]
pytestmark = pytest.mark.filterwarnings("ignore::trtwave.errors.TrtwaveWarning")

MODEL = random_model(channels=8, bands=80, layers=2, widths=(8, 6))
MEL = random_inputs(MODEL.spec, 30)[0]


class Mine(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.voice = torch.nn.Conv1d(7, 8, 3, padding=1), torch.nn.Linear(4, 8)
        self.last = quiet(torch.nn.ConvTranspose1d(8, 1, 8, 4, 2))

    def forward(self, mel, f0, speaker):
        return self.last((self.first(torch.cat([mel, f0], 1)) + self.voice(speaker)[..., None]).relu()).tanh()


def follow(page, *sections, **names):
    """Runs the Python and the `trtwave` commands under these headings, in order, and returns Python's variables."""
    names |= {"np": np, "trtwave": trtwave}
    for section in sections:
        found = [(language, code) for anchor, language, code in blocks(page) if anchor == section]
        assert found, f"{page} has no code under {section}"
        for language, code in found:
            if language == "python":
                exec(code, names)
            for words in commands(code) if language == "sh" else ():
                if words[0] != "serve" and words[:2] != ["wavenet", "perf"]:  # One never ends, and one needs a GPU.
                    assert main([each for word in words for each in expanded(word)]) == 0, words
    return names


def expanded(word):
    return sorted(map(str, Path().glob(word))) if "*" in word else [word]


@pytest.fixture(autouse=True)
def folder(machine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"model": Hub(MODEL)}, "waveglow.pt")
    for name in "mel.npy", "hello.npy", "mels/a.npy", "held_out/a.npy":
        Path(name).parent.mkdir(exist_ok=True)
        np.save(name, MEL)
    for name in "take1.wav", "take2.flac", "recordings/a.wav":
        Path(name).parent.mkdir(exist_ok=True)
        soundfile.write(name, np.random.default_rng(0).normal(0, 0.1, 8000), 22050)


@pytest.fixture(scope="module")
def _built(tmp_path_factory):
    return trtwave.build(Hub(MODEL), tmp_path_factory.mktemp("docs") / "voice", sample_rate=22050, arch="cpu")


@pytest.fixture
def bundles(_built, folder):
    for name in "demo", "waveglow":
        shutil.copytree(_built, f"engines/{name}")


def test_the_readme():
    heard, pieces = [], np.array_split(MEL, 3, axis=1)
    names = {"waveglow": Hub(MODEL), "mel": torch.from_numpy(MEL[None]), "mel_pieces": pieces, "play": heard.append}
    assert follow("README.md", "use-it", **names)["audio"].shape == (1, 30 * 256)
    assert soundfile.info("out/mel_synthesis.wav").frames == 30 * 256
    assert len(np.concatenate(heard)) == round(30 * 256 * 8000 / 22050)


def test_compiling_a_module():
    names = follow("docs/compile.md", "compiling-a-live-module", waveglow=Hub(MODEL), mel=torch.from_numpy(MEL[None]))
    assert names["audio"].shape == (1, 30 * 256)


def test_building_packing_and_loading():
    assert follow("docs/bundles.md", "building", "packing", "loading", mel=MEL)["audio"].shape == (30 * 256,)
    assert Bundle.open("ship").manifest.packed


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_decoder_of_your_own():
    module, shapes = well_scaled(Mine()), {"mel": (1, 6, 40), "f0": (1, 1, 40), "speaker": (1, 4)}
    inputs = {name: torch.randn(shape, generator=torch.Generator().manual_seed(0)) for name, shape in shapes.items()}
    torch.onnx.export(module, tuple(inputs.values()), "decoder.onnx", dynamo=False, input_names=list(inputs))
    np.savez("inputs.npz", **inputs)
    audio = follow("docs/decoders.md", "your-own-decoder", module=module, **inputs)["audio"]
    assert snr(module(**inputs).detach()[0, 0], audio) > 90


def test_a_codec():
    Path("snac_24khz").mkdir()
    saved_snac(Path("snac_24khz"))
    codes = {"coarse": np.arange(5), "middle": np.arange(10), "fine": np.arange(20)}
    assert follow("docs/codecs.md", "bigvgan-dac-and-snac", **codes)["audio"].shape == (20 * 8,)


def test_a_hifigan():
    torch.save({"generator": random_generator(TINY).state_dict()}, "generator_v1")
    sizes = {"upsample_rates": [4, 3, 2], "resblock_dilation_sizes": [[1, 2], [2, 3]]}
    Path("config.json").write_text(json.dumps(sizes | {"sampling_rate": 16000, "n_fft": 128, "win_size": 96}))
    np.save("mel.npy", MEL[: TINY.bands])
    follow("docs/hifigan.md", "hifi-gan")
    assert soundfile.info("out/mel_synthesis.wav").frames == 30 * TINY.hop


def test_files_and_front_ends(bundles, capfdbinary):
    follow("docs/infer.md", "infer-and-mel", "trtwave-mel")
    assert {path.name for path in Path("out").iterdir()} == {"hello_synthesis.wav", "take2_synthesis.wav"}
    with trtwave.load("engines/demo") as vocoder:
        follow("docs/audio.md", "front-ends", vocoder=vocoder, audio=soundfile.read("take1.wav")[0])
    assert np.load("mels/take1.npy").shape == (80, 8000 // 256 + 1)


def test_verifying(bundles):
    follow("docs/verify.md", "verification", "on-your-own-speech")
    assert any(Path("worst").glob("*.wav"))


def test_the_onnx_model():
    assert follow("docs/export.md", "the-onnx-model")["audio"].shape == (1, 30 * 256)


def test_the_model_for_tensorrts_plugin():
    mel, z = random_inputs(MODEL.spec, 3, batch=1)
    assert follow("docs/tensorrt.md", "in-your-own-host", mel=mel, z=z)["audio"].shape == (1, 3 * 256)


def test_wavenet():
    Path("checkpoints").mkdir()
    saved(trainer_module(), "checkpoints/wavenet_450000")
    np.save("mel.npy", MEL[:5, :6])
    Path("mels.txt").write_text("mel.npy\n")
    assert follow("docs/wavenet.md", "wavenet", "python")["audio"].shape == (1, 24)
    assert soundfile.info("out/mel.wav").frames == 24
