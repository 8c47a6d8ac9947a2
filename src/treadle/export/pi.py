"""Reads a session file of pi: a tree of entries, whose last one ends the live branch."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from treadle.core.errors import UsageError
from treadle.export.jsonl import DamagedLine, JsonLine, SessionFile
from treadle.export.log_builder import LogBuilder, MessageContent

NEWEST_VERSION = 3


class PiHeader(Struct):
    version: int = 1


class PiMessage(Struct, rename="camel"):
    role: str
    content: MessageContent = None
    model: str = ""
    stop_reason: str = ""
    tool_call_id: str = ""
    is_error: bool = False
    # A command that the user ran.
    command: str = ""
    output: str = ""
    exclude_from_context: bool = False


class PiReplacement(Struct):
    content: MessageContent


class PiEntry(Struct, rename="camel"):
    type: str
    id: str = ""
    parent_id: str | None = None
    timestamp: datetime | None = None
    message: PiMessage | None = None
    content: MessageContent = None
    name: str | None = None
    summary: str = ""
    first_kept_entry_id: str = ""
    # Version 1 has no ids, and counts entries from its header.
    first_kept_entry_index: int | None = None
    target_id: str = ""
    replacement: PiReplacement | None = None


Branch = list[tuple[int, PiEntry]]


def read(lines: Sequence[JsonLine]) -> SessionFile:
    version = lines[0].read(PiHeader).version
    if version > NEWEST_VERSION:
        raise UsageError(
            f"the file has pi's format {version}, and this Treadle reads up to {NEWEST_VERSION}"
        )
    entries = [(line.number, line.read(PiEntry)) for line in lines[1:]]
    for index, (number, entry) in enumerate(entries, 1):
        if (entry.type == "message") != bool(entry.message):
            raise DamagedLine(number, "its `type` and its `message` do not agree")
        if version == 1:
            entry.id, entry.parent_id = str(index), str(index - 1) if index > 1 else None
            entry.first_kept_entry_id = str(entry.first_kept_entry_index)
    names = [entry.name for _, entry in entries if entry.type == "session_info"]
    return _build(_edited(_live_branch(entries))).finish(names[-1] or "" if names else "")


def _live_branch(entries: Branch) -> Branch:
    by_id: dict[str | None, tuple[int, PiEntry]] = {}
    for number, entry in entries:
        if not entry.id or entry.id in by_id:
            raise DamagedLine(number, "it has no id of its own")
        if entry.parent_id is not None and entry.parent_id not in by_id:
            raise DamagedLine(number, f"its parent {entry.parent_id!r} is on no earlier line")
        by_id[entry.id] = number, entry
    branch = entries[-1:]
    while branch and (parent := by_id.get(branch[-1][1].parent_id)):
        branch.append(parent)
    return branch[::-1]


def _edited(branch: Branch) -> Branch:
    """Applies the entries that replace or remove an earlier one's content."""
    edits = {e.target_id: e.replacement for _, e in branch if e.type == "context_edit"}
    for _, entry in branch:
        if replacement := edits.get(entry.id):
            (entry.message or entry).content = replacement.content
        elif entry.id in edits:
            entry.type, entry.message = "removed", None
    return branch


def _build(branch: Branch) -> LogBuilder:
    # Some providers use a call's id again, so a result belongs to the reply before it.
    results: dict[str, dict[str, tuple[MessageContent, bool]]] = {}
    latest: dict[str, tuple[MessageContent, bool]] = {}
    for _, entry in branch:
        if entry.message and entry.message.role == "assistant":
            latest = results[entry.id] = {}
        elif entry.message and entry.message.role == "toolResult":
            latest[entry.message.tool_call_id] = entry.message.content, entry.message.is_error

    builder, turns_before = LogBuilder("pi"), {}
    for number, entry in branch:
        builder.move_to(number, entry.timestamp)
        turns_before[entry.id] = builder.turns
        match entry.type, entry.message:
            case "message", PiMessage(role="user" | "custom" | "hookMessage") as said:
                builder.say(said.content, by_user=said.role == "user")
            case "message", PiMessage(role="assistant") as reply:
                # Half a reply is no part of a history.
                if reply.stop_reason not in ("error", "aborted"):
                    builder.reply(reply.model, reply.content, results[entry.id])
            case "message", PiMessage(role="bashExecution", exclude_from_context=False) as ran:
                builder.say(f"The user ran: {ran.command}\n{ran.output}", by_user=False)
            case "custom_message", _:
                builder.say(entry.content, by_user=False)
            case "branch_summary", _:
                builder.say(f"A summary of a branch that was left:\n{entry.summary}", by_user=False)
            case "compaction", _:
                kept_from = turns_before.get(entry.first_kept_entry_id, builder.turns)
                builder.summarise(entry.summary, kept_from)
    return builder
