"""A review: a read-only session that examines a change in a copy of its own, and gives findings."""

from typing import Literal

from treadle.core.content import Value
from treadle.core.keys import Note, Option, Survives

# The gravest first.
Severity = Literal["high", "medium", "low"]


class Subject(Value, frozen=True):
    """The change under review. Git's ids fix it, whatever the user does to their files later."""

    # Such as "the uncommitted changes".
    title: str
    # The trees before and after, without the files that may not be read.
    old: str
    new: str
    # It has the tree `new`.
    commit: str
    # The changed files that are in neither tree, or only as they were, each with the reason.
    left_out: dict[str, str] = {}


class ReviewFinding(Value, frozen=True):
    """A fault in the change. Unlike a loop's finding, it is no item of the inbox."""

    # From the top of the repository.
    file: str
    # In the new version of the file or, if the change deletes it, in the old.
    line: int
    severity: Severity
    text: str


class Submitted(Value, frozen=True):
    summary: str
    findings: tuple[ReviewFinding, ...]


SUBJECT = Option[Subject]("review.subject", Survives.NEXT_RUN)
# The text of the user's instruction files, by path.
GUIDANCE = Option[dict[str, str]]("review.guidance", Survives.NEXT_RUN)
# The session in which `/review` was typed. Its model is told the findings.
ASKED_IN = Option[str]("review.asked_in")
SUBMITTED = Note[Submitted]("review.submitted")
