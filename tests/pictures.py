"""Real images, for tests that hand one in."""

import io

from PIL import Image


def encoded(picture, format="PNG", **options):
    picture.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def png(width=1, height=1, colour="red"):
    return encoded(Image.new("RGB", (width, height), colour))


def opened(data):
    return Image.open(io.BytesIO(data))
