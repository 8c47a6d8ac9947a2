"""A prompt as a row of blocks, which is how providers compare it with earlier ones."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

Json = dict[str, Any]

CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
# The fields of a block that hold further blocks, which may be marked too.
NESTED = ("content", "output")


class Piece(NamedTuple):
    """A tool, or a part of the system prompt or of a message. `path` locates it in the body."""

    path: str
    role: str
    content: Json
    signature: str | None = None
    signed_text: str = ""


class PromptBlock(msgspec.Struct, frozen=True, gc=False):
    """A piece, with what identifies the prompt up to it. Cache marks identify nothing."""

    path: str
    role: str
    marked: bool
    signature: str | None
    signed_text: str
    # The size in bytes and the digest of this block together with all before it.
    end: int
    digest: bytes
    # The same digest without signed reasoning, which is what such reasoning is bound to.
    plain_digest: bytes


def chain(pieces: Iterable[Piece]) -> Iterator[PromptBlock]:
    whole, plain, end = hashlib.sha1(), hashlib.sha1(), 0
    for path, role, content, signature, text in pieces:
        data = msgspec.json.encode((role, content))
        marked = False
        if b'"cache_control"' in data or b'"prompt_cache_breakpoint"' in data:
            bare = msgspec.json.encode((role, _unmarked(content)))
            marked, data = bare != data, bare
        end += len(data)
        whole.update(data)
        if signature is None:
            plain.update(data)
        yield PromptBlock(path, role, marked, signature, text, end, whole.digest(), plain.digest())


def _unmarked(content: Json) -> Json:
    bare = {name: value for name, value in content.items() if name not in CACHE_MARKS}
    for name in NESTED:
        if isinstance(parts := bare.get(name), list):
            bare[name] = [_unmarked(part) for part in parts]
    return bare


def listed(path: str, role: str, contents: Iterable[Json]) -> Iterator[Piece]:
    """A piece for each entry of the list at `path`."""
    return (Piece(f"{path}.{index}", role, each) for index, each in enumerate(contents))
