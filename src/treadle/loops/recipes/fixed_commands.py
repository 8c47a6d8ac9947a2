"""A recipe's fixed commands: `fetch` before its run, `finish` after it, and `compare`."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.text import one_line
from treadle.loops.commands import MAX_OUTPUT_BYTES
from treadle.loops.recipes.ledger import Ledger, LedgerEntry
from treadle.loops.recipes.origin import Origin
from treadle.loops.recipes.plan import RecipePlan
from treadle.loops.recipes.scratch import scratch_of, shell
from treadle.loops.recipes.sources import SOURCES, SourceContext, WorkItem
from treadle.pull_requests.description import MAX_TITLE_CHARS, harmless, title_of
from treadle.pull_requests.forge import automation_among
from treadle.pull_requests.redaction import redactor
from treadle.runtime.secrets import Secrets
from treadle.work.leaks import leaking_files
from treadle.workspace.git import Git
from treadle.workspace.worktrees import ignored
from treadle.workspace.worktrees.commits import commit_all
from treadle.workspace.worktrees.working_copy import WorkingCopy
from treadle.worktrees.feature import worktree_for

# Work whose runs end badly this often is left, until it changes.
MAX_ATTEMPTS = 3
MAX_BRIEF_BYTES = MAX_OUTPUT_BYTES - 1000
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


class FiringInput(Value, frozen=True):
    """The part of a loop's JSON that these commands read."""

    firing: str
    session: str = ""
    answer: str = ""


class NoWork(Exception):
    """Says why no model is needed."""


class FixedCommands:
    """`fetch` and `finish`. They hold the credentials, and run nothing that the run wrote."""

    def __init__(self, plan: RecipePlan, top: Path) -> None:
        self._plan, self._origin, self._ledger = plan, Origin(top), Ledger(plan, top)
        self._secrets = Secrets(os.environ, [top])

    def fetch(self, given: FiringInput) -> str:
        """Chooses one piece of work, and returns what the run is given of it."""
        plan, origin, ledger = self._plan, self._origin, self._ledger
        if ready := [entry for entry in ledger.entries if entry.state == "ready"]:
            raise NoWork(f"Published what an earlier run made: {self._publish(ready[0])}")
        branch = plan.settings.get("branch") or origin.default_branch()
        now, tip = time.time(), origin.fetch(branch, plan.start)
        context = SourceContext(plan, origin.git, origin.forge, branch, tip, ledger.last_done())
        work, attempts = self._choose(context)
        title, whole = one_line(work.title, MAX_TITLE_CHARS), work.brief().encode(errors="replace")
        origin.git.run("update-ref", "--no-deref", plan.start, work.start or tip)
        entry = LedgerEntry(
            key=work.key,
            version=work.version,
            title=title,
            firing=given.firing,
            at=now,
            attempts=attempts + 1,
            branch=branch,
            base=tip,
        )
        ledger.record(entry)
        cut = "\n[The rest is left out.]" if len(whole) > MAX_BRIEF_BYTES else ""
        brief = whole[:MAX_BRIEF_BYTES].decode(errors="ignore") + cut
        named = f"origin is {origin.forge.repository}\n" if origin.forge.repository else ""
        return f"{title}\n{named}origin's {branch} is at {tip}\n\n{brief}"

    def _choose(self, context: SourceContext) -> tuple[WorkItem, int]:
        plan, forge = self._plan, context.forge
        for work in SOURCES[plan.source](context):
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

    def finish(self, given: FiringInput) -> str:
        """Marks the work as done, and publishes what the run has changed."""
        entry = next((each for each in self._ledger.entries if each.firing == given.firing), None)
        if entry is None:
            raise UsageError("no work was fetched for this run", "Add the recipe again.")
        if entry.state == "begun":
            commit = "" if self._plan.level == "report" else self._commit(entry, given)
            body = self._description(given) if commit else ""
            entry = replace(entry, state="ready", commit=commit, body=body)
        if not entry.commit:
            self._ledger.record(replace(entry, state="done", body=""))
            return "There is nothing to publish."
        return self._publish(entry)

    def _description(self, given: FiringInput) -> str:
        home = Path(self._plan.home)
        folders = [worktree_for(home, given.session).path, self._origin.git.folder]
        return harmless(redactor(self._secrets.apply, os.environ, folders, home)(given.answer))

    def _commit(self, entry: LedgerEntry, given: FiringInput) -> str:
        """Makes one commit on the base, so that no history of the run's choosing is pushed."""
        git, worktree = self._origin.git, worktree_for(Path(self._plan.home), given.session)
        if left := commit_all(worktree, entry.title):
            self._refuse(entry, f"{left[0]} cannot be committed", worktree.branch)
        tree = git.text("rev-parse", "--verify", f"refs/heads/{worktree.branch}^{{tree}}")
        # The run may have committed such a file as .env, on a branch or under a tag that keeps it.
        brought = set((worktree.copy or WorkingCopy()).brought)
        changes = git.tree_changes(entry.base, tree)
        if copies := {p: old for p, (old, _) in changes.items() if ignored.within(p, brought)}:
            tree = git.edited_tree(tree, copies)
        changed = [path for path in changes if path not in copies]
        risky = automation_among(changed)
        if risky and self._plan.level != "act":
            self._refuse(entry, f"the forge would run {risky[0]} unreviewed", worktree.branch)
        if not changed:
            return ""
        if leaking := leaking_files(git, entry.base, tree, self._secrets):
            self._refuse(entry, f"{leaking[0]} holds a credential of yours", worktree.branch)
        return git.text("commit-tree", tree, "-p", entry.base, input=title_of(entry.title).encode())

    def _refuse(self, entry: LedgerEntry, reason: str, branch: str) -> None:
        self._ledger.record(replace(entry, state="done"))
        raise UsageError(f"nothing was published: {reason}", f"The work is on the branch {branch}.")

    def _publish(self, entry: LedgerEntry) -> str:
        """Opens the pull request. The entry is recorded first, for the next firing to finish."""
        self._ledger.record(entry)
        branch = self._plan.branches + entry.key
        title = title_of(entry.title)
        url = self._origin.propose(entry.commit, branch, entry.branch, title, entry.body)
        self._ledger.record(replace(entry, state="done", body=""))
        return url


def compare(plan: RecipePlan, git: Git) -> str:
    """Checks an experiment: passes a change that beats the baseline, and no change at all.

    It runs what the model wrote, so it runs as a goal, in the sandbox.
    """
    changed = git.text("diff", "--name-only", plan.start, "--")
    if not (changed or git.untracked_paths()):
        return "Nothing is changed."
    command = plan.settings.get("measure", "")
    with scratch_of(git, plan.start) as baseline:
        # With this command's own variables, an editable install would import the change.
        copy = baseline.make_working_copy(os.environ)
        before = _measured(copy.translate(command), baseline.here, copy.environment(os.environ))
    after = _measured(command, Path.cwd(), os.environ)
    said = f"The measure went from {before:g} to {after:g}."
    if (after - before) * plan.sign() <= 0:
        raise UsageError(f"{said} That is no better.", "Revert the change, or improve it.")
    return said


def _measured(command: str, cwd: Path, env: Mapping[str, str]) -> float:
    last = shell(command, cwd, env).strip().rpartition("\n")[2]
    if len(numbers := _NUMBER.findall(last)) != 1:
        raise UsageError(f"the last line of `{command}` has to hold one number, and is {last!r}")
    return float(numbers[0])
