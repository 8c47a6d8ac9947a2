import asyncio
import os
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.mcp.small_server import PNG
from tests.pictures import png
from tests.settings.support import put, sized
from tests.tools.caller import Caller
from treadle.core.errors import ToolError
from treadle.testing import call
from treadle.tools.bounds import MAX_BYTES
from treadle.tools.read import Read

MORE = re.compile(r"\n\[Lines [^\n]* Continue with offset=(\d+)\.\]\Z")


async def read(project, data, **arguments):
    (project / "file").write_bytes(data)
    return await Caller(project)(Read(), path="file", **arguments)


async def pages(project, data, limit=None):
    found = [(await read(project, data, limit=limit)).text]
    while more := MORE.search(found[-1]):
        found[-1] = found[-1][: more.start()]
        page = await Caller(project)(Read(), path="file", offset=int(more[1]), limit=limit)
        found.append(page.text)
    return found


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    text=st.text("aé😀\n\n\x0c\u2028\ufeff", min_size=1),
    ending=st.sampled_from(["\n", "\r\n"]),
    limit=st.integers(1, 4),
)
def test_the_pages_of_a_file_add_up_to_the_file(project, text, ending, limit):
    data = text.replace("\n", ending).encode("utf-8-sig")
    assert "".join(asyncio.run(pages(project, data, limit))) == text


@pytest.mark.parametrize(("width", "count"), [(1, 5000), (300, 3000)])
async def test_a_long_file_comes_in_bounded_pages(project, width, count):
    text = "".join(f"{n} {'é' * width}\n" for n in range(count))
    found = await pages(project, text.replace("\n", "\r\n").encode())
    assert "".join(found) == text
    assert all(len(page.encode()) <= MAX_BYTES and page.count("\n") <= 2000 for page in found)


async def test_a_2_gb_file_gives_its_first_page(project):
    (project / "file").write_text("line\n" * 3000)
    os.truncate(project / "file", 2**31)
    outcome = await Caller(project)(Read(), path="file")
    assert outcome.text.endswith("of a file of 2,147,483,648 bytes. Continue with offset=2001.]")
    with pytest.raises(ToolError, match="Reach further with bash"):
        await Caller(project)(Read(), path="file", offset=4000)


@pytest.mark.parametrize(("byte", "shown"), [(b"x", MAX_BYTES), (b"\xff", MAX_BYTES // 3)])
async def test_a_50_mb_line_is_cut_with_a_command_that_gives_more(project, byte, shown):
    outcome = await read(project, byte * shown + b"NEXT" + b"x" * 50_000_000 + b"\nlast\n")
    assert len(outcome.text.encode()) < MAX_BYTES + 300
    command = re.search(r"bash: (.*)\. For the next line, use offset=2", outcome.text)[1]
    more = subprocess.check_output(command, shell=True, cwd=project)
    assert (outcome.text.split("\n")[0] + more.decode())[shown:].startswith("NEXT")
    assert (await Caller(project)(Read(), path="file", offset=2)).text == "last\n"


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "[The file is empty.]"),
        (b"\x7fELF\0\0", "binary: 6 bytes. Look into it with bash"),
        (b"caf\xe9\n", "caf\ufffd\n\n[\ufffd stands for bytes that are not UTF-8"),
        (b"GIF89a is a format\n", "GIF89a is a format\n"),
    ],
)
async def test_what_is_not_plain_text_is_named(project, data, said):
    assert said in (await read(project, data)).text


async def test_an_image_is_known_by_its_content_and_bounded(project):
    (image,) = (await read(project, png())).images
    assert (image.media_type, image.data) == ("image/png", png())
    assert "scaled down from 9,000 to 2,000 pixels" in (await read(project, png(9000, 9))).text
    with pytest.raises(ToolError, match="damaged"):
        await read(project, png()[:45])


@pytest.mark.parametrize("data", [b"a\nb\n", b"a\nb"])
async def test_an_offset_past_the_end_names_the_last_line(project, data):
    for offset in (3, 10**15):
        with pytest.raises(ToolError, match="the last line is 2"):
            await read(project, data, offset=offset)


@pytest.mark.parametrize(
    ("path", "said"), [(".", "List it with ls"), ("pipe", "not a regular"), ("no", "No such file")]
)
async def test_what_is_no_file_is_refused_at_once(project, path, said):
    os.mkfifo(project / "pipe")
    with pytest.raises(ToolError, match=said):
        await Caller(project)(Read(), path=path)


async def test_the_action_holds_the_resolved_path(project):
    (project / "link").symlink_to(Path.home() / "notes")
    for path in ("link", "~/notes"):
        _, intent, _ = await Caller(project).plan(Read(), path=path)
        assert intent.action.reads == (str(Path.home().resolve() / "notes"),)


async def test_a_looping_link_does_not_hide_where_a_path_leads(project):
    (project / "loop").symlink_to("loop")
    (project / "out").symlink_to(Path.home())
    with pytest.raises(ToolError, match="leads through a looping link"):
        await Caller(project).plan(Read(), path="loop/../out/notes")


@pytest.mark.slow
async def test_read_has_limits_on_lines_width_images_and_offset(results_of, project):
    far = b"x\n" * 5000
    for past in (0, 1):
        put(project / f"lines{past}", "x\n" * (2000 + past))
        put(project / f"line{past}", "x" * (50_000 + past))
        sized(project / f"image{past}", 50_000_000 + past, PNG)
        with sized(project / f"far{past}", 255_999_999 + past, far).open("ab") as file:
            file.write(b"\nreached\n")
    for name, whole, cut in [
        ("lines", "x\n" * 1999 + "x", "offset"),
        ("line", "x" * 50_000, "tail"),
        ("image", "image", "50,000,000"),
        ("far", "reached", "256,000,000"),
    ]:
        offset = 5002 if name == "far" else 1
        at, past = await results_of(
            *(call("read", path=f"{name}{n}", offset=offset) for n in (0, 1))
        )
        assert whole in at and cut not in at and cut in past, name
