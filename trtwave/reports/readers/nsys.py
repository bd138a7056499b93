"""The tables of `nsys stats`. Their titles change between releases, so they are recognised by their headers."""

import re
from dataclasses import dataclass, field

from trtwave.reports.readers.numbers import is_number
from trtwave.reports.readers.rows import Rows
from trtwave.reports.readers.table import TOTAL, Table
from trtwave.tuning.record import Kind, Layer, Record

_FIRST_COLUMN = re.compile(r'(?i)(?:[|"] *)?(?:Time ?\(%\)|Start ?\(\w+\)|NVTX Range\b|(?<!Total )Range\b)')
_COLUMN = r"(?:total |num )?\w+(?: ?\([^)]*\))?"
_TIME_COLUMN = re.compile(r"(?:total (proj )?time|duration) ?(?:\((\w+)\))?")
_CALL_COLUMNS = ("instances", "range instances", "kern inst", "count", "operations")
_NAME_COLUMNS: dict[str, Kind] = {"kernel name": "kernel", "name": "kernel", "operation": "kernel", "range": "range"}
_HOST_COLUMNS = {"num calls", "calls", "tid"}
"""Beside `Name`, one of these marks a table of API calls or other events on the CPU."""
_STARTS_RUN = "Generating '"


@dataclass
class _Report:
    table: Table
    name: str
    time: re.Match[str]
    calls: str
    rows: list[tuple[int, str, str, str]] = field(default_factory=list)
    """The line, name, time and calls of each."""


class NsysReader:
    """Keeps kernels, copies and NVTX ranges. A run prints each report once, so a repeated one starts the next run."""

    cues = ("total time", "total proj time", "duration")

    def __init__(self) -> None:
        self._runs: list[list[_Report]] = [[]]
        self._report: _Report | None = None

    def feed(self, number: int, line: str) -> bool:
        if ("total " in (lower := line.lower()) or "duration" in lower) and (first := _FIRST_COLUMN.search(line)):
            return self._header(Table(line, first.start(), _COLUMN))
        if _STARTS_RUN in line:
            self._runs.append([])
            self._report = None
        if (report := self._report) is None:
            return False
        row = report.table.row(line)
        name, time, calls = row.get(report.name), row.get(report.time.string, ""), row.get(report.calls, "")
        if report.rows and (line.rstrip().endswith(":") or "total (" in lower):  # The title or header of another table.
            self._report = None
        elif name and not TOTAL.fullmatch(name) and (is_number(time) or is_number(calls)):
            report.table.numbers.see(row.values())
            if row.get("category") != "CUDA_API":
                report.rows.append((number, name.removeprefix(":"), time, calls if report.calls else "1"))
            return True
        return False

    def _header(self, table: Table) -> bool:
        time = next(filter(None, map(_TIME_COLUMN.fullmatch, table.columns)), None)
        name = next((column for column in _NAME_COLUMNS if column in table.columns), None)
        calls = next((column for column in _CALL_COLUMNS if column in table.columns), "")
        self._report = None
        if time is None or name is None or (name == "name" and _HOST_COLUMNS.intersection(table.columns)):
            return False
        if any(report.table.columns == table.columns for report in self._runs[-1]):
            self._runs.append([])
        self._report = _Report(table, name, time, calls)
        self._runs[-1].append(self._report)
        return True

    def records(self) -> list[Record]:
        return [_record(reports) for reports in self._runs]


def _record(reports: list[_Report]) -> Record:
    layers: dict[tuple[Kind, str], Layer] = {}
    for report in reports:
        kind, numbers = _NAME_COLUMNS[report.name], report.table.numbers
        on_cpu = kind == "range" and not report.time[1]
        found = Rows()
        for line, name, time, count in report.rows:
            total_ms, calls = numbers.time_ms(time, report.time[2] or "ns", line), numbers.count(count, line)
            if total_ms is not None and calls:
                found.add(kind, name, total_ms, calls, on_cpu)
        # Reports overlap. A range's projection onto the GPU says the most, and nested ranges each list their kernels.
        layers = found | layers if on_cpu or "nvtx range" in report.table.columns else layers | found
    notes = [note for report in reports for note in report.table.numbers.notes()]
    return Record("Nsight Systems", layers=list(layers.values()), notes=notes)
