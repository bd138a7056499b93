import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import trtwave
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import Traits
from trtwave.bundle.pack import pack
from trtwave.bundle.shapes import Profile, Shape
from trtwave.core.native import Native
from trtwave.errors import InputError
from trtwave.models.registry import load_checkpoint
from trtwave.verify.verifier import Verifier

pytest_plugins = ["tests.bundle.fixtures"]

NEW_FIELDS = "checksums", "sample_rate"
VERSION_1 = Path(__file__).with_name("version1")
"""A small random model, as the first release stored it. Every release must open it: never rebuild it."""


@pytest.fixture
def edited(tmp_path):
    """Copies the stored bundle, and lets a function change its manifest's JSON in place."""

    def edit(change):
        root = shutil.copytree(VERSION_1, tmp_path / "bundle")
        manifest = json.loads((root / "manifest.json").read_text())
        change(manifest)
        (root / "manifest.json").write_text(json.dumps(manifest))
        return root

    return edit


def test_a_version_1_bundle_still_opens_and_speaks():
    bundle = Bundle.open(VERSION_1)
    onnx, cuda = bundle.manifest.engines
    assert (cuda.backend, cuda.arch, cuda.profile) == ("cuda", 86, Profile((1, 1), (1, 40), (4, 200)))
    assert cuda.traits == Traits(
        library="13.0",
        plugin=True,
        tactics_timed=12,
        tuned_on="NVIDIA A10",
        time_ms=1.5,
        portable_from=75,
        native=Native(cpu="x86_64", glibc=(2, 34), driver=13000, abi=1),
        details={"text": "a", "number": 1, "flag": True},
    )
    assert bundle.store.damage(bundle.manifest.listing()) is None
    assert load_checkpoint(bundle.weights).weight_hash == bundle.manifest.weight_hash
    assert Verifier(bundle, None, full=True).verify(onnx).status == "passed"
    with trtwave.load(VERSION_1, device="cpu") as vocoder:
        assert np.std(vocoder(bundle.golden[0].mel, seed=0, denoise=0.1)) > 0


def test_a_later_release_may_add_fields_and_back_ends(edited):
    def add(manifest):
        manifest["licence"] = "CC0"
        manifest["engines"][1] |= {"backend": "future", "colour": "green"}

    trtwave.load(edited(add), device="cpu").close()


def test_a_newer_format_is_named_whatever_else_has_changed(edited):
    with pytest.raises(InputError, match=r"format version 3, and this trtwave reads up to version 2\. Upgrade"):
        Bundle.open(edited(lambda manifest: manifest.update(version=3, engines=None)))


@pytest.mark.parametrize("path", ["../other", "/etc", "sm_86/../..", "..", "a\\..\\..", "C:/x", "", "a\n", ".incoming"])
@pytest.mark.parametrize("field", ["folder", "files", "records", "shared"])
def test_a_path_that_leaves_the_bundle_is_refused(edited, field, path):
    def change(manifest):
        engine, file = manifest["engines"][1], {"size": 0, "sha256": ""}
        if field == "folder":
            engine["folder"] = path
        else:
            (manifest["files"] if field == "shared" else engine[field])[path] = file

    with pytest.raises(InputError, match="damaged"):
        Bundle.open(edited(change))


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest.pop("spec"),
        lambda manifest: manifest.update(engines=[]),
        lambda manifest: manifest["spec"].update(group=0),
        lambda manifest: manifest["spec"].update(bands=4),
        lambda manifest: manifest["spec"].update(group=2),
        lambda manifest: manifest["mel"].update(sample_rate=-1),
        lambda manifest: manifest["mel"].update(n_fft=64),
        lambda manifest: manifest["mel"].update(sample_rate=32050),
        lambda manifest: manifest["mel"].update(fmax=7000),
        lambda manifest: manifest["context"].update(left=-1),
        lambda manifest: manifest["profile"].update(max=[0, 0]),
        lambda manifest: manifest["engines"][0].update(files={}),
    ],
)
def test_a_manifest_that_makes_no_sense_is_refused(edited, change):
    with pytest.raises(trtwave.TrtwaveError, match="Copy the bundle again"):
        trtwave.load(edited(change), device="cpu")


@pytest.mark.parametrize("text", [b"", b"{", b"[]", b"\xff\xfe{\x00", b"<html>", b'{"a":' + b"[" * 100_000], ids=len)
def test_a_manifest_that_is_no_json_object_is_refused(tmp_path, text):
    (tmp_path / "manifest.json").write_bytes(text)
    with pytest.raises(InputError, match="damaged, or is not a trtwave manifest"):
        Bundle.open(tmp_path)


def test_every_changed_digit_of_a_manifest_is_caught(tiny_bundle):
    path = tiny_bundle / "manifest.json"
    text = path.read_text()
    for digit in re.finditer(r"(?<![0-9a-f])[1-8]", text):
        path.write_text(text[: digit.start()] + str(int(digit[0]) + 1) + text[digit.end() :])
        with pytest.raises(InputError, match="has changed since it was written"):
            Bundle.open(tiny_bundle)
    path.write_text(
        json.dumps(json.loads(text.replace("8000.0", "8000")) | {"licence": "CC0"}, sort_keys=True),
        encoding="utf-8-sig",
    )
    assert Bundle.open(tiny_bundle).sample_rate == 22050


def test_a_packed_manifest_without_checksums_is_checked_against_its_facts(tiny_bundle, tmp_path):
    path = pack(Bundle.open(tiny_bundle), tmp_path / "packed").root / "manifest.json"
    manifest = {name: each for name, each in json.loads(path.read_text()).items() if name not in NEW_FIELDS}
    path.write_text(json.dumps(manifest))
    assert Bundle.open(path.parent).sample_rate == 22050
    path.write_text(json.dumps(manifest | {"mel": manifest["mel"] | {"sample_rate": 32050}}))
    with pytest.raises(InputError, match="sample_rate is 32050 in one place and 22050 in another"):
        Bundle.open(path.parent)


def test_a_manifest_saved_on_windows_opens(tmp_path):
    text = (VERSION_1 / "manifest.json").read_text()
    (tmp_path / "manifest.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert Bundle.open(tmp_path).manifest == Bundle.open(VERSION_1).manifest


@pytest.mark.parametrize(
    ("name", "found"), [("absent", "does not exist"), ("model.onnx", "is a file"), ("sm_86", "has no manifest.json")]
)
def test_what_is_no_bundle_is_named(name, found):
    with pytest.raises(InputError, match=f"{found}, expected a bundle"):
        Bundle.open(VERSION_1 / name)


def test_shapes():
    assert Shape.parse(" 8X2048 ") == (8, 2048)
    for text in ("", "8", "8x", "1x80x862", "-1x5", "1.5x2"):
        with pytest.raises(InputError, match="BATCHxFRAMES"):
            Shape.parse(text)
