"""Listings of `cudnnFindConvolution*Algorithm`'s results, as TVM and NVIDIA's samples print them.

0) CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD - time: 2.5 ms, Memory: 4096
^^^^ CUDNN_STATUS_SUCCESS for Algo 6: 2.5 time requiring 4096 memory
"""

import re

from trtwave.reports.names import CUDNN_ALGORITHMS
from trtwave.tuning.logs.text import NUMBER, milliseconds
from trtwave.tuning.record import Candidate, Operation, Record

_ALGORITHM = r"CUDNN_CONVOLUTION_(FWD|BWD_DATA|BWD_FILTER)_ALGO_\w{1,40}"
_CHOICE = re.compile(rf"choosing ({_ALGORITHM})")
_NAMED = re.compile(rf"({_ALGORITHM})\W{{1,9}}time: ({NUMBER}) ?ms(?:, Memory: (\d{{1,20}}))?", re.ASCII)
_NUMBERED = re.compile(
    rf"CUDNN_STATUS_(\w{{1,40}}) for Algo (\d{{1,9}}): ({NUMBER}) time requiring (\d{{1,20}})", re.ASCII
)
_CALL = re.compile(r"cudnn(?:Find|Get)Convolution(Forward|BackwardData|BackwardFilter)")
_VERSION = re.compile(r"cudnnGetVersion\(\) : \d+ .{0,80}\(([\d.]+)\)")
_DIRECTIONS = {"Forward": "FWD", "BackwardData": "BWD_DATA", "BackwardFilter": "BWD_FILTER"}
_NAMES = {"FWD": "convolution", "BWD_DATA": "data gradient", "BWD_FILTER": "filter gradient"}
_Listing = tuple[str, str | None, list[Candidate]]
"""The direction, the stated choice and the candidates."""


class CudnnReader:
    """A program may search for one layer many times, so only the version, which the samples print, starts a run."""

    cues = ("cudnn_convolution", "cudnn_status", "cudnnfind", "cudnnget")

    def __init__(self) -> None:
        self._listings: list[_Listing] = []
        self._runs: list[tuple[str | None, list[_Listing]]] = [(None, self._listings)]

    def feed(self, number: int, line: str) -> bool:
        if "CUDNN_" not in line and "cudnn" not in line:
            return False
        if found := _CHOICE.search(line):
            self._listings.append((found[2], found[1], []))
        elif found := _NAMED.search(line):
            name, direction, time, memory = found.groups()
            candidate = Candidate(name, "cuDNN", name, milliseconds(time), line=number)
            candidate.workspace_bytes = int(memory) if memory else None
            candidate.skipped = "not supported" if candidate.time_ms is None else None
            self._add(direction, candidate)
        elif found := _NUMBERED.search(line):
            self._numbered(number, *found.groups())
        elif found := _CALL.search(line):
            self._listings.append((_DIRECTIONS[found[1]], None, []))
        elif found := _VERSION.search(line):
            self._listings = []
            self._runs.append((found[1], self._listings))
        return found is not None

    def _numbered(self, number: int, status: str, algorithm: str, time: str, memory: str) -> None:
        direction = self._listings[-1][0] if self._listings else "FWD"
        candidate = Candidate(algorithm, "cuDNN", time_ms=milliseconds(time), workspace_bytes=int(memory), line=number)
        if direction == "FWD" and int(algorithm) < len(CUDNN_ALGORITHMS):
            candidate.kernel = f"CUDNN_CONVOLUTION_FWD_ALGO_{list(CUDNN_ALGORITHMS)[int(algorithm)]}"
        if status != "SUCCESS":
            candidate.skipped = status.lower().replace("_", " ")
        self._add(direction, candidate)

    def _add(self, direction: str, candidate: Candidate) -> None:
        # Results are sorted by time, with failures last, so one out of order starts a listing that has no heading.
        if not self._listings or self._listings[-1][0] != direction or _out_of_order(self._listings[-1][2], candidate):
            self._listings.append((direction, None, []))
        self._listings[-1][2].append(candidate)

    def records(self) -> list[Record]:
        return [
            Record("cuDNN", version, operations=_operations(listings))
            for version, listings in self._runs
            if any(candidates for _, _, candidates in listings)
        ]


def _operations(listings: list[_Listing]) -> list[Operation]:
    """Listings name no layer or shape. Those whose algorithms need the same workspaces are taken for one layer."""
    names: dict[object, str] = {}
    latest: dict[str, Operation] = {}
    operations = []
    for direction, stated, candidates in listings:
        timed = [candidate for candidate in candidates if candidate.time_ms is not None and not candidate.skipped]
        if not timed:  # A ranking by heuristics.
            continue
        next((candidate for candidate in timed if candidate.tactic == stated), timed[0]).chosen = True
        problem = direction, frozenset((candidate.tactic, candidate.workspace_bytes) for candidate in candidates)
        name = names.setdefault(problem, f"{_NAMES[direction]} {len(names) + 1}")
        if name in latest:
            latest[name].used = False
        latest[name] = Operation(name, candidates)
        operations.append(latest[name])
    return operations


def _out_of_order(listing: list[Candidate], candidate: Candidate) -> bool:
    if not listing or candidate.time_ms is None:
        return False
    return listing[-1].time_ms is None or candidate.time_ms < listing[-1].time_ms
