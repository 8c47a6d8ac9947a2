"""The routes that act on a session's work, and those of teams, in the default mode."""

import asyncio
import os

import pytest

from tests.harness import PATIENCE, until
from tests.teams.scene import Team, files, git, make_repository, step
from treadle.testing import bash, call, fail, say

slow = pytest.mark.slow
S = "/api/sessions/s"


def write(path, content="new\n"):
    return call("write", path=path, content=content)


async def finish(daemon, **fields):
    await daemon.start(mode="auto", **fields)
    await daemon.reaches("completed")


async def refusal(daemon, path, body=None, method="POST"):
    status, reply = await daemon.ask(method, path, body)
    assert reply.keys() == {"error", "hint"}
    return status


async def test_a_diff_is_forked_and_undone_with_no_body(daemon, model, project):
    model.script(write("a"), say("done"))
    await finish(daemon)
    diff = await daemon.get(f"{S}/diff")
    assert diff["files"] == [{"path": "a", "change": "added"}] and "+new" in diff["patch"]
    status, fork = await daemon.ask("POST", f"{S}/fork")
    assert status == 201 and await daemon.get(f"/api/sessions/{fork['id']}") == fork
    status, undone = await daemon.ask("POST", f"{S}/undo")
    assert (status, undone["status"]) == (200, "undone") and not (project / "a").exists()
    assert await daemon.get(f"{S}/jobs") == []


@slow
async def test_what_cannot_be_done_is_refused(daemon, model, project):
    model.script(write("a"), say("done"))
    await finish(daemon)
    for action in ("undo", "merge", "fork", "compact"):
        assert await refusal(daemon, f"/api/sessions/nobody/{action}") == 404
        assert await refusal(daemon, f"{S}/{action}", {"unknown": 1}) == 400
    for path in ("sessions/nobody/diff", "sessions/nobody/jobs", "teams/nobody"):
        assert await refusal(daemon, f"/api/{path}", method="GET") == 404
    task = daemon.usual | {"goal": "build"}
    for path, body in [
        *((f"{S}/undo", body) for body in ({"runs": 0}, {"runs": 9}, {"redo": True})),
        *((f"{S}/undo", body) for body in ({"to": 2**53}, {"to": -1}, {"to": 1, "runs": 1})),
        *((f"{S}/fork", body) for body in ({"at": 0}, {"at": 2**70}, {"id": "s"}, {"id": "a b"})),
        (f"{S}/merge", {}),
        (f"{S}/compact", {"focus": "x" * 3000}),
        ("/api/teams/s/pause", {}),
        *(("/api/teams", body) for body in ({}, daemon.usual, task, task | {"workers": 0})),
    ]:
        assert await refusal(daemon, path, body) == 400, (path, body)
    (project / "a").write_text("mine\n")
    assert await refusal(daemon, f"{S}/undo") == 409
    assert (await daemon.post(f"{S}/undo", keep_edits=True))["kept"] == ["a"]


@slow
async def test_a_damaged_session_is_a_conflict(daemon, runtime, model):
    model.script(write("a"), say("done"))
    await finish(daemon)
    await runtime.db.write(lambda tx: tx.run("UPDATE events SET at = 0 WHERE seq = 2"))
    assert await refusal(daemon, f"{S}/diff", method="GET") == 409
    for action in ("undo", "fork", "compact"):
        assert await refusal(daemon, f"{S}/{action}") == 409


@slow
async def test_a_merge_waits_for_the_run_and_stops_at_a_conflict(daemon, model, project):
    make_repository(project)
    model.script(write("a") + bash("sleep 300", background=True), call("ask", question="Go on?"))
    await daemon.start(mode="auto", options={"worktree": True})
    await daemon.reaches("waiting")
    assert [job["status"] for job in await daemon.get(f"{S}/jobs")] == ["running"]
    assert [await refusal(daemon, f"{S}/{action}") for action in ("merge", "undo")] == [409, 409]
    await daemon.post(f"{S}/stop")
    assert await refusal(daemon, f"{S}/merge") == 409
    (project / "a").write_text("mine\n")
    assert (await daemon.ask("POST", f"{S}/merge", {"force": True}))[0] == 409
    (project / "a").unlink()
    merged = await daemon.post(f"{S}/merge", force=True)
    assert (merged["status"], merged["files"]) == ("merged", ["a"])
    assert git(project, "show", "HEAD:a") == "new"
    assert (await daemon.post(f"{S}/merge"))["status"] == "unchanged"


@slow
async def test_a_session_is_compacted(daemon, model):
    model.script(*[say("Long. " * 400)] * 2, fail(401), say("A summary."), say("ok"))
    for _ in range(2):
        await finish(daemon)
    assert await refusal(daemon, f"{S}/compact") == 502
    done = await daemon.post(f"{S}/compact")
    assert done["status"] == "compacted" and done["tokens_after"] < done["tokens_before"]
    await finish(daemon)
    assert "A summary." in model.requests[-1].text


@slow
@pytest.mark.parametrize("key", ["goal", "prompt"])
async def test_the_daemon_carries_a_team_through_its_plans_approval(daemon, model, project, key):
    make_repository(project)
    Team(model).steps = [step("a")]
    body = daemon.usual | {key: "build", "id": "s", "approve_plan": True}
    for seats in ({"cook": {}}, {"worker": {"max_steps": "many"}}, {"worker": {"x": None}}):
        assert await refusal(daemon, "/api/teams", body | {"seats": seats}) == 400
    status, started = await daemon.ask("POST", "/api/teams", body | {"workers": 1})
    assert (status, started["id"]) == (201, "s")
    await daemon.reaches("waiting")
    team = await daemon.get("/api/teams/s")
    assert (team["goal"], team["workers"], team["detached"]) == ("build", 1, True)
    await daemon.post(f"{S}/answer", answer="allow")
    await daemon.reaches("completed", text="The report.")
    assert files(project)["a.txt"] == "a"


@slow
async def test_a_refused_merge_is_handed_back_to_a_run_of_the_daemons(daemon, model, project):
    make_repository(project)
    model.script(write("a"), call("give_up", reason="stuck"), write("b"), say("Add two files"))
    await daemon.start(mode="auto", options={"worktree": True, "until": "test -e b"})
    await daemon.reaches("failed")
    assert await refusal(daemon, f"{S}/merge") == 409
    await daemon.post(f"{S}/hand-back")
    await daemon.reaches("completed")
    assert await refusal(daemon, f"{S}/hand-back") == 409
    git(project, "rm", "-q", "shared.txt")
    git(project, "commit", "-qm", "Drop a file")
    merged = await daemon.post(f"{S}/merge", squash=True)
    assert (merged["files"], merged["proof"]) == (["a", "b"], "checked")
    assert await daemon.get("/api/inbox") == []


@slow
@pytest.mark.parametrize("route", [f"{S}/merge", "/web/sessions/s/changes/merge"])
async def test_a_daemon_that_ends_stops_its_merge(daemon, model, project, tmp_path, route):
    make_repository(project)
    waits = f"echo $$ > {tmp_path}/pid; touch {tmp_path}/began; exec sleep 60"
    model.script(write("a"), say("Add a file"))
    await daemon.start(options={"worktree": True, "until": f"test -e shared.txt || {{ {waits}; }}"})
    await daemon.reaches("completed")
    git(project, "rm", "-q", "shared.txt")
    git(project, "commit", "-qm", "Drop a file")
    meant = {"expect": (await daemon.get(f"{S}/work"))["version"]}
    asking = asyncio.create_task(daemon.ask("POST", route, meant))
    await asyncio.to_thread(until, (tmp_path / "began").exists)
    await asyncio.wait_for(daemon.down(), PATIENCE)
    await asyncio.gather(asking, return_exceptions=True)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
    assert "merge-trial" not in git(project, "branch") and not (project / "a").exists()
