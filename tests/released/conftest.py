"""The code of each release, and what a user stored with it."""

import functools
import io
import os
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.support import random_model
from trtwave.core.gpu import find_gpu

ROOT = Path(__file__).parents[2]
FIRST, SECOND = "76fe072", "bcb2cba"


@dataclass(frozen=True)
class Code:
    """One version of trtwave, run in a process of its own."""

    tree: Path

    def python(self, *arguments, cwd, **variables):
        path = os.pathsep.join(filter(None, [str(self.tree), os.environ.get("PYTHONPATH")]))
        variables = os.environ | {"PYTHONPATH": path} | variables
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture(scope="session")
def today():
    return Code(ROOT)


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """Gives a release by its commit, from git's history.

    Where there is no history, TRTWAVE_RELEASES names a folder that holds each one unpacked, as `COMMIT/`.
    """

    @functools.cache
    def code(commit):
        if named := os.environ.get("TRTWAVE_RELEASES"):
            return Code(Path(named, commit).absolute())
        tree = tmp_path_factory.mktemp(commit)
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=False)
        if archive.returncode:
            pytest.skip(f"needs commit {commit} in git's history")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(tree, filter="data")
        return Code(tree)

    return code


@pytest.fixture(scope="session", params=[FIRST, SECOND])
def release(request, released):
    return released(request.param)


@pytest.fixture(scope="session")
def model():
    return random_model(channels=16, bands=80, layers=3, widths=(8, 6))


@pytest.fixture(scope="session")
def stored(release, model, launcher, tmp_path_factory):
    """A folder that the release has filled: see `store.py`. It has a `cuda` engine for this GPU, or else for sm_86."""
    folder, gpu = tmp_path_factory.mktemp("stored"), find_gpu()
    np.savez(folder / "voice.npz", **model.weights)
    release.python(Path(__file__).with_name("store.py"), gpu.arch if gpu else 86, cwd=folder)
    return folder


@pytest.fixture(scope="session")
def stored_hifigans(released, launcher, tmp_path_factory):
    """The same for the HiFi-GANs of the second release: see `store_hifigans.py`."""
    folder, gpu = tmp_path_factory.mktemp("hifigans"), find_gpu()
    released(SECOND).python(Path(__file__).with_name("store_hifigans.py"), gpu.arch if gpu else 86, cwd=folder)
    return folder
