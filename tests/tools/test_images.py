"""An image leaves in a form that every provider takes, or is refused with the reason."""

import random
import struct
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.pictures import encoded, opened, png
from treadle.tools.images import EXIF_ORIENTATION, MAX_SENT_BYTES, BadImage, prepare

FORMATS = ["PNG", "JPEG", "GIF", "WEBP"]


def shown(data):
    image = prepare(data).image
    picture = opened(image.data)
    assert image.media_type == picture.get_format_mimetype()
    return picture


@pytest.mark.parametrize("format", FORMATS)
def test_a_small_image_is_left_alone_and_a_large_one_keeps_its_shape(format):
    small = encoded(Image.new("RGB", (2000, 20), "blue"), format)
    assert prepare(small).image.data == small
    assert shown(encoded(Image.new("RGB", (40, 8000), "blue"), format)).size == (10, 2000)


@pytest.mark.parametrize(("mode", "grey"), [("L", 128), ("LA", (128, 255)), ("I;16", 128 * 256)])
def test_scaling_keeps_the_shades(mode, grey):
    picture = shown(encoded(Image.new(mode, (4000, 4), grey)))
    assert picture.convert("RGB").getpixel((9, 1)) == (128, 128, 128)


def test_a_line_of_one_pixel_survives_scaling():
    picture = Image.new("1", (8000, 8), 1)
    picture.paste(0, (4000, 0, 4001, 8))
    assert shown(encoded(picture)).convert("L").getextrema()[0] < 230


@pytest.mark.parametrize("width", [40, 4000])
def test_a_photo_is_turned_upright_and_loses_its_metadata(width):
    picture, exif = Image.new("RGB", (width, 20), "white"), Image.Exif()
    picture.paste("black", (0, 0, width // 2, 20))
    exif[0x0112] = 6
    upright = shown(encoded(picture, "JPEG", exif=exif))
    assert upright.height > upright.width and not upright.getexif()
    assert max(upright.getpixel((2, 2))) < 50


def test_an_animation_becomes_its_first_frame():
    first, second = (Image.new("RGB", (9, 9), colour) for colour in ("red", "blue"))
    still = shown(encoded(first, "GIF", save_all=True, append_images=[second]))
    assert still.n_frames == 1 and still.convert("RGB").getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.slow
def test_an_image_of_too_many_bytes_is_compressed():
    noise = Image.frombytes("RGBA", (2000, 2000), random.Random(1).randbytes(16_000_000))
    image = prepare(encoded(noise, compress_level=0)).image
    assert len(image.data) <= MAX_SENT_BYTES and opened(image.data).size == (2000, 2000)


def test_a_bomb_is_refused_unread():
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png()[24:29]
    bomb = png()[:12] + header + struct.pack(">I", zlib.crc32(header)) + png()[33:]
    gif = bytearray(encoded(Image.new("P", (1, 1)), "GIF"))
    gif[6:10] = b"\xff" * 4
    for data in (bomb, bytes(gif)):
        with pytest.raises(BadImage, match="over 120,000,000 pixels"):
            prepare(data)


@pytest.mark.parametrize("format", FORMATS)
def test_half_a_file_is_refused(format):
    data = encoded(Image.effect_noise((99, 99), 50), format)
    with pytest.raises(BadImage, match="damaged or incomplete"):
        prepare(data[: len(data) // 2])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(FORMATS), st.integers(12, 400), st.binary(min_size=1, max_size=1))
def test_a_damaged_file_is_refused_or_can_be_read(format, at, junk):
    data = bytearray(encoded(Image.linear_gradient("L").resize((16, 16)), format))
    data[at % len(data)] = junk[0]
    try:
        shown(bytes(data)).load()
    except BadImage as error:
        assert error.message.startswith("it is")


def test_a_huge_image_is_shrunk_in_tiles_that_join_up_and_is_turned_upright():
    picture = Image.new("P", (8001, 1100))
    picture.putpalette([255, 0, 0, 0, 0, 255])
    picture.paste(1, (6000, 0, 8001, 1100))
    (exif := picture.getexif())[EXIF_ORIENTATION] = 6
    shown = opened(prepare(encoded(picture, exif=exif)).image.data)
    assert shown.size == (275, 2000)
    assert shown.crop((0, 0, 275, 1490)).getcolors() == [(275 * 1490, (255, 0, 0))]
    assert shown.crop((0, 1510, 275, 2000)).getcolors() == [(275 * 490, (0, 0, 255))]
