"""Sources and comparisons as text. Kernels' names are long, so figures come first and names run on to the right."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, get_args

from trtwave.reports import words
from trtwave.reports.diff import Comparison, Pair
from trtwave.reports.findings import caveats, describe, findings
from trtwave.reports.names import candidate_name, layer_details, operation_name
from trtwave.reports.sources import Source
from trtwave.reports.steps import margin, profile, profile_rows, ranked, time_of
from trtwave.reports.tables import Table, change, comparison_table, shape_table
from trtwave.reports.verdicts import NOTHING_TO_COMPARE, choice_names, side_names, time_caveats, verdicts
from trtwave.tuning.record import Candidate, Kind, Operation, Record

_FEW_CANDIDATES = 8
_FEW_ROWS = 20
_HASH = re.compile(r"_0x[0-9a-f]{16,}\w*")
_FIGURES: dict[str, Any] = {"time": words.duration, "percent": words.percent, "number": "{:.1f}".format}


def source_lines(source: Source, everything: bool) -> Iterator[str]:
    record = source.record
    yield f"{source.label}: {describe(record)}"
    yield from (f"- {finding.text}" for finding in findings(record))
    for name, fact in source.facts.items():
        lines = fact.split("\n")
        yield f"  {name}: {words.listed(lines, len(lines) if everything else _FEW_CANDIDATES)}"
    yield from _table(shape_table(record))
    shown = [operation for operation in record.operations if everything or operation.used] or record.operations
    if everything or len(shown) <= _FEW_CANDIDATES or any(time_of(c) for op in shown for c in op.candidates):
        for operation in shown:
            yield ""
            yield from _operation(operation, None if everything else _FEW_CANDIDATES)
    else:
        yield from _summary(shown)
    if hidden := len(record.operations) - len(shown):
        yield ""
        yield f"Not shown: {words.counted(hidden, 'operation')} that the engine does not run. --all shows them."
    for kind in get_args(Kind):
        yield from _profile(record, kind, None if everything else _FEW_ROWS)


def _table(table: Table) -> Iterator[str]:
    """Aligned columns, without those that are empty."""
    columns, transposed = [], zip_longest(*(row.cells for row in table.rows))
    for (title, kind), cells in zip(table.columns.items(), transposed, strict=False):
        if any(cell is not None for cell in cells):
            texts = [title, *("-" if cell is None else _FIGURES.get(kind, str)(cell) for cell in cells)]
            width = max(map(len, texts))
            columns.append([text.rjust(width) if kind in _FIGURES else text.ljust(width) for text in texts])
    if columns:
        yield ""
        yield from ("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _summary(operations: list[Operation]) -> Iterator[str]:
    """The choices of a build that timed nothing, the commonest first."""
    by_choice: dict[str, list[str]] = defaultdict(list)
    for operation in operations:
        name = candidate_name(operation.choice) if operation.choice else "nothing"
        by_choice[_HASH.sub("", name)].append(operation.nodes[0] if operation.nodes else operation_name(operation))
    yield ""
    yield f"{words.counted(len(operations), 'operation')}, by what runs them. --all lists each."
    for name, users in sorted(by_choice.items(), key=lambda entry: -len(entry[1]))[:_FEW_CANDIDATES]:
        yield f"  {len(users):>7,}  {name}  ({words.listed(users, 1)})"
    if len(by_choice) > _FEW_CANDIDATES:
        yield f"    and {words.counted(len(by_choice) - _FEW_CANDIDATES, 'other kernel')}"


def _operation(operation: Operation, limit: int | None) -> Iterator[str]:
    part_of = f", part of {operation.parent}" if operation.parent else ""
    yield f"{operation_name(operation)}{part_of}{'' if operation.used else ' (not in the engine)'}"
    if operation.signature:
        yield f"  {operation.signature}"
    choice, timed = operation.choice, [candidate for _, candidate in ranked(operation.candidates)]
    if gap := margin(operation):
        yield f"  margin over the runner-up: {words.percent(gap.fraction)}{', a near tie' if gap.tie else ''}"
    elif choice is None:
        yield "  nothing was chosen"
    shown = timed[:limit]
    if choice is not None and not any(candidate is choice for candidate in shown):
        shown.append(choice)
    yield from (_candidate(candidate, time_of(choice)) for candidate in shown)
    if len(timed) > len(shown):
        yield f"    and {len(timed) - len(shown):,} more, up to {words.duration(timed[-1].time_ms)}"
    skipped: dict[str, list[str]] = defaultdict(list)
    for candidate in operation.candidates:
        if candidate.skipped:
            needs = f" ({words.size(candidate.workspace_bytes)})" if candidate.workspace_bytes else ""
            skipped[candidate.skipped].append(candidate_name(candidate) + needs)
    for reason, names in skipped.items():
        yield f"  skipped, {reason}: {words.listed(names, limit or len(names))}"


def _candidate(candidate: Candidate, chosen_ms: float | None) -> str:
    time, name = time_of(candidate), candidate_name(candidate)
    behind = words.percent(time / chosen_ms - 1) if time and chosen_ms else ""
    figures = f"{words.duration(time) if time else 'not timed':>11} {'chosen' if candidate.chosen else behind:>9}"
    more = ", ".join(_details(candidate, name))
    return f"  {figures}  {name}{f'  ({more})' if more else ''}"


def _details(candidate: Candidate, name: str) -> Iterator[str]:
    """What its name does not say."""
    if candidate.runner not in ("", "trtwave", *name.split()):
        yield candidate.runner
    named_id = name.rpartition("tactic ")[2]
    if candidate.tactic not in ("", name, named_id) and not named_id.isdecimal():
        yield f"{'row' if candidate.origin == 'table' else 'id'} {candidate.tactic}"
    if candidate.spread_ms and candidate.time_ms:
        yield f"spread {candidate.spread_ms / candidate.time_ms:.1%}"
    if candidate.workspace_bytes:
        yield f"workspace {words.size(candidate.workspace_bytes)}"
    if candidate.snr_db is not None:
        yield f"{candidate.snr_db:.1f} dB"
    if candidate.origin == "cached":
        yield "cached"


def _profile(record: Record, kind: Kind, limit: int | None) -> Iterator[str]:
    rows = [layer for _, layer in profile(record, kind)]
    rows += [layer for layer in profile_rows(record, kind) if not (layer.time_ms and layer.calls > 0)]
    if not rows:
        return
    yield ""
    yield f"  {'a call':>11} {'calls':>9} {'in all':>11}  {kind}"
    for layer in rows[:limit]:
        more = layer_details(layer)
        times = [words.duration(layer.time_ms and layer.time_ms * calls) for calls in (1, layer.calls)]
        yield f"  {times[0]:>11} {layer.calls:>9,} {times[1]:>11}  {layer.name}{f'  ({more})' if more else ''}"
    if limit is not None and len(rows) > limit:
        yield f"    and {len(rows) - limit:,} more. --all shows them."


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    for letter, source in ("A", comparison.a), ("B", comparison.b):
        yield f"{letter}: {source.label}: {describe(source.record)}"
    yield from (f"warning: {warning}" for warning in comparison.warnings)
    yield ""
    yield from (f"- {finding.text}" for finding in verdicts(comparison) or [NOTHING_TO_COMPARE])
    for name, source in zip(side_names(comparison), (comparison.a, comparison.b), strict=True):
        yield from (f"- {name}: {caveat.text}" for caveat in caveats(source.record))
    if any(pair.a.bucket for pair in comparison.pairs):
        yield from _table(comparison_table(comparison))
    differing = [p for p in comparison.pairs if (p.verdict != "same" and not p.a.bucket) or p.only_a or p.only_b]
    for pairs, lines, noun in (comparison.groups, _group, "group"), (differing, _pair, "operation"):
        # With no times to rank them by, a long list says no more than its start.
        shown = [pair for index, pair in enumerate(pairs) if pair.lost_ms is not None or index < _FEW_CANDIDATES]
        for pair in shown:
            yield ""
            yield from lines(pair)
        if len(shown) < len(pairs):
            yield ""
            yield f"Not shown: {words.counted(len(pairs) - len(shown), f'more untimed {noun}')}. --json lists all."


def _heading(pair: Pair) -> str:
    lost = 0 if pair.tie else pair.lost_ms
    gap = f"B {'loses' if lost > 0 else 'gains'} {words.duration(abs(lost))}" if lost else ""
    return f"{pair.name}: {', '.join(filter(None, [change(pair), gap]))}"


def _group(group: Pair) -> Iterator[str]:
    yield _heading(group)
    for letter, side in ("A", group.a), ("B", group.b):
        for step in side.members[:_FEW_ROWS]:
            yield f"  {letter} {words.duration(step.time_ms):>11}  {step.name}"
        if len(side.members) > _FEW_ROWS:
            yield f"  {letter} and {len(side.members) - _FEW_ROWS:,} more"


def _pair(pair: Pair) -> Iterator[str]:
    yield _heading(pair)
    for letter, step, choice in zip("AB", (pair.a, pair.b), choice_names(pair), strict=True):
        calls = f"  a call, in {words.counted(step.calls, 'call')}" if step.calls else ""
        renamed = pair.name != step.name and (step is pair.b or pair.matched_by == "order")
        alias = f"  (as {step.name}, matched by {pair.matched_by})" * renamed
        yield f"  {letter} {words.duration(step.time_ms):>11}{f'  {choice}' if step.choice else calls}{alias}"
    yield from (f"  {caveat}" for caveat in time_caveats(pair, ("A", "B")))
    for letter, untried in ("A", pair.only_a), ("B", pair.only_b):
        if untried:
            names = [f"{candidate_name(candidate)} ({words.duration(candidate.time_ms)})" for candidate in untried]
            yield f"  only {letter} tried {words.listed(names, 2)}"
