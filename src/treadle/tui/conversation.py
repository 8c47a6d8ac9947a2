"""A stretch of a transcript as blocks on the screen, which later entries change."""

from dataclasses import dataclass, field
from typing import Literal

from treadle.core.events import Intent, Message, Record, Reply, Resumed, RunStarted, ToolResult
from treadle.transcript import entries
from treadle.transcript.course import PinnedList, RunClock, elapsed
from treadle.transcript.markdown import fenced
from treadle.transcript.output import with_ending
from treadle.transcript.projection import Projection

MAX_LIVE_CHARS = 20_000
# No run is said to have worked for "0s".
LEAST_SECONDS = 1
HIDDEN = (
    # The status line shows these.
    entries.ModeInUse,
    entries.Queued,
    # The controller puts the open ones, and an answer names its own.
    entries.QuestionPut,
    # `PinnedList` follows the note itself.
    entries.Checklist,
)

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


@dataclass(eq=False)
class Block:
    kind: Kind
    text: str = ""
    # A call's tool, and what it was called with. A question's summary is a plan, in Markdown.
    tool: str = ""
    summary: str = ""
    diff: str = ""
    # What the user answered while the call waited.
    answers: tuple[str, ...] = ()
    progress: Literal["waiting", "running", "done", "failed"] = "done"
    # How long a command took, if that is known.
    seconds: float = 0.0
    # Set on the first block of a message or a reply, where a page may begin.
    seq: int | None = None
    opened: bool = False
    # The ending of a run whose time this is to give, once the store has been asked for it.
    untimed: int | None = None

    def set_time(self, seconds: float) -> None:
        self.text, self.untimed = f"worked for {elapsed(max(seconds, LEAST_SECONDS))}", None

    def append(self, printed: str) -> None:
        """Adds output that is still coming, of which only the end is kept."""
        self.text = (self.text + printed)[-MAX_LIVE_CHARS:]


@dataclass
class Conversation:
    session: str
    # The last event of the page that comes before the blocks, or 0.
    after: int = 0
    blocks: list[Block] = field(default_factory=list)
    todo: PinnedList = field(default_factory=PinnedList)
    clock: RunClock = field(default_factory=RunClock)
    # The rows of the calls whose work goes on, by job.
    jobs: dict[str, Block] = field(default_factory=dict)
    context_tokens: int = 0
    # Whether the model has had its last word, until it is told something new.
    answered: bool = False
    _projection: Projection = field(default_factory=Projection)
    _streaming: dict[Kind, Block] = field(default_factory=dict)
    _stream_was_opened: bool = False
    _calls: dict[str, Block] = field(default_factory=dict)
    # When each open command began.
    _begun: dict[str, float] = field(default_factory=dict)
    _last_turn: int = 0

    @classmethod
    def of(cls, session: str, page: list[Record]) -> "Conversation":
        conversation = cls(session, (page[0].seq or 1) - 1 if page else 0)
        for record in page:
            conversation.apply(record)
        return conversation

    def apply(self, record: Record) -> None:
        if record.seq and record.session == self.session:
            self.clock.add(record)
            self.todo.add(record)
            self._time_commands(record)
            if isinstance(event := record.event, Reply | Message | RunStarted):
                self.answered = isinstance(event, Reply) and not event.calls
        for entry in self._projection.add(record):
            if record.session == self.session:
                self._add(entry, record.seq)
            elif isinstance(entry, entries.CallMade):
                self._add_childs(record.session, entry)

    def prepend(self, page: list[Record]) -> None:
        earlier = Conversation.of(self.session, page)
        self.blocks[:0], self.after = earlier.blocks, earlier.after
        self.context_tokens = self.context_tokens or earlier.context_tokens
        self.jobs = earlier.jobs | self.jobs

    def end_job(self, ended: entries.JobOutcome) -> None:
        if row := self.jobs.pop(ended.job, None):
            row.text = with_ending(row.text, ended.job, ended.outcome)
            row.progress = "failed" if ended.is_error or row.progress == "failed" else "done"

    def keep_last(self, count: int) -> None:
        """Forgets older blocks. The store gives them again to a reader who scrolls back."""
        for index in range(len(self.blocks) - count, 0, -1):
            if seq := self.blocks[index].seq:
                del self.blocks[:index]
                self.after = seq - 1
                return

    def _time_commands(self, record: Record) -> None:
        match record.event:
            case Intent(call, action) if action.tool == "bash":
                self._begun[call] = record.at
            case Resumed():
                # A command may have ended at any time while nobody ran the session.
                self._begun.clear()
            case ToolResult(call) if row := self._calls.get(call):
                row.seconds = record.at - self._begun.pop(call, record.at)

    def _add(self, entry: entries.Entry, seq: int | None) -> None:
        if isinstance(entry, HIDDEN):
            return
        match entry:
            case entries.UserText():
                said = entries.UserText(entry.typed or entry.text, entry.images)
                self._add_turn(Block("user", entries.naming_images(said)), seq)
            case entries.RuntimeText():
                self._add_turn(Block("aside", entries.naming_images(entry)), seq)
            case entries.ModelText(text, model=model):
                block = Block("answer", fenced(text, "json") if entry.is_json else text)
                self._add_turn(block, seq if model else None)
            case entries.Thought(text):
                self._add_turn(Block("thought", text, opened=self._stream_was_opened), seq)
            case entries.Delta(of, text):
                self._streamed("answer" if of == "text" else "thought").text += text
            case entries.Ticker(text):
                self._streamed("note").text = text
            case entries.StreamEnded():
                self._drop_stream()
            case entries.CallMade(call, tool, summary):
                self._calls[call] = Block("call", tool=tool, summary=summary, progress="waiting")
                self._add_turn(self._calls[call], None if entry.inner else seq)
            case entries.CallRunning(call, summary=summary) if row := self._calls.get(call):
                row.summary, row.progress = summary, "running"
            case entries.CallPrinted(call, text) if row := self._calls.get(call):
                row.append(text)
            case entries.CallEnded(call, text) if row := self._calls.pop(call, None):
                row.text, row.diff = text, entry.diff
                row.progress = "failed" if entry.is_error else "running" if entry.job else "done"
                if entry.job:
                    # It goes on, and its end may be recorded long after it came.
                    self.jobs[entry.job], row.seconds = row, 0.0
            case entries.JobOutcome():
                self.end_job(entry)
            case entries.AnswerGiven(text, call=str(call)) if row := self._calls.get(call):
                # The row of the model's own question has both already.
                row.answers += (text,) * (row.tool != "ask")
            case entries.ContextSize(tokens):
                self.context_tokens = tokens
            case entries.UndoMark(text, to=to, redo=redo):
                # Or else it would seem to speak of the run above it.
                text += "" if redo else " (no longer shown)"
                # What still stands is read again from the store, like any earlier page.
                self.blocks, self.after = [Block("note", text)], to
            case entries.RunOutcome(text, tone):
                if entry.status != "completed":
                    self.blocks.append(Block("note" if tone == "faint" else tone, text))
                self.blocks.append(taken := Block("note", "worked for …", untimed=seq))
                if self.clock.seconds is not None:
                    taken.set_time(self.clock.seconds)
            case entries.Remark(text, tone):
                self.blocks.append(Block("note" if tone == "faint" else tone, text))

    def _add_turn(self, block: Block, seq: int | None) -> None:
        if seq and seq != self._last_turn:
            block.seq = self._last_turn = seq
        self.blocks.append(block)

    def _add_childs(self, child: str, made: entries.CallMade) -> None:
        """Shows a child's call as output of the call that waits for that child."""
        parent, call = self._projection.started_by(child)
        row = self._calls.get(call) if parent == self.session else None
        if row and row.progress == "running":
            row.append(f"{made.tool} {made.summary}\n")

    def _streamed(self, kind: Kind) -> Block:
        if kind not in self._streaming:
            for earlier in self._streaming.values():
                earlier.progress = "done"
            self._streaming[kind] = Block(kind, progress="running")
            self.blocks.append(self._streaming[kind])
        return self._streaming[kind]

    def _drop_stream(self) -> None:
        void = list(self._streaming.values())
        self._stream_was_opened = any(block.opened for block in void)
        if void:
            self.blocks = [block for block in self.blocks if block not in void]
            self._streaming.clear()
