"""The views that a finding, a bar or a row opens: one operation's candidates, in both builds where both have it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import get_args

from trtwave.reports import tables, words
from trtwave.reports.align import align_candidates
from trtwave.reports.diff import Comparison, Pair, in_unused_formats
from trtwave.reports.names import candidate_name, distinct_names, operation_name, tactic_key
from trtwave.reports.sources import Source
from trtwave.reports.steps import Step, engine_steps, profile_steps, time_of
from trtwave.reports.tables import CANDIDATE_COLUMNS, Columns, Row, Table, candidate_rows, choice_name, in_order
from trtwave.reports.verdicts import time_caveats
from trtwave.tuning.logs.notation import is_reformat
from trtwave.tuning.record import Candidate, Kind

_MAX_INCLUDED = 4
Sides = list[tuple[str, Step]]
"""A step of each source, after the source's letter."""


@dataclass
class View:
    title: str
    notes: list[str]
    tables: list[Table]
    included: list[int] = field(default_factory=list)
    """The views that are shown under it."""


class Evidence:
    """Numbers the views, and finds one by a name in a scope: a source's letter, or a comparison's two."""

    def __init__(self, sources: dict[str, Source], comparisons: list[Comparison]) -> None:
        self.views: list[View] = []
        self._numbers: dict[tuple[str, str], int] = {}
        for comparison in comparisons:
            self._add_pairs(comparison)
        for letter, source in sources.items():
            profiled = (step for kind in get_args(Kind) for step in profile_steps(source.record, kind))
            for step in *engine_steps(source.record), *profiled:
                if (letter, step.name) not in self._numbers:
                    table = Table("Candidates", CANDIDATE_COLUMNS, candidate_rows(step.candidates))
                    self._add(step.name, [(letter, step)], [], table)
        for comparison in comparisons:
            for group in comparison.groups:
                self._add_group(group, comparison)

    def view(self, scope: str, name: str) -> int | None:
        return self._numbers.get((scope, name))

    def find(self, scopes: Iterable[str], names: Iterable[str]) -> int | None:
        """The view of the first name that has one."""
        keys = ((scope, name) for name in names for scope in scopes)
        return next((self._numbers[key] for key in keys if key in self._numbers), None)

    def candidate_table(self, sources: dict[str, Source]) -> Table:
        """Operations that were paired go by one name, so that one entry of the menu selects both."""
        searches = []
        for letter, source in sources.items():
            names = {id(step.candidates): step.name for step in engine_steps(source.record)}
            searches += [(letter, op, names.get(id(op.candidates))) for op in source.record.operations]
        fused, rows = {op.parent for _, op, _ in searches}, list[Row]()
        for letter, op, step_name in sorted(searches, key=lambda search: not search[2]):
            # A reformat that the engine does not run only shares its name with those that it does.
            name = step_name or operation_name(op)
            view = self.view(letter, name) if step_name or not is_reformat(name) else None
            title = self.views[view].title if view is not None and name not in fused else name
            if len(rows) <= tables.MAX_ROWS:
                rows += candidate_rows(op.candidates, letter, title, view=view, used=bool(step_name))
        columns: Columns = {"Source": "text", "Operation": "operation", **CANDIDATE_COLUMNS}
        return Table("All candidates", columns, rows, ["Source", "Operation"])

    def _add_pairs(self, comparison: Comparison) -> None:
        letters = comparison.letters
        for pair in comparison.pairs:
            sides, notes = list(zip(letters, (pair.a, pair.b), strict=True)), list(time_caveats(pair, letters))
            number = self._add(pair.name, sides, notes, _side_by_side(pair, letters))
            self._numbers.setdefault(("".join(letters), pair.name), number)

    def _add_group(self, group: Pair, comparison: Comparison) -> None:
        scope, sides = "".join(comparison.letters), list(zip(comparison.letters, (group.a, group.b), strict=True))
        members = [(letter, step) for letter, side in sides for step in side.members]
        rows = [Row([side, s.name, s.time_ms, choice_name(s)], self.view(side, s.name)) for side, s in members]
        columns: Columns = {"Source": "text", "Operation": "operation", "Time": "time", "Choice": "kernel"}
        notes = [
            f"Both compute {words.listed(list(group.a.layers), 12)}, fused differently.",
            *_notes(group.name, sides),
        ]
        pairs = [self._numbers[scope, pair.name] for pair in comparison.pairs if pair.group == group.name]
        self._numbers[scope, group.name] = len(self.views)
        self.views.append(View(group.name, notes, [Table("Its operations", columns, rows)], pairs[:_MAX_INCLUDED]))

    def _add(self, title: str, sides: Sides, notes: list[str], candidates: Table) -> int:
        number = len(self.views)
        for letter, step in sides:
            for name in filter(None, (step.name, step.fused)):
                self._numbers.setdefault((letter, name), number)
        notes = [*_notes(title, sides), *notes]
        self.views.append(View(title, notes, [table for table in (candidates, _formats(sides)) if table.rows]))
        return number


def _formats(sides: Sides) -> Table:
    rows = []
    for letter, op in ((letter, op) for letter, step in sides for op in step.unused if op.signature or op.parent):
        skips = dict.fromkeys(candidate.skipped for candidate in op.candidates if candidate.skipped)
        best = candidate_name(op.choice) if op.choice else f"skipped: {'; '.join(skips)}"
        rows.append(Row([letter, op.name, op.signature or f"inside {op.parent}", time_of(op.choice), best]))
    columns: Columns = {"Source": "text", "As": "text", "Format": "kernel", "Time": "time", "Its best": "kernel"}
    return Table("Formats that were not used", columns, rows, folded=True)


def _notes(title: str, sides: Sides) -> Iterator[str]:
    for letter, step in sides:
        calls = f" a call, over {words.counted(step.calls, 'call')}" if step.calls else ""
        time = f"takes {words.duration(step.time_ms)}{calls}" if step.time_ms else "was not timed"
        alias = "" if title.startswith(step.name) else f", as {step.name}"
        inside = f", inside {step.fused}" if step.fused else ""
        yield f"In {letter} {'the whole group' if step.members else 'it'} {time}{alias}{inside}."
        if step.table_ms and step.fused_ms:
            yield f"That whole layer takes {words.duration(step.fused_ms)}; its candidates are timed as kernels alone."


def _distinct(step: Step) -> list[Candidate]:
    """A table lists a kernel once for each of its settings, which it does not name. Only the best is kept."""
    distinct: dict[object, Candidate] = {}
    for candidate in in_order(step.candidates):
        distinct.setdefault(tactic_key(candidate) or candidate_name(candidate), candidate)
    return list(distinct.values())


def _side_by_side(pair: Pair, letters: tuple[str, str]) -> Table:
    """A row for each candidate, with its time in each build. The two choices come first."""
    untried = [set(map(candidate_name, only)) for only in (pair.only_a, pair.only_b)]
    elsewhere = [in_unused_formats(pair.b, pair.a), in_unused_formats(pair.a, pair.b)]

    def outcome(side: int, both: tuple[Candidate | None, Candidate | None]) -> tuple[float | None, list[str]]:
        letter, own = letters[side], both[side]
        if (candidate := own or elsewhere[side].get(id(both[1 - side]))) is None:
            return None, []
        where, remarks = "" if own else " in a format that it did not use", []
        if own and own.chosen:
            remarks.append(f"{letter}'s choice")
        if candidate.skipped:
            remarks.append(f"{letter} skipped it{where}: {candidate.skipped}")
        elif not own:
            remarks.append(f"{letter} timed it{where}")
        elif None in both and candidate_name(own) in untried[side]:
            remarks.append(f"only {letter} tried it")
        return time_of(candidate), remarks

    aligned, rows = align_candidates(_distinct(pair.a), _distinct(pair.b)), []
    for name, both in zip(distinct_names([next(filter(None, both)) for both in aligned]), aligned, strict=True):
        present = list(filter(None, both))
        (a_ms, a_remarks), (b_ms, b_remarks) = outcome(0, both), outcome(1, both)
        cells = [name, a_ms, b_ms, "; ".join(a_remarks + b_remarks)]
        best_ms = min(time_of(candidate) or float("inf") for candidate in present)
        rows.append((best_ms, Row(cells, chosen=any(candidate.chosen for candidate in present))))
    rows.sort(key=lambda entry: (not entry[1].chosen, entry[0]))
    columns: Columns = {"Candidate": "kernel", letters[0]: "time", letters[1]: "time", "Outcome": "text"}
    return Table("Candidates", columns, [row for _, row in rows])
