"""Forking sessions, naming them and finding them."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.errors import UsageError
from treadle.core.grant import RunSettings
from treadle.core.keys import NOTES, Survives, surviving
from treadle.core.state import State
from treadle.runtime.runtime import Runtime
from treadle.sessions import lease
from treadle.sessions.settings import new_budget
from treadle.sessions.validation import checked_id
from treadle.store import log, search, sessions
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow

MAX_QUERY_CHARS = 1000
EXCERPT_CHARS = 80


class Hit(NamedTuple):
    row: SessionRow
    # The session, perhaps a child of `row`, and the event that matched. Event 0 is its name.
    session: str
    seq: int
    excerpt: str


async def fork(
    runtime: Runtime, session: str, at: int | None = None, id: str | None = None
) -> SessionRow:
    """A new session with the events up to and including `at`, and the origin's latest grant."""
    new = checked_id(id)

    def check(tx: Tx) -> SessionRow:
        origin = sessions.find(tx, session)
        if at is not None and not 1 <= at <= origin.seq:
            raise UsageError(
                f"session {origin.id} has no event {at}: they run from 1 to {origin.seq}",
                f"`treadle show {origin.id} --json` gives each one's `seq`.",
            )
        check_unused(tx, new)
        return origin

    origin = await runtime.db.read(check)
    last, options = origin.settings, surviving(origin.settings.options, Survives.FORK)
    settings = replace(
        last, cwd=last.project, checkout=None, delegated=False, extra_tools=(), options=options
    )
    settings = await runtime.lifecycle.prepare_fork(origin, new, at, settings)

    def copy(tx: Tx) -> SessionRow:
        origin = check(tx)
        log.copy(tx, origin, new, "chat", at or origin.seq)
        detach(tx, new, origin.id, settings)
        return sessions.find(tx, new)

    return await runtime.db.write(copy)


def check_unused(tx: Tx, id: str) -> None:
    if taken := sessions.called(tx, id):
        raise UsageError(f"{id!r} already means the session {taken.id}", "Choose another name.")


def detach(tx: Tx, id: str, origin: str, settings: RunSettings) -> None:
    """Makes a copied log a session of its own, at rest, that has spent nothing."""
    state = log.load(tx, id)
    log.describe_copy(tx, id, state)
    forked = ev.Forked(origin, _notes_to_keep(state))
    own = ev.SettingsChanged(replace(settings, budget=new_budget()))
    lease.append(tx, id, forked, own)


def _notes_to_keep(state: State) -> tuple[str, ...]:
    def is_kept(topic: str) -> bool:
        # An imported file can hold anything.
        with suppress(KeyError, msgspec.ValidationError):
            return Survives.FORK in NOTES[topic].survives and bool(NOTES[topic].get(state))
        return False

    return tuple(filter(is_kept, state.notes))


async def name(runtime: Runtime, session: str, title: str) -> SessionRow:
    """The id stays, because children, jobs and scripts refer to it."""
    title = " ".join(title.split())
    if not 0 < len(title) <= sessions.TITLE_LENGTH or not title.isprintable():
        raise UsageError(f"a name has from 1 to {sessions.TITLE_LENGTH} printable characters")

    def rename(tx: Tx) -> SessionRow:
        id = sessions.find(tx, session).id
        if (root := sessions.root_of(id)) != id:
            raise UsageError(f"{id} is a child session", f"Name its root, {root}.")
        if (taken := sessions.called(tx, title)) and taken.id != id:
            check_unused(tx, title)
        search.set_name(tx, id, title)
        return sessions.find(tx, id)

    return await runtime.db.write(rename)


async def find(runtime: Runtime, text: str) -> list[Hit]:
    """The root sessions in which one turn, or the name, holds every word. The newest is first."""
    words = sessions.folded(text).split()
    if not 0 < len(words) <= search.MAX_WORDS or len(text) > MAX_QUERY_CHARS:
        raise UsageError(
            f"a search has from 1 to {search.MAX_WORDS} words, "
            f"in at most {MAX_QUERY_CHARS:,} characters"
        )

    def look(tx: Tx) -> list[Hit]:
        # A root sorts before its children, so its own match is the one that stands.
        found = sorted(search.matches(tx, words).items(), reverse=True)
        places = {sessions.root_of(session): (session, seq) for session, seq in found}
        rows = [row for row in sessions.roots(tx) if row.id in places] if places else []
        return [_hit(tx, row, *places[row.id], words[0]) for row in rows]

    return await runtime.db.read(look)


def _hit(tx: Tx, row: SessionRow, session: str, seq: int, word: str) -> Hit:
    if seq == search.NAME:
        return Hit(row, session, seq, sessions.find(tx, session).title)
    found = log.read_to_show(tx, session, seq - 1, 1)
    text = " ".join(search.text_of(found[0].event).split()) if found else ""
    start = max(0, text.casefold().find(word) - EXCERPT_CHARS // 4)
    return Hit(row, session, seq, "…" * (start > 0) + text[start : start + EXCERPT_CHARS])


def lineage(rows: Sequence[SessionRow]) -> list[tuple[int, SessionRow]]:
    """The rows with their depths, each followed by its forks. Siblings keep their order."""
    created = {row.id: row.created for row in rows}
    below: dict[str | None, list[SessionRow]] = defaultdict(list)
    for row in rows:
        origin = sessions.root_of(row.origin or "")
        # A younger session has only taken the id of an origin that was deleted.
        below[origin if created.get(origin, row.created) < row.created else None].append(row)
    ordered, waiting = [], [(0, row) for row in reversed(below[None])]
    while waiting:
        ordered.append(entry := waiting.pop())
        waiting += [(entry[0] + 1, row) for row in reversed(below[entry[1].id])]
    return ordered
