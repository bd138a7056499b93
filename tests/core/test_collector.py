import argparse
import ast
import gc
import os
import subprocess
import sys
import threading
import weakref
from contextlib import contextmanager

import numpy as np
import onnx
import pytest
import scipy.io

from trtwave.audio.mel_files import read_container
from trtwave.bundle.bundle import Bundle
from trtwave.checkpoints.containers import read_contents
from trtwave.checkpoints.statistics import coqui_statistics
from trtwave.core.collector import COLLECTOR_PAUSED
from trtwave.graph.importer.node import module_of
from trtwave.models.speech import DEMO_MEL, speech

pytest_plugins = ["tests.bundle.fixtures"]
pytestmark = pytest.mark.skipif(sys.version_info >= (3, 11, 8), reason="this Python's parser is safe in threads")

MEL = np.arange(12, dtype=np.float32).reshape(3, 4)

WATCHED_COMMAND = """
import ast, gc, sys
from trtwave.cli.main import main

def watched(*args, parse=ast.parse, **options):
    print("parsed with the collector", "on" if gc.isenabled() else "paused", flush=True)
    return parse(*args, **options)

ast.parse = watched
status = main(sys.argv[1:])
sys.exit(status or not gc.isenabled())
"""


@contextmanager
def worst_timing():
    """Nearly every allocation starts a collection, and every collection parses, as another thread could meanwhile."""

    def parse(phase, info):
        ast.parse("0")

    thresholds = gc.get_threshold()
    gc.callbacks.append(parse)
    gc.set_threshold(1, 1 << 30)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(parse)


def test_that_timing_breaks_numpy():
    with pytest.raises(SystemError, match="recursion depth mismatch"), worst_timing():
        np.load(DEMO_MEL)


@pytest.mark.parametrize(("name", "copies"), [("small.npy", 1), ("mapped.npy", 1 << 15), ("archive.npz", 1)])
def test_a_mel_is_read_whatever_else_parses(tmp_path, name, copies):
    mel = np.tile(MEL, copies)
    (np.savez if name.endswith(".npz") else np.save)(tmp_path / name, mel)
    with worst_timing():
        ((_, array),) = read_container(tmp_path / name).arrays
    np.testing.assert_array_equal(array, mel)


def test_a_checkpoint_is_read_whatever_else_parses(tmp_path):
    np.savez(tmp_path / "model.npz", weight=MEL)
    with worst_timing():
        contents = read_contents(tmp_path / "model.npz")
    np.testing.assert_array_equal(contents.entries["weight"], MEL)


def test_statistics_are_read_whatever_else_parses(tmp_path):
    np.save(tmp_path / "stats.npy", {"mel_mean": MEL[0], "mel_std": MEL[1]})
    with worst_timing():
        statistics = coqui_statistics("stats.npy", tmp_path, 4)
    np.testing.assert_array_equal(statistics, MEL[:2])


def test_a_bundle_is_read_whatever_else_parses(tiny_bundle):
    calm, bundle = Bundle.open(tiny_bundle), Bundle.open(tiny_bundle)
    with worst_timing():
        bias, golden = bundle.bias, bundle.golden
    np.testing.assert_array_equal(bias, calm.bias)
    np.testing.assert_array_equal(golden[-1].audio, calm.golden[-1].audio)


def test_a_builds_speech_and_module_names_are_read_whatever_else_parses():
    node = onnx.NodeProto()
    node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'ups', 'ups.0', 'convolution']")
    with worst_timing():
        mel, module = speech(80), module_of(node)
    np.testing.assert_array_equal(mel, np.load(DEMO_MEL))
    assert module == "ups.0"


@pytest.mark.parametrize("flags", [["--full"], ["--mel", "a.npy", "b.mat"]], ids=["golden", "mels"])
def test_verify_imports_torch_and_scipy_beside_its_readers_safely(tiny_bundle, tmp_path, flags):
    np.save(tmp_path / "a.npy", speech(5)[:, 40:80])
    scipy.io.savemat(tmp_path / "b.mat", {"mel": speech(5)[:, 40:80]})
    command = [sys.executable, "-c", WATCHED_COMMAND, "verify", tiny_bundle, "--device", "cpu", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "collector paused" in done.stdout
    assert "collector on" not in done.stdout


@contextmanager
def paused_by_another_thread():
    inside, leave = threading.Event(), threading.Event()

    @COLLECTOR_PAUSED
    def stay():
        inside.set()
        leave.wait()

    (thread := threading.Thread(target=stay)).start()
    inside.wait()
    try:
        yield
    finally:
        leave.set()
        thread.join()


def test_the_last_thread_to_leave_resumes_the_collector_even_by_an_error():
    with paused_by_another_thread():
        with pytest.raises(KeyError), COLLECTOR_PAUSED:
            raise KeyError
        assert not gc.isenabled()
    assert gc.isenabled()


def garbage():
    """A weak reference to a cycle that is large enough to be due for collection."""
    cycle = argparse.Namespace(lists=[[] for _ in range(10 * gc.get_threshold()[0])])
    cycle.itself = cycle
    return weakref.ref(cycle)


def test_pauses_that_always_overlap_keep_no_garbage():
    with paused_by_another_thread():
        with COLLECTOR_PAUSED:
            cycle = garbage()
        assert cycle() is None


def test_a_collector_that_the_program_turned_off_stays_off():
    gc.disable()
    try:
        cycle = garbage()
        speech(80)
        assert not gc.isenabled()
        assert cycle() is not None
    finally:
        gc.enable()


def test_a_child_forked_during_another_threads_pause_collects():
    with paused_by_another_thread():
        if not (child := os.fork()):
            os._exit(0 if gc.isenabled() else 1)
        assert os.waitpid(child, 0)[1] == 0
