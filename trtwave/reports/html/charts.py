"""The report's charts, as rows of bars or dots. The page lays them out with CSS, so they follow its width and print."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, get_args

import numpy as np

from trtwave.reports import words
from trtwave.reports.diff import Comparison
from trtwave.reports.names import LIBRARIES, candidate_name, distinct_names, layer_details
from trtwave.reports.steps import Step, engine_steps, profile, ranked, time_of
from trtwave.reports.verdicts import choice_names
from trtwave.tuning.record import Candidate, Kind, Record

_MAX_ROWS = 20
_LEGEND = {"chosen": "chosen", "other": "other candidates", "library": "cuDNN or cuBLAS"}


@dataclass
class Mark:
    """A bar, or in a chart with ticks a dot."""

    size: float
    text: str = ""
    tooltip: str = ""
    colour: str = "a"
    """A class in `page.css`."""


class Line(NamedTuple):
    label: str
    operation: str
    """The name of the operation whose view it opens."""
    marks: list[Mark]


@dataclass
class Chart:
    title: str
    caption: str
    rows: list[Line]
    legend: dict[str, str] = field(default_factory=dict)
    ticks: list[str] = field(default_factory=list)
    """Evenly spaced, from a size of 0 to the largest."""

    def __post_init__(self) -> None:
        if len(self.rows) > _MAX_ROWS:
            self.caption += f" The first {_MAX_ROWS} of {len(self.rows):,} are drawn."
            del self.rows[_MAX_ROWS:]


def source_charts(record: Record) -> list[Chart]:
    steps = engine_steps(record)
    timed = sorted((step for step in steps if step.time_ms), key=lambda s: 0 if s.bucket else -(s.time_ms or 0))
    charts = []
    if searched := [step for step in timed if len(ranked(step.candidates)) > 1]:
        charts.append(_candidate_dots(searched, record) if searched[1:] else _candidate_bars(searched[0], record))
    for kind in get_args(Kind):
        if rows := profile(record, kind):
            repeated, unit = any(row.calls > 1 for _, row in rows), words.time_unit(rows[0][0])
            lines = [
                _bar(row.name, time, words.duration(time, unit) + _calls(row.calls) * repeated, layer_details(row))
                for time, row in rows
            ]
            shared = sorted(set.intersection(*(set(row.metrics.items()) for _, row in rows)))
            caption = "As profiled, over all calls." + "".join(f" {name}: {value}." for name, value in shared)
            charts.append(Chart(f"Time by {kind}", caption, lines))
    if len(timed) > 1 and (timed[0].bucket or not profile(record, "layer")):
        unit = words.time_unit(max(step.time_ms or 0 for step in timed))
        lines = [_bar(step.name, step.time_ms or 0, words.duration(step.time_ms, unit)) for step in timed]
        some = f", which timed only {len(timed):,} of {len(steps):,}" if len(timed) < len(steps) else ""
        charts.append(Chart(f"Time by {'shape' if timed[0].bucket else 'layer'}", f"By the search{some}.", lines))
    if len(set(record.runs_ms)) > 1:
        counts, edges = np.histogram(record.runs_ms)
        labels = [f"{words.duration(low)} to {words.duration(high)}" for low, high in pairwise(edges)]
        lines = [_bar(label, n, words.counted(n, "run")) for label, n in zip(labels, counts.tolist(), strict=True)]
        charts.append(Chart("Time of one inference", "The number of runs at each time.", lines))
    return charts


def comparison_chart(comparison: Comparison) -> Chart:
    """The widest gaps. Shape buckets are drawn as ratios, since the largest would dwarf the rest."""
    timed = [(p, p.a.time_ms, p.b.time_ms) for p in comparison.groups + comparison.pairs if p.a.time_ms and p.b.time_ms]
    relative, lines = any(pair.a.bucket for pair in comparison.pairs), []
    unit = words.time_unit(max((max(a, b) for _, a, b in timed), default=0))
    repeated = any((step.calls or 0) > 1 for pair, _, _ in timed for step in (pair.a, pair.b))
    for pair, a, b in sorted(timed, key=lambda row: -abs(row[2] - row[1]) / (row[1] if relative else 1)):
        sides = zip((a, b), (pair.a.calls, pair.b.calls), choice_names(pair), "ab", strict=True)
        marks = [
            Mark(ms / a if relative else ms, words.duration(ms, unit) + _calls(calls, "a call, ") * repeated, *rest)
            for ms, calls, *rest in sides
        ]
        label = pair.name + " (noise)" * (pair.verdict == "noise") + " (in a group)" * bool(pair.group)
        lines.append(Line(label, pair.name, marks))
    caption = "The widest gap first." + f" Bars are relative to {comparison.letters[0]}'s." * relative
    return Chart("Operations that both have", caption, lines, dict(zip("ab", comparison.letters, strict=True)))


def _candidate_dots(steps: list[Step], record: Record) -> Chart:
    lines = []
    for step in steps:
        timed = [(ms, c, f"{candidate_name(c)}: {words.duration(ms)}") for ms, c in ranked(step.candidates)]
        dots = [Mark(ms / (time_of(step.choice) or ms), "", tooltip, _colour(c, record)) for ms, c, tooltip in timed]
        lines.append(Line(step.name, step.name, dots))
    drawn = [dot for line in lines[:_MAX_ROWS] for dot in line.marks]
    low, high = min(dot.size for dot in drawn), max(dot.size for dot in drawn)
    for dot in drawn:
        dot.size = math.log(dot.size / low)
    caption = "Each dot is a candidate's time, as a multiple of the choice's, on a log scale."
    legend = {colour: name for colour, name in _LEGEND.items() if any(dot.colour == colour for dot in drawn)}
    return Chart("Candidates by operation", caption, lines, legend, [f"{x:.3g}x" for x in np.geomspace(low, high, 5)])


def _candidate_bars(step: Step, record: Record) -> Chart:
    timed = ranked(step.candidates)
    unit, lines = words.time_unit(timed[0][0]), []
    for name, (time, c) in zip(distinct_names([c for _, c in timed]), timed, strict=True):
        text, workspace = words.duration(time, unit) + ", chosen" * c.chosen, words.size(c.workspace_bytes)
        lines.append(Line(name, step.name, [Mark(time, text, f"workspace {workspace}", _colour(c, record))]))
    return Chart(f"Candidates for {step.name}", "The fastest first.", lines)


def _bar(name: str, size: float, text: str, tooltip: str = "") -> Line:
    return Line(name, name, [Mark(size, text, tooltip)])


def _calls(count: int | None, per: str = "") -> str:
    return f" {per}in {words.counted(count, 'call')}" if count else ""


def _colour(candidate: Candidate, record: Record) -> str:
    library = candidate.runner in LIBRARIES and candidate.runner != record.library
    return "chosen" if candidate.chosen else "library" if library else "other"
