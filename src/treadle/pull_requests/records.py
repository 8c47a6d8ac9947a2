"""Reads what a session's log says of its pull request, and notes that it was merged."""

from typing import Any

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.pull_requests import PUBLICATION, SEEN, Publication, Push
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.work import DISPOSAL, Disposal


def read_publication(tx: Tx, session: str) -> Publication | None:
    for record in select_events(tx, session, ["forked"], [PUBLICATION.name])[-1:]:
        # A fork's log begins with a copy of its origin's, whose pull request is not its own.
        if isinstance(record.event, ev.Noted):
            return PUBLICATION.decode(record.event.value)
    return None


def read_seen(tx: Tx, session: str) -> set[str]:
    notes = (record.event for record in select_events(tx, session, (), [SEEN.name]))
    batches = (SEEN.decode(note.value) for note in notes if isinstance(note, ev.Noted))
    return {key for batch in batches for key in batch or ()}


def merged_push(publication: Publication, pull: dict[str, Any]) -> Push | None:
    """Returns the last push that a merged pull request had. A later one came too late."""
    exact = (push for push in publication.pushes if push.commit == pull["head"]["sha"])
    push = next(exact, publication.last)
    if push and push == publication.last and publication.taken_in:
        return replace(push, tree=publication.taken_in)
    return push


def merged_note(publication: Publication, pull: dict[str, Any]) -> ev.Noted:
    push, into = merged_push(publication, pull), pull["base"]["ref"]
    disposal = Disposal("merged", push.tree if push else "", into)
    return DISPOSAL.event(disposal, f"merged into {into}: {publication.url}")
