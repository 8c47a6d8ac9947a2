"""A session's state: the fold over its log.

`apply` changes the state in place, so an event costs the same however long the log is.
"""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.content import ToolCall
from treadle.core.grant import RunSettings

NOT_INHERITED = "This call was still open when the session was forked. Its result is not known."


class OpenCall(Struct):
    """A call of the latest reply, and how far it has come."""

    call: ToolCall
    # The token limit ended the reply inside this call.
    cut_off: bool = False
    question: ev.Question | None = None
    answer: str | None = None
    intent: ev.Intent | None = None
    result: ev.ToolResult | None = None


class Job(Struct):
    started: ev.JobStarted
    # The number of the reply that started it. Children of one reply report together.
    step: int
    outcome: str | None = None


class RunState(Struct):
    number: int
    settings: RunSettings
    steps: int = 0
    # The time that runners have driven it.
    seconds: float = 0.0
    # Replies that only a job's ending called for, since the user last spoke.
    wakeups: int = 0
    woken: bool = False
    needs_reply: bool = False
    last_reply: ev.Reply | None = None
    # The latest reply's text, after that of the replies which the token limit cut just before it.
    answer: str = ""
    cut_replies: int = 0
    parked: ev.Pause | None = None
    closing: ev.Closing | None = None
    ended: ev.RunEnded | None = None


class State(Struct):
    seq: int = 0
    at: float = 0.0
    latest: RunState | None = None
    # What the model is sent. A reply's results join it together, in the order of the calls.
    history: list[ev.Turn] = []
    calls: dict[str, OpenCall] = {}
    call_count: int = 0
    reply_count: int = 0
    questions: dict[str, ev.Question] = {}
    jobs: dict[str, Job] = {}
    # The ids of the jobs whose ending the model has not been told.
    open_jobs: list[str] = []
    seen: dict[str, str] = {}
    notes: dict[str, Any] = {}

    @property
    def run(self) -> RunState:
        """The latest run. A session is created together with its first."""
        assert self.latest is not None
        return self.latest

    @property
    def settings(self) -> RunSettings:
        return self.run.settings

    @property
    def unfinished(self) -> bool:
        return self.latest is not None and self.latest.ended is None


def fold(records: Iterable[ev.Record], state: State | None = None) -> State:
    state = state or State()
    for record in records:
        apply(state, record)
    return state


def apply(state: State, record: ev.Record) -> None:
    assert record.seq is not None
    event = record.event
    if state.unfinished and not state.run.parked and not isinstance(event, ev.Resumed):
        state.run.seconds += max(0.0, record.at - state.at)
    state.seq, state.at = record.seq, record.at

    match event:
        case ev.Reply():
            _add_reply(state, event)
        case ev.ToolResult():
            _add_result(state, event)
        case ev.Intent():
            state.calls[event.call].intent = event
        case ev.Message():
            _add_message(state, event)
        case ev.Question():
            _open_question(state, event)
        case ev.Answered():
            _close_question(state, event)
        case ev.JobStarted():
            state.jobs[event.id] = Job(event, state.reply_count)
            state.open_jobs.append(event.id)
        case ev.JobEnded() if event.id in state.open_jobs:
            _end_job(state, event)
        case ev.Noted(value=None):
            state.notes.pop(event.topic, None)
        case ev.Noted():
            state.notes[event.topic] = event.value
        case ev.ImagesDropped():
            state.history = [_without_images(turn, event.reason) for turn in state.history]
        case ev.RunStarted():
            _start_run(state, event)
        case ev.SettingsChanged():
            state.run.settings = event.settings
        case ev.Parked():
            state.run.parked = event.status
        case ev.Resumed():
            state.run.parked = None
        case ev.Closing():
            state.run.closing = event
            state.questions.clear()
        case ev.RunEnded():
            state.run.ended = event
        case ev.Forked():
            _leave_origin(state)


def _start_run(state: State, event: ev.RunStarted) -> None:
    before = state.latest
    state.latest = RunState(before.number + 1 if before else 1, event.settings)
    if before and event.continues:
        state.latest = replace(
            before,
            number=before.number + 1,
            settings=event.settings,
            parked=None,
            closing=None,
            ended=None,
        )


def _add_message(state: State, message: ev.Message) -> None:
    run = state.run
    state.history.append(message)
    if message.source == "user":
        run.wakeups, run.woken = 0, False
    run.needs_reply = run.needs_reply or message.needs_reply


def _add_reply(state: State, reply: ev.Reply) -> None:
    run = state.run
    state.history.append(reply)
    state.calls = {call.id: OpenCall(call) for call in reply.calls}
    if reply.stop == "length" and reply.parts and isinstance(last := reply.parts[-1], ToolCall):
        state.calls[last.id].cut_off = True
    state.call_count += len(state.calls)
    state.reply_count += 1
    run.steps += 1
    run.wakeups += run.woken
    run.woken = False
    run.last_reply = reply
    run.answer = (run.answer if run.cut_replies else "") + reply.text
    run.cut_replies = run.cut_replies + 1 if reply.stop == "length" and not state.calls else 0
    run.needs_reply = bool(state.calls) or reply.stop == "pause"


def _add_result(state: State, result: ev.ToolResult) -> None:
    state.calls[result.call].result = result
    state.seen.update(result.seen)
    results = [call.result for call in state.calls.values() if call.result]
    if len(results) == len(state.calls):
        state.history.extend(results)
        state.calls = {}


def _end_job(state: State, event: ev.JobEnded) -> None:
    job = state.jobs[event.id]
    job.outcome = event.outcome
    state.open_jobs.remove(event.id)
    if not state.run.needs_reply and not job.started.service:
        state.run.woken = True


def _open_question(state: State, question: ev.Question) -> None:
    state.questions[question.id] = question
    if question.call:
        call = state.calls[question.call]
        call.question, call.answer = question, None


def _close_question(state: State, event: ev.Answered) -> None:
    question = state.questions.pop(event.question)
    if question.call:
        state.calls[question.call].answer = event.answer
    state.run.wakeups = 0


def _without_images(turn: ev.Turn, reason: str) -> ev.Turn:
    if isinstance(turn, ev.Reply) or not turn.images:
        return turn
    return replace(turn, images=(), text=f"{turn.text}\n[The image was left out: {reason}]")


def _leave_origin(state: State) -> None:
    for call in list(state.calls.values()):
        if call.result is None:
            _add_result(state, ev.ToolResult(call.call.id, NOT_INHERITED, is_error=True))
    state.questions, state.jobs, state.open_jobs = {}, {}, []
    state.run.ended = state.run.ended or ev.RunEnded("stopped")
