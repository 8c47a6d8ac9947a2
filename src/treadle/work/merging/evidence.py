"""What a session's log and worktree already prove of its work, before any check is run."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from treadle.core import events as ev
from treadle.core.keys import Note
from treadle.goals import protected_files
from treadle.goals.protected_files import Baseline, Difference
from treadle.goals.protection import BASELINE
from treadle.runtime.questions import NO_SANDBOX_ANSWER, NoSandboxAnswer
from treadle.sandbox.allowed_hosts import ANSWERS
from treadle.store import sessions
from treadle.store.database import Tx
from treadle.store.events import in_effect, select_events
from treadle.store.sessions import SessionRow
from treadle.work import (
    CHECKED,
    DISPOSAL,
    FINISHED,
    LANDING,
    REFUSAL,
    UNDER_WAY,
    Disposal,
    Finished,
    Refusal,
)
from treadle.work.fleet import FetchedWork
from treadle.work.history import History, read_history
from treadle.work.merging.candidate import Candidate
from treadle.workspace.git import Git, GitError, open_checkout
from treadle.workspace.worktrees.ignored_sync import touched_entries
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.message import from_answer

T = TypeVar("T")


class Evidence(NamedTuple):
    history: History
    # The protected files as the run with the latest terms found them.
    baseline: Baseline | None
    # The latest run has a verdict, so no later one can have cleared away what that rested on.
    is_recent: bool
    finished: list[Finished]
    landing: Disposal | None
    # Unless a run, an undo or a merge has come since.
    refusal: Refusal | None
    # The message that a run gave after a hook had refused one, until a commit is made.
    reworded: str
    # What the user has allowed the session's commands.
    hosts: dict[str, bool]
    no_sandbox: NoSandboxAnswer | None


def read_evidence(tx: Tx, row: SessionRow) -> Evidence:
    def decoded(note: Note[T], records: list[ev.Record]) -> list[T]:
        events = (record.event for record in records)
        values = (note.decode(event.value) for event in events if isinstance(event, ev.Noted))
        return [value for value in values if value is not None]

    def every(note: Note[T], after: int = 0) -> list[T]:
        return decoded(note, select_events(tx, row.id, (), [note.name], after))

    def answers(note: Note[T]) -> list[T]:
        """Oldest first. On a fleet, a child with its own clone notes them in its own log."""
        records = (each for id in asking for each in select_events(tx, id, (), [note.name]))
        return decoded(note, sorted(records, key=lambda record: record.at))

    asking = [each.id for each in sessions.tree(tx, row.root) if each.fleet or not each.parent]
    history = read_history(tx, row.id)
    protect = history.terms.protect if history.terms else ()
    baselines = [each for each in every(BASELINE) if protect and each.patterns == protect]
    allowed = [each for each in answers(NO_SANDBOX_ANSWER) if each.allows]
    topics = (REFUSAL.name, DISPOSAL.name, FINISHED.name)
    since = select_events(tx, row.id, ("rewound", "forked"), topics, row.run_seq)
    last = since[-1].event if since and isinstance(since[-1].event, ev.Noted) else None
    return Evidence(
        history,
        baseline=next(reversed(baselines), None),
        is_recent=bool(every(CHECKED, after=row.run_seq)) and not history.undone,
        finished=every(FINISHED),
        landing=next(reversed(every(LANDING)), None),
        refusal=REFUSAL.decode(last.value) if last and last.topic == REFUSAL.name else None,
        reworded=_reworded(tx, row.id),
        hosts={at: given for each in answers(ANSWERS) for at, given in each.hosts.items()},
        no_sandbox=next(reversed(allowed), None),
    )


def read_cut_off(tx: Tx, row: SessionRow) -> str:
    """Says what was cut off, if nothing has been done with the work since.

    It is "landing" for a merge that may have begun to change the user's checkout.
    """
    topics = (UNDER_WAY.name, LANDING.name, DISPOSAL.name)
    what = ""
    for record in () if row.held else select_events(tx, row.id, ("rewound",), topics, row.run_seq):
        match record.event:
            case ev.Noted(UNDER_WAY.name, value):
                what = UNDER_WAY.decode(value) or ""
            case ev.Noted(LANDING.name):
                what = "landing"
            case _:
                what = ""
    return what


def _reworded(tx: Tx, session: str) -> str:
    message, is_wanted = "", False
    records = select_events(tx, session, ("run_ended", "rewound"), (REFUSAL.name, FINISHED.name))
    for record in in_effect(records):
        match record.event:
            case ev.Noted(REFUSAL.name, value) if refusal := REFUSAL.decode(value):
                is_wanted = refusal.of_message
            case ev.Noted(FINISHED.name):
                message, is_wanted = "", False
            case ev.RunEnded("completed") as ending if is_wanted:
                message, is_wanted = from_answer(ending.text), False
    return message


def has_passed(evidence: Evidence, worktree: Worktree, found: Candidate) -> bool:
    """Whether that very tree has passed the latest checks, on nothing that a merge would lack."""
    history = evidence.history
    if not (history.terms and history.verdicts and evidence.is_recent):
        return False
    last = history.verdicts[-1]
    commands = tuple(result.command for result in last.results)
    if not last.passed or (last.merged_tree or last.tree) != found.tree:
        return False
    if commands != history.terms.until:
        return False
    return last.fresh or _has_only_what_it_was_given(worktree, found)


def _has_only_what_it_was_given(worktree: Worktree, found: Candidate) -> bool:
    # A fork got its ignored files from its origin's worktree, and not from the user.
    if (
        found.left
        or not (worktree.ready and worktree.copy)
        or (worktree.folder / "forked").exists()
    ):
        return False
    with worktree.git() as git:
        # Git commits no empty folder.
        untracked = git.fields("ls-files", "-z", "--others", "--exclude-standard", "--directory")
    unknown = [path for path in untracked if path not in worktree.copied_files]
    return not (unknown or touched_entries(worktree))


def changed_ignored(worktree: Worktree) -> list[str]:
    """Lists the ignored files and folders that a run made or changed, which no merge brings."""
    with suppress(GitError, OSError):
        return touched_entries(worktree, surely=True) if worktree.ready and worktree.copy else []
    return []


def tampering(
    evidence: Evidence, git: Git, worktree: Worktree, cwd: Path, found: Candidate
) -> list[Difference]:
    """Returns the protected files that the work has changed since they were protected."""
    if not (evidence.baseline and (worktree.ready or isinstance(worktree, FetchedWork))):
        return []
    changed = set(git.tree_changes(git.text("merge-base", found.onto, found.tip), found.tip))
    changed |= found.converted.keys()
    # What the user's own hooks did to a file is no tampering.
    if evidence.finished and (last := git.commit_id(evidence.finished[-1].commit)):
        changed &= {*git.tree_changes(last, found.tip), *found.converted}
    if isinstance(worktree, FetchedWork):
        differing = _differences_in(git, found.tip, worktree.inside, evidence.baseline)
    else:
        differing = protected_files.differences(cwd, evidence.baseline, Path(os.devnull))
    return [
        each for each in differing if os.path.relpath(cwd / each.path, worktree.path) in changed
    ]


def _differences_in(git: Git, commit: str, inside: str, baseline: Baseline) -> list[Difference]:
    """Compares the protected files of a commit that has no checkout."""
    objects = git.text("rev-parse", "--path-format=absolute", "--git-path", "objects")
    hashes = git.text("rev-parse", "--show-object-format")
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch).resolve()
        Git(top).run("init", "--quiet", "--template=", f"--object-format={hashes}")
        (top / ".git/objects/info/alternates").write_bytes(os.fsencode(objects))
        open_checkout(top).run("read-tree", "--reset", "-u", git.tree_id(commit))
        return protected_files.differences(top / inside, baseline, Path(os.devnull))
