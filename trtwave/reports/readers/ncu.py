"""Nsight Compute's output: its details, raw page or summary, as text or CSV. A kernel's launches are averaged."""

import re
from dataclasses import dataclass, field, replace

from trtwave.reports.readers.numbers import Numbers
from trtwave.reports.readers.rows import Rows
from trtwave.reports.readers.table import TOTAL, Table
from trtwave.tuning.logs.text import without_prefix
from trtwave.tuning.record import Record

_DURATIONS = ("Duration", "gpu__time_duration.sum", "gpu__time_duration.avg")
_METRICS = {
    "Compute": (
        "Compute (SM) Throughput",
        "Compute (SM) [%]",
        "SM [%]",
        "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    ),
    "Memory": ("Memory Throughput", "Memory [%]", "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed"),
    "Occupancy": ("Achieved Occupancy", "sm__warps_active.avg.pct_of_peak_sustained_active"),
    "Registers": ("Registers Per Thread", "launch__registers_per_thread"),
}
"""The few that say what bounds a kernel, and what releases and pages call them."""
_SHORT_NAMES = {name: short for short, names in _METRICS.items() for name in names}
_METRIC = re.compile(
    rf"({'|'.join(map(re.escape, [*_DURATIONS, *_SHORT_NAMES]))})"
    r"\s+([%a-zA-Zµ/]+)\s+((?:(?:\d[\d.,']*+|nan|n/a)\s*+)++)"
)
_LAUNCH = re.compile(r" \(\d+, \d+, \d+\)x\(|, \d{4}-\w{3}-\d\d \d\d:|, Context \d+, Stream|, Block Size \d")
_UNNAMED = "(a kernel that the text does not name)"
_CAPABILITY = re.compile(r"\bCC (\d+\.\d)")
_INVOCATIONS = re.compile("Invocations ([0-9]+)")
_STARTS_RUN = re.compile(r"==PROF== |\[\d+\] \S+@\S+\s*$")
"""The console's messages, or the heading of a process."""
_CSV_HEADER = re.compile(r'(?i)(?:"?ID *"?[,;\t])?"?Process ID *"?[,;\t]|(?<=[,;\t])"?Process ID *"?$')


@dataclass(frozen=True)
class _Launch:
    """One launch, or in a summary all those of one shape."""

    key: object
    kernel: str
    calls: str


@dataclass
class _Run:
    numbers: Numbers = field(default_factory=Numbers)
    arch: str | None = None
    metrics: list[tuple[int, _Launch, str, str, str]] = field(default_factory=list)
    """The line, launch, name, unit and value of each."""

    def add(self, number: int, launch: _Launch, name: str, unit: str, value: str) -> None:
        if name in _DURATIONS or name in _SHORT_NAMES:
            self.metrics.append((number, launch, name, unit, value))

    def set_arch(self, capability: str) -> None:
        if re.fullmatch(r"\d+[.,]\d", capability):
            self.arch = f"sm_{capability[:-2]}{capability[-1]}"

    def record(self) -> Record:
        layers = Rows()
        timed: set[_Launch] = set()  # A page may give one launch's duration under two names.
        for line, launch, name, unit, value in self.metrics:
            layer = layers.row("kernel", launch.kernel)
            if name in _DURATIONS and launch not in timed:
                time_ms, calls = self.numbers.time_ms(value, unit, line), self.numbers.count(launch.calls, line)
                if time_ms is not None and calls:
                    timed.add(launch)
                    layers.add("kernel", launch.kernel, time_ms * calls, calls)
            elif unit in ("%", "register/thread") and name in _SHORT_NAMES:
                layer.metrics.setdefault(_SHORT_NAMES[name], value.replace(",", ".") + ("%" if unit == "%" else ""))
        notes = self.numbers.notes()
        if not notes and len(timed) < len(launches := {launch for _, launch, *_ in self.metrics}):
            share = f"{len(launches) - len(timed):,} of {len(launches):,} launches"
            notes.append(f"The profile has no duration for {share}. Run `ncu` with `--section SpeedOfLight` too.")
        return Record("Nsight Compute", arch=self.arch, layers=list(layers.values()), notes=notes)


class NcuReader:
    cues = ("process id", "section: ", ", context ", ", invocations ", ")x(", "gpu__time")

    def __init__(self) -> None:
        self._runs = [_Run()]
        self._heading: _Launch | None = None
        """The latest launch of a text. Its kernel's name still has the logger's prefix."""
        self._previous = ""
        self._table: Table | None = None
        self._units: dict[str, str] = {}

    def feed(self, number: int, line: str) -> bool:
        previous, self._previous, run = self._previous, line, self._runs[-1]
        if "process id" in line.lower() and (header := _CSV_HEADER.search(line)):
            self._table, self._units = Table(line, header.start()), {}
            self._runs.append(_Run(self._table.numbers))
        elif ("==PROF==" in line or "@" in line) and _STARTS_RUN.search(line):
            if run.metrics:
                self._runs.append(_Run())
                self._table = None
        elif self._table and "kernel name" in (row := self._table.row(line)):
            self._csv_row(number, row, run)
        elif ", " in line and (launch := _LAUNCH.search(line)):
            invocations, capability = _INVOCATIONS.search(line), _CAPABILITY.search(line)
            # A long heading may have been wrapped before its grid.
            kernel = line[: launch.start()] if line[: launch.start()].strip() else previous
            self._heading = _Launch(number, kernel, invocations[1] if invocations else "1")
            run.set_arch(capability[1] if capability else "")
        elif self._heading is None and "Section: GPU Speed Of Light" in line:
            self._heading = _Launch(number, line.partition("Section:")[0] + _UNNAMED, "1")
        elif self._heading is not None and (metric := _METRIC.search(line)):
            kernel = without_prefix(self._heading.kernel, line[: metric.start()])
            values = metric[3].split()  # A summary has the minimum, the maximum and the mean.
            run.numbers.see(values)
            run.add(number, replace(self._heading, kernel=kernel), metric[1], metric[2], values[-1])
        else:
            return False
        return True

    def _csv_row(self, number: int, row: dict[str, str], run: _Run) -> None:
        if not row["kernel name"] or TOTAL.fullmatch(row["kernel name"]):
            self._units = self._units if any(self._units.values()) else row
            return
        run.set_arch(row.get("cc", ""))
        # ncu writes the compute capability with a point in every locale, so only a spreadsheet's shows the mark.
        as_printed = run.numbers.separator == "," and "." in row.get("cc", "")
        run.numbers.see(cell for column, cell in row.items() if column != "cc" or not as_printed)
        # A summary has no ID, and a row for each shape of launch.
        key = tuple(row.get(name) for name in ("id", "process id", "grid size", "block size", "device"))
        launch = _Launch(key, row["kernel name"], row.get("invocations", "1"))
        if "metric name" in row:
            value = row.get("metric value", row.get("average", ""))
            run.add(number, launch, row["metric name"], row.get("metric unit", ""), value)
        else:
            for name, value in row.items():
                run.add(number, launch, name, self._units.get(name, ""), value)

    def records(self) -> list[Record]:
        return [run.record() for run in self._runs]
