"""The manual's examples run.

A Python block runs if its page has the line `<!-- examples run as tests -->`. Each block is a whole
program, in an empty project, and its default model is the scripted one. A comment just before the
block, `<!-- model: ENTRIES -->`, is the model's script; past its end, the model says "Done."
A block after `<!-- a kernel cell -->` is no program: the kernel's tests run it.
"""

import re
from pathlib import Path

import pytest

import treadle
from treadle import testing
from treadle.core import events, live

DOCS = Path(__file__).parents[2] / "docs"
MARK = "<!-- examples run as tests -->"
EXAMPLE = re.compile(r"(?:<!-- model:((?:(?!-->).)*)-->\s*)?```python\n(.*?)```", re.DOTALL)
CELL = re.compile(r"<!-- a kernel cell -->\s*```python\n(.*?)```", re.DOTALL)


def examples():
    for page in sorted(DOCS.glob("*.md")):
        if MARK in (text := page.read_text()):
            for number, (script, code) in enumerate(EXAMPLE.findall(CELL.sub("", text)), 1):
                yield pytest.param(script, code, id=f"{page.stem}-{number}")


@pytest.mark.parametrize(("script", "code"), list(examples()))
def test_an_example_runs(script, code, model, project, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setenv("TREADLE_MODEL", model.name)
    monkeypatch.setenv("TREADLE_BASE_URL", model.url)
    model.script(*eval(f"[{script}]", dict(vars(testing))))
    model.respond(lambda request: testing.say("Done."))
    exec(code, {"__name__": "__main__"})
    assert model.refusals == []


def test_the_library_page_covers_the_public_api():
    page = (DOCS / "library.md").read_text()
    kinds = {*events.Stored.__args__, *filter(_is_shown_live, vars(live).values())}
    classes = (treadle.Runner, treadle.Run, treadle.Session)
    names = [
        *treadle.__all__,
        *(kind.__struct_config__.tag for kind in kinds),
        *(name for each in classes for name in vars(each) if not name.startswith("_")),
    ]
    assert MARK in page
    assert [name for name in names if not re.search(rf"[`.]{name}[`(]", page)] == []


def _is_shown_live(value):
    return isinstance(value, type) and value.__module__ == live.__name__
