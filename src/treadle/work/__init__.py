"""A session's work: its state, what a merge would bring, and merging or discarding it."""

from typing import Literal

from treadle.core.content import Value
from treadle.core.keys import Note, Survives
from treadle.core.text import counted

WorkState = Literal["empty", "unchecked", "failed", "verified", "merged", "discarded"]
Delivery = Literal["merge", "pull request"]
# The subject of the commit with which a conflict is handed back. It never reaches the user.
CONFLICTED = "Merge with conflicts, to be resolved"


class CheckResult(Value, frozen=True):
    command: str
    passed: bool
    # Such as "exit status 1".
    ending: str
    # The end of what it printed.
    output: str


class Checked(Value, frozen=True):
    """What the checks said of one tree of the work, at a run's end or in a merge."""

    # Empty if they were of files that the work no longer has, or never had.
    tree: str
    passed: bool
    results: tuple[CheckResult, ...] = ()
    # Why it failed, in one line.
    reason: str = ""
    # What they ran on, if it was the result of merging `tree` and not `tree` itself.
    merged_tree: str = ""
    # They ran in a new worktree, with the user's own ignored files.
    fresh: bool = False


class Disposal(Value, frozen=True):
    """What the user did with one tree of the work. It stands until the work changes again."""

    state: Literal["merged", "discarded"]
    tree: str
    # The branch that it was merged into, and the commits there before and after.
    into: str = ""
    before: str = ""
    after: str = ""


class ChangeSize(Value, frozen=True):
    files: int = 0
    # Lines.
    added: int = 0
    removed: int = 0

    def __str__(self) -> str:
        lines = f"+{self.added:,} -{self.removed:,}"
        return f"{counted(self.files, 'file')} {lines}" if self.files else "no change"


class PullRequest(Value, frozen=True):
    url: str
    number: int
    # The tree of the work that was last pushed.
    tree: str


class Finished(Value, frozen=True):
    """A commit that was made through the user's hooks, filters and signing, as the branch's tip."""

    commit: str
    # The message that the user asked for, if any.
    asked: str | None = None


class Refusal(Value, frozen=True):
    """Why the latest merge or pull request was refused, in the words that the model is told."""

    text: str
    # Protected files differ, so a run that mends it must not take them as they are now.
    protected: bool = False
    # A hook objects to the commit's message, so the next run's answer gives the new one.
    of_message: bool = False


def trial_id(session: str) -> str:
    """Returns the id of the unlisted session in which that one's merge is tried."""
    from treadle.util.files import digest

    return f"merge-trial-{digest(session, 12)}"


# A verdict names its tree, so it is as true in a fork and after an undo.
CHECKED = Note[Checked]("work.checked", Survives.FORK | Survives.UNDO)
DISPOSAL = Note[Disposal]("work.disposal")
PULL_REQUEST = Note[PullRequest]("work.pull_request")
# The state as a run left it, which is for listings alone.
STATE = Note[WorkState]("work.state")
# What a merge would have brought as a run ended, which is for the report.
SIZE = Note[ChangeSize]("work.size")
FINISHED = Note[Finished]("work.finished", Survives.FORK | Survives.UNDO)
# A merge that is about to change the checkout. The next finds out from git whether it did.
LANDING = Note[Disposal]("work.landing")
# What somebody is watching being done with the work. It stays only if that is cut off.
UNDER_WAY = Note[Delivery]("work.under_way")
PROGRESS = Note[None]("work.progress")
REFUSAL = Note[Refusal]("work.refusal")
