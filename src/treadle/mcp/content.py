"""A server's content blocks, as text and images that a model can be sent."""

import base64
import json
from collections.abc import Callable, Iterable

from treadle.core.content import Image
from treadle.mcp.catalog import Json
from treadle.tools.base import Outcome
from treadle.tools.bounds import head
from treadle.tools.images import SIGNATURE, BadImage, prepare

MAX_IMAGES = 8


def outcome_of(result: Json, clean: Callable[[str], str]) -> Outcome:
    """`clean` comes before the cut, which could otherwise leave half a secret."""
    blocks = result.get("content", [])
    text, images = unpack(blocks)
    if "structuredContent" in result and not any(block["type"] == "text" for block in blocks):
        text = f"{json.dumps(result['structuredContent'], ensure_ascii=False)}\n{text}".strip()
    text = clean(text)
    if (kept := head(text)) != text:
        text = f"{kept}\n[Cut: {len(text) - len(kept):,} more characters. Ask for less.]"
    return Outcome(text or "(no output)", result.get("isError", False), images)


def unpack(blocks: Iterable[Json]) -> tuple[str, tuple[Image, ...]]:
    lines: list[str] = []
    images: list[Image] = []
    for block in blocks:
        item = block.get("resource", block)
        if "text" in item:
            lines.append(item["text"])
        elif block.get("type") == "resource_link":
            lines.append(f"[Resource {item['name']}: {item['uri']}]")
        elif len(images) < MAX_IMAGES and SIGNATURE.match(data := _bytes_of(item)):
            try:
                image, scaling = prepare(data)
            except BadImage as error:
                lines.append(f"[An image was left out: {error.message}]")
            else:
                images.append(image)
                lines.append(f"[Image {len(images)}{scaling}]")
        else:
            lines.append(f"[Left out: {item.get('mimeType', 'binary')} data that cannot be shown]")
    return "\n".join(lines), tuple(images)


def _bytes_of(item: Json) -> bytes:
    try:
        return base64.b64decode(item.get("data") or item.get("blob") or "")
    except ValueError:
        return b""
