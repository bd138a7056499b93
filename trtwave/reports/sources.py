"""Opens whatever holds tactics or timings. The format is told from the content, never from the name."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Protocol

from trtwave.bundle import store
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import Engine
from trtwave.core.arch import arch_name
from trtwave.core.text import NotTextError
from trtwave.errors import InputError
from trtwave.reports.engines import facts_of
from trtwave.reports.readers import lists
from trtwave.reports.readers.cudnn import CudnnReader
from trtwave.reports.readers.failures import Failures
from trtwave.reports.readers.ncu import NcuReader
from trtwave.reports.readers.nsys import NsysReader
from trtwave.reports.readers.nvprof import NvprofReader
from trtwave.reports.readers.torch_table import TorchTableReader
from trtwave.tuning.logs import text
from trtwave.tuning.logs.tensorrt import TensorRtReader
from trtwave.tuning.record import FILE_NAME, FORMAT, Record, decode_record, read_record

_EXPECTED = (
    f"a bundle, a {FILE_NAME}, a verbose TensorRT log, a cuDNN algorithm listing, trtexec's JSON, "
    "or a profile from nvprof, `nsys stats`, Nsight Compute, torch.profiler or ONNX Runtime"
)
_EXPORT_FIRST = {
    **dict.fromkeys((".nsys-rep", ".qdrep", ".sqlite"), "Give the output of `nsys stats` on it."),
    ".ncu-rep": "Give the output of `ncu --import` on it.",
    ".nvvp": "Give the output of `nvprof --import-profile` on it.",
    ".plan": "Give the log of its build, or the output of `trtexec --loadEngine --exportLayerInfo`.",
    ".engine": "Give the log of its build, or the output of `trtexec --loadEngine --exportLayerInfo`.",
}
_STARTS_AS_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_RECORD_KEY = re.compile(rf'"format"\s*:\s*"{FORMAT}"')


class _LineReader(Protocol):
    @property
    def cues(self) -> tuple[str, ...]:
        """It is given no lines until one of these appears, in any case, which saves time on long logs."""

    def feed(self, number: int, line: str) -> bool:
        """Reads a line, and says whether it was this reader's alone."""

    def records(self) -> list[Record]:
        """What it found, a record for each build or run, which may be empty."""


@dataclass(frozen=True)
class Source:
    """One build in a log, one engine in a bundle, or one profile."""

    label: str
    record: Record
    target: str = ""
    """For an engine, its back end and architecture."""
    facts: dict[str, str] = field(default_factory=dict)
    """For an engine, what its bundle's manifest says of it."""


def read_sources(argument: str) -> list[Source]:
    """Everything in a file or a bundle, or with `PATH#N` only the Nth of it."""
    path, number = Path(argument), None
    if not path.exists() and (selected := re.fullmatch(r"(.+)#([0-9]{1,9})", argument)):
        path, number = Path(selected[1]), int(selected[2])
    if path.name == store.MANIFEST and store.format_of(path.parent):
        path = path.parent
    found = _read_folder(path) if path.is_dir() else [Source("", record) for record in _read_file(path)]
    name = str(path).encode(errors="replace").decode()
    sources = [replace(each, label=f"{name}#{n}" if len(found) > 1 else name) for n, each in enumerate(found, 1)]
    if number is not None and not 1 <= number <= len(sources):
        raise InputError(f"{path} has no build, engine or run #{number}: it holds {len(sources)}, counted from 1.")
    return sources if number is None else [sources[number - 1]]


def _read_folder(path: Path) -> list[Source]:
    if store.is_bundle(path):
        bundle = Bundle.open(path)
        # Every other engine's facts include those of the ONNX model, which is a source only if it is alone.
        engines = [engine for engine in bundle.manifest.engines if engine.arch] or bundle.manifest.engines
        return [_read_engine(bundle, engine) for engine in engines]
    if not (path / FILE_NAME).is_file():
        raise InputError(f"{path} holds no {FILE_NAME}. Expected {_EXPECTED}.")
    return [Source("", read_record(path / FILE_NAME))]


def _read_engine(bundle: Bundle, engine: Engine) -> Source:
    record = Record(engine.backend, notes=["The engine has no tactic record, so only its manifest entry is known."])
    if FILE_NAME in engine.files | engine.records:
        record = read_record(bundle.path(engine, FILE_NAME))
    target = f"{engine.backend} {arch_name(engine.arch)}" if engine.arch else engine.backend
    return Source("", record, target, facts_of(bundle.manifest, engine))


def _read_file(path: Path) -> list[Record]:
    advice = _EXPORT_FIRST.get(path.suffix, f"Expected {_EXPECTED}.")
    try:
        with path.open("rb") as file:
            blocks = text.blocks(file)
            head = next(filter(None, blocks), "")
            records = _read_text(head, blocks)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Expected {_EXPECTED}.") from None
    except NotTextError:
        raise InputError(f"{path} is not text, in whole or in part. {advice}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not records:
        found = "holds no tactics or timings that trtwave can read" if head.strip() else "is empty"
        raise InputError(f"{path} {found}. {advice}")
    return records


def _read_text(head: str, rest: Iterator[str]) -> list[Record]:
    has_json = _RECORD_KEY.search(head) or lists.KEYS.search(head)
    if not has_json:
        return _read_lines(chain([head], rest))
    whole = head + "".join(rest)
    # A log may print JSON, and JSON may be pasted into prose.
    if not _STARTS_AS_JSON.match(head) and (records := _read_lines([whole])):
        return records
    if _RECORD_KEY.search(head):
        return [decode_record(whole[whole.find("{") : whole.rfind("}") + 1])]
    return lists.read_lists(whole)


def _read_lines(blocks: Iterable[str]) -> list[Record]:
    builders: list[_LineReader] = [TensorRtReader(), CudnnReader()]
    profilers: list[_LineReader] = [NvprofReader(), NsysReader(), NcuReader(), TorchTableReader()]
    readers, failures, number = builders + profilers, Failures(), 0
    awake: set[_LineReader] = set()
    for passage in text.passages(blocks):
        failures.scan(passage, number + 1)
        lower = passage.lower()
        awake |= {reader for reader in readers if reader not in awake and any(cue in lower for cue in reader.cues)}
        feeds = [reader.feed for reader in readers if reader in awake]
        for line in text.lines(passage):
            number += 1
            for feed in feeds:
                if feed(number, line):
                    break
    built = [record for reader in builders for record in reader.records()]
    builds = [record for record in built if not record.empty]
    profiles = [record for reader in profilers for record in reader.records() if not record.empty]
    if profiles:
        profiles[-1].notes += failures.notes()
    if builds and len(profiles) == 1:  # A profiler's summary after a build is of the program that ran it.
        profile = profiles.pop()
        builds[-1].layers += profile.layers
        builds[-1].notes += profile.notes
    timed = any(row.time_ms is not None for profile in profiles for row in profile.layers)
    if not (built or timed) and (cause := failures.cause(has_rows=bool(profiles))):
        raise InputError(cause)
    return builds + profiles or built
