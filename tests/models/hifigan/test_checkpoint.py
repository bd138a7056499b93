"""Generators as the toolkits save them."""

import io
import json
import shutil

import numpy as np
import pytest
import torch
import transformers
import yaml

from tests.models.hifigan.modules import CONFIG, Generator, ParallelWaveGan
from tests.models.waveglow.forms import write_tar
from tests.support import snr
from trtwave.audio.mel import mel_with
from trtwave.compiler.settings import settled
from trtwave.errors import InputError
from trtwave.models.registry import load_checkpoint

pytestmark = pytest.mark.filterwarnings("error::trtwave.TrtwaveWarning")

SMALL = {"upsample_initial_channel": 16, "resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1, 3]]}
PARAMETERS = {"upsample_scales": [3, 2], "upsample_kernel_sizes": [6, 4], "resblock_dilations": [[1, 2]]}
STATISTICS = np.float32([np.linspace(-3, -2, 5), np.linspace(0.5, 1, 5)])


@pytest.fixture
def saved(tmp_path):
    def save(tensors, config=CONFIG, **hints):
        torch.save(tensors, tmp_path / "voice.pt")
        if config is not None:
            (tmp_path / "config.yml").write_text(yaml.safe_dump(config))
        return load_checkpoint(tmp_path / "voice.pt", **hints)

    return save


def assert_computes(call, model):
    mel = np.random.default_rng(0).normal(-3, 1, (1, model.spec.bands, 11)).astype(np.float32)
    with torch.no_grad():
        expected = call(torch.from_numpy(mel)).numpy().ravel()
    assert len(expected) == 11 * model.spec.hop + model.spec.overhang
    assert snr(expected[: 11 * model.spec.hop], model.reference().infer(mel).ravel()[: 11 * model.spec.hop]) > 100


def normalised(mel):
    return (mel - torch.tensor(STATISTICS[0, :, None])) / torch.tensor(STATISTICS[1, :, None])


@pytest.mark.parametrize(("name", "source"), [("v1", "assumed"), ("v3", "assumed"), ("v3", "read")])
def test_the_authors_files_give_the_authors_audio_with_or_without_their_config(shared, tmp_path, name, source):
    folder = shared / "hifigan" / name
    path = folder / "generator" if source == "read" else shutil.copy(folder / "generator", tmp_path)
    model, case = settled(load_checkpoint(path), {}), np.load(folder / "case.npz")
    assert snr(case["audio"], model.reference().infer(case["mel"])) >= 90
    assert {fact.source for fact in model.facts if fact.name in ("sample_rate", "strides", "dilations")} == {source}
    assert (model.mel.style, model.mel.sample_rate, model.mel.fmax) == ("hifigan", 22050, 8000)


@pytest.mark.parametrize(("nested", "paired", "slope"), [(False, True, 0.2), (True, False, 0.1)])
def test_any_sizes_are_read_from_the_config(saved, nested, paired, slope):
    module = Generator(config := CONFIG | {"leaky_relu_slope": slope}, nested=nested, paired=paired)
    # The authors' blocks ignore the dilations past their convolutions.
    assert_computes(module, saved(module.state_dict(), config | {"resblock_dilation_sizes": [[1, 2, 5], [2, 3, 5]]}))


@pytest.mark.parametrize(
    "module", [Generator(nested=True), ParallelWaveGan(slope=0.3)], ids=["NeMo", "ParallelWaveGAN"]
)
def test_a_module_needs_no_config_but_for_its_rate(module):
    assert_computes(module, model := load_checkpoint(module))
    with pytest.raises(InputError, match="--sampling-rate"):
        settled(model, {})


def test_coqui_leaves_the_extra_samples_of_an_odd_stride(saved):
    module = Generator(config := CONFIG | {"upsample_kernel_sizes": [6, 4]})
    model = saved({"model": {"model_g": module.state_dict()}}, config | {"generator_model": "hifigan_generator"})
    assert model.spec.overhang == 2
    assert_computes(module, model)


def test_a_nemo_archive_is_read_beside_its_discriminators(tmp_path):
    module, weights = Generator(nested=True), io.BytesIO()
    tensors = module.state_dict(prefix="generator.")
    torch.save(tensors | {"mpd.discriminators.0.conv_post.weight": torch.ones(1, 8, 3, 1)}, weights)
    front_end = {"n_window_stride": 6, "n_window_size": 96, "n_fft": 128, "stft_exact_pad": True}
    config = yaml.safe_dump({"generator": CONFIG, "preprocessor": front_end}).encode()
    members = {"./model_config.yaml": config, "./model_weights.ckpt": weights.getvalue()}
    assert_computes(module, model := load_checkpoint(write_tar(tmp_path / "voice.nemo", members)))
    assert (model.mel.sample_rate, model.mel.window, model.mel.front_end.centred) == (16000, 96, False)


@pytest.mark.parametrize("variant", [{"causal": True}, {"bias": False, "paired": False, "slope": 0.2}], ids=str)
def test_parallel_wavegans_variants(saved, tmp_path, variant):
    module, slope = ParallelWaveGan(**variant), {"negative_slope": variant.get("slope", 0.1)}
    np.save(tmp_path / "stats.npy", STATISTICS)
    config = {"sampling_rate": 24000, "generator_params": PARAMETERS | {"nonlinear_activation_params": slope}}
    config["discriminator_params"] = {"nonlinear_activation_params": {"negative_slope": 0.5}}
    model = saved({"model": {"generator": module.state_dict()}}, config)
    assert_computes(lambda mel: module(normalised(mel)), model)


def test_espnets_joint_model_normalises_by_its_own_statistics(saved):
    module, audio = ParallelWaveGan(), {"fs": 24000, "hop_length": 6, "n_fft": 64, "win_length": None, "fmax": None}
    tensors = module.state_dict(prefix="tts.generator.vocoder.")
    tensors |= {"normalize.mean": torch.tensor(STATISTICS[0]), "normalize.std": torch.tensor(STATISTICS[1])}
    config = {"feats_extract": "fbank", "feats_extract_conf": audio, "normalize": "global_mvn"}
    model = saved(tensors, config | {"tts_conf": {"vocoder_params": PARAMETERS, "mel_loss_params": {"fs": 8000}}})
    assert_computes(lambda mel: module(normalised(mel)), model)
    mel = model.mel
    assert (mel.sample_rate, mel.window, mel.fmin, mel.fmax, mel.style.name) == (24000, 64, 80, 12000, "ESPnet")


def test_the_decoder_of_espnets_vits_takes_no_mel(saved):
    module, parameters = ParallelWaveGan(), {f"decoder_{name}": value for name, value in PARAMETERS.items()}
    tensors = module.state_dict(prefix="tts.generator.decoder.") | {"tts.generator.flow.0.bias": torch.ones(3)}
    config = {"feats_extract": "linear_spectrogram", "feats_extract_conf": {"hop_length": 6}}
    model = saved(tensors, config | {"tts_conf": {"sampling_rate": 44100, "generator_params": parameters}})
    assert_computes(module, model)
    assert (model.sample_rate, model.mel, model.spec.takes_log_mel) == (44100, None, False)


@pytest.mark.parametrize("has_config", [True, False])
def test_speecht5_has_its_own_rate_and_mel(tmp_path, has_config):
    sizes = SMALL if has_config else {"upsample_initial_channel": 16}
    config = transformers.SpeechT5HifiGanConfig(normalize_before=not has_config, initializer_range=0.2, **sizes)
    module = transformers.SpeechT5HifiGan(config)
    module.mean += 1
    module.save_pretrained(tmp_path)
    if not has_config:
        (tmp_path / "config.json").unlink()
    model = settled(load_checkpoint(tmp_path), {})
    assert_computes(lambda mel: module(mel.mT), model)
    assert model.sample_rate == 16000
    if has_config:
        assert load_checkpoint(module).weight_hash == model.weight_hash
    audio = np.random.default_rng(0).normal(0, 0.1, 4000).astype(np.float32)
    theirs = transformers.SpeechT5FeatureExtractor()(audio_target=audio, sampling_rate=16000)["input_values"][0]
    np.testing.assert_allclose(mel_with(audio, model.mel).T, theirs, atol=1e-3)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (None, r"do not show its strides.*--config"),
        (CONFIG | {"upsample_kernel_sizes": [16, 8]}, r"upsample_kernel_sizes is \[16, 8\].*is \[7, 4\].*--config"),
        (CONFIG | {"upsample_rates": [8]}, "the model has 2 stages"),
        (CONFIG | {"upsample_rates": "3,2"}, "expected a list of whole numbers"),
        (CONFIG | {"upsample_rates": [8, 2]}, "at least as long as their strides"),
        (CONFIG | {"resblock_dilation_sizes": [[1], [2]]}, "blocks have 2,2 dilated"),
        (CONFIG | {"hop_size": 256}, "its strides make a hop of 6"),
        (
            CONFIG | {"nonlinear_activation": "GELU"},
            "^(?!.*it has).*GELU, expected LeakyReLU or ReLU.*ONNX export",
        ),
    ],
)
def test_a_config_that_is_missing_or_does_not_fit_is_named(saved, config, message):
    with pytest.raises(InputError, match=message):
        saved(Generator().state_dict(), config)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"conv_post.bias": torch.ones(18)}, "iSTFTNet"),
        ({"noise_convs.0.weight": torch.ones(16, 1, 4)}, "noise_convs.0.weight.*ONNX export, or its live decoder"),
        ({"ups.0.weight": None, "ups.0.layer.weight": torch.ones(16, 8, 7)}, "ups.0.layer.weight.*ONNX export"),
        ({"ups.1.bias": torch.full((4,), torch.nan)}, "ups.1.bias holds NaN"),
        ({"ups.1.bias": None}, "lacks the tensor.*ups.1.bias"),
    ],
)
def test_what_is_not_a_whole_hifigan_is_named(saved, change, message):
    with pytest.raises(InputError, match=message):
        saved({name: each for name, each in (Generator().state_dict() | change).items() if each is not None})


def test_a_vits_of_several_speakers_is_pointed_to_its_live_decoder(shared, tmp_path):
    config = json.loads((shared / "cases/forks/mms_rate/config.json").read_bytes())
    vits = transformers.VitsModel(transformers.VitsConfig(**config | {"num_speakers": 3, "speaker_embedding_size": 4}))
    vits.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"HiFi-GAN that also takes a speaker's embedding.*live decoder"):
        load_checkpoint(tmp_path)


def test_a_module_is_not_called_a_file():
    with pytest.raises(InputError, match="this is a module of 2 tensors"):
        load_checkpoint(torch.nn.Linear(2, 2))


@pytest.mark.parametrize("hints", [{"glow_old": True}, {"dilations": [1, 2]}, {"hop": 256}], ids=str)
def test_an_option_that_cannot_apply_is_an_error(saved, hints):
    with pytest.raises(InputError, match=f"--{next(iter(hints)).replace('_', '-')}"):
        saved(Generator().state_dict(), **hints)


def test_a_module_that_pads_otherwise_is_refused():
    module = Generator()
    module.resblocks[3].convs2[1].padding_mode = "reflect"
    with pytest.raises(InputError, match=r"resblocks\.3\.convs2\.1\.padding_mode is reflect"):
        load_checkpoint(module)
