"""The HiFi-GAN bundles of release bcb2cba, whose format later releases only read."""

import shutil

import numpy as np
import pytest

import trtwave
from tests.support import snr
from trtwave.backends.cuda.run import open_library
from trtwave.bundle.bundle import Bundle
from trtwave.cli.main import main
from trtwave.core.hashes import describe_folder


def assert_speaks(root, case, **how):
    mel, expected = np.load(case).values()
    with trtwave.load(root, **how) as vocoder:
        assert vocoder.sample_rate == 16000
        assert snr(expected, vocoder(mel)) > 50
        assert snr(expected, np.concatenate(list(vocoder.stream(np.array_split(mel, 7, axis=1))))) > 50


@pytest.mark.parametrize("name", ["mel", "latents"])
def test_a_bundle_speaks_verifies_and_is_left_as_it_was(stored_hifigans, name):
    root = stored_hifigans / name
    before = describe_folder(root)
    assert_speaks(root, root.with_suffix(".npz"), device="cpu")
    assert main(["verify", str(root), "--full"]) == main(["inspect", str(root), "--graph"]) == 0
    assert describe_folder(root) == before


@pytest.mark.parametrize("source", ["latents", "latents.safetensors"])
def test_a_rebuild_keeps_the_voice_and_its_rate(stored_hifigans, tmp_path, source):
    copy = shutil.copytree(stored_hifigans / "latents", tmp_path / "bundle")
    trtwave.build(stored_hifigans / source, copy, arch="cpu")
    assert_speaks(copy, stored_hifigans / "latents.npz", device="cpu")


def test_a_rebuild_needs_no_config_that_the_release_was_given(stored_hifigans, tmp_path):
    copy = shutil.copytree(stored_hifigans / "configured", tmp_path / "bundle")
    for _ in range(2):
        trtwave.build(stored_hifigans / "bare.npz", copy, arch="cpu")
        assert_speaks(copy, stored_hifigans / "mel.npz", device="cpu")


def test_a_rebuild_loses_no_engine(stored_hifigans, tmp_path):
    copy = shutil.copytree(stored_hifigans / "mel", tmp_path / "bundle")
    before = Bundle.open(copy).manifest
    after = Bundle.open(trtwave.build(copy, copy, arch="cpu")).manifest
    assert {(e.backend, e.arch) for e in after.engines} == {(e.backend, e.arch) for e in before.engines}
    assert_speaks(copy, stored_hifigans / "mel.npz", device="cpu")


def test_a_packed_engine_opens(stored_hifigans):
    bundle = Bundle.open(stored_hifigans / "packed")
    bundle.check()
    library = open_library(bundle, bundle.manifest.engines[-1])
    assert library.bytes_needed(library.VARIANTS[0], 2000) > 0


@pytest.mark.gpu
@pytest.mark.filterwarnings("error::trtwave.TrtwaveWarning")
def test_a_packed_engine_runs_and_is_tuned_again(stored_hifigans, tmp_path):
    copy = shutil.copytree(stored_hifigans / "packed", tmp_path / "bundle")
    assert_speaks(copy, stored_hifigans / "mel.npz", backend="cuda")
    assert main(["tune", str(copy)]) == main(["verify", str(copy)]) == 0
