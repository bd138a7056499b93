"""Sample sources, and small records to compare."""

import re
from pathlib import Path

from trtwave.reports.sources import read_sources
from trtwave.tuning.record import Candidate, Operation, Record, write_record

DATA = Path(__file__).parent / "data"
SAMPLES = sorted(DATA.iterdir())
MARKUP = '<img src=x onerror="window.ran=1"></script><b>bold</b> [red]{{ 7 * 7 }}'


def read(path):
    [source] = read_sources(str(path))
    return source.record


def tuned(name, times, chosen=None, spread=None, **fields):
    """An operation from its candidates' times. The fastest is chosen, unless another is named."""
    chosen = chosen or min(times, key=times.get)
    candidates = [
        Candidate(tactic, "trtwave", time_ms=time, spread_ms=spread, chosen=tactic == chosen)
        for tactic, time in times.items()
    ]
    return Operation(name, candidates, **fields)


def save(path, *operations, **fields):
    write_record(Record("trtwave", operations=list(operations), **fields), path)
    return path


def table(printed, first_column):
    """The cells of a table in a listing."""
    lines = printed[printed.index(f"\n{first_column}  ") + 1 :].split("\n\n")[0].splitlines()
    return [re.split(" {2,}", line) for line in lines]
