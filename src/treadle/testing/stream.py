"""A turn as the bytes of a server-sent event stream."""

import zlib
from dataclasses import replace

import msgspec

from treadle.testing.apis.base import Api, CutPoint, Envelope, Json
from treadle.testing.request import Request
from treadle.testing.turns import TokenCounts, Turn

BYTES_PER_TOKEN = 4
MAX_IMAGE_TOKENS = 1600


def tokens_in(data: bytes) -> int:
    return max(1, len(data) // BYTES_PER_TOKEN)


def tokens_sent(request: Request, raw: bytes) -> int:
    """Counts a request's tokens. Providers bill an image by its area, up to a bound."""
    encoded = [len(image) * 4 // 3 for message in request.messages for image in message.images]
    excess = sum(max(0, size // BYTES_PER_TOKEN - MAX_IMAGE_TOKENS) for size in encoded)
    return tokens_in(raw) - excess


def tokens_written(turn: Turn) -> int:
    written = turn.reasoning + turn.text + "".join(call.arguments for call in turn.calls)
    return tokens_in(written.encode())


def id_of(raw: bytes) -> str:
    """Makes an id from the request: the same when it is repeated, and new in every other turn."""
    return f"{zlib.crc32(raw):08x}"


def encode(api: Api, turn: Turn, raw: bytes) -> list[bytes]:
    """The events of a reply to a request that has not been read, so with no signature or cache."""
    usage = turn.usage or TokenCounts(tokens_in(raw), tokens_written(turn), cached_tokens=0)
    return frames_of(api, turn, Envelope(id_of(raw), usage))


def frames_of(api: Api, turn: Turn, envelope: Envelope) -> list[bytes]:
    """The server-sent events of a reply, as far as they are sent."""
    calls = tuple(
        replace(call, id=call.id or envelope.call_id(index))
        for index, call in enumerate(turn.calls)
    )
    frames: list[bytes] = []
    cut_point = 0
    for event in api.stream(replace(turn, calls=calls), envelope):
        if isinstance(event, CutPoint):
            cut_point = len(frames)
        else:
            frames.append(_frame(api, event))
    return frames[:cut_point] if turn.cut else [*frames, api.terminator]


def _frame(api: Api, event: Json) -> bytes:
    name = f"event: {event['type']}\n" if api.names_events else ""
    return b"%bdata: %b\n\n" % (name.encode(), msgspec.json.encode(event))
