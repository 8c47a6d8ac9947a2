"""Draws a session's events as lines of text, live or from the log."""

import os
import shutil
from contextlib import suppress
from typing import Any, TextIO, get_args

import click
import msgspec

from treadle.core import events as ev
from treadle.core import live
from treadle.core.content import ToolCall, Usage, narration
from treadle.core.next_action import OUTAGE
from treadle.core.text import diff_kinds, dollars, one_line, plain, visible
from treadle.runtime.questions import LIMIT_FLAGS
from treadle.runtime.result import Result

SHOWN_OUTPUT_LINES = 4
SHOWN_DIFF_LINES = 40
# What these return is the model's to read. Only their errors are shown.
QUIET_TOOLS = ("read", "grep", "find", "ls", "edit", "write", "ask")
DIFF_COLOURS = {"added": "green", "removed": "red", "heading": "cyan"}


class Progress:
    def __init__(self, out: TextIO, root: str) -> None:
        self._out = out
        self._root = root
        self._terminal = out.isatty() and os.environ.get("TERM") != "dumb"
        self._colour = self._terminal and not os.environ.get("NO_COLOR")
        self._calls: dict[tuple[str, str], ToolCall] = {}
        self._announced: dict[tuple[str, str], str] = {}
        self._streamed = ""
        self._mid_line = False
        self._ticker = False
        self._resumable = False
        # The sessions that wait for their provider, which is then why a run is queued.
        self._in_outage: set[str] = set()
        # The text of the root's latest reply, all of which is on the screen.
        self.last_text = ""

    def draw(self, record: ev.Record) -> None:
        session, event = record.session, record.event
        if session == self._root and isinstance(event, ev.RunEnded | ev.Forked | ev.Rewound):
            self._resumable = isinstance(event, ev.RunEnded) and event.resumable
        if isinstance(event, ev.Noted) and event.topic == OUTAGE:
            (self._in_outage.add if event.value else self._in_outage.discard)(session)
        match event:
            case live.Fragment(kind="text") if session == self._root:
                self._streamed += event.text
                self._write(plain(event.text))
            case live.Fragment(kind="thinking") if not self._mid_line:
                self._tick("thinking…")
            case live.CallOutput() if event.text.strip() and not self._mid_line:
                self._tick(event.text.strip().splitlines()[-1])
            case live.CallStarted():
                self._announce(session, event.call, event.tool, event.summary)
            case live.Retrying():
                self._streamed = "" if session == self._root else self._streamed
                self.line(str(event), session, "yellow")
            case live.Notice(text) if text:
                self.line(text, session, "yellow")
            case _:
                self._draw_stored(session, event)

    def _draw_stored(self, session: str, event: object) -> None:
        match event:
            case ev.Reply():
                self._reply(session, event)
            case ev.Intent():
                self._announce(session, event.call, event.action.tool, event.action.summary)
            case ev.ToolResult():
                self._result(session, event)
            case ev.Message(source="user") if session == self._root:
                self._block(f"> {event.text}", session, SHOWN_OUTPUT_LINES, bold=True)
            case ev.Message(source="runtime"):
                self._block(event.text, session, SHOWN_OUTPUT_LINES, dim=True)
            case ev.Answered():
                self.line(f"answered: {one_line(event.answer)}", session, dim=True)
            case ev.Parked(status="queued") if not self._in_outage:
                self.line("queued: waiting for a runner", session, dim=True)
            case ev.RunEnded(status="failed") if session != self._root:
                self.line(f"failed: {one_line(event.text)}", session, "red")
            case ev.Compacted(tokens_before=before, tokens_after=after):
                self.line(f"compacted: about {before:,} tokens to {after:,}", session, dim=True)
            case ev.Forked():
                self.line(f"the above is a copy from {one_line(event.origin)}", session, dim=True)
            case ev.Rewound(runs=runs, redo=redo):
                self.line(f"runs {'redone' if redo else 'undone'}: {runs}", session, dim=True)
            case ev.ReasoningDropped():
                self.line("the provider refused earlier reasoning, so it is left out", session)
            case ev.ImagesDropped():
                self.line(f"the images were left out: {event.reason}", session, "yellow")
            case ev.SettingsChanged(reason=text) | ev.Noted(text=text) if text:
                self.line(text, session)

    def line(self, text: str, session: str = "", fg: str | None = None, **style: Any) -> None:
        child = session.removeprefix(self._root)[1:]
        text = plain(f"  [{child}] {text}" if child else text)
        self._end_line()
        self._write((click.style(text, fg, **style) if self._colour else text) + "\n")

    def question(self, question: ev.Question, session: str = "") -> None:
        """Whole and exact: this is what the user approves."""
        if question.action:
            self._diff(visible(question.action.diff), session, None)
        self.line(visible(f"? {question.text}"), session, "yellow", bold=True)
        if question.kind == "ask":
            for number, option in enumerate(question.options, 1):
                self.line(f"  {number}. {one_line(option, 200)}", session)

    def closing(self, result: Result) -> None:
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
        way_on = f"treadle resume {id}"
        if result.status in ("running", "queued"):
            way_on = f"treadle show {id} --follow"
        elif result.status in get_args(ev.Ending) and not self._resumable:
            way_on = f"treadle run --session {id} …"
        # A command that wraps cannot be copied.
        gap = "\n" if self._terminal else " · "
        self.line(f"{result.status} · {spent(result.usage)}{gap}go on with: {way_on}", dim=True)

    def stopping(self) -> None:
        if self._terminal:
            # The terminal has echoed ^C, perhaps after a prompt.
            self._mid_line = not self._ticker
            self.line("stopping; press Ctrl-C again to leave without waiting", dim=True)

    def _reply(self, session: str, reply: ev.Reply) -> None:
        self._calls.update({(session, call.id): call for call in reply.calls})
        if session == self._root:
            if not reply.text.startswith(self._streamed):
                self._end_line()
            self._write(plain(reply.text.removeprefix(self._streamed)))
            self._end_line()
            for note in narration(reply.parts):
                self.line(note.text.strip())
            self._streamed, self.last_text = "", reply.text

    def _announce(self, session: str, call: str, tool: str, summary: str) -> None:
        if (session, call) not in self._announced:
            self._announced[session, call] = tool
            self.line(f"• {one_line(tool)} {one_line(summary, 160)}", session, "cyan")

    def _result(self, session: str, result: ev.ToolResult) -> None:
        if call := self._calls.pop((session, result.call), None):
            self._announce(session, call.id, call.name, _first_argument(call))
        tool = self._announced.pop((session, result.call), "")
        if result.diff:
            self._diff(result.diff, session, SHOWN_DIFF_LINES)
        elif result.is_error or tool not in QUIET_TOOLS:
            lines = result.text.strip("\n").split("\n")
            shown = lines[:SHOWN_OUTPUT_LINES] if tool != "bash" else lines[-SHOWN_OUTPUT_LINES:]
            for line in shown:
                colour = "red" if result.is_error else None
                self.line(f"  {line[:200]}".rstrip(), session, colour, dim=True)

    def _diff(self, diff: str, session: str, most: int | None) -> None:
        lines = diff.removesuffix("\n").split("\n") if diff else []
        for kind, line in diff_kinds(lines[:most]):
            self.line(f"  {line}".rstrip("\r"), session, DIFF_COLOURS.get(kind))
        if most and len(lines) > most:
            self.line(f"  {_more(len(lines) - most)}", session, dim=True)

    def _block(self, text: str, session: str, most: int, **style: Any) -> None:
        lines = text.strip().split("\n")
        for line in lines[:most]:
            self.line(line[:400], session, **style)
        if len(lines) > most:
            self.line(_more(len(lines) - most), session, dim=True)

    def _tick(self, text: str) -> None:
        """A line that the next one replaces. Only a terminal gets it."""
        if self._terminal:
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
    cached = (
        f" ({usage.cached_tokens / usage.input_tokens:.0%} cached)" if usage.input_tokens else ""
    )
    cost = dollars(usage.cost_usd)
    about = "about " if usage.estimated else ""
    return f"{about}{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out · {cost}"


def _more(lines: int) -> str:
    return f"… {lines:,} more line{'s' * (lines > 1)}"


def _first_argument(call: ToolCall) -> str:
    try:
        first = next(iter(msgspec.json.decode(call.arguments, type=dict).values()), "")
    except (msgspec.DecodeError, RecursionError):
        return call.arguments
    return first if isinstance(first, str) else call.arguments
