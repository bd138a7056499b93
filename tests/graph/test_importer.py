"""The ways in which models are written and exported, and what is refused."""

import copy
import math
import warnings
from typing import NamedTuple

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional
from transformers import VitsConfig
from transformers.models.vits.modeling_vits import VitsHifiGan

import trtwave
from tests.graph.decoders import UnitSpeaker, made, randn, well_scaled
from tests.graph.spellings import SPELLINGS, Around, around
from tests.graph.support import EXPORTERS, agreement, exported, keywords, own_audio
from tests.support import snr
from trtwave.cli.main import main
from trtwave.errors import InputError
from trtwave.graph import ops
from trtwave.graph.names import kind_of
from trtwave.models.decoder.model import Decoder
from trtwave.models.registry import load_checkpoint


def traced(module, frames=20):
    return Decoder.from_module(module, module.example(frames))


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_step_is_taken_however_it_is_spelt(name):
    module = around(SPELLINGS[name])
    decoder = traced(module)
    assert agreement(decoder, module, 33) >= 90
    if name.startswith(("snake,", "leaky_relu,", "elu,")):
        assert name.partition(",")[0] in map(kind_of, decoder.graph.ops)
        assert len(decoder.graph.ops) == 3


@pytest.mark.parametrize(
    "name", ["linear resize", "linear downsampling", "padding by flipped rows", "a squeeze that does nothing"]
)
def test_torch_exports_own_spelling_gives_the_modules_graph(name, tmp_path):
    module = around(SPELLINGS[name])
    assert (
        load_checkpoint(exported(module, tmp_path / "model.onnx", "dynamo")).weight_hash == traced(module).weight_hash
    )


def test_another_interpolation_from_torch_export_is_refused(tmp_path):
    module = around(lambda x, _: functional.interpolate(x, scale_factor=2, mode="linear", align_corners=True))
    with pytest.raises(InputError, match="without align_corners"):
        load_checkpoint(exported(module, tmp_path / "model.onnx", "dynamo"))


@pytest.mark.parametrize("opset", [9, 10, 11, 13, 20])
def test_every_opset_gives_the_same_graph(opset, tmp_path):
    for name in "Causal" if opset > 9 else "Reflecting", "PitchAndSpeaker":
        decoder = load_checkpoint(exported(made(name), tmp_path / "model.onnx", opset_version=opset))
        assert decoder.spec.structure == traced(made(name)).spec.structure
        assert agreement(decoder, made(name), 33) >= 90


@pytest.mark.parametrize("name", ["Reflecting", "PitchAndSpeaker"])
def test_a_file_with_a_fixed_batch_is_taken(name, tmp_path):
    decoder = load_checkpoint(exported(made(name), tmp_path / "model.onnx", batch=3, fixed=True))
    assert agreement(decoder, made(name), 33) >= 90


@pytest.mark.parametrize(
    "name",
    [
        "resize to a size",
        "narrow",
        "rows to channels",
        "expand and reshape",
        "every fourth row",
        "padding by flipped rows",
    ],
)
def test_a_fixed_length_is_taken_out_of_a_node(name, tmp_path):
    module = around(SPELLINGS[name])
    assert agreement(load_checkpoint(exported(module, tmp_path / "model.onnx", fixed=True)), module, 33) >= 90


class Vits(VitsHifiGan):
    def __init__(self):
        sizes = {"upsample_initial_channel": 32, "upsample_rates": [4, 2], "upsample_kernel_sizes": [8, 4]}
        blocks = {"resblock_kernel_sizes": [3, 7], "resblock_dilation_sizes": [[1, 3]] * 2}
        super().__init__(VitsConfig(flow_size=12, num_speakers=3, speaker_embedding_size=6, **sizes, **blocks))
        self.conv_post.gain = 0.1

    def example(self, frames, batch=1, seed=0):
        return randn(batch, 12, frames, seed=seed), randn(batch, 6, 1, seed=seed + 1)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_transformers_multi_speaker_generator_is_built_from_onnx(exporter, tmp_path):
    module = well_scaled(Vits())
    path, bundle = exported(module, tmp_path / "model.onnx", exporter, batch=2), tmp_path / "bundle"
    assert main(["build", str(path), "-o", str(bundle), "--sampling-rate", "16000", "--arch", "cpu"]) == 0
    example = keywords(module, module.example(41, seed=2))
    with trtwave.load(bundle, device="cpu") as vocoder:
        assert snr(own_audio(module, example), vocoder({name: x[0].numpy() for name, x in example.items()})) >= 90
    names = {node.name for node in onnx.load(bundle / "model.onnx").graph.node}
    assert names >= {"conv_pre", "cond", "upsampler1", "resblocks3/convs1_1", "conv_post"}


def test_an_example_file_gives_the_rates_and_the_golden_values(tmp_path):
    module = made("PitchAndSpeaker")
    example = {name: x.numpy() for name, x in keywords(module, module.example(26)).items()}
    np.savez(tmp_path / "example.npz", **example)
    decoder = load_checkpoint(exported(module, tmp_path / "model.onnx"), example=tmp_path / "example.npz")
    layouts = [(each.name, each.rate, each.layout) for each in decoder.spec.given]
    assert layouts == [("mel", 1, "ct"), ("f0", 1, "t"), ("source", 12, "ct"), ("speaker", 0, "c")]
    assert np.array_equal(decoder.example()["f0"], example["f0"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda example: example.pop("f0"), "lacks 'f0'"),
        (
            lambda example: example.update(mel=example["mel"][:, :7]),
            r"'mel' has the shape \[1, 7, 26\], expected \[any, 8, any\]",
        ),
        (lambda example: example.update(source=example["source"][..., 1:]), "a whole number of rows"),
        (lambda example: example["f0"].fill(np.nan), "'f0' holds NaN"),
    ],
)
def test_a_wrong_example_is_named(change, message, tmp_path):
    module = made("PitchAndSpeaker")
    example = {name: x.numpy() for name, x in keywords(module, module.example(26)).items()}
    change(example)
    with pytest.raises(InputError, match=message):
        load_checkpoint(exported(module, tmp_path / "model.onnx"), example=example)


class Stretching(Around):
    """It stretches the mel to its source's length, so the graph takes a source at any rate."""

    def forward(self, mel, source):
        return self.post(functional.interpolate(self.pre(mel), size=source.shape[2]) + source)

    def example(self, frames, batch=1, seed=0):
        return randn(batch, 5, frames, seed=seed), randn(batch, 1, 6 * frames, seed=seed + 1)


def test_a_rate_that_the_graph_leaves_open_comes_from_the_example_or_the_names_of_the_axes(tmp_path):
    module = well_scaled(Stretching(None))
    path = exported(module, tmp_path / "model.onnx")
    with pytest.raises(InputError, match="'mel' and 'source' are related; give --example"):
        load_checkpoint(path)
    assert agreement(load_checkpoint(path, example=keywords(module, module.example(9))), module, 33) >= 90
    model = onnx.load(path)
    for value, name in zip(model.graph.input, ("frames", "6*frames"), strict=True):
        value.type.tensor_type.shape.dim[2].dim_param = name
    onnx.save(model, path)
    assert agreement(load_checkpoint(path), module, 33) >= 90


@pytest.mark.parametrize("size", [2, 512, 4096])
def test_a_speaker_of_any_length_is_normalised(size):
    module, mel = well_scaled(UnitSpeaker(size)), randn(1, 5, 9)
    graph = Decoder.from_module(module, (mel, randn(1, size))).graph
    short = [scale * randn(1, size) for scale in (1e-3, 1e-6, 1e-10, 1e-15)]
    for speaker in *short, torch.full((1, size), 50.0), torch.eye(1, size), torch.zeros(1, size):
        assert snr(module(mel, speaker).detach(), graph.compute(mel=mel, speaker=speaker[..., None])) >= 100


def test_a_batch_norm_is_traced_wherever_it_stands_and_needs_running_statistics():
    module = around(lambda x, m: m.norm(functional.pad(x, (math.ceil(x.shape[2] / 1) - x.shape[2], 1))))
    module.norm = nn.BatchNorm1d(8)
    assert agreement(traced(well_scaled(module)), module, 33) >= 90
    module.norm = nn.BatchNorm1d(8, track_running_stats=False)
    with pytest.raises(InputError, match="statistics from the batch"):
        traced(module)


def test_a_refusal_before_the_first_layer_is_not_blamed_on_the_axes():
    module = around(lambda x, _: x)
    module.pre = nn.Conv1d(5, 8, 3, padding=1, padding_mode="circular")
    with pytest.raises(InputError, match="no reflection or replication"):
        traced(module)


@pytest.mark.parametrize("frames", [8, 12, 300])
def test_time_is_found_when_it_is_as_long_as_the_channels_or_the_example_is_cut(frames):
    decoder = traced(made("Causal"), frames)
    assert (decoder.spec.lead.layout, decoder.example()["latents"].shape) == ("tc", (12, frames))


def test_codes_in_one_table_with_offsets_have_their_own_limit():
    class Shared(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.up = nn.Embedding(30, 4), nn.ConvTranspose1d(4, 1, 4, 2, 1)

        def forward(self, codes):
            codes = codes.repeat_interleave(2, 2) + 10 * torch.arange(3)[:, None]
            return self.up(self.table(codes).sum(1).transpose(1, 2))

        def example(self, frames, batch=1, seed=0):
            return (torch.randint(10, (batch, 3, frames), dtype=torch.int32),)

    decoder = traced(Shared())
    assert (decoder.spec.lead.dtype, decoder.spec.lead.limit, decoder.spec.hop) == ("int64", 10, 4)


def delayed_in_place(x, _):
    y = x.clone()
    y[..., 1:] = x[..., :-1]
    return y


REFUSED = {
    "assignment to rows": (delayed_in_place, "ScatterND"),
    "a 2-D window": (
        lambda x, m: functional.conv2d(x[:, None], m.taps[..., None], padding=(2, 0))[:, 0],
        "two dimensions",
    ),
    "unit rows": (lambda x, m: functional.normalize(x), "length of a whole vector"),
    "padding by other rows": (lambda x, m: torch.cat([x[..., 2:3], x], 2), "no reflection or replication"),
    "its first row as a gain": (lambda x, m: x * x[..., :1], "only for padding or linear interpolation"),
    "softmax": (lambda x, m: x.softmax(1), r"node '/Softmax' \(Softmax\) cannot be compiled: it is part of attention"),
    "attention": (lambda x, m: x @ (x.transpose(1, 2) @ x), "multiplies two signals"),
    "gelu": (lambda x, m: functional.gelu(x), "no error function"),
    "running sum": (lambda x, m: x.cumsum(2), "carries a state"),
    "group norm": (lambda x, m: functional.group_norm(x, 2), "end to end along time"),
    "global mean": (lambda x, m: x * x.mean(2, True), "mean over the whole utterance"),
    "circular padding": (lambda x, m: m.conv(functional.pad(x, (1, 1), "circular")), "no reflection"),
    "position": (lambda x, m: x + torch.arange(x.shape[2]), "position in the utterance"),
    "length as a gain": (lambda x, m: x / x.shape[2], "depends on the length"),
    "uniform noise": (lambda x, m: x + torch.rand_like(x), "only Gaussian"),
    "reversal": (lambda x, m: x.flip(2), "reverses time"),
    "fractional resize": (lambda x, m: functional.interpolate(x, scale_factor=1.5), "resizes by 3/2"),
    "stride past a frame": (lambda x, m: functional.avg_pool1d(x, 2), "does not divide"),
    "baked reshape": (lambda x, m: x.reshape(1, 8, int(x.shape[2])), "baked"),
    "baked crop": (lambda x, m: x[..., : int(x.shape[2])], "baked"),
    "baked padding": (lambda x, m: functional.pad(x, (0, int(x.shape[2]) % 8)), "samples and the graph"),
    "branch on parity": (lambda x, m: x if x.shape[2] % 2 else -x, "branches on its length"),
    "branch on a long input": (lambda x, m: x if x.shape[2] < 200 else x / 2, "for 301 frames"),
    "branch on values": (
        lambda x, m: x / 9 if x.abs().max() > 99 else x,
        r"reads the values of a signal in Python \(bool\)",
    ),
    "a value as a number": (lambda x, m: x / x.std().item(), r"\(item\)"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_no_graph_can_compute_is_refused_with_the_reason(name):
    step, message = REFUSED[name]
    with pytest.raises(InputError, match=message):
        traced(around(step))


def test_a_refused_node_of_a_file_is_named_with_its_module(tmp_path, capsys):
    module = made("Reflecting")
    module.model[4][2] = nn.Softplus()
    path = exported(module, tmp_path / "model.onnx")
    assert main(["build", str(path), "-o", str(tmp_path / "bundle"), "--sampling-rate", "8000", "--arch", "cpu"]) == 2
    assert "(Softplus, in model.4.2) cannot be compiled" in " ".join(capsys.readouterr().err.split())
    assert not (tmp_path / "bundle").exists()


def test_a_model_of_two_channels_is_refused():
    module = around(lambda x, _: x)
    module.post = nn.ConvTranspose1d(8, 2, 4, 2, 1)
    with pytest.raises(InputError, match=r"\[1, 2, time\], expected one channel"):
        traced(module)


def test_missing_external_weights_are_named(tmp_path):
    model = onnx.load(exported(made("Causal"), tmp_path / "model.onnx"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.data")
    assert agreement(load_checkpoint(tmp_path / "model.onnx"), made("Causal"), 9) >= 90
    (tmp_path / "weights.data").unlink()
    with pytest.raises(InputError, match="its weights are in another file"):
        load_checkpoint(tmp_path / "model.onnx")


class Result(NamedTuple):
    hidden: torch.Tensor
    audio: torch.Tensor


class Coder(Around):
    def decode(self, parts, *, gain=1.0, unused=None):
        x = self.pre(parts[0] + parts[1].repeat_interleave(2, -1))
        return Result(x, gain * self.post(x)[0, 0])


def test_a_method_keeps_its_names_and_its_other_arguments():
    module, parts = well_scaled(Coder(None)), [randn(1, 5, 14), randn(1, 5, 7)]
    decoder = Decoder.from_module(module, (parts,), {"gain": 3.0, "unused": randn(1, 4)}, method="decode")
    assert [(each.name, each.rate) for each in decoder.spec.given] == [("parts0", 2), ("parts1", 1)]
    audio = decoder.graph.compute(parts0=parts[0], parts1=parts[1])
    assert snr(module.decode(parts, gain=3.0).audio.detach(), audio[0, 0]) >= 90


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
def test_the_module_and_the_random_generator_are_left_as_they_were():
    module = made("Codec").train().half()
    nn.utils.weight_norm(module.level)
    before, generator, example = copy.deepcopy(module.state_dict()), torch.get_rng_state(), module.example(9)
    decoder = Decoder.from_module(module, example)
    assert torch.equal(generator, torch.get_rng_state())
    assert all(each.training for each in module.modules())
    assert all(x.dtype == torch.float16 and torch.equal(x, before[name]) for name, x in module.state_dict().items())
    inputs = decoder.example() | decoder.spec.draw(0, 1.0, 9)
    audio = decoder.reference().infer(**inputs)
    module.level.weight_g.data.zero_()
    assert np.array_equal(audio, decoder.reference().infer(**inputs))


def test_the_hash_follows_weights_and_settings_and_the_structure_only_sizes():
    steps = (
        lambda x, _: functional.leaky_relu(x, 0.1),
        lambda x, _: functional.leaky_relu(x, 0.2),
        lambda x, _: x.tanh(),
    )
    first, sloped, other = (traced(around(step)) for step in steps)
    retrained = traced(well_scaled(Around(steps[0]), seed=1))
    assert first.weight_hash == traced(around(steps[0]), 9).weight_hash
    assert len({each.weight_hash for each in (first, sloped, other, retrained)}) == 4
    assert first.spec.structure == sloped.spec.structure == retrained.spec.structure != other.spec.structure


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("Causal", {ops.Conv: 5, ops.TransposedConv: 2, ops.Pad: 1, ops.Activation: 6, ops.Add: 2}),
        ("Shuffling", {ops.Conv: 3, ops.AntiAliased: 1, ops.TransposedConv: 2, ops.Activation: 1}),
    ],
)
def test_padding_crops_and_norms_are_folded_away(name, kinds):
    found = [type(op) for op in traced(made(name)).graph.ops]
    assert {kind: found.count(kind) for kind in found} == kinds


def test_the_scale_of_a_sum_and_the_slices_of_a_style_go_into_their_layers():
    assert sorted(map(kind_of, traced(around(SPELLINGS["a scaled sum"])).graph.ops)) == [
        "add",
        *["conv"] * 3,
        "transposed_conv",
    ]
    graph = traced(made("Styled")).graph
    assert [kind_of(op) for op in graph.ops if not graph.signals[op.name].rate] == ["conv"] * 4


@pytest.mark.parametrize("name", ["Reflecting", "Codec"])
def test_the_peer_is_the_source_for_a_whole_batch(name, tmp_path):
    decoders = traced(made(name)), load_checkpoint(exported(made(name), tmp_path / "model.onnx"))
    inputs = {
        key: np.stack([x, x[:, ::-1]]) for key, x in (decoders[0].example() | decoders[0].spec.draw(0, 1, 20)).items()
    }
    expected = decoders[0].reference().infer(**inputs)
    assert snr(expected, decoders[1].peer().infer(**inputs)) >= 90
    own = decoders[0].peer(dtype=torch.float64).infer(**inputs)
    assert (snr(expected, own) >= 90) == (not decoders[0].spec.noise)  # A module draws its own noise.


@pytest.mark.parametrize(
    "step",
    [
        lambda x, m: x + m.a * x.new_empty(x.shape[0], 1, x.shape[2]).normal_(),
        lambda x, m: (
            torch.randn(3),
            x + 0.1 * torch.randn_like(x.transpose(1, 2)).transpose(1, 2),
            torch.randn_like(x),
        )[1],
        lambda x, m: (y := m.conv(x)) + 0.1 * torch.randn_like(y),
    ],
    ids=["in place", "among unused draws", "on a shortened signal"],
)
def test_noise_becomes_an_input_however_it_is_drawn(step):
    decoder = traced(around(step))
    (noise,), inputs = decoder.spec.noise, decoder.example() | decoder.spec.draw(3, 1.0, 20)
    audio = decoder.reference().infer(**inputs)
    assert snr(audio, decoder.deployable("fp32").infer(**inputs)) >= 90
    assert snr(audio, decoder.reference().infer(**inputs | {noise.name: 0 * inputs[noise.name]})) < 40


def test_noise_of_a_fixed_length_is_a_signal_before_any_other_is_as_long(tmp_path):
    module = around(lambda x, m: m.linear.weight @ torch.randn(1, 8, 2 * x.shape[2]) + m.up(x))
    assert agreement(load_checkpoint(exported(module, tmp_path / "model.onnx", fixed=True)), module, 33) >= 90


def test_inputs_keep_the_names_that_an_exporter_made_up(tmp_path):
    class Unnamed(Around):
        def forward(self, x, gain):
            return self.post(self.pre(x)) * gain

    module, example = well_scaled(Unnamed(None)), (randn(1, 5, 12), torch.tensor(0.5))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, example, tmp_path / "model.onnx", dynamo=False)
    names = [each.name for each in onnx.load(tmp_path / "model.onnx").graph.input]
    assert not all(map(str.isidentifier, names))
    bundle = trtwave.build(tmp_path / "model.onnx", tmp_path / "bundle", sample_rate=8000, arch="cpu")
    mel = randn(1, 5, 31)
    with trtwave.load(bundle, device="cpu") as vocoder:
        audio = vocoder(dict(zip(names, (mel[0].numpy(), 0.7), strict=True)))
    assert snr(module(mel, 0.7).detach().ravel(), audio) >= 90


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_file_is_refused_or_read_and_never_crashes(seed, tmp_path):
    whole, rng = exported(made("Codec"), tmp_path / "model.onnx").read_bytes(), np.random.default_rng(seed)
    refused = 0
    for _ in range(25):
        damaged = bytearray(whole)
        damaged[rng.integers(3, 6000)] = rng.integers(256)
        (tmp_path / "model.onnx").write_bytes(damaged)
        try:
            load_checkpoint(tmp_path / "model.onnx")
        except InputError:
            refused += 1
    assert refused > 5
