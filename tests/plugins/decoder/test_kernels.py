"""Every tactic against PyTorch: on a GPU, and the portable ones also compiled for the CPU, which CI can run."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.graph.decoders import UnitSpeaker, randn, well_scaled
from tests.graph.random_graphs import random_decoder
from tests.plugins.decoder import graphs
from tests.plugins.decoder.graphs import SMALL, WIDE
from tests.plugins.decoder.support import check, exact, opened, random_inputs, run, same, segment_of, tactics_of
from tests.support import snr
from trtwave.audio.denoiser import Denoiser
from trtwave.audio.settings import MelSettings
from trtwave.core import driver
from trtwave.core.gpu import find_gpu
from trtwave.errors import EngineError
from trtwave.graph import ops
from trtwave.lowering.lower import lower
from trtwave.models.decoder.model import Decoder
from trtwave.models.native.launcher import FALLBACK_TACTIC
from trtwave.models.noise import noise
from trtwave.models.segment import DeviceBuffer, Segment

RANDOM_DB = 55
"""A single wrong row of a stage costs more than the margin that this leaves to fp16."""


def on_gpu(*values):
    return [pytest.param(value, marks=pytest.mark.gpu) for value in values]


def library_for(request):
    """The engine for the CPU, for this GPU, or for an older architecture, which runs from its PTX."""
    if request.param == "host":
        return request.getfixturevalue("on_host")
    if request.param != "gpu" and find_gpu().arch < request.param:
        pytest.skip(f"needs sm_{request.param} or later")
    return request.getfixturevalue("compiled")(None if request.param == "gpu" else request.param).path


engine = pytest.fixture(scope="module", params=["host", *on_gpu("gpu")], name="engine")(library_for)
any_code = pytest.fixture(scope="module", params=["host", *on_gpu("gpu", 75, 86)], name="any_code")(library_for)
gpu_code = pytest.fixture(scope="module", params=on_gpu("gpu", 75, 86), name="gpu_code")(library_for)


@pytest.mark.parametrize("name", SMALL)
def test_each_kind_of_decoder(any_code, name):
    check(any_code, SMALL[name](), (70, 2), RANDOM_DB)


@pytest.mark.parametrize("name", WIDE)
def test_every_tile(gpu_code, name):
    """The SNR of a few dozen samples is too uncertain for this margin, so the shortest utterance has more."""
    print(name, check(gpu_code, WIDE[name](), (150, 9, 37), RANDOM_DB))


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(12, 60))
def test_random_graphs(any_code, seed, frames):
    check(any_code, graphs.random_graph(seed), (frames, 12), min_snr=50)


@pytest.mark.parametrize("seed", range(12))
def test_graphs_imported_from_random_modules(any_code, seed):
    model = random_decoder(seed)
    check(any_code, model.graph, (model.spec.min_frames + 30, model.spec.min_frames + 3), min_snr=50)


@pytest.mark.parametrize("count", [33, 70])
def test_each_of_many_segments_finds_its_own_tiles(engine, count):
    graph = graphs.hifigan(16, (64,), (3,), (1,))
    utterances = [random_inputs(graph, 1 + index % 7, index) for index in range(count)]
    with opened(engine, graph) as kernels:
        tactic = kernels.default_tactic(100)
        for inputs, audio in zip(utterances, run(kernels, graph, utterances, tactic), strict=True):
            assert snr(exact(graph, inputs), audio) >= RANDOM_DB


@pytest.mark.gpu
def test_more_segments_than_one_launch_holds(compiled):
    graph = SMALL["norms, long audio"]()
    utterances = [random_inputs(graph, frames) for frames in (3, 9, 4)]
    with opened(compiled().path, graph) as kernels:
        assert same(run(kernels, graph, utterances * 700, 1), run(kernels, graph, utterances, 1) * 700)


@pytest.mark.gpu
def test_a_call_that_goes_in_several_parcels_gives_each_segment_its_own_bits(compiled):
    graph = graphs.hifigan(16, (64,), (3,), (1,))
    utterances = [random_inputs(graph, 3000 + 7 * index) for index in range(80)]
    with opened(compiled().path, graph) as kernels:
        tactic = kernels.default_tactic(3000)
        together = run(kernels, graph, utterances, tactic)
        assert (
            sum(each.nbytes for each in together) + sum(x.nbytes for own in utterances for x in own.values()) > 16 << 20
        )
        assert same(together, [run(kernels, graph, [inputs], tactic)[0] for inputs in utterances])


@pytest.mark.gpu
@pytest.mark.parametrize("name", WIDE)
def test_every_run_that_fills_the_gpu_gives_the_same_bits(compiled, name):
    graph, by_family = WIDE[name](), {}
    utterances = [random_inputs(graph, frames) for frames in (6000, 5999, 430)]
    with opened(compiled().path, graph) as kernels:
        for tactic in tactics_of(kernels) * 3:
            audio = run(kernels, graph, utterances, tactic.id)
            assert same(audio, by_family.setdefault(tactic.family, audio)), tactic


def test_noise_that_is_left_out_is_drawn_by_position(engine):
    graph = SMALL["depthwise, noise"]()
    inputs, options = random_inputs(graph, 9), {"seed": 2**63 + 5, "sigma": 0.7, "position": 3}
    for index, each in enumerate(graph.noise):
        drawn = noise(options["seed"], options["sigma"], (index << 48) + each.length(3), each.length(9))
        inputs[each.name] = np.float32(drawn)[None]
    with opened(engine, graph) as kernels:
        (audio,) = run(kernels, graph, [{each.name: inputs[each.name] for each in graph.given}], 1, **options)
    assert snr(exact(graph, inputs), audio) >= RANDOM_DB


def test_the_denoiser_matches_the_one_on_the_host_for_any_kept_frames(engine):
    graph = graphs.hifigan(16, (16,), (3,), (1,))
    denoiser = Denoiser(np.linspace(9, 1, 33, dtype=np.float32), MelSettings(n_fft=64, hop=16, window=64, bands=20))
    utterances = [random_inputs(graph, frames) for frames in (60, 5)]
    with opened(engine, graph, denoiser) as kernels:
        plain, denoised = (run(kernels, graph, utterances, 1, denoise=strength) for strength in (0, 0.1))
        run(kernels, graph, [random_inputs(graph, 70)], 1)
        kernels.run([piece := segment_of(graph, utterances[0], 30, 2, denoise=0.1)], 1)
    assert np.array_equal(piece.out, denoised[0][30 * 16 : 32 * 16])
    for before, after in zip(plain, denoised, strict=True):
        assert snr(before, after) < 40
        assert snr(denoiser(before, 0.1), after) >= 90


@pytest.mark.parametrize(
    ("name", "spoilt", "value"),
    [
        ("unpaired blocks", "input0", np.nan),
        ("norms, long audio", "input1", -np.inf),
        ("norms, long audio", "input2", np.nan),
        *(("codes, short audio", "input0", code) for code in (-1, 50, 0.5, np.nan)),
    ],
)
def test_a_wrong_value_is_reported_and_stays_in_its_own_utterance(engine, name, spoilt, value):
    graph = SMALL[name]()
    clean, utterances = ([random_inputs(graph, frames) for frames in (9, 40, 11)] for _ in range(2))
    utterances[1][spoilt][-1, -1] = value
    with opened(engine, graph) as kernels:
        segments = [segment_of(graph, each, keep=9) for each in utterances]
        outcomes = kernels.run(segments, FALLBACK_TACTIC)
        assert outcomes[0] == (clean[0]["input0"].min(), clean[0]["input0"].max(), True)
        assert outcomes[1].high == np.inf
        assert outcomes[2].audio_finite
        for segment, audio in zip(segments[::2], run(kernels, graph, clean[::2], FALLBACK_TACTIC), strict=True):
            assert np.array_equal(segment.out, audio[: len(segment.out)])


@pytest.mark.parametrize("function", ["tanh", "sigmoid", "clamp", "elu", "exp", "reciprocal", "snake", "leaky_relu"])
def test_an_overflow_of_fp16_is_not_hidden_by_a_function(engine, function):
    b = graphs.Builder()
    b.conv(b.input(4), 8)
    b.ops[-1].bias[3] = -1e5
    graph = b.audio(b.conv(b.activation(b.ops[-1].name, function, slope=0.9), 8, 3))
    with opened(engine, graph) as kernels:
        assert not kernels.run([segment_of(graph, random_inputs(graph, 5))], FALLBACK_TACTIC)[0].audio_finite


def test_the_input_is_not_rounded_to_fp16(engine):
    """The model takes the difference of two large inputs, of which fp16 would keep little."""
    b = graphs.Builder()
    difference = b.op(ops.Conv, b.input(2), np.float32([[[1], [-1]]] * 8), np.zeros(8, np.float32))
    graph = b.audio(b.activation(difference))
    inputs = {"input0": 300 + random_inputs(graph, 50)["input0"]}
    with opened(engine, graph) as kernels:
        assert snr(exact(graph, inputs), run(kernels, graph, [inputs], FALLBACK_TACTIC)[0]) >= RANDOM_DB


@pytest.mark.parametrize("gain", [1e-7, 1, 1e7])
@pytest.mark.parametrize("ending", ["stored", "activated", "scaled"])
def test_the_last_layer_has_nearly_fp32s_precision_at_any_scale(engine, ending, gain):
    """The inputs are exact in fp16."""
    b = graphs.Builder()
    x = b.input(1 if ending == "scaled" else 44)
    if ending == "scaled":
        b.op(ops.Affine, x, np.float32([gain]), np.float32([0]))
    else:
        b.conv(b.activation(x, "elu") if ending == "activated" else x, 1, 7, gain=gain)
        b.ops[-1].bias[...] *= gain
    graph = b.graph()
    inputs = {"input0": np.float32(np.float16(random_inputs(graph, 300)["input0"]))}
    with opened(engine, graph) as kernels:
        assert snr(exact(graph, inputs), run(kernels, graph, [inputs], FALLBACK_TACTIC)[0]) >= 110


@pytest.mark.parametrize(("latents", "channels"), [(64, 25), (40, 40)])
def test_wide_latents_of_narrow_codebooks_are_never_formed(engine, latents, channels):
    """One latent is all but silent, and has large weights. Another is zero."""
    b = graphs.Builder()
    codes = b.input(3, limit=50)
    x = b.conv(b.add(*(b.conv(b.embedded(codes, 8, k), latents) for k in range(3))), 16, 7, gain=0.6)
    *projections, reader = (op for op in b.ops if isinstance(op, ops.Conv))
    for values in (each for op in projections for each in (op.weight, op.bias)):
        values[0] *= 1e-3
        values[1] = 0
    reader.weight[:, 0] *= 1e3
    graph = b.audio(x)
    assert lower(graph)[0].result.channels == channels
    inputs = random_inputs(graph, 60)
    with opened(engine, graph) as kernels:
        assert snr(exact(graph, inputs), run(kernels, graph, [inputs], FALLBACK_TACTIC)[0]) >= 60


def test_snake_is_accurate_for_large_arguments(engine):
    """Up to 4,000 radians. The inputs are exact in fp16, and small beside the sine's square."""
    b = graphs.Builder()
    b.op(ops.Activation, b.input(1), "snake", (np.float32([4000]), np.float32([1])))
    x = np.linspace(-1, 1, 2049, dtype=np.float32)
    with opened(engine, b.graph()) as kernels:
        (audio,) = run(kernels, b.graph(), [{"input0": x[None]}], FALLBACK_TACTIC)
    np.testing.assert_allclose(audio, x + np.sin(4000 * np.float64(x)) ** 2, rtol=0, atol=3e-4)


@pytest.mark.parametrize("size", [2, 512])
def test_a_speaker_is_normalised_or_else_reported_as_too_short_for_fp16(engine, size):
    mel, speaker = randn(1, 5, 9), torch.nn.functional.normalize(randn(1, size))
    graph = Decoder.from_module(well_scaled(UnitSpeaker(size)), (mel, speaker)).graph
    with opened(engine, graph) as kernels:
        for length in 1e3, 1, 1e-2, 1e-4, 3e-5, 1e-6, 1e-8, 0:
            segment = segment_of(graph, {"mel": mel[0].numpy(), "speaker": length * speaker.numpy().T})
            assert kernels.run([segment], FALLBACK_TACTIC)[0].audio_finite == (length >= 1e-4)
            assert length < 1e-4 or snr(exact(graph, segment.inputs), segment.out) >= 40


def test_a_norm_is_accurate_beside_a_large_mean(engine):
    b = graphs.Builder()
    graph = b.audio(b.op(ops.InstanceNorm, b.input(3)))
    inputs = {"input0": 1000 + np.round(2 * random_inputs(graph, 5000)["input0"])}
    with opened(engine, graph) as kernels:
        assert snr(exact(graph, inputs), run(kernels, graph, [inputs], FALLBACK_TACTIC)[0]) >= 70


def test_decoders_that_share_a_workspace_keep_their_own_audio(engine):
    small, large = SMALL["unpaired blocks"](), SMALL["codes, short audio"]()
    few, many = [random_inputs(small, 20)], [random_inputs(large, 40)]
    with opened(engine, small) as first:
        before = run(first, small, few, FALLBACK_TACTIC)
        with opened(engine, large) as second:
            assert snr(exact(large, many[0]), run(second, large, many, FALLBACK_TACTIC)[0]) >= RANDOM_DB
        assert same(run(first, small, few, FALLBACK_TACTIC), before)


def test_a_bad_call_is_an_error_and_the_next_one_works(engine):
    graph = SMALL["unpaired blocks"]()
    segment = segment_of(graph, random_inputs(graph, 5))
    with opened(engine, graph) as kernels:
        with pytest.raises(EngineError, match="tactic 99 is not one of"):
            kernels.run([segment], 99)
        with pytest.raises(EngineError, match="null buffer"):
            kernels.run([replace(segment, inputs={})], FALLBACK_TACTIC)
        kernels.run([segment], FALLBACK_TACTIC)
    assert snr(exact(graph, segment.inputs), segment.out) >= RANDOM_DB


@pytest.mark.gpu
def test_gpu_buffers_give_the_bits_of_host_buffers(compiled):
    graph = SMALL["paired blocks"]()
    mel = random_inputs(graph, 20)["input0"]
    wide, out = torch.from_numpy(mel).cuda(), torch.empty(15 * 4, device="cuda")
    buffers = {"input0": DeviceBuffer(wide.data_ptr(), (20, 15), 20)}, DeviceBuffer(out.data_ptr(), out.shape, 1)
    with opened(compiled().path, graph) as kernels:
        kernels.run([Segment(*buffers, 15)], FALLBACK_TACTIC, stream=0)
        assert same([out.cpu().numpy()], run(kernels, graph, [{"input0": mel[:, :15]}], FALLBACK_TACTIC))


@pytest.mark.gpu
def test_a_new_length_takes_no_memory(compiled):
    graph = SMALL["unpaired blocks"]()
    mel = random_inputs(graph, 2048)["input0"]
    with opened(compiled().path, graph) as kernels:
        for tactic in tactics_of(kernels):
            run(kernels, graph, [{"input0": mel}], tactic.id)
        before = driver.memory_in_use(0)
        for frames in range(1, 2048, 11):
            run(kernels, graph, [{"input0": mel[:, :frames]}], kernels.default_tactic(frames))
        assert driver.memory_in_use(0) <= before


@pytest.mark.gpu
def test_each_group_is_timed(compiled):
    graph = SMALL["paired blocks"]()
    with opened(compiled().path, graph) as kernels:
        times = kernels.time_layers([segment_of(graph, random_inputs(graph, 50))], FALLBACK_TACTIC)
    assert times.shape == (7, 1)  # The input, the first convolution, two stages of two groups, and the audio.
    assert np.all(times > 0)
