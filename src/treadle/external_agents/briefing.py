"""Writes the prompt for another agent: whatever of the history it has not heard."""

import base64
from collections.abc import Iterator, Sequence

from acp.schema import ImageContentBlock, TextContentBlock

from treadle.core import events as ev
from treadle.core.history import shortened
from treadle.runtime.session import Session

# Of the conversation before the agent joined, and of one call or result in it.
MAX_PAST_CHARS = 200_000
MAX_CALL_CHARS = 2000
PAST = "This has happened in the conversation so far. None of it needs doing again."

Block = TextContentBlock | ImageContentBlock


def preface(session: Session) -> str:
    """Joins the features' prompts, except those that speak of tools: the agent has its own."""
    prompts = (feature.prompt() for feature in session.feature_set.features if not feature.tools())
    return "\n\n".join(filter(None, prompts))


def unheard(turns: Sequence[ev.Turn], model: str) -> list[ev.Turn]:
    """Returns the turns without the agent's own."""
    kept, own = [], False
    for turn in turns:
        if isinstance(turn, ev.Reply):
            own = turn.model == model
        if isinstance(turn, ev.Message) or not own:
            kept.append(turn)
    return kept


def blocks(preface: str, turns: Sequence[ev.Turn], *, images: bool) -> list[Block]:
    """Builds a prompt from the preface, the earlier turns as text, and the latest messages."""
    split = max((n + 1 for n, t in enumerate(turns) if not isinstance(t, ev.Message)), default=0)
    latest = [turn for turn in turns[split:] if isinstance(turn, ev.Message)]
    past = shortened("\n\n".join(_as_text(turns[:split])), MAX_PAST_CHARS)
    pictures = [image for message in latest for image in message.images]
    texts = [preface, past and f"{PAST}\n<conversation>\n{past}\n</conversation>"]
    texts += [m.text if m.source == "user" else f"[From Treadle] {m.text}" for m in latest]
    if pictures and not images:
        texts.append("[An image was left out, because you take none.]")
    found: list[Block] = [TextContentBlock(type="text", text="\n\n".join(filter(None, texts)))]
    for each in pictures if images else ():
        data = base64.b64encode(each.data).decode()
        found.append(ImageContentBlock(type="image", data=data, mime_type=each.media_type))
    return found


def _as_text(turns: Sequence[ev.Turn]) -> Iterator[str]:
    for turn in turns:
        if isinstance(turn, ev.Message):
            yield f"{turn.source}: {turn.text}"
        elif isinstance(turn, ev.ToolResult):
            yield f"result: {shortened(turn.text, MAX_CALL_CHARS)}"
        else:
            if turn.text:
                yield f"assistant: {turn.text}"
            for call in turn.calls:
                yield f"call: {call.name} {shortened(call.arguments, MAX_CALL_CHARS)}"
