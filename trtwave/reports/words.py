"""Figures and names as people read them."""

import re
from collections import Counter
from collections.abc import Iterable

PER_MS = {"us": 1000, "ms": 1}
NUMBERING = re.compile(r" #\d+$")
"""What `numbered` appends."""


def time_unit(ms: float) -> str:
    return "us" if 0 < abs(ms) < 0.1 else "ms"


def duration(ms: float | None, unit: str | None = None) -> str:
    """Four significant digits, by default in the unit that suits them."""
    if ms is None:
        return "-"
    unit = unit or time_unit(ms)
    value = ms * PER_MS[unit]
    return f"{value:,.0f} {unit}" if abs(value) >= 1000 else f"{value:.4g} {unit}"


def size(count: int | None) -> str:
    """Binary units for a whole number of them, as limits are set; decimal units for anything else."""
    if count is None:
        return "-"
    for unit, scale in ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10):
        if count % scale == 0 and 0 < count < 1024 * scale:
            return f"{count // scale} {unit}"
    for unit, scale in ("GB", 10**9), ("MB", 10**6), ("kB", 10**3):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count} B"


def percent(fraction: float) -> str:
    """A change, or from ten times on a multiple."""
    return f"{fraction:+.1%}" if fraction < 9 else f"{fraction + 1:,.0f}x"


def faster(fast_ms: float, slow_ms: float) -> str:
    """To be followed by the slower one: "2.1 times as fast as", or "12% faster than"."""
    ratio = slow_ms / fast_ms
    return f"{ratio:.1f} times as fast as" if ratio >= 1.5 else f"{ratio - 1:.0%} faster than"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: list[str], limit: int = 3) -> str:
    """The first few of some names, as English."""
    shown = names if len(names) <= limit else [*names[:limit], f"{len(names) - limit:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def numbered(names: Iterable[str]) -> list[str]:
    """Makes names distinct: the second `a` becomes `a #2`."""
    seen, distinct = Counter[str](), []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return distinct
