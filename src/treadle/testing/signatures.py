"""Signed reasoning. A signature spells out what it is bound to, so checking it needs no memory.

It names the model, the prompt that the reasoning answered, the signed block before it, and its own
text. So reasoning may be left out from the start or the end of a history, but not from the middle.
"""

import zlib
from collections.abc import Iterator
from typing import Literal, NamedTuple

from treadle.testing.request import Request

MODEL, PROMPT, PREVIOUS, TEXT = slice(0, 8), slice(8, 24), slice(24, 32), slice(32, 40)


class Mismatch(NamedTuple):
    """A signed block that was made by another model, under another prefix, or never."""

    path: str
    cause: Literal["model", "prefix", "forged"]


def sign(request: Request, text: str) -> str:
    """The signature of reasoning that answers this request. It is valid base64."""
    dropped = request.outcome.dropped
    kept = (it.signature for it in reversed(request.blocks) if it.path not in dropped)
    previous = next(filter(None, kept), "")
    prompt = request.blocks[-1].plain_digest
    return _checksum(request.model) + prompt[:8].hex() + _checksum(previous) + _checksum(text)


def is_genuine(signature: str, text: str = "") -> bool:
    return signature[TEXT.start :] == _checksum(text)


def mismatches(request: Request) -> Iterator[Mismatch]:
    model = _checksum(request.model)
    previous = ""
    for block in request.blocks:
        if (signature := block.signature) is None:
            continue
        follows = not previous or signature[PREVIOUS] == _checksum(previous)
        if not is_genuine(signature, block.signed_text):
            yield Mismatch(block.path, "forged")
        elif signature[MODEL] != model:
            yield Mismatch(block.path, "model")
        elif signature[PROMPT] != block.plain_digest[:8].hex() or not follows:
            yield Mismatch(block.path, "prefix")
        else:
            previous = signature


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
