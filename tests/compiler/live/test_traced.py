"""`trtwave.compile` and `trtwave.build` on modules that have no binding of their own."""

import warnings
from collections import namedtuple
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn.functional import leaky_relu

import trtwave
from tests.compiler.live.test_compile import PROFILE, seeded
from tests.support import snr
from tools.full_size import BIGVGAN_BASE, SNAC, example, well_scaled
from trtwave.compiler.live import session
from trtwave.compiler.live.calls import map_leaves, tensors_of
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.models.bigvgan.module import BigVgan
from trtwave.models.snac.module import Snac

pytestmark = pytest.mark.filterwarnings("error::trtwave.TrtwaveWarning")

Output = namedtuple("Output", "audio note")


class Decoder(nn.Module):
    """Its input is as wide as the tests' calls are long, and it gives `extra` samples more than 6 for each frame."""

    def __init__(self, extra=0, finish=lambda audio: audio):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last = nn.Conv1d(7, 8, 3, padding=1), nn.Conv1d(8, 1, 5, padding=2)
        self.up, self.drop = nn.ConvTranspose1d(8, 8, 12 + extra, 6, 3), nn.Dropout(0.1)
        self.slope, self.finish = 0.2, finish
        self.eval()

    def forward(self, x, gain=1.0):
        return self.finish(self.last(leaky_relu(self.up(self.drop(self.first(x))), self.slope) * gain).tanh())


class Singer(Decoder):
    def __init__(self):
        super().__init__()
        self.pitch, self.voice = nn.Conv1d(1, 7, 4, 2, 1), nn.Linear(3, 7)

    def forward(self, features, *, f0, speaker):
        x = features.transpose(1, 2) + self.pitch(f0[:, None]) + self.voice(speaker)[..., None]
        return {"audio": super().forward(x).transpose(1, 2), "rate": 16000}


class Generator(Decoder):
    """It has the two names by which a HiFi-GAN is known."""

    def __init__(self):
        super().__init__()
        self.conv_pre, self.resblocks = nn.Conv1d(5, 7, 1), nn.ModuleList()

    def forward(self, mel):
        return super().forward(self.conv_pre(mel) / 4)


def compiled(module, example=None, **more):
    return trtwave.compile(module, example, **{"device": "cpu", "profile": PROFILE} | more)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture
def same(monkeypatch):
    """Checks that a call of a compiled method runs on an engine, and gives what the method's own code does."""
    runs, serve = [], session.Session._serve
    monkeypatch.setattr(session.Session, "_serve", lambda *args: runs.append(1) or serve(*args))

    def check(method, *args, db=90, **kwargs):
        expected, state = seeded(method.original, *args, **kwargs), torch.get_rng_state()
        runs.clear()
        result = seeded(method, *args, **kwargs)
        assert runs
        assert torch.equal(torch.get_rng_state(), state)
        assert type(result) is type(expected)
        outlines = [
            map_leaves(lambda x: (x.shape, x.dtype) if torch.is_tensor(x) else x, r) for r in (result, expected)
        ]
        assert repr(outlines[0]) == repr(outlines[1])
        assert snr(*(tensors_of(each)[0].float() for each in (expected, result))) > db

    return check


@pytest.fixture
def builds(monkeypatch):
    made, build = [], session.cached_build
    monkeypatch.setattr(session, "cached_build", lambda *args: made.append(1) or build(*args))
    return made


@pytest.mark.parametrize("extra", [-2, 0, 3])
def test_an_unknown_module_compiles_at_its_first_call_and_keeps_its_length(extra, same, builds):
    module = compiled(Decoder(extra))
    assert not builds
    for shape in (1, 7, 7), (3, 7, 7), (1, 7, 1), (2, 7, 450), (7, 7), (7, 20):
        same(module.forward, noise(*shape))
    same(module.forward, x=noise(1, 9, 7).mT)
    assert len(builds) == 1


@pytest.mark.parametrize(
    "finish",
    [lambda x: x[:, 0], lambda x: x.squeeze(), lambda x: (x, None), lambda x: Output(x, "done"), lambda x: x.float()],
    ids=["no channel", "squeezed", "tuple", "named tuple", "float"],
)
def test_the_result_has_the_modules_own_form(finish, same):
    module = compiled(Decoder(finish=finish), noise(1, 7, 20))
    for batch in (1, 3):
        same(module.forward, noise(batch, 7, 9))
    same(module.double().forward, noise(2, 7, 9).double())
    with torch.autocast("cpu"):
        same(module.float().forward, noise(2, 7, 9), db=25)


def test_named_inputs_at_several_rates_with_one_speaker_or_several(same, builds):
    module = compiled(Singer(), {"features": noise(1, 20, 7).numpy(), "f0": noise(1, 40), "speaker": noise(1, 3)})
    assert len(builds) == 1
    for speakers in (1, 2):
        same(module.forward, noise(2, 7, 7), f0=noise(2, 14), speaker=noise(speakers, 3))
    with pytest.warns(TrtwaveWarning, match="runs its own code"), pytest.raises(RuntimeError, match="must match"):
        module(noise(1, 7, 7), f0=noise(1, 20), speaker=noise(1, 3))
    same(module.forward, noise(1, 3, 7), f0=noise(1, 6), speaker=noise(1, 3))


def test_each_constant_has_its_engine_up_to_a_limit(same, monkeypatch):
    monkeypatch.setattr(session, "MAX_ATTEMPTS", 2)
    module, x = compiled(Decoder()), noise(1, 7, 9)
    for gain in (1.0, 0.5, 1.0):
        same(module.forward, x, gain)
    with pytest.warns(TrtwaveWarning, match="has 2 engines"):
        assert torch.equal(module(x, 0.25), Decoder()(x, 0.25))


def test_a_changed_setting_is_compiled_and_dropout_runs_the_modules_own_code(same):
    module, x = compiled(Decoder(), noise(1, 7, 20)), noise(1, 7, 9)
    module.slope, module.last.dilation, module.last.padding = 0.21, (2,), (4,)
    with pytest.warns(TrtwaveWarning, match="compiled again"):
        same(module.forward, x)
    with pytest.warns(TrtwaveWarning, match="runs its own code .* dropout"):
        assert torch.equal(seeded(module.train(), x), seeded(module.forward.original, x))
    same(module.eval().forward, x)


@pytest.mark.parametrize(
    ("finish", "message"),
    [
        (lambda x: x.cumsum(2), "CumSum"),
        (lambda x: (x, x), "expected one tensor"),
        (lambda x: x / 2 if x.abs().max() > 2 else x, "value"),
        (lambda x: x / 2 if x.shape[2] > 20_000 else x, "other operations for 30,000 frames"),
    ],
    ids=["running sum", "two tensors", "branch on values", "branch on the length"],
)
def test_a_refusal_leaves_the_module_as_it_was(finish, message):
    module, x = Decoder(finish=finish), noise(1, 7, 20)
    before = dict(vars(module))
    for attempt in (lambda: compiled(module, x), lambda: compiled(module)(x)):
        with pytest.raises(InputError, match=message):
            attempt()
        assert vars(module) == before


def test_gradients_are_the_modules_own():
    found = []
    for module in (Decoder(), compiled(Decoder())):
        with torch.enable_grad():
            x = noise(2, 7, 9).requires_grad_()
            found.append(torch.autograd.grad(module(x).square().sum(), [x, *module.parameters()]))
            assert module(x.detach()).requires_grad
            assert not module.requires_grad_(False)(x.detach()).requires_grad
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_trace_or_an_export_records_the_modules_own_code():
    module, x = compiled(Decoder(), noise(1, 7, 20)), noise(1, 7, 9)
    outer = nn.Sequential(module)
    for recorded in (torch.jit.trace(outer, x), torch.export.export(outer, (x,)).module()):
        assert torch.equal(recorded(-x), Decoder()(-x))
    assert torch.equal(torch.compile(outer, backend="eager")(x), module(x))


def test_a_module_that_keeps_state_between_calls_is_refused():
    class Streaming(Decoder):
        def forward(self, x):
            x, self.last_frame = x + getattr(self, "last_frame", 0), x[..., -1:]
            return super().forward(x)

    with pytest.raises(InputError), torch.inference_mode():
        compiled(Streaming())(noise(1, 7, 20))


def test_a_generator_inside_another_module_is_compiled_at_once(same, builds):
    outer = nn.ModuleDict({"text": nn.LSTM(2, 2), "vocoder": Generator()})
    assert compiled(outer) is outer
    assert builds
    same(outer.vocoder.forward, noise(2, 5, 5))
    with pytest.warns(TrtwaveWarning, match="expected a torch tensor"), pytest.raises(TypeError):
        outer.vocoder(noise(2, 5, 5).numpy())


def test_build_takes_an_unknown_module_with_an_example(tmp_path):
    module, x = Decoder(), noise(1, 7, 20)
    with pytest.raises(InputError, match="`example`"):
        trtwave.build(module, tmp_path, sample_rate=8000)
    with pytest.raises(InputError, match=r"hop=256 .* a hop of 6"):
        trtwave.build(module, tmp_path, x, 8000, hop=256)
    with pytest.raises(InputError, match="TorchScript"), warnings.catch_warnings(action="ignore"):
        trtwave.build(torch.jit.trace(module, x), tmp_path, x, 8000)
    with trtwave.load(trtwave.build(module, tmp_path, x, 8000, arch="cpu"), device="cpu") as vocoder:
        assert snr(module(x[..., :11])[0, 0], vocoder({"x": x[0, :, :11].numpy()})) > 90


def test_a_codecs_decode_draws_the_modules_own_noise(same):
    class Codec(Snac):
        encode, decode = None, Snac.forward

    torch.manual_seed(0)
    module = compiled(well_scaled(Codec(replace(SNAC, latents=8, channels=16, strides=(3, 2)), (4, 2, 1))))
    for frames, batch in (1, 1), (9, 2):
        same(module.decode, example(module, frames, batch))
    with pytest.raises(InputError, match="0 to 4,095"):
        module.decode([each + 4096 for each in example(module, 2)])


def test_bigvgan(same):
    torch.manual_seed(0)
    sizes = replace(BIGVGAN_BASE, bands=5, channels=8, strides=[4], upsample_kernels=[8])
    module = compiled(well_scaled(BigVgan(replace(sizes, block_kernels=[3], dilations=[(1, 3)]))))
    same(module.forward, example(module, 5, 2))


class Harmonics(nn.Module):
    def forward(self, pitch):
        return (pitch.cumsum(1) / 2000).sin() + 0.1 * torch.randn_like(pitch), None, None


class Stft(nn.Module):
    def __init__(self):
        super().__init__()
        self.window = torch.hann_window(8)

    def transform(self, audio):
        spectrum = torch.stft(audio, 8, 2, window=self.window, return_complex=True)
        return spectrum.abs(), spectrum.angle()

    def inverse(self, size, phase):
        return torch.istft(torch.polar(size, phase), 8, 2, window=self.window)[:, None]


class Kokoro(nn.Module):
    """It has the layers and the call of Kokoro's decoder."""

    def __init__(self, loudness=1):
        super().__init__()
        torch.manual_seed(0)
        self.F0_conv, self.style, self.loudness = nn.Conv1d(2, 7, 3, 2, 1), nn.Linear(3, 7), loudness
        self.encode, self.decode = nn.InstanceNorm1d(7), nn.ConvTranspose1d(7, 10, 12, 6, 3)
        parts = {"f0_upsamp": nn.Upsample(scale_factor=6), "m_source": Harmonics(), "stft": Stft()}
        self.generator = nn.ModuleDict(parts | {"mix": nn.Conv1d(10, 10, 1)})

    def forward(self, asr, F0_curve, N, s):
        parts, x = self.generator, asr + self.F0_conv(torch.stack([F0_curve / 200, N], 1))
        x = nn.functional.pad(self.decode(self.encode(x) * self.style(s)[..., None]), (1, 0), "reflect")
        source = parts.m_source(parts.f0_upsamp(F0_curve[:, None]).transpose(1, 2))[0] * self.loudness
        x = x + parts.mix(torch.cat(parts.stft.transform(source[..., 0]), 1))
        return parts.stft.inverse(x[:, :5].exp(), x[:, 5:].sin())

    def example(self, batch, frames):
        return noise(batch, 7, frames), 150 + noise(batch, 2 * frames), noise(batch, 2 * frames), noise(batch, 3)


def test_kokoros_harmonic_source_stays_in_torch(same):
    module = compiled(nn.ModuleDict({"decoder": Kokoro()})).decoder
    for size in (1, 20), (2, 7), (1, 150):
        same(module.forward, *module.example(*size))
    with pytest.raises(InputError, match="computes something other"):
        compiled(Kokoro(loudness=2), module.example(1, 20))


@pytest.fixture
def transformers():
    torch.manual_seed(0)
    return pytest.importorskip("transformers")


HIFIGAN = {
    "upsample_initial_channel": 16,
    "upsample_rates": [4, 2],
    "upsample_kernel_sizes": [8, 4],
    "resblock_kernel_sizes": [3],
    "resblock_dilation_sizes": [[1, 3]],
}


def test_the_decoder_of_a_multi_speaker_vits(transformers, same):
    sizes = {"hidden_size": 8, "ffn_dim": 8, "flow_size": 6, "num_hidden_layers": 1, "spectrogram_bins": 9}
    model = transformers.VitsModel(
        transformers.VitsConfig(num_speakers=3, speaker_embedding_size=4, **sizes, **HIFIGAN)
    )
    ids = torch.tensor([[3, 1, 4, 1, 5]])
    expected = seeded(model.eval(), ids, speaker_id=1).waveform
    assert snr(expected, seeded(compiled(model), ids, speaker_id=1).waveform) > 90
    same(model.decoder.forward, noise(2, 6, 6), noise(2, 4, 1))
    same(model.decoder.forward, noise(1, 6, 30))


def test_speecht5s_vocoder_with_and_without_a_batch(transformers, same, builds):
    config = transformers.SpeechT5HifiGanConfig(model_in_dim=5, initializer_range=0.2, **HIFIGAN)
    module = compiled(transformers.SpeechT5HifiGan(config).eval())
    assert builds
    for shape in (5, 5), (12, 5), (1, 5, 5), (2, 9, 5):
        same(module.forward, noise(*shape))


def test_dac_decodes_codes_or_latents_and_its_forward_uses_the_engine(transformers, same):
    sizes = {"encoder_hidden_size": 2, "decoder_hidden_size": 16, "downsampling_ratios": [2, 5], "n_codebooks": 3}
    module = transformers.DacModel(transformers.DacConfig(codebook_size=16, **sizes)).eval()
    audio, codes = noise(1, 1, 200), noise(2, 3, 9).abs().mul(4).long()
    expected = module(audio).audio_values
    same(compiled(module).decode, audio_codes=codes)
    same(module.decode, audio_codes=codes[:, :2])
    same(module.decode, noise(1, 8, 8), return_dict=False)
    assert snr(expected, module(audio).audio_values) > 90


ENGINES = [
    pytest.param("cpu", {"precision": "fp16"}, id="cpu"),
    pytest.param("cuda", {"backend": "cuda", "options": {"no_tune": True}}, id="cuda", marks=pytest.mark.gpu),
]


@pytest.mark.parametrize(("device", "engine"), ENGINES)
def test_an_fp16_engine_follows_a_cast_and_is_never_stale(device, engine):
    torch.manual_seed(0)
    module = well_scaled(Snac(replace(SNAC, latents=16, channels=64, strides=(4, 2)), (4, 2, 1))).to(device)
    codes = [each.to(device) for each in example(module, 30, 2)]
    expected = seeded(module, codes).cpu()
    compiled(module, [codes], device=device, **engine)
    for dtype in (torch.float32, torch.float16):
        audio = seeded(module.to(dtype), codes)
        assert (audio.dtype, audio.device) == (dtype, codes[0].device)
        assert snr(expected, audio.cpu()) > 45
    for each in module.post.parameters():
        each.data.neg_()
    with pytest.warns(TrtwaveWarning, match="weights have changed"):
        assert snr(-expected, seeded(module, codes).cpu()) > 45


@pytest.mark.parametrize(("device", "engine"), ENGINES)
def test_kokoro_on_an_fp16_engine(device, engine):
    module = Kokoro().to(device)
    module.generator.stft.window = module.generator.stft.window.to(device)
    inputs = [each.to(device) for each in module.example(2, 30)]
    expected = seeded(module, *inputs).cpu()
    assert snr(expected, seeded(compiled(module, inputs, device=device, **engine), *inputs).cpu()) > 45
