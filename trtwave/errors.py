"""The errors that a user can cause. Each message says what was found, what was expected and the remedy."""


class TrtwaveError(Exception):
    """Base of every error that a user can cause."""

    exit_status = 1
    index: int | None = None
    """In a call with several utterances or streams, the one at fault."""


class InputError(TrtwaveError, ValueError):
    """A file, array or option that cannot be used as given."""

    exit_status = 2


class BuildError(TrtwaveError):
    """An engine could not be built."""


class EngineError(TrtwaveError):
    """An engine could not be loaded or run, or gave audio that is wrong."""


class BusyError(TrtwaveError):
    """Too much work is waiting. The request is good, and may be sent again."""


class TrtwaveWarning(UserWarning):
    """Something that the user should know and that does not stop the work, such as a fall back to the CPU."""
