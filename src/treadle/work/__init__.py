"""A session's work: its state, what a merge would bring, and merging or discarding it."""

from typing import Literal

from treadle.core.content import Value
from treadle.core.keys import Note, Survives

WorkState = Literal["empty", "unchecked", "failed", "verified", "merged", "discarded"]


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


class Disposal(Value, frozen=True):
    """What the user did with one tree of the work. It stands until the work changes again."""

    state: Literal["merged", "discarded"]
    tree: str
    # The branch that it was merged into, and the commits there before and after.
    into: str = ""
    before: str = ""
    after: str = ""


class PullRequest(Value, frozen=True):
    url: str
    number: int
    # The tree of the work that was last pushed.
    tree: str


# A verdict names its tree, so it is as true in a fork and after an undo.
CHECKED = Note[Checked]("work.checked", Survives.FORK | Survives.UNDO)
DISPOSAL = Note[Disposal]("work.disposal")
PULL_REQUEST = Note[PullRequest]("work.pull_request")
# The state as a run left it, which is for listings alone.
STATE = Note[WorkState]("work.state")
