"""What a merge's trial does in its worktree: it runs the user's hooks, and then the checks.

Each is a job that is named after the trial, so a runner that comes later repeats none.
"""

import asyncio
import shlex
from pathlib import Path

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.content import Value
from treadle.core.keys import Note, Option
from treadle.core.text import one_line, path_text
from treadle.goals import checks, protection
from treadle.goals.checks import OUTPUT_BYTES, ROUND_CHECKS
from treadle.goals.feature import run_until
from treadle.goals.terms import terms_of
from treadle.jobs.job import Job, Launch, settle
from treadle.jobs.sandbox.detection import Missing
from treadle.jobs.sandbox.layout import Layout
from treadle.runtime.effects import named_job
from treadle.runtime.feature import Feature
from treadle.runtime.jobs import LOST
from treadle.runtime.questions import NO_SANDBOX_ANSWER, NoSandboxAnswer
from treadle.runtime.session import Session
from treadle.sandbox import confinement
from treadle.sandbox.allowed_hosts import ANSWERS, HostAnswers
from treadle.sandbox.availability import Sandboxes
from treadle.tools.bash import shell_launch
from treadle.util.untrusted import UntrustedFolder
from treadle.work import CheckResult
from treadle.workspace.git import Git, open_checkout
from treadle.workspace.worktrees import filters
from treadle.workspace.worktrees.commits import SOURCE
from treadle.worktrees.feature import worktree_for

MESSAGE_FILE = "COMMIT_EDITMSG"
# `git hook run` gives a hook input only from git 2.40 on. Large files are uploaded by the push.
PRE_PUSH = 'echo "$0" | GIT_LFS_SKIP_PUSH=1 "$@"'
# Runs a command with HEAD on the ref in `$0`, if that is at the same commit. The job itself puts
# HEAD back, so a runner that dies leaves the user's branch checked out nowhere else.
ON_BRANCH = """
point() { git -c core.hooksPath=/dev/null symbolic-ref HEAD "$1" 2>/dev/null; }
own=$(git symbolic-ref HEAD)
test "$(git rev-parse -q --verify "$0")" = "$(git rev-parse HEAD)" && point "$0"
"$@"
status=$?
point "$own"
exit $status
"""
CHANGED_NAMES = ("-z", "--name-only", "--no-ext-diff", "--ignore-submodules")
HOOK_SECONDS = 1800
HOOK_NOTICE = Note[None]("merge.hook")


class TrialPlan(Value, frozen=True):
    """What a trial is to try.

    A trial that has the same plan is carried on. The checks are among its run's options.
    """

    onto: str
    tree: str
    message: str
    # Whether the user's filters convert the files that differ from `onto`.
    converts: bool
    # If the hooks leave just this tree, it needs no check.
    proven: str = ""
    hooks: tuple[str, ...] = ()
    hooks_folder: str = ""
    # The branch that gets the commit, or is pushed. Hooks read its name.
    branch: str = ""
    # `tree`, with the user's own version of each file that steers the hooks.
    hooks_tree: str = ""
    # What the hooks need of the user's checkout, which the sandbox hides.
    readable: tuple[str, ...] = ()
    confines_hooks: bool = True
    # For a pre-push hook: the line that it reads, and then its arguments.
    push: tuple[str, ...] = ()
    # What the user had allowed the session.
    hosts: dict[str, bool] = {}
    no_sandbox: NoSandboxAnswer | None = None


class TrialOutcome(Value, frozen=True):
    # Both as the hooks have left them.
    tree: str
    message: str
    failed_hook: CheckResult | None = None
    results: tuple[CheckResult, ...] = ()
    # The protected files that the checks changed.
    changed: tuple[str, ...] = ()
    # The tree's source files that they left otherwise, as a formatter or a generator does.
    rewritten: tuple[str, ...] = ()


PLAN = Option[TrialPlan]("merge_trial")
HOOKED = Note[TrialOutcome]("merge.hooked")
OUTCOME = Note[TrialOutcome]("merge.outcome")


class MergeTrial(Feature):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        plan = PLAN.get(session.state.settings)
        assert plan
        self._plan, self._worktree = plan, worktree_for(session.runtime.home, session.id)

    async def open(self) -> None:
        session, plan = self.session, self._plan
        if ANSWERS.get(session.state) is None:
            hosts = HostAnswers(session.state.settings.budget, plan.hosts)
            await session.commit(ANSWERS.event(hosts), NO_SANDBOX_ANSWER.event(plan.no_sandbox))

    def restrict(self, launch: Launch, layout: Layout) -> tuple[Launch, Layout]:
        shown = () if HOOKED.get(self.session.state) else tuple(map(Path, self._plan.readable))
        return launch, replace(
            layout, readable=(*layout.readable, *shown), needed=(*layout.needed, *shown)
        )

    async def take_turn(self) -> bool:
        session = self.session
        if not (outcome := HOOKED.get(session.state)):
            await session.commit(HOOKED.event(outcome := await self._run_hooks()))
        terms = terms_of(session.state.settings)
        if terms.until and not outcome.failed_hook and outcome.tree != self._plan.proven:
            if not checks.recorded(session, ROUND_CHECKS):
                await asyncio.to_thread(self._check_out_for_checks, outcome.tree)
            ran, changed = await run_until(session, terms, ROUND_CHECKS)
            results = (CheckResult(e.command, e.passed, e.ending, e.output) for e in ran)
            paths = tuple(each.path for each in changed)
            rewritten = await asyncio.to_thread(self._rewritten_sources, outcome.tree)
            outcome = replace(outcome, results=tuple(results), changed=paths, rewritten=rewritten)
        await session.commit(OUTCOME.event(outcome), ev.Closing("stopped"))
        return True

    async def at_ending(self, status: ev.Ending) -> None:
        await checks.forget(self.session)
        await protection.discard_copies(self.session)

    async def _run_hooks(self) -> TrialOutcome:
        plan = self._plan
        if not plan.hooks:
            return TrialOutcome(plan.tree, plan.message)
        if settle((await self._job(plan.hooks[0])).state()) == "start":
            await asyncio.to_thread(self._stage)
        for hook in plan.hooks:
            result = await self._run_hook(hook, await self._job(hook))
            if hook == "pre-commit" and not result.passed:
                # A formatter that has mended files fails, and expects them to be added.
                again = await self._job(f"{hook}-again")
                if settle(again.state()) != "start" or await asyncio.to_thread(self._add_changes):
                    result = await self._run_hook(hook, again)
            if not result.passed:
                return TrialOutcome(plan.tree, plan.message, result)
        return await asyncio.to_thread(self._as_hooks_left_it)

    async def _job(self, name: str) -> Job:
        session = self.session
        return await named_job(
            session.runtime, f"{session.state.settings.budget}-{name}", session.id
        )

    async def _run_hook(self, hook: str, job: Job) -> CheckResult:
        session, top = self.session, self._worktree.path
        if settle(job.state()) == "start":
            await session.commit(HOOK_NOTICE.event(None, f"running your {hook} hook"))
            file = str(self._git_folder.top / MESSAGE_FILE)
            arguments = {"prepare-commit-msg": [file, "message"], "commit-msg": [file]}
            folder = f"core.hooksPath={top / self._plan.hooks_folder}"
            command = ["git", "-c", folder, "hook", "run", hook, "--", *arguments.get(hook, ())]
            if self._plan.push:
                program = str(top / self._plan.hooks_folder / hook)
                command = ["sh", "-c", PRE_PUSH, self._plan.push[0], program, *self._plan.push[1:]]
            if branch := self._plan.branch:
                command = ["sh", "-c", ON_BRANCH, f"refs/heads/{branch}", *command]
            launch = shell_launch(shlex.join(command), top, session.command_env(top), HOOK_SECONDS)
            await job.start(await self._confined(launch))
        ending = await job.wait() if job.state().claimed else None
        await job.stop()
        output = session.environment.clean_text(job.tail(OUTPUT_BYTES).text)
        return CheckResult(hook, bool(ending and ending.ok), one_line(str(ending or LOST)), output)

    async def _confined(self, launch: Launch) -> Launch:
        """Wraps a hook's command in the sandbox, unless a person is there.

        With nobody there, a hook gets the sandbox in every mode, unless the config has none.
        """
        session, top = self.session, self._worktree.path
        if not self._plan.confines_hooks:
            return launch
        works = not isinstance(await session.runtime.shared(Sandboxes).find(), Missing)
        forced = works and session.environment.config.sandbox.enabled
        wrap = confinement.enclose if forced else confinement.confine
        return await wrap(session, launch, [top], scratch_home=True)

    @property
    def _git_folder(self) -> UntrustedFolder:
        private = self._worktree.private_git
        assert private
        return UntrustedFolder(private.real_own)

    def _stage(self) -> None:
        """Sets the worktree up as `git commit` would find it, with the change in the index."""
        with self._worktree.git() as git:
            self._switch(git, self._plan.onto, self._plan.hooks_tree)
            self._git_folder.write(MESSAGE_FILE, f"{self._plan.message}\n".encode(errors="replace"))

    def _check_out_for_checks(self, tree: str) -> None:
        with self._worktree.git() as git:
            if not self._plan.hooks:
                return self._convert(git, tree)
            commit = git.text("commit-tree", tree, "-p", self._plan.onto, "-m", "Merge")
            self._switch(git, commit, tree)
            # What a hook made and did not add is no part of the commit.
            kept = (f":(exclude,literal){at}" for at in self._worktree.copied_files.untracked(git))
            git.run("clean", "--quiet", "--force", "-d", "--", ".", *kept)
        return None

    def _rewritten_sources(self, tree: str) -> tuple[str, ...]:
        with self._worktree.git() as git:
            differing = git.fields("diff", *CHANGED_NAMES, "--diff-filter=M", tree, "--")
        sources = set(filter(SOURCE.fullmatch, differing))
        return tuple(sorted(map(path_text, sources - self._user.filtered_paths(sources))))

    def _switch(self, git: Git, head: str, tree: str) -> None:
        git.run("read-tree", "--reset", "-u", tree)
        git.run("update-ref", self._worktree.ref, head)
        self._convert(git, tree)

    def _convert(self, git: Git, tree: str) -> None:
        """Gives the work's filtered files the form that the user's checkout will have."""
        if self._plan.converts:
            changes = {at: new for at, (_, new) in git.tree_changes(self._plan.onto, tree).items()}
            files = [path for path, blob in changes.items() if filters.is_file(blob)]
            filtered = self._user.filtered_paths(files)
            filters.check_out(self._user, git, {path: changes[path] for path in filtered})

    @property
    def _user(self) -> Git:
        assert self._worktree.origin
        return open_checkout(self._worktree.origin)

    def _add_changes(self) -> bool:
        """Stages what a hook has changed in tracked files. Returns whether there was any."""
        with self._worktree.git() as git:
            before = git.text("write-tree")
            changed = git.fields("diff", *CHANGED_NAMES)
            filtered = self._user.filtered_paths(changed)
            git.update_index(set(changed) - filtered, "--remove")
            for path in filtered & git.tree_changes(self._plan.onto, before).keys():
                if blob := filters.clean(self._user, git.folder, path):
                    git.run("update-index", "--cacheinfo", blob.mode, blob.id, path)
            return git.text("write-tree") != before

    def _as_hooks_left_it(self) -> TrialOutcome:
        plan = self._plan
        with self._worktree.git() as git:
            held = git.tree_changes(plan.tree, plan.hooks_tree)
            changes = git.tree_changes(plan.hooks_tree, git.text("write-tree"))
            edits = {path: new for path, (_, new) in changes.items() if path not in held}
            said = git.run("stripspace", input=self._git_folder.read(MESSAGE_FILE) or b"").stdout
            message = said.decode(errors="replace").strip() or plan.message
            return TrialOutcome(git.edited_tree(plan.tree, edits), message)
