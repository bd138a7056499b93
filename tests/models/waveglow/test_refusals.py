"""Whatever is not a sound WaveGlow is refused in one line that says what it is."""

import gzip
import io
import os
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from tests.models.waveglow.forms import module_tree, state_dict, write_nemo, write_tar
from tests.support import random_model
from trtwave.core import limits
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.models.registry import load_checkpoint

MODEL = random_model()
HIFIGAN_LIKE = {
    f"{name}.{kind}": torch.ones(1)
    for name in ("conv_pre", "ups.0", "resblocks.0.convs1.0", "conv_post")
    for kind in ("weight", "bias")
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "waveglow.pt"


def assert_refused(path, reason):
    with pytest.raises(InputError, match=reason) as caught:
        load_checkpoint(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><html><title>Virus scan warning</title>", "an HTML page"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 675683000\n",
            "Git LFS pointer.*git lfs pull",
        ),
        (b'{"error":\n"not found"}', "text that starts"),
        (b"RIFF\0\0\0\0WAVE", "a recording"),
        (b"\x93NUMPY\x01\0", "a single NumPy array"),
        (b"\x08\x08\x12\x07trtwave", "ONNX file is damaged"),
        (pickle.dumps({}), "a plain pickle"),
        (bytes(600), "unknown format"),
        (gzip.compress(b"something else" * 99), "expected a .nemo file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files(path, content, reason):
    path.write_bytes(content)
    assert_refused(path, reason)


def test_what_is_no_file(path):
    assert_refused(path, "No such file")
    assert_refused(path.parent, "a folder")
    os.mkfifo(path)
    assert_refused(path, "a pipe")


@pytest.mark.parametrize(
    ("saved", "reason"),
    [
        (
            {"state_dict": {"module.decoder.attention_rnn.weight_ih": torch.ones(1)}},
            "Tacotron 2, which turns text into mels",
        ),
        ({"generator": HIFIGAN_LIKE | {"conv_post.bias": torch.ones(18)}}, "iSTFTNet, a vocoder of another"),
        ({"backbone.convnext.0.gamma": torch.ones(4), "head.out.bias": torch.ones(4)}, "Vocos, a vocoder of another"),
        ({"invconv1x1.0.weight": torch.ones(8, 8, 1)}, "another architecture, which resembles WaveGlow"),
        (state_dict(MODEL) | {"WN.0.in_layers.0.0.running_mean": torch.ones(4)}, "SqueezeWave, a vocoder of another"),
        ({"fc.bias": torch.ones(1)}, "a file of 1 tensors that no loader knows, such as 'fc.bias'.*ONNX export"),
        (torch.ones(80, 3), "a single tensor"),
        ({"epoch": 1}, "without tensors"),
        ({"a.weight": torch.ones(2).to(torch.float8_e4m3fn)}, "8-bit or meta tensors"),
        ({"a.weight": torch.ones(2, device="meta")}, "8-bit or meta tensors"),
        (
            {"a": state_dict(MODEL), "b": state_dict(random_model(seed=1))},
            "under 'a' and 'b'; choose one with --weights-key",
        ),
    ],
)
def test_other_checkpoints(path, saved, reason):
    torch.save(saved, path)
    assert_refused(path, reason)


def test_a_state_dict_in_a_tuple_is_not_refused(path):
    torch.save((state_dict(MODEL), {"param_groups": [{"lr": 1e-4}]}, 1000), path)
    assert load_checkpoint(path, hop=256).weight_hash == load_checkpoint(state_dict(MODEL), hop=256).weight_hash


def test_safetensors_with_8_bit_floats_or_broken_metadata(path):
    safetensors.torch.save_file({"a.weight": torch.ones(2).to(torch.float8_e4m3fn)}, path)
    assert_refused(path, "tensor a.weight is an 8-bit float")
    safetensors.numpy.save_file(MODEL.weights, path, {"trtwave": "{"})
    assert_refused(path, "its metadata is not in a format")


def test_a_setting_that_aliases_make_enormous_is_one_short_warning(path):
    torch.save(state_dict(MODEL), path)
    lists = [f"a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * 9)}]" for level in range(12)]
    path.with_suffix(".yaml").write_text("\n".join(["a0: &a0 x", *lists, "win_length: *a12"]))
    with pytest.warns(TrtwaveWarning, match=r"win_length is '\[.{79}', expected a number of samples"):
        load_checkpoint(path, hop=256)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: torch.save(state_dict(MODEL), path),
        lambda path: torch.save(state_dict(MODEL), path, _use_new_zipfile_serialization=False),
        lambda path: write_nemo(path, MODEL, b""),
        lambda path: write_nemo(path, MODEL, b"", "w:gz"),
        MODEL.save,
    ],
    ids=["zip", "legacy", "tar", "tar.gz", "safetensors"],
)
@pytest.mark.parametrize("share", [0.01, 0.5, 0.95])
def test_cut_files(path, write, share):
    write(path)
    os.truncate(path, int(path.stat().st_size * share))
    assert_refused(path, "cut short")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"WN.2.end.bias": None}, "lacks tensor WN.2.end.bias;"),
        ({"upsample.weight": None}, "lacks tensor upsample.weight"),
        ({"convinv.0.conv.weight": None}, "lacks tensor convinv.0.conv.weight"),
        ({"convinv.3.conv.weight": None}, "lacks tensor convinv.3.conv.weight"),
        ({"WN.0.start.weight_g": torch.ones(16, 1, 1)}, "lacks tensor WN.0.start.weight_v"),
        ({"speaker.weight": torch.ones(2, 2)}, "found tensor speaker.weight.*another architecture"),
        ({"WN.1.cond_layer.weight": torch.ones(96, 48, 1)}, r"has shape \[96, 48, 1\], expected \[96, 40, 1\]"),
        ({"upsample.weight": torch.ones(5, 5)}, "three axes"),
        ({"convinv.3.conv.weight": torch.eye(8)[..., None]}, "never grow"),
        ({"WN.0.in_layers.0.weight": torch.ones(32, 16, 2)}, "2 taps"),
        (
            {"WN.0.start.weight_g": torch.ones(3, 1, 1), "WN.0.start.weight_v": torch.ones(16, 4, 1)},
            "do not go together",
        ),
        ({f"WN.0.cond_layers.{i}.bias": torch.ones(32) for i in range(3)}, "both WN.0.cond_layer.bias and"),
        ({"WN.0.start.bias": torch.ones(16, dtype=torch.int8)}, "is int8, expected floating point"),
        ({"WN.0.start.bias": torch.full((16,), torch.nan)}, "WN.0.start.bias holds NaN"),
        ({"WN.0.start.bias": torch.full((16,), 1e300, dtype=torch.double)}, "holds NaN or infinity"),
        ({"WN.0.start.weight_g": torch.ones(16, 1, 1), "WN.0.start.weight_v": torch.zeros(16, 4, 1)}, "holds NaN"),
        ({"convinv.1.conv.weight": torch.ones(8, 8, 1)}, "convinv.1.conv.weight is singular"),
        ({"convinv.1.conv.weight": torch.zeros(8, 8, 1)}, "convinv.1.conv.weight is singular"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_unsound_models(path, changes, reason):
    torch.save({name: tensor for name, tensor in (state_dict(MODEL) | changes).items() if tensor is not None}, path)
    assert_refused(path, reason)


@pytest.mark.parametrize(
    ("setting", "value", "expected"), [("dilation", (9,), "9, expected 4"), ("padding", (8,), "8, expected 4")]
)
def test_a_fork_whose_flows_differ_or_are_causal(path, setting, value, expected):
    module = module_tree(MODEL)
    setattr(module.get_submodule("WN.1.in_layers.2"), setting, value)
    torch.save({"model": module}, path)
    assert_refused(path, f"WN.1.in_layers.2.{setting} is {expected}; this is another architecture")


def test_squeezewave_is_named(shared):
    assert_refused(shared / "cases/checkpoints/squeezewave.pt", "SqueezeWave, a vocoder of another architecture")


def test_archives_of_other_things(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("waveglow.pt", b"")
    assert_refused(path, "unpack it first")
    assert_refused(write_tar(path, {"../waveglow.pt": b"x"}), "without model_weights.ckpt")
    assert_refused(write_nemo(path, MODEL, b"a:\n\tb: 1"), "model_config.yaml is not YAML.*line 2")


def test_a_link_in_an_archive_is_not_followed(path):
    torch.save(state_dict(MODEL), path.with_name("outside.ckpt"))
    with tarfile.open(path, "w") as archive:
        link = tarfile.TarInfo("model_weights.ckpt")
        link.type, link.linkname = tarfile.SYMTYPE, str(path.with_name("outside.ckpt"))
        archive.addfile(link)
    assert_refused(path, "without model_weights.ckpt")


@pytest.mark.parametrize(("kind", "size"), [(tarfile.REGTYPE, 1 << 40), (tarfile.GNUTYPE_LONGNAME, 1 << 30)])
def test_a_huge_tar_member_is_refused_by_its_header(path, kind, size):
    member = tarfile.TarInfo("model_weights.ckpt")
    member.type, member.size = kind, size
    path.write_bytes(gzip.compress(member.tobuf(tarfile.GNU_FORMAT) + bytes(1024)))
    assert_refused(path, f"{size:,} bytes, and the limit")


def test_a_huge_file_is_refused_unread(path):
    path.touch()
    os.truncate(path, limits.CHECKPOINT_BYTES + 1)
    assert_refused(path, "and the limit")


def test_an_array_that_declares_more_than_it_holds(path):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (2**50,)}
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("upsample.bias.npy", header.getvalue())
    assert_refused(path, "damaged")


@pytest.mark.parametrize(("limit", "unit"), [("MODEL_PARAMETERS", "parameters"), ("CONFIG_BYTES", "bytes")])
def test_limits(path, monkeypatch, limit, unit):
    monkeypatch.setattr(limits, limit, 3)
    assert_refused(write_nemo(path, MODEL, b"a: b"), f"{unit}, and the limit is 3")


def test_a_model_saved_by_a_later_release(path):
    safetensors.numpy.save_file(MODEL.weights, path, {"trtwave": '{"version": 3}'})
    assert_refused(path, "upgrade trtwave")
