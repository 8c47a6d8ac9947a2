"""Turns a session's events into the updates that an editor draws."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from acp import schema

from treadle.core import events as ev
from treadle.core import live
from treadle.core.content import Text, Thinking, ToolCall
from treadle.core.grant import Action
from treadle.core.text import one_line, plain
from treadle.tools import todo

MAX_TITLE_CHARS = 200
# An update replaces a call's content, so each repeats this much of the output.
LIVE_OUTPUT_CHARS = 4000
KINDS: dict[str, schema.ToolKind] = {
    "read": "read",
    "ls": "read",
    "grep": "search",
    "find": "search",
    "search": "search",
    "write": "edit",
    "edit": "edit",
    "apply_patch": "edit",
    "bash": "execute",
    "python": "execute",
    "fetch": "fetch",
    "todo": "think",
    "submit_plan": "switch_mode",
}
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")

# One of the protocol's session updates, and one item of a tool call's content.
Update = Any
Content = Any


def words(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=text)


def says(text: str) -> Update:
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=words(text))


def aside(text: str) -> Update:
    """The runtime's own words, set apart from the model's."""
    return says(f"\n\n{fenced(text)}\n\n")


def fenced(text: str, language: str = "") -> str:
    """Editors read text as Markdown."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{plain(text).rstrip()}\n{fence}"


def verbatim(text: str) -> Content:
    return schema.ContentToolCallContent(type="content", content=words(fenced(text)))


def title(tool: str, summary: str) -> str:
    return one_line(f"{tool} {summary}", MAX_TITLE_CHARS)


def locations(action: Action) -> list[schema.ToolCallLocation]:
    paths = (*action.reads, *(change.path for change in action.changes))
    return [schema.ToolCallLocation(path=path) for path in paths]


def diffs(unified: str, cwd: Path) -> list[Content]:
    """The protocol wants the old and the new text, which the log has for each hunk."""
    found: list[Content] = []
    lines, names = iter(unified.split("\n")), ["", ""]
    for line in lines:
        if line.startswith(("--- ", "+++ ")):
            names[line[0] == "+"] = line[4:]
        elif hunk := _HUNK.match(line):
            old, new = _sides(lines, int(hunk[1] or 1), int(hunk[2] or 1))
            path = os.path.join(cwd, names[names[1] != os.devnull])
            before = None if names[0] == os.devnull else old
            found.append(
                schema.FileEditToolCallContent(
                    type="diff", path=path, old_text=before, new_text=new
                )
            )
        elif line and not line.startswith("\\"):
            found.append(verbatim(line))
    return found


def _sides(lines: Iterator[str], old_count: int, new_count: int) -> tuple[str, str]:
    old: list[str] = []
    new: list[str] = []
    while (len(old) < old_count or len(new) < new_count) and (line := next(lines, "")):
        if line[0] in " -":
            old.append(f"{line[1:]}\n")
        if line[0] in " +":
            new.append(f"{line[1:]}\n")
        if line[0] == "[":
            new.append(f"{line}\n")
    return "".join(old), "".join(new)


class Drawing:
    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd
        self._streamed = {"text": "", "thinking": ""}
        # The calls that the editor has a row for, with the end of their output so far.
        self._rows: dict[str, str] = {}
        self._mode = ""

    def updates(self, event: ev.Event) -> Iterator[Update]:
        match event:
            case live.Fragment(kind, text):
                self._streamed[kind] += text
                yield self._chunk(kind, text)
            case live.Retrying():
                self._streamed = dict.fromkeys(self._streamed, "")
                yield aside(str(event))
            case ev.Reply():
                yield from self._reply(event)
            case ev.Concluded(text, is_json):
                yield says(fenced(text, "json") if is_json else text)
            case ev.Message(text, source="user"):
                yield schema.UserMessageChunk(
                    session_update="user_message_chunk", content=words(text)
                )
            case ev.Noted(todo.TOPIC, items):
                entries = [_entry(item) for item in items or ()]
                yield schema.AgentPlanUpdate(session_update="plan", entries=entries)
            case ev.RunStarted(settings) | ev.SettingsChanged(settings):
                yield from self.mode(settings.grant.mode)
                if reason := getattr(event, "reason", ""):
                    yield aside(reason)
            case ev.RunEnded("failed", text):
                yield aside(f"error: {text}")
            case ev.Compacted(tokens_before=before, tokens_after=after):
                yield aside(f"compacted: about {before:,} tokens to {after:,}")
            case ev.Message(text) | ev.Noted(text=text) | live.Notice(text) if text:
                yield aside(text)
            case _:
                yield from self._call(event)

    def mode(self, mode: str) -> Iterator[Update]:
        if mode != self._mode:
            self._mode = mode
            yield schema.CurrentModeUpdate(
                session_update="current_mode_update", current_mode_id=mode
            )

    def _call(self, event: ev.Event) -> Iterator[Update]:
        match event:
            case live.CallStarted(call, tool, summary):
                yield self._row(call, tool, summary, status="in_progress")
            case ev.Intent(call, action):
                places = locations(action)
                yield self._row(call, action.tool, action.summary, locations=places)
            case live.CallOutput(call, text) if call in self._rows:
                self._rows[call] = (self._rows[call] + text)[-LIVE_OUTPUT_CHARS:]
                yield progress(call, content=[verbatim(self._rows[call])])
            case ev.ToolResult(call):
                self._rows.pop(call, None)
                content = diffs(event.diff, self._cwd) or [verbatim(event.text)]
                yield progress(
                    call, status="failed" if event.is_error else "completed", content=content
                )

    def _reply(self, reply: ev.Reply) -> Iterator[Update]:
        for kind, part_type in (("thinking", Thinking), ("text", Text)):
            whole = "".join(part.text for part in reply.parts if isinstance(part, part_type))
            if rest := whole.removeprefix(self._streamed[kind]):
                yield self._chunk(kind, rest)
            self._streamed[kind] = ""
        for call in reply.calls:
            given = _arguments(call)
            first = next((value for value in given.values() if isinstance(value, str)), "")
            yield self._row(call.id, call.name, first, raw_input=given)

    def _chunk(self, kind: str, text: str) -> Update:
        if kind == "text":
            return says(text)
        return schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=words(text))

    def _row(self, id: str, tool: str, summary: str, **fields: Any) -> Update:
        fields |= {"title": title(tool, summary), "kind": KINDS.get(tool, "other")}
        if id in self._rows:
            return progress(id, **fields)
        self._rows[id] = ""
        return schema.ToolCallStart(session_update="tool_call", tool_call_id=id, **fields)


def progress(id: str, **fields: Any) -> Update:
    return schema.ToolCallProgress(session_update="tool_call_update", tool_call_id=id, **fields)


def _entry(item: dict[str, Any]) -> schema.PlanEntry:
    status: Any = "completed" if item["status"] == "done" else item["status"]
    return schema.PlanEntry(content=item["text"], priority="medium", status=status)


def _arguments(call: ToolCall) -> dict[str, Any]:
    try:
        return msgspec.json.decode(call.arguments, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return {}
