import random

import numpy as np
import pytest
import soxr

from tests.support import snr
from trtwave.audio.delivery.resampler import Resampler

RATES = [(22050, 8000), (22050, 48000), (24000, 8000), (44100, 1000), (8000, 48000), (22050, 16001)]


def streamed(rates, whole, seed, detour):
    """Resamples pieces of any lengths. `detour(resampler, piece, last)` may first try any state in another way."""
    rng, resampler, made, start, last = random.Random(seed), Resampler(rates), [], 0, False
    while not last:
        piece = whole[:, start : (start := start + rng.choice([1, 256, 4096, 9000]))]
        last = start >= whole.shape[1]
        if rng.random() < 0.5:
            detour(resampler, piece, last)
        audio, resampler = resampler.after(piece, last)
        made.append(audio)
    return np.hstack(made)


def noise(*shape):
    return np.random.default_rng(0).normal(0, 0.2, shape).astype(np.float32)


@pytest.mark.parametrize("rates", RATES, ids=str)
@pytest.mark.parametrize("shape", [(1, 90_000), (3, 30_000)], ids=str)
def test_a_piece_that_is_tried_twice_leaves_the_bits_of_the_whole_audio(rates, shape):
    whole = noise(*shape)
    audio = streamed(rates, whole, 0, lambda resampler, piece, last: resampler.after(piece.copy(), last))
    assert np.array_equal(audio, soxr.resample(whole.T, *rates).T)


@pytest.mark.parametrize("rates", RATES, ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_a_piece_that_is_taken_back_leaves_only_rounding(rates, seed):
    def other(resampler, piece, last):
        resampler.after(piece, not last) if seed == 2 else resampler.after(1 - piece, last)

    whole = noise(1 + seed % 2, 90_000)
    audio, wanted = streamed(rates, whole, seed, other), soxr.resample(whole.T, *rates).T
    assert audio.shape == wanted.shape
    assert snr(wanted, audio) > (110 if 16001 in rates else 125)  # soxr rounds a ratio that has no small terms.


def test_a_long_stream_keeps_only_its_latest_pieces():
    resampler = Resampler((22050, 8000))
    for _ in range(50):
        _, resampler = resampler.after(noise(1, 4096), False)
    assert len(resampler.past) <= 3
