import dataclasses
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import trtwave
from tests.bundle.doubles import A10, RTX_3090, build_small, silent_last_frame, snapshot
from tests.support import random_inputs, random_model, snr
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import Traits
from trtwave.bundle.shapes import Context, Profile, Shape
from trtwave.compiler.plan import default_profile
from trtwave.compiler.request import Request
from trtwave.errors import BuildError, InputError, TrtwaveWarning

pytest_plugins = ["tests.bundle.fixtures"]


def labels(root):
    return sorted(engine.label for engine in Bundle.open(root).manifest.engines)


def assert_speaks_as(model, root, threshold=50):
    mel, z = random_inputs(model.spec, 9)
    with trtwave.load(root, device="cpu") as vocoder:
        assert snr(model.reference().infer(mel, z), vocoder(mel, z=z)) > threshold


@pytest.mark.parametrize(("precision", "threshold"), [("fp16", 50), ("fp32", 90)])
def test_a_bundle_needs_neither_its_checkpoint_nor_its_place(machine, tiny_model, tmp_path, precision, threshold):
    tiny_model.save(tmp_path / "voice.safetensors")
    out = trtwave.build(str(tmp_path / "voice.safetensors"), str(tmp_path / "deep/out"), precision=precision)
    (tmp_path / "voice.safetensors").unlink()
    assert not any(str(tmp_path).encode() in content for content in snapshot(out).values() if content)
    assert_speaks_as(tiny_model, shutil.move(out, tmp_path / "moved é"), threshold)


@pytest.mark.parametrize("arch", ["sm_89", 89, 8.9, ["8.9", "89"]])
def test_another_architecture_adds_to_the_bundle(machine, tiny_bundle, arch):
    before = snapshot(tiny_bundle)
    trtwave.build(tiny_bundle, tiny_bundle, arch=arch, backends="cuda")
    assert labels(tiny_bundle) == ["cuda sm_86 fp16", "cuda sm_89 fp16", "onnxruntime fp16"]
    after = snapshot(tiny_bundle)
    assert [name for name in before if before[name] != after[name]] == ["manifest.json"]
    assert [job.profile.max for job in machine.jobs] == [(4, 200)]


def test_an_engine_replaces_its_like_and_stands_beside_the_rest(machine, tiny_model, tiny_bundle):
    for gpu, time_ms in [(A10, 9.0), (RTX_3090, 8.0), (A10, 7.0)]:
        machine.traits = Traits(library="1.0", tuned_on=gpu.name, time_ms=time_ms)
        bundle = build_small(tiny_model, tiny_bundle, ["sm_86"]).bundle
    assert [engine.traits.time_ms for engine in bundle.manifest.engines if engine.arch] == [8.0, 7.0]
    assert len(list(tiny_bundle.glob("sm_86/cuda/*"))) == 2


def test_new_weights_leave_nothing_stale(machine, tiny_bundle):
    other = random_model(channels=8, layers=2, widths=(8, 6), seed=1)
    (tiny_bundle / "NOTES.txt").write_text("mine")
    before = snapshot(tiny_bundle)
    build_small(other, tiny_bundle, ["sm_89"])
    assert labels(tiny_bundle) == ["cuda sm_89 fp16", "onnxruntime fp16"]
    after = snapshot(tiny_bundle)
    assert {name for name in before if before[name] == after.get(name)} <= {"NOTES.txt", ".lock"}
    assert after["NOTES.txt"] == b"mine"
    assert_speaks_as(other, tiny_bundle)


def test_another_precision_exports_again(machine, tiny_model, tiny_bundle):
    build_small(tiny_model, tiny_bundle, precision="fp32")
    assert labels(tiny_bundle) == ["cuda sm_86 fp16", "onnxruntime fp32"]
    assert_speaks_as(tiny_model, tiny_bundle, 90)


def test_mel_settings_last_until_they_are_overridden(machine, tiny_model, tiny_bundle, tmp_path):
    build_small(tiny_model, tiny_bundle, mel={"sample_rate": 24000, "n_fft": 2048})
    bundle = build_small(tiny_model, tiny_bundle).bundle
    assert (bundle.manifest.mel.sample_rate, bundle.bias.shape) == (24000, (1025,))
    assert Bundle.open(trtwave.build(tiny_bundle, tmp_path / "copy")).manifest.mel == bundle.manifest.mel


def test_python_can_say_what_a_bare_state_dict_cannot(machine, tmp_path):
    model = random_model(channels=8, layers=2, hop=128, glow_old=True)
    np.savez(tmp_path / "bare.npz", **model.weights)
    more = {"glow_old": True, "hop": 128, "mel": {"sample_rate": 16000}, "min_snr": 45}
    out = trtwave.build(tmp_path / "bare.npz", tmp_path / "out", **more)
    manifest = Bundle.open(out).manifest
    assert (manifest.mel.sample_rate, manifest.engines[0].min_snr) == (16000, 45)
    assert_speaks_as(model, out)


def test_a_rebuild_mends_damage(machine, tiny_model, tiny_bundle):
    for path in [tiny_bundle / "model.onnx", tiny_bundle / "golden.npz", *tiny_bundle.rglob("model.plan")]:
        path.write_bytes(path.read_bytes()[:100])
    build_small(tiny_model, tiny_bundle)
    assert labels(tiny_bundle) == ["onnxruntime fp16"]
    assert_speaks_as(tiny_model, tiny_bundle)


@pytest.mark.parametrize("error", [BuildError("the compiler crashed"), KeyboardInterrupt(), OSError(28, "No space")])
def test_a_failed_build_changes_nothing(machine, tiny_bundle, tmp_path, error):
    machine.build_error = error
    other, before = random_model(channels=8, layers=1, widths=(8,)), snapshot(tiny_bundle)
    for out in (tiny_bundle, tmp_path / "new"):
        with pytest.raises(type(error)):
            build_small(other, out, ["sm_86"])
    assert snapshot(tiny_bundle) == before
    assert not (tmp_path / "new").exists()


def test_a_failed_build_keeps_its_log(machine, tiny_model, tiny_bundle, tmp_path):
    machine.build_error = BuildError("the compiler crashed")
    with pytest.raises(BuildError, match="cuda could not build for sm_89: the compiler crashed") as caught:
        build_small(tiny_model, tiny_bundle, ["sm_89"])
    (log,) = (tmp_path / "cache").rglob("*.log")
    assert str(log) in str(caught.value)
    assert log.read_text() == "building for 89\n"


def test_an_engine_that_fails_verification_is_not_published(machine, tiny_model, tiny_bundle):
    machine.gpu, machine.fault = A10, silent_last_frame
    before = snapshot(tiny_bundle)
    with pytest.raises(BuildError, match=r"tensorrt sm_86 fp16 failed verification: .* frame 87 of 87"):
        build_small(tiny_model, tiny_bundle, ["sm_86"], ["tensorrt"])
    assert snapshot(tiny_bundle) == before


def test_an_fp16_overflow_is_named_and_its_remedy_works(machine, tiny_model, tmp_path):
    weights = {name: weight.copy() for name, weight in tiny_model.weights.items()}
    weights["upsample.weight"][:] = 6000
    for k in range(2):
        weights[f"WN.{k}.cond_layer.weight"] *= 1e-6
    model = dataclasses.replace(tiny_model, weights=weights)
    with pytest.raises(BuildError, match="--precision fp32"):
        build_small(model, tmp_path / "out")
    assert build_small(model, tmp_path / "out", precision="fp32").verdicts[0][1].status == "passed"


def test_the_threshold_of_a_build_stays_with_its_engines(machine, tiny_model, tiny_bundle):
    with pytest.raises(BuildError, match="expected at least 200"):
        build_small(tiny_model, tiny_bundle, min_snr=200)
    assert build_small(tiny_model, tiny_bundle, min_snr=20).bundle.manifest.engines[-1].min_snr == 20


def test_the_threshold_holds_for_later_engines_of_its_precision(machine, tiny_model, tiny_bundle):
    def thresholds(**more):
        return [engine.min_snr for engine, _ in build_small(tiny_model, tiny_bundle, ["sm_89"], **more).verdicts]

    assert thresholds(min_snr=50) == thresholds() == [50, 50]
    assert thresholds(precision="fp32") == [80, 80]
    with pytest.warns(TrtwaveWarning):
        assert thresholds() == [50, 50]


def test_adding_to_an_fp32_bundle_says_that_it_turns_to_fp16(machine, tiny_model, tiny_bundle):
    build_small(tiny_model, tiny_bundle, precision="fp32")
    with pytest.warns(TrtwaveWarning, match="was built in fp32.*--precision fp32"):
        trtwave.build(tiny_bundle, tiny_bundle, arch="sm_89", backends="cuda")


@pytest.mark.parametrize(
    "files",
    [{"thesis.tex": "x"}, {"manifest.json": '{"name": "app"}'}, {"manifest.json": ""}, {".git": "x"}],
    ids=["files", "another manifest", "empty manifest", "hidden files"],
)
def test_a_folder_that_is_no_bundle_is_left_alone(machine, tiny_model, tmp_path, files):
    (out := tmp_path / "out").mkdir()
    for name, text in files.items():
        (out / name).write_text(text)
    before = snapshot(out)
    for target in (out, out / next(iter(files))):
        with pytest.raises(InputError, match="left alone"):
            build_small(tiny_model, target)
    assert snapshot(out) == before


def test_a_folder_that_cannot_be_made_is_bad_input(machine, tiny_model, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"file/out cannot be written .* Name another"):
        build_small(tiny_model, tmp_path / "file/out")


def test_a_cache_that_cannot_be_written_is_named_with_its_remedy(machine, tiny_model, tiny_bundle, tmp_path):
    machine.build_error = PermissionError(13, "Permission denied", str(tmp_path / "cache/nvcc"))
    with pytest.raises(BuildError, match=r"cache cannot be written .* TRTWAVE_CACHE"):
        build_small(tiny_model, tiny_bundle, ["sm_89"])


def test_a_bundle_of_a_newer_format_is_left_alone(machine, tiny_model, tiny_bundle):
    manifest = tiny_bundle / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    before = snapshot(tiny_bundle)
    with pytest.raises(InputError, match="format version 99"):
        build_small(tiny_model, tiny_bundle)
    assert snapshot(tiny_bundle) == before


def test_a_back_end_is_skipped_unless_it_was_named(machine, tiny_bundle):
    machine.reasons = {"tensorrt": "it is not installed"}
    with pytest.raises(BuildError, match="tensorrt: it is not installed"):
        trtwave.build(tiny_bundle, tiny_bundle, arch="sm_89", backends=["cuda", "tensorrt"])
    assert not machine.jobs
    trtwave.build(tiny_bundle, tiny_bundle, arch="sm_89", options={"no_plugin": True})
    assert [(job.backend, job.named) for job in machine.jobs] == [("cuda", False), ("tensorrt-rtx", False)]
    assert machine.jobs[0].options == {"no_plugin": True}


def test_an_architecture_with_no_back_end_is_an_error_only_if_it_was_named(machine, tiny_bundle):
    machine.gpu, machine.reasons = A10, dict.fromkeys(["cuda", "tensorrt", "tensorrt-rtx"], "too old")
    with pytest.raises(BuildError, match="No back end can build for sm_61"):
        trtwave.build(tiny_bundle, tiny_bundle, arch="sm_61")
    with pytest.warns(TrtwaveWarning, match="only the ONNX model"):
        trtwave.build(tiny_bundle, tiny_bundle)


def test_the_default_target_is_this_machines_gpu(machine, tiny_bundle):
    with pytest.raises(BuildError, match="no GPU"):
        trtwave.build(tiny_bundle, tiny_bundle, backends=["cuda"])
    machine.gpu = A10
    trtwave.build(tiny_bundle, tiny_bundle, backends=["cuda"])
    assert [(job.arch, job.gpu) for job in machine.jobs] == [(86, A10)]


@pytest.mark.parametrize(
    "wrong",
    [
        {"arch": "ampere"},
        {"backends": ["trt"]},
        {"precision": "int8"},
        {"profile": (1, 862)},
        {"profile": [(1, 1), (1, 8.5), (2, 300)]},
        {"profile": [(2, 1), (2, 80), (2, 300)]},
        {"profile": [(1, 1), (4, 80), (2, 300)]},
        {"profile": [(1, 1), (1, 80), (10**6, 10**6)]},
        {"mel": {"sampling_rate": 16000}},
        {"mel": {"sample_rate": "16k"}},
        {"options": {"no_plugn": True}},
        {"options": {"mem_pool_size": "workspace:2G"}},
        {"options": {"builder_optimization_level": 6}},
        {"options": {"pin_tactic": ["0xab=0x1"]}},
        {"options": {"timing_cache_file": 3}},
    ],
    ids=str,
)
def test_bad_arguments_are_refused_before_any_work(tmp_path, wrong):
    with pytest.raises(InputError):
        trtwave.build(None, tmp_path / "out", **wrong)
    assert not (tmp_path / "out").exists()


def test_a_shape_that_is_left_out_gives_way():
    assert Request(max_shape=Shape(2, 300)).profile(Profile()) == Profile(opt=(1, 300), max=(2, 300))
    assert Request(opt_shape=Shape(16, 400)).profile(Profile()) == Profile(opt=(16, 400), max=(16, 2048))


def test_golden_cases_are_short_odd_and_distinct(tiny_bundle):
    cases = Bundle.open(tiny_bundle).golden
    assert all(case.shape.frames % 2 == 1 and case.shape.frames <= 100 for case in cases)
    (batch,) = (case for case in cases if case.shape.batch > 1)
    assert len(np.unique(batch.mel, axis=0)) == len(np.unique(batch.inputs["z"], axis=0)) == batch.shape.batch


@pytest.mark.parametrize(
    ("hop", "reach", "streamable", "frames"),
    [
        (256, 100, True, (862, 2048)),
        (2048, 5, True, (216, 512)),
        (600, 5, False, (862, 2048)),
        (1, 3000, True, (862, 12000)),
    ],
)
def test_the_default_profile_suits_the_model(hop, reach, streamable, frames):
    spec = SimpleNamespace(hop=hop, receptive_field=Context(reach, reach), streamable=streamable, min_frames=1)
    assert default_profile(spec) == Profile(opt=(1, frames[0]), max=(8, frames[1]))
