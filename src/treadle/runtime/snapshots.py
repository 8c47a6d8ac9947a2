"""Records the workspace before a run's first effect and after its last."""

import asyncio
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.core.events import Ending, Noted
from treadle.core.grant import Action
from treadle.core.live import Notice
from treadle.core.text import one_line
from treadle.runtime.feature import Feature
from treadle.runtime.permissions import policy_for
from treadle.runtime.session import Session
from treadle.workspace import snapshots
from treadle.workspace.git import GitError
from treadle.workspace.snapshots import TOO_LARGE, Snapshot, Store

TOPIC = "snapshots"
SLOW_SECONDS = 1.0
MAX_NOTICE_CHARS = 400

_taking: WeakKeyDictionary[Session, asyncio.Lock] = WeakKeyDictionary()


class Span(Struct, frozen=True):
    """One run's snapshots. With no `before`, none could be taken."""

    run: int
    top: str = ""
    folder: str = ""
    before: Snapshot | None = None
    after: Snapshot | None = None

    def store(self, home: Path) -> Store:
        return snapshots.store_at(home, Path(self.top), Path(self.folder))


def span_in(note: Any) -> Span:
    return msgspec.convert(note, Span)


async def tree_hash(session: Session) -> str:
    """The id of the workspace's tree as it is now. May raise `GitError` or `OSError`."""
    store = await asyncio.to_thread(snapshots.store_for, session.runtime.home, session.cwd)
    return (await take(session, store)).tree


def _left_out(session: Session) -> snapshots.Hidden:
    """What the rules hide, and this process's own output, which grows with every event."""
    hidden, outputs = policy_for(session).hider(), []
    for descriptor in (1, 2):
        with suppress(OSError):
            if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                outputs.append(status)

    def left_out(path: str | Path) -> bool:
        with suppress(OSError):
            if any(os.path.samestat(os.lstat(path), output) for output in outputs):
                return True
        return hidden(str(path))

    return left_out


async def take(session: Session, store: Store) -> Snapshot:
    """The files as they are now. May raise `GitError` or `OSError`."""
    slow = Notice("taking a snapshot of the files, for undo")
    timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, session.show, slow)
    try:
        return await asyncio.to_thread(snapshots.take, store, _left_out(session))
    finally:
        timer.cancel()


def _span(session: Session) -> Span | None:
    note = session.state.notes.get(TOPIC)
    return span_in(note) if note and note["run"] == session.state.run.number else None


async def _record(session: Session, span: Span, text: str = "") -> None:
    await session.commit(Noted(TOPIC, msgspec.to_builtins(span), one_line(text, MAX_NOTICE_CHARS)))


def _owner(session: Session) -> Session:
    """A child that shares its parent's directory makes its parent's changes."""
    driver = session.runtime.drivers.get(session.row.parent or "")
    if driver and driver.session.state.unfinished and driver.session.cwd == session.cwd:
        return _owner(driver.session)
    return session


async def _take_before(session: Session) -> None:
    span = Span(session.state.run.number)
    try:
        store = await asyncio.to_thread(snapshots.store_for, session.runtime.home, session.cwd)
        before = await take(session, store)
        skipped = store.facts(before).skipped
    except (GitError, OSError) as error:
        return await _record(session, span, f"no snapshot, so undo cannot restore files: {error}")
    span = replace(span, top=str(store.top), folder=str(store.folder), before=before)
    return await _record(session, span, "" if TOPIC in session.state.notes else _large(skipped))


def _large(skipped: dict[str, str], known: dict[str, str] | None = None) -> str:
    paths = [
        path for path, why in skipped.items() if why == TOO_LARGE and path not in (known or ())
    ]
    return f"undo does not cover files {TOO_LARGE}: {', '.join(sorted(paths))}" if paths else ""


class Snapshots(Feature):
    async def before_effect(self, call: str, action: Action) -> None:
        if self.session.state.settings.grant.mode == "read-only":
            return
        owner = _owner(self.session)
        async with _taking.setdefault(owner, asyncio.Lock()):
            if not _span(owner):
                await _take_before(owner)

    async def at_ending(self, status: Ending) -> None:
        session = self.session
        if not ((span := _span(session)) and span.before):
            return
        store = span.store(session.runtime.home)
        try:
            after = await take(session, store)
            text = _large(store.facts(after).skipped, store.facts(span.before).skipped)
        except (GitError, OSError) as error:
            after, text = None, f"no closing snapshot, so undo cannot restore files: {error}"
        await _record(session, replace(span, after=after), text)


def features(session: Session) -> list[Feature]:
    return [Snapshots(session)]
