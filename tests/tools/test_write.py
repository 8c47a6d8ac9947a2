import os

import pytest

from tests.tools.caller import Caller, edits
from treadle.core.errors import ToolError
from treadle.tools.edit import EditTool
from treadle.tools.read import Read
from treadle.tools.write import WriteTool


async def test_a_new_file_gets_its_folders_and_the_usual_mode(project):
    (project / "usual").touch()
    name = "a/b/" + "n" * 255
    await Caller(project)(WriteTool(), path=name, content="é\n")
    assert (project / name).read_bytes() == "é\n".encode()
    assert (project / name).stat().st_mode == (project / "usual").stat().st_mode


async def test_a_plan_names_the_real_target_and_changes_nothing(project):
    (project / "link").symlink_to("../outside")
    args = WriteTool().parse('{"path": "link", "content": "x\\n"}')
    action = await WriteTool().plan(args, Caller(project).context)
    (change,) = action.changes
    assert (change.path, change.before) == (str(project.parent / "outside"), None)
    assert action.diff.endswith("+x\n")
    assert not os.path.exists(change.path)


async def test_a_change_by_someone_else_is_not_overwritten_until_it_is_read(project):
    call, file = Caller(project), project / "file"
    file.write_text("one\n")
    await call(Read(), path="file")
    file.write_text("one\ntheirs\n")
    # An edit beside their change does not count as having seen it.
    assert "also changed" in (await call(EditTool(), path="file", edits=edits(("one", "1")))).text
    with pytest.raises(ToolError, match="changed since you last saw it"):
        await call(WriteTool(), path="./file", content="mine\n")
    assert file.read_text() == "1\ntheirs\n"
    await call(Read(), path="file")
    await call(WriteTool(), path="file", content="mine\n")
    await call(WriteTool(), path="file", content="mine again\n")
    assert file.read_text() == "mine again\n"


async def test_a_rewrite_keeps_what_the_model_cannot_see(project):
    (project / "file").write_bytes(b"\xef\xbb\xbfa\r\ncaf\xe9\r\n")
    outcome = await Caller(project)(WriteTool(), path="file", content="b\ncaf\ufffd\n")
    assert (project / "file").read_bytes() == b"\xef\xbb\xbfb\r\ncaf\xe9\r\n"
    assert "had not read" in outcome.text
    for content in ("\ufeffc\n", "c\r\n"):
        await Caller(project)(WriteTool(), path="file", content=content)
        assert (project / "file").read_bytes() == b"\xef\xbb\xbfc\r\n"


@pytest.mark.parametrize(
    ("path", "said"),
    [
        (".", "is a directory"),
        ("new/", "names a directory"),
        ("pipe", "not a regular file"),
        ("loop", "not a regular file"),
        ("pipe/child", "Not a directory"),
        ("a\0b", "NUL"),
        ("n" * 300, "too long"),
    ],
)
async def test_a_path_that_is_no_file_is_refused(project, path, said):
    os.mkfifo(project / "pipe")
    (project / "loop").symlink_to("loop")
    with pytest.raises(ToolError, match=said):
        await Caller(project)(WriteTool(), path=path, content="x")
    assert sorted(os.listdir(project)) == ["loop", "pipe"]
