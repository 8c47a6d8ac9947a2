"""The providers' prompt caches, which decide the cached tokens that a reply reports."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from treadle.testing.blocks import PromptBlock
from treadle.testing.request import Request

# Anthropic looks this many blocks back from a mark, and OpenAI at this many of a history's inputs.
LOOK_BACK_BLOCKS = 20
LOOK_BACK_INPUTS = 80
GRANULARITY = 128
KEY_HEADERS = ("x-grok-conv-id", "x-session-id")
NEED_A_KEY = ("xai", "mistral")
# A change in one of these costs the cached messages. The tools and the system prompt stay cached.
MESSAGE_SETTINGS = ("tool_choice", "thinking", "output_config", "reasoning", "reasoning_effort")


class Cached(NamedTuple):
    read: int = 0
    written: int = 0


class Entries:
    """The prefixes that one request can find in a cache, and store there, by their last block."""

    def __init__(self, stored: dict[bytes, int], request: Request, tokens: int) -> None:
        self._stored, self._blocks, self._tokens = stored, request.blocks, tokens
        self._minimum = request.traits.min_cached
        self._settings = msgspec.json.encode([request.body.get(it) for it in MESSAGE_SETTINGS])

    def find(self, block: PromptBlock) -> int:
        """The tokens that were stored up to this block, or 0."""
        return min(self._stored.get(self._key(block), 0), self._tokens)

    def store(self, block: PromptBlock) -> int:
        tokens = self._tokens * block.end // self._blocks[-1].end
        if tokens >= self._minimum:
            self._stored.setdefault(self._key(block), tokens)
        return self.find(block)

    def _key(self, block: PromptBlock) -> bytes:
        return block.digest if block.role in ("tools", "system") else block.digest + self._settings


class PromptCache:
    """One cache for each model and cache key. Nothing in it expires."""

    def __init__(self) -> None:
        self._stored: defaultdict[bytes, dict[bytes, int]] = defaultdict(dict)

    def use(self, request: Request, tokens: int) -> Cached:
        """Reads and writes the cache for a request of so many tokens."""
        keys = [request.body.get("prompt_cache_key"), *map(request.headers.get, KEY_HEADERS)]
        if request.traits.vendor in NEED_A_KEY and not any(keys):
            return Cached()
        stored = self._stored[msgspec.json.encode([request.api, request.model, keys])]
        return _rule_for(request)(Entries(stored, request, tokens), request)


def _rule_for(request: Request) -> Callable[[Entries, Request], Cached]:
    if request.api == "messages" or request.traits.vendor == "anthropic":
        return _at_marks
    return _at_breakpoints if request.traits.vendor == "openai" else _common_prefix


def _at_marks(entries: Entries, request: Request) -> Cached:
    """Caches as Anthropic does: stores a prefix at a mark, and finds one only just before one."""
    blocks = request.blocks
    marks = [index for index, block in enumerate(blocks) if block.marked]
    if request.body.get("cache_control"):
        marks.append(len(blocks) - 1)
    near = [it for mark in marks for it in blocks[max(0, mark + 1 - LOOK_BACK_BLOCKS) : mark + 1]]
    return _read_and_write(entries, near, [blocks[mark] for mark in marks])


def _at_breakpoints(entries: Entries, request: Request) -> Cached:
    """Caches as OpenAI does from GPT-5.6 on: the whole prompt, and the prefixes that are marked."""
    marked = [block for block in request.blocks if block.marked]
    if (request.body.get("prompt_cache_options") or {}).get("mode") == "explicit":
        return _read_and_write(entries, marked, marked)
    inputs = [block for block in request.blocks if block.role in ("user", "tool")]
    return _read_and_write(entries, marked + inputs[-LOOK_BACK_INPUTS:], marked + inputs[-1:])


def _read_and_write(
    entries: Entries, sought: Sequence[PromptBlock], marked: Sequence[PromptBlock]
) -> Cached:
    read = max(map(entries.find, sought), default=0)
    return Cached(read, max([read, *map(entries.store, marked)]) - read)


def _common_prefix(entries: Entries, request: Request) -> Cached:
    """Caches as the others do: finds any prefix that was seen, and charges nothing to store it."""
    for block in reversed(request.blocks):
        if found := entries.find(block):
            return Cached(found - found % GRANULARITY)
        entries.store(block)
    return Cached()
