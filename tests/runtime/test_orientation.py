"""A mel may come as [frames, bands]. One with as many frames as bands is never read the wrong way."""

import numpy as np
import pytest

import trtwave
from tests.runtime.support import STOCK, Echo, cut, echoed, vocoder_on
from tests.support import random_inputs
from trtwave.errors import InputError
from trtwave.models.waveglow.spec import WaveGlowSpec
from trtwave.runtime.vocoder import like_source, with_layout

pytestmark = pytest.mark.filterwarnings("error::trtwave.errors.TrtwaveWarning")

LATENT = type("Latent", (WaveGlowSpec,), {"takes_log_mel": False})(**vars(STOCK))


@pytest.fixture
def echo():
    return vocoder_on(Echo())


@pytest.fixture(scope="module")
def quiet_start(speech):
    """Its first 160 frames show nothing of which axis is time."""
    return np.hstack([np.random.default_rng(0).normal(-10, 0.3, (80, 160)).astype(np.float32), speech[:, 60:]])


def streamed(vocoder, pieces):
    return np.concatenate(list(vocoder.stream(pieces)), -1)


def test_a_mel_is_turned_by_its_shape_its_list_or_its_content(echo, speech, quiet_start):
    square, unclear = speech[:, 60:140], quiet_start[:, :80]
    assert np.array_equal(echo(speech.T), echoed(speech))
    assert np.array_equal(echo({"mel": speech.T}), echoed(speech))
    assert np.array_equal(echo(square), echoed(square))
    assert np.array_equal(echo(square.T), echoed(square))
    assert np.array_equal(echo([unclear.T, speech.T])[0], echoed(unclear))
    assert np.array_equal(echo([unclear, speech])[0], echoed(unclear))


def test_latents_are_never_judged_by_their_content(speech):
    vocoder, latents = vocoder_on(Echo(), spec=LATENT), speech[:, 60:140].T  # As a log-mel, they would be turned.
    assert np.array_equal(vocoder(latents), echoed(latents))
    assert np.array_equal(streamed(vocoder, [latents]), echoed(latents))
    vocoder(speech.T)
    assert np.array_equal(vocoder({"mel": latents}), echoed(latents))
    with pytest.raises(InputError, match="frames_first"):
        vocoder(latents)


def test_an_unclear_square_is_upright_until_the_vocoder_has_had_frames_first_input(echo, speech, quiet_start):
    unclear = quiet_start[:, :80]
    assert np.array_equal(echo(unclear), echoed(unclear))
    assert np.array_equal(streamed(echo, [unclear]), echoed(unclear))
    streamed(echo, [speech.T])
    for refused in (
        (lambda: echo(unclear)),
        (lambda: streamed(echo, [unclear])),
        lambda: echo([unclear, speech, speech.T]),
    ):
        with pytest.raises(InputError, match=r"load\(frames_first=True\)"):
            refused()
    assert echo(np.full((80, 80), -11.5)).size == 80 * 256  # Silence is the same either way.


@pytest.mark.parametrize("spec", [STOCK, LATENT], ids=["mel", "latents"])
@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_a_stream_holds_unclear_squares_until_a_later_piece_decides(quiet_start, spec, turn):
    live, buffer, audios = vocoder_on(Echo(), spec=spec).open_stream(), np.empty((80, 80), np.float32), []
    for piece in cut(quiet_start[:, :480], [80]):
        buffer[:] = turn(piece)
        audios.append(live.push(buffer))
    assert [audio.size for audio in audios[:2]] == [0, 0]
    assert bool(audios[-1].size) == spec.takes_log_mel
    audios += [live.push(turn(quiet_start[:, 480:])), live.finish()]
    assert np.array_equal(np.concatenate(audios), echoed(quiet_start))


def test_a_refused_or_empty_piece_does_not_turn_a_stream(echo, speech, quiet_start):
    live = echo.open_stream()
    with pytest.raises(InputError, match="NaN"):
        live.push(speech.T * np.nan)
    audios = [live.push(np.empty((0, 80))), live.push(quiet_start[:, :10]), live.push(np.empty((0, 80)))]
    for bad, message in (speech * np.nan, "NaN"), (speech.T, "is transposed, and those before it were upright"):
        with pytest.raises(InputError, match=message):
            live.push(bad)
    audios += [*map(live.push, cut(quiet_start[:, 10:], [80])), live.finish()]
    assert np.array_equal(np.concatenate(audios), echoed(quiet_start))
    assert np.array_equal(echo(quiet_start[:, :80]), echoed(quiet_start[:, :80]))


@pytest.mark.parametrize("frames_first", [True, False])
def test_a_declared_layout_is_followed_whatever_the_content(speech, frames_first):
    vocoder, turn = with_layout(vocoder_on(Echo()), frames_first), np.transpose if frames_first else np.asarray
    square = np.ascontiguousarray(speech[:, 60:140].T)
    assert np.array_equal(vocoder(turn(square).copy()), echoed(square))
    assert vocoder.open_stream().push(turn(square)).size == (80 - 17) * 256
    assert turn(vocoder.mel(np.sin(np.arange(999)))).shape == (80, 4)
    with pytest.raises(InputError, match=f"frames_first={frames_first}"):
        vocoder(turn(speech).T)


def test_a_compiled_modules_input_is_never_turned(echo, speech):
    square = speech[:, 60:140].T
    assert np.array_equal(like_source(echo)(square), echoed(square))


def test_load_takes_the_layout(deep, deep_bundle):
    mel = random_inputs(deep.spec, deep.spec.bands)[0]
    with trtwave.load(deep_bundle, device="cpu", frames_first=True) as vocoder:
        assert np.array_equal(vocoder(mel.T, seed=0), deep({"mel": np.stack([mel])}, seed=0)[0])
    with pytest.raises(InputError, match=r"^frames_first "):
        trtwave.load(deep_bundle, frames_first="yes")
