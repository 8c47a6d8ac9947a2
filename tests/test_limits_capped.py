"""Inputs at, past and far past their limits, through the command line, with 1 GB of memory.

The cap on CPU time is many times what a case takes. It only ends one that has become quadratic.
"""

import json
import os
import shutil
import struct
import zlib

import pytest

from tests.pdfs import pdf, words
from tests.website import site  # noqa: F401
from treadle.testing import bash, call, say

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("prlimit"), reason="needs prlimit"),
]
MB = 1_000_000
FAR = 5000 * MB
CONFIG = "../user/.treadle/config.toml"
USUAL = ("--mode=auto", "--never-ask", "--context-window=100000000")


@pytest.fixture
def capped(agent):
    agent.program[:0] = ["prlimit", f"--data={1000 * MB}", "--cpu=60", "--core=0"]
    return agent


def lay_out(project, files):
    """A content is text, bytes, or a beginning and a size, up to which the file is a hole."""
    for name, content in files.items():
        data, size = content if isinstance(content, tuple) else (content, 0)
        (path := project / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        if size:
            os.truncate(path, size)


def png(width, height):
    """Has an alpha channel, and is made without holding its pixels."""
    packer, row = zlib.compressobj(1), bytes(1 + 4 * width)
    pixels = b"".join([*(packer.compress(row) for _ in range(height)), packer.flush()])
    chunks = (b"IHDR" + struct.pack(">II5B", width, height, 8, 6, 0, 0, 0), b"IDAT" + pixels)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(each) - 4).to_bytes(4) + each + zlib.crc32(each).to_bytes(4)
        for each in (*chunks, b"IEND")
    )


def notebook(*outputs):
    cell = {"cell_type": "code", "metadata": {}, "source": "END", "outputs": outputs}
    return json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": [cell]})


def read(path, **more):
    return call("read", path=path, **more)


def edit(path, old, new, **more):
    return call("edit", path=path, edits=[{"old_text": old, "new_text": new, **more}])


def text_files():
    files = {"edge": "a\n" * (8 * MB - 2) + "END\n", "past": ("x" * 9000, 16 * MB + 1)}
    return files | {"far": ("x" * 9000, FAR), "many": "a" * 100_001}, [
        (edit("edge", "END", "FIN"), "Edited edge."),
        (read("edge", offset=8 * MB - 1), "FIN"),
        (edit("edge", "a\nb", ""), "The nearest text, from line 1,"),
        (edit("edge", "FIN", "MORE"), "limit of 16,000,000"),
        (call("write", path="past", content=""), "limit of 16,000,000"),
        (edit("many", "a", "b", replace_all=True), "over 100,000 times"),
        (read("far"), "Line 1 is cut"),
        (read("far", offset=2), "not in the first 256,000,000 bytes"),
        (call("grep", pattern="a", path="edge"), "more than these 500"),
    ]


def images():
    small = png(9, 9)
    header = b"IHDR" + struct.pack(">II5B", 12_001, 10_000, 8, 6, 0, 0, 0)
    wider = small[:12] + header + zlib.crc32(header).to_bytes(4) + small[33:]
    files = {"edge": png(12_000, 10_000), "wider": wider, "full": (small, 50 * MB)}
    return files | {"past": (small, 50 * MB + 1), "far": (small, FAR)}, [
        (read("edge"), "scaled down from 12,000"),
        (read("wider"), "over 120,000,000 pixels"),
        (read("full"), "full is an image."),
        (read("past"), "over 50,000,000 bytes"),
        (read("far"), "over 50,000,000 bytes"),
    ]


def documents():
    files = {
        "log.ipynb": notebook({"text": "loss 0.1\n" * 9 * MB}).ljust(100 * MB),
        "past.ipynb": ("{", 100 * MB + 1),
        "plots.ipynb": notebook({"data": {"image/png": "QUJD" * 3 * MB}}),
        "long.pdf": pdf(*(words(f"page {n}") for n in range(1, 3001))),
        "far.pdf": ("%PDF-1.4\n", FAR),
    }
    return files, [
        (read("log.ipynb"), "80,997,999 characters are left out"),
        (read("past.ipynb"), "over 100,000,000 bytes"),
        (edit("plots.ipynb", "END", "a" + "\n[cell: code]\nb" * 3000), "from 1 to 3001"),
        (read("long.pdf", offset=3000), "page 3000"),
        (read("far.pdf"), "over 100,000,000 bytes"),
    ]


def commands():
    return {}, [
        (bash("cat >f <<'E'\n" + "| a |\n" * 133_000 + "E\nwc -l f"), "133000 f"),
        (bash(":" + " " * 800_000), "over 800,000 bytes"),
        (bash("a|" * 20_000), "it is too long"),
        (bash("yes | head -c 30000000"), "The end of 30,000,000 bytes"),
        (bash("head -c 30000000 /dev/zero | tr '\\0' x"), "The end of 30,000,000 bytes"),
    ]


def check_calls(capped, model, calls, *flags):
    model.script(*(made for made, _ in calls), say("done"))
    assert capped.run("go", *USUAL, *flags).status == "completed"
    for result, (_, wanted) in zip(model.requests[-1].tool_results, calls, strict=True):
        assert wanted in result


@pytest.mark.parametrize("case", [text_files, images, documents, commands])
def test_a_call_works_up_to_its_limit_and_names_the_limit_past_it(capped, model, case):
    files, calls = case()
    lay_out(capped.project, files)
    check_calls(capped, model, calls)
    if "past" in files:
        assert (capped.project / "past").stat().st_size == files["past"][1]


def test_a_page_of_any_shape_is_fetched(capped, model, site):  # noqa: F811
    pages = {
        "<ol start=7>" + "<li>a</li>" * 30_000: "7. a\n8. a\n",
        "<ol><li>a<ol><li>b<br>c</li></ol></li><li>d</li></ol>": "1. a\n   1. b  \n      c\n2. d",
        "a" + "<!--" * MB: "a<!--<!--",
        "b" + "<a " * MB: "b<a <a",
    }
    urls = [site.page(f"/{n}", page[: 2 * MB + 1], "text/html") for n, page in enumerate(pages)]
    calls = [*zip((call("fetch", url=url) for url in urls), pages.values(), strict=True)]
    check_calls(capped, model, calls, "--mode=full")


IMPORT = ("import", "f")
# The arguments, the files, and what the error says. A file named `-` is standard input.
REFUSALS = {
    "prompt": (("run", "-"), lambda: {"-": b"x" * (2 * MB + 1)}, "over 2,000,000 bytes"),
    "piped": (("run", "go"), lambda: {"-": b"x" * 2 * MB}, "over 2,000,000 bytes"),
    "config": (("run", "go"), lambda: {CONFIG: ("#" * 2 * MB, FAR)}, "1,000,000 characters"),
    "key": (("run", "go"), lambda: {CONFIG: "a." * 400_000 + "a = 1"}, "over 500 parts"),
    "template": (
        ("run", "/t " + "x" * 100_000),
        lambda: {".claude/commands/t.md": "$ARGUMENTS " * 90_000},
        "over 2,000,000 characters",
    ),
    "servers": (("trust", "--yes"), lambda: {".mcp.json": "{}" + "/" * 99_999}, "100,000"),
    "trust": (("trust", "--yes"), lambda: {".treadle/f": ("", FAR)}, "500,000,000 bytes"),
    "spec": (("run", "--spec=f"), lambda: {"f": "#" * (MB + 1)}, "1,000,000 characters"),
    "schema": (("run", "--schema=f", "go"), lambda: {"f": ("{" * 2 * MB, FAR)}, "1,000,000 char"),
    "deep schema": (("run", "--schema=f", "go"), lambda: {"f": "[" * MB}, "not valid JSON"),
    "tasks": (("eval", "--tasks=f"), lambda: {"f": "{}\n" * 100_001}, "100,000 runs"),
    "import": (IMPORT, lambda: {"f": ("{", 256 * MB + 1)}, "limit of 256,000,000 bytes"),
    "import of one line": (IMPORT, lambda: {"f": ("[1,2,", 256 * MB)}, "not a JSON object"),
    "import of a data set": (IMPORT, lambda: {"f": "{}\n" * 10 * MB}, "not a session"),
    "import of blank lines": (IMPORT, lambda: {"f": "\n" * 30 * MB}, "1,000,000 blank lines"),
    "import past the memory": (IMPORT, lambda: {"f": ('{"type":"treadle"', FAR)}, "out of memory"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_an_input_past_its_limit_is_refused(capped, model, name):
    arguments, make, wanted = REFUSALS[name]
    stdin = (files := make()).pop("-", None)
    lay_out(capped.project, files)
    usual = ("--model", model.name, "--base-url", model.url) * (arguments[0] in ("run", "eval"))
    done = capped.cli(*arguments, *usual, stdin=stdin)
    assert done.code in (1, 2) and wanted in done.err and not model.requests


def test_a_run_whose_inputs_are_all_at_their_limits(capped, model):
    skill = f"---\ndescription: {'d ' * 600}\n---\nbody"
    files = {f".claude/skills/s{n}/SKILL.md": skill for n in range(300)}
    files |= {CONFIG: "#" * MB, "AGENTS.md": "<!--" * (MB // 4), "edge": "é" * 25_000}
    files |= {"past": "x" * 50_001, "schema": '{"type": "array", "uniqueItems": true}'}
    lay_out(capped.project, files)
    prompt = "@edge @past ".ljust(2 * MB - 60_000, "@")
    answer = [{"a": [n]} for n in range(30_000)] + [1, True]
    model.script(say(json.dumps([{"a": 1}, {"a": 1.0}])), say(json.dumps(answer)))
    done = capped.run("-", *USUAL, "--schema=schema", stdin=prompt.encode())
    assert json.loads(done.text) == answer and "non-unique" in model.requests[1].last
    first = model.requests[0]
    assert prompt in first.last and files["edge"] in first.last and "over 50,000" in first.last
    assert len(first.system) < 40_000 + 30_000 + 9000


def test_a_cell_that_gives_too_long_an_answer_can_give_another(capped, model):
    cells = ("a = 'é' * 8_000_000; final(a * 6)", "final(a + 'x')", "final(a)")
    model.script(*(call("python", code=code) for code in cells))
    lay_out(capped.project, {"f": "x"})
    assert capped.run("go", *USUAL, "--input=f").text == "é" * 8 * MB
    assert ["16,000,000 bytes" in each for each in model.requests[-1].tool_results] == [True] * 2


def test_a_long_reply_is_exported_whole(capped, model):
    model.script(say("[" * 2 * MB))
    capped.run("go", *USUAL)
    for format in ("html", "markdown"):
        assert "[" * 2 * MB in capped.cli("export", "s", f"--format={format}").out
