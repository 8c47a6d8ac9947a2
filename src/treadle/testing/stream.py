"""A turn as the bytes of a server-sent event stream."""

import zlib
from dataclasses import replace

import msgspec

from treadle.testing.apis.base import Api, CutPoint, Json
from treadle.testing.turns import Turn, Usage

BYTES_PER_TOKEN = 4


def tokens_in(data: bytes) -> int:
    return max(1, len(data) // BYTES_PER_TOKEN)


def encode(api: Api, turn: Turn, raw: bytes) -> list[bytes]:
    """The server-sent events of a reply, as far as they are sent."""
    # Ids come from the request: the same when it is repeated, and new in every other turn.
    calls = tuple(
        replace(call, id=call.id or f"call_{zlib.crc32(raw):08x}_{index}")
        for index, call in enumerate(turn.calls)
    )
    written = turn.reasoning + turn.text + "".join(call.arguments for call in calls)
    usage = turn.usage or Usage(tokens_in(raw), tokens_in(written.encode()), cached_tokens=0)
    frames: list[bytes] = []
    cut_point = 0
    for event in api.stream(replace(turn, calls=calls), usage):
        if isinstance(event, CutPoint):
            cut_point = len(frames)
        else:
            frames.append(_frame(api, event))
    return frames[:cut_point] if turn.cut else [*frames, api.terminator]


def _frame(api: Api, event: Json) -> bytes:
    name = f"event: {event['type']}\n" if api.names_events else ""
    return b"%bdata: %b\n\n" % (name.encode(), msgspec.json.encode(event))
