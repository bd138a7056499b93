import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.runtime.support import STOCK
from tests.support import random_model
from trtwave.core.arrays import arrays_of
from trtwave.models.noise import philox

ONES = 0xFFFFFFFF


def words(counter, key):
    return [int(word[0]) for word in philox(tuple(np.array([word], np.int64) for word in counter), key)]


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        ((0, 0, 0, 0), (0, 0), [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ((ONES, ONES, ONES, ONES), (ONES, ONES), [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            (0xA4093822, 0x299F31D0),
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_philox_gives_random123s_known_answers(counter, key, expected):
    assert words(counter, key) == expected


def test_the_documented_vector():
    expected = [0.991137, -0.924663, -0.617609, -0.482068, -0.153638, 0.180826, 0.831735, 0.19744]
    assert STOCK.draw(0, 1.0, 1)["z"][:, 0] == pytest.approx(expected, abs=1e-6)


def test_a_far_sample_with_a_wide_seed_follows_the_definition():
    seed, position, column, row = 0x123456789ABCDEF0, 2**27 + 5, 3, 6
    block = ((position * 32 + column) * 8 + row) // 4
    u = [((word >> 9) + 0.5) / 2**23 for word in words((block & ONES, block >> 32, 0, 0), (0x9ABCDEF0, 0x12345678))]
    expected = 0.6 * math.sqrt(-2 * math.log(u[2])) * math.cos(2 * math.pi * u[3])
    assert block >> 32
    assert STOCK.draw(seed, 0.6, 1, position)["z"][row, column] == pytest.approx(expected, abs=1e-6)


@settings(max_examples=30)
@given(st.integers(0, 2**64 - 1), st.integers(0, 9), st.integers(1, 9))
def test_any_stretch_can_be_drawn_alone(seed, position, frames):
    spec = random_model(hop=6, upsample_kernel=12, widths=(6,)).spec  # whose frames are not whole blocks
    whole = spec.draw(seed, 1.0, position + frames)["z"]
    assert np.array_equal(spec.draw(seed, 1.0, frames, position)["z"], whole[:, position:])


def test_it_is_white_and_normal():
    samples = STOCK.draw(7, 0.5, 1000)["z"].T.ravel() / 0.5
    moments = [np.mean(samples**power) for power in (1, 2, 3, 4)]
    assert moments == pytest.approx([0, 1, 0, 3], abs=0.05)
    assert max(abs(np.mean(samples[lag:] * samples[:-lag])) for lag in range(1, 9)) < 0.01


def test_torch_draws_the_same():
    drawn = STOCK.draw(2**64 - 1, 0.6, 5, 11, arrays_of(torch.zeros(1)))["z"]
    np.testing.assert_allclose(drawn.numpy(), STOCK.draw(2**64 - 1, 0.6, 5, 11)["z"], atol=1e-6)
