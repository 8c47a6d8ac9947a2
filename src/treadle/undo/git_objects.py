"""Keeps commands away from the parts of the user's repository of which undo has no safe copy."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from treadle.core.events import Ending
from treadle.core.grant import Action
from treadle.jobs.job import Launch
from treadle.jobs.sandbox.layout import Layout
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.workspace import git_state, snapshots
from treadle.workspace.git import GitError
from treadle.workspace.git_state.capture import LARGE_PACK_BYTES
from treadle.workspace.snapshots import SnapshotStore

SETTINGS = "GIT_CONFIG_PARAMETERS"
# Otherwise `git gc` fails when it makes a read-only pack anew, or leaves two copies of its objects.
KEEP_LARGE_PACKS = f"'gc.bigPackThreshold={LARGE_PACK_BYTES}'"


class GitObjects(Feature):
    _found: SnapshotStore | None = None

    def _store(self) -> SnapshotStore:
        if not self._found or self._found.folder != self.session.cwd:
            self._found = snapshots.store_for(self.session.runtime.home, self.session.cwd)
        return self._found

    async def before_effect(self, call: str, action: Action) -> None:
        """The user may let one command out of the sandbox, where it could write a linked pack."""
        if action.command and not action.confined:
            with suppress(GitError, OSError):
                await asyncio.to_thread(lambda: git_state.unshare(self._store()))

    def restrict(self, launch: Launch, layout: Layout) -> tuple[Launch, Layout]:
        if self.session.state.settings.grant.mode == "read-only":
            return launch, layout
        try:
            guarded = git_state.protected_paths(self._store())
        except (GitError, OSError):
            guarded = [each / ".git" for each in (self.session.cwd, *self.session.cwd.parents)]
        if not guarded:
            return launch, layout
        settings = f"{launch.env.get(SETTINGS, '')} {KEEP_LARGE_PACKS}".lstrip()
        launch = replace(launch, env={**launch.env, SETTINGS: settings})
        return launch, replace(layout, protected=(*layout.protected, *guarded))

    async def at_ending(self, status: Ending) -> None:
        if store := self._found:
            with suppress(GitError, OSError):
                await asyncio.to_thread(git_state.repair_objects, store)


def features(session: Session) -> list[Feature]:
    return [GitObjects(session)]
