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
    # The session's branch moves to the commit, so this is the work's tree too.
    tree: str
    # The number of the session's latest run.
    run: int
    forced: bool = False
    # How the latest run had ended.
    run_status: str = ""


class Publication(Value, frozen=True):
    """A branch on the remote, and its pull request. It is recorded before either is made."""

    destination: Destination
    branch: str
    # Oldest first.
    pushes: tuple[Push, ...] = ()
    # It may or may not have reached the remote.
    pending: Push | None = None
    # What an earlier pull request of the session has brought into the base.
    merged: Push | None = None
    # The work's tree once it has taken in what others have pushed, which is no news to push.
    taken_in: str = ""
    # The commit whose receipt the description has.
    described: str = ""
    number: int = 0
    url: str = ""

    @property
    def last(self) -> Push | None:
        return self.pushes[-1] if self.pushes else self.merged

    def has(self, work: str) -> bool:
        """Whether the remote's branch has all of this tree of the work."""
        return bool(work and self.pushes) and work in (self.pushes[-1].tree, self.taken_in)

    @property
    def head(self) -> str:
        """The branch as the pull request's repository names it, with its owner if in a fork."""
        where = self.destination
        is_fork = where.head_repository.lower() != where.repository.lower()
        return f"{where.head_repository.split('/')[1]}:{self.branch}" if is_fork else self.branch


PUBLICATION = Note[Publication]("pull_request.publication")
# The comments and the failed checks that have been delivered or passed over, a batch to a note.
SEEN = Note[list[str]]("pull_request.seen")
