"""Tables as data, which `listing.py` prints and `page.js` draws."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, get_args

import msgspec

from trtwave.reports.diff import Comparison, Pair
from trtwave.reports.names import candidate_name, layer_details
from trtwave.reports.sources import Source
from trtwave.reports.steps import Step, engine_steps, margin, profile_rows, time_of
from trtwave.reports.verdicts import choice_names
from trtwave.tuning.record import Candidate, Kind, Record

MAX_ROWS = 50_000
"""Keeps the page of a long log small enough for a browser."""

Cell = str | float | None
Format = Literal["text", "operation", "kernel", "time", "percent", "bytes", "number"]
"""How a column's cells are shown. An `operation` links to its row's view."""
Columns = dict[str, Format]
FindView = Callable[[str, str], int | None]
"""Gives the number of an operation's view, from the letters of its sources and its name."""


class Row(msgspec.Struct, omit_defaults=True, gc=False):
    cells: list[Cell]
    view: int | None = None
    """The number of the view that it opens."""
    chosen: bool = False
    unused: bool = False
    """It is of a format that the engine does not run, and is hidden until asked for."""


@dataclass
class Table:
    title: str
    columns: Columns
    rows: list[Row]
    menus: list[str] = field(default_factory=list)
    """The columns in which one value can be selected."""
    caption: str = ""
    folded: bool = False
    """Only its title shows until it is opened."""

    def __post_init__(self) -> None:
        if len(self.rows) > MAX_ROWS:
            self.caption += f"The first {MAX_ROWS:,} rows are here; `trtwave tactics show --csv` gives all."
            del self.rows[MAX_ROWS:]


CANDIDATE_COLUMNS: Columns = {"Candidate": "kernel", "Time": "time", "Against the choice": "percent", "Outcome": "text"}
CANDIDATE_COLUMNS |= {"Runner": "text", "Id": "text", "Spread": "time", "Workspace": "bytes", "SNR (dB)": "number"}


def candidate_rows(candidates: list[Candidate], *first: Cell, view: int | None = None, used: bool = True) -> list[Row]:
    """One operation's candidates under `CANDIDATE_COLUMNS`, each after the `first` cells."""
    chosen_ms, rows = next((time_of(candidate) for candidate in candidates if candidate.chosen), None), []
    for each in in_order(candidates):
        name, time = candidate_name(each), time_of(each)
        behind = time / chosen_ms - 1 if time and chosen_ms and not each.chosen else None
        outcome = "format not used" if not used else "chosen" if each.chosen else "lost"
        outcome = f"skipped: {each.skipped}" if each.skipped else outcome + ", cached" * (each.origin == "cached")
        cells = [*first, name, time, behind, outcome, each.runner, None if each.tactic == name else each.tactic]
        cells += [each.spread_ms, each.workspace_bytes, each.snr_db]
        rows.append(Row(cells, view, chosen=each.chosen and used, unused=not used))
    return rows


def in_order(candidates: list[Candidate]) -> list[Candidate]:
    """The choice, then the others from the fastest."""
    return sorted(candidates, key=lambda candidate: (not candidate.chosen, time_of(candidate) or float("inf")))


def choice_name(step: Step) -> str | None:
    return candidate_name(step.choice) if step.choice else None


def shape_table(record: Record, letter: str = "", find: FindView = lambda *_: None) -> Table:
    """What one of trtwave's own searches chose for each shape, and by what margin."""
    columns: Columns = {"Shape": "operation", "Chosen": "kernel", "Time": "time"}
    columns |= {"Runner-up": "kernel", "Margin": "percent", "SNR (dB)": "number"}
    steps = [step for step in engine_steps(record) if step.bucket]
    rows = [Row([s.name, choice_name(s), s.time_ms, *_runner_up(s), _snr(s)], find(letter, s.name)) for s in steps]
    return Table("Choices by shape", columns, rows)


def profile_table(sources: dict[str, Source], find: FindView) -> Table:
    columns: Columns = {"Source": "text", "Name": "operation", "Kind": "text", "Time of a call": "time"}
    columns |= {"Calls": "number", "In all": "time", "Details": "text"}
    rows = []
    for letter, source in sources.items():
        for row in (row for kind in get_args(Kind) for row in profile_rows(source.record, kind)):
            times = row.time_ms, row.calls, row.time_ms and row.time_ms * row.calls
            rows.append(Row([letter, row.name, row.kind, *times, layer_details(row)], find(letter, row.name)))
    return Table("Profiles", columns, rows, ["Source", "Name", "Kind"])


def fact_table(source: Source) -> Table:
    rows = [Row([name, line]) for name, fact in source.facts.items() for line in fact.split("\n")]
    return Table("What the manifest says", {"Fact": "text", "Value": "kernel"}, rows, ["Fact"], folded=True)


def comparison_table(comparison: Comparison, find: FindView = lambda *_: None) -> Table:
    a, b = comparison.letters
    columns: Columns = {"Operation": "operation", a: "time", b: "time", "Time lost": "time", "Change": "text"}
    columns |= {f"Calls in {a}": "number", f"Calls in {b}": "number", f"{a}'s choice": "kernel"}
    columns |= {f"{b}'s choice": "kernel", f"{b}'s runner-up": "kernel", f"{b}'s margin": "percent"}
    columns |= {f"SNR in {a}": "number", f"SNR in {b}": "number"}
    rows = []
    for pair in comparison.groups + comparison.pairs:
        x, y = pair.a, pair.b
        cells: list[Cell] = [pair.name, x.time_ms, y.time_ms, pair.lost_ms, change(pair), x.calls, y.calls]
        if x.choice and y.choice:
            cells += [*choice_names(pair), *((*_runner_up(y), _snr(x), _snr(y)) if x.bucket else ())]
        rows.append(Row(cells, find(a + b, pair.name)))
    for x in comparison.only_a:
        cells = [x.name, x.time_ms, None, None, f"only in {a}", x.calls, None, choice_name(x)]
        rows.append(Row(cells, find(a, x.name)))
    for y in comparison.only_b:
        cells = [y.name, None, y.time_ms, None, f"only in {b}", None, y.calls, None, choice_name(y)]
        rows.append(Row(cells, find(b, y.name)))
    caption = "A row in a group is a part of that group's row: do not add the two. " * bool(comparison.groups)
    return Table("Operations", columns, rows, ["Operation"], caption)


def change(pair: Pair) -> str:
    """What became of the tactic and of the time, as in "same tactic, 20.0% slower"."""
    tactic = {"regrouped": "fused differently", "changed": "changed", "noise": "changed, but a near tie: noise"}
    parts = [tactic.get(pair.verdict, "same tactic" if pair.a.choice and pair.b.choice else "")]
    if pair.lost_ms is not None and pair.a.time_ms and not (pair.tie and pair.verdict == "noise"):
        gap = f"{abs(pair.lost_ms) / pair.a.time_ms:.1%} {'slower' if pair.lost_ms > 0 else 'less time'}"
        parts.append("a tie" if pair.tie else gap)
    return ", ".join(filter(None, [*parts, pair.group and "in a group"]))


def _runner_up(step: Step) -> tuple[Cell, Cell]:
    return (candidate_name(gap.runner_up), gap.fraction) if (gap := margin(step)) else (None, None)


def _snr(step: Step) -> float | None:
    return step.choice.snr_db if step.choice else None
