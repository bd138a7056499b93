"""What `load` checks of a real `cuda` engine."""

import pytest

import trtwave
from tests.support import random_model
from trtwave.bundle.bundle import Bundle
from trtwave.core.gpu import find_gpu
from trtwave.errors import EngineError
from trtwave.models.native.kernels import Kernels
from trtwave.runtime.load import load_engine

pytestmark = pytest.mark.gpu


def test_a_fault_in_the_kernel_of_long_input_alone_is_caught(tmp_path, monkeypatch):
    random_model(channels=64).save(tmp_path / "model.safetensors")
    root = trtwave.build(tmp_path / "model.safetensors", tmp_path / "out", backends="cuda", options={"no_tune": True})
    bundle = Bundle.open(root)
    with load_engine(bundle, bundle.manifest.engines[-1], find_gpu()) as loaded:
        short, long = map(loaded.executor.kernels.default_tactic, (87, loaded.executor.room))
    assert short != long

    def run(kernels, segments, tactic, *more, run=Kernels.run):
        outcomes = run(kernels, segments, tactic, *more)
        if tactic == long:
            segments[-1].out[-256:] = 0
        return outcomes

    monkeypatch.setattr(Kernels, "run", run)
    monkeypatch.setenv("TRTWAVE_CACHE", str(tmp_path / "another machine's cache"))
    with pytest.raises(EngineError, match=f"failed verification: on tactic {long} "):
        trtwave.load(root, backend="cuda")
