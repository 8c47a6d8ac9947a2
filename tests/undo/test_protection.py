"""What has no copy is out of a run's reach, in the default mode and with real commands."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime.test_sandboxing import pytestmark as needs_sandbox
from tests.runtime.test_sandboxing import scripted
from tests.undo.support import Held, eventually
from tests.workspace.support import commit, write
from treadle.testing import call, say
from treadle.undo import operations
from treadle.undo.intervals import UndoRequest
from treadle.workspace.snapshots import limits, users_index

pytestmark = [needs_sandbox, pytest.mark.slow]
HUGE = 2_000_000_000


async def test_data_with_no_copy_survives_and_the_rest_is_undone(run, runner, model, project):
    write(project, {"main.py": "1", "data/huge": ""})
    os.truncate(project / "data/huge", HUGE)
    model.script(scripted("echo x > data/huge; mv data other; rm -rf ./*"), say("done"))
    assert (await run(mode="auto")).status == "completed"
    assert "undo could not bring it back" in model.last_tool_result
    assert "`unsandboxed`" in model.last_tool_result
    assert (project / "data/huge").stat().st_size == HUGE and not (project / "main.py").exists()
    await operations.undo(runner._runtime, "s", UndoRequest())
    assert (project / "main.py").read_text() == "1"


async def test_what_the_run_made_stays_writable_and_undo_removes_it(run, runner, model, project):
    write(project, {"main.py": "1"})
    making = scripted(f"truncate -s {HUGE} made; echo 2 > main.py")
    model.script(making, scripted("echo more >> made && echo wrote"), say("done"))
    await run(mode="auto")
    assert "wrote" in model.last_tool_result
    await operations.undo(runner._runtime, "s", UndoRequest())
    assert {path.name: path.read_text() for path in project.iterdir()} == {"main.py": "1"}


async def test_what_a_check_made_stays_writable_to_the_next_check(run, model, project):
    model.script(say("done"), scripted("touch mended"), say("done"))
    check = f"truncate -s {HUGE} out && touch out && test -e mended"
    assert (await run(mode="auto", until=[check])).status == "completed"


async def test_a_file_tool_asks_before_it_changes_what_cannot_be_copied(
    run, model, project, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_COPIED_FILE_BYTES", 9)
    write(project, {"big": "0123456789"})
    model.script(call("read", path="big"), call("write", path="big", content="x"), say("done"))
    result = await run(mode="auto")
    assert "undo could not bring back" in str(result.questions)
    assert (project / "big").read_text() == "0123456789"


async def test_in_the_users_home_only_new_things_can_be_changed(run, model):
    write(folder := Path.home().resolve(), {"notes": "mine", "thesis/one": "mine"})
    model.script(
        scripted("rm -rf notes thesis; mkdir new; echo 1 > new/a"),
        scripted("echo 2 > new/a"),
        call("read", path="notes"),
        call("write", path="notes", content="x"),
        say("done"),
    )
    assert "has no snapshot" in str((await run(mode="auto", cwd=folder)).questions)
    texts = [(folder / name).read_text() for name in ("notes", "thesis/one", "new/a")]
    assert texts == ["mine", "mine", "2\n"]


async def test_in_the_users_home_a_link_that_a_command_changes_is_put_back(run, model):
    write(folder := Path.home().resolve(), {"dotfiles/rc": "mine"})
    for name in ("gone", "edited"):
        (folder / name).symlink_to("dotfiles/rc")
    model.script(
        scripted("rm gone; sed -i s/mine/theirs/ edited; ln -s dotfiles own"),
        scripted("rm own"),
        say("done"),
    )
    assert (await run(mode="auto", cwd=folder)).status == "completed"
    assert [os.readlink(folder / name) for name in ("gone", "edited")] == ["dotfiles/rc"] * 2
    assert (folder / "edited.new").read_text() == "theirs" and not (folder / "own").exists()
    assert "edited.new" in model.requests[1].tool_results[-1]


SUSPENDS_ITSELF = """
import os, signal, sys
from pathlib import Path
from treadle.workspace import snapshots
from treadle.workspace.git_state.archive import archive_of
from treadle.workspace.snapshots.cache import cache_of
store = snapshots.store_for(Path(sys.argv[1]), Path(sys.argv[2]))
with cache_of(store), archive_of(store).locked():
    os.kill(os.getpid(), signal.SIGSTOP)
"""


async def test_a_run_goes_on_beside_one_that_is_suspended_in_a_snapshot(run, model, home, project):
    commit(project, {"a": "1"})
    model.script(scripted("touch made"), say("done"))
    with subprocess.Popen([sys.executable, "-c", SUSPENDS_ITSELF, home, project]) as other:
        try:
            assert os.WIFSTOPPED(os.waitpid(other.pid, os.WUNTRACED)[1])
            assert (await run(mode="auto")).status == "completed"
        finally:
            other.kill()
    assert (project / "made").exists()


async def test_a_large_checkout_is_copied_while_the_model_works_and_undo_keeps_later_edits(
    run, runner, model, home, project, monkeypatch
):
    monkeypatch.setattr(users_index, "LARGE_INDEX_BYTES", 0)
    commit(project, {"a": "1", "b": "1"})
    model.script(held := Held(scripted("rm a b")), say("done"))
    running = asyncio.ensure_future(run(mode="auto"))
    await eventually(lambda: any(home.glob("snapshots/*/history/guarded")))
    write(project, {"b": "the user's"})
    held.release()
    assert (await running).status == "completed" and not (project / "b").exists()
    await operations.undo(runner._runtime, "s", UndoRequest())
    assert [(project / name).read_text() for name in "ab"] == ["1", "the user's"]
