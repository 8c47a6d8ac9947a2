"""The tools for the vault, a folder of the user's Markdown notes."""

import asyncio
from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import replace

from treadle.core.errors import ToolError
from treadle.core.events import Intent
from treadle.core.grant import Action, FileChange, Verdict
from treadle.policy.policy import Policy
from treadle.runtime.feature import Feature
from treadle.runtime.permissions import rules_for
from treadle.runtime.session import Session
from treadle.store import sessions
from treadle.teams.task import load
from treadle.tools.base import Args, Context, Outcome, Tool
from treadle.tools.file_search import Grep, GrepArguments
from treadle.tools.read import Read, ReadArguments
from treadle.tools.schema import Arguments, NonEmpty
from treadle.tools.write import WriteArguments
from treadle.vault.storage import VaultFolder


class VaultReader(Tool[Args]):
    """A tool that reads the vault. It is granted with `read`, which can open the same files."""

    read_only = True

    def __init__(self, vault: VaultFolder) -> None:
        self._vault = vault

    def granted_by(self, names: Collection[str] | None) -> bool:
        return super().granted_by(names) or Read().granted_by(names)


class VaultSearchArguments(Arguments):
    pattern: NonEmpty


class VaultSearch(VaultReader[VaultSearchArguments]):
    name = "vault_search"
    description = "Search the user's notes for a regular expression, in any letter case."
    arguments = VaultSearchArguments

    async def plan(self, args: VaultSearchArguments, context: Context) -> Action:
        return Action(self.name, args.pattern, read_only=True, reads=(str(self._vault.root),))

    async def run(self, args: VaultSearchArguments, intent: Intent, context: Context) -> Outcome:
        def hidden(path: str) -> bool:
            return context.hidden(path) or not self._vault.holds(path)

        inside = replace(context, cwd=self._vault.root, hidden=hidden)
        return await Grep().run(GrepArguments(f"(?i){args.pattern}"), intent, inside)


class VaultRead(VaultReader[ReadArguments], Read):
    name = "vault_read"
    description = "Read one of the user's notes, by its path in the vault."

    async def plan(self, args: ReadArguments, context: Context) -> Action:
        return Action(self.name, args.path, read_only=True, reads=(self._vault.locate(args.path),))


class VaultWrite(Tool[WriteArguments]):
    name = "vault_write"
    arguments = WriteArguments
    idempotent = True

    def __init__(self, session: Session, vault: VaultFolder) -> None:
        self._session, self._vault = session, vault
        # The planner's mode forbids every change, so `Vault` judges this one by its task's.
        self._planner = session.row.kind == sessions.PLANNER
        when = "In your closing turn, save" if self._planner else "Save"
        self.description = (
            f"{when} a lasting lesson as a .md note under: {', '.join(vault.writable)}. "
            "To replace a note, read it first."
        )

    @property
    def suits_read_only(self) -> bool:
        return self._planner

    async def plan(self, args: WriteArguments, context: Context) -> Action:
        if self._planner:
            turn = (await self._session.runtime.db.read(load, self._session.row.root)).turn
            if not (turn and turn.closing):
                raise ToolError("Lessons are saved in your closing turn, and not before.")
        path = self._vault.locate(args.path, writing=True)
        return Action(self.name, args.path, self._planner, reads=(path,), diff=args.content)

    async def run(self, args: WriteArguments, intent: Intent, context: Context) -> Outcome:
        path = self._vault.locate(args.path, writing=True)
        seen = context.state.seen.get(path)
        digest = await asyncio.to_thread(self._vault.save, path, args.content, seen)
        return Outcome(f"Saved and committed {args.path}.", seen={path: digest})


class Vault(Feature):
    def __init__(self, session: Session, vault: VaultFolder) -> None:
        super().__init__(session)
        self._vault = vault

    def tools(self) -> Sequence[Tool[Any]]:
        vault = self._vault
        writing = [VaultWrite(self.session, vault)] if vault.writable else []
        return [VaultSearch(vault), VaultRead(vault), *writing]

    async def before_call(self, call: str, action: Action) -> Verdict | None:
        """Judges a write as a change to that file, with the vault as the workspace."""
        if action.tool != VaultWrite.name:
            return None
        session, settings = self.session, self.session.state.settings
        if action.read_only:
            settings = (await session.runtime.db.read(sessions.find, session.row.root)).settings
        changes = tuple(FileChange(path, None, None) for path in action.reads)
        policy = Policy(
            settings.grant.mode, rules_for(session), self._vault.root, session.runtime.home
        )
        return replace(policy.judge(replace(action, read_only=False, changes=changes)), always=())


def features(session: Session) -> list[Feature]:
    config = session.environment.config.vault
    return [Vault(session, VaultFolder(config, session.runtime.home))] if config else []
