"""A task on one worker and its seats on another, both in this process."""

import os
from types import SimpleNamespace

import pytest

pytest.importorskip("temporalio")

from tests.fleet import placing
from tests.fleet.placing import until_row
from tests.fleet.rig import Fleet, git, soon
from tests.fleet.test_teams import home_of, said
from tests.fleet.test_worker import held_command, reaches
from tests.teams.scene import Team, step
from treadle.cleanup import gc
from treadle.sessions import steer
from treadle.sessions.caller import CallerResources
from treadle.teams import operations, room
from treadle.testing import bash, call, say
from treadle.work.discard import discard

pytestmark = [pytest.mark.fleet, pytest.mark.slow]


class Homes(dict):
    def get(self, id):
        return super().get(id, "b")


@pytest.fixture
def fleet(tmp_path, database_url):
    with Fleet(tmp_path, database_url, SimpleNamespace(address="")) as fleet:
        yield fleet


@pytest.fixture
async def where(fleet, monkeypatch):
    monkeypatch.setattr(placing, "with_parents", lambda runtime: None)
    async with placing.workers(fleet.folder, os.environ | fleet.env, homes := Homes(s="a")):
        yield homes


@pytest.fixture
def team(model):
    return Team(model)


@pytest.fixture
def submit(fleet, runtime, model, where):
    async def submit(**options):
        usual = {"model": model.name, "base_url": model.url, "mode": "auto", "fleet": True}
        given = "goal", "s", fleet.project, usual | options, CallerResources()
        await (await operations.start(runtime, *given)).left()

    return submit


async def test_a_conflict_goes_back_to_its_worker_and_no_marker_is_merged(
    fleet, runtime, team, submit
):
    check = "! grep -q wrong shared"
    team.steps = [step(id, check=check, review=False) for id in "xy"]
    # Whichever comes second leaves the markers, then fails its check, and then gets it right.
    for id in "xy":
        turns = [f"echo {id} > shared", "echo kept > kept", "echo wrong > shared"]
        team.work[id] = [*map(bash, turns), bash("echo both > shared")]
    await submit()
    await reaches(runtime, "completed")

    assert (fleet.file("s", "shared"), fleet.file("s", "kept")) == ("both", "kept")
    assert "<<<<<<<" not in git(fleet.remote, "log", "--patch", "-m", "treadle/s")
    assert sum("not accepted" in each for each in await said(runtime)) == 2


async def test_a_check_has_the_commit_and_its_dependencies_and_nothing_else(
    fleet, runtime, team, submit
):
    (fleet.folder / "laptop/config.toml").write_text('[workspace]\nsetup = "echo 1 > installed"')
    team.steps = [step("x", check="test -s installed && test -s x && touch litter")]
    team.work["x"] = [
        bash("echo x > .gitignore; echo x > x"),
        bash("rm .gitignore; git clone -q . in"),
        bash("git rm -q --cached in; rm -rf in; echo x > x"),
    ]
    await submit()
    await reaches(runtime, "completed")

    assert git(fleet.remote, "ls-tree", "--name-only", "treadle/s").split() == ["README", "x"]
    assert len(team.requests("x")) == 6
    assert not list(fleet.folder.glob("a/worktrees/*@check-*"))


async def test_the_final_check_has_the_dependencies_that_a_step_added(fleet, runtime, team, submit):
    setup = "cat requirements.txt > installed || true"
    (fleet.folder / "laptop/config.toml").write_text(f'[workspace]\nsetup = "{setup}"')
    team.steps = [step("x", check="true", review=False)]
    team.work["x"] = [bash("echo added > requirements.txt")]
    await submit(until="grep -q added installed")
    await reaches(runtime, "completed")

    assert fleet.cli("send", "s", "More.").err.strip() == "stored"


async def test_a_task_moves_at_a_gate_and_a_finished_seat_still_answers(
    fleet, runtime, team, submit, where
):
    team.steps = [step("x", review=False), step("ok", "x", gate=True), step("y", "ok")]
    team.work["y"] = [call("room", action="ask", to="x", text="Why?") + bash("cp x.txt y.txt")]
    team.work["y"].append(say("Done."))
    await submit(goal="It is done.", until="test -s y.txt")
    await reaches(runtime, "waiting")
    where["s"] = "b"
    await steer.answer(runtime, "s", "allow", None)
    await until_row(runtime, "s", lambda row: row.finished)

    await reaches(runtime, "completed")
    assert (await home_of(runtime, fleet), fleet.file("s", "y.txt")) == ("b", "x")
    posts = await operations.list_posts(runtime, "s")
    assert [each.sender for each in posts] == ["worker.y", "worker.x"]


async def test_the_user_pauses_steers_and_pays_for_a_seat_elsewhere(fleet, runtime, team, submit):
    team.steps = [step("x"), step("y", "x")]
    team.work["x"] = [held_command(fleet.folder), say("Done.")]
    team.work["y"] = [bash("echo y > y").with_usage(99_000, 100)]
    await submit(mode="full", max_tokens=100_000)
    await soon((fleet.folder / "effects").exists)
    await operations.pause(runtime, "s")
    await until_row(runtime, "s~worker.x", lambda row: not row.held)
    assert (await operations.describe_task(runtime, "s")).paused
    await room.post_as_user(runtime, "s", "and hurry", "x")
    (fleet.folder / "go").touch()
    await steer.answer(runtime, "s", "allow", None)
    await soon(lambda: team.requests("y"))
    await reaches(runtime, "limit")
    await steer.answer(runtime, "s", "allow", None)
    await until_row(runtime, "s", lambda row: row.finished)

    assert (fleet.file("s", "late"), fleet.file("s", "y")) == ("late", "y")
    assert "and hurry" in team.requests("x")[-1].text
    assert (fleet.folder / "effects").read_text() == "once\n"


async def test_a_remote_that_is_away_at_a_merge_costs_the_step_nothing(
    fleet, runtime, team, submit
):
    away = fleet.remote.with_name("away")
    team.steps = [step("x")]

    def review(request):
        fleet.remote.rename(away)
        return call("verdict", passed=True)

    team.review = review
    await submit()
    await until_row(runtime, "s", lambda row: "git remote" in (row.obstacle or ""))
    assert "x: merged" not in await said(runtime)
    away.rename(fleet.remote)
    await reaches(runtime, "completed")
    assert (fleet.file("s", "x.txt"), len(team.requests("x"))) == ("x", 2)


async def test_a_seat_asks_one_that_is_at_work_on_another_machine(
    fleet, runtime, team, submit, where
):
    where["s~worker.y"] = "a"
    team.steps = [step(id, review=False) for id in "xy"]
    answer = call("room", action="post", to="y", text="Because.")
    team.work["x"] = [held_command(fleet.folder), answer]
    working = bash(f"until [ -e {fleet.folder}/effects ]; do sleep 0.1; done; echo y > y")
    team.work["y"] = [working + call("room", action="ask", to="x", text="Why?"), say("Done.")]
    await submit(mode="full")
    while not await operations.list_posts(runtime, "s"):
        await runtime.store_changed.wait(0.1)
    (fleet.folder / "go").touch()
    await reaches(runtime, "completed")
    assert "Because." in team.requests("y")[-1].text


async def test_a_discard_keeps_a_step_that_no_diff_has_shown(fleet, runtime, team, submit):
    team.steps = [step("x", review=False), step("y", "x", check="false", review=False)]
    team.orders["is stuck"] = call("decide", step="y", action="fail")
    await submit()
    await reaches(runtime, "failed")
    await discard(runtime, "s")
    await gc.collect(runtime, 3600)
    (ref,) = git(fleet.remote, "for-each-ref", "--format=%(refname)", "refs/treadle/s+*/*").split()
    assert git(fleet.remote, "show", f"{ref}:y.txt") == "y"
