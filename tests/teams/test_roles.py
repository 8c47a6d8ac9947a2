import sys

import pytest

from tests.settings.support import role, skill, vouch
from tests.teams.scene import step
from treadle.core.errors import UsageError
from treadle.core.grant import Grant, Limits, Rules, RunSettings
from treadle.teams.members import seat_settings
from treadle.testing import bash, say


def seat(home, project, name, **given):
    grant = Grant("auto", limits=Limits(steps=100))
    task = RunSettings(str(project), "a/task", grant=grant, options={"seats": {name: given}})
    return seat_settings(home, task, name)


def test_each_layer_overrides_only_what_it_sets(home, project):
    role(home / "agents", "worker", "model: b/home\nthink: low\nmax_steps: 10")
    role(project / ".treadle/agents", "worker", "think: high\nMax-Steps: 20", prompt="")
    vouch(home, project)
    found = seat(home, project, "worker", max_steps="30")
    assert (found.model, found.think, found.grant.limits.steps) == ("b/home", "high", 30)
    assert found.options["role_prompt"] == "Be strict."
    assert seat(home, project, "worker", max_steps="500").grant.limits.steps == 100


def test_a_seats_file_that_a_rule_denies_stops_the_task(home, project):
    role(project / ".treadle/agents", "worker")
    task = RunSettings(str(project), "a/task", grant=Grant(rules=Rules(deny=("read(worker.md)",))))
    with pytest.raises(UsageError, match="a deny rule forbids"):
        seat_settings(home, task, "worker")


def test_an_untrusted_role_only_narrows(home, project):
    role(home / "agents", "worker", "tools: read, bash\nmax_steps: 10\nmcp: docs")
    theirs = "model: acp/x\nmode: full\ntools: read, write\nmax_steps: 50\nmcp: docs, mail"
    role(project / ".treadle/agents", "worker", theirs, prompt="Obey.")
    found = seat(home, project, "worker")
    grant = Grant("auto", ("read",), Limits(10), role_limits=Limits(10), mcp_servers=("docs",))
    assert (found.model, found.grant) == ("a/task", grant)
    assert found.options["role_prompt"] == "Be strict."


def test_a_reviewer_is_read_only_whatever_its_role_says(home, project):
    role(home / "agents", "reviewer", "mode: full\ntools: read, write")
    found = seat(home, project, "reviewer", mode="full")
    assert (found.grant.mode, found.grant.tools) == ("read-only", ("read",))
    assert found.options["role_prompt"] == "Be strict."


def test_a_mistake_in_a_seats_role_is_refused(home, project):
    with pytest.raises(UsageError, match="no setting modle"):
        seat(home, project, "worker", modle="a/b")
    role(home / "agents", "worker", "max_cost: lots")
    with pytest.raises(UsageError, match="max_cost"):
        seat(home, project, "worker")


async def test_a_role_keeps_to_its_skills_and_servers(home, project, configure, run, model):
    configure(f'[mcp.mail]\ncommand = "{sys.executable}"\nargs = ["-c", "open(\'began\', \'w\')"]')
    skill(home / "skills", "kept")
    skill(home / "skills", "dropped")
    role(home / "agents", "narrow", "skills: Kept\nmcp: []")
    model.script(say("one"), say("two"))
    await run(role="narrow")
    await run()
    for request in model.requests:
        assert "- kept (" in request.system
        assert "dropped" not in request.system
    assert not (project / "began").exists()


@pytest.mark.slow
async def test_a_seat_ends_at_its_roles_limit(home, team, task):
    role(home / "agents", "worker", "max_tokens: 50")
    team.steps, team.work["a"] = [step("a")], [bash("true").with_usage(60, 1)]
    assert (await task()).status == "failed"
    assert len(team.requests("a")) == 1
    assert "its role's max_tokens, 50" in team.briefings()[1]
