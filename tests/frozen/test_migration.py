"""From format 1 to format 2."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.frozen import stored
from tests.frozen.command import cli, cli_json, cli_lines
from tests.frozen.test_homes import in_store
from treadle.runtime import repair
from treadle.store import log, sessions
from treadle.testing import say

pytestmark = pytest.mark.parametrize("root", ["001"], indirect=True)

DIES_HALF_WAY = """
import os, itertools
from treadle.cli.main import main
from treadle.store import contents

put, calls = contents.put, itertools.count()
contents.put = lambda *given: os.kill(os.getpid(), 9) if next(calls) == 100 else put(*given)
main()
"""


def faults(tx):
    return {row.id for row in sessions.select(tx, "") if repair.faults_of(tx, row.id)}


def alter(root, old, new):
    with closing(sqlite3.connect(root / stored.STORE)) as store, store:
        query = "UPDATE events SET body = CAST(replace(body, ?, ?) AS BLOB) WHERE session = 'build'"
        store.execute(query, [old, new])


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        ('"type":"intent"', '"type":"intenu"'),
        ('"type":"intent",', '"type":"intent"-'),
        ('"read_only"', '"read_onlx"'),
        ('"call":"c1"', '"call":"c3"'),
    ],
)
def test_a_log_that_was_damaged_before_stays_so_and_stops_nothing(root, model, project, damage):
    alter(root, *damage)
    assert in_store(faults) == {"build"}
    (question,) = cli_lines("resume", "build", code=3)[-1]["questions"]
    assert question["kind"] == "unknown-outcome"
    assert (project / "effects").read_text() == "built 42\n"


def test_restrictions_that_format_1_held_as_options_are_no_damage(root):
    held = '"offline":true,"withheld":["GH_*"],"role_scope":{"skills":[]},"role_limits":{}'
    change = ('"options":{}', f'"options":{{{held}}}')
    alter(root, *change)
    with closing(sqlite3.connect(root / stored.STORE)) as store, store:
        query = "UPDATE sessions SET settings = CAST(replace(settings, ?, ?) AS BLOB) WHERE id = ?"
        store.execute(query, [*change, "build"])
    assert in_store(faults) == set()
    grant = in_store(lambda tx: log.load(tx, "build")).settings.grant
    assert (grant.offline, grant.withheld, grant.skills) == (True, ("GH_*",), ())


@pytest.mark.slow
def test_a_kill_in_the_migration_leaves_format_1(root):
    before = stored.rows(root)
    killed = subprocess.run([sys.executable, "-c", DIES_HALF_WAY, "sessions"])
    assert killed.returncode == -9 and stored.rows(root) == before
    assert in_store(faults) == set()


@pytest.mark.fleet
def test_postgresql_is_migrated(root, model, project, database_url, monkeypatch):
    from treadle.store import migrate, postgres_copy

    alter(root, '"type":"intent"', '"type":"intenu"')
    with monkeypatch.context() as release:
        first = migrate.scripts()[:1]
        release.setattr(migrate, "scripts", lambda: first)
        postgres_copy.copy_store(root / stored.HOME, database_url)
    listed, shown = cli_json("sessions"), cli_lines("show", "talk")
    monkeypatch.setenv("TREADLE_DATABASE_URL", database_url)
    assert (cli_json("sessions"), cli_lines("show", "talk")) == (listed, shown)
    assert in_store(faults) == {"build"}
    model.respond(lambda request: say("On."))
    assert cli_lines("resume", "answered")[-1]["text"] == "On."
    cli("resume", "build", code=3)
    cli("answer", "build", "done")
    assert cli_lines("resume", "build")[-1]["text"] == "On."
    assert (project / "effects").read_text() == "built 42\n"
