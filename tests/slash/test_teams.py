import pytest

from tests.teams.scene import Team, make_repository, step


@pytest.mark.slow
async def test_team_starts_a_task_and_then_shows_it(user, model, project):
    make_repository(project)
    Team(model).steps = [step("a", review=False)]
    row = await user.chat("/team the goal")
    assert (row.kind, row.status) == ("team", "completed")
    assert "| a | done |" in (await user.type("/team")).text
