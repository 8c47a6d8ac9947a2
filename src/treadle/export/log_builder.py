"""Builds a log from another agent's turns. Whatever they are, each call gets one result."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct, field

from treadle.core import events as ev
from treadle.core.content import Image, Part, Text, Thinking, ToolCall
from treadle.core.errors import UsageError
from treadle.core.grant import RunSettings
from treadle.export.jsonl import ListedSession, SessionFile
from treadle.tools.images import BadImage, prepare

NO_RESULT = "The imported session has no result for this call. It may or may not have run."
SUMMARY = "This summary stands in for the earlier part of the conversation:\n\n"
# The importer's settings take the place of these.
UNSET = RunSettings(cwd="", model="")


class ImageSource(Struct):
    media_type: str = ""
    data: Any = None


class ContentBlock(Struct):
    """A piece of a message. pi and Claude Code agree on most of its fields."""

    type: str
    text: str = ""
    thinking: str = ""
    # A call, with pi's `arguments` or Claude Code's `input`.
    id: str = ""
    name: str = ""
    arguments: Any = None
    input: Any = None
    # An image, with pi's two fields or Claude Code's `source`.
    data: Any = None
    mime_type: str = field(name="mimeType", default="")
    source: ImageSource | str | None = None
    # Claude Code's result.
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None


MessageContent = str | list[ContentBlock] | None


def blocks(content: MessageContent) -> list[ContentBlock]:
    return [ContentBlock("text", content)] if isinstance(content, str) else content or []


class LogBuilder:
    def __init__(self, agent: str) -> None:
        self._agent = agent
        # Each with the number of its line.
        self._records: list[tuple[int, ev.Record]] = []
        self._line, self._at = 1, 0.0
        self._calls = 0
        self._request = ""
        # The text of the latest reply, if that ended the work.
        self._answer: str | None = None
        # The turns so far, and how many of them a summary has replaced.
        self.turns = 0
        self._summarised: int | None = None

    def move_to(self, line: int, time: datetime | None) -> None:
        self._line, self._at = line, max(self._at, time.timestamp() if time else 0)

    def say(self, content: MessageContent, *, by_user: bool = True) -> None:
        text, images = _text_and_images(content)
        if not (text.strip() or images):
            return
        if by_user and self._answer is not None:
            self._end_run()
            self._add(ev.RunStarted(UNSET))
        self._request = self._request or (text if by_user else "")
        self._add(ev.Message(text, images, "user" if by_user else "runtime", by_user))

    def reply(
        self,
        model: str,
        content: MessageContent,
        results: Mapping[str, tuple[MessageContent, bool]],
    ) -> None:
        """Adds a reply. `results` has each call's content and error flag, by the agent's id."""
        parts = [part for block in blocks(content) if (part := self._part(block))]
        if not parts:
            return
        # No model of ours has such a name, so none is sent this reasoning as its own.
        reply = ev.Reply(f"{self._agent}: {model}", tuple(parts))
        if not self.turns:
            self.say("The imported session begins here.", by_user=False)
        self._add(reply)
        self._answer = None if reply.calls else reply.text
        for call in reply.calls:
            result, is_error = results.get(call.wire_id, (NO_RESULT, True))
            text, images = _text_and_images(result)
            self._add(ev.ToolResult(call.id, text, is_error, images))

    def summarise(self, summary: MessageContent, kept_from: int) -> None:
        """Replaces the turns before `kept_from`, an earlier value of `turns`, with a summary."""
        text = _text_and_images(summary)[0]
        kept_from = max(kept_from, self._summarised or 0)
        start = kept_from if self._summarised is None else kept_from - self._summarised + 1
        self._summarised = kept_from
        self._add(ev.Compacted("full", SUMMARY + text, text, (), start))

    def finish(self, title: str) -> SessionFile:
        if not self._records:
            raise UsageError(f"this session of {self._agent} holds no conversation")
        self._end_run()
        listed = ListedSession("", title or self._request, len(self._records))
        return SessionFile([listed], lambda: iter(self._records))

    def _part(self, block: ContentBlock) -> Part | None:
        if block.type in ("toolCall", "tool_use"):
            self._calls += 1
            arguments = msgspec.json.encode(block.arguments or block.input or {}).decode()
            return ToolCall(block.name, arguments, f"c{self._calls}", block.id)
        if block.type == "thinking" and block.thinking:
            return Thinking(block.thinking)
        return Text(block.text) if block.type == "text" and block.text else None

    def _end_run(self) -> None:
        answer, self._answer = self._answer, None
        self._add(ev.RunEnded("stopped") if answer is None else ev.RunEnded("completed", answer))

    def _add(self, event: ev.Event) -> None:
        for each in [event] if self._records else [ev.RunStarted(UNSET), event]:
            record = ev.Record("", len(self._records) + 1, self._at, each)
            self._records.append((self._line, record))
        self.turns += isinstance(event, ev.Turn)


def _text_and_images(content: MessageContent) -> tuple[str, tuple[Image, ...]]:
    texts, images = [], []
    for block in blocks(content):
        if block.type == "text":
            texts.append(block.text)
        elif image := _image(block):
            images.append(image)
        else:
            texts.append(f"[A part of the type {block.type} was left out of the import.]")
    return "\n".join(texts), tuple(images)


def _image(block: ContentBlock) -> Image | None:
    source = block.source
    if not isinstance(source, ImageSource):
        source = ImageSource(block.mime_type, block.data)
    try:
        return prepare(msgspec.convert(source.data, bytes)).image if block.type == "image" else None
    except (msgspec.ValidationError, BadImage):
        return None
