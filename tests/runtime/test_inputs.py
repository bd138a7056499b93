"""Named inputs of any rate, type and layout, through calls, lists, batches and streams."""

import asyncio
import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.runtime.toy import HOP, LIMIT, SPEC, assert_close, expected, piece, stacked, toy_vocoder, utterance
from trtwave.bundle.shapes import Context
from trtwave.core.arrays import HOST
from trtwave.errors import InputError
from trtwave.models.segment import Segment
from trtwave.runtime.inputs import EngineForm, InputReader, cut
from trtwave.runtime.live import audio_in_pieces
from trtwave.runtime.vocoder import like_source

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def toy():
    return toy_vocoder()


def engine_form(inputs):
    reader = InputReader(SPEC)
    return reader.convert(reader.read(inputs, "It"))


@pytest.mark.parametrize("frames", [4, 5, 64, 65, 66, 200])
def test_a_mapping_gives_the_models_audio_whole_or_split(toy, frames):
    inputs = utterance(frames, 3)
    assert_close(expected(inputs, 8), toy(inputs, seed=8))
    assert_close(expected(inputs, 8, 0.25), asyncio.run(toy.acall(inputs, seed=8, sigma=0.25)))
    assert [each.name for each in toy.inputs] == list(inputs)


def test_speakers_share_a_batch_in_a_list_and_with_padding(toy):
    lengths = [9, 4, 9]
    whole = [utterance(9, seed) for seed in range(3)]
    short = [piece(each, 0, length) for each, length in zip(whole, lengths, strict=True)]
    padded = stacked(whole)
    padded["codes"][1, :, 4:], padded["f0"][1, 8:] = -100, np.nan
    for inputs, listed, row in zip(short, toy(short, seed=0), toy(padded, lengths=lengths, seed=0), strict=True):
        assert_close(expected(inputs), listed)
        assert_close(np.pad(expected(inputs), (0, 9 * HOP - listed.size)), row)
    assert toy._scheduler.executor.batches == [(2, 9), (1, 4)] * 2


def test_arrays_may_be_of_any_kind_and_one_vector_serves_a_batch(toy):
    inputs, other = utterance(6, 2), utterance(6, 9)
    loose = inputs | {"codes": torch.tensor(inputs["codes"], dtype=torch.int16), "speaker": 2}
    loose |= {"style": inputs["style"].reshape(1, 5, 1).astype(np.float64), "f0": inputs["f0"].tolist()}
    audio = toy(loose, seed=0)
    assert isinstance(audio, torch.Tensor)
    assert_close(expected(inputs), audio.numpy())
    batch = stacked([inputs, other]) | {"style": inputs["style"], "speaker": 2}
    assert_close([expected(inputs), expected(other | {"style": inputs["style"]})], toy(batch, seed=0))


def test_any_of_the_noise_may_be_given(toy):
    inputs, noise = utterance(70), SPEC.draw(5, 1, 70)
    assert_close(expected(inputs, 5), toy(inputs, z=noise))
    assert_close(expected(inputs, 1, fast=noise["fast"]), toy(inputs | {"fast": noise["fast"]}, seed=1))
    with pytest.raises(InputError, match=r"^z .*'slow', 'fast'"):
        toy(inputs, z=noise["slow"])
    with pytest.raises(InputError, match="draws its own"):
        toy.open_stream().push(inputs | noise)


def test_the_engine_form_is_taken_as_it_is(toy):
    inputs = utterance(12, 1)
    batch = engine_form(inputs)
    alone = EngineForm({name: array[0] for name, array in batch.items()})
    assert_close(expected(inputs), toy(batch, seed=0)[0])
    assert_close(expected(inputs), toy(alone, seed=0))
    pieces = [cut(SPEC, alone, start, start + 3) for start in range(0, 12, 3)]
    assert_close(expected(inputs), np.concatenate(list(toy.stream(pieces, seed=0))))


@settings(max_examples=40)
@given(
    frames=st.integers(4, 90),
    sizes=st.lists(st.sampled_from([0, 1, 1, 2, 3, 7, 80]), min_size=1, max_size=4).filter(any),
    vectors=st.sampled_from([None, True]),
    batch=st.sampled_from([None, 1, 3]),
)
def test_a_stream_equals_the_whole_for_pieces_of_any_length(frames, sizes, vectors, batch):
    utterances = [utterance(frames, seed) for seed in range(batch or 1)]
    inputs, audios, start = stacked(utterances) if batch else utterances[0], [], 0
    with toy_vocoder().open_stream(seed=0) as live:
        for index, size in enumerate(sizes * frames):
            if start < frames:
                audios.append(live.push(piece(inputs, start, start := start + size, index == 0 or bool(vectors))))
        audio = np.concatenate([*audios, live.finish()], -1)
    assert_close([expected(each) for each in utterances], np.atleast_2d(audio))


def test_a_window_takes_more_context_to_reach_the_shortest_length():
    vocoder, inputs = toy_vocoder(16, min_frames=9), utterance(25)
    assert_close(expected(inputs), vocoder(inputs, seed=0))
    pieces = [piece(inputs, start, start + 1) for start in range(25)]
    assert_close(expected(inputs), np.concatenate(list(vocoder.stream(pieces, seed=0))))


def test_an_utterance_that_is_too_short_is_refused_and_its_stream_may_go_on(toy):
    inputs = utterance(6)
    with pytest.raises(InputError, match="Utterance 1 has 3 frames, and this model needs at least 4"):
        toy([inputs, utterance(3)])
    live = toy.open_stream(seed=0)
    assert live.push(piece(inputs, 0, 3)).size == 0
    with pytest.raises(InputError, match="needs at least 4"):
        live.finish()
    assert_close(expected(inputs), np.concatenate([live.push(piece(inputs, 3, 6)), live.finish()]))


def changed(name, change):
    inputs = utterance(6)
    return inputs | {name: change(inputs[name])}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.zeros((2, 6), int), "takes several inputs"),
        (utterance(6) | {"pitch": 1}, "unknown input 'pitch'"),
        ({name: each for name, each in utterance(6).items() if name != "f0"}, "lacks 'f0'"),
        (changed("f0", lambda f0: f0[:6]), r"'f0' .* has shape \[6\], and \[12\] is expected for 6 frames"),
        (changed("features", np.transpose), r"'features' .* has shape \[3, 6\], and \[6, 3\]"),
        (changed("codes", np.transpose), r"'codes' .* has shape \[6, 2\]"),
        (changed("codes", np.float32), "'codes' .* holds float32, and an array of integer codes"),
        (changed("style", lambda style: style[:4]), r"'style' .* has shape \[4\]"),
        (changed("style", lambda style: style * np.nan), "'style' .* holds NaN"),
        (changed("f0", lambda f0: np.append(f0[1:], np.inf)), "'f0' .* holds NaN or infinity"),
        (changed("codes", lambda codes: codes * 0 + LIMIT), "'codes' .* the code 50, and 0 to 49"),
        (changed("codes", lambda codes: codes * 0 - 1), "the code -1"),
        (changed("speaker", lambda speaker: 7), "'speaker' .* the code 7"),
    ],
)
def test_a_bad_input_is_named_in_a_call_and_in_a_stream(toy, inputs, message):
    good = utterance(6, 1)
    with pytest.raises(InputError, match=message):
        toy([good, inputs])
    live = toy.open_stream(seed=0)
    with pytest.raises(InputError, match=message):
        live.push(inputs)
    assert_close(expected(good), np.concatenate([live.push(good), live.finish()]))


def test_a_bad_code_reaches_no_dense_engine_and_spoils_no_other_row(toy):
    good, bad = (engine_form(each) for each in (utterance(6), changed("codes", lambda codes: codes + 1000)))
    segments = [Segment({name: each[name][0] for name in each}, np.empty(24, np.float32), 6) for each in (good, bad)]
    outcomes = toy._scheduler.executor.run(segments)
    assert [np.isfinite(each.high) for each in outcomes] == [True, False]
    assert_close(expected(utterance(6), sigma=0), segments[0].out)


def test_a_stream_takes_its_vectors_first_and_they_may_not_change(toy):
    inputs, live = utterance(8), toy.open_stream()
    with pytest.raises(InputError, match="lacks 'style', which a stream takes with its first piece"):
        live.push(piece(inputs, 0, 4, vectors=False))
    live.push(piece(inputs, 0, 4))
    inputs["style"][0] += 1
    with pytest.raises(InputError, match="changes 'style'"):
        live.push(piece(inputs, 4, 8, vectors=True))


def test_a_model_that_is_not_streamable_is_never_cut():
    vocoder, inputs = toy_vocoder(2000, streamable=False, receptive_field=Context(0, 0)), utterance(2000)
    wanted = expected(inputs, spec=vocoder.spec)
    assert_close(wanted, vocoder(inputs, seed=0))
    live = vocoder.open_stream(seed=0)
    assert [live.push(piece(inputs, start, start + 1000)).size for start in (0, 1000)] == [0, 0]
    for refused in (lambda: live.push(piece(inputs, 5, 6))), lambda: vocoder(utterance(2001)):
        with pytest.raises(InputError, match=r"2,001 frames, and the engine takes 2,000.*--max-shape"):
            refused()
    assert_close(wanted, live.finish())

    async def served():
        return [audio async for audio in audio_in_pieces(vocoder.open_stream(seed=0), inputs, [32] * 99)]

    assert_close([wanted], asyncio.run(served()))


def test_streams_that_cannot_be_cut_own_and_check_their_pieces_and_join_them_once(monkeypatch):
    vocoder = toy_vocoder(streamable=False, receptive_field=Context(0, 0))
    utterances, joins = [utterance(12, seed) for seed in range(5)], []
    streams, batch, join = [vocoder.open_stream(seed=0) for _ in utterances], stacked(utterances), HOST.join
    monkeypatch.setattr(HOST, "join", lambda *arguments: joins.append(arguments) or join(*arguments))
    for start in 0, 4, 8:
        pieces = copy.deepcopy(piece(batch, start, start + 4))
        pieces["f0"][3, 1], good = np.nan, pieces["f0"][3, 1]
        with pytest.raises(InputError, match=r"^Stream 3: .*NaN"):
            vocoder.push_many(streams, pieces)
        pieces["f0"][3, 1] = good
        vocoder.push_many(streams, pieces)
        pieces["f0"][:] = 0
    assert not joins
    assert_close([expected(each, spec=vocoder.spec) for each in utterances], vocoder.push_many(streams, None, True))


@pytest.mark.parametrize("overhang", [-3, 0, 5])
@pytest.mark.parametrize("frames", [6, 100])
def test_a_call_gives_whole_frames_and_a_compiled_module_its_own_length(overhang, frames):
    vocoder, inputs = toy_vocoder(overhang=overhang), utterance(frames)
    own = expected(inputs, spec=vocoder.spec)[: HOP * frames + overhang]
    assert vocoder(inputs).size == HOP * frames
    for each in stacked([inputs]), engine_form(inputs):
        assert_close([own], like_source(vocoder)(each, seed=0))


def test_what_needs_a_mel_or_a_rate_says_so(toy):
    inputs = utterance(6)
    for refused, message in [
        (lambda: toy(inputs, denoise=0.1), "only a voice that takes a mel"),
        (lambda: toy(engine_form(inputs), denoise=0.1), "only a voice that takes a mel"),
        (lambda: toy.open_stream(denoise=[0, 0.1]), "only a voice that takes a mel"),
        (lambda: toy.denoise(np.zeros(99)), "no denoiser"),
        (lambda: toy.mel(np.zeros(999)), "its own encoder"),
        (lambda: toy(inputs, sample_rate=8000), "--sampling-rate"),
        (lambda: toy.encode({}), "no encoder"),
    ]:
        with pytest.raises(InputError, match=message):
            refused()
    assert toy.sample_rate is None
