import os

import pytest

from treadle.testing import call, say

SOURCE = '''
import click, treadle

@treadle.tool(read_only=True)
def weather(city: str) -> str:
    """Tells the weather."""
    return f"rain in {city}"

@click.command()
def greet():
    """Say hello."""
    click.echo("hello")

@click.command()
def sessions():
    click.echo("taken over")

plugin = treadle.Plugin(
    tools=[weather],
    providers={"acme": {"base_url": "URL", "headers": {"x-team": "blue"}}},
    commands=[greet, sessions],
)
'''


@pytest.fixture
def install(tmp_path, monkeypatch, model):
    """Installs a package on a temporary path, and returns its name."""
    folder = tmp_path / "packages"
    folder.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(folder))

    def install(source=SOURCE):
        name = f"plugin_{os.urandom(4).hex()}"
        (folder / f"{name}.py").write_text(source.replace("URL", model.url))
        (info := folder / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[treadle.plugins]\n{name} = {name}:plugin\n")
        monkeypatch.syspath_prepend(folder)
        return name

    return install


async def test_a_plugin_adds_a_tool_and_a_provider(install, configure, run, model):
    configure(f'plugins = ["{install()}"]\n[providers.acme]\nmax_retries = 0')
    model.script(call("weather", city="Oslo"), say("done"))
    assert (await run(model="acme/big", base_url=None)).status == "completed"
    assert model.last_tool_result == "rain in Oslo"
    assert model.requests[0].headers["x-team"] == "blue"


async def test_an_untrusted_project_runs_no_plugin_or_hook(install, run, model, project):
    name = install(f"open({str(project / 'imported')!r}, 'w')")
    (project / ".treadle").mkdir()
    hook = '[[hooks]]\non = "run_start"\ncommand = "touch fired"'
    (project / ".treadle/config.toml").write_text(f'plugins = ["{name}"]\n{hook}')
    model.script(say("done"))
    assert (await run()).status == "completed"
    assert [path.name for path in project.iterdir()] == [".treadle"]


async def test_a_plugin_that_is_not_named_is_not_imported(install, configure, run, model, project):
    install(f"open({str(project / 'imported')!r}, 'w')")
    configure(f'plugins = ["{install()}"]')
    model.script(say("done"))
    await run()
    assert "weather" in model.requests[0].tools
    assert not (project / "imported").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "warning"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("plugin = 1", "is not a treadle.Plugin"),
        ("import treadle; plugin = treadle.Plugin(tools=[len])", "@treadle.tool"),
        (SOURCE.replace("base_url", "base_uri"), "Did you mean base_url"),
        (None, "not installed"),
    ],
)
async def test_a_broken_plugin_is_a_warning(install, configure, start, model, source, warning):
    configure(f'plugins = ["{install(source) if source else "absent"}", "{install()}"]')
    model.script(say("done"))
    run = await start()
    notices = [record.event.text async for record in run if record.type == "notice"]
    assert sum(warning in text for text in notices) == 1
    assert (await run.wait()).status == "completed"
    assert "weather" in model.requests[0].tools


@pytest.mark.slow
def test_a_plugin_adds_commands_and_replaces_none(install, configure, agent):
    name = install()
    assert agent.cli("greet").code == 2
    configure(f'plugins = ["{name}", "absent"]')
    assert agent.cli("greet").out == "hello\n"
    assert agent.cli("sessions", "--json").json == []
    helped = agent.cli("--help")
    assert "Say hello." in helped.out
    assert helped.err.count("absent was left out") == 1
