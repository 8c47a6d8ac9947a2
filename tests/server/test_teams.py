"""A task's steps and room over HTTP, and the parts of their pages that need no browser."""

import pytest

from tests.teams.scene import Team, make_repository, step
from treadle.testing import bash, call

pytestmark = pytest.mark.slow


@pytest.fixture
def team(model, project):
    make_repository(project)
    return Team(model)


async def html(daemon, path):
    async with daemon.http.get(path) as response:
        assert response.status == 200
        return await response.text()


async def test_a_stale_decision_or_button_does_nothing(daemon, team):
    team.steps = [step("a", review=False)]
    team.work["a"] = [call("give_up", reason="No idea.")]
    await daemon.post("/api/teams", **daemon.usual, id="s", goal="Build")
    await daemon.reaches("failed")
    path = "/api/teams/s/steps/a"
    seen = {"expect": (await daemon.get(path))["version"]}
    await daemon.post(f"{path}/retry", **seen)
    await daemon.until(path, lambda now: (len(now["verdicts"]), now["state"]) == (2, "failed"))
    await daemon.reaches("failed")
    for action in ("retry", "skip"):
        assert (await daemon.ask("POST", f"{path}/{action}", seen))[0] == 409
    for action in ("pause", "resume", "stop"):
        assert (await daemon.ask("POST", f"/web/teams/s/{action}", {"run": 1}))[0] == 409
    assert (await daemon.ask("POST", "/web/teams/s/resume", {"run": 2}))[0] == 409
    assert (await daemon.get(path))["actions"] == ["retry", "skip"]
    assert (await daemon.ask("POST", "/api/teams/s/steps/b/skip", {}))[0] == 404
    for text in (" ", "x" * 4001, "a\0b"):
        assert (await daemon.ask("POST", "/api/teams/s/room", {"text": text}))[0] == 400
    assert await daemon.get("/api/teams/s/room") == []


async def test_a_steps_page_hides_a_denied_file_and_tells_of_newer_work(daemon, team, configure):
    configure('[permissions]\ndeny = ["read(private.txt)"]')
    team.steps = [step("a", review=False)]
    team.work["a"] = [bash("echo open-words > a.txt; echo hidden-words > $(echo priv)ate.txt")]
    await daemon.post("/api/teams", **daemon.usual, id="s", goal="Build", mode="full")
    await daemon.reaches("completed")
    page = await html(daemon, "/teams/s/steps/a")
    assert "open-words" in page and "private.txt" in page and "hidden-words" not in page
    commit = (await daemon.get("/api/teams/s/steps/a"))["commit"]
    assert "newer work" not in await html(daemon, f"/teams/s/steps/a?shown={commit}")
    assert "newer work" in await html(daemon, "/teams/s/steps/a?shown=")
