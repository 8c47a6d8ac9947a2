"""The file tools and the commands see one temporary folder."""

import os
import tempfile
from pathlib import Path

import pytest

from treadle.testing import call, say

slow = pytest.mark.slow
NAME = f"scratch-{os.urandom(8).hex()}"


@pytest.fixture
def machines():
    """A file in the machine's own /tmp."""
    with tempfile.NamedTemporaryFile("w", dir="/tmp") as file:
        file.write("the user's\n")
        file.flush()
        yield Path(file.name)


@slow
@pytest.mark.parametrize("top", ["/tmp", "$TMPDIR", pytest.param("/var/tmp", marks=slow)])
async def test_every_file_tool_sees_what_commands_see(top, results, project):
    folder = f"{top}/{NAME}"
    patch = f"*** Begin Patch\n*** Add File: {folder}/c.py\n+patched\n*** End Patch"
    *_, shown, read, found, grepped, listed = await results(
        call("write", path=f"{folder}/a.py", content="first\n"),
        call("edit", path=f"{folder}/a.py", edits=[{"old_text": "first", "new_text": "edited"}]),
        call("apply_patch", input=patch),
        f"cd {folder}; cat a.py c.py; echo made > b.py; ln -s /tmp/{NAME}/b.py link",
        call("read", path=f"{folder}/link"),
        call("find", pattern="b.*", path=folder),
        call("grep", pattern="made", path=top, glob="*.py"),
        call("ls", path=folder),
        tools=["bash", "write", "edit", "apply_patch", "read", "find", "grep", "ls"],
    )
    assert (shown, read) == ("edited\npatched\n", "made\n")
    assert (found, grepped) == (f"/tmp/{NAME}/b.py\n", f"/tmp/{NAME}/b.py:1:made\n")
    assert listed == "a.py\nb.py\nc.py\nlink@\n"
    assert not os.listdir(project)
    assert not os.path.exists(f"/tmp/{NAME}")


async def test_a_project_in_the_machines_folder_stays_itself(results):
    with tempfile.TemporaryDirectory(dir="/tmp") as project:
        calls = call("write", path=f"{project}/a", content="own"), "cat a"
        assert (await results(*calls, cwd=project))[1] == "own"
        assert os.listdir(project) == ["a"]


@slow
async def test_a_writable_folder_there_stays_itself(results, configure):
    with tempfile.TemporaryDirectory(dir="/tmp") as out:
        configure(f'[sandbox]\nwritable = ["{out}"]\n[permissions]\nallow = ["write({out})"]')
        calls = call("write", path=f"{out}/a", content="own"), f"cat {out}/a"
        assert (await results(*calls))[1] == "own"
        assert os.listdir(out) == ["a"]


@slow
async def test_a_scratch_file_never_replaces_the_users(machines, results):
    _, output = await results(call("write", path=str(machines), content="own"), f"cat {machines}")
    assert (output, machines.read_text()) == ("own", "the user's\n")


@slow
async def test_the_users_file_can_be_read_and_changing_it_asks(machines, results, run, model):
    missed, read = await results(f"cat {machines}", call("read", path=str(machines)))
    assert "The read tool can read it" in missed
    assert read == "the user's\n"
    model.script(call("write", path=str(machines), content="changed"), say("done"))
    assert "outside the workspace" in str((await run(mode="auto")).questions)


@slow
async def test_a_link_out_of_the_folder_is_judged_by_where_it_leads(results, run, model, home):
    await results(f"ln -s {home} /tmp/{NAME}")
    model.script(call("write", path=f"/tmp/{NAME}/config.toml", content=""), say("done"))
    assert (await run(mode="auto")).status == "waiting"


@slow
async def test_a_rule_knows_the_folder_by_its_usual_name(results, configure):
    configure(f'[permissions]\ndeny = ["write(/tmp/{NAME})"]')
    (output,) = await results(call("write", path=f"$TMPDIR/{NAME}", content=""))
    assert output.startswith("Denied")


async def test_with_no_sandbox_the_variable_is_the_users(results, tmp_path, monkeypatch):
    await results(call("write", path=f"$TMPDIR/..{tmp_path}/a", content="a"), mode="full")
    assert (tmp_path / "a").read_text() == "a"
