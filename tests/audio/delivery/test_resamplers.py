import random

import numpy as np
import pytest
import soxr

from trtwave.audio.delivery import resamplers
from trtwave.audio.delivery.converter import Converter, convert_pieces
from trtwave.audio.delivery.format import Format


@pytest.mark.parametrize("seed", range(8))
def test_streams_that_fall_in_and_out_of_step_each_get_the_bits_of_their_whole_audio(seed, monkeypatch):
    monkeypatch.setattr(resamplers, "_HISTORY", 9000)
    rng, rate, count = random.Random(seed), [8000, 48000, 16001, 44100][seed % 4], 40
    wholes = [
        np.random.default_rng(index).normal(size=rng.randint(1, 14000)).astype(np.float32) for index in range(count)
    ]
    converters, made = [Converter(Format(22050, rate, "float32")) for _ in wholes], [[] for _ in wholes]
    places, widths = dict.fromkeys(range(count), 0), set()
    while places:
        usual = rng.choice([0, 100, 1024, 2048])
        sizes = {index: usual if rng.random() < 0.95 else 512 for index in places if rng.random() < 0.95} or {
            min(places): 1
        }
        pieces = [wholes[index][places[index] :][:size] for index, size in sizes.items()]
        lasts = [places[index] + size >= len(wholes[index]) for index, size in sizes.items()]
        results = convert_pieces([converters[index] for index in sizes], pieces, lasts)
        for (index, size), last, result in zip(sizes.items(), lasts, results, strict=True):
            made[index].append(result)
            places[index] += size
            if last:
                del places[index]
            else:
                widths.add(converters[index].resampler.bank.width)
    assert {1} < widths
    for whole, own in zip(wholes, made, strict=True):
        assert np.array_equal(np.concatenate(own), soxr.resample(whole, 22050, rate))


def test_a_long_stream_keeps_no_history():
    converters = [Converter(Format(22050, 8000, "mulaw")) for _ in range(4)]
    for _ in range(5):
        convert_pieces(converters, [np.zeros(1 << 16, np.float32)] * 4, [False] * 4)
    assert [each.resampler.past() for each in converters] == [[]] * 4


@pytest.mark.parametrize("late", [False, True], ids=["before", "during"])
def test_forks_that_are_dropped_leave_their_streams_whole_even_if_they_run_during_the_retry(late, monkeypatch):
    wholes = np.random.default_rng(0).normal(0, 0.1, (8, 3, 3000)).astype(np.float32)
    converters, made = [Converter(Format(22050, 8000, "float32")) for _ in wholes], []
    take_turn = resamplers._Bank.take_turn

    def dropped():
        convert_pieces(forks, list(-wholes[:, 1]), [False] * 8)

    def overtaken(*arguments):
        monkeypatch.undo()
        dropped()
        return take_turn(*arguments)

    for step in range(3):
        if step == 1:
            forks = [each.fork() for each in converters]
            monkeypatch.setattr(resamplers._Bank, "take_turn", overtaken) if late else dropped()
        made.append(convert_pieces(converters, list(wholes[:, step]), [step == 2] * 8))
    for whole, own in zip(wholes, zip(*made, strict=True), strict=True):
        assert np.array_equal(np.concatenate(own), soxr.resample(whole.ravel(), 22050, 8000))
