"""`--until`, `--goal` and `--protect`: each time the model would stop, a round verifies its work.

A round's beginning and its outcome are events. Its checks and its judge are named after it, so a
runner that comes to an open round goes through it again and repeats none of them.
"""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict, replace

from treadle.core import events as ev
from treadle.core.content import Value
from treadle.core.keys import Note
from treadle.core.live import Notice
from treadle.core.next_action import open_jobs
from treadle.core.state import State
from treadle.core.text import one_line
from treadle.goals import alterations, checks, protected_files, protection, stalls
from treadle.goals.checks import PREFLIGHT_CHECKS, ROUND_CHECKS
from treadle.goals.judge import brief_for_judge, judge
from treadle.goals.stalls import STALL_ROUNDS, Failures, Moment
from treadle.goals.terms import PASSED, Proof, Terms, but_altered, terms_of
from treadle.runtime import jobs
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.undo.feature import tree_hash
from treadle.workspace.git import GitError
from treadle.workspace.worktrees.dependencies import (
    PUT_BACK,
    DependencyChanges,
    changed_dependencies,
)
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.feature import list_paths

MAX_ATTEMPTS = 3
KEEPS_CHANGING = (
    "something keeps changing the files while the work is verified, so no pass is of the tree as "
    "it is.\n  Stop it, or name what it writes in .gitignore. Then resume."
)


class Round(Value, frozen=True):
    # Where the log stood when it began, which names it in the session.
    number: int
    # The count of the model's replies: after another, the round is out of date.
    replies: int
    tree: str
    # A command of the model's ran beside it, and may have changed the files under a check.
    disturbed: bool
    # The tree once its checks had ended.
    checked: str = ""
    began: float = 0.0
    # It was held in an attempt, whose files the run has taken over.
    adopted: bool = False


class GoalProgress(Value, frozen=True):
    # As for a baseline, the run's budget.
    run: str
    round: Round | None = None
    failures: Failures = Failures()
    # Why the latest of them failed, in a line.
    headline: str = ""


PROGRESS = Note[GoalProgress]("goal")


class RoundFailure(NamedTuple):
    headline: str
    text: str
    # The judge could not work, which the model cannot mend.
    fatal: bool = False


class Goal(Feature):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._terms = terms_of(session.state.settings)
        self._owes_baseline = bool(self._terms.protect or self._terms.until)

    async def take_turn(self) -> bool:
        """Takes the baseline, this late so that it holds what a worktree's set-up has made."""
        if self._owes_baseline and self._terms.protect:
            await protection.baseline(self.session)
        elif self._owes_baseline:
            await alterations.record(self.session, self._terms.until)
        self._owes_baseline = False
        return False

    def prompt(self) -> str:
        template = Path(__file__).with_suffix(".md").read_text().strip()
        return template.format(conditions=self._terms.conditions())

    def summary(self) -> str:
        tried = self._progress.failures.tried
        rounds = ["The rounds that failed:", *tried] if tried else []
        return "\n".join(["The run completes only when:", self._terms.conditions(), *rounds])

    async def before_ending(self) -> Sequence[ev.Event]:
        if await self._has_adopted_pass():
            return ()
        round = await self._open_round()
        for attempt in range(MAX_ATTEMPTS):
            reason = "files changed during the verification, so it is repeated" if attempt else ""
            if events := await self._verify(round or await self._begin_round(reason)):
                return events
            round = None
        return [ev.Closing("failed", KEEPS_CHANGING, resumable=True, spare_jobs=True)]

    async def at_ending(self, status: ev.Ending) -> None:
        closing = self.session.state.run.closing
        # A completed round stays: a crash may yet come before the ending is committed.
        if closing and (round := self._progress.round) and not round.adopted:
            await self.session.commit(self._note(None))
        # The whole tree shares them.
        if self.session.row.parent:
            return
        # The user may need the copies to restore what the model would not.
        if closing is None or not (closing.resumable or await self._tampering()):
            await protection.discard_copies(self.session)

    @property
    def _progress(self) -> GoalProgress:
        state = self.session.state
        noted, run = PROGRESS.get(state), state.settings.budget
        return noted if noted and noted.run == run else GoalProgress(run)

    def _note(self, round: Round | None, text: str = "") -> ev.Noted:
        return PROGRESS.event(replace(self._progress, round=round), text)

    async def _begin_round(self, reason: str = "") -> Round:
        session, state = self.session, self.session.state
        await checks.forget(session, ROUND_CHECKS)
        disturbed = any(job.started.kind == "command" for job in open_jobs(state).values())
        began = time.time()
        round = Round(state.seq + 1, state.reply_count, await self._tree(), disturbed, began=began)
        void = [PASSED.event(None)] if PASSED.get(state) else []
        await session.commit(self._note(round, reason), *void)
        return round

    async def _has_adopted_pass(self) -> bool:
        """Whether the files are just those on which an attempt has passed."""
        round = self._progress.round
        if not (round and round.adopted and round.replies == self.session.state.reply_count):
            return False
        proof = PASSED.get(self.session.state)
        is_of_these_terms = proof and proof.conditions() == self._terms.conditions()
        return bool(is_of_these_terms and round.checked) and round.checked == await self._tree()

    async def _open_round(self) -> Round | None:
        """Returns the round that a crash or a limit cut off, unless files have changed since."""
        session, round = self.session, self._progress.round
        if round is None or round.adopted or round.replies != session.state.reply_count:
            return None
        since = checks.idle_since(session, ROUND_CHECKS)
        if since is None and checks.recorded(session, ROUND_CHECKS) and not round.checked:
            return round
        tree = await self._tree()
        if tree and tree == (round.checked or round.tree):
            return round
        if since is None or (tree and round.checked):
            return None
        edited = await asyncio.to_thread(_written_since, session.cwd, since, session.runtime.home)
        return None if edited else round

    async def _verify(self, round: Round) -> list[ev.Event]:
        """Returns the round's outcome, or nothing if anything but its checks changed the files."""
        session = self.session
        # Checks begin only with the protected files as they were, and may have written since.
        failure = None if checks.recorded(session, ROUND_CHECKS) else await self._tampering()
        failure = failure or await self._check(round)
        packages = DependencyChanges([], []) if failure else await self._dependencies(round)
        failure = failure or _hand_edited(packages.edited)
        if not failure and (self._terms.goal or session.state.open_jobs):
            if not round.checked:
                round = replace(round, checked=await self._tree())
                await session.commit(self._note(round))
            failure = await self._judge(round)
        if not failure:
            await jobs.stop_all(session, services_only=True)
            failure = await self._tampering()
        tree = await self._tree()
        if failure:
            return await self._failed(round, tree, failure)
        proven = round.tree if round.disturbed else round.checked or tree
        return await self._passed(round, tree, packages.installed) if tree == proven else []

    async def _tree(self) -> str:
        """Returns the tree's hash, or "" with no snapshot: the work is still checked."""
        try:
            return await tree_hash(self.session)
        except (GitError, OSError) as error:
            self.session.show(Notice(f"the tree has no hash: {error}"))
            return ""

    async def _tampering(self) -> RoundFailure | None:
        return _differing(await protection.current_changes(self.session))

    async def _check(self, round: Round) -> RoundFailure | None:
        prefix = f"{ROUND_CHECKS}{round.number}."
        results, found = await run_until(self.session, self._terms, prefix)
        failed = [check for check in results if not check.passed]
        text = checks.report(failed)
        return RoundFailure("; ".join(map(str, failed)), text) if failed else _differing(found)

    async def _dependencies(self, round: Round) -> DependencyChanges:
        """What the round's own checks write there, they write in a merge too."""
        session = self.session
        worktree = Worktree.around(session.runtime.home, session.cwd)
        # An evaluation's run is never merged.
        if worktree and self._terms.until and not session.state.settings.grant.seal:
            with suppress(GitError, OSError):
                return await asyncio.to_thread(changed_dependencies, worktree, round.began)
        return DependencyChanges([], [])

    async def _judge(self, round: Round) -> RoundFailure | None:
        session, goal = self.session, self._terms.goal
        if not goal:
            return None
        task = await brief_for_judge(session, goal, checks.recorded(session, ROUND_CHECKS).values())
        # The model cannot give a child of its own a name with a dot.
        verdict = await judge(session, session.cwd, task, f"judge.{round.number}")
        if verdict.passed:
            return None
        headline = "the judge gave no verdict"
        if verdict.outcome == "rejected":
            headline = "the judge did not pass it"
        text = f"{headline.capitalize()}:\n{verdict.findings}"
        return RoundFailure(headline, text, fatal=verdict.outcome == "broken")

    async def _passed(self, round: Round, tree: str, installed: list[str]) -> list[ev.Event]:
        proof = Proof(**asdict(self._terms), tree=tree, tree_before_checks=round.tree)
        proof = replace(proof, altered=await alterations.by_the_run(self.session))
        text = _said_of(proof)
        if installed:
            text += f", with packages that no merge installs: {list_paths(installed)}"
        # After a crash that came between the pass and the ending, it has been recorded already.
        once = [] if PASSED.get(self.session.state) else [PASSED.event(proof, text)]
        return [self._note(replace(round, checked=tree)), *once]

    async def _failed(self, round: Round, tree: str, failure: RoundFailure) -> list[ev.Event]:
        state = self.session.state
        void = [PASSED.event(None)] if PASSED.get(state) else []
        if failure.fatal:
            return [*void, ev.Closing("failed", failure.text, resumable=True, spare_jobs=True)]
        attempt = f"{failure.headline}. The model had said: {state.run.answer}"
        left = Moment(tree, time.time())
        moved = await self._made_progress(Moment(round.tree, round.began), left)
        failures = self._progress.failures.after(attempt, left, state.reply_count, moved=moved)
        progress = GoalProgress(state.settings.budget, None, failures, failure.headline)
        note = PROGRESS.event(progress, f"round {failures.count} failed: {failure.headline}")
        if not failures.stalled:
            told = ev.Message(f"The work is not done. {failure.text}", source="runtime")
            return [*void, note, told]
        reason = f"the goal stalled: {STALL_ROUNDS} rounds failed with no change in the files."
        text = "\n".join([reason, "What was tried:", *failures.tried, "", failure.text])
        return [*void, note, ev.Closing("failed", text)]

    async def _made_progress(self, began: Moment, left: Moment) -> bool:
        """Whether the model has changed the files since the last round that failed."""
        session, state, last = self.session, self.session.state, self._progress.failures
        if not last.count:
            return True
        moments = Moment(last.tree, last.at), began, left
        writes = await asyncio.to_thread(stalls.writes, session.runtime.home, session.cwd, *moments)
        calls = stalls.latest_calls(state.history, state.reply_count - last.replies)
        return stalls.is_progress(*writes, calls)


class StopChecks(Feature):
    """Ends the checks of a run that ends early, before its files are committed or snapshotted."""

    async def at_ending(self, status: ev.Ending) -> None:
        await checks.forget(self.session, PREFLIGHT_CHECKS)
        # A completed round keeps its checks: a crash may yet come before the ending is committed.
        if self.session.state.run.closing:
            await checks.forget(self.session, ROUND_CHECKS)


def adopted_pass(own: State, attempt: State) -> list[ev.Event]:
    """Returns the events that make an attempt's last round a run's own, if it has passed."""
    stem = checks.CHECK.about(ROUND_CHECKS).name
    events: list[ev.Event] = [ev.Noted(topic) for topic in own.notes if topic.startswith(stem)]
    proof, run = PASSED.get(attempt), own.settings.budget
    if not (proof and attempt.run.ended and attempt.run.ended.status == "completed"):
        return [*events, PASSED.event(None)]
    # The user may have changed the terms while it worked.
    if terms_of(attempt.settings) != terms_of(own.settings):
        return [*events, PASSED.event(None)]
    tree = proof.tree or ""
    round = Round(own.seq + 1, own.reply_count, tree, False, checked=tree, adopted=True)
    events += [ev.Noted(at, check) for at, check in attempt.notes.items() if at.startswith(stem)]
    said = _said_of(replace(proof, tree_before_checks=tree)) if tree else ""
    return [*events, PROGRESS.event(GoalProgress(run, round)), PASSED.event(proof, said)]


def _said_of(proof: Proof) -> str:
    text = "passed" if proof.altered else "verified"
    text += f", on tree {proof.tree[:12]}" if proof.tree else ""
    if proof.tree != proof.tree_before_checks:
        text += ", which includes what the checks wrote"
    return text + but_altered(proof.altered)


def holds_adopted_pass(state: State) -> bool:
    """Whether the run's latest round is one that an attempt passed."""
    progress = PROGRESS.get(state)
    is_current = progress and progress.run == state.settings.budget
    return bool(progress and is_current and progress.round and progress.round.adopted)


async def run_until(
    session: Session, terms: Terms, prefix: str
) -> tuple[list[checks.Check], list[protected_files.Difference]]:
    """Runs the `--until` commands, under names that begin with `prefix`.

    Returns their results, and the protected files that differ once they have ended.
    """
    guarded = terms.protect and terms.until
    if guarded and not checks.recorded(session, prefix):
        await protection.before_checks(session)
    results = [
        await checks.run_check(session, session.cwd, command, f"{prefix}{index}", terms.seconds)
        for index, command in enumerate(terms.until)
    ]
    if not guarded:
        return results, []
    return results, await protection.after_checks(session, checks.idle_since(session, prefix))


def _differing(found: Sequence[protected_files.Difference]) -> RoundFailure | None:
    names, text = one_line(", ".join(each.path for each in found)), protected_files.explain(found)
    return RoundFailure(f"protected files differ: {names}", text) if found else None


def _hand_edited(files: list[str]) -> RoundFailure | None:
    names = list_paths(files)
    failure = RoundFailure(f"installed packages were edited: {names}", PUT_BACK.format(names))
    return failure if files else None


def _written_since(directory: Path, since: int, home: Path) -> bool:
    """Whether any file has changed after that time. A removal changes its folder."""
    for folder, folders, files in os.walk(directory):
        folders[:] = [name for name in folders if name != ".git" and Path(folder, name) != home]
        for name in (".", *files):
            with suppress(OSError):
                if os.lstat(os.path.join(folder, name)).st_ctime_ns > since:
                    return True
    return False
