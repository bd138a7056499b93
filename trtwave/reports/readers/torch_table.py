"""The table that `torch.profiler` prints from `key_averages().table()`."""

import re

from trtwave.reports.readers.rows import Rows
from trtwave.reports.readers.table import Table
from trtwave.tuning.record import Kind, Record

_HEADER = re.compile(r'(?i)"?Name\W+Self CPU %')
_COLUMN = r"name|# of calls|(?:self )?(?:cpu|cuda)(?: total| time avg)?(?: %)?"
_CALLS = "# of calls"
_OVERHEAD = (
    "Activity Buffer Request",
    "Lazy Function Loading",
    "Runtime Triggered Module Loading",
    "Command Buffer Full",
)
"""The profiler's own events, to which it credits the kernels of the operator that they interrupted a second time."""


class TorchTableReader:
    """Keeps each row's own time, since its total repeats that of the rows nested in it. Each table is a run."""

    cues = ("self cpu %",)

    def __init__(self) -> None:
        self._runs: list[tuple[Table, dict[int, dict[str, str]]]] = []

    def feed(self, number: int, line: str) -> bool:
        if "self cpu %" in line.lower() and (header := _HEADER.search(line)):
            self._runs.append((Table(line, header.start(), _COLUMN), {}))
            return True
        if not self._runs or "%" not in line:
            return False
        table, rows = self._runs[-1]
        row = table.row(line)
        if _CALLS in row and row.get("self cpu %", "").endswith("%"):
            rows[number] = row
        return number in rows

    def records(self) -> list[Record]:
        return [_record(table, rows) for table, rows in self._runs]


def _record(table: Table, rows: dict[int, dict[str, str]]) -> Record:
    numbers, on_cpu, layers = table.numbers, "self cuda" not in table.columns, Rows()
    called = {line: row["name"] for line, row in rows.items() if numbers.time_ms(row.get("cpu total", ""), "", line)}
    for line, row in rows.items():
        total_ms = numbers.time_ms(row.get("self cpu" if on_cpu else "self cuda", ""), "", line)
        if total_ms and row["name"] not in _OVERHEAD and (calls := numbers.count(row[_CALLS], line)):
            # A row with no time on the CPU is a kernel, unless it is the GPU's side of a `record_function` range.
            kind: Kind = "layer" if line in called else "range" if row["name"] in called.values() else "kernel"
            layers.add(kind, row["name"], total_ms, calls, on_cpu)
    return Record("torch.profiler", layers=list(layers.values()), notes=numbers.notes())
