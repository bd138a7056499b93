"""Naming many outputs, and carrying on past a file that fails."""

import errno
import warnings
from pathlib import Path

import pytest

from trtwave.cli.many import OutputNames, for_each
from trtwave.core.progress import SILENT


def test_naming_inputs_that_share_a_name_takes_a_step_for_each(tmp_path, monkeypatch):
    inputs, tried = [Path(f"{index}/mel.npy") for index in range(10_000)], []
    names, is_spoken_for = OutputNames(tmp_path, ".wav", inputs), OutputNames._is_spoken_for
    monkeypatch.setattr(OutputNames, "_is_spoken_for", lambda *both: tried.append(None) or is_spoken_for(*both))
    with warnings.catch_warnings(action="ignore"):
        taken = [names.take(path).name for path in inputs]
    assert taken == ["mel.wav", *(f"mel_{number}.wav" for number in range(2, 10_001))]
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

    assert for_each(list(map(Path, "abc")), work, "Working", SILENT) == 1
    first, summary = capsys.readouterr().err.splitlines()
    assert (done, first[:9], summary) == (["a", "c"], "error: b:", "error: 1 of 3 files failed.")
    assert message in first
