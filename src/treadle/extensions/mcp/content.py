"""A server's content blocks, as text and images that a model can be sent."""

import base64
import json
from collections.abc import Callable, Iterable

from treadle.core.content import Image
from treadle.extensions.mcp.offers import Json
from treadle.tools.base import Outcome
from treadle.tools.bounds import head
from treadle.tools.read import IMAGE_SIGNATURE, MAX_IMAGE_BYTES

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
        elif len(images) < MAX_IMAGES and (image := _image(item.get("data") or item.get("blob"))):
            images.append(image)
            lines.append(f"[Image {len(images)}]")
        else:
            lines.append(f"[Left out: {item.get('mimeType', 'binary')} data that cannot be shown]")
    return "\n".join(lines), tuple(images)


def _image(encoded: str | None) -> Image | None:
    """The bytes decide the type: a provider refuses a whole request over a mislabelled image."""
    try:
        data = base64.b64decode(encoded or "")
    except ValueError:
        return None
    signature = IMAGE_SIGNATURE.match(data)
    fits = len(data) <= MAX_IMAGE_BYTES
    return Image(f"image/{signature.lastgroup}", data) if signature and fits else None
