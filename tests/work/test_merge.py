import math
import sys

import pytest

from tests.workspace.support import commit, git, picture, write
from treadle.cleanup.gc import remove_merged_worktrees
from treadle.core.errors import UsageError
from treadle.jobs.sandbox import detection
from treadle.testing import bash, call, say
from treadle.undo import operations
from treadle.undo.intervals import UndoRequest
from treadle.work.merging import merge
from treadle.work.merging.refusals import Unproven
from treadle.work.state import describe_work

sandboxed = pytest.mark.skipif(
    isinstance(detection.detect(), detection.Missing), reason="needs a sandbox that works"
)


@pytest.fixture
def repository(project):
    commit(project, {"a": "1\n", "sub/b": ""})


@pytest.mark.slow
async def test_a_session_stays_in_its_worktree_until_merged(
    repository, run, runner, model, project
):
    model.script(*(bash("touch one"), say("ok")), *(bash("touch two"), say("ok")))
    model.script(bash("ls one two && touch three"), say("ok"))
    runtime, was = runner._runtime, picture(project)
    await run(worktree=True, cwd=project / "sub")
    await run(cwd=project / "sub")
    assert picture(project) == was and not git(project, "status", "--porcelain")
    assert (await runner.sessions())[0]["cwd"] == str(project / "sub")
    assert await remove_merged_worktrees(runtime, math.inf) == []
    assert (await merge.merge(runtime, "s")).files == ["sub/one", "sub/two"]

    assert len(await remove_merged_worktrees(runtime, math.inf)) == 1
    assert (await merge.merge(runtime, "s")).files == []
    await run(cwd=None)
    assert git(project, "diff", "--name-only", "main", "treadle/s") == "sub/three"
    await operations.undo(runtime, "s", UndoRequest())
    assert not git(project, "diff", "main", "treadle/s")


@sandboxed
async def test_the_bytecode_that_a_check_writes_is_no_part_of_the_work(run, runner, model, project):
    tracked = {"old/__pycache__/gone.pyc": "", "old/__pycache__/kept.pyc": ""}
    commit(project, {"lib/answer.py": "N = 1\n", **tracked})
    model.script(bash("echo N = 42 > lib/answer.py; rm old/*/gone.pyc"), say("ok"))
    code = "import py_compile, lib.answer as a; py_compile.compile(a.__file__); assert a.N == 42"
    await run(worktree=True, mode="auto", until=f"{sys.executable} -c '{code}'")
    work = await describe_work(runner._runtime, "s")
    assert (work.state, work.strays) == ("verified", [])
    changed = git(project, "diff", "--name-only", "main", "treadle/s").split()
    assert changed == ["lib/answer.py", "old/__pycache__/gone.pyc"]


async def test_a_merge_is_suggested_only_while_the_branch_has_work(repository, start, model):
    model.script(say("nothing to do"), bash("touch new"), say("made"), say("no more"))
    said = []
    for _ in range(3):
        events = [record.event async for record in await start(worktree=True)]
        said += [each.text for each in events if getattr(each, "topic", "") == "worktree"]
    work = "the work is on the branch treadle/s: `treadle merge s` brings it in"
    assert said == ["the branch treadle/s has nothing to merge", work, work]


@pytest.mark.slow
@sandboxed
async def test_a_confined_agent_works_and_commits_there(repository, run, model, project):
    model.script(
        call("write", path="new", content="x"),
        bash("echo 2 > a && git add -A && git commit -qm Mine && echo committed"),
        call("grep", pattern="2"),
        say("ok"),
    )
    assert (await run(worktree=True, mode="auto")).status == "completed"
    assert git(project, "log", "--format=%s", "main..treadle/s") == "Mine"
    assert "a:1" in model.last_tool_result and (project / "a").read_text() == "1\n"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["full", pytest.param("auto", marks=sandboxed)])
async def test_childrens_work_is_brought_in_by_the_parent_or_the_user(
    repository, run, runner, model, project, mode
):
    both = call("agent", task="one", worktree=True) + call("agent", task="two", worktree=True)
    model.script(both, lambda r: bash(r.tool_results[0].split("`")[1]), say("done"))
    for name in ("one", "two"):
        model.script(call("write", path=name, content=""), say("made"), when=name)
    assert (await run(mode=mode)).status == "completed"
    assert (project / "one").exists() and not (project / "two").exists()
    assert (await merge.merge(runner._runtime, "s~c2")).files == ["two"]


async def test_a_worktree_needs_a_commit_and_stores_nothing_without(run, runner, project):
    with pytest.raises(UsageError, match="needs a git repository"):
        await run(worktree=True)
    git(project, "init", "-q")
    write(project, {"a": ""})
    with pytest.raises(UsageError, match="no commit"):
        await run(worktree=True)
    assert await runner.sessions() == []


async def test_a_session_without_a_worktree_neither_merges_nor_gains_one(run, runner, model):
    model.script(say("ok"))
    await run()
    with pytest.raises(UsageError, match="no worktree"):
        await merge.merge(runner._runtime, "s")
    with pytest.raises(UsageError, match="began without"):
        await run(worktree=True)


@pytest.mark.slow
async def test_work_that_holds_a_secret_of_the_users_is_refused(repository, night, project):
    commit(project, {".gitignore": ".env\n"})
    (project / ".env").write_text("STRIPE_KEY=made-up-4eC39HqLyjWDarjtT1zdp7dc\n")
    await night.does("cp .env settings.py")
    error = await night.refused(Unproven, "a credential .* is in:\n +settings.py")
    assert "4eC39" not in str(error)
    await night.hands_back("echo KEY=None > settings.py")
    await night.session.merge()
    assert "4eC39" not in git(project, "log", "-p")
