"""The page takes the times that the command line takes."""

import pytest


@pytest.fixture
def add(daemon, model, project, configure):
    configure(f'model = "{model.name}"\nbase_url = "{model.url}"')

    async def add(name, times):
        body = {"name": name, "cwd": str(project), "prompt": "look", "times": times}
        status, _ = await daemon.ask("POST", "/web/loops", body)
        return (await daemon.get(f"/api/loops/{name}"))["schedule"] if status == 200 else status

    return add


async def test_a_loop_takes_any_duration_or_cron_expression(add):
    for number, times in enumerate(["1h30m", "Every 1h 30m", "5400"]):
        assert await add(f"every{number}", times) == "every 90m"
    for number, times in enumerate(["30 9 * * mon-fri", "0 9 1 1 1", "@daily"]):
        assert (await add(f"cron{number}", times)).startswith(f"cron {times} ")
    for times in ("", "soon", "30 9 *", "0s"):
        assert await add("bad", times) == 400


async def test_the_report_takes_a_time_of_day(daemon):
    for since, status in {"18:00": 200, "12h": 200, "2020-01-01": 200, "soon": 400}.items():
        for path in ("/", "/api/report"):
            async with daemon.http.get(path, params={"since": since}) as response:
                assert response.status == status, (path, since)
