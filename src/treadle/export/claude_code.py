"""Reads a session file of Claude Code: a tree of entries, with one block of a reply in each.

The calls of one reply and their results hang on side branches, so those are gathered from the
whole file, by the reply's id and the call's.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from treadle.export.jsonl import DamagedLine, JsonLine, SessionFile
from treadle.export.log_builder import ContentBlock, LogBuilder, MessageContent, blocks

SPEAKERS = ("user", "assistant")


class ClaudeNode(Struct, rename="camel"):
    type: str
    uuid: str | None = None
    parent_uuid: str | None = None
    # A compaction's boundary has no parent, and names here what came before it.
    logical_parent_uuid: str | None = None
    is_sidechain: bool = False
    custom_title: str = ""
    message: Any = None
    attachment: dict[str, Any] = {}


class ClaudeMessage(Struct):
    content: MessageContent
    id: str | None = None
    model: str = ""


class ClaudeTurn(Struct, rename="camel"):
    message: ClaudeMessage
    timestamp: datetime | None = None
    is_meta: bool = False
    is_compact_summary: bool = False
    is_api_error_message: bool = False


class ContentField(Struct):
    content: MessageContent


def recognises(lines: Sequence[JsonLine]) -> bool:
    return any(line.fields.get("type") in SPEAKERS and "uuid" in line.fields for line in lines)


def read(lines: Sequence[JsonLine]) -> SessionFile:
    nodes = [(line, line.read(ClaudeNode)) for line in lines]
    for line, node in nodes:
        role = node.message.get("role") if isinstance(node.message, dict) else None
        if role in SPEAKERS and not (node.type in SPEAKERS and node.uuid):
            raise DamagedLine(line.number, "it holds a turn, and lacks a turn's `type` or `uuid`")
    # A resumed session writes some entries again.
    by_id = {node.uuid: (line, node) for line, node in nodes if node.uuid}
    turns = {
        id: line.read(ClaudeTurn) for id, (line, node) in by_id.items() if node.type in SPEAKERS
    }
    replies, results = _gathered((id, by_id[id][0], turn) for id, turn in turns.items())
    builder = LogBuilder("Claude Code")
    for id in _live_branch({id: node for id, (_, node) in by_id.items()}):
        (line, node), said = by_id[id], turns.get(id)
        builder.move_to(line.number, said.timestamp if said else None)
        if node.attachment.get("type") == "queued_command":
            typed = node.attachment.get("commandMode", "prompt") == "prompt"
            by_user = typed and not node.attachment.get("isMeta")
            builder.say(_content(line, node.attachment.get("prompt")), by_user=by_user)
        elif said is None or said.is_api_error_message:
            continue
        elif node.type == "assistant":
            builder.reply(said.message.model, replies.pop(said.message.id or id, []), results)
        elif said.is_compact_summary:
            builder.summarise(said.message.content, builder.turns)
        else:
            own = [block for block in blocks(said.message.content) if block.type != "tool_result"]
            builder.say(own, by_user=not said.is_meta)
    return builder.finish(next((n.custom_title for _, n in reversed(nodes) if n.custom_title), ""))


def _gathered(
    turns: Iterable[tuple[str, JsonLine, ClaudeTurn]],
) -> tuple[dict[str, list[ContentBlock]], dict[str, tuple[MessageContent, bool]]]:
    """Collects each message's blocks, which span several lines, and each call's result."""
    replies: dict[str, list[ContentBlock]] = defaultdict(list)
    results = {}
    for id, line, turn in turns:
        replies[turn.message.id or id] += blocks(turn.message.content)
        for block in blocks(turn.message.content):
            if block.type == "tool_result":
                results[block.tool_use_id] = _content(line, block.content), bool(block.is_error)
    return replies, results


def _content(line: JsonLine, value: object) -> MessageContent:
    return JsonLine(line.number, {"content": value}).read(ContentField).content


def _live_branch(nodes: dict[str, ClaudeNode]) -> list[str]:
    # A sub-agent's own file has nothing but side entries.
    main = [id for id, node in nodes.items() if not node.is_sidechain] or list(nodes)
    line_before = dict(zip(main[1:], main, strict=False))
    id = next((id for id in reversed(main) if nodes[id].type in SPEAKERS), None)
    branch: dict[str, None] = {}
    while id and id not in branch:
        branch[id] = None
        parent = nodes[id].parent_uuid or nodes[id].logical_parent_uuid
        # Claude Code sometimes names a parent that it never wrote.
        id = parent if parent is None or parent in nodes else line_before.get(id)
    return list(reversed(branch))
