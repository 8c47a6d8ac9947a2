"""The ways in which a history that a model has been sent is made smaller."""

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.content import Opaque, Thinking, is_bound, unsigned


def without_images(history: list[ev.Turn], event: ev.ImagesDropped) -> list[ev.Turn]:
    turns, left = [], event.kept
    for turn in reversed(history):
        if not isinstance(turn, ev.Reply):
            if (excess := len(turn.images) - left) > 0:
                which = f"The first {excess} of these images were" if left else "The image was"
                text = f"{turn.text}\n[{which} left out: {event.reason}]"
                turn = replace(turn, images=turn.images[excess:], text=text)
            left -= len(turn.images)
        turns.append(turn)
    return turns[::-1]


def without_reasoning(turn: ev.Turn) -> ev.Turn:
    """Drops a turn's reasoning and signatures. Returns the turn itself if it has none."""
    if not isinstance(turn, ev.Reply):
        return turn
    parts = tuple(unsigned(part) for part in turn.parts if not isinstance(part, Thinking | Opaque))
    return turn if parts == turn.parts else replace(turn, parts=parts)


def without_bound_reasoning(turn: ev.Turn) -> ev.Turn:
    """Drops the reasoning that `is_bound`. Returns the turn itself if it has none."""
    if not isinstance(turn, ev.Reply):
        return turn
    parts = tuple(part for part in turn.parts if not is_bound(part))
    return turn if len(parts) == len(turn.parts) else replace(turn, parts=parts)


def compacted_history(history: list[ev.Turn], event: ev.Compacted) -> list[ev.Turn]:
    def kept(index: int) -> ev.Turn:
        turn = history[index]
        if index not in event.cuts or isinstance(turn, ev.Reply):
            return turn
        text = shortened(turn.text, event.cuts[index])
        remark = "\n[The image was left out to fit the context.]" if turn.images else ""
        return replace(turn, text=text + remark, images=())

    summary = ev.Message(event.text, source="runtime", needs_reply=False)
    return [*map(kept, event.pinned), summary, *map(kept, range(event.start, len(history)))]


def shortened(text: str, length: int) -> str:
    """Keeps both ends of a text, `length` characters in all, and says how much is missing."""
    half = length // 2
    remark = f"\n[{len(text) - 2 * half:,} characters were left out to fit the context.]\n"
    if len(text) <= length + len(remark):
        return text
    return text[:half] + remark + text[len(text) - half :]
