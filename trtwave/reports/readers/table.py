"""The tables that profilers print: in aligned columns, in boxes, or as CSV that a spreadsheet may have saved again."""

import csv
import re

from trtwave.reports.readers.numbers import Numbers
from trtwave.tuning.logs.text import without_prefix

_GAP = re.compile(r"\s{2,}")
_SNIFFED = 1000
"""The sniffer's patterns take quadratic time, so it sees only this much of a header."""
TOTAL = re.compile(r"(?:grand )?(?:total|sum)s?:?", re.IGNORECASE)
"""The name of a row that a user has added under the others."""


class Table:
    """Names the cells of the lines under a header. The names are in lower case, however the header spells them."""

    def __init__(self, header: str, usual_start: int, column: str = r"\S+") -> None:
        """What stands before the usual first column is a logger's prefix, or columns that were moved there.

        `column` matches a column's name, for a header whose spaces a web page has collapsed.
        """
        before, rest = header[:usual_start], header[usual_start:]
        self.separator = _separator(rest) or ("" if "  " in rest else _separator(header))
        moved = self.separator and before.rstrip('" ').endswith(self.separator)
        self._prefix, names = ("", header.lower()) if moved else (before, rest.lower())
        collapsed = not self.separator and "  " not in names
        self.columns = re.findall(column, names) if collapsed else self._cells(names)
        self.numbers = Numbers(self.separator)

    def row(self, line: str) -> dict[str, str]:
        """Its cells by column. A line that is no row lacks some of them."""
        cells = self._cells(without_prefix(line, self._prefix) if self._prefix else line)
        if not self.separator and len(cells) != len(self.columns):
            # The spaces were collapsed, and only the name, which is first or last, can hold any.
            split = str.rsplit if self.columns[0] == "name" else str.split
            cells = split(" ".join(cells), None, len(self.columns) - 1)
        return dict(zip(self.columns, cells, strict=False))

    def _cells(self, line: str) -> list[str]:
        if not self.separator:
            return _GAP.split(line.strip())
        return [cell.strip() for cell in next(csv.reader([line], delimiter=self.separator, skipinitialspace=True), [])]


def _separator(header: str) -> str:
    """Only a header shows it: in a row, a kernel's name or a number may hold commas."""
    try:
        return csv.Sniffer().sniff(header[:_SNIFFED].replace('"', ""), ",;\t|").delimiter
    except csv.Error:
        return ""
