import io
import json
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import trtwave
from tests.bundle.doubles import start_python
from trtwave.cli import console, doctor, mel
from trtwave.cli.main import COMMANDS, main
from trtwave.errors import BuildError, InputError

VERSION_1 = Path(__file__).parents[1] / "bundle/version1"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(capsys, command):
    assert main([command, "--help"]) == 0
    assert capsys.readouterr().out.startswith(f"usage: trtwave {command}")


def test_usage(capsys):
    assert (main([]), main(["--version"])) == (0, 0)
    assert capsys.readouterr().out.endswith(f"trtwave {trtwave.__version__}\n")
    assert [main(words) for words in (["biuld"], ["doctor", "--js"], ["verify"], ["--", "doctor"])] == [2] * 4


@pytest.mark.parametrize(
    ("command", "given", "policy"), [("build", None, "PASSIVE"), ("build", "ACTIVE", "ACTIVE"), ("bench", None, None)]
)
def test_the_references_threads_sleep_unless_the_user_or_a_benchmark_decides(monkeypatch, command, given, policy):
    monkeypatch.setattr(os, "environ", {"OMP_WAIT_POLICY": given} if given else {})
    assert main([command, "--help"]) == 0
    assert os.environ.get("OMP_WAIT_POLICY") == policy


def test_inputs_may_follow_the_options(monkeypatch):
    monkeypatch.setattr(mel, "run", lambda args: 3)
    assert main(["mel", "a.wav", "-o", "out", "b.wav"]) == 3
    assert main(["mel", "-o", "out", "--", "-a.wav"]) == 3


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (InputError("[bold]x[/red] is wrong"), 2, "[bold]x[/red] is wrong"),
        (BuildError("no \x1b[2Jplan for caf\udce9"), 1, "no \\x1b[2Jplan for caf\\udce9"),
        (PermissionError(13, "Permission denied", "out"), 2, "out: Permission denied"),
        (OSError(36, "File name too long", "out"), 2, "out: File name too long"),
        (OSError(28, "No space left on device"), 1, "No space left on device"),
        (ModuleNotFoundError(name="torch"), 1, "needs the package torch"),
        (MemoryError(), 1, "ran out of memory"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, BaseException) else "",
)
def test_an_error_is_one_line_and_a_status(monkeypatch, capsys, error, status, line):
    def run(args):
        warnings.warn("take care", trtwave.TrtwaveWarning, stacklevel=1)
        raise error

    monkeypatch.setattr(doctor, "run", run)
    assert main(["doctor"]) == status
    out, errors = capsys.readouterr()
    warning, message = errors.splitlines()
    assert (out, warning) == ("", "warning: take care")
    assert message.startswith("error: ")
    assert line in message


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_ends_the_command_quietly(flags):
    reader, writer = os.pipe()
    os.close(reader)
    with start_python("-m", "trtwave", "inspect", VERSION_1, *flags, stdout=writer) as command:
        os.close(writer)
        assert (command.stderr.read(), command.wait()) == ("", 141)


@pytest.mark.parametrize(("word", "status", "printed"), [("--help", 0, "usage: trtwave verify"), ("absent", 2, "")])
def test_verify_ends_quickly_with_its_output_and_its_status(word, status, printed):
    with start_python("-m", "trtwave", "verify", word, stdout=subprocess.PIPE) as command:
        assert command.stdout.read().startswith(printed)
        assert command.wait() == status


def test_a_name_that_the_locale_cannot_spell_is_escaped(monkeypatch, tmp_path):
    bundle = shutil.copytree(VERSION_1, tmp_path / "voix é \udcff")

    def printed(*flags):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
        assert main(["inspect", str(bundle), *flags]) == 0
        return sys.stdout.buffer.getvalue()

    assert rb"voix \xe9 \udcff" in printed()
    assert json.loads(printed("--json"))["path"] == str(bundle)


def test_a_table_keeps_text_as_it_is_and_rows_on_one_line(capsys):
    console.table(["[name]", "ms"], [["[red]:smile:" + "x" * 200, 1.5], ["b", 100]], right=["ms"])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split() for line in lines] == [["[name]", "ms"], ["[red]:smile:" + "x" * 200, "1.5"], ["b", "100"]]
    assert len(set(map(len, lines))) == 1


def test_nested_steps_draw_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    progress = console.ConsoleProgress()
    for _ in range(2):
        with progress.step("Outer [/x]"), progress.step("Inner", 2) as advance:
            advance(1)
    out, errors = capsys.readouterr()
    assert out == ""
    assert "Inner" in errors
    assert errors.count("Outer [/x]: ") == 2
