"""Makes, sets up, seals and removes the copy that one child of an evaluation works in.

Each step ends by writing a record, and one that a crash cuts off begins again.
"""

import asyncio
import json
import os
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from glob import escape
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.core.grant import Ceiling, RunSettings
from treadle.core.text import one_line
from treadle.evals.isolation import dependencies, fingerprint, project, reach, scrub
from treadle.evals.isolation.repository import TaskRepository
from treadle.evals.isolation.traces import Traces
from treadle.evals.sources.objects import open_objects
from treadle.evals.task import EvalTask
from treadle.goals import checks, setup
from treadle.jobs.sandbox.detection import Missing
from treadle.policy import paths
from treadle.runtime.permissions import rules_for
from treadle.runtime.resources import SharedResources
from treadle.runtime.session import Session
from treadle.sandbox.availability import Sandboxes
from treadle.sandbox.seal import OWN_STORES, STORES
from treadle.util.files import digest, remove_trees, write_whole
from treadle.workspace.disposable import PYTHON_CACHES, is_venv
from treadle.workspace.git import NO_USER_CONFIG, Git, checkout_of
from treadle.workspace.locks import locked
from treadle.workspace.worktrees.lifecycle import create_worktree
from treadle.worktrees.feature import worktree_for

FOLDER = "evals"
REPOSITORY, LOCK = "repository", "lock"
VENVS = (".venv", "venv")
# The record of each step.
MADE, SET_UP, CEILING = "made", "set-up", "ceiling.json"


class CopyFailed(UsageError):
    """The copy could not be made or set up, which is no fault of a model's."""


async def require_sandbox(runtime: SharedResources) -> None:
    """Raises `UsageError` on a machine where no run could be kept from the answers."""
    if isinstance(found := await runtime.shared(Sandboxes).find(), Missing):
        raise UsageError(
            f"an evaluation needs a sandbox to keep its runs from the answers: {found.reason}",
            "`treadle doctor` says how to get one.",
        )


async def prepare(session: Session, task: EvalTask, child: str) -> "TaskCopy":
    """Makes the copy for the child with that full id, and has `session` run its set-up.

    It can be called again, and then does only what is left. Raises `CopyFailed`.
    """
    copy = TaskCopy(session.runtime.home, child)
    if copy.ceiling:
        return copy
    await require_sandbox(session.runtime)
    env = session.environment.command_env
    try:
        denied, _ = await asyncio.to_thread(paths.denied, rules_for(session), Path(task.repository))
        await asyncio.to_thread(copy.make, task, env, [*denied, *task.hidden])
        await copy.set_up(session, task)
        await asyncio.to_thread(copy.close, task, env)
    except (UsageError, OSError) as error:
        raise CopyFailed(getattr(error, "message", str(error))) from error
    await checks.forget(session, copy.setup_name)
    return copy


def remove_all(home: Path, maker: str) -> None:
    """Removes every copy that an evaluation or a placement has made, whole or not."""
    for folder in (home / FOLDER).glob(f"{escape(worktree_for(home, maker).folder.name)}+*"):
        TaskCopy(home, folder.name).remove()


class TaskCopy:
    """The worktree of one child, and the repository that it alone belongs to."""

    def __init__(self, home: Path, child: str) -> None:
        self.worktree = worktree_for(home, child)
        self._folder = home.resolve() / FOLDER / self.worktree.folder.name
        maker = self._folder.name.rpartition("+")[0]
        self._listings = self._folder.with_name(f"{maker}+listings")
        self.setup_name = f"setup.{digest(child, 12)}"

    @property
    def is_made(self) -> bool:
        return (self._folder / MADE).exists()

    @property
    def ceiling(self) -> Ceiling | None:
        """What a run there can reach, or None until the copy is ready."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode((self._folder / CEILING).read_bytes(), type=Ceiling)
        return None

    def settings(self, task: EvalTask, settings: RunSettings) -> RunSettings:
        """Returns those settings, for a run that works in the copy and can reach nothing else."""
        ceiling, origin = self.ceiling, self.worktree.origin
        assert ceiling and origin
        cwd, checkout = task.cwd(self.worktree.path), task.cwd(origin)
        moved = replace(settings, cwd=str(cwd), checkout=str(checkout), extra_tools=())
        return moved.narrow(ceiling)

    def patch(self) -> str:
        """Returns what the finished run has changed, as a git patch on the base and its tests."""
        with self.worktree.git(self.worktree.origin) as git:
            ends = git.text("rev-parse", "HEAD", self.worktree.ref).split()
        with open_objects(git.folder) as objects:
            patches = objects.patches(*ends).items()
        # The checks write these, and not every project ignores them.
        return "".join(text for path, text in patches if PYTHON_CACHES.isdisjoint(path.split("/")))

    def apply_fix(self, task: EvalTask) -> None:
        """Makes the known fix in the copy, as uncommitted work. It can be done again."""
        assert self.worktree.origin
        repository = TaskRepository(task, self.worktree.origin)
        before = repository.tree(tests=task.tests)
        after = repository.tree(tests=task.tests, fix=task.fix)
        with self.worktree.git() as git:
            edits = {path: new for path, (_, new) in git.tree_changes(before, after).items()}
            git.run("read-tree", "--reset", "-u", git.edited_tree(git.tree_id("HEAD"), edits))

    def remove(self) -> None:
        """Removes all of it, with the worktrees of the run's own children."""
        top = self.worktree.folder
        # A step whose caller was cancelled may still be at work.
        with locked(self._folder / LOCK):
            for record in (CEILING, SET_UP, MADE):
                (self._folder / record).unlink(missing_ok=True)
            remove_trees(*top.parent.glob(f"{escape(top.name)}+*"), top, self._folder)

    def make(self, task: EvalTask, env: Mapping[str, str], denied: Iterable[str]) -> None:
        """Makes the repository and the worktree, and brings the dependencies."""
        with locked(self._folder / LOCK):
            if self.is_made:
                return
            remove_trees(self.worktree.folder, self._folder / REPOSITORY)
            source = Path(task.repository).resolve()
            origin = self._folder / REPOSITORY / (source.name.removesuffix(".git") or "project")
            TaskRepository(task, origin).create()
            create_worktree(self.worktree, task.cwd(origin))
            self._refuse_a_link(task)
            # A bare repository has no dependencies, but the environment that is on comes along.
            checkout = source if checkout_of(source) == source else origin
            commands = " ".join([*task.until, task.setup])
            record = dependencies.bring(
                self.worktree, checkout, task.directory, env, denied, commands
            )
            self.worktree.record(record)
            scrub.scrub(self.worktree, self._traces(task), after_setup=False)
            write_whole(self._folder / MADE, "")

    def with_own_stores(self, task: EvalTask, env: Mapping[str, str], command: str) -> str:
        """Has a set-up download into the copy. What it put in the user's caches would be lost."""
        exports = []
        for name in (
            each for each in STORES if reach.uses_store(each, task.cwd(self.worktree.path))
        ):
            (store := self.worktree.folder / OWN_STORES / name).mkdir(parents=True, exist_ok=True)
            exports.append(f"export {name}={shlex.quote(str(store))}; ")
            config = Path(env.get(name) or f"{env.get('HOME')}/.cargo", "config.toml")
            if name == "CARGO_HOME" and config.is_file() and not (store / config.name).exists():
                (store / config.name).symlink_to(config)
        return "".join(exports) + command

    def close(self, task: EvalTask, env: Mapping[str, str]) -> None:
        """Clears up after the set-up, and works out what a run can reach."""
        with locked(self._folder / LOCK):
            self._refuse_a_link(task)
            worktree, traces = self.worktree, self._traces(task)
            assert worktree.copy
            if (self._folder / SET_UP).exists():
                scrub.drop_unused_stores(worktree)
                scrub.settle_history(worktree)
                scrub.scrub(worktree, traces, after_setup=True)
            ceiling = reach.ceiling_for(task, worktree, traces, env, self._listings)
            if ceiling.seal and not any(map(is_venv, scrub.given_to(worktree))):
                hidden = map(Path, ceiling.seal.hidden)
                scrub.stand_in_for_metadata(worktree, filter(traces.is_own_metadata, hidden))
            record = worktree.copy
            # Nobody could have switched on an environment that the set-up has only just made.
            is_new = (self._folder / SET_UP).exists() and not record.activate
            made = [at for at in (task.cwd(worktree.path) / name for name in VENVS) if is_venv(at)]
            active = str(made[0]) if is_new and made else record.activate
            worktree.record(replace(record, set_up=True, activate=active))
            write_whole(self._folder / CEILING, json.dumps(msgspec.to_builtins(ceiling)))

    async def set_up(self, session: Session, task: EvalTask) -> None:
        """Has the session run the set-up, if there is one. It has that session's network."""
        worktree, env = self.worktree, session.environment.command_env
        command = task.setup or session.environment.config.workspace.setup
        command = command or dependencies.configuring(worktree, " ".join(task.until))
        if not command or (self._folder / SET_UP).exists():
            return
        await asyncio.to_thread(worktree.begin_setup)
        whole = self.with_own_stores(task, env, command)
        check = await checks.run_check(
            session, worktree.path, whole, self.setup_name, setup.SECONDS, prepares=True
        )
        if not check.passed:
            last = one_line(" ".join(check.output.strip().splitlines()[-3:]), 300)
            raise CopyFailed(f"the set-up {replace(check, command=command)}: {last}".rstrip(": "))
        await asyncio.to_thread(worktree.end_setup, passed=True)
        write_whole(self._folder / SET_UP, "")

    def _refuse_a_link(self, task: EvalTask) -> None:
        """Refuses a working directory behind a link, since commands may write where that leads."""
        if os.path.realpath(cwd := task.cwd(self.worktree.path)) != str(cwd):
            raise CopyFailed(f"its directory {task.directory} is a link, or lies behind one")

    def _traces(self, task: EvalTask) -> Traces:
        assert self.worktree.origin
        git, top = Git(self.worktree.origin, NO_USER_CONFIG), self.worktree.path
        fix = fingerprint.take(git, top, task.fix)
        folders = [task.directory, *(os.path.dirname(file.path) for file in fix.files)]
        return Traces(project.read(top, Path(task.repository), folders), fix, git)
