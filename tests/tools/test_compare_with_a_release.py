"""`tools/compare_speed.py` beside the code of a release."""

import pytest

import trtwave
from tests.released.conftest import SECOND, released, today  # noqa: F401
from tests.support import random_model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, profile = tmp_path_factory.mktemp("compare"), [(1, 1), (1, 8), (2, 64)]
    trtwave.build(random_model(bands=80).weights, folder / "fp32", arch="cpu", profile=profile)
    return folder


@pytest.mark.parametrize("arrays", [[], ["--torch=cpu"]], ids=["numpy", "torch"])
def test_its_speed_can_be_compared_with_todays(released, today, folder, arrays):  # noqa: F811
    release = released(SECOND)
    shapes = "--shape=1x8", "--shape=2x5"
    command = "-m", "tools.compare_speed", release.tree, "fp32", "fp32", *shapes, "--rounds=2", "--seconds=0", *arrays
    earlier, current, _, *rows = today.python(*command, cwd=folder).splitlines()
    assert earlier.startswith(f"{release.tree.resolve()}: <Vocoder: onnxruntime")
    assert current.startswith(f"{today.tree.resolve()}: <Vocoder: onnxruntime")
    assert [row.split()[0] for row in rows] == ["1x8", "2x5"]


def test_no_speed_is_compared_with_a_folder_that_holds_no_trtwave(today, folder, tmp_path):  # noqa: F811
    with pytest.raises(AssertionError, match="Name a checkout of it"):
        today.python("-m", "tools.compare_speed", tmp_path, "fp32", "fp32", "--shape=1x8", cwd=folder)
