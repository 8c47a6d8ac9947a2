"""Notices that the store was put back from an older copy, and asks before an effect is repeated.

Each intent is also listed beside the jobs. One that the log lacks was begun in a part of the
session that the store has lost.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from treadle.core import events as ev
from treadle.core.grant import Action, Verdict
from treadle.core.keys import Note
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.store import log
from treadle.store.database import Tx

FOLDER = ".intents"
# The digests of the actions that were begun in what the store has lost.
LOST_ACTIONS = Note[list[str]]("lost_intents")
RESTORED = "the store is older than this session's work, as after a restore from a backup"


class Listed(NamedTuple):
    seq: int
    key: str
    action: str


def list_path(jobs: Path, session: str, created: float) -> Path:
    return jobs / FOLDER / _digest([session, created])


def read_list(path: Path) -> list[Listed]:
    with suppress(FileNotFoundError):
        lines = (line.split() for line in path.read_text(errors="replace").splitlines())
        whole = (line for line in lines if len(line) == 3 and line[0].isdecimal())
        return [Listed(int(seq), key, action) for seq, key, action in whole]
    return []


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:16]


def _action_digest(action: Action) -> str:
    return _digest([action.tool, action.summary, action.command])


def _lost(tx: Tx, session: str, listed: list[Listed]) -> list[Listed]:
    """The intents at the end of the list that the log does not have."""
    lost = []
    for each in reversed(listed):
        found = log.read(tx, session, each.seq - 1, 1)
        if found and getattr(found[0].event, "key", None) == each.key:
            break
        lost.append(each)
    return lost


class RestoredStore(Feature):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._path = list_path(session.runtime.job_client.folder, session.id, session.row.created)
        # Whether no effect has been allowed since the loss.
        self._unheard = False

    async def open(self) -> None:
        session = self.session
        listed = read_list(self._path)
        if listed and (lost := await session.runtime.db.read(_lost, session.id, listed)):
            self._unheard = True
            actions = sorted({*self._lost_actions(), *(each.action for each in lost)})
            if actions != self._lost_actions():
                await session.commit(LOST_ACTIONS.event(actions, RESTORED))

    async def before_call(self, call: str, action: Action) -> Verdict | None:
        if action.read_only or not (lost := self._lost_actions()):
            return None
        if _action_digest(action) in lost:
            return Verdict("ask", f"{RESTORED}, and this was begun once already")
        return Verdict("ask", f"{RESTORED}, so this may have been done") if self._unheard else None

    async def at_ending(self, status: ev.Ending) -> None:
        closing = self.session.state.run.closing
        if self._lost_actions() and not (closing and closing.resumable):
            await self.session.commit(LOST_ACTIONS.event(None))

    def observe(self, record: ev.Record) -> None:
        if isinstance(intent := record.event, ev.Intent):
            self._unheard = False
            line = f"{record.seq} {intent.key} {_action_digest(intent.action)}\n"
            # A full disk is for the effect itself to report.
            with suppress(OSError):
                self._path.parent.mkdir(mode=0o700, exist_ok=True)
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
                with open(os.open(self._path, flags, 0o600), "wb", buffering=0) as file:
                    file.write(line.encode())

    def _lost_actions(self) -> list[str]:
        return LOST_ACTIONS.get(self.session.state) or []
