"""The fixed commands around a recipe's run. They hold the credentials, and run nothing of its."""

import time
from pathlib import Path

from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.text import one_line
from treadle.loops.commands import MAX_OUTPUT_BYTES
from treadle.loops.recipes.forge import Origin
from treadle.loops.recipes.ledger import Entry, Ledger
from treadle.loops.recipes.plan import Plan
from treadle.loops.recipes.sources import SOURCES
from treadle.loops.recipes.work import Scene, Work
from treadle.workspace.git import edited_tree, tree_changes
from treadle.workspace.worktrees import ignored
from treadle.workspace.worktrees.commits import commit_all
from treadle.workspace.worktrees.working_copy import WorkingCopy
from treadle.worktrees.feature import worktree_for

# Work whose runs end badly this often is left, until it changes.
MAX_ATTEMPTS = 3
MAX_BRIEF_BYTES = MAX_OUTPUT_BYTES - 1000
MAX_TITLE_CHARS = 200
MAX_BODY_CHARS = 60_000
# The forge runs these with the repository's secrets as soon as they are pushed.
AUTOMATION = (".github/workflows/", ".github/actions/")


class Told(Value, frozen=True):
    """The part of a loop's JSON that these commands read."""

    firing: str
    session: str = ""
    answer: str = ""


class NoWork(Exception):
    """Says why no model is needed."""


class Steps:
    def __init__(self, plan: Plan, top: Path) -> None:
        self._plan, self._origin, self._ledger = plan, Origin(top), Ledger(plan, top)

    def fetch(self, told: Told) -> str:
        """Chooses one piece of work, and returns what the run is told of it."""
        plan, origin, ledger = self._plan, self._origin, self._ledger
        if ready := [entry for entry in ledger.entries if entry.state == "ready"]:
            raise NoWork(f"Published what an earlier run made: {self._publish(ready[0])}")
        branch = plan.settings.get("branch") or origin.default_branch()
        now, tip = time.time(), origin.fetch(branch, plan.start)
        scene = Scene(plan, origin.git, origin.forge, branch, tip, ledger.last_done())
        work, attempts = self._choose(scene)
        title, whole = one_line(work.title, MAX_TITLE_CHARS), work.brief().encode(errors="replace")
        origin.git.run("update-ref", "--no-deref", plan.start, work.start or tip)
        ledger.record(
            Entry(
                key=work.key,
                version=work.version,
                title=title,
                firing=told.firing,
                at=now,
                attempts=attempts + 1,
                branch=branch,
                base=tip,
            )
        )
        cut = "\n[The rest is left out.]" if len(whole) > MAX_BRIEF_BYTES else ""
        brief = whole[:MAX_BRIEF_BYTES].decode(errors="ignore") + cut
        named = f"origin is {origin.forge.repository}\n" if origin.forge.repository else ""
        return f"{title}\n{named}origin's {branch} is at {tip}\n\n{brief}"

    def _choose(self, scene: Scene) -> tuple[Work, int]:
        plan, forge = self._plan, scene.forge
        for work in SOURCES[plan.source](scene):
            attempts = self._ledger.attempts(work.key, work.version)
            if attempts is None or attempts >= MAX_ATTEMPTS:
                continue
            if plan.level == "report":
                return work, attempts
            if forge.pull_for(plan.branches + work.key):
                continue
            mine = [p for p in forge.own_pulls() if p["headRefName"].startswith(plan.branches)]
            if len(mine) >= plan.max_open:
                raise NoWork(f"Waiting for {', '.join(pull['url'] for pull in mine)}")
            return work, attempts
        raise NoWork("There is nothing new.")

    def finish(self, told: Told) -> str:
        """Marks the work as done, and publishes what the run has changed."""
        entry = next((each for each in self._ledger.entries if each.firing == told.firing), None)
        if entry is None:
            raise UsageError("no work was fetched for this run", "Add the recipe again.")
        if entry.state == "begun":
            commit = "" if self._plan.level == "report" else self._commit(entry, told)
            body = told.answer[:MAX_BODY_CHARS]
            entry = replace(entry, state="ready", commit=commit, body=body)
        if not entry.commit:
            self._ledger.record(replace(entry, state="done", body=""))
            return "There is nothing to publish."
        return self._publish(entry)

    def _commit(self, entry: Entry, told: Told) -> str:
        """One commit on the base, so that no history of the run's choosing is pushed."""
        git, worktree = self._origin.git, worktree_for(Path(self._plan.home), told.session)
        if left := commit_all(worktree, entry.title):
            self._refuse(entry, f"{left[0]} cannot be committed", worktree.branch)
        tree = git.text("rev-parse", "--verify", f"refs/heads/{worktree.branch}^{{tree}}")
        # The run may have committed such a file as .env, on a branch or under a tag that keeps it.
        brought = set((worktree.copy or WorkingCopy()).brought)
        changes = tree_changes(git, entry.base, tree)
        if copies := {p: old for p, (old, _) in changes.items() if ignored.within(p, brought)}:
            tree = edited_tree(git, tree, copies)
        changed = [path for path in changes if path not in copies]
        risky = [path for path in changed if f"{path.lower()}/".startswith(AUTOMATION)]
        if risky and self._plan.level != "act":
            self._refuse(entry, f"the forge would run {risky[0]} unreviewed", worktree.branch)
        if not changed:
            return ""
        return git.text("commit-tree", tree, "-p", entry.base, input=entry.title.encode())

    def _refuse(self, entry: Entry, reason: str, branch: str) -> None:
        self._ledger.record(replace(entry, state="done"))
        raise UsageError(f"nothing was published: {reason}", f"The work is on the branch {branch}.")

    def _publish(self, entry: Entry) -> str:
        """Recorded first, so that the next firing can finish it with no model."""
        self._ledger.record(entry)
        branch = self._plan.branches + entry.key
        url = self._origin.propose(entry.commit, branch, entry.branch, entry.title, entry.body)
        self._ledger.record(replace(entry, state="done", body=""))
        return url
