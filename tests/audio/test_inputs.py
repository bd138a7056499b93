"""Mels in the containers that speech toolkits write."""

import pickle
import sys
from pathlib import Path

import h5py
import kaldi_native_io as kaldi
import numpy as np
import pytest
import safetensors.torch
import scipy.io
import soundfile
import torch

from tests.audio.commands import MODEL
from trtwave.audio.settings import MelSettings
from trtwave.cli.utterance_files import UtteranceReader
from trtwave.core import limits
from trtwave.core.progress import Progress
from trtwave.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::trtwave.TrtwaveWarning")

MEL = np.random.default_rng(0).normal(-5, 2, (80, 12)).astype(np.float32)
TWO = {"first": MEL.T.copy(), "second": MEL.T[:7].copy()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path, **options):
    return {each.name: each.inputs["mel"] for each in UtteranceReader(MODEL.spec, MelSettings())(Path(path), **options)}


def assert_same(actual, expected, tolerance=0):
    assert list(actual) == list(expected)
    for name, mel in expected.items():
        np.testing.assert_allclose(actual[name], mel, rtol=0, atol=tolerance)


def save_hdf5(path, arrays, **options):
    with h5py.File(path, "w", **options) as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, compression="gzip")


def save_matlab_73(path, arrays):
    save_hdf5(path, arrays, userblock_size=512)
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def save_kaldi(specifier, arrays, writer=kaldi.FloatMatrixWriter, **options):
    with writer(specifier) as table:
        for key, array in arrays.items():
            table.write(key, array, **options)


def tensors(arrays):
    return {key: torch.tensor(array) for key, array in arrays.items()}


WRITERS = {
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
    "compressed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "a.pt": lambda path, arrays: torch.save(tensors(arrays), path),
    "numpy.pt": lambda path, arrays: torch.save(arrays, path),
    "a.pkl": lambda path, arrays: Path(path).write_bytes(pickle.dumps(arrays)),
    "a.safetensors": lambda path, arrays: safetensors.torch.save_file(tensors(arrays), path),
    "a.h5": save_hdf5,
    "a.mat": scipy.io.savemat,
    "compressed.mat": lambda path, arrays: scipy.io.savemat(path, arrays, do_compression=True),
    "v4.mat": lambda path, arrays: scipy.io.savemat(path, arrays, format="4"),
    "v73.mat": save_matlab_73,
    "a.ark": lambda path, arrays: save_kaldi(f"ark:{path}", arrays),
    "text.ark": lambda path, arrays: save_kaldi(f"ark,t:{path}", arrays),
    "a.scp": lambda path, arrays: save_kaldi(f"ark,scp:data.ark,{path}", arrays),
}


@pytest.mark.parametrize("name", ["kaldi.ark", "hdf5.h5", "one_array.npz", "numpy_in_torch.pt", "matlab.mat"])
def test_what_the_toolkits_wrote_is_the_plain_mel(shared, name):
    assert_same(read(shared / "cases/mels" / name), {"": np.load(shared / "cases/mels/plain.npy")})


@pytest.mark.parametrize("name", WRITERS)
def test_one_utterance_has_no_name_and_several_have_their_keys(name):
    tolerance = 1e-4 if name == "text.ark" else 0
    WRITERS[name](name, {"only": TWO["first"]})
    assert_same(read(name), {"": MEL}, tolerance)
    WRITERS[name](name, TWO)
    assert_same(read(name), {"first": MEL, "second": MEL[:, :7]}, tolerance)


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in ("v4.mat", "a.scp")])
def test_a_container_is_known_by_its_content_and_a_cut_one_is_an_error(name):
    WRITERS[name](name, TWO)
    data = Path(name).read_bytes()
    Path("mel.wav").write_bytes(data)
    assert list(read("mel.wav")) == list(TWO)
    for size in 140, len(data) // 2, len(data) - 40:
        Path(name).write_bytes(data[:size])
        with pytest.raises(InputError, match="cut short or damaged"):
            read(name)


def test_a_matlab_4_file_by_another_name_is_not_read_as_a_recording():
    soundfile.write("mel.bin", MEL.T, 22050, "FLOAT", format="MAT4")
    with pytest.raises(InputError, match="cannot be read as audio"):
        read("mel.bin")


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("a.h5", "h5py", "hdf5"), ("a.mat", "scipy.io", "matlab"), ("a.ark", "kaldi_native_io", "kaldi")],
)
def test_a_missing_library_is_named_by_its_extra(monkeypatch, name, module, extra):
    WRITERS[name](name, TWO)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install 'trtwave\[{extra}\]'"):
        read(name)


def test_what_lies_beside_a_mel_is_noted_and_left():
    class Notes(Progress, list):
        note = list.append

    notes = Notes()
    np.savez("a.npz", wave=np.zeros(3072), feats=MEL.T, text="hello", speaker={"id": 1}, ids=np.ones((3, 80), int))
    assert_same(read("a.npz", progress=notes), {"": MEL})
    assert notes == ["a.npz: left out wave [3072], ids [3, 80], as no mel of 80 bands."]


def test_nested_keys_lists_and_batches_make_names_that_stay_in_their_folder():
    mel = torch.tensor(MEL)
    content = {"../../up": mel, "é" * 300: mel, "list": [mel, {7: torch.stack([mel, mel])}]}
    content["cycle"] = content
    torch.save(content, "a.pt")
    assert list(read("a.pt")) == [".._.._up", "é" * 60, "list.0", "list.1.7_0", "list.1.7_1"]


def test_bfloat16_is_widened():
    safetensors.torch.save_file({"mel": torch.tensor(MEL).bfloat16()}, "a.safetensors")
    assert_same(read("a.safetensors"), {"": torch.tensor(MEL).bfloat16().float()})


@pytest.mark.parametrize("lengths", [torch.tensor([12, 5]), [12, 5]])
def test_lengths_beside_a_padded_batch_trim_it(lengths):
    batch = torch.tensor(np.stack([MEL, MEL * (np.arange(12) < 5)]))
    torch.save({"mel": batch, "input_lengths": torch.tensor([3, 2]), "mel_lens": lengths}, "a.pt")
    assert_same(read("a.pt"), {"0": MEL, "1": MEL[:, :5]})
    torch.save({"mel": batch, "lengths": [12, 3072]}, "a.pt")
    with pytest.raises(InputError, match=r"lengths are \[12, 3072\], expected .* 1 to 12"):
        read("a.pt")
    torch.save({"mel": batch, "lengths": [3, 2]}, "a.pt")
    with pytest.raises(InputError, match="do not count frames"):
        read("a.pt")


@pytest.mark.parametrize("method", ["kSpeechFeature", "kTwoByteAuto", "kOneByteAuto"])
def test_kaldi_may_compress(method):
    save_kaldi("ark:a.ark", TWO, kaldi.CompressedMatrixWriter, method=getattr(kaldi.CompressionMethod, method))
    step = np.ptp(MEL) / 128  # At worst, 64 codes span half of the range.
    assert_same(read("a.ark"), {"first": MEL, "second": MEL[:, :7]}, step)


def test_kaldis_squares_lie_as_frames_by_bands_and_all_its_entries_must_be_mels():
    square = np.tile(MEL, 7)[:, :80]
    save_kaldi("ark:a.ark", {"square": square.T.astype(np.float64, order="C")}, kaldi.DoubleMatrixWriter)
    assert_same(read("a.ark"), {"": square})
    save_kaldi("ark:a.ark", TWO | {"mfcc": np.zeros((9, 13), np.float32)})
    with pytest.raises(InputError, match=r"mfcc has shape \[9, 13\]"):
        read("a.ark")


def test_kaldi_runs_no_command_from_a_script_or_a_name():
    Path("a.scp").write_text("first touch ran |\n")
    with pytest.raises(InputError, match="no command"):
        read("a.scp")
    WRITERS["a.ark"]("a.ark", TWO)
    assert list(read(Path("a.ark").rename("touch ran |"))) == list(TWO)
    assert not Path("ran").exists()


def test_a_dataset_past_the_limit_is_not_read():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("feats", (1 << 40, 80), "f4", chunks=(8, 80))
    with pytest.raises(InputError, match=f"limit is {limits.MEL_BYTES:,}"):
        read("a.h5")
