"""Publishing under real kills and real races, on a bundle of a made-up format whose files are a few bytes."""

import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from trtwave.bundle import store
from trtwave.bundle.publish import draft
from trtwave.core.hashes import Files, describe_folder, fingerprint
from trtwave.core.progress import SILENT
from trtwave.errors import InputError

CHANGES = {"open", "os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir"}


class Toy(msgspec.Struct):
    files: Files
    format: str = "trtwave-toy"
    version: int = 1


def publish(root, text, keep=False):
    """Rewrites two fixed files and adds an engine, which replaces the others unless `keep`."""
    with draft(root, SILENT) as pending:
        kept = read(root)[1].files if keep and (root / store.MANIFEST).exists() else {}
        for name in ["model.onnx", "weights", *(f"sm_86/toy/{fingerprint(text)}/{part}" for part in ("plan", "lib"))]:
            (pending.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (pending.folder / name).write_text(text)
        files = kept | describe_folder(pending.folder)
        pending.publish(Toy(files), files)


def read(root):
    return store.read(root, Toy, 1)


def contents(root):
    """The texts in a bundle, which must be whole."""
    opened, manifest = read(root)
    assert opened.damage(manifest.files) is None
    return {opened.path(name).read_text() for name in manifest.files}


def assert_tidy(root):
    assert describe_folder(root).keys() - {".lock", store.MANIFEST} == read(root)[1].files.keys()


def in_child(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    return child


def exit_code(child):
    child.join()
    return child.exitcode


def publish_until_killed(root, changes_allowed, links):
    countdown = itertools.count(changes_allowed, -1)

    def hook(event, arguments):
        if event in CHANGES and next(countdown) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        if event == "os.link" and not links:
            raise PermissionError("this file system has no hard links")

    sys.addaudithook(hook)
    publish(root, "new")


def kill_at_every_step(folder, start):
    seen = []
    for step in itertools.count():
        root = folder / str(step)
        if start != "nothing":
            publish(root, "old")
        code = exit_code(in_child(publish_until_killed, root, step, start != "no links"))
        seen.append(contents(root) if (root / store.MANIFEST).exists() else set())
        publish(root, "next", keep=True)
        assert contents(root) == seen[-1] | {"next"}
        assert_tidy(root)
        if code == 0:
            break
        assert code == -signal.SIGKILL
    assert [texts for texts, _ in itertools.groupby(seen)] == [set() if start == "nothing" else {"old"}, {"new"}]


def race(folder, writers):
    children = [in_child(publish, folder / "out", f"writer {n}", True) for n in range(int(writers))]
    assert set(map(exit_code, children)) == {0}
    assert contents(folder / "out") == {f"writer {n}" for n in range(int(writers))}
    assert_tidy(folder / "out")


def run_apart(function, folder, argument):
    """These fork many times, which is quick and safe only in a process that has not loaded torch."""
    subprocess.run([sys.executable, __file__, function.__name__, folder, argument], check=True)


@pytest.mark.parametrize("start", ["nothing", "bundle", "no links"])
def test_a_kill_at_any_step_leaves_the_old_bundle_or_the_new(tmp_path, start):
    run_apart(kill_at_every_step, tmp_path, start)


def test_racing_writers_lose_nothing(tmp_path):
    run_apart(race, tmp_path, "12")


def test_a_bundle_that_appears_while_its_folder_is_checked_is_accepted(tmp_path, monkeypatch):
    def published_first(folder):
        monkeypatch.undo()
        publish(folder, "other")
        return folder.iterdir()

    monkeypatch.setattr(Path, "iterdir", published_first)
    publish(tmp_path, "own", True)
    assert contents(tmp_path) == {"other", "own"}


def test_only_engine_folders_of_the_bundle_are_removed(tmp_path):
    root, elsewhere = tmp_path / "out", tmp_path / "elsewhere/toy/0123456789abcdef"
    publish(root, "old")
    for folder in (root / "sm_86/toy/my-copy", elsewhere):
        folder.mkdir(parents=True)
    (root / "sm_89").symlink_to(tmp_path / "elsewhere")
    publish(root, "new")
    assert {path.name for path in root.glob("sm_86/toy/*")} == {"my-copy", fingerprint("new")}
    assert elsewhere.is_dir()


def test_the_folder_itself_is_never_replaced(tmp_path, monkeypatch):
    """So it may be a mount point, the working directory or the target of a link."""
    (tmp_path / "volume/lost+found").mkdir(parents=True)
    (tmp_path / "link").symlink_to("volume")
    monkeypatch.chdir(tmp_path / "volume")
    publish(Path(), "old")
    publish(tmp_path / "link", "new")
    assert contents(Path()) == {"new"}


def test_a_bundle_of_another_format_is_left_alone(tmp_path):
    (tmp_path / store.MANIFEST).write_bytes(msgspec.json.encode(Toy({}, format="toy")))
    with pytest.raises(InputError, match="format 'toy'"), draft(tmp_path, SILENT):
        pass


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), sys.argv[3])
