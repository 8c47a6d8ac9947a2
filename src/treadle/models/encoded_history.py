"""A session's history as one API's bytes.

Everything up to the latest reply is encoded once and kept, so a request costs the same however
long the history is, and begins with the very bytes of the one before. Whatever a model wrote,
and whichever model wrote it, it goes back in a form that this API accepts.
"""

import io
import operator
import re
import zlib
from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate

from msgspec.structs import replace

from treadle.core.content import Image, Opaque, Part, Text, Thinking, ToolCall
from treadle.core.events import Message, Reply, ToolResult, Turn
from treadle.models import think_tags
from treadle.models.apis.base import CallResult, Inputs, WireApi
from treadle.models.codec import Json, encode, json_object
from treadle.models.request import ModelRequest

BYTES_PER_TOKEN = 4
TOKENS_PER_IMAGE = 1600
MAX_NAME_CHARS = 64
# Of a request's bytes, for the system prompt, the tools and the text since the latest reply.
SPARE_BYTES = 1_000_000

NO_TEXT = "(empty)"
CUT_THOUGHT = "(I reached the token limit while thinking, and will go on from where I had got to.)"
GO_ON = Message("Continue.", source="runtime")

_NOTICE_TAG = re.compile(r"<(?=[\s/]{0,8}runtime[-_ ]notice)", re.IGNORECASE)
# Gemini also limits how a name begins.
_ILLEGAL_IN_NAME = re.compile(r"[^A-Za-z0-9_-]|^[0-9-]")


class _Document:
    """A request's JSON, rewritten in place so that no step copies the whole history.

    `BytesIO` hands out its own bytes, and copies them only if it is changed while they are in use.
    Every entry has a comma before it, and the first comma gives way to the list's bracket.
    """

    def __init__(self, field: str) -> None:
        self._name = b'{"%b":' % field.encode()
        self._buffer = io.BytesIO(self._name)
        # The buffer holds the name, the opening, `size` bytes of kept entries, and the last ending.
        self._opening = b""
        self.size = 0

    def keep(self, entries: bytes) -> None:
        self._buffer.seek(len(self._name) + len(self._opening) + self.size)
        self.size += self._buffer.write(entries)

    def between(self, opening: bytes, ending: bytes) -> bytes:
        buffer, start = self._buffer, len(self._name)
        if opening != self._opening:
            buffer.seek(start)
            buffer.write(b",")
            buffer.seek(start + len(self._opening))
            kept = buffer.read(self.size)
            buffer.seek(start)
            buffer.writelines([opening, kept])
            self._opening = opening
        buffer.seek(start + len(opening) + self.size)
        buffer.write(ending)
        buffer.truncate()
        buffer.seek(start)
        buffer.write(b"[")
        return buffer.getvalue()


class EncodedHistory:
    def __init__(self, model: str, api: WireApi) -> None:
        self._model = model
        self._api = api
        self._legal_id = re.compile(api.quirks.call_id or api.call_id)
        self._source: list[Turn] | None = None
        self._framed: tuple[ModelRequest, bytes, bytes] | None = None
        self._forget()

    def body(self, request: ModelRequest) -> bytes:
        """The request's JSON. The options may change, so they come last."""
        rest = self._catch_up(request.history) or self._prompting()
        opening, options = self._frame(replace(request, history=[]))
        ending = _entries(self._api.inputs(self._inputs(rest), last=True)) if rest else b""
        return self._document.between(opening, ending + options)

    def estimate(self, request: ModelRequest) -> int:
        """About how many tokens the request is. An image counts as an image, not as its bytes."""
        size = len(self.body(request))
        images = self.images(request.history)
        size -= sum(len(image.data) for image in images) * 4 // 3
        return size // BYTES_PER_TOKEN + len(images) * TOKENS_PER_IMAGE

    def images(self, history: list[Turn]) -> list[Image]:
        rest = self._catch_up(history)
        return self._images + _images_in(rest)

    def images_to_keep(self, history: list[Turn]) -> int | None:
        """How many of the newest images may stay, if the provider would not take them all.

        Half of the space is left free, as each change to the history costs its cache.
        """
        if not (images := self.images(history)):
            return None
        quirks = self._api.quirks
        most = quirks.max_images if self._api.family.sees_images else 0
        sizes = [len(image.data) * 4 // 3 for image in reversed(images)]
        unseen = len(images) - len(self._images)
        text_bytes = self._document.size - sum(sizes[unseen:])
        space = quirks.max_request_bytes - text_bytes - SPARE_BYTES
        totals = list(accumulate(sizes))
        fit = min(most, bisect(totals, space))
        if fit == len(images):
            return None
        return min(fit, max(unseen, min(most // 2, bisect(totals, space // 2))))

    def _frame(self, bare: ModelRequest) -> tuple[bytes, bytes]:
        """What stands before the history, and after it. It seldom changes."""
        if self._framed is None or self._framed[0] != bare:
            opening, options = self._api.opening(bare.system), self._api.options(bare)
            self._framed = (bare, _entries(opening), b"]," + encode(options)[1:])
        return self._framed[1:]

    def _forget(self) -> None:
        self._kept: list[Turn] = []
        self._document = _Document(self._api.history_field)
        self._images: list[Image] = []
        self._wire_ids: set[str] = set()
        # The latest reply's calls as they stand on the wire, by our id.
        self._calls: dict[str, ToolCall] = {}

    def _catch_up(self, history: list[Turn]) -> list[Turn]:
        """Keeps everything up to the latest reply, and returns the turns after it."""
        if history is not self._source:
            shared = all(map(operator.is_, self._kept, history))
            if not shared or len(history) < len(self._kept):
                self._forget()
            self._source = history
        rest: list[Turn] = []
        for turn in history[len(self._kept) :]:
            if isinstance(turn, Reply):
                self._keep(rest, turn)
                rest = []
            else:
                rest.append(turn)
        return rest

    def _keep(self, before: list[Turn], reply: Reply) -> None:
        sent = before or self._prompting()
        entries = self._api.inputs(self._inputs(sent), last=False) if sent else []
        self._document.keep(_entries(entries + self._api.reply(self._parts(reply))))
        self._kept += [*before, reply]
        self._images += _images_in(before)

    def _prompting(self) -> list[Turn]:
        """What asks for a reply straight after a reply. Every later request repeats it."""
        last = self._kept[-1] if self._kept else None
        return [] if isinstance(last, Reply) and self._is_paused(last) else [GO_ON]

    def _is_paused(self, reply: Reply) -> bool:
        """Whether it paused in a server-side tool. No other reply may end a history."""
        in_a_tool = any(isinstance(part, Opaque) for part in reply.parts)
        return reply.stop == "pause" and reply.model == self._model and in_a_tool

    def _parts(self, reply: Reply) -> list[Part]:
        self._calls = {}
        own = reply.model == self._model
        parts: list[Part] = []
        for part in reply.parts:
            if isinstance(part, ToolCall):
                call = self._legal_call(part if own else replace(part, native=None))
                self._calls[part.id] = call
                parts.append(call)
            elif own:
                parts.append(part)
            elif isinstance(part, Text):
                parts.append(Text(part.text))
        spoke = bool(self._calls or reply.text.strip())
        if reply.stop == "length" and not spoke and (thought := self._cut_thought(parts)):
            return thought
        parts = think_tags.rejoined(parts)
        # APIs refuse reasoning that leads to nothing, and an empty reply.
        while parts and isinstance(parts[-1], Thinking):
            parts.pop()
        return parts if spoke or self._is_paused(reply) else [Text(NO_TEXT)]

    def _cut_thought(self, parts: Sequence[Part]) -> list[Part]:
        """A reply that is all thinking, in a form from which the model can go on.

        Its words go back as text too: many models are not shown the reasoning of an earlier turn.
        """
        thoughts = [part for part in parts if isinstance(part, Thinking)]
        if not thoughts:
            return []
        kept = [
            each for each in parts if not isinstance(each, Thinking) or self._api.is_signed(each)
        ]
        words = [thought.text.strip() for thought in thoughts if thought.text.strip()]
        return [*kept, Text("\n\n".join([*words, CUT_THOUGHT]))]

    def _legal_call(self, call: ToolCall) -> ToolCall:
        wire_id = call.wire_id
        while wire_id in self._wire_ids or not self._legal_id.fullmatch(wire_id):
            # Nine letters and digits are legal everywhere.
            wire_id = f"c{zlib.crc32(encode([call.id, wire_id])):08x}"
        self._wire_ids.add(wire_id)
        return replace(
            call,
            name=_ILLEGAL_IN_NAME.sub("_", call.name)[:MAX_NAME_CHARS] or "unnamed",
            arguments="{}" if json_object(call.arguments) is None else call.arguments,
            wire_id=wire_id,
        )

    def _inputs(self, turns: Sequence[Turn]) -> Inputs:
        inputs = Inputs([], [])
        for turn in turns:
            if isinstance(turn, ToolResult):
                call, text = self._calls[turn.call], _plain(turn.text)
                inputs.outcomes.append(CallResult(call, text, turn.is_error, turn.images))
            elif isinstance(turn, Message):
                text = _plain(turn.text)
                if turn.source == "runtime":
                    text = f"<runtime-notice>\n{text}\n</runtime-notice>"
                inputs.said.extend([text, *turn.images])
        return inputs


def _plain(text: str) -> str:
    """Text that is not blank, which APIs refuse, and cannot pass for the runtime's own."""
    return _NOTICE_TAG.sub("&lt;", text) if text.strip() else NO_TEXT


def _entries(entries: list[Json]) -> bytes:
    return b"".join(b"," + encode(entry) for entry in entries)


def _images_in(turns: Sequence[Turn]) -> list[Image]:
    return [image for turn in turns if not isinstance(turn, Reply) for image in turn.images]
