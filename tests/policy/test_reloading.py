"""What a loop takes from its run is in no config, so reading the config again must not undo it."""

from tests.loops.conftest import add, runtime  # noqa: F401
from tests.mcp.support import eventually
from treadle.core.grant import Ceiling, Grant, Rules, RunSettings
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


def test_a_reload_keeps_only_the_denials_that_are_in_no_config():
    grant = Grant(rules=Rules(deny=("bash",))).narrow(Ceiling(lasting_deny=("read(~/.ssh)",)))
    reload = Change(rules=Rules(deny=("fetch",)), reload=True)
    after = changed(RunSettings("/", "a/b", grant=grant), reload)
    assert after.grant.rules.deny == ("fetch", "read(~/.ssh)")
