"""Sources and comparisons as JSON and CSV. The keys and columns are public, so they are only ever added to."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, starmap
from operator import attrgetter
from typing import Any, TextIO

import msgspec
from msgspec.structs import asdict, astuple

from trtwave.reports.diff import Comparison, Pair
from trtwave.reports.findings import findings
from trtwave.reports.names import candidate_name, operation_name
from trtwave.reports.sources import Source
from trtwave.reports.steps import Step, families, margin, run_time
from trtwave.reports.verdicts import verdicts
from trtwave.tuning.record import Candidate, Operation

_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_TIMING = attrgetter("runner", "tactic", "kernel", "time_ms", "origin", "chosen")
_DETAILS = attrgetter("skipped", "spread_ms", "workspace_bytes", "snr_db")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


class Row(msgspec.Struct, gc=False):
    """One candidate, with its operation and its source."""

    op: str
    runner: str
    tactic: str
    kernel: str | None
    time_ms: float | None
    origin: str
    chosen: bool
    used: bool
    skipped: str | None
    spread_ms: float | None
    workspace_bytes: int | None
    snr_db: float | None
    signature: str
    source: str
    line: int | None


def timings(source: Source) -> Iterator[Row]:
    """In the order of the source, where a fused layer's tables stand among its own timings."""
    for family in families(source.record):
        rows = (row for operation in family for row in _rows(operation, source) if row.time_ms is not None)
        yield from sorted(rows, key=lambda row: row.line or 0)


def _skips(source: Source) -> Iterator[Row]:
    for operation in source.record.operations:
        if any(map(attrgetter("skipped"), operation.candidates)):
            yield from (row for row in _rows(operation, source) if row.skipped)


def _rows(op: Operation, source: Source) -> list[Row]:
    name, used, signature, label = operation_name(op), op.used, op.signature, source.label
    cells = ((name, *_TIMING(c), used, *_DETAILS(c), signature, label, c.line) for c in op.candidates)
    return list(starmap(Row, cells))


def write_json(sources: list[Source], out: TextIO) -> None:
    """Writes an entry a line as it goes, since a long log has millions."""
    lists: dict[str, Iterable[object]] = {
        "sources": map(_source, sources),
        "operations": (_operation(op, source) for source in sources for op in source.record.operations),
        "candidates": chain.from_iterable(map(timings, sources)),
        "skipped": (row for source in sources for row in _skips(source)),
        "layers": (asdict(layer) | {"source": s.label} for s in sources for layer in s.record.layers),
    }
    for index, (key, entries) in enumerate(lists.items()):
        out.write(f'{"," if index else "{"}\n "{key}": [')
        separator, encoded = "\n  ", map(msgspec.json.encode, entries)
        while batch := list(islice(encoded, 1000)):
            out.write(separator + _ascii(b",\n  ".join(batch).decode()))
            separator = ",\n  "
        out.write("\n ]")
    out.write("\n}\n")


def _ascii(text: str) -> str:
    """JSON that is valid in any locale."""
    return text if text.isascii() else _NOT_ASCII.sub(lambda run: json.dumps(run[0])[1:-1], text)


def write_csv(sources: list[Source], out: TextIO) -> None:
    """A row for each timed candidate, or where the sources are only profiles, for each of their rows."""
    writer = csv.writer(out, lineterminator="\n")
    if any(source.record.operations for source in sources):
        writer.writerow(Row.__struct_fields__)
        timed = chain.from_iterable(map(timings, sources))
        writer.writerows(map(_escaped, astuple(row)) for row in timed)
        return
    writer.writerow(["name", "kind", "time_ms", "calls", "kernel", "source"])
    for source in sources:
        rows: list[tuple[object, ...]] = [(r.name, r.kind, r.time_ms, r.calls, r.kernel) for r in source.record.layers]
        rows += [("inference", "run", time, 1, None) for time in source.record.runs_ms]
        writer.writerows(map(_escaped, [*row, source.label]) for row in rows)


def _escaped(cell: object) -> object:
    """Keeps text from acting as a spreadsheet's formula or a terminal's command. A negative id is left a number."""
    if not isinstance(cell, str):
        return cell
    if not cell.isprintable():
        cell = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in cell)
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA) and not cell.removeprefix("-").isdecimal() else cell


def _fields(item: object, *names: str) -> dict[str, Any]:
    return {name: getattr(item, name) for name in names}


def _source(source: Source) -> dict[str, Any]:
    return {
        "source": source.label,
        **_fields(source.record, "library", "version", "gpu", "arch", "workspace_limit_bytes"),
        "median_ms": run_time(source.record),
        "facts": source.facts,
        "findings": [finding.text for finding in findings(source.record)],
    }


def _operation(operation: Operation, source: Source) -> dict[str, Any]:
    gap = margin(operation)
    return {
        "op": operation_name(operation),
        **_fields(operation, "signature", "parent", "used"),
        "choice": _candidate(operation.choice),
        "runner_up": _candidate(gap.runner_up if gap else None),
        "margin_percent": gap and gap.fraction * 100,
        "near_tie": gap and gap.tie,
        "source": source.label,
    }


def _candidate(candidate: Candidate | None) -> dict[str, Any] | None:
    names = "runner", "tactic", "kernel", "time_ms", "workspace_bytes"
    return {"name": candidate_name(candidate), **_fields(candidate, *names)} if candidate else None


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    return {
        "a": _source(comparison.a),
        "b": _source(comparison.b),
        **_fields(comparison, "warnings", "differences"),
        "findings": [finding.text for finding in verdicts(comparison)],
        "totals": [_fields(t, "of", "a_ms", "b_ms") | {"change_percent": t.change * 100} for t in comparison.totals],
        "operations": [_pair(pair) for pair in comparison.pairs],
        "groups": [_group(group) for group in comparison.groups],
        "only_a": [_step(step) for step in comparison.only_a],
        "only_b": [_step(step) for step in comparison.only_b],
    }


def _pair(pair: Pair) -> dict[str, Any]:
    return {
        "op": pair.name,
        **_fields(pair, "verdict", "lost_ms", "matched_by", "group"),
        "ratio": pair.b.time_ms / pair.a.time_ms if pair.a.time_ms and pair.b.time_ms else None,
        "a": _step(pair.a),
        "b": _step(pair.b),
        "tried_only_by_a": [_candidate(candidate) for candidate in pair.only_a],
        "tried_only_by_b": [_candidate(candidate) for candidate in pair.only_b],
    }


def _group(group: Pair) -> dict[str, Any]:
    a, b = ({"time_ms": side.time_ms, "operations": list(map(_step, side.members))} for side in (group.a, group.b))
    return {"group": group.name, "layers": group.a.layers, "lost_ms": group.lost_ms, "a": a, "b": b}


def _step(step: Step) -> dict[str, Any]:
    fields = _fields(step, "time_ms", "layers", "calls")
    return {"op": step.name, "choice": _candidate(step.choice), "parent": step.fused, **fields}
