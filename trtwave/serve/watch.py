"""`trtwave serve --watch`: takes up the bundles that have been rebuilt or replaced."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from trtwave.bundle.bundle import Bundle
from trtwave.core.progress import Progress
from trtwave.errors import EngineError, InputError
from trtwave.serve.catalog import Entry, entry_of
from trtwave.serve.shelf import Engines, Shelf, Trial

_TRIAL = """
import sys
from trtwave.errors import TrtwaveError
from trtwave.serve.voices import open_warm
try:
    open_warm(*sys.argv[1:]).close()
except TrtwaveError as error:
    sys.exit(" ".join(str(error).splitlines()))
"""
_TRIAL_SECONDS = 600

_Stamp = list[tuple[str, int, int, int]]


class Watcher:
    """Puts on the shelf each bundle that has changed, once it has stopped changing and has passed a trial."""

    def __init__(
        self,
        shelf: Shelf,
        bundles: Mapping[str, Bundle],
        entries: Mapping[str, Entry],
        trial: Trial,
        progress: Progress,
    ) -> None:
        self._shelf, self._entries, self._trial, self._progress = shelf, entries, trial, progress
        self._roots = {voice: bundle.root for voice, bundle in bundles.items()}
        self._served = {voice: bundles[voice].manifest for voice in bundles if shelf.link_of(voice).exists()}
        self._seen: dict[str, _Stamp] = {}
        self._tried = {voice: _stamp(root) for voice, root in self._roots.items() if voice not in self._served}

    def poll(self) -> None:
        for voice, root in self._roots.items():
            stamp = _stamp(root)
            if stamp == self._seen.get(voice) and stamp != self._tried.get(voice):
                self._tried[voice] = stamp
                try:
                    self._replace(voice, Bundle.open(root))
                except Exception as error:  # Whatever is wrong with the files, the server goes on.
                    self._progress.note(f"The voice {voice!r} stays as it was. Its new bundle is refused: {error}")
            self._seen[voice] = stamp

    def _replace(self, voice: str, bundle: Bundle) -> None:
        def trial(copy: Path, engines: Engines) -> None:
            _check_same(entry_of(Bundle.open(copy)), self._entries[voice])
            self._trial(copy, engines)

        if bundle.manifest != self._served.get(voice):
            self._shelf.put(voice, bundle, trial)
            self._served[voice] = bundle.manifest
            self._progress.note(f"The voice {voice!r} is replaced. Each model switches to it once it has warmed it up.")


def _check_same(entry: Entry, listed: Entry) -> None:
    """Clients have read the catalog, and would play a voice of another rate at the wrong speed."""
    remedy = "Start the server again to serve it."
    if entry.sample_rate != listed.sample_rate:
        raise InputError(
            f"Its rate is {entry.sample_rate:,} Hz, and clients were told {listed.sample_rate:,}. {remedy}"
        )
    if entry != listed:
        raise InputError(f"Its inputs are not those that the catalog lists. {remedy}")


def trial_in(variables: Mapping[str, str], folder: Path) -> Trial:
    """Tries each bundle in a new process of the models' Python, where a crash or a hang does no harm."""

    def trial(bundle: Path, engines: Engines) -> None:
        for gpu, engine in engines.items():
            command = ["python3", "-Ec", _TRIAL, str(bundle), str(gpu.index) if gpu else "cpu", engine.backend]
            try:
                done = subprocess.run(
                    command, env=variables, cwd=folder, capture_output=True, text=True, timeout=_TRIAL_SECONDS
                )
            except subprocess.TimeoutExpired:
                raise EngineError(f"It had not passed verification after {_TRIAL_SECONDS} seconds.") from None
            if done.returncode:
                raise EngineError(
                    done.stderr.strip().rpartition("\n")[2] or f"It crashed, with status {done.returncode}."
                )

    return trial


def _stamp(root: Path) -> _Stamp:
    """A value that changes whenever any file in the folder does."""
    stamp = []
    for folder, _, names in os.walk(root):
        for name in names:
            with suppress(OSError):
                status = Path(folder, name).stat()
                stamp.append((name, status.st_ino, status.st_size, status.st_ctime_ns))
    return sorted(stamp)
