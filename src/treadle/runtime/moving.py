"""A fleet session's workspace: pushing it after each change, so that any machine can go on."""

import asyncio
import re
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import StoreError, UsageError
from treadle.core.events import Ending, Noted
from treadle.core.grant import Action, RunSettings, Verdict
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.tools.base import Outcome
from treadle.workspace import remotes
from treadle.workspace.git import GitError
from treadle.workspace.worktrees import BRANCHES

if TYPE_CHECKING:
    from treadle.runtime.runtime import Runtime

OPTION = "workspace"
SNAPSHOT = "fleet.snapshot"
DEFAULT_QUEUE = "default"
QUEUE = re.compile(r"[\w.-]{1,64}", re.ASCII)


class Workspace(Value, frozen=True):
    """It is recorded among a root session's settings, and again each time that it moves."""

    remote: str
    start: str
    # The working directory, from the top of the checkout.
    folder: str
    queue: str
    # The home that has the files, and the top of its checkout. Empty until a worker has cloned.
    home: str = ""
    top: str = ""
    # The tops that it has left, which the model may still name.
    former: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: RunSettings) -> "Workspace":
        return msgspec.convert(settings.options[OPTION], cls)

    def recorded_in(self, settings: RunSettings) -> RunSettings:
        return replace(settings, options=settings.options | {OPTION: msgspec.to_builtins(self)})

    def is_in(self, runtime: "Runtime") -> bool:
        return self.home == runtime.keepers.home and Path(self.top, ".git").exists()


def checked_queue(name: str) -> str:
    if not QUEUE.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot name a queue", "Use up to 64 letters, digits, dots, - and _."
        )
    return name


async def for_the_fleet(
    id: str, settings: RunSettings, last: RunSettings | None, start: str = "HEAD"
) -> RunSettings:
    """The settings of a run that is being submitted. `last` are those of the session's last run."""
    options = settings.options
    if options.get("input") or settings.extra_tools:
        raise UsageError(
            "a worker cannot reach this machine's --input or a program's own tools",
            "Commit the input to the repository, and offer the tools by a plug-in.",
        )
    if last:
        kept = replace(settings, cwd=last.cwd, checkout=last.checkout)
        return Workspace.of(last).recorded_in(kept)
    if ".." in id or id.endswith((".", ".lock")):
        raise UsageError(f"{BRANCHES}{id} cannot name a git branch", "Choose another --session.")
    queue = checked_queue(options.get("fleet_queue", DEFAULT_QUEUE))
    ref = options.get("ref") if start == "HEAD" else start
    remote = options.get("remote", "origin")
    found = await asyncio.to_thread(remotes.locate, Path(settings.cwd), remote, ref)
    plain = {name: value for name, value in options.items() if name != "remote"}
    return Workspace(*found, queue).recorded_in(
        replace(settings, checkout=settings.cwd, options=plain)
    )


class Gate:
    """A worker that drains shuts it, so that no further effect begins on this machine."""

    def __init__(self, runtime: "Runtime") -> None:
        self.shut = False

    async def close(self) -> None:
        self.shut = True


class Moving(Feature):
    """Each session of a tree has one. They all record through their root's."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._saving = asyncio.Lock()

    @property
    def _root(self) -> "Moving":
        driver = self.session.runtime.drivers.get(self.session.row.root)
        for feature in driver.session.equipment.features if driver else ():
            if isinstance(feature, Moving):
                return feature
        raise StoreError(f"this worker has let go of session {self.session.row.root}")

    @property
    def _workspace(self) -> Workspace:
        return Workspace.of(self.session.state.settings)

    def prompt(self) -> str:
        text = Path(__file__).with_name("moving.md").read_text().strip()
        return "" if self.session.row.parent else text.format(branch=BRANCHES + self.session.id)

    async def before_call(self, call: str, action: Action) -> Verdict | None:
        workspace = self._root._workspace
        named = [*action.reads, *(change.path for change in action.changes), action.command or ""]
        for old in workspace.former:
            if any(old in each for each in named):
                return Verdict("deny", f"the workspace has moved from {old} to {workspace.top}")
        return None

    async def before_effect(self, call: str, action: Action) -> None:
        open_call = self.session.state.calls.get(call)
        # The call around an inner one has begun, and cannot end without it.
        if self.session.runtime.shared(Gate).shut and not (open_call and open_call.inner):
            await asyncio.Event().wait()

    async def after_call(self, call: str, action: Action, outcome: Outcome) -> Outcome:
        if not action.read_only:
            try:
                await self._root._save()
            except GitError as error:
                # The result waits on this machine's disk, and the next attempt collects it.
                raise StoreError(f"the workspace cannot be pushed: {error.message}") from None
        return outcome

    async def at_ending(self, status: Ending) -> None:
        session = self.session
        if session.row.parent or not self._workspace.is_in(session.runtime):
            return
        workspace, branch = self._workspace, BRANCHES + session.id
        ended = f"Run {session.state.run.number} of session {session.id}: {status}."
        # The log has the commit before the branch does, so every later push is a fast-forward.
        commit = await self._save(f"{session.row.title}\n\n{ended}".replace("\0", ""))
        refspec = f"{commit}^:refs/heads/{branch}"
        await asyncio.to_thread(remotes.push, Path(workspace.top), workspace.remote, refspec)
        said = f"the work is on the branch {branch} of {workspace.remote}"
        await session.commit(Noted("fleet.branch", branch, said))

    async def _save(self, message: str | None = None) -> str:
        session, workspace = self.session, self._workspace
        async with self._saving:
            top, before = Path(workspace.top), session.state.notes.get(SNAPSHOT, {}).get("commit")
            commit = await asyncio.to_thread(remotes.snapshot, top, before, message)
            if commit != before:
                # A worker that has lost its lease can then write only to a ref that nobody reads.
                ref = f"refs/treadle/{session.id}/{session.epoch}"
                await asyncio.to_thread(remotes.push, top, workspace.remote, f"+{commit}:{ref}")
                await session.commit(Noted(SNAPSHOT, {"ref": ref, "commit": commit}))
            return commit


def features(session: Session) -> list[Feature]:
    return [Moving(session)]
