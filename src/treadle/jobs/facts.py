"""What the disk says about a job, and what follows from it."""

import signal
from typing import Literal

from treadle.core.content import Value

_SIGNAL_NAMES = {number.value: number.name for number in signal.Signals}


class Exit(Value, frozen=True):
    # "unstarted" means that nothing ran: it could not start, or a stop took the claim.
    how: Literal["exited", "timed-out", "stopped", "unstarted"]
    # The exit status, or the negated signal that ended the command.
    code: int | None = None
    # Whether processes of the command still ran when this was written.
    leftovers: bool = False
    detail: str = ""

    @property
    def ok(self) -> bool:
        return self.how == "exited" and self.code == 0

    def __str__(self) -> str:
        if self.how == "unstarted":
            return f"never started: {self.detail}"
        if self.how != "exited" or self.code is None:
            said = self.how.replace("-", " ")
        elif self.code < 0:
            said = f"killed by {_SIGNAL_NAMES.get(-self.code, f'signal {-self.code}')}"
        else:
            said = f"exit status {self.code}"
        return f"{said} {self.detail}".rstrip()


class Facts(Value, frozen=True):
    claimed: bool = False
    # The keeper's lock is held.
    alive: bool = False
    # The command's lock is held, so an effect may still land even with the keeper gone.
    held: bool = False
    exit: Exit | None = None
    # Its ticket is unused, which alone proves that it never ran.
    reserved: bool = False

    @property
    def gone(self) -> bool:
        """Nothing of the job runs."""
        return not (self.alive or self.held)


def settle(job: Facts) -> Literal["collect", "watch", "ask", "start"]:
    """What a call, new or resumed, does about its command."""
    if job.exit is not None:
        return "collect"
    if not job.gone:
        return "watch"
    if job.reserved:
        return "start"
    return "ask"
