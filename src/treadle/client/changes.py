"""What a diff and an undo give. Paths count from the top of the checkout."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from msgspec.structs import asdict

from treadle.core.content import Value
from treadle.core.text import path_text

if TYPE_CHECKING:
    from treadle.undo.plan import Changes


class ChangedFile(Value, frozen=True):
    path: str
    change: str

    def __str__(self) -> str:
        return f"{self.change} {self.path}"


class ChangedRef(Value, frozen=True):
    name: str
    change: str

    def __str__(self) -> str:
        return f"{self.change} {self.name}"


class Caveat(Value, frozen=True):
    path: str
    reason: str

    def __str__(self) -> str:
        return f"{self.path} ({self.reason})"


class ChangeList(Value, frozen=True):
    runs: list[int]
    files: list[ChangedFile]
    git: list[ChangedRef]
    # What may be somebody else's, and what the snapshots do not cover.
    doubtful: list[Caveat]
    not_covered: list[Caveat]
    # The calls that may have done more than change the workspace's files.
    commands: list[str]

    def sections(self) -> dict[str, Sequence[object]]:
        """Gives the account that a person reads, as lists under their headings."""
        return {
            "files:": self.files,
            "git:": self.git,
            "perhaps not the run's:": self.doubtful,
            "not covered:": self.not_covered,
        }


class Undone(ChangeList, frozen=True):
    """What an undo, or a redo, has changed."""

    status: Literal["undone", "redone"]
    # What somebody had edited since, which was left alone.
    kept: list[str]
    # One for each of `runs`.
    titles: list[str]
    # That of the first run, if all of it was taken back.
    prompt: str
    # Whether files were removed or overwritten, which `treadle undo --recover` writes out.
    recoverable: bool
    # The branch that has this work by a merge, which no undo takes back.
    merged_into: str | None = None

    def sections(self) -> dict[str, Sequence[object]]:
        irreversible = self.commands if self.status == "undone" else ()
        stays = f"{self.merged_into} keeps the work: `git revert` takes it out there"
        return {
            "only the session's worktree changed, and the merge stands:": (
                [stays] if self.merged_into else ()
            ),
            "files:": self.files,
            "git:": self.git,
            "kept as you edited them:": self.kept,
            "not covered:": self.not_covered,
            "any other effect of these calls is not reversed:": irreversible,
        }

    def recovery_hint(self, session: str) -> str:
        """Says how to get back what was removed or overwritten. It is empty if nothing was."""
        command = f"`treadle undo {session} --recover FOLDER`"
        return f"{command} writes out what was removed or overwritten." if self.recoverable else ""


def caveats(reasons: Mapping[str, str]) -> list[Caveat]:
    return [Caveat(path_text(path), reason) for path, reason in sorted(reasons.items())]


def describe_changes(found: "Changes") -> ChangeList:
    return ChangeList(
        runs=[run.number for run in found.runs],
        files=[ChangedFile(path_text(path), each.kind) for path, each in found.files.items()],
        git=[ChangedRef(path_text(name), each.kind) for name, each in found.git.items()],
        doubtful=caveats(found.doubtful),
        not_covered=caveats(found.not_covered),
        commands=found.commands,
    )


def describe_undo(done: "Changes", *, redo: bool) -> Undone:
    return Undone(
        **asdict(describe_changes(done)),
        status="redone" if redo else "undone",
        kept=sorted(map(path_text, done.edited)),
        titles=[run.title for run in done.runs],
        prompt="" if redo or done.runs[0].partial else done.runs[0].prompt,
        recoverable=any(change.before for change in done.files.values()),
    )
