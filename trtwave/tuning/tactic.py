"""The one type for a kernel that a search can choose."""

from typing import NamedTuple


class Tactic(NamedTuple):
    """One of several interchangeable ways to run a model."""

    id: int
    """The number by which the model's launcher knows the kernel."""
    name: str
    portable: bool = False
    """It runs on every supported architecture."""
    fp16_partial: bool = False
    """It rounds partial sums to fp16."""
    width: int = 1
    """Utterances that share a thread block, for a kernel that is launched with that number."""
    max_rows: int | None = None
    """On more frames than this, gaps included, the launcher runs its default tactic instead."""

    @property
    def family(self) -> tuple[str, bool]:
        """Tactics of one family use the same instruction and add in the same order, so they give the same bits."""
        return self.name.partition("_")[0], self.fp16_partial

    def too_long(self, rows: int) -> str | None:
        """Why a time taken on this many frames would be another tactic's, or None."""
        return f"is for up to {self.max_rows} frames" if self.max_rows and rows > self.max_rows else None
