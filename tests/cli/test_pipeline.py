"""Naming many outputs, and carrying on past a file that fails."""

import errno
import threading
import warnings
from functools import partial
from pathlib import Path

import pytest

from trtwave.cli.output_names import OutputNames
from trtwave.cli.pipeline import Job, pipeline
from trtwave.core.progress import SILENT
from trtwave.errors import InputError, TrtwaveWarning


def test_naming_inputs_that_share_a_name_takes_a_step_for_each(tmp_path, monkeypatch):
    inputs, tried = [Path(f"{index}/mel.npy") for index in range(1000)], []
    names, is_spoken_for = OutputNames(tmp_path, ".wav", inputs), OutputNames._is_spoken_for
    monkeypatch.setattr(OutputNames, "_is_spoken_for", lambda *both: tried.append(None) or is_spoken_for(*both))
    taken = [names.take(path).name for path in inputs]
    assert taken == ["mel.wav", *(f"mel_{number}.wav" for number in range(2, 1001))]
    assert len(tried) < len(inputs)


@pytest.mark.parametrize(
    ("error", "message"), [(MemoryError(), "out of memory"), (OSError(errno.ENOSPC, "No space"), "written: No space")]
)
def test_a_failure_of_the_machine_on_one_file_does_not_skip_the_rest(capsys, error, message):
    done = []

    def work(path):
        if path.name == "b":
            raise error
        done.append(path.name)

    with pipeline("Working", 3, SILENT) as files:
        for group in files.read(list(map(Path, "abc")), lambda path, notes: path):
            for file, path in group:
                files.now(file, partial(work, path))
    assert files.status == 1
    first, summary = capsys.readouterr().err.splitlines()
    assert (done, first[:9], summary) == (["a", "c"], "error: b:", "error: 1 of 3 files failed.")
    assert message in first


def test_work_overlaps_and_is_reported_in_the_order_of_the_files(capsys):
    second_is_read, second_is_written = threading.Event(), threading.Event()

    def read(path, notes):
        assert second_is_read.wait(30) if path.name == "a" else second_is_read.set() is None
        if path.name == "c":
            raise InputError("it is bad")
        return path.with_suffix(".wav")

    def write(target):
        assert second_is_written.wait(30) if target.stem == "a" else second_is_written.set() is None
        warnings.warn(f"about {target}", TrtwaveWarning, stacklevel=1)
        return target

    with pipeline("Working", 4, SILENT) as files:
        for group in files.read(list(map(Path, "abcd")), read, lambda target: 0.1):
            files.later([Job(file, partial(write, target)) for file, target in group])
    printed = capsys.readouterr()
    assert (printed.out.split(), files.status) == (["a.wav", "b.wav", "d.wav"], 2)
    assert printed.err.splitlines() == [
        *("warning: a: about a.wav", "warning: b: about b.wav", "error: c: it is bad", "warning: d: about d.wav"),
        "error: 1 of 4 files failed.",
    ]
