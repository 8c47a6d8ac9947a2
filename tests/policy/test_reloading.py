"""What a loop takes from its run is in no config, so reading the config again must not undo it."""

from tests.loops.conftest import add, runtime  # noqa: F401
from tests.mcp.support import eventually
from treadle.core.grant import Grant, Rules, RunSettings
from treadle.core.mail import Change
from treadle.loops import triggers
from treadle.runtime.settings_change import changed
from treadle.sessions.change import adjust
from treadle.testing import bash, say


async def test_a_withheld_variable_stays_withheld(runtime, add, model, project):  # noqa: F811
    runtime.env["GH_TOKEN"] = "sesame"
    await add(withheld=("GH_*",))
    model.script(bash("until [ -e open ]; do sleep 0.02; done"), bash("echo [$GH_TOKEN]"))
    model.script(say("done"))
    driver = await triggers.run_now(runtime, "watch")
    await eventually(lambda: model.requests)
    (project / "AGENTS.md").write_text("Reloaded.")
    await adjust(runtime, driver.session.id, Change(rules=Rules(), reload=True))
    (project / "open").touch()
    await driver.left()
    assert "Reloaded." in model.requests[1].last
    assert model.last_tool_result.startswith("[]")


def test_only_an_offline_run_keeps_its_denials():
    def denied(offline):
        grant = Grant(rules=Rules(deny=("read(~/.ssh)",)))
        before = RunSettings("/", "a/b", grant=grant, options={"offline": offline})
        return changed(before, Change(rules=Rules(deny=("fetch",)), reload=True)).grant.rules.deny

    assert denied(offline=True) == ("read(~/.ssh)", "fetch")
    assert denied(offline=False) == ("fetch",)
