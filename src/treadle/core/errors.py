"""Errors. The class says who can act: the user, the model or a retry."""

from typing import Literal


class TreadleError(Exception):
    """A failure with a cause and, where there is one, a next step."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    @property
    def as_line(self) -> str:
        """The message and the hint as sentences on one line, for a list of problems."""
        return f"{self.message}. {self.hint}".strip()

    def __str__(self) -> str:
        """The message and the hint, with a stop that keeps them apart when on one line."""
        stop = "" if self.message.endswith((".", "?", "!", ":", "…")) else "."
        return f"{self.message}{stop}\n  {self.hint}" if self.hint else self.message


class UsageError(TreadleError):
    """The request or the configuration is wrong, and the user can mend it."""


class NotFound(UsageError):
    """No session, loop or item goes by that name."""


class SessionBusy(UsageError):
    """Another runner holds the session."""


class Settled(UsageError):
    """The question has been answered already, or no longer matters."""


class AtCapacity(TreadleError):
    """The runner is full and the caller chose not to queue."""


class StoreError(TreadleError):
    """The store cannot be read or written. What was committed is still there."""


class SessionDamaged(StoreError):
    """One session's rows are not as they were written. No other session is concerned."""

    def __init__(self, session: str, fault: str) -> None:
        super().__init__(
            f"session {session} is damaged: {fault}",
            f"`treadle store repair {session}` keeps all that is intact, and runs nothing. "
            "`treadle export` works as it is.",
        )
        self.session = session
        self.fault = fault


class ToolError(TreadleError):
    """A call failed in a way that the model can act on. The text becomes the call's result."""


class UnknownOutcome(TreadleError):
    """An effect may or may not have happened, and only a person can say."""


# "binding" is signed reasoning that the provider does not accept after this request's prefix.
Fault = Literal["transient", "quota", "auth", "overflow", "binding", "refused"]


class ModelError(TreadleError):
    """A provider gave no reply. `fault` says whether asking again, or differently, can help."""

    def __init__(
        self,
        fault: Fault,
        message: str,
        hint: str = "",
        *,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message, hint)
        self.fault = fault
        self.status = status
        self.retry_after = retry_after
