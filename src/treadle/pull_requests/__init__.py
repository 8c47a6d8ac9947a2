"""Pushes a session's work, opens its pull request once, and reads what the forge says of it."""

from treadle.core.content import Value
from treadle.core.keys import Note


class Destination(Value, frozen=True):
    """Where a pull request goes. Each repository is HOST/OWNER/NAME, and they differ for a fork."""

    repository: str
    remote: str
    base: str
    head_repository: str
    head_remote: str


class Push(Value, frozen=True):
    commit: str
    # The tree of the work that it was made from, and that tree without the user's own commits.
    work: str
    public: str
    # The refusal that `--force` overrode.
    forced: str = ""


class Publication(Value, frozen=True):
    """A branch on the remote, and its pull request. It is recorded before either is made."""

    destination: Destination
    branch: str
    # Oldest first.
    pushes: tuple[Push, ...] = ()
    # It may or may not have reached the remote.
    pending: Push | None = None
    # The `public` tree that an earlier pull request of the session has brought into the base.
    merged: str = ""
    number: int = 0
    url: str = ""


PUBLICATION = Note[Publication]("pull_request.publication")
# The comments and the failed checks that have been delivered or passed over, a batch to a note.
SEEN = Note[list[str]]("pull_request.seen")
