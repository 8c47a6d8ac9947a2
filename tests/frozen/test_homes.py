"""What any release stored, this version opens whole."""

import asyncio
import json
import re
import sqlite3
from contextlib import closing

import msgspec
import pytest

from tests.frozen import stored, surface
from tests.frozen.command import cli, cli_json, cli_lines, invoke
from tests.frozen.scenes import finish_what_was_under_way
from tests.teams.scene import Team, git, plan, step
from treadle.app.wiring import open_runtime
from treadle.core import events, mail
from treadle.core.state import State, fold
from treadle.runtime import repair
from treadle.settings import choices, config, permissions
from treadle.store import log, mailbox, migrate, sessions, spend
from treadle.testing import say
from treadle.work.diffs.comments import last_reviewed

RECORD = "Record one more home: python -m scripts.freeze --home"


def holds(now, then):
    """Whether `now` has all of `then`. It may have more keys."""
    if isinstance(then, dict):
        return isinstance(now, dict) and all(k in now and holds(now[k], then[k]) for k in then)
    if isinstance(then, list):
        return isinstance(now, list) and len(now) == len(then) and all(map(holds, now, then))
    return now == then


def in_store(work):
    async def read():
        async with open_runtime() as runtime:
            return await runtime.db.read(work)

    return asyncio.run(read())


def rewritten(value):
    return json.loads(msgspec.json.encode(value))


def schema(store):
    query = "SELECT name, sql FROM sqlite_master"
    return {name: sql and " ".join(sql.split()) for name, sql in store.execute(query)}


def test_the_newest_home_has_one_of_everything(tmp_path, model, monkeypatch):
    monkeypatch.delenv("TREADLE_DATABASE_URL", raising=False)
    stored.unpack(stored.names()[-1], tmp_path, model.url)
    cli("sessions")
    tables = stored.rows(tmp_path)
    assert [name for name, rows in tables.items() if not rows] == [], RECORD
    for table, union in (("events", events.Stored), ("mailbox", mail.Body)):
        present = {json.loads(row["body"])["type"] for row in tables[table] if row["body"]}
        assert {kind.__struct_config__.tag for kind in union.__args__} - present == set(), RECORD


def test_an_upgraded_store_has_the_schema_of_a_new_one(root):
    """So a released migration cannot be edited."""
    cli("sessions")
    old, new = sqlite3.connect(root / stored.STORE), sqlite3.connect(":memory:")
    with closing(old), closing(new):
        migrate.migrate(new, root / "new.db")
        assert schema(old) == schema(new)


def test_every_row_is_kept_and_read_with_all_its_fields(root):
    before = stored.rows(root)
    before["events"].sort(key=lambda row: row["seq"])
    contents = {row["digest"]: row["body"] for row in before.get("contents", ())}

    def check(tx):
        for session in (row["id"] for row in before["sessions"]):
            records = log.read(tx, session, limit=10_000)
            assert not any(isinstance(record.event, events.Foreign) for record in records)
            assert rewritten(log.load(tx, session)) == rewritten(fold(records, State()))
            letters = [item.body for item in mailbox.pending(tx, session)]
            for table, read in (("events", [r.event for r in records]), ("mailbox", letters)):
                bodies = [row["body"] for row in before[table] if row["session"] == session]
                bodies = [stored.expanded(body, contents) for body in bodies if body]
                assert holds(rewritten(read), [json.loads(body) for body in bodies])
            assert repair.faults_of(tx, session) == []
        for row in before["reservations"]:
            assert spend.reserved(tx, row["budget"])

    in_store(check)
    after = stored.rows(root)
    assert all(len(after[table]) >= len(rows) for table, rows in before.items())


def test_every_note_is_read_as_its_declared_type(root):
    """A note's value is decoded only when its feature asks, so reading the log does not show it."""
    notes = {
        re.escape(n.name).replace(r"\{\}", ".+"): n for n in surface.declared_keys().NOTES.values()
    }

    def read(tx):
        return [
            r.event for row in sessions.select(tx, "") for r in log.read(tx, row.id, limit=9999)
        ]

    noted = [event for event in in_store(read) if isinstance(event, events.Noted)]
    typed = [(notes[p], each) for each in noted for p in notes if re.fullmatch(p, each.topic)]
    assert typed
    for note, event in typed:
        note.decode(event.value)


def test_the_listings_show_what_was_there(root):
    listed = {each["id"]: each for each in cli_json("sessions")}
    statuses = {"talk": "completed", "asking": "waiting", "halted": "stopped"}
    statuses |= {"build": "interrupted", "cut": "interrupted", "team": "completed"}
    assert {id: listed[id]["status"] for id in statuses} == statuses
    assert listed["talk"]["title"] == "A long talk"
    assert "The child's answer." in cli("show", "talk")
    assert {"Which colour?", "The notes are stale."} <= {each["text"] for each in cli_json("inbox")}
    assert [each["name"] for each in cli_json("loop", "list")] in (["watch"], ["news", "watch"])
    assert [each["name"] for each in cli_json("devices")] == ["A phone"]
    assert [each["state"] for each in cli_json("team", "show", "team")["steps"]] == ["done"]
    assert "Begun." in cli("team", "room", "team")
    assert "Open the shop" in cli("tasks")


def test_the_config_trust_and_stored_rules_still_hold(root, home, project):
    loaded = config.load(home, project)
    assert (loaded.left_out, loaded.options["max_steps"]) == ((), 100)
    assert loaded.permissions.deny == ("read(.env)",)
    assert permissions.remembered(home, project) == ("write(./allowed.txt)",)


def test_the_export_is_imported_whole(root):
    cli("import", root / stored.EXPORT, "--session", "back")
    original = [each["type"] for each in cli_lines("show", "talk") if each["session"] == "talk"]
    imported = [each["type"] for each in cli_lines("show", "back") if each["session"] == "back"]
    assert imported[: len(original)] == original


def test_the_interrupted_run_collects_its_command_and_does_not_repeat_it(root, model, project):
    model.respond(lambda request: say("Built."))
    assert cli_lines("resume", "build")[-1]["text"] == "Built."
    assert "built 42" in model.last_tool_result
    assert (project / "effects").read_text() == "built 42\n"


def test_the_open_question_is_answered_and_the_unread_message_arrives(root, model):
    model.respond(lambda request: say("Painted."))
    cli("answer", "asking", "blue")
    assert cli_lines("resume", "asking")[-1]["text"] == "Painted."
    assert "blue" in model.last_tool_result
    assert "An unread message." in model.requests[-1].text


def test_the_snapshot_is_restored_and_the_worktree_is_merged(root, project):
    cli("undo", "edit")
    assert (project / "notes.txt").read_text() == "first\n"
    cli("merge", "aside")
    assert (project / "aside.txt").read_text() == "aside\n"


@pytest.mark.slow
def test_every_session_is_shown_and_the_other_runs_go_on(root, model):
    for row in stored.rows(root)["sessions"]:
        assert cli("show", row["id"])
    model.respond(lambda request: say("On."))
    for command in ("resume cut", "resume answered", "run --session copy more", "loop run watch"):
        assert cli_lines(*command.split())[-1]["text"] == "On."


@pytest.mark.slow
@pytest.mark.parametrize("root", stored.names()[1:], indirect=True)
def test_the_team_and_the_worktree_run_that_were_under_way_finish(root, model, project):
    finish_what_was_under_way(model, project)


@pytest.mark.slow
@pytest.mark.parametrize("root", stored.names()[1:], indirect=True)
def test_a_team_whose_plan_is_damaged_asks_plans_again_and_keeps_its_work(root, model, project):
    with closing(sqlite3.connect(root / stored.STORE)) as store, store:
        planned = "json_extract(CAST(body AS TEXT), '$.value.fact') = 'planned'"
        store.execute(f"UPDATE events SET at = 0 WHERE session = 'crew' AND {planned}")
    team = Team(model)
    team.work["b"], team.orders["was lost"] = [say("I did b.")], plan(step("b"))
    cli("resume", "crew", code=4)
    cli("answer", "crew", "allow")
    cli("resume", "crew")
    assert git(project, "show", "treadle/crew:b.txt") == "once"


@pytest.mark.slow
@pytest.mark.parametrize("root", stored.names()[3:], indirect=True)
def test_the_mornings_work_and_the_evaluation_are_as_they_were_left(root):
    work = {id: cli_json("diff", id)["work"] for id in ("landed", "dropped", "proposed")}
    assert [work[id]["state"] for id in ("landed", "dropped")] == ["merged", "discarded"]
    assert "me/project/pull/1" in json.dumps(work["proposed"]["pull_request"])
    assert "Off by one." in cli("show", "reviewed")
    assert "Make it 42." in cli("show", "proposed", "--json")
    assert cli_json("attempts", "tried")["winner"]
    result = cli_lines("eval", "measured")[-1]
    assert (result["tasks"], result["passed"], len(result["skipped"])) == (1, 1, 1)

    async def reviewed():
        async with open_runtime() as runtime:
            return await last_reviewed(runtime, "proposed")

    assert asyncio.run(reviewed()).old == git(root / stored.HOSTED, "rev-parse", "main^{tree}")


@pytest.mark.slow
@pytest.mark.parametrize("root", stored.names()[3:], indirect=True)
def test_the_ledger_the_lesson_and_the_users_own_files_still_count(root, home, model, project):
    cli("loop", "run", "news")
    assert model.requests == [], "The recipe took the same commits again"
    (lesson,) = [each for each in cli_json("inbox") if each["kind"] == "lesson"]
    cli("inbox", "accept", lesson["id"])
    assert "Look first." in (project / "AGENTS.md").read_text()
    assert choices.load(home).last.model == "ollama/chosen"
    model.respond(lambda request: say("Hello."))
    cli("run", "--session", "copy", "--role", "careful", "/greet you")
    assert all(text in model.requests[-1].text for text in ("Greet you.", "Take care.", "Tidies."))


@pytest.mark.fleet
def test_the_store_moves_to_postgresql(root, database_url, monkeypatch):
    listed = cli_json("sessions")
    monkeypatch.setenv("TREADLE_DATABASE_URL", database_url)
    copied = cli_json("store", "copy")
    assert copied["rows"] > copied["tables"] > 0
    assert cli_json("sessions") == listed


@pytest.mark.slow
def test_what_the_user_wrote_while_the_run_was_dead_outlasts_its_undo(root, model, project):
    model.respond(lambda request: say("Built."))
    (project / "thesis.md").write_text("mine")
    cli("resume", "build")
    done = invoke("undo", "build")
    assert (project / "thesis.md").exists(), done.shown
