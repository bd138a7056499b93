"""Many streams in one step: `push_many`, and the `apush` calls of one iteration of an event loop."""

import asyncio
import ctypes
import random
import time
from collections import defaultdict, deque
from contextlib import suppress

import numpy as np
import pytest
import soxr
import torch

from tests.runtime import toy
from tests.runtime.support import Echo, cut, echoed, eventually, vocoder_on
from trtwave.audio.delivery import parallel
from trtwave.audio.delivery.encodings import encode
from trtwave.core.arrays import HOST
from trtwave.errors import EngineError, InputError
from trtwave.models.native.launcher import segment_record
from trtwave.models.native.stacks import describe_stack
from trtwave.models.segment import Outcome
from trtwave.runtime.checks import NonFiniteAudioError

pytestmark = pytest.mark.filterwarnings("error")


class Fussy(Echo):
    """It overflows on a mel that holds a 1.5, and fails on one that holds a 1.75."""

    def run(self, segments, stream=None):
        if any((segment.inputs["mel"] == 1.75).any() for segment in segments):
            raise EngineError("Out of memory.")
        found = zip(super().run(segments, stream), segments, strict=True)
        return [each._replace(audio_finite=not (segment.inputs["mel"] == 1.5).any()) for each, segment in found]


@pytest.fixture
def engine():
    return Fussy(gap=4)


@pytest.fixture
def echo(engine):
    return vocoder_on(engine)


@pytest.fixture
def mels(speech):
    """Eight mels of 60 frames, whose echoes lie within [-1, 1]."""
    mels = np.stack([speech[:, 30 * index : 30 * index + 60] for index in range(8)])
    mels[:, 0] = np.random.default_rng(0).uniform(-0.5, 0.5, (8, 60))
    return mels


def push_many(vocoder, is_async, *arguments):
    return asyncio.run(vocoder.apush_many(*arguments)) if is_async else vocoder.push_many(*arguments)


def joined(steps):
    return np.stack([np.concatenate(own, -1) for own in zip(*steps, strict=True)])


@pytest.mark.parametrize("seed", range(12))
def test_streams_that_join_pause_and_finish_at_any_step_each_get_their_own_audio(seed):
    rng, vocoder, alive, ended = random.Random(seed), toy.toy_vocoder(), [], []
    batched = seed % 4 == 3
    while len(ended) < 20:
        for _ in range(rng.choice([0, 0, 1, 6])):
            own = len(alive) + 100 * len(ended)
            inputs = toy.utterance(rng.randint(4, 40), own)
            alive.append({"live": vocoder.open_stream(seed=own), "seed": own, "inputs": inputs, "at": 0, "audios": []})
        if rng.random() < 0.2:
            rng.shuffle(alive)
        usual, pieces = rng.choice([1, 3, 8]), []
        for each in alive:
            size = rng.choice([usual] * 9 + [None, 2])
            piece = size and toy.piece(each["inputs"], each["at"], each["at"] + size, seed % 3 == 0 or None)
            pieces.append(toy.stacked([piece]) if batched and piece else piece)
            each["at"] += size or 0
        finish = [each["at"] >= each["inputs"]["codes"].shape[1] for each in alive]
        audios = push_many(vocoder, seed % 2, [each["live"] for each in alive], pieces, finish)
        for each, audio in zip(alive, audios, strict=True):
            each["audios"] += [audio] if audio.size else []
        ended += [each for each, flag in zip(alive, finish, strict=True) if flag]
        alive = [each for each, flag in zip(alive, finish, strict=True) if not flag]
    for each in ended:
        wanted = toy.expected(each["inputs"], each["seed"])
        toy.assert_close([wanted] if batched else wanted, np.concatenate(each["audios"], -1))
    assert vocoder.stats().open_streams == len(alive)


def test_stacked_mappings_serve_as_the_pieces():
    vocoder, utterances = toy.toy_vocoder(), [toy.utterance(12, seed) for seed in range(5)]
    streams, batch = [vocoder.open_stream(seed=seed) for seed in range(5)], toy.stacked(utterances)
    steps = [vocoder.push_many(streams, toy.piece(batch, start, start + 4), start == 8) for start in (0, 4, 8)]
    toy.assert_close([toy.expected(each, seed) for seed, each in enumerate(utterances)], joined(steps))
    assert [batch for batch, _ in vocoder._scheduler.executor.batches] == [5, 5, 5]


@pytest.mark.parametrize("kind", [np.array, torch.tensor, list, lambda rows: list(torch.tensor(rows).mT)])
def test_a_step_is_one_batch_and_its_audio_is_of_the_pieces_kind_and_shares_no_memory(echo, engine, mels, kind):
    streams, buffer, steps = [echo.open_stream() for _ in mels], np.empty((8, 80, 20), np.float32), []
    for start in 0, 20, 40:
        buffer[:] = mels[..., start : start + 20]
        steps.append(echo.push_many(streams, kind(buffer)))
    steps.append(echo.push_many(streams, None, finish=True))
    assert np.array_equal(joined(steps), echoed(mels))
    assert engine.groups == [[20] * 8, [40] * 8, [56] * 8, [36] * 8]
    audio = steps[1][3]
    assert type(audio) is type(kind(buffer)[0])
    assert (audio.untyped_storage().nbytes() if torch.is_tensor(audio) else audio.base) in (None, 4 * 20 * 256)
    assert echo.push_many([], []) == []


@pytest.mark.parametrize(("rate", "encoding"), [(8000, "mulaw"), (22050, "int16"), (48000, "float32")])
def test_threads_convert_streams_and_lists_as_each_is_converted_alone(echo, mels, monkeypatch, rate, encoding):
    monkeypatch.setattr(parallel, "_SAMPLES_PER_THREAD", 1000)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(3))
    wanted = [
        encode(echoed(mel) if rate == 22050 else soxr.resample(echoed(mel), 22050, rate), encoding) for mel in mels
    ]
    streams = [echo.open_stream(sample_rate=rate, encoding=encoding) for _ in mels]
    steps = [echo.push_many(streams, mels[..., start : start + 10], start == 50) for start in range(0, 60, 10)]
    assert np.array_equal(joined(steps), wanted)
    assert np.array_equal(echo(list(mels), sample_rate=rate, encoding=encoding), wanted)
    assert np.array_equal(asyncio.run(echo.acall(mels, sample_rate=rate, encoding=encoding)), wanted)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", [np.array, list])
@pytest.mark.parametrize(("value", "error"), [(np.nan, InputError), (1.5, NonFiniteAudioError)])
def test_a_bad_piece_is_named_and_no_stream_changes(echo, mels, is_async, kind, value, error):
    streams = [echo.open_stream(sample_rate=8000) for _ in mels]
    steps, bad = [echo.push_many(streams, mels[..., :30])], mels[..., 30:].copy()
    bad[5, 9, 9] = value
    with pytest.raises(error, match=r"^Stream 5: .*No stream has advanced") as caught:
        push_many(echo, is_async, streams, kind(bad), True)
    assert caught.value.index == 5
    steps.append(push_many(echo, is_async, streams, kind(mels[..., 30:]), True))
    assert np.array_equal(joined(steps), echo(mels, sample_rate=8000))


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("options", [{}, {"sample_rate": 8000}], ids=["native", "resampled"])
@pytest.mark.parametrize("sign", [1, -1], ids=["the same pieces again", "other pieces"])
def test_a_crowd_runs_in_parts_and_a_fault_in_any_part_changes_no_stream(echo, engine, mels, is_async, options, sign):
    crowd = np.tile(mels, (25, 1, 1))
    crowd[:, 0] = np.random.default_rng(1).uniform(-0.5, 0.5, (200, 60))
    streams, steps = [echo.open_stream(**options) for _ in crowd], []
    for start in 0, 20, 40:
        for index, value, error in (3, np.nan, InputError), (199, 1.5, NonFiniteAudioError), (199, 1.75, EngineError):
            bad = crowd[..., start : start + 20].copy()
            bad[:, 0] *= sign
            bad[index, 9, 9] = value
            with pytest.raises(error) as caught:
                push_many(echo, is_async, streams, bad, start == 40)
            assert caught.value.index == (None if error is EngineError else index)
        steps.append(push_many(echo, is_async, streams, crowd[..., start : start + 20], start == 40))
    assert max(map(len, engine.groups)) < 200 or is_async
    assert np.array_equal(joined(steps), echo(crowd, **options))


def test_parts_keep_the_streams_of_a_bank_together_as_others_leave(echo, engine, mels):
    crowd = np.tile(mels, (16, 1, 1))
    streams = [echo.open_stream(sample_rate=8000) for _ in crowd]
    echo.push_many(streams, crowd[..., :20])
    echo.push_many(streams[6:], crowd[6:, :, 20:40])
    assert list(map(len, engine.groups)) == [64, 64, 90, 32]


def test_a_crowd_is_planned_during_its_first_part_and_handed_over_at_once(echo, engine, mels, monkeypatch):
    crowd, plans, transfers = np.tile(mels, (32, 1, 1)), [], []
    expected, plan, run, transfer = echo(crowd, sample_rate=8000), echo._planner.plan, engine.run, HOST.from_host_many

    def run_once_all_is_planned(*arguments):
        eventually(lambda: len(plans) == 4)
        return run(*arguments)

    monkeypatch.setattr(echo._planner, "plan", lambda *arguments: plans.append(None) or plan(*arguments))
    monkeypatch.setattr(engine, "run", run_once_all_is_planned)
    monkeypatch.setattr(HOST, "from_host_many", lambda audios: transfers.append(len(audios)) or transfer(audios))
    assert np.array_equal(echo.push_many([echo.open_stream(sample_rate=8000) for _ in crowd], crowd, True), expected)
    assert transfers == [256]


def test_tasks_that_keep_in_step_stay_in_their_banks(echo, mels, monkeypatch):
    """A third of these streams is no whole number of banks. A stream that left its bank would start soxr anew."""
    crowd, started = np.tile(mels, (20, 1, 1)), []
    start = soxr.ResampleStream
    monkeypatch.setattr(soxr, "ResampleStream", lambda *args: started.append(args[2]) or start(*args))

    async def call(stream, mel):
        pieces = [await stream.apush(mel[:, first : first + 20]) for first in range(0, mel.shape[1], 20)]
        return np.concatenate([*pieces, await stream.afinish()])

    async def main():
        return await asyncio.gather(*map(call, [echo.open_stream(sample_rate=8000) for _ in crowd], crowd))

    assert np.array_equal(asyncio.run(main()), echo(crowd, sample_rate=8000))
    assert sum(started) == len(crowd)
    assert min(started) > 1


def test_no_worker_still_converts_a_crowds_audio_once_its_push_has_failed(echo, mels, monkeypatch):
    crowd, converted = np.tile(mels, (16, 1, 1)), []
    crowd[-1, 9, 9] = np.nan
    monkeypatch.setattr("trtwave.runtime.pushes.convert", lambda steps: converted.append(time.sleep(0.2)))
    with pytest.raises(InputError, match="Stream 127"):
        echo.push_many([echo.open_stream(sample_rate=8000) for _ in crowd], crowd)
    assert len(converted) == 1


@pytest.mark.parametrize(
    "pieces_of",
    [
        iter,
        deque,
        lambda mels: dict(enumerate(mels)).values(),
        lambda mels: [defaultdict(list, mel=mel) for mel in mels],
        lambda mels: [mel.view(np.matrix) for mel in mels],
    ],
    ids=["iterator", "deque", "values of a dict", "subclass of dict", "subclass of ndarray"],
)
def test_pieces_may_come_in_any_container(echo, mels, pieces_of):
    streams = {echo.open_stream(): index for index in range(len(mels))}
    assert np.array_equal(echo.push_many(streams, pieces_of(mels), True), echoed(mels))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda mel: mel.to("meta"), "on the meta device"),
        (torch.Tensor.to_sparse, "nested or sparse"),
        (lambda mel: torch.nested.nested_tensor([mel.T, mel.T[:5]], layout=torch.jagged), "nested or sparse"),
    ],
    ids=["meta", "sparse", "nested"],
)
def test_a_tensor_without_plain_values_is_refused(echo, mels, spoil, message):
    pieces = list(torch.tensor(mels))
    echo(pieces[2])
    pieces[2] = spoil(pieces[2])
    with pytest.raises(InputError, match=message):
        echo(pieces[2])
    with pytest.raises(InputError, match=f"^Stream 2: .*{message}"):
        echo.push_many([echo.open_stream() for _ in mels], pieces)


def test_bad_arguments_are_refused_and_no_stream_changes(echo, mels):
    streams, closed, pieces = [echo.open_stream() for _ in mels], echo.open_stream(), list(mels)
    closed.close()
    for arguments, message in [
        ((streams, pieces[:7]), "^pieces has 7 for 8 streams"),
        ((streams, mels[:7]), "^pieces has 7 rows"),
        ((streams, mels[0]), "^pieces has no batch axis"),
        ((streams, [*pieces[:7], mels[7, :9]]), r"^Stream 7: .* shape \[9, 60\]"),
        ((streams, [*pieces[:7], "mel"]), "^Stream 7: .* is a str"),
        ((streams, mels, [True]), "^finish "),
        ((streams, mels, 1), "^finish "),
        (([*streams[:7], streams[0]], mels), "^Stream 7: .* twice"),
        (([*streams[:7], closed], mels), "^Stream 7: The stream is closed"),
        (([*streams[:7], vocoder_on(Echo()).open_stream()], mels), "another vocoder"),
        (([*streams[:7], echo.open_stream(cuda_stream=5)], mels), "cuda_stream"),
        ((streams[0], mels), "^streams "),
    ]:
        with pytest.raises(InputError, match=message):
            echo.push_many(*arguments)
    assert np.array_equal(echo.push_many(streams, mels, torch.ones(8, dtype=torch.bool)), echoed(mels))


@pytest.mark.parametrize("iterations", [0, 1])
def test_apush_many_copies_its_pieces_at_once_and_a_cancel_loses_nothing(echo, mels, iterations):
    async def main():
        streams, buffer = [echo.open_stream() for _ in mels], mels[..., :30].copy()
        task = asyncio.create_task(echo.apush_many(streams, buffer))
        buffer[:] = 0
        with pytest.raises(InputError, match="in another call"):
            streams[0].push(buffer[0])
        for _ in range(iterations):
            await asyncio.sleep(0)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        return await echo.apush_many(streams, mels[..., 30:], finish=True)

    assert np.array_equal(asyncio.run(main()), echoed(mels))


def test_the_apush_calls_of_one_iteration_are_one_batch_in_which_each_fails_alone(echo, engine, mels):
    async def main():
        streams = [echo.open_stream() for _ in mels]
        first = await asyncio.gather(*(live.apush(mel[:, :30]) for live, mel in zip(streams, mels, strict=True)))
        assert engine.groups == [[30] * 8]
        pushes = (live.apush(piece) for live, piece in zip(streams, bad, strict=True))
        second = await asyncio.gather(*pushes, return_exceptions=True)
        assert [type(each) for each in second[:4]] == [np.ndarray, InputError, NonFiniteAudioError, EngineError]
        second[1:4] = [await streams[index].apush(mels[index, :, 30:]) for index in (1, 2, 3)]
        return first, second, await asyncio.gather(*(live.afinish() for live in streams))

    bad = mels[..., 30:].copy()
    bad[1:4, 9, 9] = np.nan, 1.5, 1.75
    assert np.array_equal(joined(asyncio.run(main())), echoed(mels))


def test_the_engine_starts_on_a_cohort_while_the_loop_gathers_the_rest(echo, engine, mels):
    async def push(index):
        if index == 40:
            eventually(lambda: engine.groups)
        return await echo.open_stream().apush(mels[index % 8])

    async def main():
        return await asyncio.gather(*map(push, range(48)))

    assert np.array_equal(asyncio.run(main()), np.tile(echoed(mels[..., :43]), (6, 1)))
    assert list(map(len, engine.groups)) == [32, 16]


def test_stats_count_what_callers_got(echo, mels, monkeypatch):
    echo(mels[0]), echo(list(mels[:2]))
    with pytest.raises(InputError):
        echo(mels[0, :9])
    streams = [echo.open_stream() for _ in range(4)]
    echo.push_many(streams, mels[:4, :, :30])
    streams[0].close()
    del streams[1]
    monkeypatch.setattr("trtwave.runtime.step.time", type("Later", (), {"monotonic": lambda: 1e12}))
    asyncio.run(streams[1].afinish())
    echo.close()
    stats = echo.stats()
    assert (stats.requests, stats.errors, stats.open_streams, stats.late_pieces, stats.waiting) == (7, 1, 1, 1, 0)
    assert stats.audio_seconds == pytest.approx((3 * 60 + 4 * 13 + 17) * 256 / 22050)
    assert (stats.first_audio_seconds.count, stats.request_seconds.count) == (6, 7)
    assert len(stats.request_seconds.counts) == len(stats.request_seconds.bounds) + 1


@pytest.mark.usefixtures("pretend_gpu")
@pytest.mark.parametrize("options", [{}, {"sample_rate": 8000}], ids=str)
@pytest.mark.parametrize("way", ["stacked", "listed", "tasks"])
def test_pieces_that_stay_on_a_device_are_checked_by_the_engine(way, options):
    async def step(start, spoil=False):
        pieces = {name: torch.tensor(each) for name, each in toy.piece(batch, start, start + 400).items()}
        pieces["codes"][4, 0, 0] += 99 * spoil
        rows = [{name: each[row] for name, each in pieces.items()} for row in range(6)]
        if way != "tasks":
            return await vocoder.apush_many(streams, pieces if way == "stacked" else rows)
        pushes = [live.apush(row) for live, row in zip(streams, rows, strict=True) if live is streams[4] or not spoil]
        return await asyncio.gather(*pushes)

    async def main():
        first = await step(0)
        with pytest.raises(InputError, match=r"'codes' .* holds the code"):
            await step(400, spoil=True)
        return first, await step(400), vocoder.push_many(streams, None, True)

    vocoder, batch = toy.toy_vocoder(512, 0, 16000), toy.stacked([toy.utterance(800, seed) for seed in range(6)])
    streams = [vocoder.open_stream(seed=0, **options) for _ in range(6)]
    wanted = toy.toy_vocoder(512, None, 16000)(batch, seed=0, **options)
    toy.assert_close(wanted, joined(asyncio.run(main())))
    toy.assert_close(wanted, vocoder({name: torch.tensor(each) for name, each in batch.items()}, seed=0, **options))


@pytest.mark.usefixtures("pretend_gpu")
@pytest.mark.parametrize(
    ("handle", "planned"), [(0, [65, 65]), (2, [130])], ids=["default stream", "per-thread stream"]
)
def test_workers_plan_a_crowd_on_a_device_unless_its_stream_is_the_threads_own(monkeypatch, handle, planned):
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda gpu: handle)
    vocoder, batch = toy.toy_vocoder(64, 0, 16000), toy.stacked([toy.utterance(9, seed) for seed in range(130)])
    streams, plan, seen = [vocoder.open_stream(seed=0, sample_rate=8000) for _ in range(130)], vocoder._planner.plan, []
    monkeypatch.setattr(
        vocoder._planner, "plan", lambda jobs, slack: seen.append(len(jobs[0].options)) or plan(jobs, slack)
    )
    with torch.inference_mode():
        audios = vocoder.push_many(streams, {name: torch.tensor(each) for name, each in batch.items()}, True)
    assert seen == planned
    toy.assert_close(toy.toy_vocoder(64, None, 16000)(batch, seed=0, sample_rate=8000), torch.stack(audios))


class Launcher(Echo):
    """An echo that reads the launcher's records, and adds each segment's options and position to its audio."""

    record = segment_record(2)

    def prepare(self, segment):
        mel, out = segment.inputs["mel"], segment.out
        buffers = mel.ctypes.data, mel.strides[0] // 4, 1, 0, 0, 0, 0, 0, out.ctypes.data, 1, 1, 0
        sizes = segment.frames, segment.skip, len(out) // 256
        segment.described = self.record.pack(
            *buffers, segment.seed, segment.position, *sizes, segment.sigma, segment.denoise, 0
        )

    def prepare_stack(self, stack):
        self.prepare(stack.first)
        self.groups.append(len(stack.outs))
        return describe_stack(stack, stack.first.described, ["mel", "z"])

    def run(self, segments, stream=None):
        def floats(address, count):
            return np.ctypeslib.as_array((ctypes.c_float * count).from_address(address))

        for segment in segments:
            mel, _, _, _, z, _, _, _, out, _, _, _, seed, position, frames, skip, keep, *amounts = self.record.unpack(
                segment.described
            )
            assert (z, frames) == (0, segment.frames)
            values = floats(mel, frames) + np.arange(position, position + frames) + seed % 1000 + sum(amounts)
            floats(out, 256 * keep)[:] = np.repeat(values[skip : skip + keep], 256)
        return [Outcome(-11, 1, True)] * len(segments)


@pytest.mark.parametrize("rate", [None, 8000])
def test_a_stack_of_segments_is_described_as_each_would_be(mels, rate):
    vocoder = vocoder_on(engine := Launcher(gap=4), 8, 50)
    options = [
        {"seed": 2**64 - 1 - row, "sigma": row / 4, "denoise": 1 + row / 8, "sample_rate": rate} for row in range(8)
    ]
    streams, heads = [vocoder.open_stream(**each) for each in options], []
    for row, live in enumerate(streams):  # They then hold equally many frames, at different positions.
        heads.append(live.push(np.tile(mels[row], 2)[:, : 60 + row]))
    steps = [
        heads,
        *(vocoder.push_many(streams, piece) for piece in cut(mels, [30])),
        vocoder.push_many(streams, None, True),
    ]
    assert set(engine.groups) == {8}
    for row, own in enumerate(zip(*steps, strict=True)):
        whole = np.hstack([np.tile(mels[row], 2)[:, : 60 + row], mels[row]])
        assert np.array_equal(np.concatenate(own), vocoder(whole, **options[row]))


@pytest.mark.parametrize("push", [lambda live, mel: live.push(mel), lambda live, mel: asyncio.run(live.apush(mel))])
def test_a_push_that_fails_after_resampling_can_be_made_again(echo, mels, monkeypatch, push):
    live = echo.open_stream(sample_rate=8000, encoding="int16")
    audios = [push(live, mels[0, :, :30])]
    with monkeypatch.context() as patch:
        patch.setattr("trtwave.audio.delivery.converter.encode_and_count", lambda *_: np.empty(1 << 60, np.uint8))
        with pytest.raises(MemoryError):
            push(live, mels[0, :, 30:])
    audios += push(live, mels[0, :, 30:]), live.finish()
    assert np.array_equal(np.concatenate(audios), echo(mels[0], sample_rate=8000, encoding="int16"))


def test_a_push_that_fails_behind_a_later_one_ends_its_stream(echo, mels):
    async def main():
        live, bad = echo.open_stream(), np.where(mels[1] == mels[1, 9, 9], 1.5, mels[1])
        first, second = await asyncio.gather(live.apush(mels[0]), live.apush(bad), return_exceptions=True)
        assert (type(first), type(second)) == (NonFiniteAudioError, InputError)
        with pytest.raises(InputError, match="cannot be tried again"):
            await live.apush(mels[0])

    asyncio.run(main())


@pytest.mark.parametrize("is_async", [False, True])
def test_a_large_step_runs_in_parts_and_still_advances_all_or_none(echo, engine, mels, is_async):
    crowd = np.tile(mels, (20, 1, 1))
    streams, bad = [echo.open_stream() for _ in crowd], crowd.copy()
    for value, error in (np.nan, InputError), (1.75, EngineError):
        bad[150, 9, 9] = value
        with pytest.raises(error):
            push_many(echo, is_async, streams, bad, True)
    assert np.array_equal(push_many(echo, is_async, streams, crowd, True), echoed(crowd))
    assert (echo.stats().waiting, echo.stats().open_streams) == (0, 0)
