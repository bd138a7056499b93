"""Every tactic on a GPU, against the fp32 reference."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from tests.support import STOCK_WIDTHS, random_inputs, random_model, snr
from tools.widen import widen
from trtwave.backends.cuda.search import buckets
from trtwave.bundle.cases import Case, stacked
from trtwave.bundle.shapes import Profile, Shape
from trtwave.core import driver
from trtwave.core.gpu import find_gpu
from trtwave.errors import EngineError
from trtwave.models.native.kernels import Kernels
from trtwave.models.native.launcher import FALLBACK_TACTIC
from trtwave.models.segment import Segment
from trtwave.models.waveglow.cuda.library import WaveGlowLibrary
from trtwave.models.waveglow.cuda.packing import pack_model
from trtwave.models.workload import DEMO_MEL, segments_of, speech_case

pytestmark = pytest.mark.gpu

FP16_PARTIAL = 5
FUSED, FUSED_PAIR, NARROW, WIDE, LOW_LATENCY, SPLIT = 10, 11, 12, 14, 16, 17
LENGTHS = (1, 2, 63, 64, 65, 87, 128, 129, 862)
"""On both sides of the tiles' edges, which are at 64 and 128 rows."""

RANDOM_DB = 65
"""A random model's audio is mostly its noise, so fp16 reaches about 80 dB, and 40 would let small faults through."""

RANDOM_MODELS = {
    "stock": lambda: random_model(256, 80, 8, STOCK_WIDTHS),
    "512 channels": lambda: random_model(512, 80, 8, (8, 4)),
    "128 channels, glow_old": lambda: random_model(128, 80, 8, glow_old=True),
    "padded to 192": lambda: random_model(130, 17, 4),
    "256 channels, 4 phases": lambda: random_model(256, 40, 7, (8, 6), hop=32, upsample_kernel=64),
    "256 channels, long reach": lambda: random_model(256, 8, 9, (8, 6), hop=16, upsample_kernel=32),
    "tiny": lambda: random_model(3, 1, 2, (2,), hop=4, upsample_kernel=4),
    "odd phases, long reach": lambda: random_model(16, 40, 10, (6, 4), hop=150, upsample_kernel=700),
}


@cache
def voice(channels):
    model = widen(channels)
    return model, pack_model(model)


def judged(model, mel, z):
    return Case("", {"mel": mel, "z": z}, model.reference("cuda" if torch.cuda.is_available() else "cpu").infer(mel, z))


def with_first_alone(cases):
    """Batch 1 from the same reference run, since cuDNN is slow to plan each new shape."""
    return [*cases, *(Case("", stacked(case.utterances()[:1]), case.audio[:1]) for case in cases)]


def speech(model, batch, frames):
    mel = np.load(DEMO_MEL).take(20 + np.arange(batch * frames).reshape(batch, frames), axis=1, mode="wrap")
    return judged(model, np.ascontiguousarray(mel.swapaxes(0, 1)), random_inputs(model.spec, frames, batch)[1])


def run(kernels, case, tactic):
    audio = np.full_like(case.audio, np.nan)
    kernels.run(segments_of(case, audio), tactic)
    return audio


def tactics_of(kernels):
    return [tactic.id for tactic in kernels.library.tactics() if not kernels.unsupported(tactic.id)]


@pytest.fixture
def opened(launcher):
    @contextmanager
    def open_kernels(model, weights=None, variant="folded", arch=None):
        library = WaveGlowLibrary(launcher(arch or find_gpu().arch).path, model.spec)
        with closing(Kernels(library, weights or pack_model(model), 0, variant=variant, rows=1)) as kernels:
            yield kernels

    return open_kernels


def worst_by_tactic(kernels, cases):
    return {
        tactic: np.min(
            [snr(*pair) for case in cases for pair in zip(case.audio, run(kernels, case, tactic), strict=True)]
        )
        for tactic in tactics_of(kernels)
    }


@pytest.mark.parametrize("channels", [64, 256, 512])
def test_real_speech_reaches_52_db(opened, shared, channels):
    model, weights = voice(channels)
    mel = torch.load(shared / "speech/LJ001-0094.wav.pt").numpy()[None]
    case = judged(model, mel, random_inputs(model.spec, mel.shape[2], 1)[1])
    for variant in WaveGlowLibrary.VARIANTS:
        with opened(model, weights, variant) as kernels:
            found = worst_by_tactic(kernels, [case])
        print(
            channels,
            variant,
            {tactic: round(float(db), 1) for tactic, db in found.items()},
        )
        assert found.pop(FP16_PARTIAL) >= 40  # The search keeps it only where it does better.
        assert all(db >= 52 for db in found.values()), found


def test_the_voice_at_every_length_and_batch(opened):
    model, weights = voice(256)
    with opened(model, weights) as kernels:
        found = worst_by_tactic(kernels, with_first_alone([speech(model, 3, frames) for frames in LENGTHS]))
    print({tactic: round(float(db), 1) for tactic, db in found.items()})
    assert all(db >= 40 for db in found.values()), found
    assert find_gpu().arch != 90 or len(found) == 14


@pytest.mark.parametrize("name", RANDOM_MODELS)
def test_dense_random_models_at_every_length_and_batch(opened, name):
    model = RANDOM_MODELS[name]()
    cases = with_first_alone([judged(model, *random_inputs(model.spec, frames, 3)) for frames in LENGTHS])
    weights = pack_model(model)
    for variant in WaveGlowLibrary.VARIANTS:
        with opened(model, weights, variant) as kernels:
            found = worst_by_tactic(kernels, cases)
        print(name, variant, round(min(found.values()), 1))
        assert all(db >= RANDOM_DB for db in found.values()), found


@pytest.mark.parametrize("arch", [75, 86])
def test_the_code_for_older_gpus_runs_from_its_ptx(opened, arch):
    if find_gpu().arch < arch:
        pytest.skip(f"needs sm_{arch} or later")
    model, weights = voice(256)
    for variant in WaveGlowLibrary.VARIANTS:
        with opened(model, weights, variant, arch) as kernels:
            found = worst_by_tactic(kernels, [speech(model, 3, 129)])
            assert "sm_90" in kernels.unsupported(10)
        assert found.pop(FP16_PARTIAL) >= 40
        assert all(db >= 52 for db in found.values()), found


def test_every_run_gives_the_same_bits(opened):
    model, weights = voice(256)
    case, other = speech(model, 3, 129), speech(model, 1, 87)
    with opened(model, weights) as kernels, opened(model, weights) as twin:
        for tactic in tactics_of(kernels):
            first = run(kernels, case, tactic)
            run(kernels, other, tactic)
            assert all(np.array_equal(first, run(each, case, tactic)) for each in [kernels, twin] * 10)


def test_the_tactics_of_a_family_give_the_same_bits(opened):
    model, weights = voice(256)
    every_step_of_eight = range(1, 162, 8)
    shapes = [Shape(1, frames) for frames in (*every_step_of_eight, 128, 224, 320, 321, 768, 862, 930)]
    shapes += Shape(5, 18), Shape(9, 500), Shape(8, 862)  # The last two have 36 and 55 tiles to pair.
    with opened(model, weights) as kernels:
        for shape in shapes:
            case, by_family = speech_case(model.spec, np.load(DEMO_MEL), shape), {}
            for tactic in kernels.library.tactics():
                if not kernels.unsupported(tactic.id):
                    audio = run(kernels, case, tactic.id)
                    assert np.array_equal(audio, by_family.setdefault(tactic.family, audio)), (shape, tactic)


@pytest.mark.parametrize("variant", WaveGlowLibrary.VARIANTS)
def test_every_height_of_a_split_tile_gives_the_same_bits(opened, variant):
    """On both sides of each change of height. A longer call goes first, and leaves its rows where the gap must be."""
    model, weights = voice(256)
    mel, edges = np.load(DEMO_MEL), (64, 72, *range(128, 536, 8))
    with opened(model, weights, variant) as kernels:
        if reason := kernels.unsupported(SPLIT):
            pytest.skip(reason)
        longer = speech_case(model.spec, mel, Shape(1, 600))
        for frames in (edge + beyond for edge in edges for beyond in (0, 1)):
            case = speech_case(model.spec, mel, Shape(1, frames))
            expected = run(kernels, case, NARROW)
            run(kernels, longer, SPLIT)
            assert np.array_equal(run(kernels, case, SPLIT), expected), frames


def test_a_split_tile_serves_a_first_layer_of_two_blocks(opened):
    """With so few bands, the consumers take the whole product in turn."""
    model = random_model(256, bands=5)
    with opened(model) as kernels:
        if reason := kernels.unsupported(NARROW):
            pytest.skip(reason)
        for frames in 130, 258, 513:
            case = speech_case(model.spec, random_inputs(model.spec, frames)[0], Shape(1, frames))
            assert np.array_equal(run(kernels, case, SPLIT), run(kernels, case, NARROW)), frames


def test_whole_layers_at_512_channels_give_the_same_bits_as_two_steps(opened):
    model, weights = voice(512)
    with opened(model, weights) as kernels:
        if reason := kernels.unsupported(FUSED_PAIR):
            pytest.skip(reason)
        for shape in Shape(1, 60), Shape(1, 385), Shape(1, 862), Shape(1, 930), Shape(4, 400):
            case = speech_case(model.spec, np.load(DEMO_MEL), shape)
            expected = run(kernels, case, WIDE)
            assert all(np.array_equal(run(kernels, case, each), expected) for each in (FUSED, FUSED_PAIR)), shape


@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        (256, {1: LOW_LATENCY, 129: SPLIT, 433: FUSED_PAIR, 513: SPLIT, 529: FUSED_PAIR}),
        (512, {1: WIDE, 385: FUSED_PAIR}),
    ],
)
def test_the_untuned_tactic_changes_only_where_a_bucket_ends(opened, channels, expected):
    """Otherwise a tuned engine would run some lengths with the tactic that won at the other end of their bucket."""
    if not torch.cuda.is_available() or torch.cuda.get_device_properties(0).multi_processor_count != 132:
        pytest.skip("needs an H100 or an H200 with 132 multiprocessors")
    with opened(random_model(channels, widths=(8,))) as kernels:
        tactics = [None, *map(kernels.default_tactic, range(1, 769))]
    changes = {frames: tactics[frames] for frames in range(1, 769) if tactics[frames] != tactics[frames - 1]}
    assert changes == expected
    ends = {shape.frames for shape in buckets(Profile())}
    assert all(frames - 1 in ends for frames in changes if frames > 1)


@pytest.mark.parametrize(("channels", "frames"), [(128, 40), (256, 130), (512, 40)])
def test_timing_the_layers_one_by_one_gives_the_same_bits(opened, channels, frames):
    model = random_model(channels, 80, 8, (8, 6))
    case = speech_case(model.spec, np.load(DEMO_MEL), Shape(2, frames))
    with opened(model) as kernels:
        for tactic in tactics_of(kernels):
            assert (kernels.time_layers(segments_of(case, case.audio), tactic) > 0).all()
            assert np.array_equal(case.audio, run(kernels, case, tactic))


def test_engines_that_share_the_gpu_neither_deadlock_nor_disturb_one_another(opened):
    """The low-latency kernel's blocks wait for one another, so it must never start with only some of them resident."""
    model, weights = voice(256)

    def always_the_same(kernels, shape):
        case, tactic = speech_case(model.spec, np.load(DEMO_MEL), shape), kernels.default_tactic(shape.frames)
        first = run(kernels, case, tactic)
        return all(np.array_equal(first, run(kernels, case, tactic)) for _ in range(20_000 // (shape.frames + 50)))

    shapes = Shape(1, 18), Shape(1, 129), Shape(1, 258), Shape(1, 862)
    with ExitStack() as stack, ThreadPoolExecutor(len(shapes)) as pool:
        engines = [stack.enter_context(opened(model, weights)) for _ in shapes]
        assert all(pool.map(always_the_same, engines, shapes))


@pytest.mark.parametrize("frames", [50, 100], ids=["results written to the host", "results copied"])
def test_a_nan_stays_in_its_own_utterance_and_its_own_call(opened, frames):
    model = random_model(128, 80, 8)
    case = judged(model, *random_inputs(model.spec, frames, 3))
    spoilt = replace(case, inputs=case.inputs | {"mel": case.mel.copy()})
    spoilt.mel[1, 7, [0, -1]] = np.nan
    with opened(model) as kernels:
        for tactic in tactics_of(kernels):
            clean, audio = run(kernels, case, tactic), np.empty_like(case.audio)
            outcomes = kernels.run(segments_of(spoilt, audio), tactic)
            assert [outcome.audio_finite for outcome in outcomes] == [True, False, True]
            assert outcomes[0][:2] == (case.mel[0].min(), case.mel[0].max())
            assert outcomes[1].high == np.inf
            assert np.array_equal(audio[::2], clean[::2])
            assert np.array_equal(run(kernels, case, tactic), clean)


def test_a_thousand_lengths_do_not_grow_memory(opened):
    model = random_model()
    mel, out = random_inputs(model.spec, 4096)[0], np.empty(4096 * model.spec.hop, np.float32)

    def memory_after(kernels, lengths):
        for frames in lengths:
            kernels.run(
                [Segment({"mel": mel[:, :frames]}, out[: frames * model.spec.hop], frames)],
                kernels.default_tactic(frames),
            )
        return driver.memory_in_use(0)

    with opened(model) as kernels:
        filled = memory_after(kernels, range(4096, 0, -32))
        assert memory_after(kernels, np.random.default_rng(0).permutation(4096)[:1000] + 1) <= filled


def test_a_bad_call_is_an_error_and_the_next_one_works(opened):
    model = random_model()
    case = judged(model, *random_inputs(model.spec, 5, 1))
    with opened(model) as kernels:
        with pytest.raises(EngineError, match="tactic 99 is not one of"):
            run(kernels, case, 99)
        with pytest.raises(EngineError, match="keep only those"):
            kernels.run([Segment({"mel": case.mel[0]}, case.audio[0].copy(), 5, skip=1)], FALLBACK_TACTIC)
        assert snr(case.audio, run(kernels, case, FALLBACK_TACTIC)) >= RANDOM_DB


@pytest.mark.parametrize("tactic", [FALLBACK_TACTIC, LOW_LATENCY])
def test_a_segment_that_is_started_has_the_same_bits_and_any_other_call_abandons_it(opened, tactic):
    def segment(seed, frames=52):
        mel = np.ascontiguousarray(np.load(DEMO_MEL)[:, seed : seed + frames])
        return Segment({"mel": mel}, np.full(frames * 256, np.nan, np.float32), frames, seed=seed, sigma=0.6)

    with opened(*voice(256)) as kernels:
        if reason := kernels.unsupported(tactic):
            pytest.skip(reason)
        kernels.start(first := segment(0), tactic)  # The workspace has yet to grow.
        assert kernels._started is None
        kernels.run([first], tactic)
        outcomes = kernels.run([second := segment(1)], tactic)

        kernels.start(started := segment(1), tactic)
        assert kernels._started is started
        started.inputs["mel"][:] = np.nan  # It has been read, and is not read again.
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(kernels.run, [started], tactic).result() == outcomes
        assert np.array_equal(started.out, second.out)

        kernels.start(abandoned := segment(2), tactic)
        kernels.start(later := segment(0), tactic)
        assert kernels._started is abandoned
        kernels.run([later], tactic)
        assert np.array_equal(later.out, first.out)

        kernels.start(shared := segment(1), tactic)
        kernels.run([shared, other := segment(0)], tactic)
        assert np.array_equal([shared.out, other.out], [second.out, first.out])
        kernels.start(abandoned, tactic)
    assert np.isnan(abandoned.out).all()
