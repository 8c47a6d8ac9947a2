"""Which turns a compaction keeps. Pure, and in estimated tokens throughout."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from treadle.core import events as ev
from treadle.core.state import State
from treadle.runtime.compaction.sizes import TOKENS_PER_TURN, tokens_in, total, weight

# Shares of the space, which is the window less the system prompt and the tools.
RECENT_SHARE = 0.25
OLDER_REQUESTS_SHARE = 0.1
# The request and the latest step may take this much before they are cut.
KEPT_SHARE = 0.6
MAX_RECENT_TOKENS = 20_000
# A cut turn keeps at least this much, or it would say nothing.
LEAST_CUT_TOKENS = 40


class Choice(NamedTuple):
    """What a compaction keeps and drops. The first three fields are those of `Compacted`."""

    pinned: tuple[int, ...]
    start: int
    cuts: dict[int, int]
    # The turns that only a new summary will tell of.
    dropped: list[ev.Turn]


def choose(state: State, space: int) -> Choice:
    history, most = state.history, int(space * KEPT_SHARE)
    summary_at = len(state.compacted.pinned) if state.compacted else -1
    base = min(space, total(history))
    recent = min(int(base * RECENT_SHARE), MAX_RECENT_TOKENS)
    start = _start_of_recent(state, summary_at + 1, recent, most // 2)
    pinned = _requests(state, start, int(space * OLDER_REQUESTS_SHARE))
    cuts = _cuts({at: history[at] for at in (*pinned, *range(start, len(history)))}, most)
    dropped = [history[at] for at in range(start) if at != summary_at and at not in pinned]
    return Choice(pinned, start, cuts, dropped)


def _start_of_recent(state: State, earliest: int, allowed: int, longest_reply: int) -> int:
    """Whole steps that fit, and the latest even if it does not. A call stays with its result."""
    history = state.history
    replies = [at for at in range(earliest, len(history)) if isinstance(history[at], ev.Reply)]
    if not replies:
        return earliest
    start = replies.pop()
    if weight(history[start]) > longest_reply and not state.calls:
        # A reply may be signed, so it is never cut. What was said after its results stays.
        return 1 + max(at for at, turn in enumerate(history) if not isinstance(turn, ev.Message))
    allowed -= total(history[start:])
    while replies and (allowed := allowed - total(history[replies[-1] : start])) >= 0:
        start = replies.pop()
    return start


def _requests(state: State, start: int, allowed: int) -> tuple[int, ...]:
    """The run's request and the user's last word; then the first, and the newest that fit."""
    history = state.history
    said = [at for at, turn in enumerate(history) if _is_users(turn)]
    older = [at for at in said if at < start]
    pinned = {at for at in older if at in (state.run.request_at, said[-1])}
    for at in [*older[:1], *reversed(older)]:
        if at not in pinned and weight(history[at]) <= allowed:
            pinned.add(at)
            allowed -= weight(history[at])
    return tuple(sorted(pinned))


def _cuts(kept: dict[int, ev.Turn], allowed: int) -> dict[int, int]:
    """Cuts the longest turns first, and the user's only once the others are down to a quarter."""
    users = {at: turn for at, turn in kept.items() if _is_users(turn)}
    replies = {at: turn for at, turn in kept.items() if isinstance(turn, ev.Reply)}
    others = {at: turn for at, turn in kept.items() if at not in users and at not in replies}
    allowed -= total([*replies.values()])
    for_others = max(allowed - total([*users.values()]), allowed // 4)
    for_users = allowed - min(for_others, total([*others.values()]))
    return _cut_to(others, for_others) | _cut_to(users, for_users)


def _cut_to(turns: dict[int, ev.Turn], allowed: int) -> dict[int, int]:
    weights = {at: weight(turn) for at, turn in turns.items()}
    each = max(level([*weights.values()], allowed), TOKENS_PER_TURN + LEAST_CUT_TOKENS)
    return {
        at: characters(turn.text, each - TOKENS_PER_TURN)
        for at, turn in turns.items()
        if weights[at] > each
    }


def level(sizes: Sequence[int], allowed: int) -> int:
    """The highest cap on each size that keeps their sum within `allowed`."""
    caps = range(1, max(sizes, default=0) + 1)
    return bisect.bisect(caps, allowed, key=lambda cap: sum(min(size, cap) for size in sizes))


def characters(text: str, tokens: int) -> int:
    """How many of this text's characters make so many tokens."""
    return len(text) * tokens // max(tokens_in(text), 1)


def _is_users(turn: ev.Turn) -> bool:
    return isinstance(turn, ev.Message) and turn.source == "user"
