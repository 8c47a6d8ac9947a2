"""The library's operations on a session's work, in the default mode."""

import shutil
from functools import partial

import pytest

import treadle
from tests.teams.scene import Team, git, make_repository, step
from treadle.store import sessions
from treadle.testing import bash, call, say

slow = pytest.mark.slow


def write(path, content="new\n"):
    return call("write", path=path, content=content)


@slow
async def test_a_diff_is_undone_and_redone(run, runner, model, project):
    model.script(write("a"), say("done"))
    await run("make a", mode="auto")
    session = runner.session("s")
    diff = await session.diff()
    assert [str(each) for each in diff.files] == ["added a"] and "+new" in diff.patch
    undone = await session.undo()
    assert (undone.status, undone.titles, undone.prompt) == ("undone", ["run 1: make a"], "make a")
    assert not (project / "a").exists() and (await session.diff()).files == []
    assert (await session.undo(redo=True)).status == "redone"
    assert (project / "a").read_text() == "new\n"


@slow
async def test_an_undo_that_would_lose_an_edit_changes_nothing(run, runner, model, project):
    model.script(write("a") + write("b"), say("done"))
    await run(mode="auto")
    (project / "a").write_text("mine\n")
    session = runner.session("s")
    with pytest.raises(treadle.Conflict) as refused:
        await session.undo()
    assert refused.value.paths == ["a"] and (project / "b").exists()
    with pytest.raises(treadle.UsageError, match="only one of"):
        await session.undo(runs=1, redo=True)
    assert (await session.undo(keep_edits=True)).kept == ["a"]
    assert [path.name for path in project.iterdir()] == ["a"]


@slow
async def test_a_fork_is_compacted_apart_from_its_origin(run, runner, model):
    model.script(*[say("Long. " * 400)] * 2, say("A summary."), say("ok"), say("ok"))
    for _ in range(2):
        await run(mode="auto")
    fork = await runner.session("s").fork(id="f")
    done = await fork.compact("the numbers")
    assert done.status == "compacted" and done.tokens_after < done.tokens_before
    assert "the numbers" in model.requests[-1].text
    await run(session=fork.id, mode="auto")
    assert "A summary." in model.requests[-1].text
    await run(mode="auto")
    assert "A summary." not in model.requests[-1].text


@slow
async def test_jobs_are_listed_and_keep_an_undo_waiting(start, model):
    model.script(bash("sleep 300", background=True), call("ask", question="Go on?"))
    run = await start(mode="auto", attended=True)
    async for record in run:
        if record.type == "question":
            break
    assert [(job.label, job.status) for job in await run.session.jobs()] == [
        ("sleep 300", "running")
    ]
    with pytest.raises(treadle.SessionBusy):
        await run.session.undo()
    assert (await run.session.stop()).status == "stopped"


@slow
async def test_a_teams_work_is_merged(runner, model, project):
    make_repository(project)
    Team(model).steps = [step("a"), step("b", "a")]
    usual = {"cwd": project, "model": model.name, "base_url": model.url}
    with pytest.raises(treadle.UsageError, match="no seat 'cook'"):
        await runner.start_team("build", seats={"cook": {"max_steps": 4}}, **usual)
    with pytest.raises(treadle.UsageError, match="no setting max_step") as refused:
        await runner.start_team("build", seats={"worker": {"max_step": 4}}, **usual)
    assert refused.value.hint == "Did you mean max_steps?"
    run = await runner.start_team("build", workers=2, seats={"worker": {"max_steps": 4}}, **usual)
    assert (await run.wait()).text == "The report."
    team = await run.session.team()
    assert (team.workers, [each.state for each in team.steps]) == (2, ["done", "done"])
    assert (await run.session.merge()).files == ["a.txt", "b.txt"]
    assert git(project, "ls-files").split() == ["a.txt", "b.txt", "shared.txt"]


async def test_arguments_of_the_wrong_kind_are_refused(run, runner, model, project):
    model.script(write("a"), say("done"))
    await run(mode="auto")
    session = runner.session("s")
    usual = {"model": model.name, "base_url": model.url}
    start, team = partial(runner.start, "x", **usual), partial(runner.start_team, "x", **usual)
    for operation, name, values in [
        (session.undo, "to", [-1, "x", True]),
        (session.undo, "runs", [0, "x"]),
        (session.undo, "yes", ["no"]),
        (session.fork, "at", [2.5, "x"]),
        (session.fork, "id", [3]),
        (session.compact, "focus", [None, 3]),
        (session.diff, "last", ["no"]),
        (session.send, "text", [3]),
        (session.withdraw, "key", [None]),
        (session.answer, "answer", [1]),
        (session.consult, "question", [None]),
        (runner.resume, "session", [3]),
        (runner.session, "id", [3]),
        (team, "workers", ["2"]),
        (team, "seats", [{"worker": 3}, [1]]),
        (start, "session", [3]),
        (start, "extra_tools", [None]),
        (treadle.Runner, "capacity", ["2"]),
        (treadle.Runner, "home", [3]),
        (treadle.Runner, "env", [{"A": 1}]),
    ]:
        for value in values:
            with pytest.raises(treadle.UsageError, match=f"cannot use `{name}`"):
                await operation(**{name: value})
    for wrong in ({"cwd": 3}, {"images": None}, {"images": [3]}):
        with pytest.raises(treadle.UsageError, match=r"path|list"):
            await start(**wrong)
    assert (project / "a").exists() and len(await runner.sessions()) == 1


@slow
@pytest.mark.parametrize("worktree", [False, True])
@pytest.mark.parametrize("changed", [[], ["a"]])
async def test_nothing_is_undone_once_the_project_is_gone(
    run, runner, model, project, worktree, changed
):
    make_repository(project)
    model.script(*map(write, changed), say("done"))
    await run(mode="auto", worktree=worktree)
    session = runner.session("s")
    shutil.rmtree(project)
    with pytest.raises(treadle.UsageError, match=f"{project} is gone"):
        await session.undo()
    assert [each.path for each in (await session.diff()).files] == changed


@slow
async def test_a_damaged_session_is_not_copied(run, runner, runtime, model, project):
    make_repository(project)
    model.script(write("a"), say("done"))
    await run(mode="auto", worktree=True)
    await runtime.db.write(lambda tx: tx.run("UPDATE events SET at = 0 WHERE seq = 4"))
    session = runner.session("s")
    for operation in (session.fork, partial(session.fork, at=4), partial(session.consult, "Why?")):
        with pytest.raises(treadle.StoreError, match=r"(?s)session s is damaged.*repair s`"):
            await operation()
    assert git(project, "branch", "--list", "treadle/*").split() == ["+", "treadle/s"]
    assert (await session.fork(at=3, id="before")).id == "before"


@slow
async def test_a_merge_names_the_lock_in_its_way(run, runner, model, project):
    make_repository(project)
    model.script(write("a"), say("done"))
    await run(mode="auto", worktree=True)
    (lock := project / ".git/index.lock").touch()
    with pytest.raises(treadle.UsageError, match=f"another git holds {lock}") as refused:
        await runner.session("s").merge()
    assert "remove the file" in refused.value.hint and not (project / "a").exists()
    lock.unlink()
    (project / "shared.txt").write_text("mine\n")
    assert (await runner.session("s").merge()).files == ["a"]


@slow
async def test_a_roles_limits_are_for_one_run(run, runner, runtime, model, project):
    (project / ".treadle/agents").mkdir(parents=True)
    (project / ".treadle/agents/brief.md").write_text("---\nmax_steps: 7\n---\nBe brief.")
    model.respond(lambda request: say("done"))

    async def steps(session, **options):
        await run(mode="auto", session=session, **options)
        return (await runtime.db.read(sessions.find, session)).settings.grant.limits.steps

    assert await steps("s", role="brief") == 7
    await runner.session("s").fork(id="f")
    assert await steps("s") == await steps("f") == await steps("plain") != 7
    assert await steps("f", role="brief") == 7
