"""The kinds of entry that a transcript is made of. `projection` makes them, and renderers draw.

A renderer draws every kind, or names it in its `HIDDEN` with the reason. An entry's text is as a
user, a model or a tool wrote it, so the renderer has to make it safe for its own medium.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgspec

from treadle.core.content import Image, Value
from treadle.core.events import Ending, Question
from treadle.core.regex import lazy_compile
from treadle.core.text import counted
from treadle.tools.todo import TodoItem

Tone = Literal["faint", "note", "warning", "error"]
DiffKind = Literal["added", "removed", "same", "heading"]

# What these return is the model's to read. Where space is short, only their errors are shown.
QUIET_TOOLS = ("read", "grep", "find", "ls", "edit", "write", "ask", "todo", "fetch", "search")
HUNK = lazy_compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
NOT_INHERITED = "left with the session that this one was forked from"
_NO_FAILURES = ("exit status 0", "completed", "wrapped up", "stopped", NOT_INHERITED)
_SIGNS: dict[str, DiffKind] = {"+": "added", "-": "removed"}


class UserText(Value, frozen=True):
    text: str
    images: tuple[Image, ...] = ()
    # The command that the text stands for, which a conversation shows in its place.
    typed: str = ""


class RuntimeText(Value, frozen=True):
    """What Treadle itself tells the model."""

    text: str
    images: tuple[Image, ...] = ()


class ModelText(Value, frozen=True):
    """The model's words in Markdown, or a run's answer that came otherwise, such as a report."""

    text: str
    # What its deltas lacked, for a renderer that cannot take those back.
    rest: str
    model: str = ""
    is_json: bool = False


class Thought(Value, frozen=True):
    text: str
    rest: str


class Delta(Value, frozen=True):
    """A piece of a text or a thought that is still coming. Live only."""

    of: Literal["text", "thinking"]
    text: str


class Ticker(Value, frozen=True):
    """Progress, which replaces the ticker before it. Live only."""

    text: str


class StreamEnded(Value, frozen=True):
    """The deltas and the ticker so far no longer count. What stands of them follows, whole."""


class CallMade(Value, frozen=True):
    call: str
    tool: str
    # From the arguments, until the tool gives its own.
    summary: str
    arguments: dict[str, Any]
    # Made by the code of another call, and not by a reply.
    inner: bool = False

    @property
    def spelt_out(self) -> str:
        """Gives the arguments, with code and commands in lines and not in JSON's escapes."""
        return "\n".join(
            f"{name}: {value if isinstance(value, str) else msgspec.json.encode(value).decode()}"
            for name, value in self.arguments.items()
        )


class CallRunning(Value, frozen=True):
    """A call has begun. This may come twice for one call, or not at all."""

    call: str
    tool: str
    summary: str
    paths: tuple[str, ...] = ()


class CallPrinted(Value, frozen=True):
    """A piece of a running call's output. Live only."""

    call: str
    text: str


class CallEnded(Value, frozen=True):
    call: str
    text: str
    is_error: bool = False
    diff: str = ""
    images: tuple[Image, ...] = ()
    # The job as which its work goes on, until a `JobOutcome`.
    job: str = ""


class JobOutcome(Value, frozen=True):
    job: str
    outcome: str

    @property
    def is_error(self) -> bool:
        """A job that was stopped, as every service is in the end, has not failed."""
        return not self.outcome.startswith(_NO_FAILURES)


class ModeInUse(Value, frozen=True):
    """The mode from here on, which need not be a new one."""

    mode: str
    begins_run: bool


class ContextSize(Value, frozen=True):
    tokens: int


class Remark(Value, frozen=True):
    """A line about the run. A renderer may draw any of the kinds below as just that."""

    text: str
    tone: Tone = "note"
    # For a renderer that can fold it away.
    detail: str = ""


class QuestionPut(Remark, frozen=True, kw_only=True):
    question: Question


class AnswerGiven(Remark, frozen=True, kw_only=True):
    """An answer. It names its question, so it reads well where that is no longer shown."""

    # The call that has waited for it, if that is known.
    call: str | None


class Checklist(Remark, frozen=True, kw_only=True):
    """The whole to-do list. Its text can be empty."""

    items: list[TodoItem]


class Queued(Remark, frozen=True):
    """The run waits for a runner."""


class ForkPoint(Remark, frozen=True, kw_only=True):
    origin: str


class UndoMark(Remark, frozen=True, kw_only=True):
    """The conversation is again as it was after event `to`."""

    to: int
    redo: bool


class RunOutcome(Remark, frozen=True, kw_only=True):
    status: Ending
    # Of a completed run. An earlier entry has it too.
    answer: str
    # Of any other.
    reason: str
    resumable: bool

    @property
    def message(self) -> str:
        """Words the ending for a reader who is told nothing else of the run."""
        if self.answer.strip():
            return self.answer
        return f"The run has {self.status}.\n{self.reason}".strip()


Entry = (
    UserText
    | RuntimeText
    | ModelText
    | Thought
    | Delta
    | Ticker
    | StreamEnded
    | CallMade
    | CallRunning
    | CallPrinted
    | CallEnded
    | JobOutcome
    | ModeInUse
    | ContextSize
    | Remark
    | QuestionPut
    | AnswerGiven
    | Checklist
    | Queued
    | ForkPoint
    | UndoMark
    | RunOutcome
)


def naming_images(entry: UserText | RuntimeText) -> str:
    """Gives the text with a line for each image, for a renderer that shows none."""
    return entry.text + "".join(f"\n[{image.media_type}]" for image in entry.images)


def more_lines(count: int) -> str:
    return f"… {counted(count, 'more line')}"


def diff_kinds(lines: Iterable[str]) -> Iterator[tuple[DiffKind, str]]:
    """Classifies a diff's lines. Only a hunk's counts tell the removal of `-- x` from a heading."""
    owed = 0
    for line in lines:
        if hunk := HUNK.match(line):
            owed = sum(map(int, hunk.groups("1")))
        if line.startswith(("@@",) if owed > 0 else ("@@", "--- ", "+++ ")):
            yield "heading", line
        else:
            owed -= {"+": 1, "-": 1, " ": 2}.get(line[:1], 0)
            yield _SIGNS.get(line[:1], "same"), line
