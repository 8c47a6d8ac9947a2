"""A real daemon, under which a copy of the package is replaced."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import treadle
from tests.harness import until
from tests.server.test_supervisor import after
from treadle.daemon import discovery
from treadle.daemon.discovery import address_of, end_daemon
from treadle.testing import bash, call, say

pytestmark = pytest.mark.slow


@pytest.fixture
def installed(tmp_path, monkeypatch, home):
    shutil.copytree(Path(treadle.__file__).parent, package := tmp_path / "site/treadle")
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    yield package
    end_daemon(home)


def test_the_daemon_becomes_the_new_version_and_its_run_goes_on(agent, model, home, installed):
    model.script(
        bash("touch began; " + after("go", "echo once >> effects")),
        call("write", path="a.py", content="x = 1\n"),
        bash('echo "$DEPLOY_TOKEN" >> effects'),
        say("done"),
    )
    daemon = agent.spawn("serve", "--port", "0")
    before = until(lambda: address_of(home))
    agent.run("go", "--detach", env={"DEPLOY_TOKEN": "hunter2-staging"})
    until((agent.project / "began").exists)
    # As an installer does, it takes the old version away before the new one is there.
    old = installed.rename(installed.with_name("old"))
    installed.mkdir()
    (installed / "__init__.py").touch()
    agent.write("go", "")
    until(lambda: "another version" in daemon.err)
    with (old / "cli/daemon.py").open("a") as file:
        file.write("\nprint('the new version', flush=True)\n")
    shutil.copytree(old, installed, dirs_exist_ok=True)
    until(lambda: len(model.requests) == 4)
    assert agent.read("effects") == "once\nhunter2-staging\n"
    assert not [each for each in agent.log() if each.get("is_error")]
    assert (daemon.out, address_of(home)) == ("the new version\n", before)
    assert daemon.signal(signal.SIGTERM).wait().code == 0


def test_the_daemons_log_rotates(agent, home, installed):
    home.mkdir()
    (home / "daemon.log").write_bytes(b"\n" * discovery.MAX_LOG_BYTES)
    agent.cli("service", "start")
    until((home / "daemon.log.1").exists)
    end_daemon(home)
    assert "letting go" in (home / "daemon.log").read_text()
    assert os.path.getsize(home / "daemon.log") < 1000


def test_a_module_that_is_first_needed_during_an_upgrade_is_of_the_old_version(installed):
    program = f"""
import shutil
from treadle.daemon.upgrade import Installation
installation = Installation()
installation.pin()
print(installation.is_outdated())
shutil.rmtree({str(installed)!r})
from treadle.kernel import wire
print(installation.is_outdated())
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"False", b"True"]
