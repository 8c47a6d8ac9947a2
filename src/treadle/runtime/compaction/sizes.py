"""How many tokens a request is, and how many its model takes."""

import re
from collections.abc import Sequence
from itertools import takewhile

import msgspec

from treadle.core import events as ev
from treadle.core.content import Value
from treadle.core.errors import ModelError
from treadle.core.keys import Note
from treadle.core.regex import lazy_compile
from treadle.core.state import State
from treadle.models.encoded_history import BYTES_PER_TOKEN, TOKENS_PER_IMAGE
from treadle.runtime.session import Session

# What an API wraps a turn in.
TOKENS_PER_TURN = 15
# An overflow that names no limit never teaches a smaller window than this.
LEAST_WINDOW = 4096

_STATED_WINDOW = lazy_compile(
    r"(?:maximum (?:context|prompt|model) length(?: is| of)?|tokens allowed|context size"
    r"|token limit:|tokens >) \(?(\d[\d,]{3,11})",
    re.IGNORECASE,
)
# What was learned holds until the model, its address or the window that was given changes.
Setup = tuple[str, str | None, int | None]


class LearnedWindow(Value, frozen=True, rename={"setup": "for"}):
    setup: Setup
    tokens: int


WINDOW = Note[LearnedWindow]("compaction.window")


def tokens_in(text: str) -> int:
    return len(msgspec.json.encode(text)) // BYTES_PER_TOKEN


def weight(turn: ev.Turn) -> int:
    """An estimate of the turn's tokens."""
    if isinstance(turn, ev.Reply):
        return TOKENS_PER_TURN + len(msgspec.json.encode(turn.parts)) // BYTES_PER_TOKEN
    return TOKENS_PER_TURN + tokens_in(turn.text) + len(turn.images) * TOKENS_PER_IMAGE


def total(turns: Sequence[ev.Turn]) -> int:
    return sum(map(weight, turns))


def overhead(session: Session) -> int:
    """The system prompt and the tools, which no compaction can shorten."""
    return session.feature_set.size // BYTES_PER_TOKEN


def next_request(session: Session) -> int:
    """The latest bill and an estimate of what came after it, or else an estimate of it all."""
    state = session.state
    if not state.billed:
        return overhead(session) + total(state.history)
    unbilled = takewhile(lambda turn: not isinstance(turn, ev.Reply), reversed(state.history))
    return state.billed + total(list(unbilled))


async def window_of(session: Session) -> int | None:
    state = session.state
    told = state.settings.context_window or (await session.model.info()).context_window
    note = WINDOW.get(state)
    learned = note.tokens if note and note.setup == _setup(state) else None
    return min(filter(None, [told, learned]), default=None)


async def price_step_of(session: Session) -> int | None:
    """The size past which a request costs more for each token. A window that is given beats it."""
    if session.state.settings.context_window:
        return None
    return (await session.model.info()).price_step


async def learn_window(session: Session, error: ModelError) -> None:
    """Remembers the limit that an overflow names, or else the size that was too much."""
    stated = _STATED_WINDOW.search(error.message)
    named = int(stated[1].replace(",", "")) if stated else 0
    tokens = named or max(next_request(session), LEAST_WINDOW)
    known = await window_of(session)
    if known is None or tokens < known:
        await session.commit(WINDOW.event(LearnedWindow(_setup(session.state), tokens)))


def _setup(state: State) -> Setup:
    return state.settings.model, state.settings.base_url, state.settings.context_window
