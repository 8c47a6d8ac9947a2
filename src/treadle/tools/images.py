"""Turns an image into a form that every provider accepts.

That happens to each before it is stored, so the bytes of a history never change afterwards.
"""

import io
import re
import struct
import zlib
from collections.abc import Callable
from itertools import product
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

from treadle.core.content import Image
from treadle.core.errors import TreadleError
from treadle.core.regex import lazy_compile

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

SIGNATURE = lazy_compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a.{0,64}\x00)"
    rb"|(?P<webp>RIFF....WEBPVP8)",
    re.DOTALL,
)
SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
# What comes in. A small file can unpack to more pixels than there is memory for.
MAX_FILE_BYTES = 50_000_000
MAX_PIXELS = 120_000_000
# What is sent. These are Anthropic's limits, which are the lowest: 5 MB in base64, and the longest
# side in a request of many images.
MAX_SENT_BYTES = 3_700_000
MAX_SIDE = 2000
# Each is tried until the image fits.
JPEG_QUALITIES = (85, 60, 30)
EXIF_ORIENTATION = 0x0112
# The side of a piece that is reduced on its own, in pixels of the result.
TILE_SIDE = 500

_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, LookupError, TypeError, struct.error)


class BadImage(TreadleError):
    """An image cannot be used. The message is a clause that begins with "it"."""


class Prepared(NamedTuple):
    image: Image
    # Empty, or a clause for the model, which may be asked for positions in the original.
    scaling: str = ""


def prepare(data: bytes) -> Prepared:
    """Checks an image, and scales and encodes it to fit every provider.

    The bytes decide the type: a provider refuses a whole request over a mislabelled image.
    """
    if not (signature := SIGNATURE.match(data)):
        raise BadImage("it is not a png, jpeg, gif or webp image")
    if len(data) > MAX_FILE_BYTES:
        raise BadImage(f"it is an image of over {MAX_FILE_BYTES:,} bytes")
    from PIL.Image import DecompressionBombError

    kind = str(signature.lastgroup)
    try:
        return _fitted(kind, _without_bad_extras(data) if kind == "png" else data)
    except DecompressionBombError:
        raise BadImage(f"it is an image of over {MAX_PIXELS:,} pixels") from None
    except MemoryError:
        raise BadImage("it is an image that takes more memory than there is") from None
    except _DAMAGE:
        raise BadImage(f"it is a damaged or incomplete {kind} image") from None


def _without_bad_extras(png: bytes) -> bytes:
    """Drops each optional chunk with a wrong checksum, such as a colour profile, as viewers do."""
    kept, at, chunk = bytearray(png[:8]), 8, b""
    while at + 12 <= len(png) and chunk[4:8] != b"IEND":
        chunk = png[at : at + 12 + int.from_bytes(png[at : at + 4])]
        if not chunk[4:5].islower() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept += chunk
        at += len(chunk)
    return b"".join([kept, png[at:]])


def _fitted(kind: str, data: bytes) -> Prepared:
    from PIL import ImageOps

    picture = _opened(kind, data)
    longest = max(picture.size)
    if picture.width * picture.height > MAX_PIXELS:
        raise BadImage(f"it is an image of over {MAX_PIXELS:,} pixels")
    # OpenAI refuses an animation, so its first frame stands for it.
    is_plain = picture.mode != "CMYK" and not getattr(picture, "is_animated", False)
    # A JPEG can be read at a fraction of its size, which is much faster.
    picture.draft(None, (MAX_SIDE, MAX_SIDE))
    picture.load()
    is_upright = picture.getexif().get(EXIF_ORIENTATION, 1) == 1
    if is_plain and is_upright and longest <= MAX_SIDE and len(data) <= MAX_SENT_BYTES:
        return Prepared(Image(f"image/{kind}", data))
    picture = _reduced(picture)
    ImageOps.exif_transpose(picture, in_place=True)
    picture = _in_full_colour(picture)
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    scaling = f", scaled down from {longest:,} to {MAX_SIDE:,} pixels on its longer side"
    return Prepared(_encoded(picture, kind != "jpeg"), scaling if longest > MAX_SIDE else "")


def _opened(kind: str, data: bytes) -> "Picture":
    """Opens an image without `PIL.Image.open`, which would print a warning for a large one."""
    from PIL import GifImagePlugin, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

    readers: dict[str, Callable[[io.BytesIO], Picture]] = {
        "png": PngImagePlugin.PngImageFile,
        "jpeg": JpegImagePlugin.JpegImageFile,
        "gif": GifImagePlugin.GifImageFile,
        "webp": WebPImagePlugin.WebPImageFile,
    }
    return readers[kind](io.BytesIO(data))


def _reduced(picture: "Picture") -> "Picture":
    """Shrinks a huge picture tile by tile, since each conversion of the whole would copy it."""
    from PIL.Image import new

    if (factor := max(picture.size) // (2 * MAX_SIDE)) < 2:
        return picture
    width, height = picture.size
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    small, side = new(mode, (ceil(width / factor), ceil(height / factor))), TILE_SIDE * factor
    for left, top in product(range(0, width, side), range(0, height, side)):
        tile = picture.crop((left, top, min(left + side, width), min(top + side, height)))
        small.paste(_in_full_colour(tile).reduce(factor), (left // factor, top // factor))
    small.getexif()[EXIF_ORIENTATION] = picture.getexif().get(EXIF_ORIENTATION, 1)
    return small


def _in_full_colour(picture: "Picture") -> "Picture":
    """Converts to RGB or RGBA. With a palette, scaling would drop pixels and not blend them."""
    if picture.mode.startswith("I"):
        # Converting 16 bits a pixel clips them.
        picture = picture.point(lambda value: value / 256)
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    return picture if picture.mode == mode else picture.convert(mode)


def _encoded(picture: "Picture", lossless: bool) -> Image:
    """Encodes a picture: a lossless one as PNG if that fits, to keep small text sharp."""
    from PIL.Image import new

    picture.info.clear()
    if lossless:
        picture.save(file := io.BytesIO(), "PNG")
        if file.tell() <= MAX_SENT_BYTES:
            return Image("image/png", file.getvalue())
    flat = new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture if picture.mode == "RGBA" else None)
    for quality in JPEG_QUALITIES:
        flat.save(file := io.BytesIO(), "JPEG", quality=quality)
        if file.tell() <= MAX_SENT_BYTES:
            break
    return Image("image/jpeg", file.getvalue())
