import os

import pytest

from tests.fleet.rig import publish


@pytest.mark.slow
def test_every_command_reports_a_run_for_the_fleet_in_one_way(agent, model, project, tmp_path):
    publish(project, tmp_path / "remote.git")
    flags = ["--model", model.name, "--base-url", model.url, "--fleet"]
    assert agent.cli("loop", "add", "ci", "--every", "1h", *flags, "Look.").code == 0
    for command in (["run", *flags, "Go."], ["team", "run", *flags, "Go."], ["loop", "run", "ci"]):
        done = agent.cli(*command)
        assert done.code == 0, done.err
        assert f"handed to the fleet · watch it with: treadle show {done.out.strip()}" in done.err
        assert ("only a worker in this home" in done.err) != ("TREADLE_DATABASE_URL" in os.environ)
    assert not model.requests
