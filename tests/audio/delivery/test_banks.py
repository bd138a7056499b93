import random

import numpy as np
import pytest
import soxr

from trtwave.audio.delivery import banks
from trtwave.audio.delivery.banks import Piece
from trtwave.audio.delivery.converter import convert_pieces, new_lane
from trtwave.audio.delivery.format import Format


@pytest.mark.parametrize("seed", range(12))
def test_streams_that_fall_in_and_out_of_step_each_get_the_bits_of_their_whole_audio(seed, monkeypatch):
    """Some steps are made twice, as after a push that failed."""
    monkeypatch.setattr(banks, "_HISTORY", 12000)
    rng, wanted = random.Random(seed), Format(22050, [8000, 48000, 16001, 44100][seed % 4], "float32")
    shapes = [(*rng.choice([(), (), (), (1,), (1,), (2,)]), rng.randint(1, 20000)) for _ in range(60)]
    wholes = [np.random.default_rng(index).normal(size=shape).astype(np.float32) for index, shape in enumerate(shapes)]
    lanes, made = [new_lane(wanted) for _ in wholes], [[] for _ in wholes]
    places, widths = dict.fromkeys(range(len(wholes)), 0), set()
    while places:
        usual, pieces = rng.choice([0, 100, 1024, 2048]) if widths else 300, {}
        for index, place in places.items():
            if rng.random() < 0.95:
                stop = place + (usual if rng.random() < 0.95 else 512)
                pieces[index] = Piece(lanes[index], wholes[index][..., place:stop], stop >= shapes[index][-1])
        for _ in range(rng.choice([1, 1, 2])):
            results = convert_pieces(wanted, list(pieces.values()))
        for (index, piece), (audio, _, lanes[index]) in zip(pieces.items(), results, strict=True):
            made[index].append(audio)
            places[index] += piece.audio.shape[-1]
            widths.update(map(len, lanes[index][0].past))
            if piece.last:
                del places[index]
    assert max(widths) > 8
    for whole, own in zip(wholes, made, strict=True):
        assert np.array_equal(np.concatenate(own, -1), soxr.resample(whole.T, *wanted[:2]).T)


def test_long_streams_leave_their_bank_and_forget_their_past():
    wanted = Format(22050, 8000, "mulaw")
    lanes, kept = [new_lane(wanted) for _ in range(4)], []
    for _ in range(6):
        pieces = [Piece(lane, np.zeros(60_000, np.float32), False) for lane in lanes]
        lanes = [lane for _, _, lane in convert_pieces(wanted, pieces)]
        kept.append([len(piece) for piece in lanes[0][0].past])
    assert (kept[1], kept[-1]) == ([4, 4], [1])


def test_only_the_loud_stream_of_a_bank_counts_saturated_samples():
    wanted = Format(22050, 8000, "int16")
    pieces = [Piece(new_lane(wanted), np.full(4000, level, np.float32), True) for level in (0.1, 2, 0.1, 0.1)]
    assert [count > 0 for _, count, _ in convert_pieces(wanted, pieces)] == [False, True, False, False]
