"""Turns records into entries, and holds the wording of every remark.

A feature has its say through the `text` of a note, or a live `Notice`.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from treadle.core import events as ev
from treadle.core import live
from treadle.core.content import Thinking, ToolCall, narration
from treadle.core.grant import Action, RunSettings
from treadle.core.next_action import OUTAGE
from treadle.core.text import counted, one_line
from treadle.models.codec import json_object
from treadle.runtime.child_runs import session_of
from treadle.runtime.questions import RETRY
from treadle.tools.todo import EDITED, TODO
from treadle.transcript import entries
from treadle.transcript.entries import Entry, Remark
from treadle.transcript.output import last_states, without_promise

MAX_LINE_CHARS = 200
MAX_PROMPT_CHARS = 40
# The note that reports a preflight. The message after it tells the model the same.
PREFLIGHT_TOPIC = "preflight"
SILENT = (
    # The model is sent these, and the user has no use for them.
    ev.ContextStarted,
    ev.PromptChanged,
    # An inner call has a result of its own.
    ev.SubAnswer,
    ev.SubAnswersKept,
    # Its call's result tells of it.
    ev.JobStarted,
    # The run's ending follows, with the same text.
    ev.Closing,
    ev.Foreign,
)


class _Memory:
    """What the wording of a session's next entries depends on."""

    def __init__(self) -> None:
        self.streamed = {"text": "", "thinking": ""}
        self.last_text = ""
        self.setup = ""
        # The first line of each open question, and its call.
        self.questions: dict[str, tuple[str, str | None]] = {}
        self.under = "", ""
        # The tools and the open jobs of calls that have no result yet, by call.
        self.tools: dict[str, str] = {}
        self.jobs: dict[str, str] = {}
        self.repeated_at: int | None = None
        # The prompts of the runs in effect, by their first events, and the same before each undo.
        self.prompts: dict[int, str] = {}
        self.before_undos: list[dict[int, str]] = []

    def end_stream(self) -> entries.StreamEnded:
        self.streamed = {"text": "", "thinking": ""}
        return entries.StreamEnded()


class Projection:
    """Takes the records of a session and its children in order, from any point of the log."""

    def __init__(self) -> None:
        self._sessions: dict[str, _Memory] = defaultdict(_Memory)
        # The sessions that wait for their provider, which is then why a run is queued.
        self._in_outage: set[str] = set()

    def add(self, record: ev.Record) -> list[Entry]:
        """Returns the entries that this record adds to the transcript of its session."""
        session, event = record.session, record.event
        memory, seq = self._sessions[session], record.seq or 0
        match event:
            case ev.JobStarted():
                memory.jobs[event.call] = event.id
                if event.kind == "agent":
                    self._sessions[session_of(event)].under = session, event.call
            case ev.RunStarted(continues=False):
                memory.prompts[seq] = ""
            case ev.Message(source="user") if memory.prompts:
                run = next(reversed(memory.prompts))
                memory.prompts[run] = memory.prompts[run] or one_line(event.shown, MAX_PROMPT_CHARS)
            case ev.Noted(topic, {"checks": [_, *_]}) if topic == PREFLIGHT_TOPIC:
                memory.repeated_at = seq + 1
            case ev.Message(text, source="runtime") if text.startswith(EDITED):
                # The note before it has the list.
                return []
            case ev.Message(source="runtime") if seq == memory.repeated_at:
                return []
            case ev.Noted(topic, value) if topic == OUTAGE:
                (self._in_outage.add if value else self._in_outage.discard)(session)
            case ev.Parked("queued") if not self._in_outage:
                return [entries.Queued("queued: waiting for a runner", "faint")]
        if isinstance(event, SILENT):
            return []
        return [*_conversation(event, memory)] or [*_course(event, memory)] or [*_notices(record)]

    def is_in_outage(self, session: str) -> bool:
        return session in self._in_outage

    def streamed(self, session: str) -> str:
        """Returns the deltas so far of the text that is still coming."""
        return self._sessions[session].streamed["text"]

    def started_by(self, child: str) -> tuple[str, str]:
        """Returns the session and the call that started a child. Both are empty if unknown."""
        return self._sessions[child].under


def _conversation(event: ev.Event, memory: _Memory) -> Iterator[Entry]:
    """Yields what is said, called and asked."""
    match event:
        case ev.Message(text, images, source="user"):
            yield entries.UserText(text, images, event.typed or "")
        case ev.Message(text, images):
            # It may quote what a job or a check printed.
            yield entries.RuntimeText(last_states(text), images)
        case live.Fragment(kind, text):
            memory.streamed[kind] += text
            yield entries.Delta(kind, text)
        case ev.Reply():
            yield from _reply(event, memory)
        case ev.Concluded(text, is_json) if text.strip() and text != memory.last_text:
            yield entries.ModelText(text, text, is_json=is_json)
        case ev.InnerCall(call=call):
            memory.tools[call.id] = call.name
            yield _call_made(call, inner=True)
        case live.CallStarted(call, tool, summary):
            yield entries.CallRunning(call, tool, summary)
        case ev.Intent(call, action):
            yield entries.CallRunning(call, action.tool, action.summary, paths_of(action))
        case live.CallOutput(call, text):
            yield entries.CallPrinted(call, text)
        case ev.ToolResult(call, text, is_error, images, diff):
            if job := memory.jobs.pop(call, ""):
                text = without_promise(text)
            # In a file or a page, a carriage return rewrites nothing.
            if memory.tools.pop(call, "") not in entries.QUIET_TOOLS:
                text = last_states(text)
            yield entries.CallEnded(call, text, is_error, diff, images, job)
        case ev.JobEnded(id, ending):
            memory.jobs = {call: job for call, job in memory.jobs.items() if job != id}
            yield entries.JobOutcome(id, ending)
        case ev.Question(id, text=text):
            line = _first_line(text)
            memory.questions[id] = line, event.call
            detail = text * (line != text)
            yield entries.QuestionPut(f"asked: {line}", "faint", detail, question=event)
        case ev.Answered(id, answer):
            line = _first_line(answer)
            asked, about = memory.questions.pop(id, ("", None))
            text = f"answered: {line} ({asked})" if asked else f"answered: {line}"
            if answer == RETRY and about is None:
                # Nobody typed this: it is how `resume` answers a limit.
                text = "resumed"
            yield entries.AnswerGiven(text, "faint", answer * (line != answer), call=about)


def _reply(reply: ev.Reply, memory: _Memory) -> Iterator[Entry]:
    streamed, narrated = memory.streamed, narration(reply.parts)
    yield memory.end_stream()
    thinking = [part for part in reply.parts if isinstance(part, Thinking)]
    thought = "\n\n".join(part.text for part in thinking if part not in narrated)
    if thought.strip():
        all_seen = streamed["thinking"] == "".join(part.text for part in thinking)
        rest = "" if all_seen else thought.removeprefix(streamed["thinking"])
        yield entries.Thought(thought, rest)
    if (text := reply.text).strip():
        memory.last_text = text
        yield entries.ModelText(text, text.removeprefix(streamed["text"]), reply.model)
    for words in (part.text.strip() for part in narrated):
        yield entries.ModelText(words, words, reply.model)
    memory.tools |= {call.id: call.name for call in reply.calls}
    yield from (_call_made(call, inner=False) for call in reply.calls)
    yield entries.ContextSize(reply.usage.tokens)


def _call_made(call: ToolCall, *, inner: bool) -> entries.CallMade:
    """Sums a call up by its first text (its command, path or task) and any short others."""
    if (arguments := json_object(call.arguments)) is None:
        arguments = {"not JSON": call.arguments}
    texts = [value for value in arguments.values() if isinstance(value, str)]
    short = [text for text in texts[1:] if "\n" not in text and len(text) <= MAX_LINE_CHARS]
    summary = " · ".join(texts[:1] + short)
    return entries.CallMade(call.id, call.name, summary, arguments, inner)


def paths_of(action: Action) -> tuple[str, ...]:
    return (*action.reads, *(change.path for change in action.changes))


def _course(event: ev.Event, memory: _Memory) -> Iterator[Entry]:
    """Yields how runs begin and end, and what becomes of their history."""
    match event:
        case ev.RunStarted(settings):
            memory.setup, memory.last_text = _setup(settings), ""
            yield entries.ModeInUse(settings.grant.mode, begins_run=True)
        case ev.SettingsChanged(settings, reason):
            before, memory.setup = memory.setup, _setup(settings)
            yield entries.ModeInUse(settings.grant.mode, begins_run=False)
            if reason or before not in ("", memory.setup):
                yield Remark(reason or f"now {memory.setup}")
        case ev.Resumed():
            yield memory.end_stream()
        case live.Retrying():
            yield memory.end_stream()
            yield Remark(str(event), "warning")
        case ev.RunEnded():
            yield memory.end_stream()
            yield outcome(event)
        case ev.Compacted(summary=summary, tokens_before=before, tokens_after=after):
            # An imported compaction has no counts.
            counts = f": about {before:,} tokens to {after:,}" if before else ""
            yield Remark(f"compacted{counts}", "faint", summary)
            yield entries.ContextSize(after)
        case ev.Forked(origin):
            yield entries.ForkPoint(f"forked from {one_line(origin)}", "faint", origin=origin)
        case ev.Adopted(origin):
            yield Remark(f"the conversation goes on from that of {one_line(origin)}", "faint")
            yield entries.ContextSize(event.billed)
        case ev.Rewound():
            yield _undo_mark(event, memory)
            yield entries.ContextSize(event.billed)


def _undo_mark(event: ev.Rewound, memory: _Memory) -> entries.UndoMark:
    """Names the runs by their prompts, unless the reader has joined too late to know them all."""
    if event.redo:
        prompts = memory.prompts = memory.before_undos.pop() if memory.before_undos else {}
    else:
        memory.before_undos.append(prompts := memory.prompts)
        memory.prompts = {seq: prompt for seq, prompt in prompts.items() if seq <= event.to}
    names = [
        f"the end of “{prompt}”" if seq <= event.to and not event.redo else f"“{prompt}”"
        for seq, prompt in list(prompts.items())[-event.runs :]
        if prompt
    ]
    text = f"{'redid' if event.redo else 'undid'} {counted(event.runs, 'run')}"
    if names and len(names) == event.runs:
        text += f": {', '.join(names)}"
    return entries.UndoMark(text, "faint", to=event.to, redo=event.redo)


def outcome(ended: ev.RunEnded) -> entries.RunOutcome:
    """Makes an ending's entry, also for a front end that shows nothing else of a run."""
    answer, reason = (ended.text, "") if ended.status == "completed" else ("", ended.text)
    return entries.RunOutcome(
        f"{ended.status}: {reason}" if reason.strip() else ended.status,
        "error" if ended.status == "failed" else "faint",
        status=ended.status,
        answer=answer,
        reason=reason,
        resumable=ended.resumable,
    )


def _notices(record: ev.Record) -> Iterator[Entry]:
    """Yields what features and the runtime have to tell the user."""
    match record.event:
        case ev.Noted(TODO.name, items, text):
            # An imported log can hold anything.
            with suppress(msgspec.ValidationError):
                yield entries.Checklist(text, items=TODO.decode(items) or [])
        case ev.Noted(text=text) if text:
            yield Remark(text) if record.seq else entries.Ticker(text)
        case live.Notice(text) if text:
            yield Remark(text, "warning")
        case ev.ImagesDropped(reason):
            yield Remark(f"the images were left out: {reason}", "warning")
        case ev.ReasoningDropped():
            yield Remark("the provider refused earlier reasoning, so it is left out")


def _setup(settings: RunSettings) -> str:
    return f"{settings.model}, in {settings.grant.mode} mode"


def _first_line(text: str) -> str:
    return one_line(text.strip().partition("\n")[0], MAX_LINE_CHARS)
