"""The page takes what the command line takes, and a stale form overwrites nothing."""

import json
import re
from html import unescape

import pytest

from treadle.cli.loops import add as loop_add
from treadle.cli.recipes import add as recipe_add
from treadle.loops import operations
from treadle.server.web import loop_form, recipes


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


def test_the_forms_have_a_field_for_each_flag():
    # A spec and a directory are other ways to give the same, and the rest are of the terminal.
    others = {"as_json", "yes", "stdin", "spec", "directory", "every", "cron", "webhook"}
    assert {flag.name for flag in loop_add.params} - others <= {*loop_form.NAMES, "name"}
    offered = {*recipes.NAMES, *(field.name for field in loop_form.OPTION_FIELDS)}
    assert {flag.name for flag in recipe_add.params} - others - offered == {
        "recipe",
        "pairs",
        "zone",
    }


@pytest.fixture
async def shown(add, daemon):
    """Opens a loop's page. It returns a way to save that form with some fields changed."""

    async def shown():
        async with daemon.http.get("/loops/a") as response:
            seen = unescape(re.search('name="seen" value="(.*?)"', await response.text())[1])
        loop = await operations.definition_of(daemon.runtime, "a")
        form = loop_form.values_of(loop) | {"seen": seen}
        return lambda **changed: daemon.ask("POST", "/web/loops/a", form | changed)

    await add("a", "1h")
    return shown


async def test_each_kind_of_field_is_stored_and_an_untouched_one_stays(shown, daemon):
    schema = {"type": "object"}
    typed = {"until": "true\r\n\r\necho a, b", "tools": "read, bash", "schema": json.dumps(schema)}
    typed |= {"preflight": "no", "max_steps": "7", "max_cost": "none", "offline": True}
    assert (await (await shown())(**typed, trigger="watch", watch="*.py\n*.md"))[0] == 200
    before = (await daemon.get("/api/loops/a"))["loop"]
    assert before["options"] == {
        "until": ["true", "echo a, b"],
        "tools": ["read", "bash"],
        "schema": schema,
        "preflight": False,
        "max_steps": 7,
        "max_cost": "none",
    }
    assert (before["trigger"]["globs"], before["offline"]) == (["*.py", "*.md"], True)
    await (await shown())(tz="Asia/Tokyo")
    assert (await daemon.get("/api/loops/a"))["loop"] == before
    await (await shown())(
        until="", offline=False, trigger="at", at="2040-01-01T09:00", tz="Asia/Tokyo"
    )
    after = (await daemon.get("/api/loops/a"))["loop"]
    assert ("until" in after["options"], after["offline"]) == (False, False)
    assert after["trigger"]["time"] == 2208988800


async def test_a_mistake_in_a_field_is_refused_and_changes_nothing(shown, daemon):
    save, before = await shown(), await daemon.get("/api/loops/a")
    for bad in (
        *({name: "soon"} for name in ("max_steps", "timeout", "mode", "plan", "overlap", "schema")),
        *({"daily_cost": text} for text in ("-1", "nan", "inf")),
        *({"trigger": kind} for kind in ("at", "watch", "mcp", "other")),
        *({name: ""} for name in ("prompt", "cwd", "times", "seen")),
        {"times": "0 9 * * *", "tz": "Mars/Olympus"},
        {"ofline": True},
    ):
        assert (await save(**bad))[0] == 400, bad
    assert await daemon.get("/api/loops/a") == before


async def test_an_action_is_refused_once_its_loop_has_changed(shown, daemon):
    meant = {"expect": (await daemon.get("/api/loops/a"))["version"]}
    await (await shown())(prompt="Delete everything.")
    for action in ("run", "pause", "resume"):
        assert (await daemon.ask("POST", f"/api/loops/a/{action}", meant))[0] == 409
    assert (await daemon.ask("DELETE", "/api/loops/a", params=meant))[0] == 409
    assert (await daemon.get("/api/loops/a"))["last"] is None


async def test_the_form_switches_the_projects_check_off_and_on(shown, daemon):
    async def until_after(**changed):
        assert (await (await shown())(**changed))[0] == 200
        return (await operations.definition_of(daemon.runtime, "a")).options.get("until")

    assert list(await until_after(no_until="yes")) == []
    assert list(await until_after(prompt="Look again.")) == []
    assert await until_after(no_until="") is None
    assert (await (await shown())(no_until="yes", until="true"))[0] == 400
