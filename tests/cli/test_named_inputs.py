"""`infer`, `verify --mel` and `bench` on decoders that take no mel."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
import safetensors.numpy
import soundfile
import torch

import trtwave
from tests.bundle.doubles import build_small
from tests.graph.decoders import made
from tests.support import snr
from trtwave.cli import utterance_files, workers
from trtwave.cli.main import main
from trtwave.models.decoder.model import Decoder
from trtwave.runtime.encoder import Encoder

NAMES = {"PitchAndSpeaker": ("mel", "f0", "source", "speaker"), "Codec": ("coarse", "fine", "voice")}
PROFILE = [(1, 1), (1, 16), (2, 100)]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    def build(name):
        folder, module = tmp_path_factory.getbasetemp() / f"named-{name}", made(name)
        if not folder.exists():
            Decoder.from_module(module, module.example(20)).save(source := folder.with_suffix(".safetensors"))
            trtwave.build(source, folder, None, 16000, "fp32", PROFILE, arch="cpu")
        return str(folder)

    return build


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def arrays(name, frames, batch=1, seed=0):
    return dict(zip(NAMES[name], (each.numpy() for each in made(name).example(frames, batch, seed)), strict=True))


def expected(name, inputs):
    with torch.no_grad():
        return made(name)(*map(torch.from_numpy, inputs)).numpy().reshape(len(next(iter(inputs))), -1)


def infer(bundle, *words):
    return main(["infer", bundle, *words, "-o", "out", "--encoding", "float32", "--device", "cpu", "--seed", "1"])


def heard(stem):
    return soundfile.read(f"out/{stem}_synthesis.wav")[0]


def test_inputs_are_found_by_name_alone_batched_nested_or_past_the_profile(bundle, capsys):
    name = "PitchAndSpeaker"
    one, two, long = arrays(name, 8), arrays(name, 9, 2), arrays(name, 150)
    np.savez("bare.npz", **{key: array[0] for key, array in one.items()}, text=np.arange(3))
    safetensors.numpy.save_file(long, "long.safetensors")
    np.savez("padded.npz", **two, lengths=[9, 5])
    nested = {f"{who}.{key}": array for who in "ab" for key, array in one.items() if key != "speaker"}
    np.savez("nested.npz", **nested, speaker=one["speaker"])
    assert infer(bundle(name), "bare.npz", "long.safetensors", "padded.npz", "nested.npz") == 0
    assert "bare.npz: left out text [3]" in capsys.readouterr().err
    short = [two["mel"][1:, :, :5], two["f0"][1:, :5], two["source"][1:, :, :60], two["speaker"][1:]]
    wanted = {"long": long.values(), "padded_0": two.values(), "padded_1": short}
    for stem, inputs in (wanted | dict.fromkeys(["bare", "nested_a", "nested_b"], one.values())).items():
        assert snr(expected(name, inputs)[0], heard(stem)) > 90


def test_codes_keep_their_type_and_a_wrong_file_is_named(bundle, capsys):
    good = arrays("Codec", 12)
    np.savez("good.npz", **good)
    np.savez("floats.npz", **good | {"coarse": good["coarse"] / 2})
    np.savez("token.npz", **good | {"coarse": good["coarse"] + 99})
    np.savez("partial.npz", coarse=good["coarse"])
    soundfile.write("tone.wav", np.zeros(900), 16000)
    assert infer(bundle("Codec"), "floats.npz", "token.npz", "partial.npz", "tone.wav", "good.npz") == 2
    errors = [line for line in capsys.readouterr().err.splitlines() if line.startswith("error")]
    causes = ["integer codes", "0 to 19 is expected", "named coarse, fine, voice", "a recording cannot", "4 of 5"]
    assert [cause in line for cause, line in zip(causes, errors, strict=True)] == [True] * 5
    with trtwave.load(bundle("Codec"), device="cpu") as vocoder:
        assert snr(vocoder(good, seed=1)[0], heard("good")) > 120
    assert infer(bundle("Codec"), "good.npz", "--denoise", "0.1") == 2
    assert "takes a mel" in capsys.readouterr().err


def test_latents_that_come_frames_first_and_a_square_of_them(bundle, capsys):
    (latents,), (square,) = made("Causal").example(30), made("Causal").example(12)
    np.save("a.npy", latents[0].numpy())
    np.save("square.npy", square[0].numpy())
    assert infer(bundle("Causal"), "square.npy") == 2
    assert "--frames-first" in capsys.readouterr().err
    assert infer(bundle("Causal"), "a.npy", "square.npy") == 0
    for stem, inputs in ("a", latents), ("square", square):
        assert snr(expected("Causal", [inputs.numpy()])[0], heard(stem)) > 90


@pytest.mark.parametrize("name", NAMES)
def test_verify_runs_on_named_inputs_and_saves_its_audio(bundle, name, capsys):
    np.savez("a.npz", **arrays(name, 90, 2))
    path = bundle(name)
    capsys.readouterr()
    assert main(["verify", path, "--mel", "a.npz", "--device", "cpu", "--json", "--save-audio", "worst"]) == 0
    rows = json.loads(capsys.readouterr().out)["files"]
    assert [(row["frames"], row["snr_db"] > 90) for row in rows] == [(90, True)] * 2
    assert len(list(Path("worst").glob("*.png"))) == 2


@pytest.mark.parametrize("name", ["Codec", "Styled"])
def test_bench_times_a_decoder_beside_its_source(bundle, name, capsys):
    path = bundle(name)
    capsys.readouterr()
    assert main(["bench", path, "--device", "cpu", "--shape", "2x20", "--json"]) == 0
    engine, peer = json.loads(capsys.readouterr().out)["bundles"][0]["rows"]
    assert engine["snr_db"] > 90
    assert peer["runner"].startswith("PyTorch")


def test_bench_times_every_interface(bundle, capsys):
    path = bundle("Codec")
    capsys.readouterr()
    assert main(["bench", path, "--device", "cpu", "--interfaces", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["bundles"][0]["interfaces"]
    assert [each["name"].split()[0] for each in found] == ["From"] * 9 + ["trtwave"]
    assert [each["share"] for each in found] == pytest.approx(
        [each["real_time"] / found[0]["real_time"] for each in found]
    )


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A bundle whose encoder looks ids up in a table, and that table."""
    module, folder = made("Causal"), tmp_path_factory.mktemp("whole")
    head = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        head (int64[1, T] ids, float[1] scale) => (float[1, T, 12] latents)
        { rows = Gather(table, ids)  latents = Mul(rows, scale) }""")
    table = module.example(5)[0][0].numpy()
    head.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    model = replace(Decoder.from_module(module, module.example(20)), files={"encoder.onnx": head.SerializeToString()})
    return str(build_small(model, folder / "bundle", precision="fp32", needs_rate=False).bundle.root), table


def test_a_whole_models_inputs_go_through_its_encoder(whole, capsys):
    path, table = whole
    ids = np.arange(12) % 5  # The latents are square, and the encoder's layout is known.
    np.savez("text.npz", ids=ids, scale=0.5)
    np.savez("wrong.npz", tokens=ids)
    assert infer(path, "text.npz") == 2
    assert "records no sample rate" in capsys.readouterr().err
    assert infer(path, "text.npz", "wrong.npz", "--sampling-rate", "16000") == 2
    assert "named latents, or the whole model's ids, scale" in capsys.readouterr().err
    assert snr(expected("Causal", [0.5 * table[None, ids]])[0], heard("text")) > 90
    assert main(["verify", path, "--mel", "text.npz", "--device", "cpu"]) == 0
    assert main(["bench", path, "--shape", "1x20", "--device", "cpu", "--no-peers", "--mel", "text.npz"]) == 0
    assert main(["bench", path, "--interfaces", "--device", "cpu"]) == 2


def test_processes_read_a_whole_models_latents_and_leave_its_feeds_to_the_encoder(whole, capsys, monkeypatch):
    (path, table), read_here, read = whole, [], utterance_files.read_container
    monkeypatch.setattr(workers, "WORKERS", 2)
    monkeypatch.setattr("trtwave.cli.infer.processes_for", lambda _: workers.processes_for(workers.MANY_FILES))
    monkeypatch.setattr(utterance_files, "read_container", lambda file: read_here.append(file.name) or read(file))
    ids = [np.arange(index, 2 * index + 13) % 5 for index in range(12)]
    names = [f"{index}.npz" if index % 3 else f"{index}.npy" for index in range(12)]
    for name, own in zip(names, ids, strict=True):
        np.savez(name, ids=own, scale=1.0) if name.endswith("z") else np.save(name, table[own])
    np.savez("wrong.npz", tokens=ids[0])
    assert infer(path, *names[:5], "wrong.npz", *names[5:], "--sampling-rate", "16000") == 2
    printed = capsys.readouterr()
    assert "wrong.npz: this file holds tokens [13], expected arrays named latents, or the whole model's" in printed.err
    assert printed.out.split() == [f"out/{index}_synthesis.wav" for index in range(12)]
    assert sorted(read_here) == sorted([name for name in names if name.endswith("z")] + ["wrong.npz"])
    for index, own in enumerate(ids):
        assert snr(expected("Causal", [table[None, own]])[0], heard(index)) > 90


def test_bare_latents_do_not_open_the_encoder(whole, monkeypatch):
    path, table = whole
    monkeypatch.setattr(Encoder, "_open_session", lambda _: pytest.fail("the encoder was opened"))
    np.save("latents.npy", table)
    assert infer(path, "latents.npy", "--sampling-rate", "16000") == 0
    assert snr(expected("Causal", [table[None]])[0], heard("latents")) > 90
