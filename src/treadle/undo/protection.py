"""Keeps a run from destroying, unasked, what undo has no copy of: large files and git's packs.

Such a path is read-only to confined commands, and a file tool asks before it changes one. What the
run itself made needs neither.
"""

import asyncio
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.events import Ending, Intent
from treadle.core.grant import Action, Verdict
from treadle.core.keys import Note
from treadle.core.live import Notice
from treadle.core.text import one_line
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.tools.base import Outcome
from treadle.undo.intervals import quoted, unquoted
from treadle.undo.links import LINKS, put_back, targets_of
from treadle.workspace import git_state, snapshots
from treadle.workspace.git import GitError
from treadle.workspace.locks import interruptible
from treadle.workspace.snapshots import SnapshotStore

if TYPE_CHECKING:
    from treadle.jobs.job import Launch
    from treadle.jobs.sandbox.layout import Layout

# Each is a mount. Beyond this, a folder stands for the paths in it.
MAX_PROTECTED = 300
MAX_NAMED_CHARS = 300
NO_SNAPSHOT = "this folder has no snapshot"
QUESTION = "undo could not bring back {path}: {why}"
NOTICE = "undo has no copy of these, so they are read-only to confined commands: {paths}"
REFUSAL = (
    "[{path} is read-only to commands, because undo could not bring it back: {why}. Write to a new "
    "path instead or, if the task needs this one changed, use `unsandboxed`, which asks the user.]"
)
GIT_SETTINGS = "GIT_CONFIG_PARAMETERS"
# Otherwise `git gc` fails when it makes a read-only pack anew, or leaves two copies of its objects.
KEEP_LARGE_PACKS = "'gc.bigPackThreshold={}'"


class MadeByRun(Value, frozen=True):
    """The paths with no copy that a run has made itself, quoted."""

    run: int
    made: list[str]


MADE = Note[MadeByRun]("large_files")


class Protection(Feature):
    """The base of the two features, which finds the store of the session's directory."""

    _found: tuple[Path, SnapshotStore] | None = None

    def _store(self) -> SnapshotStore:
        cwd = self.session.cwd
        if not (self._found and self._found[0] == cwd):
            self._found = cwd, snapshots.store_for(self.session.runtime.home, cwd)
        return self._found[1]


class LargeFiles(Protection):
    """Guards the files and folders that the latest snapshot could not copy."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._snapshot_was_tried = False
        # What had no copy when each effect began. After a crash, what it made counts as the user's.
        self._before: dict[str, dict[str, str]] = {}
        self._told: set[str] = set()
        # By call: what to say of the links that were put back.
        self._remarks: dict[str, list[str]] = {}

    @property
    def _applies(self) -> bool:
        return self.session.state.settings.grant.mode not in ("full", "read-only")

    def _uncopied(self) -> dict[str, str]:
        """Returns the absolute paths that have no copy, each with the reason."""
        cwd = self.session.cwd
        if not snapshots.is_too_wide(cwd):
            with suppress(GitError, OSError):
                if (found := snapshots.uncopied(store := self._store())) is not None:
                    return {str(store.top / path): why for path, why in found.items()}
            if not self._snapshot_was_tried:
                return {}
        with suppress(OSError):
            return {str(path): NO_SNAPSHOT for path in cwd.iterdir()}
        return {}

    async def _read_uncopied(self) -> dict[str, str]:
        # Finding the store may run git. After that, this only reads one small file.
        is_found = self._found and self._found[0] == self.session.cwd
        return self._uncopied() if is_found else await interruptible(self._uncopied)

    def _made(self) -> set[str]:
        state = self.session.state
        note = MADE.get(state)
        return set(map(unquoted, note.made)) if note and note.run == state.run.number else set()

    def _guarded(self) -> dict[str, str]:
        from treadle.workspace.worktrees.ignored import within

        made = self._made()
        return {path: why for path, why in self._uncopied().items() if not within(path, made)}

    async def before_call(self, call: str, action: Action) -> Verdict | None:
        paths = [each.path for each in action.changes if each.before]
        return await interruptible(lambda: self._ask(paths)) if paths and self._applies else None

    def _ask(self, paths: list[str]) -> Verdict | None:
        """Asks before a file tool changes a file that has no copy.

        A file tool's own file is copied even from a folder that is too large.
        """
        from treadle.workspace.worktrees.ignored import within

        bare = {path for path, why in self._guarded().items() if why == NO_SNAPSHOT}
        for path in paths:
            why = NO_SNAPSHOT if within(path, bare) else ""
            with suppress(GitError, OSError):
                is_ours = Path(path).is_relative_to(self.session.cwd)
                if is_ours and not (why or within(path, self._made())):
                    why = snapshots.why_no_copy(self._store(), Path(path))
            if why:
                return Verdict("ask", QUESTION.format(path=path, why=why))
        return None

    async def effect_begins(self, intent: Intent) -> None:
        await self.begin(intent.call)
        now = self._before.get(intent.call, {})
        if intent.action.confined and (new := now.keys() - self._made() - self._told):
            self._told |= new
            names = ", ".join(os.path.relpath(path, self.session.cwd) for path in sorted(new))
            self.session.show(Notice(NOTICE.format(paths=one_line(names, MAX_NAMED_CHARS))))
        bare = {path for path, why in now.items() if why == NO_SNAPSHOT}
        if intent.action.confined and bare:
            note = LINKS.about(intent.call)
            # After a crash, the first record stands.
            if not note.get(self.session.state) and (found := targets_of(bare - self._made())):
                await self.session.commit(note.event(found))

    async def effect_ends(self, intent: Intent) -> None:
        if found := (note := LINKS.about(intent.call)).get(self.session.state):
            self._remarks[intent.call] = await asyncio.to_thread(put_back, found)
            await self.session.commit(note.event(None))
        await self.end(intent.call)

    async def begin(self, effect: str) -> None:
        if self._applies:
            self._snapshot_was_tried = True
            self._before[effect] = await self._read_uncopied()

    async def end(self, effect: str) -> None:
        if (before := self._before.pop(effect, None)) is None:
            return
        now = await self._read_uncopied()
        # If the snapshot has only just failed, everything seems new.
        has_failed = NO_SNAPSHOT in now.values() and NO_SNAPSHOT not in before.values()
        is_trusted = snapshots.is_too_wide(self.session.cwd) or not has_failed
        if is_trusted and (new := now.keys() - before.keys()):
            made = sorted(map(quoted, self._made() | new))
            await self.session.commit(MADE.event(MadeByRun(self.session.state.run.number, made)))

    def restrict(self, launch: "Launch", layout: "Layout") -> tuple["Launch", "Layout"]:
        paths = {Path(path) for path in self._guarded()} if self._applies else set()
        while len(paths) > MAX_PROTECTED:
            crowded = Counter(path.parent for path in paths).most_common(1)[0][0]
            paths = {crowded, *(path for path in paths if not path.is_relative_to(crowded))}
        there = sorted(path for path in paths if os.path.exists(path) and path.resolve() == path)
        return launch, replace(layout, protected=(*layout.protected, *there))

    async def after_call(self, call: str, action: Action, outcome: Outcome) -> Outcome:
        if remarks := self._remarks.pop(call, None):
            outcome = replace(outcome, text="\n".join([outcome.text.rstrip(), *remarks]))
        if not (action.confined and self._told):
            return outcome
        from treadle.sandbox import refusals

        complaints = refusals.complaints(outcome.text)
        if lines := [line for line in complaints if not refusals.UNREADABLE.search(line)]:
            said = "\n".join([*lines, action.command or ""])
            for path, why in (await asyncio.to_thread(self._guarded)).items():
                if os.path.basename(path) in said:
                    remark = REFUSAL.format(path=path, why=why)
                    return replace(outcome, text=f"{outcome.text.rstrip()}\n{remark}")
        return outcome


class GitObjects(Protection):
    """Keeps commands away from the parts of the repository of which undo has no safe copy."""

    async def before_effect(self, call: str, action: Action) -> None:
        """Copies the linked packs before a command that the user has let out of the sandbox."""
        if action.command and not action.confined:
            with suppress(GitError, OSError):
                await asyncio.to_thread(lambda: git_state.unshare(self._store()))

    def restrict(self, launch: "Launch", layout: "Layout") -> tuple["Launch", "Layout"]:
        if self.session.state.settings.grant.mode == "read-only":
            return launch, layout
        try:
            guarded = git_state.protected_paths(self._store())
        except (GitError, OSError):
            guarded = [each / ".git" for each in (self.session.cwd, *self.session.cwd.parents)]
        if not guarded:
            return launch, layout
        keep = KEEP_LARGE_PACKS.format(git_state.LARGE_PACK_BYTES)
        settings = f"{launch.env.get(GIT_SETTINGS, '')} {keep}".lstrip()
        launch = replace(launch, env={**launch.env, GIT_SETTINGS: settings})
        return launch, replace(layout, protected=(*layout.protected, *guarded))

    async def at_ending(self, status: Ending) -> None:
        if self._found:
            with suppress(GitError, OSError):
                await asyncio.to_thread(git_state.repair_objects, self._store())
