"""Large contents are stored once, and go with the last session that has them."""

import base64
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.frozen import stored
from tests.store.support import noise, sql
from treadle.app.wiring import open_runtime
from treadle.store import contents, log, migrate
from treadle.testing import call, say

PIECES = st.sampled_from(['"', "\\", "/contents/" + "0" * 64, "\n", "é", "x" * 4096])
TEXTS = st.lists(PIECES, max_size=4).map("".join)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.dictionaries(TEXTS | st.sampled_from(["system", "tools"]), TEXTS | st.lists(TEXTS)))
def test_any_json_comes_back_as_it_was(value):
    with closing(sqlite3.connect(":memory:")) as store:
        migrate.migrate(store, Path("unused"))
        tx, body = migrate.BareTx(store.execute), msgspec.json.encode(value)
        kept = contents.put(tx, "s", 1, body)
        assert b"x" * 4096 not in kept
        assert contents.expanded(tx, kept) == (body, True)


@pytest.mark.slow
def test_an_image_is_stored_and_exported_once(agent, model):
    image = noise(agent.project / "a.png")
    encoded = base64.b64encode(image)
    model.script(*(call("read", path="./" * n + "a.png") for n in range(3)), say("seen"), say("on"))
    agent.run("look", "--mode", "auto")
    stored_once = sql(agent, "SELECT digest FROM contents")
    agent.cli("fork", "s", "--session", "fork")
    for name in ("s.jsonl", "s.html"):
        agent.cli("export", "s", "-o", name)
        assert (agent.project / name).read_bytes().count(encoded) == 1
    assert agent.cli("import", "-", "--session", "back", stdin=agent.read("s.jsonl").encode()).out
    assert sql(agent, "SELECT digest FROM contents") == stored_once
    assert sql(agent, "SELECT max(length(body)) FROM events") < [(contents.LARGE_BYTES,)]
    for session in ("fork", "back"):
        images = [each["data"] for event in agent.log(session) for each in event.get("images", ())]
        assert images == [encoded.decode()] * 3


async def test_a_content_goes_with_its_last_session(run, runner, model, home, project):
    (project / "a.txt").write_text("a private line\n" * 500)
    model.script(call("read", path="a.txt"), say("read"))
    await run("a private prompt")
    db = runner._runtime.db

    def stored_texts():
        return b"".join(path.read_bytes() for path in home.glob("store.db*"))

    await run("a private prompt", session="twin")
    await db.write(log.delete, "s")
    await db.wipe()
    assert b"a private line" in stored_texts()
    await db.write(log.delete, "twin")
    await db.wipe()
    assert b"private" not in stored_texts() and b"twin" not in stored_texts()


@pytest.mark.slow
@pytest.mark.parametrize("name", stored.names())
async def test_deleting_leaves_no_row_even_in_the_backup_of_a_migration(name, tmp_path, home):
    stored.unpack(name, tmp_path, "http://127.0.0.1:9")
    async with open_runtime() as runtime:
        for (id,) in await runtime.db.read(lambda tx: tx.all("SELECT id FROM sessions")):
            await runtime.db.write(log.delete, id)
        await runtime.db.wipe()
        files = b"".join(path.read_bytes() for path in home.glob("store.db*"))
    for words in (b"Which colour", b"An unread message", b"Begun.", b"<talk>", b"halted"):
        assert words not in files
    tables = stored.rows(tmp_path)
    # A loop's job belongs to no session, and its key keeps it from running twice.
    tables["mailbox"] = [row for row in tables["mailbox"] if row["session"]]
    left = {table for table, rows in tables.items() if rows}
    assert left <= {"spend", "loops", "firings", "findings", "announcements"} | {
        *("projects", "devices", "pairings")
    }
