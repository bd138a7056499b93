import json
import shutil

import msgspec
import pytest

from tests.bundle.doubles import Machine, build_small
from tests.reports.support import save, tuned
from tests.support import random_model
from trtwave.bundle import store
from trtwave.bundle.manifest import Manifest, Traits
from trtwave.bundle.shapes import Shape


class TimingMachine(Machine):
    """Its engines record a search, which took as many milliseconds as the architecture's number."""

    def build(self, job, onnx, folder, progress):
        save(folder / "tactics.json", tuned("vocoder", {"wide": float(job.arch)}, batch=1, frames=88))
        return super().build(job, onnx, folder, progress)


def test_engines_are_sources_and_pair_by_architecture(tactics, tmp_path, monkeypatch):
    TimingMachine().install(monkeypatch)
    model = random_model(channels=8, layers=2, widths=(8, 6))
    both = build_small(model, tmp_path / "both", ["sm_86", "sm_89"]).bundle.root
    one = build_small(model, tmp_path / "one", ["sm_86"]).bundle.root
    assert [c["time_ms"] for c in json.loads(tactics("show", both, "--json").out)["candidates"]] == [86, 89]
    assert tactics("show", both / "manifest.json").out == tactics("show", both).out
    [comparison] = json.loads(tactics("diff", both, one, "--json").out)["comparisons"]
    assert comparison["totals"] == [{"of": "vocoder at 1 x 88", "a_ms": 86, "b_ms": 86, "change_percent": 0}]


class UntimedMachine(Machine):
    """Its engines are built as on a machine with no GPU: their records list nothing."""

    def build(self, job, onnx, folder, progress):
        save(folder / "tactics.json", notes=["Nothing was timed."])
        return super().build(job, onnx, folder, progress)


@pytest.fixture(scope="module")
def untimed(tmp_path_factory):
    """Bundles of one model, by how they differ from `base`."""
    folder, model = tmp_path_factory.mktemp("untimed"), random_model(channels=8, layers=2, widths=(8, 6))
    details = {"kernel_source": "abc", "launches": "conv 1\nconv 2\nconv 3"}
    with pytest.MonkeyPatch.context() as monkeypatch:
        UntimedMachine(traits=Traits(library="nvcc 12.8", gpu_bytes=5_000_000, details=details)).install(monkeypatch)
        build_small(model, folder / "base", ["sm_86"])
        shutil.copytree(folder / "base", folder / "two")
        build_small(model, folder / "two", ["sm_89"])
        build_small(model, folder / "profile", ["sm_86"], max_shape=Shape(2, 100))
        build_small(model, folder / "onnx")
    return folder


@pytest.fixture
def edited(untimed, tmp_path):
    def run(old, new):
        manifest = shutil.copytree(untimed / "base", tmp_path / "b") / "manifest.json"
        assert old in manifest.read_text()
        changed = msgspec.json.decode(manifest.read_text().replace(old, new), type=Manifest)
        manifest.write_bytes(store.encode(changed))
        return manifest.parent

    return run


@pytest.mark.parametrize("name", ["base", "two", "onnx"])
def test_an_untimed_bundle_equals_itself(tactics, untimed, name):
    printed = tactics("diff", untimed / name, untimed / name, "--fail-on-change")
    assert "The engines agree in back end," in printed.out
    assert not printed.err


def test_another_profile_is_a_change(tactics, untimed):
    paths = untimed / "base", untimed / "profile"
    change = "The engines differ in profile: 1x1 / 1x40 / 4x200 in A, 1x1 / 1x40 / 2x100 in B."
    assert f"cuda sm_86: {change}" in tactics("diff", *paths, "--fail-on-change", status=1).err
    assert json.loads(tactics("diff", *paths, "--json").out)["comparisons"][0]["differences"] == [change]


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ('"abc"', '"xyz"', "kernel source: abc in A, xyz in B."),
        ("nvcc 12.8", "nvcc 13.0", "toolchain: nvcc 12.8 in A, nvcc 13.0 in B."),
        ("5000000", "7000000", "GPU memory: 5.0 MB in A, 7.0 MB in B."),
        ("conv 1", "cast\\nconv 1", "launches: none in A, cast in B."),
        ("conv 2\\nconv 3", "conv 3\\nconv 2", "launches: conv 2 in A, conv 3 in B; and 1 more line."),
        ('"layers": 2', '"layers": 3', "model: layers 2 in A, layers 3 in B."),
    ],
)
def test_what_is_known_without_timing_is_judged(tactics, untimed, edited, old, new, change):
    assert change in tactics("diff", untimed / "base", edited(old, new), "--fail-on-change", status=1).err


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ('"weight_hash": "', '"weight_hash": "0', "warning: The engines differ in weights"),
        ('"launches"', '"later"', "warning: Not compared, since only A records it: launches."),
    ],
)
def test_new_weights_and_an_older_manifest_are_warnings(tactics, untimed, edited, old, new, warning):
    assert warning in tactics("diff", untimed / "base", edited(old, new), "--fail-on-change").out


def test_no_engine_goes_unjudged_in_silence(tactics, untimed, tmp_path):
    base, two = untimed / "base", untimed / "two"
    assert f"Only B has the engine {two}#2 (cuda sm_89)" in tactics("diff", base, two, "--fail-on-change", status=1).err
    assert f"{two}#2 (cuda sm_89) is left out" in tactics("diff", two, base).err
    assert (
        "back end: cuda in A, onnxruntime in B"
        in tactics("diff", base, untimed / "onnx", "--fail-on-change", status=1).err
    )

    half_timed = shutil.copytree(two, tmp_path / "half")
    save(sorted(half_timed.rglob("tactics.json"))[0], tuned("v", {"x": 1.0}, batch=1, frames=88))
    assert (
        f"does not judge {half_timed}#2 (cuda sm_89)" in tactics("diff", half_timed, half_timed, "--fail-above", 5).err
    )
