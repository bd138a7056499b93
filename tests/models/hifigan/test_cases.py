"""Other toolkits' files, against the audio and the mels that their own code gave."""

import json
import shutil

import numpy as np
import pytest
import soundfile

import trtwave
from tests.support import snr
from trtwave.cli.main import main
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.models.decoder.library import DecoderLibrary
from trtwave.models.registry import load_checkpoint

pytestmark = pytest.mark.filterwarnings("error::trtwave.TrtwaveWarning")

CHECKPOINTS = {
    "mms_rate": ".",
    "config_other_name": "g_00100000",
    "coqui_centred_mel": "best_model.pth",
    "own_front_end": "best_model.pth",
    "parallel_wavegan": "checkpoint-2500000steps.pkl",
    "odd_rates": "g_hifigan.pt",
    "speechbrain": "generator.ckpt",
    "nemo_lightning": "HifiGan--val_loss=0.2-epoch=9-last.ckpt",
    "interpolating_upsampler": "g_hifigan.pt",
}


@pytest.fixture
def copy(shared, tmp_path):
    def copied(name):
        return shutil.copytree(shared / "cases/forks" / name, tmp_path / name, copy_function=shutil.copyfile)

    return copied


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_each_gives_its_toolkits_audio_and_mel(shared, tmp_path, name):
    folder = shared / "cases/forks" / name
    case, bundle = np.load(folder / "expected.npz"), trtwave.build(folder / CHECKPOINTS[name], tmp_path, arch="cpu")
    with trtwave.load(bundle, device="cpu") as vocoder:
        assert vocoder.sample_rate == case["sample_rate"]
        assert snr(case["audio"], vocoder(case["input"])) >= 90
        assert snr(case["audio"], np.concatenate(list(vocoder.stream(np.array_split(case["input"], 7, axis=1))))) >= 90
        if "recording" in case:
            np.testing.assert_allclose(vocoder.mel(case["recording"]), case["input"], atol=0.01, rtol=0)
    model = load_checkpoint(bundle / "weights.safetensors")
    assert DecoderLibrary.unsupported(model.spec) is None
    assert DecoderLibrary.pack(model)["table"].size


def test_the_commands_use_the_voices_own_front_end(shared, tmp_path, capsys):
    folder, bundle = shared / "cases/forks/own_front_end", str(tmp_path / "bundle")
    case = np.load(folder / "expected.npz")
    soundfile.write(tmp_path / "recording.wav", case["recording"], 16000, "FLOAT")
    np.save(tmp_path / "own.npy", case["input"])
    np.save(tmp_path / "natural.npy", case["input"] * np.log(10))
    assert main(["build", str(folder / "best_model.pth"), "-o", bundle, "--arch", "cpu"]) == 0
    for name, *flags in ["recording.wav"], ["own.npy"], ["natural.npy", "--mel-scale", "ln"]:
        assert main(["infer", bundle, str(tmp_path / name), "-o", str(tmp_path), "--device", "cpu", *flags]) == 0
        assert snr(case["audio"], soundfile.read(tmp_path / f"{name[:-4]}_synthesis.wav")[0]) > 60
    assert "warning" not in capsys.readouterr().err
    assert -5.1 < load_checkpoint(f"{bundle}/weights.safetensors").speech().min() < -4


def test_a_discriminators_file_names_the_generators(shared):
    with pytest.raises(InputError, match=r"discriminators.*give g_00100000"):
        load_checkpoint(shared / "cases/forks/discriminator_file/do_00100000")


def test_of_several_configs_those_that_fit_must_agree(copy):
    folder = copy("config_other_name")
    config = json.loads((folder / "config_v1.json").read_bytes())
    (folder / "config.json").write_text(json.dumps(config | {"upsample_initial_channel": 512, "sampling_rate": 8000}))
    (folder / "config_v3.json").write_text(json.dumps(config | {"upsample_kernel_sizes": [16], "sampling_rate": 8000}))
    (folder / "copy.yaml").write_text(json.dumps(config | {"batch_size": 3}))
    assert load_checkpoint(folder / "g_00100000").sample_rate == 16000
    (folder / "24k.json").write_text(json.dumps(config | {"sampling_rate": 24000}))
    with pytest.raises(InputError, match=r"several configs.*24k.json: sampling_rate and config_v1.json.*--config"):
        load_checkpoint(folder / "g_00100000")
    assert load_checkpoint(folder / "g_00100000", config=folder / "24k.json").sample_rate == 24000


@pytest.mark.parametrize("name", ["config.json", "config_v1.json"])
@pytest.mark.parametrize(("old", "new"), [("8000,", "8000,,"), ("16000", '"16 kHz"'), ("sampling_rate", "rate_hz")])
def test_a_rate_that_cannot_be_read_is_not_assumed(copy, tmp_path, name, old, new):
    config = (folder := copy("config_other_name")) / "config_v1.json"
    (folder / name).write_text(config.read_text().replace(old, new))
    if name == "config.json" and new != "8000,,":  # One that cannot be parsed also discredits a sound one beside it.
        config.unlink()
    with pytest.warns(TrtwaveWarning, match=name), pytest.raises(InputError, match=f"{name}.*--sampling-rate"):
        trtwave.build(folder / "g_00100000", tmp_path / "bundle", arch="cpu")


@pytest.mark.parametrize(("name", "config"), [("mms_rate", "config.json"), ("speechbrain", "hyperparams.yaml")])
def test_a_model_that_was_published_at_several_rates_needs_its_config(copy, tmp_path, name, config):
    ((folder := copy(name)) / config).unlink()
    with pytest.raises(InputError, match="--sampling-rate"):
        trtwave.build(folder / CHECKPOINTS[name], tmp_path / "bundle", arch="cpu")


def test_parallel_wavegans_statistics_may_be_in_numpy_or_missing(copy):
    folder, h5py = copy("parallel_wavegan"), pytest.importorskip("h5py")
    checkpoint, case = folder / CHECKPOINTS["parallel_wavegan"], np.load(folder / "expected.npz")
    with h5py.File(folder / "stats.h5") as file:
        statistics = np.stack([file["mean"], file["scale"]])
    (folder / "stats.h5").unlink()
    with pytest.warns(TrtwaveWarning, match="already normalised.*stats.h5"):
        model = load_checkpoint(checkpoint)
    assert model.mel.front_end.unknown
    assert snr(case["audio"], model.reference().infer(case["input_normalised"])) >= 90
    np.save(folder / "stats.npy", statistics)
    assert snr(case["audio"], load_checkpoint(checkpoint).reference().infer(case["input"])) >= 90
    np.save(folder / "stats.npy", statistics[:, 1:])
    with pytest.raises(InputError, match=r"stats.npy: expected.*80 bands"):
        load_checkpoint(checkpoint)
