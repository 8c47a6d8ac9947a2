"""The library's operations on a session's work, in the default mode."""

import pytest

import treadle
from tests.teams.scene import Team, git, make_repository, step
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
    run = await runner.start_team("build", workers=2, seats={"worker": {"max_steps": 4}}, **usual)
    assert (await run.wait()).text == "The report."
    team = await run.session.team()
    assert (team.workers, [each.state for each in team.steps]) == (2, ["done", "done"])
    assert (await run.session.merge()).files == ["a.txt", "b.txt"]
    assert git(project, "ls-files").split() == ["a.txt", "b.txt", "shared.txt"]
