import difflib

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.tools.caller import Caller
from treadle import ToolError
from treadle.tools.apply_patch import ApplyPatch
from treadle.workspace import patch

TOOL = ApplyPatch()


def wrapped(body):
    return f"*** Begin Patch\n{body}\n*** End Patch\n"


def patched(data, hunks):
    return patch.apply(data, patch.parse(wrapped(f"*** Update File: f\n{hunks}"))[0].hunks)


def tree(project):
    return {str(p.relative_to(project)): p.read_text() for p in project.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    ("before", "hunks", "after"),
    [
        (b"a\nb\n", "-a\n+c", b"c\nb\n"),
        (
            b"\xef\xbb\xbfa\r\nb\r\n\x99\n",
            "@@\n-a\n+c\n+d\n b",
            b"\xef\xbb\xbfc\r\nd\r\nb\r\n\x99\n",
        ),
        (b"a\r\nb", " b\r\n+c", b"a\r\nb\r\nc"),
        (b"x\ny\nx\n", "-x\n+z\n*** End of File", b"x\ny\nz\n"),
        (b"A\n f():\n  x\nB\n f():\n  x\n", "@@ B\n@@ f(\n-  x", b"A\n f():\n  x\nB\n f():\n"),
        (b"f\na\nb\n", "@@ f\n f\n-a\n@@ f\n-b", b"f\n"),
        (b"a\n\nb\n", " a\n\n-b\n\n", b"a\n\n"),
        (b"a\nb\n", "@@\n+c", b"a\nb\nc\n"),
        (b"a\nb\n", "@@ a\n+c", b"a\nc\nb\n"),
        ("\u201ca\u201d \nb\n".encode(), ' "a"\n-b', "\u201ca\u201d \n".encode()),
        (b"*** End Patch\nb\n", " *** End Patch\n-b", b"*** End Patch\n"),
    ],
)
def test_hunks_change_their_lines_and_no_other_byte(before, hunks, after):
    assert patched(before, hunks) == after


@given(st.lists(st.integers(0, 30), unique=True, min_size=1), st.lists(st.integers(0, 30)))
def test_a_diff_of_two_files_turns_one_into_the_other(old, new):
    assume(old != new)
    old, new = ([f"line {number}" for number in each] for each in (old, new))
    hunks = "\n".join(list(difflib.unified_diff(old, new, lineterm=""))[2:])
    before, after = ("".join(f"{line}\n" for line in each).encode() for each in (old, new))
    assert patched(before, hunks) == after


async def test_one_patch_adds_updates_moves_deletes_and_rewrites(project):
    for name in "bcde":
        (project / name).write_text(f"{name}\n")
    (project / "c").chmod(0o700)
    body = (
        "*** Add File: new/a\n+a\n*** Update File: b\n@@\n-b\n+B\n"
        "*** Update File: c\n*** Move to: moved\n@@\n-c\n+C\n*** Delete File: d\n"
        "*** Delete File: e\n*** Add File: e\n+E"
    )
    args, intent, context = await Caller(project).plan(TOOL, input=wrapped(body))
    assert intent.action.reads == (str(project / "c"),)
    assert "Created moved.\nDeleted c." in (await TOOL.run(args, intent, context)).text
    assert tree(project) == {"new/a": "a\n", "b": "B\n", "moved": "C\n", "e": "E\n"}
    assert (project / "moved").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("left", [{"a": "1\n"}, {"a": "1\n", "b": "1\n2\n"}, {"b": "1\n2\n"}])
async def test_a_move_that_was_cut_off_is_finished(project, left):
    (project / "a").write_text("1\n")
    body = wrapped("*** Update File: a\n*** Move to: b\n 1\n+2")
    planned = await Caller(project).plan(TOOL, input=body)
    (project / "a").unlink()
    for name, content in left.items():
        (project / name).write_text(content)
    await TOOL.recover(*planned)
    assert tree(project) == {"b": "1\n2\n"}


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("*** Update File: a\n-x\n+y", "matches at lines 1, 3"),
        ("*** Update File: a\n-middle\n+y", "Only whitespace differs"),
        ("*** Update File: a\n@@ nowhere\n-x", "'nowhere', is not in the file"),
        ("*** Update File: a\nx", "begins with one of"),
        ("*** Update File: a", "has no changes"),
        ("*** Update File: absent\n+x", "does not exist"),
        ("*** Delete File: absent", "does not exist"),
        ("*** Add File: a\n+x", "already exists"),
        ("*** Update File: a\n*** Move to: b", "already exists"),
        ("*** Update File: a\n*** Move to: c\n*** Add File: a\n+x", "only once"),
        ("*** Delete File: link", "is a link"),
    ],
)
async def test_a_patch_with_one_fault_changes_nothing(project, body, complaint):
    (project / "a").write_text("x\n  middle\nx\n")
    (project / "b").write_text("b\n")
    (project / "link").symlink_to("a")
    before = tree(project)
    with pytest.raises(ToolError, match=complaint):
        await Caller(project)(TOOL, input=wrapped(f"*** Add File: first\n+1\n{body}"))
    assert tree(project) == before


@pytest.mark.parametrize("text", ["*** Begin Patch\n*** Add File: a\n+cut", wrapped(""), "a diff"])
def test_what_is_not_a_whole_patch_is_refused(text):
    with pytest.raises(ToolError, match="patch"):
        patch.parse(text)
