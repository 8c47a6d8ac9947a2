"""Draws a transcript as lines of text, live or from the log."""

import os
import shutil
from contextlib import suppress
from typing import Any, TextIO, get_args

import click

from treadle.core.content import Usage
from treadle.core.events import Ending, Question, Record
from treadle.core.text import dollars, one_line, plain, visible
from treadle.runtime.questions import LIMIT_FLAGS
from treadle.runtime.result import Result
from treadle.tools.todo import Todo
from treadle.transcript import entries
from treadle.transcript.output import last_states
from treadle.transcript.projection import Projection

SHOWN_OUTPUT_LINES = 4
SHOWN_DIFF_LINES = 40
DIFF_COLOURS = {"added": "green", "removed": "red", "heading": "cyan"}
TONES: dict[entries.Tone, dict[str, Any]] = {
    "faint": {"dim": True},
    "note": {},
    "warning": {"fg": "yellow"},
    "error": {"fg": "red"},
}
HIDDEN = (
    # A ticker says that the model thinks, and the rest would crowd out the work.
    entries.Thought,
    # What is printed cannot be taken back.
    entries.StreamEnded,
    # The closing line has the figures.
    entries.ContextSize,
    # A message or a result tells of it.
    entries.JobOutcome,
)


class Progress:
    def __init__(self, out: TextIO, root: str, *, draws_questions: bool = False) -> None:
        """Leaves a question to whoever asks it, or to `closing`, unless `draws_questions`."""
        self._out = out
        self._root = root
        self._draws_questions = draws_questions
        self._terminal = out.isatty() and os.environ.get("TERM") != "dumb"
        self._colour = self._terminal and not os.environ.get("NO_COLOR")
        self._projection = Projection()
        self._calls: dict[tuple[str, str], entries.CallMade] = {}
        self._announced: dict[tuple[str, str], str] = {}
        self._mid_line = False
        self._ticker = False
        # Held back, because `closing` tells how the root's last run ended.
        self._outcome: entries.RunOutcome | None = None
        # The root's latest words, all of which are on the screen.
        self.last_text = ""
        self.last_line = ""

    def draw(self, record: Record) -> None:
        for entry in self._projection.add(record):
            if record.session == self._root:
                self._draw_own(entry)
            else:
                self._announce_made(*self._projection.started_by(record.session))
                self._draw(entry, record.session)

    def _draw_own(self, entry: entries.Entry) -> None:
        """Draws an entry of the root, whose words are shown where a child's are not."""
        root = self._root
        match entry:
            case entries.UserText():
                self._block(f"> {entries.naming_images(entry)}", root, bold=True)
            case entries.Delta("text", text):
                self._write(plain(text))
            case entries.ModelText(text, rest):
                if rest == text:
                    self._end_line()
                self._write(plain(rest))
                self._end_line()
                self.last_text = text
            case entries.RunOutcome():
                self._outcome = entry
            case entries.ModeInUse(begins_run=True) | entries.ForkPoint() | entries.UndoMark():
                if self._outcome:
                    self._draw(self._outcome, root)
                self._outcome = None
                self._draw(entry, root)
            case _:
                self._draw(entry, root)

    def _draw(self, entry: entries.Entry, session: str) -> None:
        if isinstance(entry, HIDDEN):
            return
        match entry:
            case entries.RuntimeText():
                # A heading comes first, and a check's output ends with what failed.
                self._block(entries.naming_images(entry), session, head=1, dim=True)
            case entries.Delta("thinking"):
                self._tick("thinking…")
            case entries.CallMade(call):
                self._calls[session, call] = entry
            case entries.CallRunning():
                self._announce(session, entry)
            case entries.CallPrinted(text=text) if shown := last_states(text).strip():
                self._tick(shown.splitlines()[-1])
            case entries.CallEnded():
                self._result(session, entry)
            case entries.QuestionPut(question=question):
                if question.kind == "ask" and question.call:
                    self._announce_made(session, question.call)
                if self._draws_questions:
                    self.question(question, session)
            case entries.Checklist(text) if text:
                todos = (key for key, made in self._calls.items() if made.tool == Todo.name)
                self._announce_made(*next((key for key in todos if key[0] == session), ("", "")))
                self.line(text, session)
            case entries.RunOutcome(status="completed"):
                # The answer, or the result of the child's call, says so.
                pass
            case entries.RunOutcome(text, tone):
                self.line(one_line(text, 200), session, **TONES[tone])
            case entries.Remark(text, tone) if text:
                self.line(text, session, **TONES[tone])
            case entries.Ticker(text):
                self.line(text, session)

    def line(self, text: str, session: str = "", fg: str | None = None, **style: Any) -> None:
        child = session.removeprefix(self._root)[1:]
        text = plain(f"  [{child}] {text}" if child else text)
        self._end_line()
        self.last_line = text
        self._write((click.style(text, fg, **style) if self._colour else text) + "\n")

    def question(self, question: Question, session: str = "") -> None:
        """Prints a question whole and exact: this is what the user approves."""
        if question.action:
            self._diff(visible(question.action.diff), session, None)
        self.line(visible(f"? {question.text}"), session, "yellow", bold=True)
        if question.kind == "ask":
            for number, option in enumerate(question.options, 1):
                self.line(f"  {number}. {one_line(option, 200)}", session)

    def closing(self, result: Result, after_ending: str = "") -> None:
        id = result.session
        for question in result.questions:
            self.question(question)
            which = f" --question {question.id}" if len(result.questions) > 1 else ""
            if question.limit in LIMIT_FLAGS:
                self.line(f"  Raise it: treadle resume {id} {LIMIT_FLAGS[question.limit]} …")
            else:
                choices = "|".join(question.options) if question.kind != "ask" else "TEXT"
                self.line(f"  Answer: treadle answer {id} {choices}{which}")
        if result.status == "failed":
            self.line(f"error: {result.text}", fg="red")
        elif result.status == "stopped" and result.text:
            self.line(result.text)
        resumable = self._outcome and self._outcome.resumable
        way_on = f"treadle resume {id}"
        if result.status in ("running", "queued"):
            way_on = f"treadle show {id} --follow"
        elif result.status in get_args(Ending) and not resumable:
            way_on = after_ending or f"treadle run --session {id} …"
        # A command that wraps cannot be copied.
        gap = "\n" if self._terminal else " · "
        self.line(f"{result.status} · {spent(result.usage)}{gap}go on with: {way_on}", dim=True)

    def stopping(self) -> None:
        if self._terminal:
            # The terminal has echoed ^C, perhaps after a prompt.
            self._mid_line = not self._ticker
            self.line("stopping; press Ctrl-C again to leave without waiting", dim=True)

    def _announce(self, session: str, call: entries.CallMade | entries.CallRunning) -> None:
        if (session, call.call) not in self._announced:
            self._announced[session, call.call] = call.tool
            title = f"• {one_line(call.tool)} {one_line(call.summary, 160)}"
            self.line(title.rstrip(), session, "cyan")

    def _announce_made(self, session: str, call: str) -> None:
        """Announces a call ahead of what it causes. The log has no start of one that only reads."""
        if made := self._calls.get((session, call)):
            self._announce(session, made)

    def _result(self, session: str, result: entries.CallEnded) -> None:
        self._announce_made(session, result.call)
        self._calls.pop((session, result.call), None)
        tool = self._announced.pop((session, result.call), "")
        if result.diff:
            self._diff(result.diff, session, SHOWN_DIFF_LINES)
        elif result.is_error or tool not in entries.QUIET_TOOLS:
            lines = result.text.strip("\n").split("\n")
            shown = lines[:SHOWN_OUTPUT_LINES] if tool != "bash" else lines[-SHOWN_OUTPUT_LINES:]
            for line in shown:
                colour = "red" if result.is_error else None
                self.line(f"  {line[:200]}".rstrip(), session, colour, dim=True)
        if result.is_error:
            self.line(f"  ✗ {one_line(tool) or 'the call'} failed", session, "red")

    def _diff(self, diff: str, session: str, most: int | None) -> None:
        lines = diff.removesuffix("\n").split("\n") if diff else []
        for kind, line in entries.diff_kinds(lines[:most]):
            self.line(f"  {line}".rstrip("\r"), session, DIFF_COLOURS.get(kind))
        if most and len(lines) > most:
            self.line(f"  {entries.more_lines(len(lines) - most)}", session, dim=True)

    def _block(self, text: str, session: str, head: int = SHOWN_OUTPUT_LINES, **style: Any) -> None:
        """Prints a few lines of a text: `head` from its start, and the others from its end."""
        lines = text.strip().split("\n")
        hidden = max(0, len(lines) - SHOWN_OUTPUT_LINES)
        for line in lines[:head]:
            self.line(line[:400], session, **style)
        if hidden:
            self.line(entries.more_lines(hidden), session, dim=True)
        for line in lines[head + hidden :]:
            self.line(line[:400], session, **style)

    def _tick(self, text: str) -> None:
        """Prints a line that the next one replaces. Only a terminal gets it, between lines."""
        if self._terminal and not self._mid_line:
            # Wide characters take two cells, and a line that wraps cannot be erased.
            columns = shutil.get_terminal_size().columns - 4
            shown = one_line(plain(text), columns if text.isascii() else columns // 2)
            self._write(f"  {click.style(shown, dim=True) if self._colour else shown}")
            self._ticker, self._mid_line = True, False

    def _end_line(self) -> None:
        if self._mid_line:
            self._write("\n")

    def _write(self, text: str) -> None:
        if not text:
            return
        erase, self._ticker = "\r\x1b[K" if self._ticker else "", False
        self._mid_line = not text.endswith("\n")
        # A terminal that has gone away is no reason to give up the run's orderly end.
        with suppress(OSError):
            self._out.write(erase + text)
            self._out.flush()


def spent(usage: Usage) -> str:
    cached = ""
    if usage.input_tokens:
        cached = f" ({usage.cached_tokens / usage.input_tokens:.0%} cached)"
    cost = dollars(usage.shown_cost)
    about = "about " if usage.estimated else ""
    return f"{about}{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out · {cost}"
