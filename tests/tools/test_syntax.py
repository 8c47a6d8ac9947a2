"""A change that leaves a syntax error says so, and a good file raises no alarm."""

import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tools.caller import Caller, edits
from treadle.testing import call, say
from treadle.tools import syntax
from treadle.tools.apply_patch import ApplyPatch
from treadle.tools.edit import EditTool
from treadle.tools.write import WriteTool


def said(name, after, before=None):
    data = (text.encode() if isinstance(text, str) else text for text in (before, after))
    return "".join(syntax.errors_left([syntax.Edited(name, f"/p/{name}", *data)]))


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.py", "x = 1\ndef f(:\n    pass\n", 2),
        ("a.PY", "\ufeffif x:\r\n\r\ny = 1\r\n", 3),
        ("a.py", 'x = 1\nprint(f"{x")\n', 2),
        ("a.py", 'x = 1\nprint(f"{x}"\n', 2),
        ("a.py", 'x = "it\ny = "t"\n', 1),
        ("a.py", 'x = f"{{a}}"\ny = (\n', 2),
        ("a.json", '{\n"a": 1\n"b": 2}', 3),
        ("a.json", '{"a": 1,}', 1),
        ("a.json", '{"a": "${B}" "c": 2}', 1),
        ("package.json", "{\n// no\n}", 2),
        ("tsconfig.json", '{/* a\nb */\n"a": 1 "b": 2}', 3),
        ("a.toml", "[a]\nb = \n", 2),
        ("a.toml", "a = [\n1,\n", 2),
        ("pyproject.toml", "a = {\nb = 1}\n", 1),
        ("a.yaml", "a: 1\n---\nb: c: d\n", 3),
        ("a.yml", 'a: "{{ b }}"\nrun: ${{ c }}\nd: "e\nf: 1\n', 3),
        ("a.yml", "paths:\n  - *.py\n", 2),
    ],
)
def test_an_error_is_named_with_its_line(name, text, line):
    assert f"{name} now has a syntax error at line {line}: " in said(name, text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "\ufeffx = '\\d'\r\nawait y\r\n"),
        ("a.py", b"# coding: latin-1\ncaf\xe9 = 1\n"),
        ("a.py", "type A[T] = list[T]\n"),
        ("a.py", "class A[T = int]:\n    def f[U](self): ...\n"),
        ("a.py", 'x = f"{", ".join(a)} {b["c"]}"\n'),
        ("a.py", "x = f'{\"\\n\".join(a)}'\n"),
        ("a.py", 'x = f"{\n    a\n}"\n'),
        ("a.py", "x = (f'{' '.join(a)} '\n  f'{b}')\n"),
        ("a.py", 'x = t"{a}"\n'),
        ("a.py", "try: a\nexcept B, C: d\n"),
        ("a.py", "import {{ cookiecutter.name }}\n"),
        ("a.py", "x = " + "-" * 100_000 + "1"),
        ("a.json", "\ufeff" + "9" * 5000),
        ("a.json", " \n"),
        ("a.json", '{"a": 1}\n{"a": 2}\n'),
        ("a.json", '{// b\n"a": "http://c", /* d */}'),
        ("a.json", '{"a": {{ b }}}'),
        ("a.json", "[" * 100_000),
        ("tsconfig.app.json", '{"a": ["**/*", "b,]",],}'),
        (".vscode/settings.json", '{"a": 1,}'),
        ("a.toml", "\ufeffa = 1\r\n"),
        ("a.toml", "a = {\n  b = 1,\n}\n"),
        ("a.toml", "port = ${PORT}\n"),
        ("a.toml", "a." * 100_000),
        ("a.yaml", "a: !Ref b\nc: !!python/name:d.e ''\n---\n<<: *elsewhere\n"),
        ("a.yaml", "{{- if .Values.a }}\nb: 1\n{{- end }}\n"),
        ("a.yaml", 'a: "{{ include "b" . }}"\n'),
        ("a.yaml", "{% for a in b %}\n- c\n{% endfor %}\n"),
        ("a.yaml", "version: @project.version@\n"),
        ("a.yaml", "a: &b.c 1\nd: *b.c\n"),
        ("a.txt", "def ("),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_what_people_really_have_raises_no_alarm(name, text):
    with warnings.catch_warnings(record=True) as printed:
        warnings.simplefilter("always")
        assert said(name, text) == ""
    assert printed == []


def test_only_a_new_error_is_named():
    assert said("a.py", "import a\nprint 'b'\n", before="print 'b'\n") == ""
    assert "line 1" in said("a.py", "import\nprint 'b'\n", before="print 'b'\n")
    assert said("a.json", '{"a": 2, // b\n}', before='{"a": 1,}') == ""
    assert "line 1" in said("a.json", '{"a": 2 // b\n}', before='{"a": 1}')


@given(st.sampled_from(sorted(syntax.CHECKS)), st.text("a1 \n\r\t\"'\\{}[]:=,#&*!%-/é\ufeff\x85"))
def test_a_change_that_changes_nothing_is_never_blamed(ending, text):
    assert said(f"a{ending}", text, before=text) == ""


async def test_each_tool_makes_the_change_and_says_so(project):
    call = Caller(project)
    assert (await call(WriteTool(), path="a.py", content="x = 1\n")).text == "Created a.py."
    outcomes = [
        await call(EditTool(), path="a.py", edits=edits(("1", "(1"))),
        await call(WriteTool(), path="b.json", content="{"),
        await call(ApplyPatch(), input="*** Begin Patch\n*** Add File: c.toml\n+[\n*** End Patch"),
    ]
    assert all("syntax error at line 1" in each.text and not each.is_error for each in outcomes)
    assert (project / "a.py").read_text() == "x = (1\n"
    move = "*** Begin Patch\n*** Update File: a.py\n*** Move to: d.py\n@@\n+y = 2\n*** End Patch"
    assert (await call(ApplyPatch(), input=move)).text == "Created d.py.\nDeleted a.py."


async def test_what_only_the_compiler_finds_is_named_too(run, model):
    model.script(call("write", path="a.py", content="def f():\n    x = 1\nreturn x\n"), say("ok"))
    await run(mode="auto")
    assert "syntax error at line 3" in model.last_tool_result
