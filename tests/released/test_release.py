"""The two promises: programs written from a release's docs keep working, and what it stored still opens, whole."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import trtwave
from tests.support import random_inputs, snr
from trtwave.backends.cuda.run import open_library
from trtwave.bundle.bundle import Bundle
from trtwave.cli.main import main
from trtwave.core.hashes import describe_folder
from trtwave.errors import InputError
from trtwave.models.registry import load_checkpoint
from trtwave.tuning.record import read_record


@pytest.fixture(scope="module")
def results(release, today, stored, tmp_path_factory):
    """What the same program gives under the release, and under today's code."""

    def run(code):
        folder = tmp_path_factory.mktemp("program")
        code.python(Path(__file__).with_name("program.py"), stored, cwd=folder)
        return dict(np.load(folder / "arrays.npz")), json.loads((folder / "facts.json").read_text())

    return run(release), run(today)


def test_the_program_gets_the_same_audio(results):
    (before, _), (after, _) = results
    assert before.keys() == after.keys()
    for name, expected in before.items():
        assert after[name].dtype == expected.dtype, name
        assert snr(expected, after[name]) > (70 if name == "wav" else 100), name


def test_the_program_finds_every_flag_and_key_that_the_docs_showed(release, results):
    (_, before), (_, after) = results
    docs = " ".join(page.read_text() for page in [release.tree / "README.md", *release.tree.glob("docs/*.md")])
    code = set(re.findall(r"[\w-]+", " ".join(re.findall(r"```.*?```|`[^`]+`", docs, re.DOTALL))))
    assert all(before.values())
    for name, items in before.items():
        listing = name.startswith(("JSON of", "flags of"))
        shown = {item for item in items if not listing or item.rpartition(".")[2] in code}
        assert shown <= set(after[name]), name


@pytest.mark.parametrize("name", ["fp16", "fp32"])
def test_a_bundle_verifies_and_is_left_as_it_was(stored, model, name):
    before = describe_folder(stored / name)
    assert main(["verify", str(stored / name)]) == 0
    assert describe_folder(stored / name) == before
    bundle = Bundle.open(stored / name)
    assert bundle.manifest.weight_hash == load_checkpoint(bundle.weights).weight_hash == model.weight_hash


def test_a_build_into_a_bundle_keeps_its_compiled_engine(stored, tmp_path):
    copy = shutil.copytree(stored / "fp16", tmp_path / "bundle")
    engine = Bundle.open(copy).manifest.engines[-1]
    rebuilt = Bundle.open(trtwave.build(copy, copy, arch="cpu"))
    assert engine in rebuilt.manifest.engines
    assert rebuilt.store.damage(rebuilt.manifest.listing()) is None


def test_a_rebuild_keeps_what_the_release_was_given(stored, tmp_path):
    copy = shutil.copytree(stored / "given", tmp_path / "bundle")
    before = Bundle.open(copy).manifest
    after = Bundle.open(trtwave.build(stored / "voice.npz", copy, arch="cpu")).manifest
    assert (after.weight_hash, after.mel, after.sample_rate) == (before.weight_hash, before.mel, 16000)
    assert after.tools["trtwave"] == trtwave.__version__


def test_a_changed_digit_in_a_stored_manifest_is_caught(stored, tmp_path):
    path = shutil.copytree(stored / "fp32", tmp_path / "bundle") / "manifest.json"
    path.write_text(path.read_text().replace('"sample_rate": 22050', '"sample_rate": 32050'))
    with pytest.raises(InputError, match="sample_rate is 32050"):
        trtwave.load(path.parent)


def test_a_compiled_engine_and_its_record_open(stored):
    bundle = Bundle.open(stored / "fp16")
    engine = bundle.manifest.engines[-1]
    library = open_library(bundle, engine)
    assert library.tactics()[0].id == 1
    assert library.bytes_needed("folded", 2000) > library.bytes_needed("folded", 200) > 0
    assert read_record(bundle.path(engine, "tactics.json")).library == "trtwave"


@pytest.mark.gpu
@pytest.mark.filterwarnings("error::trtwave.TrtwaveWarning")
def test_a_compiled_engine_runs_and_its_record_replays(stored, model, tmp_path):
    bundle, (mel, z) = Bundle.open(stored / "fp16"), random_inputs(model.spec, 300)
    record = bundle.path(bundle.manifest.engines[-1], "tactics.json")
    replayed = trtwave.build(stored / "voice.npz", tmp_path / "new", backends="cuda", options={"tactics": record})
    for path in (bundle.root, replayed):
        with trtwave.load(path, "cuda") as vocoder:
            assert snr(model.reference().infer(mel, z), vocoder(mel, z=z)) > 50


def test_a_triton_export_serves(stored, model, triton, tmp_path):
    from tests.serve.support import on_path, open_stream, serving, tensors  # Only this test needs Triton's client.

    own, _ = triton
    server = f"{own.triton}/bin/tritonserver --backend-directory={own.triton}/backends"
    # The script puts the export in the place of the first argument, the command's own repository.
    script = f'shift; PATH={own.root}/bin:$PATH exec {server} --model-repository={stored / "triton"} "$@"'
    mel, _ = random_inputs(model.spec, 70)
    expected = model.reference().infer(mel, **model.spec.draw(1, 0.6, 70))[None]
    with serving(stored / "fp32", tmp_path, **on_path(tmp_path, script)) as running, running.client() as client:
        assert snr(expected, client.infer("vocoder", tensors(mel, seed=1)).as_numpy("audio")) > 90
        assert snr(expected, np.concatenate(list(open_stream(client, tensors(mel, seed=1))), axis=1)) > 70
