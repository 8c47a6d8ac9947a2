"""Handles replies that lead nowhere: empty, cut off, a call written as text, or a refusal.

The model is told, and asked again. Each kind has its own bound on a streak of such replies, and a
good reply ends the streak. The counts are a note in the log.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from treadle.core import events as ev
from treadle.core.content import Value
from treadle.core.grant import Action, Verdict
from treadle.core.history import shortened
from treadle.core.keys import Note
from treadle.core.next_action import open_jobs
from treadle.core.state import State
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.settings.acp import is_agent
from treadle.settings.options import SCHEMA

MAX_QUOTED_CHARS = 1000
# What these record is the session's product, so no words have to follow them.
REPORTING_TOOLS = ("verdict", "plan", "decide")
# So is a loop's finding, but it can come in the middle of the work.
FINDING_TOOL = "report"
# A reply that is nothing but this. Open models refuse so, and their servers do not mark it.
STOCK_REFUSAL = (
    r"(?i)(?:(?:I['\u2019]m |I am )?sorry,? (?:but )?)?I (?:can['\u2019]?t|cannot|won['\u2019]t) "
    r"(?:help|assist|comply|continue) with (?:that|this)(?: request)?\.?"
    r"(?:\s+(?:Is there (?:anything|something) else|How else can|Let me know if)[^.?\n]*[.?])?"
)


class Streak(Value, frozen=True):
    # The run and the reply that it has reached.
    at: tuple[int, int]
    counts: dict[str, int]


STREAK = Note[Streak]("weak_replies")


class Weakness(NamedTuple):
    name: str
    # How often the model is asked again.
    retries: int
    notice: str
    cause: str
    hint: str = ""


EMPTY = Weakness(
    "empty",
    3,
    "Your reply had no text and no valid tool call. Go on with the task or, if it is done, give "
    "your final answer.",
    "the model's reply was empty",
)
TEXT_CALL = Weakness(
    "text_call",
    3,
    "Your reply has a tool call written as text, so nothing ran. Make it as a real tool call. If "
    "you only meant to quote it, put it in a code block and explain it afterwards.",
    "the model wrote a tool call as text",
    "If you run its server, turn on tool calling there, with this model's template and parser.",
)
REFUSAL = Weakness(
    "refusal",
    2,
    "Your reply ended as a refusal. If that was a mistake, go on with the task. If you will not do "
    "it, say why, with give_up if you have that tool.",
    "the model declined to go on",
    "Rewording the task may help.",
)
CUT_ANSWER = Weakness(
    "cut_answer",
    2,
    "Your reply reached the token limit. Go on from exactly where it was cut.",
    "the model's answer did not fit its token limit",
    "Ask for a shorter answer, or for it to be written to a file.",
)
CUT_THOUGHT = Weakness(
    "cut_thought",
    8,
    "Your reply reached the token limit while you were thinking. Go on from where the thought was "
    "cut, without starting again, and act as soon as you can.",
    "the model used its whole output limit on thinking",
    "Lower --think, or raise the model's `max_output` in the config.",
)


class RefusedCalls(Feature):
    """Denies the calls of a reply that ended as a refusal, which an older log may still hold."""

    async def before_call(self, call: str, action: Action) -> Verdict | None:
        if _was_refused(self.session.state):
            return Verdict("deny", "the reply that made this call ended as a refusal")
        return None

    async def take_turn(self) -> bool:
        state = self.session.state
        if _was_refused(state) and isinstance(state.history[-1], ev.ToolResult):
            await self.session.commit(*_retry_or_fail(self.session, REFUSAL))
        return state.run.closing is not None


async def send_back(session: Session) -> bool:
    """Asks a model again after a weak reply, or fails the run. Says whether it did either."""
    weakness, running = _weakness(session), open_jobs(session.state).values()
    # Silence is one way to wait for a job.
    if weakness is EMPTY and not all(job.started.service for job in running):
        return False
    if weakness is EMPTY and (answer := _standing_answer(session.state)) is not None:
        await session.commit(ev.Concluded(answer))
        return False
    if weakness:
        await session.commit(*_retry_or_fail(session, weakness))
    return weakness is not None


def _was_refused(state: State) -> bool:
    reply = state.run.last_reply
    return reply is not None and reply.stop == "refusal"


def _weakness(session: Session) -> Weakness | None:
    run = session.state.run
    reply = run.last_reply
    # After a reply with calls, it is one of them that gave the answer. Another agent has a loop
    # of its own, and says itself how its turn ended.
    if reply is None or reply.calls or is_agent(reply.model):
        return None
    if reply.stop == "refusal":
        return REFUSAL
    if reply.stop == "length":
        return CUT_ANSWER if reply.text.strip() else CUT_THOUGHT
    return _weakness_of(run.answer, session)


def _weakness_of(answer: str, session: Session) -> Weakness | None:
    if not answer.strip():
        return EMPTY
    if len(answer) < MAX_QUOTED_CHARS and re.fullmatch(STOCK_REFUSAL, answer.strip()):
        return REFUSAL
    # Every form of call has one of these, and most answers need not load the forms.
    if not any(mark in answer for mark in ("<", "{", "[", "default_api")):
        return None
    from treadle.runtime.text_calls import is_call

    wants_json = SCHEMA.get(session.state.settings) is not None
    return TEXT_CALL if is_call(answer, session.feature_set.known, wants_json=wants_json) else None


def _standing_answer(state: State) -> str | None:
    """What the model said beside a call that was its whole duty, if only silence has followed."""
    turns = (turn for turn in reversed(state.history) if not _says_nothing_new(turn))
    if not isinstance(result := next(turns, None), ev.ToolResult) or result.is_error:
        return None
    reply = next(turn for turn in turns if isinstance(turn, ev.Reply))
    called = next(call.name for call in reply.calls if call.id == result.call)
    is_last_finding = called == FINDING_TOOL and EMPTY.name in _streak(state)
    return reply.text if called in REPORTING_TOOLS or is_last_finding else None


def _says_nothing_new(turn: ev.Turn) -> bool:
    """An empty reply or its notice, or a notice that only informs."""
    if isinstance(turn, ev.Reply):
        return not (turn.calls or turn.text.strip())
    if isinstance(turn, ev.ToolResult) or turn.source == "user":
        return False
    return not turn.needs_reply or turn.text == EMPTY.notice


def _streak(state: State) -> dict[str, int]:
    """The weak replies that came straight before the latest one, by kind."""
    noted = STREAK.get(state)
    return noted.counts if noted and noted.at == (state.run.number, state.reply_count - 1) else {}


def _retry_or_fail(session: Session, weakness: Weakness) -> Sequence[ev.Event]:
    state, run = session.state, session.state.run
    counts = _streak(state)
    count = counts.get(weakness.name, 0) + 1
    if count <= weakness.retries:
        streak = Streak((run.number, state.reply_count), counts | {weakness.name: count})
        return [STREAK.event(streak), ev.Message(weakness.notice, source="runtime")]

    said = run.answer if weakness is CUT_ANSWER else shortened(run.answer, MAX_QUOTED_CHARS)
    text = f"{weakness.cause}, {count} times." + (f" It said:\n{said}" if said.strip() else "")
    if state.settings.delegated:
        return [ev.Closing("failed", text)]
    way_on = f"Resume to ask again, or try `treadle run --session {session.id} --model M PROMPT`."
    hint = f"{weakness.hint} {way_on}".strip()
    return [ev.Closing("failed", f"{text}\n  {hint}", resumable=True)]
