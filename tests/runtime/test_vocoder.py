import gc
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

import trtwave
from tests.runtime.support import Echo, build_on_cpu, cut, echoed, vocoder_on
from tests.support import random_inputs, random_model, snr
from trtwave.core import limits
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.runtime.checks import NonFiniteAudioError

pytestmark = pytest.mark.filterwarnings("error::trtwave.errors.TrtwaveWarning")


@pytest.fixture
def echo():
    return vocoder_on(Echo())


@pytest.mark.parametrize("frames", [1, 2, 87])
def test_every_frame_gives_256_samples_of_the_reference(deep, deep_model, frames):
    mel = random_inputs(deep.spec, frames)[0]
    audio = deep(mel, seed=3)
    assert (audio.shape, audio.dtype) == ((256 * frames,), np.float32)
    assert snr(deep_model.reference().infer(mel, deep.spec.draw(3, 0.6, frames)["z"]), audio) > 90


def test_a_batch_takes_its_own_noise(deep, deep_model):
    mel, z = random_inputs(deep.spec, 100, batch=3)
    expected = deep_model.reference().infer(mel, z)
    assert snr(expected, deep(mel, z=z)) > 90
    assert snr(expected, np.stack(deep(list(mel), z=list(torch.from_numpy(z))))) > 90


def test_without_a_seed_every_utterance_gets_fresh_noise(deep):
    mel = random_inputs(deep.spec, 2)[0]
    audios = [*deep([mel, mel]), deep(mel)]
    assert len({audio.tobytes() for audio in audios}) == 3


def test_the_denoiser_works_from_the_bundle_on_one_frame_and_strength_0_changes_nothing(deep):
    mel = random_inputs(deep.spec, 1)[0]
    plain = deep(mel, seed=1)
    assert np.array_equal(deep(mel, seed=1, denoise=0), plain)
    assert 0 < np.linalg.norm(deep(mel, seed=1, denoise=0.5)) < np.linalg.norm(plain)


def test_the_denoiser_removes_the_tones_at_eighths_of_the_sample_rate(deep):
    def tones(denoise):
        audio = deep(np.zeros((5, 24), np.float32), sigma=0, denoise=denoise)[2048:4096]
        return np.linalg.norm(np.fft.rfft(audio)[256::256])

    assert tones(1.0) < 0.3 * tones(0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_tensor_gives_a_tensor(echo, speech, dtype):
    mel = torch.tensor(speech, dtype=dtype, requires_grad=True)
    for audio in echo(mel), echo([mel.T])[0], torch.cat(list(echo.stream(cut(mel, [50])))):
        assert torch.equal(audio, mel[0].detach().float().repeat_interleave(256))


def test_the_result_has_the_form_of_the_input(echo, speech):
    assert echo(speech[None]).shape == (1, 406 * 256)
    assert [audio.shape for audio in echo((speech[:, :2], speech[None, :, :3]))] == [(512,), (1, 768)]
    assert echo([]) == []
    assert list(echo.stream([])) == []
    assert np.array_equal(echo(speech.astype(">f8")[:, ::-2]), echoed(speech[:, ::-2]))


@pytest.mark.parametrize(
    ("mel", "message"),
    [
        (np.zeros((128, 50)), r"\[128, 50\], and this voice takes 80 bands"),
        (np.zeros(80), r"shape \[80\]"),
        (np.zeros((1, 1, 80, 5)), "shape"),
        (np.zeros((80, 0)), "empty"),
        (np.zeros((0, 80, 5)), "empty"),
        (np.zeros((80, 5), np.int16), "holds int16"),
        (torch.zeros(80, 5, dtype=torch.complex64), "holds torch.complex64"),
        ("hello.npy", "is a str"),
        (None, "is a NoneType"),
        ([np.zeros((80, 5)), np.zeros((64, 5))], "Mel 1 has shape"),
        ([np.zeros((2, 80, 5))], "Mel 0 is itself a batch"),
        ([np.zeros((80, 5)), torch.zeros(80, 5)], "mixes NumPy and torch"),
        ([[[1.0], [1.0, 2.0]]], "Mel 0 is not an array"),
        (np.broadcast_to(np.float32(-5), (80, limits.MEL_FRAMES + 1)), "limit is 4,194,304"),
    ],
)
def test_a_mel_that_cannot_be_used_is_refused(echo, mel, message):
    with pytest.raises(InputError, match=message):
        echo(mel)


@pytest.mark.parametrize(
    "options",
    [
        *({"sigma": value} for value in (-1, float("nan"), float("inf"), 1e39, 10**400, "0.6", {}, [0.6, 0.6])),
        *({"seed": value} for value in (-1, 2**64, 1.5, True, [])),
        *({"denoise": value} for value in (-0.1, True)),
        *({"z": value} for value in (np.zeros((8, 5)), np.zeros((8, 160), int))),
        *({"cuda_stream": value} for value in ("default", -1, np.zeros(2), [])),
        *({"context": value} for value in ("exact", None, np.zeros(2))),
        *({"lengths": value} for value in (0, 6, 1280, [2, 2], "5", 2.5, True, [None], np.ones((1, 1), int))),
        *({"sample_rate": value} for value in (8, "8000", 8000.5, True, 10**6, float("nan"), [8000])),
        *({"encoding": value} for value in ("ulaw", None, np.int16, ["int16"])),
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_option_is_refused_by_name(echo, speech, options):
    with pytest.raises(InputError, match=f"^{next(iter(options))} "):
        echo(speech[:, :5].copy(), **options)


@pytest.mark.parametrize("batch", [None, 1])
def test_the_common_call_skips_the_general_path_and_gives_its_bits(deep, monkeypatch, batch):
    mel, z = random_inputs(deep.spec, 9, batch)
    cases = {"seed": 2**64 - 1, "sigma": 0.5, "denoise": 0.1}, {"z": z}
    expected = [deep([mel], **(case | {"z": [z] if "z" in case else None}))[0] for case in cases]
    monkeypatch.setattr("trtwave.runtime.vocoder.Call", None)
    assert all(np.array_equal(deep(mel, **case), audio) for case, audio in zip(cases, expected, strict=True))


def test_options_may_be_arrays(deep):
    mel = random_inputs(deep.spec, 2, batch=2)[0]
    audio = deep(mel, seed=np.array([1, 2]), sigma=torch.tensor([0.5, 1]), denoise=np.float32(0))
    assert np.array_equal(audio, deep(mel, seed=[np.uint64(1), 2], sigma=(0.5, 1)))


@pytest.mark.parametrize(
    ("convert", "convention"),
    [
        (lambda mel: mel * 20 / np.log(10), "decibels"),
        (lambda mel: (mel - mel.min()) / np.ptp(mel), r"\[0, 1\]"),
        (lambda mel: np.exp(mel), "linear"),
        (lambda mel: 2 * mel, "power"),
        (lambda mel: (mel + 4).clip(-4, 4), r"\[-4, 4\]"),
        (lambda mel: np.log10(np.maximum(np.exp(mel - 2), 1e-5)), "base-10"),
    ],
)
def test_an_implausible_range_draws_one_warning_that_names_the_convention(echo, speech, convert, convention):
    with pytest.warns(TrtwaveWarning, match=f"Mel 1 runs from .* {convention}") as caught:
        echo([speech, convert(speech)])
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(TrtwaveWarning, match=convention) as caught:
        list(echo.stream(cut(convert(speech), [406, 16])))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_mel_that_is_not_finite_is_named_and_the_next_call_works(deep, value):
    good = random_inputs(deep.spec, 9)[0]
    bad = good[:, :4].copy()
    bad[2, 3] = value
    with warnings.catch_warnings(action="error"), pytest.raises(InputError, match="Mel 2 holds NaN or infinity"):
        deep([good, good[:, :1], bad, good[:, :4]], denoise=0.1)
    with pytest.raises(InputError, match="The mel holds NaN or infinity"):
        list(deep.stream([good, bad]))
    assert np.isfinite(deep(good)).all()


def test_fp16_overflow_is_an_error_that_names_it(tmp_path):
    with trtwave.load(build_on_cpu(random_model(), tmp_path, "fp16", 8), device="cpu") as vocoder:
        mel, z = random_inputs(vocoder.spec, 4)
        with pytest.raises(NonFiniteAudioError, match=r"fp16 overflow.*--precision fp32"):
            vocoder(mel, z=np.sign(z) * np.float32(3e38))
        with pytest.raises(InputError, match=r"linear.*fp16 overflow"):
            vocoder(np.exp(mel) * 1e7)


def test_ten_minutes_go_through_in_groups_that_fit_and_in_flat_memory(speech):
    executor, mel = Echo(gap=4), np.tile(speech, 128)
    tracemalloc.start()
    audio = vocoder_on(executor)(mel)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(audio, echoed(mel))
    assert peak < audio.nbytes + (2 << 20)
    assert max(map(len, executor.groups)) == 8
    assert max(map(max, executor.groups)) == 1024


def test_an_engine_that_packs_gets_many_short_utterances_at_once_with_no_padding(speech):
    executor, mels = Echo(gap=4), [speech[:, :length] for length in range(1, 101)]
    for mel, audio in zip(mels, vocoder_on(executor)(mels), strict=True):
        assert np.array_equal(audio, echoed(mel))
    assert executor.groups == [list(range(100, 0, -1))]


@pytest.mark.parametrize("frames", [256, 257, 476, 477, 900])
def test_an_engine_that_is_slow_to_change_length_gets_windows_of_one(speech, frames):
    executor, mel = Echo(), np.tile(speech, 3)[:, :frames]
    executor.window = 256
    assert np.array_equal(vocoder_on(executor)(mel), echoed(mel))
    assert {length for group in executor.groups for length in group} == {256}


def test_a_profile_too_short_for_the_context_says_so(speech):
    vocoder = vocoder_on(Echo(), max_frames=36)
    assert vocoder(speech[:, :36]).size == 36 * 256
    with pytest.raises(InputError, match=r"at most 36 frames .* needs 37"):
        vocoder(speech)


@pytest.mark.parametrize(("denoise", "held"), [(0, 17), (0.1, 20)])
def test_once_the_context_is_filled_every_piece_yields_audio(speech, denoise, held):
    executor, given = Echo(), []

    def pieces():
        buffer = np.empty((80, 16), np.float32)  # reused, as a producer may
        for piece in cut(speech[:, :400], [16]):
            buffer[:] = piece
            given.append(16)
            yield buffer

    seen = [(sum(given), audio) for audio in vocoder_on(executor).stream(pieces(), denoise=denoise)]
    assert [frames for frames, _ in seen] == [*range(32, 401, 16), 400]
    assert [audio.size // 256 for _, audio in seen] == [32 - held, *[16] * 23, held]
    assert np.array_equal(np.concatenate([audio for _, audio in seen]), echoed(speech[:, :400]))
    assert max(map(max, executor.groups)) == 16 + 2 * held + 2


def test_a_stream_keeps_to_one_kind_of_piece(echo, speech):
    for other in torch.tensor(speech), speech[None]:
        with pytest.raises(InputError, match="one kind of array and one batch size"):
            list(echo.stream([speech, other]))


def test_eight_threads_get_what_they_would_get_alone(deep):
    def work(seed):
        mel = random_inputs(deep.spec, 3 + seed, seed=seed)[0]
        return deep(mel, seed=seed, denoise=0.1) if seed % 2 else next(deep.stream([mel], seed=seed))

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(work, range(16)))
    assert all(np.array_equal(audio, work(seed)) for seed, audio in enumerate(together))


def test_closing_frees_the_engine_once_and_later_calls_say_so(speech):
    executor = Echo()
    with vocoder_on(executor) as vocoder:
        stream = vocoder.stream(cut(speech, [100]))
        next(stream)
    vocoder.close()
    assert executor.closes == 1
    for call in (lambda: vocoder(speech)), (lambda: next(stream)):
        with pytest.raises(InputError, match="closed"):
            call()


def test_a_vocoder_that_is_dropped_frees_its_engine_when_its_streams_end(speech):
    executor = Echo()
    stream = vocoder_on(executor).stream([speech])
    assert sum(audio.size for audio in stream) == 406 * 256
    gc.collect()
    assert executor.closes == 1


def test_a_voice_uses_its_own_mel_settings_and_sizes(tmp_path):
    settings = trtwave.audio.settings.MelSettings(16000, 600, 150, 500, 5, 50, 7000)
    model = replace(random_model(hop=150, upsample_kernel=600, widths=(6, 6, 4), layers=6), mel=settings)
    with trtwave.load(build_on_cpu(model, tmp_path, frames=24), device="cpu") as vocoder:
        mel = vocoder.mel(np.random.default_rng(0).normal(0, 0.1, 9000))
        assert (vocoder.mel_settings, mel.shape) == (settings, (5, 61))
        expected = model.reference().infer(mel, model.spec.draw(1, 0.6, 61)["z"])
        assert snr(expected, vocoder(mel, seed=1)) > 70
