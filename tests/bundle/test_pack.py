import json
import shutil

import msgspec
import pytest

import trtwave
from tests.audio.disks import full_disk
from tests.bundle.doubles import A10, build_small, snapshot
from tests.support import snr
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.pack import pack
from trtwave.cli.main import main
from trtwave.core.hashes import describe
from trtwave.errors import EngineError, InputError
from trtwave.serve.repository import export_repository

pytest_plugins = ["tests.bundle.fixtures"]


def rewrite(root, **changes):
    manifest = msgspec.structs.replace(Bundle.open(root).manifest, **changes)
    (root / "manifest.json").write_bytes(msgspec.json.encode(manifest))
    return Bundle.open(root)


@pytest.fixture
def fleet(tiny_bundle):
    """A bundle with `cuda` engines for sm_86 and sm_89, and a `tensorrt` one for sm_89."""
    onnx, first = Bundle.open(tiny_bundle).manifest.engines
    engines = [onnx, first]
    for backend in ("cuda", "tensorrt"):
        folder = first.folder.replace("sm_86/cuda", f"sm_89/{backend}")
        shutil.copytree(tiny_bundle / first.folder, tiny_bundle / folder)
        engines.append(msgspec.structs.replace(first, backend=backend, arch=89, folder=folder))
    return rewrite(tiny_bundle, engines=tuple(engines))


def files(root):
    return {name for name, content in snapshot(root).items() if content}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "cuda 86, cuda 89, tensorrt 89"),
        ("--arch 8.9", "cuda 89, tensorrt 89"),
        ("--backend cuda", "cuda 86, cuda 89"),
        ("--arch sm_89 --backend tensorrt", "tensorrt 89"),
        ("--arch cpu", "onnxruntime None"),
        ("--backend onnxruntime", "onnxruntime None"),
        ("--arch sm_86 --backend onnxruntime", "onnxruntime None"),
        ("--arch sm_86 --arch cpu", "onnxruntime None, cuda 86"),
        ("--backend tensorrt --backend onnxruntime", "onnxruntime None, tensorrt 89"),
    ],
)
def test_only_the_chosen_engines_are_written(fleet, tmp_path, flags, expected):
    assert main(["pack", str(fleet.root), "-o", str(tmp_path / "out"), *flags.split()]) == 0
    engines = Bundle.open(tmp_path / "out").manifest.engines
    assert ", ".join(f"{engine.backend} {engine.arch}" for engine in engines) == expected
    plans = {f"{engine.folder}/model.plan" if engine.arch else "model.onnx" for engine in engines}
    assert files(tmp_path / "out") == {"manifest.json", "golden.npz", "denoiser.npy", *plans}


@pytest.mark.parametrize(
    ("archs", "backends", "message"),
    [
        ([86, 120], [], "no engine for sm_120.*--arch sm_120`"),
        ([86, 89], ["tensorrt"], "no tensorrt engine for sm_86.*--arch sm_86 --backend tensorrt`"),
        ([], ["cuda", "tensorrt-rtx"], "No tensorrt-rtx engine"),
    ],
)
def test_an_engine_that_is_not_there_is_an_error(fleet, tmp_path, archs, backends, message):
    with pytest.raises(InputError, match=message):
        pack(fleet, tmp_path / "out", archs, backends)
    assert not (tmp_path / "out").exists()


def test_a_packed_bundle_moves_loads_and_verifies(machine, fleet, tmp_path, capsys):
    moved = shutil.move(pack(fleet, tmp_path / "out", [86]).root, tmp_path / "moved")
    case = fleet.golden[0]
    shutil.rmtree(fleet.root)
    with pytest.raises(EngineError, match="needs an sm_86 GPU"):
        trtwave.load(moved)
    machine.gpu = A10
    with trtwave.load(moved) as vocoder:
        assert snr(case.audio, vocoder(**case.inputs)) > 50
    assert main(["verify", str(moved), "--json"]) == 0
    (entry,) = json.loads(capsys.readouterr().out)["engines"]
    assert {"speech", "maximum shape, against itself"} <= {score["case"] for score in entry["scores"]}
    assert main(["inspect", str(moved)]) == 0


def test_a_packed_bundle_is_exported_for_triton(machine, fleet, tmp_path):
    export_repository({"voice": pack(fleet, tmp_path / "out", [86])}, tmp_path / "models")
    machine.gpu, manifests = A10, list((tmp_path / "models").rglob("manifest.json"))
    assert manifests
    for manifest in manifests:
        trtwave.load(manifest.parent, "cuda").close()


def test_a_bundle_for_the_cpu_keeps_its_onnx_model(tiny_bundle, tmp_path):
    source = rewrite(tiny_bundle, engines=Bundle.open(tiny_bundle).manifest.engines[:1])
    trtwave.load(pack(source, tmp_path / "out").root, device="cpu").close()


@pytest.mark.parametrize("command", ["build {}", "export {} -o {}.onnx"])
def test_what_needs_the_full_weights_says_so(fleet, tmp_path, capsys, command):
    root = pack(fleet, tmp_path / "out").root
    assert main(command.replace("{}", str(root)).split()) == 2
    assert "is a packed bundle, and this needs the full weights" in capsys.readouterr().err
    assert Bundle.open(root).rebuild_command(90, "fp16") == f"trtwave build CHECKPOINT -o {root} --arch sm_90"


def test_building_the_checkpoint_into_it_makes_it_whole_again(fleet, tiny_model, tmp_path):
    bundle = build_small(tiny_model, pack(fleet, tmp_path / "out", [86]).root).bundle
    bundle.check()
    assert (bundle.manifest.packed, bundle.manifest.version, bundle.weights.is_file()) == (False, 1, True)
    assert [engine.arch for engine in bundle.manifest.engines] == [86, None]


def test_the_format_version_keeps_the_first_release_from_misreading_it(fleet, tmp_path):
    assert pack(fleet, tmp_path / "out").manifest.version == 2


def test_a_models_further_files_are_kept(fleet, tmp_path):
    (fleet.root / "encoder.onnx").write_bytes(b"an encoder")
    source = rewrite(fleet.root, files=fleet.manifest.files | {"encoder.onnx": describe(fleet.root / "encoder.onnx")})
    assert (pack(source, tmp_path / "out").root / "encoder.onnx").read_bytes() == b"an encoder"


def test_packing_again_replaces_the_engines_and_keeps_the_users_files(fleet, tmp_path):
    out = pack(fleet, tmp_path / "out", [None, 89]).root
    (out / "NOTES").write_text("mine")
    packed = pack(fleet, out, [86])
    assert files(out) == {"manifest.json", "NOTES", *packed.manifest.listing()}


def test_a_full_disk_is_not_blamed_on_the_source(fleet, tmp_path, capsys):
    with full_disk(2000):
        assert main(["pack", str(fleet.root), "-o", str(tmp_path / "out")]) == 1
    error = capsys.readouterr().err
    assert f"no room to write in {tmp_path / 'out'}" in error
    assert str(fleet.root) not in error
    assert not (tmp_path / "out").exists()


def test_full_weights_are_never_overwritten(fleet, tmp_path):
    other = shutil.copytree(fleet.root, tmp_path / "other")
    before = snapshot(other)
    for out, message in ((other, "full weights"), (fleet.root / ".." / fleet.root.name, "is being packed")):
        with pytest.raises(InputError, match=message):
            pack(fleet, out)
        assert snapshot(out) == before


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[::-1])])
def test_a_damaged_engine_is_not_shipped(fleet, tmp_path, damage):
    damage(fleet.path(fleet.manifest.engines[1], "model.plan"))
    with pytest.raises(EngineError, match=r"model\.plan"):
        pack(fleet, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert len(pack(fleet, tmp_path / "out", [89]).manifest.engines) == 2
