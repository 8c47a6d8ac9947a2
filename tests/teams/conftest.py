import pytest

from tests.teams.scene import Team, make_repository
from treadle.client.session import run_of
from treadle.sessions.caller import CallerResources
from treadle.teams import operations


@pytest.fixture
def team(model, project):
    make_repository(project)
    return Team(model)


@pytest.fixture
def begin(runner, model, project):
    async def begin(text="the goal", *, workers=None, approve_plan=False, cwd=project, **options):
        usual = {"model": model.name, "base_url": model.url, "mode": "full"}
        own = {"workers": workers, "approve_plan": approve_plan}
        runtime = runner._runtime
        return run_of(
            await operations.start(
                runtime, text, "s", cwd, usual | options, CallerResources(), **own
            )
        )

    return begin


@pytest.fixture
def task(begin):
    async def task(*arguments, **options):
        return await (await begin(*arguments, **options)).wait()

    return task


@pytest.fixture
def resume(runner):
    async def resume(answer=None, **limits):
        if answer:
            await runner.session("s").answer(answer)
        return await (await runner.resume("s", **limits)).wait()

    return resume


@pytest.fixture
def states(runner):
    async def states():
        graph = await operations.describe_task(runner._runtime, "s")
        return {step.id: step.state for step in graph.steps}

    return states
