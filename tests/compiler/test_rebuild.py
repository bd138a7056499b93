"""Building into a folder that holds a bundle, and the cache of bundles."""

import json
import os
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

import trtwave
from tests.bundle.doubles import A10, SMALL_PROFILE, build_small, snapshot, start_python
from tests.support import random_model
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.pack import pack
from trtwave.cli.main import main
from trtwave.compiler import build, cached
from trtwave.compiler.request import Request
from trtwave.core.progress import SILENT
from trtwave.core.toolchain import PLUGINS
from trtwave.errors import TrtwaveWarning

pytest_plugins = ["tests.bundle.fixtures"]

SIZES = {"channels": 4, "bands": 80, "layers": 2, "widths": (8, 6)}
GIVEN = {
    "--glow-old --sampling-rate 16000": {"glow_old": True},
    "--hop 128 --sampling-rate 16000": {"hop": 128},
    "--dilations 1,3 --sampling-rate 16000": {"dilations": (1, 3)},
    "--config elsewhere/run.json": {"hop": 128},
}


@pytest.fixture(autouse=True)
def folder(machine, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/run.json").write_text('{"sampling_rate": 16000, "hop_length": 128}')
    with chdir(tmp_path):
        np.savez("voice.npz", **random_model(**SIZES).weights)
        yield


def built(words, out="engines/voice"):
    assert main(["build", *words.split(), "--max-shape", "2x100"]) == 0
    return Bundle.open(out).manifest


def voice_of(manifest):
    return manifest.weight_hash, manifest.spec, manifest.mel


def as_release_0_1_wrote_it(root, *without):
    manifest = json.loads((root / "manifest.json").read_text())
    for name in ("checksums", "sample_rate", "build_key", "source_key", *without):
        del manifest[name]
    manifest["files"] = {name: file for name, file in manifest["files"].items() if not name.startswith("given-")}
    (root / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("old", [False, True], ids=["today's", "release 0.1's"])
@pytest.mark.parametrize("flags", GIVEN)
def test_what_was_given_stays_with_the_same_tensors(flags, old):
    first = built(f"voice.npz {flags} --arch 86 --backend cuda")
    assert (first.sample_rate, first.spec["hop"]) == (16000, GIVEN[flags].get("hop", 256))
    shutil.rmtree("elsewhere")
    if old:
        as_release_0_1_wrote_it(Path("engines/voice"))
    second = built("voice.npz --arch 89 --backend cuda")
    assert voice_of(second) == voice_of(first)
    assert first.engines[-1] in second.engines


@pytest.mark.parametrize("old", [False, True], ids=["today's", "release 0.1's"])
def test_a_config_that_was_named_outranks_the_one_beside_the_checkpoint(old):
    Path("config.json").write_text('{"sampling_rate": 24000, "hop_length": 256}')
    first = built("voice.npz --config elsewhere/run.json")
    if old:
        as_release_0_1_wrote_it(Path("engines/voice"))
    assert voice_of(built("voice.npz")) == voice_of(first)


def test_a_bundle_of_the_first_release_keeps_its_settings_though_it_records_no_facts():
    first = built("voice.npz --glow-old --hop 128 --sampling-rate 16000 --mel-fmax 7600")
    as_release_0_1_wrote_it(Path("engines/voice"), "facts")
    second = built("voice.npz -o engines/voice")
    assert voice_of(second) == voice_of(first)
    assert [fact.source for fact in second.facts] == [fact.source for fact in first.facts]


def test_a_corrected_config_is_read_again():
    for rate in (24000, 16000):
        Path("config.json").write_text(json.dumps({"sampling_rate": rate, "hop_length": 256}))
        assert built("voice.npz").sample_rate == rate


def test_the_chosen_set_of_weights_stays():
    sets = {"model": random_model(**SIZES), "ema": random_model(**SIZES, seed=1)}
    np.savez("voice.npz", **{f"{key}.{name}": w for key, model in sets.items() for name, w in model.weights.items()})
    built("voice.npz --weights-key ema --sampling-rate 16000")
    assert built("engines/voice").weight_hash == built("voice.npz").weight_hash == sets["ema"].weight_hash


def test_a_new_hint_keeps_the_others_and_rebuilds_every_engine():
    built("voice.npz --sampling-rate 16000 --dilations 1,3 --arch 86 --backend cuda")
    for flag, glow_old in [("--glow-old", True), ("--no-glow-old", False)]:
        manifest = built(f"voice.npz {flag}")
        assert manifest.weight_hash == random_model(**SIZES, dilations=(1, 3), glow_old=glow_old).weight_hash
        assert manifest.sample_rate == 16000
        assert main(["verify", "engines/voice"]) == 0
        assert [engine.label for engine in manifest.engines] == ["onnxruntime fp32", "cuda sm_86 fp16"]


def test_a_packed_bundle_keeps_its_hints_and_not_the_users_config():
    first = built("voice.npz --glow-old --config elsewhere/run.json")
    pack(Bundle.open("engines/voice"), Path("packed"))
    assert not list(Path("packed").glob("given-*"))
    assert voice_of(built("voice.npz -o packed", "packed")) == voice_of(first)


def test_other_tensors_take_nothing_over_and_say_so():
    other = random_model(**SIZES, seed=1)
    trtwave.build("voice.npz", "out", glow_old=True, sample_rate=16000)
    with pytest.warns(TrtwaveWarning, match="was built with --glow-old. The new weights go without"):
        trtwave.build(other.weights, "out", sample_rate=22050)
    assert Bundle.open("out").manifest.weight_hash == other.weight_hash


def test_a_default_folder_keeps_a_voice_from_another_checkpoint(capsys):
    def save(path, seed):
        Path(path).parent.mkdir(exist_ok=True)
        random_model(**SIZES, seed=seed).save(Path(path))
        return f"{path} --sampling-rate 22050"

    built(save("v1/voice", 1))
    before = snapshot(Path("engines"))
    assert main(["build", *save("v3/voice", 3).split()]) == 2
    assert "Name another folder with -o" in capsys.readouterr().err
    assert snapshot(Path("engines")) == before
    for words, seed in [(save("v1/voice", 2), 2), (save("v3/voice", 3) + " -o engines/voice", 3)]:
        assert built(words).weight_hash == random_model(**SIZES, seed=seed).weight_hash


def test_a_build_for_the_cpu_is_in_fp32_and_leaves_gpus_their_fp16():
    def precisions(words):
        return {engine.backend: engine.precision for engine in built(f"voice.npz {words}").engines}

    assert precisions("--sampling-rate 22050") == {"onnxruntime": "fp32"}
    assert precisions("--arch 86 --backend cuda") == {"onnxruntime": "fp16", "cuda": "fp16"}
    assert precisions("--arch 86 --arch cpu --backend cuda") == {"onnxruntime": "fp32", "cuda": "fp16"}
    plan, onnx = (next(Path("engines").rglob(name)).stat().st_size for name in ("model.plan", "model.onnx"))
    assert plan < onnx
    assert precisions("--precision fp16") == {"onnxruntime": "fp16", "cuda": "fp16"}
    assert not list(Path("engines").rglob("fp16.onnx"))


def test_other_code_writes_every_file_again(tiny_model, tiny_bundle, monkeypatch):
    def written():
        build_small(tiny_model, tiny_bundle)
        return {(tiny_bundle / name).stat().st_mtime_ns for name in ("model.onnx", "golden.npz")}

    first = written()
    assert written() == first
    monkeypatch.setattr(build, "code_hash", lambda: "later")
    assert not written() & first


def test_the_code_hash_follows_the_exporter_and_the_kernels():
    ignore = shutil.ignore_patterns("__pycache__", "*.npz")
    shutil.copytree(Path(trtwave.__file__).parent, "trtwave", ignore=ignore)
    shutil.copytree(PLUGINS, "trtwave/plugins", dirs_exist_ok=True)
    hashes = []
    for name in ("cli/main.py", "cli/build.py", "compiler/export.py", "plugins/**/launcher.h"):
        with next(Path("trtwave").glob(name)).open("a") as file:
            file.write("\n")
        hashes.append(start_python("-c", "from trtwave.core.hashes import *; print(code_hash())").communicate()[0])
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 3


def test_the_cache_holds_the_bundles_of_todays_code_that_were_used_last(machine, tiny_model, monkeypatch):
    machine.gpu, request = A10, Request(backends=["cuda"], mel={"sample_rate": 22050}, **SMALL_PROFILE)
    monkeypatch.setattr(cached, "MAX_BUNDLES", 2)

    def bundle_of(code):
        monkeypatch.setattr(cached, "code_hash", lambda: code)
        return cached.cached_build(tiny_model, request, A10, SILENT)

    first, second = bundle_of("first"), bundle_of("second")
    os.utime(second, (1, 1))
    os.utime(first, (0, 0))
    assert bundle_of("first") == first
    third = bundle_of("third")
    assert [each.exists() for each in (first, second, third)] == [True, False, True]
    monkeypatch.setattr(cached, "MAX_BYTES", 1)
    last = bundle_of("last")
    assert [path for path in last.parent.iterdir() if path.is_dir()] == [last]
    assert len(machine.jobs) == 4
