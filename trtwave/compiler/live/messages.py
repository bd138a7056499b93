"""Rewords a build's advice, which names command-line flags, for a caller of `trtwave.compile`, who has keywords."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from trtwave.core.progress import Progress
from trtwave.errors import TrtwaveError, TrtwaveWarning

_KEYWORDS = {
    r"`trtwave build --precision (fp\d\d)`": r'precision="\1"',
    r"--(precision|backend) ([\w-]+)(?![^`]*`(?:[^`]*`[^`]*`)*[^`]*$)": r'\1="\2"',  # Not within a quoted command.
    r"--max-shape( \d+x\d+)?( --opt-shape \d+x\d+)?": "`profile`",
    r"--glow-old": "glow_old=True",
    r"--no-(plugin|tune)": r'options={"no_\1": True}',
    r"\b([Bb])uild with\b": lambda match: "Compile with" if match[1] == "B" else "compile with",
}
_COMMAND_LINE = re.compile(r"(?<![\w-])(--[a-z]|-o\b)|`trtwave (?!doctor)")
_PIP = re.compile(r"`pip [^`]*`")


def reworded(message: str) -> str:
    """Each flag that has a keyword becomes that keyword. A clause that advises any other flag or command is dropped."""
    for flag, keyword in _KEYWORDS.items():
        message = re.sub(flag, keyword, message)  # type: ignore[call-overload]
    clauses = re.split(r"(?=; |\.(?: |$))", message)
    kept = [each for each in clauses[1:] if not _COMMAND_LINE.search(_PIP.sub("", each))]
    return "".join([clauses[0], *kept])


def reword(error: TrtwaveError) -> None:
    error.args = (reworded(str(error)),)


@contextmanager
def rewording() -> Iterator[None]:
    """Rewords trtwave's errors and warnings."""
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True, action="always", category=TrtwaveWarning) as caught:
            yield
    except TrtwaveError as error:
        reword(error)
        raise
    finally:
        for each in caught:
            warnings.warn_explicit(reworded(str(each.message)), each.category, each.filename, each.lineno)


class Reworded(Progress):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def note(self, message: str) -> None:
        self._progress.note(reworded(message))

    def step(self, title: str, total: int | None = None) -> AbstractContextManager[Callable[[int], None]]:  # type: ignore[override]
        return self._progress.step(title, total)
