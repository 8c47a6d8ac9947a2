"""What a stretch of a log looks like to a reader: a fold from records to entries."""

from dataclasses import dataclass, field
from typing import Literal

import msgspec

from treadle.core import events as ev
from treadle.core import live
from treadle.core.content import Thinking, ToolCall, narration
from treadle.core.grant import Action
from treadle.runtime import children
from treadle.store import log
from treadle.store.database import Tx
from treadle.tools import todo

PAGE_EVENTS = 80
MAX_LIVE_CHARS = 20_000

Kind = Literal[
    "user",
    "answer",
    "thought",
    "call",
    "aside",
    "note",
    "warning",
    "error",
    "diff",
    "question",
    "greeting",
]
Progress = Literal["waiting", "running", "done", "failed"]


@dataclass(eq=False)
class Entry:
    kind: Kind
    text: str = ""
    # A call's tool, and what it was called with.
    tool: str = ""
    summary: str = ""
    diff: str = ""
    progress: Progress = "done"
    # Set on the first entry of a message or a reply, where a page may begin.
    seq: int | None = None
    opened: bool = False

    def append(self, printed: str) -> None:
        """Of output that is still coming, only the end is kept."""
        self.text = (self.text + printed)[-MAX_LIVE_CHARS:]


@dataclass
class Conversation:
    session: str
    # The last event of the page that comes before the entries, or 0.
    after: int = 0
    entries: list[Entry] = field(default_factory=list)
    # None until the log has said anything about it.
    todo: list[dict[str, str]] | None = None
    context_tokens: int = 0
    _streaming: dict[str, Entry] = field(default_factory=dict)
    _calls: dict[str, Entry] = field(default_factory=dict)
    # The call that started each child.
    _children: dict[str, Entry] = field(default_factory=dict)

    @classmethod
    def of(cls, session: str, page: list[ev.Record]) -> "Conversation":
        conversation = cls(session, (page[0].seq or 1) - 1 if page else 0)
        for record in page:
            conversation.apply(record)
        return conversation

    def apply(self, record: ev.Record) -> None:
        event = record.event
        if record.session != self.session:
            return self._from_child(record)
        match event:
            case live.Fragment(part, text):
                self._streamed(part, "answer" if part == "text" else "thought").text += text
            case ev.Reply():
                self._add_reply(event, record.seq)
            case ev.Message():
                images = "".join(f"\n[{image.media_type}]" for image in event.images)
                kind: Kind = "user" if event.source == "user" else "aside"
                self.entries.append(Entry(kind, event.text + images, seq=record.seq))
            case ev.Noted(topic=todo.TOPIC):
                self.todo = event.value or []
            case ev.Noted(topic, text=text) if text and not record.seq:
                # Progress, which is never stored: each word of it replaces the last.
                self._streamed(topic, "note").text = text
                return None
            case ev.Compacted():
                self.context_tokens = event.tokens_after
            case ev.Rewound():
                # What still stands is read again from the store, like any earlier page.
                self.entries, self.after, self.context_tokens = [], event.to, event.billed
            case live.Retrying() | ev.Resumed() | ev.RunEnded():
                self._drop_stream()
            case _:
                self._follow_call(event)
        if remark := _remark(event):
            self.entries.append(remark)
        return None

    def prepend(self, page: list[ev.Record]) -> None:
        earlier = Conversation.of(self.session, page)
        self.entries[:0], self.after = earlier.entries, earlier.after
        self.context_tokens = self.context_tokens or earlier.context_tokens

    def keep_last(self, count: int) -> None:
        """Forgets older entries. The store gives them again to a reader who scrolls back."""
        for place in range(len(self.entries) - count, 0, -1):
            if seq := self.entries[place].seq:
                del self.entries[:place]
                self.after = seq - 1
                return

    def _streamed(self, name: str, kind: Kind) -> Entry:
        if name not in self._streaming:
            for earlier in self._streaming.values():
                earlier.progress = "done"
            self._streaming[name] = Entry(kind, progress="running")
            self.entries.append(self._streaming[name])
        return self._streaming[name]

    def _drop_stream(self) -> None:
        if void := list(self._streaming.values()):
            self.entries = [entry for entry in self.entries if entry not in void]
            self._streaming.clear()

    def _add_reply(self, reply: ev.Reply, seq: int | None) -> None:
        opened = any(entry.opened for entry in self._streaming.values())
        self._drop_stream()
        notes = narration(reply.parts)
        thoughts = [part for part in reply.parts if isinstance(part, Thinking)]
        thought = "\n\n".join(part.text for part in thoughts if part not in notes)
        said = [Entry("thought", thought, opened=opened), Entry("answer", reply.text)]
        said += [Entry("answer", note.text) for note in notes]
        self._calls = {call.id: _row(call) for call in reply.calls}
        added = [*(entry for entry in said if entry.text.strip()), *self._calls.values()]
        if added:
            added[0].seq = seq
        self.entries += added
        self.context_tokens = reply.usage.tokens

    def _follow_call(self, event: ev.Event) -> None:
        match event:
            case ev.InnerCall():
                self.entries.append(self._calls.setdefault(event.call.id, _row(event.call)))
            case live.CallStarted(call, _, summary) | ev.Intent(call, Action(summary=summary)):
                if entry := self._calls.get(call):
                    entry.summary, entry.progress = summary, "running"
            case live.CallOutput() if entry := self._calls.get(event.call):
                entry.append(event.text)
            case ev.ToolResult() if entry := self._calls.pop(event.call, None):
                entry.text, entry.diff = event.text, event.diff
                entry.progress = "failed" if event.is_error else "done"
            case ev.JobStarted(kind="agent") if event.call in self._calls:
                self._children[children.session_of(event)] = self._calls[event.call]

    def _from_child(self, record: ev.Record) -> None:
        entry = self._children.get(record.session)
        if isinstance(record.event, ev.RunEnded):
            self._children.pop(record.session, None)
        elif entry and entry.progress == "running" and isinstance(record.event, ev.Reply):
            steps = "".join(f"{call.name} {_argument(call)}\n" for call in record.event.calls)
            entry.append(steps)


def _remark(event: ev.Event) -> Entry | None:
    match event:
        case live.Retrying():
            return Entry("warning", str(event))
        case live.Notice(text):
            return Entry("warning", text)
        case ev.ImagesDropped():
            return Entry("warning", f"the images were left out: {event.reason}")
        case ev.ReasoningDropped():
            return Entry("note", "the provider refused earlier reasoning, so it is left out")
        case ev.RunEnded(status="failed"):
            return Entry("error", event.text)
        case ev.RunEnded(status="stopped"):
            return Entry("note", "stopped")
        case ev.Compacted(tokens_before=before, tokens_after=after):
            return Entry("note", f"compacted: about {before:,} tokens to {after:,}")
        case ev.Rewound(runs=runs, redo=redo):
            return Entry("note", f"{'redid' if redo else 'undid'} {runs} run{'s' * (runs > 1)}")
        case ev.Concluded():
            return Entry("answer", f"~~~json\n{event.text}\n~~~" if event.is_json else event.text)
        case ev.Forked():
            return Entry("note", f"forked from {event.origin}")
        case ev.Noted(topic=todo.TOPIC):
            return None
        case ev.SettingsChanged(reason=text) | ev.Noted(text=text) if text:
            return Entry("note", text)
    return None


def _row(call: ToolCall) -> Entry:
    return Entry("call", tool=call.name, summary=_argument(call), progress="waiting")


def _argument(call: ToolCall) -> str:
    """Stands in for the summary of a call that has not been planned, or that left no intent."""
    try:
        values = msgspec.json.decode(call.arguments, type=dict).values()
    except (msgspec.DecodeError, RecursionError):
        return call.arguments
    return next((value for value in values if isinstance(value, str)), "")


def page_ending_at(tx: Tx, session: str, last: int) -> list[ev.Record]:
    """It begins with a message or a reply, so no result is parted from its call."""
    page: list[ev.Record] = []
    while last > 0:
        after = max(0, last - PAGE_EVENTS)
        page, last = log.read_to_show(tx, session, after, last - after) + page, after
        for place, record in enumerate(page if after else ()):
            if isinstance(record.event, ev.Message | ev.Reply):
                return page[place:]
    return page
