"""Every tactic on a GPU, against the fp32 reference."""

from contextlib import closing, contextmanager
from functools import cache

import numpy as np
import pytest
import torch
from tests.plugins.hifigan.support import LARGE, SMALL

from tests.models.hifigan.support import random_generator, random_mel, sensitive_case
from tests.support import snr
from trtwave.audio.denoiser import Denoiser
from trtwave.audio.settings import MelSettings
from trtwave.core import driver
from trtwave.core.gpu import find_gpu
from trtwave.errors import EngineError
from trtwave.models.hifigan.cuda.library import HifiGanLibrary
from trtwave.models.hifigan.model import HifiGan
from trtwave.models.native.kernels import Kernels
from trtwave.models.native.launcher import FALLBACK_TACTIC
from trtwave.models.segment import DeviceBuffer, Segment

pytestmark = pytest.mark.gpu

SPECS = SMALL | LARGE
LENGTHS = (1, 150, 2, 37)
RANDOM_DB = 55
"""A single wrong row of a stage costs more than the margin that this leaves to fp16."""


@cache
def generator(name):
    return random_generator(SPECS[name], normalises=name == "SpeechT5")


def mels_of(model, lengths=LENGTHS):
    return [random_mel(model.spec, frames, seed=frames) for frames in lengths]


def exact(model, mels):
    """cuDNN is left out because it is slow to plan each new shape."""
    reference = model.reference("cuda")
    with torch.inference_mode(), torch.backends.cudnn.flags(enabled=False):
        return [reference(torch.from_numpy(mel)[None].cuda())[0].cpu().numpy() for mel in mels]


def segments_of(kernels, mels, **options):
    hop = kernels.library.spec.hop
    return [
        Segment({"mel": mel}, np.full(mel.shape[1] * hop, np.nan, np.float32), mel.shape[1], **options) for mel in mels
    ]


def run(kernels, mels, tactic, **options):
    segments = segments_of(kernels, mels, **options)
    kernels.run(segments, tactic)
    return [segment.out for segment in segments]


def same(first, second):
    return all(np.array_equal(*pair) for pair in zip(first, second, strict=True))


def tactics_of(kernels):
    return [tactic for tactic in kernels.library.tactics() if not kernels.unsupported(tactic.id)]


def worst_by_tactic(kernels, mels, expected):
    return {
        tactic.id: round(float(np.min(list(map(snr, expected, run(kernels, mels, tactic.id))))), 1)
        for tactic in tactics_of(kernels)
    }


@pytest.fixture
def opened(compiled):
    @contextmanager
    def open_kernels(model, arch=None, denoiser=None):
        library = HifiGanLibrary(compiled(arch or find_gpu().arch).path, model.spec, denoiser)
        with closing(Kernels(library, library.pack(model), 0, variant=library.VARIANTS[0], rows=1)) as kernels:
            yield kernels

    return open_kernels


@pytest.mark.parametrize("name", SPECS)
def test_every_tactic_matches_the_reference(opened, name):
    model = generator(name)
    with opened(model) as kernels:
        found = worst_by_tactic(kernels, mels_of(model), exact(model, mels_of(model)))
        assert find_gpu().arch != 90 or len(found) == len(kernels.library.tactics())
    print(name, found)
    assert all(db >= RANDOM_DB for db in found.values()), found


@pytest.mark.parametrize("arch", [75, 86])
def test_the_code_for_older_gpus_runs_from_its_ptx(opened, arch):
    if find_gpu().arch < arch:
        pytest.skip(f"needs sm_{arch} or later")
    model = generator("V1")
    with opened(model, arch) as kernels:
        found = worst_by_tactic(kernels, mels_of(model), exact(model, mels_of(model)))
        assert all("sm_90" in kernels.unsupported(each.id) for each in kernels.library.tactics() if not each.portable)
    assert all(db >= RANDOM_DB for db in found.values()), found


@pytest.mark.parametrize("name", SPECS)
def test_a_family_gives_the_same_bits_alone_and_in_any_batch(opened, name):
    mels, by_family = mels_of(generator(name)), {}
    with opened(generator(name)) as kernels:
        for tactic in tactics_of(kernels):
            alone = [run(kernels, [mel], tactic.id)[0] for mel in mels]
            assert same(alone, by_family.setdefault(tactic.family, alone)), tactic
            assert same(alone, run(kernels, mels, tactic.id)), tactic
            assert same(alone[::-1], run(kernels, mels[::-1], tactic.id)), tactic


def test_every_run_that_fills_the_gpu_gives_the_same_bits(opened):
    mels, by_family = mels_of(generator("V1"), [862, 861, 430]), {}
    with opened(generator("V1")) as kernels:
        for tactic in tactics_of(kernels) * 5:
            audio = run(kernels, mels, tactic.id)
            assert same(audio, by_family.setdefault(tactic.family, audio)), tactic


def test_a_piece_with_its_context_has_the_bits_of_the_whole_utterance(opened):
    model = generator("V2")
    (mel,), hop, context = mels_of(model, [100]), model.spec.hop, model.spec.receptive_field
    window = mel[:, 40 - context.left : 47 + context.right]
    piece = Segment({"mel": window}, np.empty(7 * hop, np.float32), window.shape[1], context.left)
    with opened(model) as kernels:
        for tactic in tactics_of(kernels):
            kernels.run([piece], tactic.id)
            assert np.array_equal(piece.out, run(kernels, [mel], tactic.id)[0][40 * hop : 47 * hop])


def test_gpu_buffers_give_the_bits_of_host_buffers(opened):
    model = generator("V2")
    (mel,) = mels_of(model, [20])
    wide, out = torch.from_numpy(mel).cuda(), torch.empty(15 * model.spec.hop, device="cuda")
    segment = Segment(
        {"mel": DeviceBuffer(wide.data_ptr(), (80, 15), 20)}, DeviceBuffer(out.data_ptr(), out.shape, 1), 15
    )
    with opened(model) as kernels:
        kernels.run([segment], FALLBACK_TACTIC, stream=0)
        assert same([out.cpu().numpy()], run(kernels, [mel[:, :15]], FALLBACK_TACTIC))


def test_the_denoiser_matches_the_one_on_the_host(opened):
    model, denoiser = generator("V2"), Denoiser(np.linspace(9, 1, 513, dtype=np.float32), MelSettings())
    mels = mels_of(model, [30, 5])
    with opened(model, denoiser=denoiser) as kernels:
        plain, denoised = (run(kernels, mels, FALLBACK_TACTIC, denoise=strength) for strength in (0, 0.1))
    for before, after in zip(plain, denoised, strict=True):
        assert snr(before, after) < 40
        assert snr(denoiser(before, 0.1), after) >= 90


@pytest.mark.parametrize("name", ["V3, with Piper's input", *SMALL])
def test_a_nan_stays_in_its_own_utterance_and_its_own_call(opened, name):
    mels, spoilt = (mels_of(generator(name), [9, 10, 11]) for _ in range(2))
    spoilt[1][2, [0, -1]] = np.nan
    with opened(generator(name)) as kernels:
        for tactic in tactics_of(kernels):
            clean, segments = run(kernels, mels, tactic.id), segments_of(kernels, spoilt)
            outcomes = kernels.run(segments, tactic.id)
            assert [outcome.audio_finite for outcome in outcomes] == [True, False, True]
            assert outcomes[0][:2] == (mels[0].min(), mels[0].max())
            assert outcomes[1].high == np.inf
            assert same([segment.out for segment in segments[::2]], clean[::2])
            assert same(run(kernels, mels, tactic.id), clean)


def test_an_overflow_of_fp16_is_reported_and_not_clipped_by_tanh(opened):
    model = generator("tiny, with an odd stride")
    loud = model.weights | {"resblocks.5.convs2.1.bias": np.float32([1e5, 0, 0, 0])}
    with opened(HifiGan(model.spec, loud)) as kernels:
        for tactic in tactics_of(kernels):
            assert not kernels.run(segments_of(kernels, mels_of(model, [5])), tactic.id)[0].audio_finite


def test_a_new_length_takes_no_memory(opened):
    model = generator("tiny, with an odd stride")
    (mel,) = mels_of(model, [2048])
    with opened(model) as kernels:
        run(kernels, [mel], FALLBACK_TACTIC)
        before = driver.memory_in_use(0)
        for frames in range(1, 2048, 11):
            run(kernels, [mel[:, :frames]], kernels.default_tactic(frames))
        assert driver.memory_in_use(0) <= before


def test_each_stage_is_timed(opened):
    with opened(generator("V2")) as kernels:
        times = kernels.time_layers(segments_of(kernels, mels_of(generator("V2"))), FALLBACK_TACTIC)
    assert times.shape == (4, 2)
    assert np.all(times > 0)


def test_a_bad_call_is_an_error_and_the_next_one_works(opened):
    model = generator("tiny, with an odd stride")
    mels = mels_of(model, [5])
    with opened(model) as kernels:
        with pytest.raises(EngineError, match="tactic 99 is not one of"):
            run(kernels, mels, 99)
        assert snr(exact(model, mels), run(kernels, mels, FALLBACK_TACTIC)) >= RANDOM_DB


def test_the_input_is_not_rounded_to_fp16(opened):
    model, mel = sensitive_case()
    with opened(model) as kernels:
        assert min(worst_by_tactic(kernels, [mel], exact(model, [mel])).values()) >= RANDOM_DB
