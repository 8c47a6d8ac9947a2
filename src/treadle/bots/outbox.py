"""Fills the outbox from the store, and sends what is in it, one part at a time and in order.

A part is recorded after it is sent. A crash between the two repeats that one part and loses none.
"""

import asyncio
import logging

from treadle.bots import layout, news, tables
from treadle.bots.service import Part, Service, Undeliverable
from treadle.bots.tables import Following, Outgoing, Peer
from treadle.core.errors import NotFound, Settled
from treadle.core.events import RunEnded
from treadle.inbox import items, report
from treadle.runtime.runtime import Runtime
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.transcript.projection import outcome
from treadle.util.files import digest

# Not every commit of this process is announced, so the store is also looked at this often.
POLL_SECONDS = 1.0

logger = logging.getLogger(__name__)


async def keep_sending(runtime: Runtime, service: Service, peers: list[Peer]) -> None:
    """Fills the outbox and sends from it, until that fails."""
    while True:
        idle = True
        for peer in peers:
            if await runtime.db.read(_has_news, peer):
                await runtime.db.write(_collect, peer)
                idle = False
            if outgoing := await runtime.db.read(tables.next_outgoing, peer):
                await _send_part(runtime, service, peer, outgoing)
                idle = False
        if idle:
            await runtime.store_changed.wait(POLL_SECONDS)


async def _send_part(runtime: Runtime, service: Service, peer: Peer, outgoing: Outgoing) -> None:
    left = (await _parts(runtime, outgoing, service.max_units))[outgoing.parts_sent :]
    if not left:
        return await runtime.db.write(tables.finish, outgoing)
    key = digest(ascii((peer, outgoing.key, outgoing.parts_sent)))
    record = tables.count_part if len(left) > 1 else tables.finish
    try:
        await service.send(peer.id, left[0], key)
    except Undeliverable as error:
        # The rest goes with it, or buttons could follow a gap.
        record = tables.finish
        fields = {"service": peer.service, "peer": peer.id, "reason": str(error)}
        logger.warning("chat message refused", extra=fields)
    await runtime.db.write(record, outgoing)
    return await asyncio.sleep(service.pace_seconds)


async def _parts(runtime: Runtime, outgoing: Outgoing, max_units: int) -> list[Part]:
    if outgoing.text is not None:
        return layout.of_text(runtime.environment(None).clean_text(outgoing.text), max_units)
    if outgoing.key.startswith(tables.ENDING):
        entry = await report.describe_ending(runtime, *tables.ending_in(outgoing.key))
        return [layout.of_ending(entry, max_units)] if entry else []
    try:
        return layout.of_question(await items.item(runtime, outgoing.key), max_units)
    except (Settled, NotFound):
        return []


def _has_news(tx: Tx, peer: Peer) -> bool:
    if (following := tables.following(tx, peer)) is None:
        return False
    row = sessions.get(tx, following.session)
    # It is read once a run has ended, and not at every step.
    ended = row and (row.seq if row.finished else row.run_seq - 1) > following.seq
    if ended or _is_gone(tx, following) or tables.since(tx, peer) is None:
        return True
    return bool(tables.unposted_questions(tx, peer)) or any(news.plan(tx, peer, following.session))


def _is_gone(tx: Tx, following: Following) -> bool:
    """Says whether the session has been deleted, in which case another may take its name."""
    row = sessions.get(tx, following.session)
    return (row.seq if row else 0) < following.seq


def _collect(tx: Tx, peer: Peer) -> None:
    following = tables.following(tx, peer)
    assert following
    session, seq = following.session, 0 if _is_gone(tx, following) else following.seq
    records = log.read_to_show(tx, session, seq)
    for record in records:
        if isinstance(ended := record.event, RunEnded):
            key = f"ended:{session}:{record.seq}:{record.at}"
            tables.post(tx, peer, key, outcome(ended).message)
    tables.follow(tx, peer, session, seq + len(records))
    for id in tables.unposted_questions(tx, peer):
        tables.post(tx, peer, id, None)
    news.post(tx, peer, news.plan(tx, peer, session))
