"""What the user asks of a merge, and who is there while it is made."""

from collections.abc import Callable
from typing import NamedTuple


class MergeRequest(NamedTuple):
    squash: bool = False
    message: str | None = None
    # No check runs, and no failed or stopped run is refused. The user's hooks still run.
    force: bool = False
    # The `version` of the work that the user was shown.
    expect: str | None = None


class Audience(NamedTuple):
    """Who is there during a merge. By default nobody is, as for a loop or the library."""

    # A person is at a terminal, so the hooks run unconfined, as for their own commits.
    attended: bool = False
    # The signing program may ask there for a passphrase.
    prompts: bool = False
    # Gets each line of progress. The session's log has them too.
    show: Callable[[str], None] | None = None


PLAIN, NOBODY = MergeRequest(), Audience()
