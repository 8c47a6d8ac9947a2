import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.store.support import store_check
from treadle.testing import bash, call, say

pytestmark = pytest.mark.slow


def restore(agent, backup):
    for path in agent.home.glob("store.db*"):
        path.unlink()
    shutil.copy(backup, agent.home / "store.db")


def test_a_run_that_went_on_after_its_backup_asks_once_restored(agent, model):
    waits = bash("touch began; until [ -e go ]; do sleep 0.05; done")
    model.script(waits, bash("echo ran >> effects"), say("done"))
    running = agent.start("go", "--mode", "auto").when(exists="began")
    assert agent.cli("store", "backup", "../b.db", "--json").json["sessions"] == 1
    agent.write("go", "")
    assert running.wait().text == "done"

    (backup,) = agent.project.parent.glob("b.db*")
    assert backup.stat().st_mode & 0o777 == 0o600
    restore(agent, backup)
    assert store_check(agent) == "intact"
    (question,) = agent.resume().questions
    assert "backup" in question["text"] and agent.read("effects") == "ran\n"
    agent.cli("answer", "s", "deny")
    assert (agent.resume().status, agent.read("effects")) == ("stopped", "ran\n")


def test_nothing_is_overwritten_by_accident(agent, model):
    model.script(say("done"))
    agent.run("go")
    mine = agent.write("mine", "my file")
    for arguments in (["mine"], [agent.home / "store.db", "--force"], ["nowhere/b.db"]):
        refused = agent.cli("store", "backup", *arguments)
        assert refused.code and "Traceback" not in refused.err
    assert mine.read_text() == "my file"
    assert agent.cli("store", "backup", "mine", "--force").code == 0
    with closing(sqlite3.connect(mine)) as copy:
        assert copy.execute("SELECT id FROM sessions").fetchall() == [("s",)]


@pytest.mark.fleet
def test_postgresql_is_backed_up_and_restored(agent, model, postgres, database_url):
    model.script(call("ask", question="Well?"), say("done"))
    first = {"TREADLE_DATABASE_URL": database_url}
    assert agent.run("go", env=first).code == 3
    assert agent.cli("store", "backup", "b.db", env=first).code == 0
    restore(agent, agent.project / "b.db")
    with postgres.database() as url:
        second = {"TREADLE_DATABASE_URL": url}
        assert agent.cli("store", "copy", env=second).code == 0
        assert agent.cli("answer", "s", "yes", env=second).code == 0
        assert agent.resume(env=second).text == "done"
