"""Records, as a run ends, what its checks said of the tree that it leaves."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from treadle.attempts import ATTEMPT_RESULTS
from treadle.clones import COMMIT, WORKSPACE, has_own_workspace
from treadle.core.events import Ending, Event, Noted
from treadle.core.text import one_line
from treadle.goals.feature import holds_adopted_pass
from treadle.goals.terms import PASSED, terms_of
from treadle.runtime.feature import Feature
from treadle.settings.options import SCHEMA
from treadle.store.sessions import ATTEMPT, TEAM
from treadle.undo.feature import tree_hash
from treadle.work import CHECKED, SIZE, STATE, Checked
from treadle.work.history import History, last_round, read_history
from treadle.work.sizes import size_between
from treadle.work.state import WorkFacts, inspect_work, state_of
from treadle.work.strays import find_strays
from treadle.work.trees import Comparison, branch_of, is_whole, work_tree
from treadle.workspace.git import Git, GitError
from treadle.worktrees.feature import commit_prompt, list_paths

if TYPE_CHECKING:
    from treadle.work.fleet.ending import Committed


class WorkFeature(Feature):
    # What a run on the fleet has left in its clone.
    _committed: "Committed | None" = None
    _subjects: Sequence[str] = ()

    @property
    def _has_clone(self) -> bool:
        workspace = WORKSPACE.get(self.session.state.settings)
        return bool(workspace and workspace.is_in(self.session.runtime))

    async def open(self) -> None:
        if self._has_clone:
            from treadle.work.fleet.ending import first_subjects

            self._subjects = await asyncio.to_thread(first_subjects, self.session)

    def prompt(self) -> str:
        """Asks a run on the fleet for its commit's message, as a worktree does."""
        session, settings = self.session, self.session.state.settings
        if not self._subjects or session.row.kind == TEAM or settings.grant.seal:
            return ""
        return "" if SCHEMA.get(settings) is not None else commit_prompt(self._subjects)

    async def at_ending(self, status: Ending) -> None:
        session, events = self.session, list[Event]()
        # Work that git cannot read has no verdict, and so is unchecked.
        with suppress(GitError, OSError):
            if self._has_clone:
                from treadle.work.fleet.ending import commit_work

                self._committed = await asyncio.to_thread(commit_work, session, status)
                events.append(COMMIT.event(self._committed.commit))
            elif has_own_workspace(session.state.settings):
                return
            if verdict := await self._verdict(status):
                events.append(CHECKED.event(verdict))
            if session.row.kind == ATTEMPT:
                events += await asyncio.to_thread(self._size_of_attempt)
            else:
                events += await self._announcement(status, verdict)
        if events:
            await session.commit(*events)

    async def _verdict(self, status: Ending) -> Checked | None:
        session, terms = self.session, terms_of(self.session.state.settings)
        if not (terms.until or terms.goal or terms.protect):
            return await self._verdict_on_choice()
        round = await session.runtime.db.read(last_round, session.id, session.row.run_seq)
        stands = status == "completed" or holds_adopted_pass(session.state)
        passed = stands and PASSED.get(session.state) is not None
        if not (passed or round.failure):
            return None
        # Protected files alone say nothing of whether the code works.
        is_proof = bool(terms.until or terms.goal) or not passed
        tree = await self._tree_if_unchanged(round.tree) if is_proof else ""
        return Checked(tree, passed, round.results, "" if passed else one_line(round.failure, 300))

    async def _verdict_on_choice(self) -> Checked | None:
        """Returns how an attempt failed, if this run is the user's choice of it."""
        session, results = self.session, ATTEMPT_RESULTS.get(self.session.state)
        if not (results and results.winner and results.run == session.state.settings.budget):
            return None
        chosen = results.numbered(results.winner)
        worktree = branch_of(session.runtime.home, session.row)
        if chosen.state != "failed":
            return None
        if self._committed:
            tree = self._committed.tree
        elif worktree:
            tree = await asyncio.to_thread(work_tree, worktree)
        else:
            return None
        own = (await session.runtime.db.read(read_history, chosen.session)).verdict_on(tree)
        if own and not own.passed:
            return own
        return Checked(tree, False, reason=one_line(chosen.reason.partition("\n")[0], 300))

    async def _tree_if_unchanged(self, checked: str) -> str:
        """Returns the work's tree if the files are those that were checked, or else ""."""
        session = self.session
        worktree = branch_of(session.runtime.home, session.row)
        if session.row.kind == TEAM and (worktree or self._committed):
            # A task's rounds name its branch's own trees.
            return checked
        # With no snapshot at all, as on a full disk, the round had no tree either.
        if checked and checked != await tree_hash(session):
            return ""
        if self._committed:
            return self._committed.tree if self._committed.is_whole else ""
        if not worktree:
            return checked
        whole = await asyncio.to_thread(is_whole, worktree)
        return await asyncio.to_thread(work_tree, worktree) if whole else ""

    def _size_of_attempt(self) -> list[Noted]:
        """Notes only the size of an attempt's work, since nobody lists or merges an attempt."""
        if done := self._committed:
            return [SIZE.event(size_between(done.git, done.start, done.tree))]
        worktree = branch_of(self.session.runtime.home, self.session.row)
        if not (worktree and (copy := worktree.copy)):
            return []
        git = Git(worktree.path)
        trees = git.text("rev-parse", f"{copy.start}^{{tree}}", f"{worktree.ref}^{{tree}}").split()
        return [SIZE.event(size_between(git, *trees))]

    def _facts(self, history: History) -> WorkFacts:
        home, row = self.session.runtime.home, self.session.row
        if not self._committed:
            return inspect_work(home, row, history, branch_of(home, row))
        _, git, old, new, _ = self._committed
        disposal = next((each for each in history.disposals[-1:] if each.tree == new), None)
        strays = tuple(find_strays(git, old, new))
        return WorkFacts(new, None, old == new, disposal, strays, changes=Comparison(git, old, new))

    async def _announcement(self, status: Ending, verdict: Checked | None) -> list[Noted]:
        """Notes the state for listings, and says what the run's other lines have not."""
        session = self.session
        history = await session.runtime.db.read(read_history, session.id)
        history.verdicts += [verdict] if verdict else []
        history.run_status = status
        facts = await asyncio.to_thread(self._facts, history)
        state, text = state_of(history, facts)
        lines = [f"the work is {text}"] if state == "unchecked" and history.has_passed else []
        proof = PASSED.get(session.state)
        # A snapshot's tree lacks the files that a rule closes, so the two can have different ids.
        if state == "verified" and verdict and proof and proof.tree not in (None, facts.tree):
            lines.append(f"on the branch, those files are the tree {facts.tree[:12]}")
        if facts.strays and state not in ("merged", "discarded"):
            lines.append(f"these new files look stray: {list_paths(facts.strays)}")
        is_ready = status == "completed" and state in ("verified", "unchecked")
        if self._committed and is_ready and not session.row.parent:
            lines.append(f"in any clone, `treadle merge {session.id}` brings the work in")
        notes = [STATE.event(state, "\n".join(lines))]
        if found := facts.changes:
            size = await asyncio.to_thread(size_between, found.git, found.old, found.new)
            notes.append(SIZE.event(size))
        return notes
