"""Turns a session's work into a commit that is proven and fit to push.

Where the user has hooks, filters or signing, or asks for a squash, the work becomes one commit, and
the session's branch moves to it. So the branch is merged as git understands it, a later run adds
only what is new, and whoever comes after a crash finds the commit and makes no second one.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.errors import TreadleError, UsageError
from treadle.core.text import one_line, path_text
from treadle.goals.terms import Terms, but_altered
from treadle.runtime.runtime import Runtime
from treadle.sessions.lease import held, refuse_in_mid_undo, refuse_unless_idle
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.store.sessions import Lease, SessionRow
from treadle.work import (
    CHECKED,
    FINISHED,
    PROGRESS,
    REFUSAL,
    UNDER_WAY,
    Checked,
    Delivery,
    Finished,
    trial_id,
)
from treadle.work.fleet import FetchedWork, as_local, require_clone
from treadle.work.leaks import leaking_files
from treadle.work.merging import candidate
from treadle.work.merging.candidate import Candidate
from treadle.work.merging.commit_rules import CommitRules, HookFiles, read_rules
from treadle.work.merging.evidence import (
    Evidence,
    changed_ignored,
    has_passed,
    read_evidence,
)
from treadle.work.merging.final_commit import move_branch, write_commit
from treadle.work.merging.preconditions import check_preconditions
from treadle.work.merging.refusals import (
    CAN_BE_HANDED_BACK,
    BothChanged,
    Unproven,
    as_refusal,
    holding_credentials,
    indented,
    next_steps,
    refused_by,
    require_target,
)
from treadle.work.merging.request import Audience, MergeRequest
from treadle.work.merging.squashing import needs_squash
from treadle.work.merging.trial import TrialFailed, run_trial
from treadle.work.merging.trial_feature import TrialOutcome, TrialPlan
from treadle.work.message import commit_message
from treadle.work.state import describe_work
from treadle.work.trees import find_branch, left_uncommitted
from treadle.workspace.git import open_checkout
from treadle.workspace.worktrees.commits import commit_all
from treadle.workspace.worktrees.merging import Conflict
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.feature import list_paths
from treadle.worktrees.message import from_block, from_paths

PUSH_HOOK = "pre-push"
T = TypeVar("T")
# "checked" just now, or "verified" by an earlier pass of that very tree.
Proof = Literal["checked", "verified", "unchecked", "forced"]


class Proven(NamedTuple):
    commit: str
    tree: str
    proof: Proof
    # The proof as one line.
    text: str
    # The hooks that the commit went through just now.
    hooks: tuple[str, ...] = ()
    signed: bool = False


class Prover:
    """Proves one session's work while it holds that session's lease."""

    def __init__(
        self,
        runtime: Runtime,
        row: SessionRow,
        worktree: Worktree,
        lease: Lease,
        request: MergeRequest,
        to: Audience,
    ) -> None:
        assert worktree.origin
        self.worktree, self.git = worktree, open_checkout(worktree.origin)
        # A child's work goes into its parent's worktree, where a run may have written anything.
        self.is_users = Worktree.around(runtime.home, worktree.origin) is None
        self._runtime, self._row, self._lease = runtime, as_local(row, worktree), lease
        self._request, self._audience = request, to

    async def note(self, *events: ev.Event) -> None:
        await self._runtime.db.write(lambda tx: log.append(tx, self._lease, events))
        self._runtime.nudge(self._row.id)

    async def show(self, text: str, lasts: bool = True) -> None:
        """Tells the audience and, if it `lasts`, puts the line in the session's log."""
        if self._audience.show:
            self._audience.show(text)
        if lasts:
            await self.note(PROGRESS.event(None, text))

    async def tell_if_moved(self) -> None:
        if isinstance(self.worktree, FetchedWork):
            from treadle.work.fleet.fetching import moved_by_others

            if moved := await asyncio.to_thread(moved_by_others, self.worktree):
                await self.show(f"{self.worktree.branch}: {moved}")

    async def evidence(self) -> Evidence:
        return await self._runtime.db.read(read_evidence, self._row)

    async def answered_message(self) -> str:
        """Returns the message that a run's answer gives in place of its commits', if any."""
        evidence = await self.evidence()
        message, ending = evidence.reworded, evidence.history.ending
        # Each commit on a team's branch describes only one step.
        if self._row.kind == sessions.TEAM and ending and ending.status == "completed":
            message = from_block(ending.text) or message
        return message and self._runtime.environment(None).clean_text(message)

    async def candidate(self, onto: str) -> Candidate:
        """Commits what the worktree has left, and merges its branch onto that commit."""
        worktree, finished = self.worktree, [e.commit for e in (await self.evidence()).finished]

        def find() -> Candidate:
            left = commit_all(worktree, from_paths) if worktree.ready else []
            return candidate.find_candidate(worktree, onto, left, finished, converts=self.is_users)

        return await asyncio.to_thread(find)

    async def refuse_unfit(self, found: Candidate) -> None:
        """Raises for all that is wrong with the work before any check is run."""
        evidence, id = await self.evidence(), self._row.id
        if not self._request.force:
            await asyncio.to_thread(
                check_preconditions, self._row, evidence, self.git, self.worktree, found
            )
        if found.conflicts:
            is_fetched = isinstance(self.worktree, FetchedWork)
            name = found.tip[:12] if is_fetched else self.worktree.branch
            raise BothChanged(id, name, map(path_text, found.conflicts))

    async def refuse_leaks(self, found: Candidate) -> None:
        if self._request.force or not self.is_users:
            return
        environment = self._runtime.environment(Path(self._row.settings.project))
        known = environment.secrets, environment.models.secrets()
        if paths := await asyncio.to_thread(
            leaking_files, self.git, found.onto, found.tree, *known
        ):
            raise Unproven(holding_credentials(paths), next_steps(self._row.id))

    async def prove(
        self, found: Candidate, also: Sequence[str] = (), message: str = "", *, into: str = ""
    ) -> Proven:
        """Returns a commit on top of `found.onto`. A new single one has `also` as parents too.

        If it is to be merged `into` the checkout's branch, it raises `TargetMoved` once that moves.
        """
        evidence, request = await self.evidence(), self._request
        rules = await asyncio.to_thread(self._rules, found)
        is_new = await asyncio.to_thread(
            needs_squash, self.git, found, request, rules, evidence.finished, is_users=self.is_users
        )
        rules = rules if is_new else CommitRules()
        if is_new:
            await asyncio.to_thread(self._refuse_to_overwrite, found)
        terms = evidence.history.terms
        terms = terms if terms and terms.until and not request.force else None
        passed = bool(terms) and await asyncio.to_thread(has_passed, evidence, self.worktree, found)
        message = request.message or message
        message = message or await asyncio.to_thread(
            commit_message, self.git, found.onto, found.tip
        )
        outcome = TrialOutcome(found.tree, message.replace("\0", "").strip())
        if rules.hooks or (terms and not passed):
            plan = await asyncio.to_thread(self._plan, found, rules, evidence, outcome.message)
            plan = replace(plan, proven=found.tree * passed, branch=into)
            outcome = await self._try(found, plan, terms)
        if is_new:
            commit = await self._finish(found, outcome, [found.onto, *also], rules)
        else:
            commit = await asyncio.to_thread(self._join, found, outcome.message, evidence.finished)
        proof, text = _describe_proof(evidence, outcome, force=request.force)
        if terms:
            where = self.git, found, Path(self._row.settings.project), terms.until
            text += but_altered(await asyncio.to_thread(candidate.altered_checks, *where))
        return Proven(commit, outcome.tree, proof, text, rules.hooks, rules.signs)

    async def run_push_hook(self, commit: str, arguments: Sequence[str], update: str) -> None:
        """Runs the user's pre-push hook on a checkout of that commit, and raises if it refuses."""
        rules = await asyncio.to_thread(read_rules, self.git) if self.is_users else CommitRules()
        if rules.folder and os.access(self.git.folder / rules.folder / PUSH_HOOK, os.X_OK):
            tree, rules = self.git.tree_id(commit), rules._replace(hooks=(PUSH_HOOK,))
            found = Candidate(commit, tree, commit, tree, (), {}, [])
            plan = await asyncio.to_thread(self._plan, found, rules, await self.evidence(), "")
            plan = replace(plan, push=(update, *arguments), branch=self.worktree.branch)
            await self._try(found, plan, None)

    def _refuse_to_overwrite(self, found: Candidate) -> None:
        if paths := candidate.overwritten(self.git, self.worktree, found):
            cause = "the new commit would overwrite files in the session's worktree that git lacks"
            hint = f"Nothing was changed. Move them out of {self.worktree.path}, and try again."
            raise Conflict(cause, map(path_text, paths), hint)

    def _rules(self, found: Candidate) -> CommitRules:
        if not self.is_users:
            return CommitRules()
        return read_rules(self.git, diverged=not self.git.is_ancestor(found.onto, found.tip))

    def _plan(
        self, found: Candidate, rules: CommitRules, evidence: Evidence, message: str
    ) -> TrialPlan:
        plan = TrialPlan(
            found.onto,
            found.tree,
            message,
            self.is_users,
            hosts=evidence.hosts,
            # Leave to do without a sandbox was given for the worker's machine.
            no_sandbox=None if self._row.fleet else evidence.no_sandbox,
        )
        if not rules.hooks:
            return plan
        files = HookFiles(self.git, rules)
        outside = [rules.folder] * Path(rules.folder).is_absolute()
        return replace(
            plan,
            hooks=rules.hooks,
            hooks_folder=rules.folder,
            hooks_tree=candidate.with_users_hook_files(self.git, found.tree, files),
            readable=(*outside, *sorted(map(str, files.scripts))) if outside else (),
            confines_hooks=self._row.fleet or not self._audience.attended,
        )

    async def _try(self, found: Candidate, plan: TrialPlan, terms: Terms | None) -> TrialOutcome:
        """Runs the hooks and the checks, records the verdict, and raises unless all have passed."""
        id = self._row.id
        await self.show("trying the result in a new worktree")
        try:
            outcome = await run_trial(
                self._runtime, self._row, self.worktree, plan, terms, self.show
            )
        except TrialFailed as error:
            heading, _, output = error.message.partition("\n")
            raise Unproven(indented(heading, output), next_steps(id)) from None
        # The outcome is then void, and the session's branch must not take in the old target.
        if plan.branch and not plan.push:
            await asyncio.to_thread(require_target, self.git, plan.branch, found.onto)
        if hook := outcome.failed_hook:
            raise refused_by(hook, id, plan.message, confined=plan.confines_hooks)
        failures = [
            (f"`{one_line(each.command)}` failed on the merged tree ({each.ending})", each.output)
            for each in outcome.results
            if not each.passed
        ]
        if outcome.changed:
            failures.append(("the checks changed protected files", "\n".join(outcome.changed)))
        if outcome.rewritten:
            heading = "the checks rewrote source files, so they ran on other code than would land"
            failures.append((heading, "\n".join(outcome.rewritten)))
        if outcome.results:
            reason = "; ".join(heading for heading, _ in failures)
            merged = "" if outcome.tree == found.work_tree else outcome.tree
            verdict = Checked(found.work_tree, not failures, outcome.results, reason, merged, True)
            await self.note(CHECKED.event(verdict))
        if failures:
            message = "\n  ".join(indented(*each) for each in failures)
            lacking = await asyncio.to_thread(self._what_the_trial_lacked, found)
            raise Unproven("\n  ".join([message, *lacking]), next_steps(id))
        return outcome

    def _what_the_trial_lacked(self, found: Candidate) -> list[str]:
        lines = []
        if ignored := changed_ignored(self.worktree):
            lines.append(
                f"The run changed ignored files, which no merge brings: {list_paths(ignored)}."
                " If the work needs a new dependency, install it in the checkout, or set `setup` in"
                " the config's [workspace] to the command that does, and merge again."
            )
        # A submodule's commits have been fetched since, and are no longer only in the worktree.
        if left := set(found.left).intersection(left_uncommitted(self.worktree)):
            lines.append(f"These have work that is not committed: {list_paths(left)}.")
        return lines

    def _join(self, found: Candidate, message: str, finished: Sequence[Finished]) -> str:
        """Returns the branch's own tip, or a merge commit if it takes one or has a message."""
        git, asked = self.git, self._request.message
        has_message = asked is None or Finished(found.tip, asked) in finished
        if has_message and git.is_ancestor(found.onto, found.tip):
            return found.tip
        return write_commit(git, found.tree, [found.onto, found.tip], message)

    async def _finish(
        self, found: Candidate, outcome: TrialOutcome, parents: list[str], rules: CommitRules
    ) -> str:
        """Makes the one commit, and moves the session's branch to it."""
        git = replace(self.git, prompts=self._audience.prompts and rules.signs)
        commit = await asyncio.to_thread(
            write_commit, git, outcome.tree, parents, outcome.message, signs=rules.signs
        )
        notes = [FINISHED.event(Finished(commit, self._request.message))]
        if outcome.results and outcome.tree != found.work_tree:
            notes.append(CHECKED.event(Checked(outcome.tree, True, outcome.results, fresh=True)))
        await self.note(*notes)
        if isinstance(self.worktree, FetchedWork):
            # The note is all that moves it.
            self.worktree = replace(self.worktree, tip=commit)
        else:
            await asyncio.to_thread(move_branch, self.git, self.worktree, found, commit)
        return commit


def _describe_proof(evidence: Evidence, outcome: TrialOutcome, *, force: bool) -> tuple[Proof, str]:
    history = evidence.history
    if force:
        return "forced", "forced: no check was run"
    if not (terms := history.terms) or not (terms.until or terms.goal):
        return "unchecked", "unchecked: the session has no check"
    verdict = history.verdict_on(outcome.tree)
    judged = bool(verdict and verdict.passed and not verdict.fresh)
    goal = "" if judged or not terms.goal else ". No judge has seen this tree for the goal"
    if outcome.results:
        return "checked", f"the checks passed on tree {outcome.tree[:12]}{goal}"
    if terms.until or judged:
        return "verified", f"tree {outcome.tree[:12]} had passed already{goal}"
    return "unchecked", f"unchecked: the session has a goal, and no command to run{goal}"


@asynccontextmanager
async def proving(
    runtime: Runtime, session: str, request: MergeRequest, to: Audience, what: Delivery = "merge"
) -> AsyncIterator[Prover]:
    """Holds the session, records a refusal for `hand_back`, and leaves no trial behind."""
    if request.message is not None and not request.message.replace("\0", "").strip():
        raise UsageError("the commit's message is empty", "Leave it out, to get the session's.")

    def check(tx: Tx) -> None:
        refuse_unless_idle(sessions.find(tx, session))
        refuse_in_mid_undo(tx, session)

    async with AsyncExitStack() as exits:
        exits.enter_context(runtime.cancelled_on_close())
        lease = await exits.enter_async_context(held(runtime, session, check))
        if request.expect is not None:
            (await describe_work(runtime, session)).require(request.expect)
        row = await runtime.db.read(sessions.find, session)
        worktree = await find_branch(runtime, row)
        assert worktree
        require_clone(row, worktree)
        prover = await asyncio.to_thread(Prover, runtime, row, worktree, lease, request, to)
        if to.show:
            await exits.enter_async_context(_noted_as_under_way(prover, what))
        try:
            yield prover
        except CAN_BE_HANDED_BACK as error:
            text = f"refused: {one_line(error.message, 200)}"
            await prover.note(REFUSAL.event(as_refusal(error), text))
            raise
        finally:
            await to_the_end(runtime.lifecycle.delete(trial_id(session)))


@asynccontextmanager
async def _noted_as_under_way(prover: Prover, what: Delivery) -> AsyncIterator[None]:
    """Keeps a note for as long as the block lasts. A kill or a cancellation leaves it there."""
    await prover.note(UNDER_WAY.event(what))
    try:
        yield
    except TreadleError:
        await to_the_end(prover.note(UNDER_WAY.event(None)))
        raise
    await to_the_end(prover.note(UNDER_WAY.event(None)))


async def to_the_end(work: Awaitable[T]) -> T:
    """Awaits the last steps of a merge or a refusal, for which an interruption comes too late."""
    task = asyncio.ensure_future(work)
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    return task.result()
