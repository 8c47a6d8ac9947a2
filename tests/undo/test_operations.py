import errno
import subprocess
from pathlib import Path

import pytest

from tests.runtime.compaction.support import Worker, reads
from tests.undo.support import next_event
from tests.workspace.support import commit, picture, write
from treadle.core.errors import UsageError
from treadle.core.events import Noted
from treadle.sessions.compact import compact
from treadle.store import log, sessions
from treadle.testing import bash, call, say
from treadle.tools import todo
from treadle.undo import operations
from treadle.undo.intervals import UndoRequest
from treadle.workspace import snapshots
from treadle.workspace.worktrees.merging import Conflict


@pytest.fixture
def shell(model, run):
    """Runs a command as one whole run, whose prompt is the command."""
    model.respond(lambda r: bash(r.last[2:]) if r.last.startswith("$ ") else say("done"))
    return lambda command, **options: run(f"$ {command}", **options)


@pytest.fixture
def undo(runner):
    async def undo(**request):
        return (await operations.undo(runner._runtime, "s", UndoRequest(**request)))[1]

    return undo


async def state(runner):
    return await runner._runtime.db.read(log.load, "s")


async def test_undo_goes_back_run_by_run_and_redo_comes_forward(shell, undo, runner, project):
    stages = [({}, [])]
    for command in ("echo 1 > a", "echo 2 > a; echo 2 > b"):
        await shell(command)
        stages.append((picture(project), (await state(runner)).history))
    for stage, how in (
        (1, {}),
        (0, {}),
        (1, {"redo": True}),
        (2, {"redo": True}),
        (0, {"runs": 2}),
    ):
        await undo(**how)
        assert (picture(project), (await state(runner)).history) == stages[stage]
    with pytest.raises(UsageError, match="no runs to undo"):
        await undo()


async def test_the_model_never_hears_of_an_undone_run(shell, undo, model, runner):
    await shell("touch kept")
    await shell("touch regretted")
    assert (await undo()).commands == ["touch regretted"]
    await shell("touch third")
    assert "kept" in model.requests[-1].text and "regretted" not in model.requests[-1].text
    assert (await state(runner)).history[-2].call == "c3"
    assert list((await operations.diff(runner._runtime, "s")).files) == ["kept", "third"]
    with pytest.raises(UsageError, match="no undo since its last run"):
        await undo(redo=True)


async def test_undo_reaches_back_across_a_compaction(run, undo, runner, model, project):
    Worker(model, *reads(project, 4))
    await run("first")
    was = await state(runner)
    await run("second")
    assert (await compact(runner._runtime, "s")).summary
    await undo()
    now = await state(runner)
    assert (now.history, now.compacted, now.seen) == (was.history, None, was.seen)


async def test_the_todo_list_goes_back_and_facts_about_the_world_stay(run, undo, runner, model):
    model.script(say("done"))
    await run()
    notes = [Noted(todo.TODO.name, ["later"]), Noted("kernel", "alive")]
    await runner._runtime.db.write(
        lambda tx: log.append(tx, sessions.acquire(tx, "s", None), notes)
    )
    await undo()
    assert (await state(runner)).notes == {"kernel": "alive"}


async def test_later_edits_are_refused_or_kept(shell, undo, runner, project):
    await shell("echo 1 | tee a b")
    write(project, {"a": "mine", "unrelated": ""})
    was = picture(project), (await state(runner)).seq
    with pytest.raises(Conflict) as raised:
        await undo()
    assert raised.value.paths == ["a"] and was == (picture(project), (await state(runner)).seq)
    await undo(keep_edits=True)
    assert set(picture(project)) == {"a", "unrelated"} and (project / "a").read_text() == "mine"


async def test_an_edit_between_two_runs_is_a_later_edit_too(shell, undo, project):
    await shell("echo 1 > a")
    write(project, {"a": "mine\n"})
    await shell("echo 2 >> a")
    with pytest.raises(Conflict):
        await undo(runs=2)
    await undo()
    assert (project / "a").read_text() == "mine\n"


async def test_a_run_that_only_reads_starts_no_git(run, model, home, monkeypatch):
    started, real = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda argv, **k: started.append(argv) or real(argv, **k)
    )
    model.script(call("ls"), say("done"))
    assert (await run()).status == "completed"
    assert not (home / "snapshots").exists() and "git" not in [argv[0] for argv in started]


async def test_a_childs_changes_are_its_parents(run, undo, runner, model, project):
    model.script(call("agent", task="help"), say("done"))
    model.script(bash("touch made"), say("helped"), when="help")
    await run()
    with pytest.raises(UsageError, match="its parent's"):
        await operations.diff(runner._runtime, "s~c1")
    done = await undo()
    assert (list(done.files), done.commands, picture(project)) == (["made"], ["touch made"], {})


async def test_what_is_not_covered_is_named(run, undo, model, project, configure):
    configure('[permissions]\ndeny = ["read(secret)"]')
    write(project, {".gitignore": "*.log", "secret": "hush"})
    writes = (call("write", path=path, content="x") for path in ("a.log", "../outside", "b"))
    model.script(*writes, say("done"))
    await run()
    done = await undo()
    assert set(done.not_covered) == {str(project.parent / "outside")}
    assert set(picture(project)) == {".gitignore", "secret"}


async def test_redo_takes_back_what_undo_did_to_empty_folders(shell, undo, project):
    (project / "old/empty").mkdir(parents=True)
    await shell("rm -r old; mkdir -p new/empty")
    await undo()
    assert sorted(project.glob("*/*")) == [project / "old/empty"]
    await undo(redo=True)
    assert sorted(project.glob("*/*")) == [project / "new/empty"]


async def test_an_undo_that_was_cut_off_removes_the_folders_that_it_had_emptied(
    shell, undo, project, monkeypatch
):
    def die(folder):
        raise RuntimeError("killed")

    (project / "mine").mkdir()
    await shell("mkdir mine/new; touch mine/new/file")
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(Path, "rmdir", die)
        await undo()
    assert [*project.rglob("*")] == [project / "mine", project / "mine/new"]
    await undo()
    assert [*project.rglob("*")] == [project / "mine"]


async def test_a_snapshot_that_fails_once_is_taken_again(shell, undo, project, monkeypatch):
    def fail_once(*arguments, **options):
        if failures and not (project / "mine").exists():
            raise failures.pop()
        return take(*arguments, **options)

    take, failures = snapshots.take, [OSError(errno.ENOSPC, "No space left on device")]
    monkeypatch.setattr(snapshots, "take", fail_once)
    (project / "mine").touch()
    await shell("rm mine")
    await undo()
    assert (project / "mine").exists()


async def test_a_snapshot_that_fails_is_only_a_warning(shell, undo, runner, home, project):
    (home / "snapshots").touch()
    assert (await shell("touch a")).status == "completed"
    records = await runner._runtime.db.read(log.read, "s")
    assert sum("no snapshot" in r.event.text for r in records if r.type == "noted") == 1
    assert (await undo()).not_covered == {"run 1": "it has no snapshots"}
    assert (project / "a").exists()


async def test_an_unfinished_run_has_a_diff_and_no_undo(run, undo, runner, model):
    model.script(call("write", path="a", content="new\n"), call("ask", question="?"))
    assert (await run()).status == "waiting"
    assert b"+new\n" in (await operations.diff(runner._runtime, "s")).patch()
    with pytest.raises(UsageError, match="unfinished"):
        await undo()


@pytest.mark.slow
@pytest.mark.parametrize("exposes", ["rm .gitignore", "git add -f .env"])
async def test_a_file_that_was_ignored_when_the_run_began_is_in_no_patch(
    exposes, run, runner, model, project
):
    commit(project, {".gitignore": ".env\n"})
    write(project, {".env": "private\n"})
    model.script(bash(exposes), bash("echo more | tee -a .env new"), say("done"))
    await run(mode="auto")
    found = await operations.diff(runner._runtime, "s")
    assert found.files[".env"].private
    assert b"private" not in found.patch() and b"+more" in found.patch()


@pytest.mark.slow
async def test_a_slow_snapshot_is_told_of(start, model, shorten):
    shorten("undo.recorder.SLOW_SECONDS", 0)
    model.script(bash("touch a"), say("done"))
    going = await start()
    await next_event(going, "notice", text="taking a snapshot of the files, for undo")
    await going.wait()
