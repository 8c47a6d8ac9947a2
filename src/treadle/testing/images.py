"""The images of a request, as a provider measures them."""

import io
import warnings

from treadle.testing.request import Request


def images_in(request: Request) -> list[bytes]:
    return [image for message in request.messages for image in message.images]


def encoded_size(image: bytes) -> int:
    """The image's length in base64."""
    return (len(image) + 2) // 3 * 4


def longest_side(image: bytes) -> float:
    """The image's longest side in pixels. Bytes that only stand for an image have no size."""
    from PIL import Image

    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(io.BytesIO(image)) as opened,
        ):
            return max(opened.size)
    except Image.DecompressionBombError:
        return float("inf")
    except (OSError, ValueError):
        return 0
