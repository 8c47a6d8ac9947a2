"""Decides which findings, alerts and endings a peer is sent, and when. No source can flood them.

Each decision is one commit with the keys that it uses up, so a crash neither loses nor repeats one.
"""

import time
from collections import defaultdict
from typing import NamedTuple

from treadle.bots import tables
from treadle.bots.tables import Peer
from treadle.core.text import one_line
from treadle.store import alerts, findings, sessions, spend
from treadle.store.database import Tx
from treadle.work.marks import read_marks

# Of one loop's findings and alerts, of its endings, or of one session's.
MAX_PER_HOUR = 5
# More than this many at once are sent as one list.
MAX_AT_ONCE = 5
MAX_LISTED = 15
MAX_LINE_CHARS = 160
HOUR, DAY = 3600, 86_400


class News(NamedTuple):
    key: str
    # What it counts against.
    source: str
    # It stands for the news in a list.
    line: str


class Plan(NamedTuple):
    singly: list[News]
    listed: list[News]
    # The keys of what is not worth a message, and of the allowances that are used up.
    spent: list[str]


def plan(tx: Tx, peer: Peer, followed: str) -> Plan:
    """Works out what to send now. What is over its source's allowance waits for the next hour."""
    now, found = time.time(), Plan([], [], [])
    by_source = defaultdict[str, list[News]](list)
    for each in (
        *_findings(tx, peer, followed, found.spent),
        *_endings(tx, peer, now, found.spent),
    ):
        by_source[each.source].append(each)
    for source, news in by_source.items():
        slots = (f"allowance:{int(now // HOUR)}:{n}:{source}" for n in range(MAX_PER_HOUR))
        free = [slot for slot in slots if not tables.is_used(tx, peer, slot)]
        if len(news) <= len(free):
            found.singly.extend(news)
            found.spent.extend(free[: len(news)])
        elif free:
            found.listed.extend(news)
            found.spent.append(free[0])
    if len(found.singly) > MAX_AT_ONCE:
        return Plan([], found.singly + found.listed, found.spent)
    return found


def post(tx: Tx, peer: Peer, planned: Plan) -> None:
    for key in (*planned.spent, *(each.key for each in planned.listed)):
        tables.use_up(tx, peer, key)
    for each in planned.singly:
        tables.release(tx, peer, each.key)
    if listed := planned.listed:
        lines = [one_line(each.line, MAX_LINE_CHARS) for each in listed[:MAX_LISTED]]
        lines += [f"and {len(listed) - MAX_LISTED:,} more"] * (len(listed) > MAX_LISTED)
        text = "\n".join([*lines, "`treadle inbox` and `treadle report` have them in full."])
        tables.post(tx, peer, f"list:{listed[0].key}", text)


def _findings(tx: Tx, peer: Peer, followed: str, spent: list[str]) -> list[News]:
    news = []
    for each in findings.select(tx, tables.UNPOSTED_FINDINGS, tables.since(tx, peer), *peer):
        # The failure of the session that they follow has been told as its ending.
        if each.session == followed and alerts.cause_of(each) == "failed":
            spent.append(each.id)
            continue
        row = sessions.get(tx, each.session or "")
        # What one run finds comes together, and so can be one list.
        if each.kind == "finding" and row and row.held:
            continue
        loop = each.loop or (row and spend.loop_of(row.settings.budget))
        # A loop whose runs fail must not crowd out what it finds.
        source = f"{each.kind} of {loop}" if loop else f"alert in {each.session}"
        line = f"{each.id} · {each.kind} · {loop or each.session}: {each.text}"
        news.append(News(each.id, source, line))
    return news


def _endings(tx: Tx, peer: Peer, now: float, spent: list[str]) -> list[News]:
    news = []
    for key in tables.held(tx, peer):
        if (row := sessions.get(tx, tables.ending_in(key)[0])) is None:
            spent.append(key)
            continue
        loop = spend.loop_of(row.settings.budget)
        if loop and not (row.settings.checkout and read_marks(tx, [row])):
            # It has left nothing to merge, so one such run a day is enough to show that it works.
            daily = f"daily:{int(now // DAY)}:{loop}"
            if daily in spent or tables.is_used(tx, peer, daily):
                spent.append(key)
                continue
            spent.append(daily)
        source = f"ending of {loop}" if loop else f"ending in {row.id}"
        news.append(News(key, source, f"{row.id} · completed: {row.title}"))
    return news
