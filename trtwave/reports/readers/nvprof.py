"""nvprof's summary, as text or CSV, with its NVTX ranges."""

import re
from dataclasses import dataclass, field

from trtwave.reports.readers.numbers import is_number
from trtwave.reports.readers.table import TOTAL, Table
from trtwave.tuning.record import Layer, Record

_TIME = r"\d{1,20}(?:\.\d{1,20})?(?:e[-+]\d+)?"
_GAP = r"[\s,;]++"
"""People turn the text into CSV, units and all."""
_HEADER = re.compile(r'(?i)("?Type"?\W+)?"?Time\(%\)\W+Time\W+Calls\W+Avg')
_ROW = re.compile(
    rf"(?:(?P<type>GPU activities|API calls|Range|Open\w+ \(\w+\)|OpenMP):\s+)?(?<![\d.])[\d.]{{1,9}}%{_GAP}"
    rf"(?P<total>{_TIME}[num]?s){_GAP}(?P<calls>\d{{1,20}}){_GAP}(?:{_TIME}[num]?s{_GAP}){{3}}(?P<name>.+)",
    re.ASCII,
)
_GPU = "GPU activities"


@dataclass
class _Summary:
    table: Table
    unit: str = ""
    rows: list[tuple[int, str, str, str, str]] = field(default_factory=list)
    """The line, type, time, calls and name of each."""


class NvprofReader:
    """Keeps the GPU's activities. A range gets the time of those inside it, since its own time is the CPU's."""

    cues = ("time(%)",)

    def __init__(self) -> None:
        self._summaries: list[_Summary] = []
        self._type = _GPU

    def feed(self, number: int, line: str) -> bool:
        if "time(%)" in line.lower() and (table := _table(line)):
            self._summaries.append(_Summary(table))
        elif "== " in line and line.rstrip(' ,;\t"').endswith(("API calls:", "Profiling result:")):
            self._type = "API calls" if "API" in line else _GPU
        elif not self._summaries:
            return False
        elif "%" in line and (row := _ROW.search(line)):
            self._row(number, row["type"], row["total"], row["calls"], row["name"].strip().strip('"'))
        else:
            return self._csv_row(number, line, self._summaries[-1])
        return True

    def _csv_row(self, number: int, line: str, summary: _Summary) -> bool:
        row = summary.table.row(line) if summary.table.separator else {}
        time, calls, name = row.get("time", ""), row.get("calls", ""), row.get("name")
        if row.get("time(%)") == "%":
            summary.unit = time
        elif name and not TOTAL.fullmatch(name) and (is_number(time) or is_number(calls)):
            summary.table.numbers.see(row.values())
            self._row(number, row.get("type", "").rstrip(":"), time, calls, name)
        else:
            return False
        return True

    def _row(self, number: int, row_type: str | None, time: str, calls: str, name: str) -> None:
        self._type = row_type or self._type
        if self._type in (_GPU, "Range"):
            self._summaries[-1].rows.append((number, self._type, time, calls, name))

    def records(self) -> list[Record]:
        """A run has one summary of kernels, and after it one for each range."""
        records: list[Record] = []
        for summary in (summary for summary in self._summaries if summary.rows):
            if not records or summary.rows[0][1] == _GPU:
                records.append(Record("nvprof"))
            records[-1].layers += _layers(summary)
            records[-1].notes += summary.table.numbers.notes()
        return records


def _layers(summary: _Summary) -> list[Layer]:
    layers: list[Layer] = []
    numbers = summary.table.numbers
    for line, row_type, time, count, name in summary.rows:
        total_ms, calls = numbers.time_ms(time, summary.unit, line), numbers.count(count, line)
        if total_ms is None or not calls:
            continue
        if row_type == "Range":
            layers.append(Layer(name, calls=calls, kind="range"))
        elif layers and (within := layers[-1]).kind == "range":
            within.time_ms = (within.time_ms or 0) + total_ms / within.calls
            within.kernel = within.kernel or name
        else:
            layers.append(Layer(name, total_ms / calls, calls, kind="kernel"))
    return layers


def _table(line: str) -> Table | None:
    if usual := _HEADER.search(line):
        return Table(line, usual.start())
    reordered = Table(line, 0)
    return reordered if {"time(%)", "time", "calls", "name"} <= set(reordered.columns) else None
