"""Each limit takes what is just at its edge, and refuses what is just past it, naming itself."""

import base64
import hmac
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.server.conftest import daemon  # noqa: F401
from tests.settings.support import put
from tests.test_limits_capped import png
from treadle.core import grant
from treadle.core.errors import ModelError, TreadleError, UsageError
from treadle.core.events import Message, Reply
from treadle.core.grant import Action, Rules
from treadle.core.mail import Say
from treadle.external_agents import briefing
from treadle.loops import definition, operations, queue, schedule, triggers
from treadle.loops.queue import new_firing
from treadle.mcp import catalog, search_tool
from treadle.models import sse
from treadle.models.retries import Retries
from treadle.policy import paths, shell
from treadle.policy.policy import Policy
from treadle.runtime import schemas
from treadle.runtime.secrets import Secrets
from treadle.sessions import steer
from treadle.sessions.validation import MAX_TEXT_BYTES
from treadle.settings import documents, trust, validation
from treadle.settings.instructions import read_instructions
from treadle.store import mailbox
from treadle.teams import plans
from treadle.testing import bash, call, say
from treadle.tools import bash as bash_tool
from treadle.tools import todo
from treadle.transcript import html
from treadle.transcript.diffs import DiffLine
from treadle.tui import diffs, markdown
from treadle.tui.history import InputHistory
from treadle.workspace import globs

slow = pytest.mark.slow


def loop(**fields):
    usual = {"name": "n", "prompt": "p", "cwd": "/", "trigger": definition.Webhook()}
    return definition.checked(definition.Loop(**usual | fields))


def chain(length):
    """Each step waits for the next, which is the deepest that a plan can be."""
    steps = [plans.PlanStep(f"s{n}", "task", (f"s{n + 1}",)) for n in range(length - 1)]
    return plans.revised({}, [*steps, plans.PlanStep(f"s{length - 1}", "task")])


def schema(size):
    frame = len('{"type":"string","title":""}')
    return schemas.check_schema({"type": "string", "title": "x" * (size - frame)})


def alternatives(number):
    return globs.Glob("{" + ",".join(map(str, range(number))) + "}")


EDGES = {
    "rule": (grant.MAX_RULE_CHARS, lambda n: grant.Rule.parse(f"bash({'x' * (n - 6)})")),
    "loop prompt": (definition.MAX_PROMPT_CHARS, lambda n: loop(prompt="é" * n)),
    "loop command": (definition.MAX_COMMAND_CHARS, lambda n: loop(when="x" * n)),
    "loop name": (48, lambda n: loop(name="x" * n)),
    "steps": (plans.MAX_STEPS, chain),
    "step id": (plans.MAX_ID_CHARS, lambda n: plans.revised({}, [plans.PlanStep("x" * n, "task")])),
    "schema": (schemas.MAX_SCHEMA_BYTES, schema),
    "glob": (globs.MAX_GLOB_CHARS, lambda n: globs.Glob("*/" * (n // 2) + "x" * (n % 2))),
    "glob alternatives": (globs.MAX_ALTERNATIVES, alternatives),
}


@pytest.mark.parametrize("name", EDGES)
def test_a_size_is_taken_up_to_its_limit(name):
    limit, attempt = EDGES[name]
    attempt(limit)
    with pytest.raises((TreadleError, ValueError), match=f"{limit}|{limit:,}"):
        attempt(limit + 1)


@pytest.mark.parametrize(
    ("edge", "past"), [(schedule.MIN_INTERVAL_SECONDS, -0.001), (schedule.MAX_INTERVAL_SECONDS, 1)]
)
def test_an_interval_is_between_its_limits(edge, past):
    schedule.check(schedule.Every(edge, 0))
    with pytest.raises(UsageError, match="between a second and ten years"):
        schedule.check(schedule.Every(edge + past, 0))


def settings_file(folder, size):
    return validation.read_text(put(folder / "config.toml", "é" * size))


def trusted_files(folder, count):
    fill(folder / ".treadle", count - 1)
    return trust.fingerprint(folder / "home", folder)


def fill(folder, count):
    """Links are much quicker to make than files."""
    first = put(folder / "0", "")
    for number in range(len(os.listdir(folder)), count):
        os.link(first, folder / str(number))


@slow
@pytest.mark.parametrize(("limit", "attempt"), [(1_000_000, settings_file), (5000, trusted_files)])
def test_files_are_taken_up_to_their_limit(project, limit, attempt):
    assert attempt(project, limit)
    with pytest.raises(UsageError, match=f"{limit:,}"):
        attempt(project, limit + 1)


@slow
def test_the_search_for_denied_files_goes_as_far_as_it_says(project, monkeypatch):
    assert paths.MAX_ENTRIES_SEARCHED == 1_000_000
    monkeypatch.setattr(paths, "MAX_ENTRIES_SEARCHED", 100)
    secret = put(project / "deep/.env", "")
    for entries, found in [(100, [str(secret)]), (101, [])]:
        fill(project, entries - 1)
        assert paths.denied(Rules(deny=("read(.env)",)), project) == (found, [])


def described(size):
    return len(documents.MarkdownFile({"description": "x" * size}, "").description) == size


def retold(size):
    said = Message("x" * (size - len("user: ")))
    return said.text in str(briefing.blocks("", [said, Reply("a/b", ())], images=False))


def waited_for(seconds):
    return Retries(6).delay(ModelError("quota", "spent", retry_after=seconds), reached=True)


def exported(size):
    return Secrets({"DB_PASSWORD": "x" * size}).apply("x" * size) == "x" * size


def remembered(size):
    path = Path.home() / f"history{size}"
    InputHistory(path).add("x" * size, sent=True)
    return path.exists()


def instructed(size):
    put(Path.home() / "AGENTS.md", "x" * size)
    return not read_instructions(Path.home(), Path.home()).problems


def sent_as_schemas(size):
    return not search_tool.too_many([SimpleNamespace(spec="x" * (size - len('[""]')))])


def nested(depth):
    """The command, its name and the name's word are three of the levels."""
    return not shell.parse("( " * (depth - 3) + "true" + " )" * (depth - 3), "/").unclear


def table(rows):
    """Has a hundred columns, of which each row fills only one."""
    return "|**a**" * 100 + "|\n" + "|-" * 100 + "|\n" + "b\n" * (rows - 1)


def compared(rows):
    pair = DiffLine("removed", "0," * 100 + "a", 1), DiffLine("added", "0," * 100 + "b", 1)
    return len(diffs._changed_words([*pair] * rows)) == 2 * rows


# Each is true up to the manual's number, and false past it.
CUTS = {
    "description": (1024, described),
    "instructions": (40_000, instructed),
    "wait for a reset": (25 * 3600, waited_for),
    "unredacted value": (11, exported),
    "text in the terminal's history": (20_000, remembered),
    "schemas": (30_000, sent_as_schemas),
    "tool name": (64, lambda n: catalog.name_of("s", "x" * (n - 8)).endswith("xxxx")),
    "rest of a failing loop": (86_400, lambda n: queue.rest_after(1000) >= n),
    "first rest": (15 * 60, lambda n: queue.rest_after(3) >= n),
    "rows of a table on the page": (200, lambda n: "<table>" in html.markdown(table(n))),
    "rows of a table in the terminal": (200, lambda n: "*" not in markdown.words_of(table(n))),
    "block in the terminal": (20_000, lambda n: "*" not in markdown.words_of("*a*".ljust(n, "b"))),
    "compared rows of data": (12, compared),
    "nesting": (100, nested),
    # The line is one node, and each of its commands three.
    "syntax": (5000 // 3, lambda n: not shell.parse("true\n" * n, "/").unclear),
}


@pytest.mark.parametrize("name", CUTS)
def test_a_cut_begins_just_past_the_manuals_number(name):
    limit, is_whole = CUTS[name]
    assert is_whole(limit) and not is_whole(limit + 1)


def delivered(size):
    return new_firing("n", "webhook", "", 0, "x" * size).data == "x" * size


@pytest.mark.parametrize(("limit", "is_whole"), [(200_000, retold), (32_000, delivered)])
def test_a_middle_is_left_out_once_that_saves_more_than_the_note_takes(limit, is_whole):
    assert is_whole(limit) and not is_whole(limit + 60)


def test_front_matter_ends_within_its_limit(project):
    def read(size):
        (project / "a.md").write_text(f"---\nname: {'x' * (size - 10)}\n---\nbody")
        return documents.read_document(project / "a.md")

    assert read(documents.MAX_FRONT_MATTER_CHARS).body == "body"
    with pytest.raises(UsageError, match="20,000 characters"):
        read(documents.MAX_FRONT_MATTER_CHARS + 1)


def test_an_event_that_never_ends_is_cut_off_at_its_limit():
    reader = sse.EventReader()
    assert reader.feed(b"data:".ljust(sse.MAX_EVENT_BYTES, b"x")) == []
    with pytest.raises(ModelError, match="32 MB"):
        reader.feed(b"x")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda n: "( " * n + "true" + " )" * n,
        lambda n: "env " * n + "true",
        lambda n: "eval " * n + "true",
        lambda n: "true; " * n,
    ],
)
def test_a_shell_line_too_deep_or_long_to_read_is_never_allowed(project, home, wrap):
    def decision(size):
        policy = Policy("auto", Rules(allow=("bash",), deny=("bash(git push*)",)), project, home)
        return policy.judge(Action("bash", "", command=wrap(size))).decision

    assert decision(shell.MAX_DEPTH // 4) == "allow"
    assert decision(shell.MAX_NODES) != "allow"


@slow
async def test_the_longest_command_and_list_work(run, model):
    def command(size):
        return bash("echo ran #".ljust(size, "x"))

    def items(number, size):
        return call("todo", items=[{"text": "x" * size, "status": "done"}] * number)

    most, number, size = bash_tool.MAX_COMMAND_BYTES, todo.MAX_ITEMS, todo.MAX_ITEM_CHARS
    lists = [items(number, size), items(number + 1, size), items(number, size + 1)]
    model.script(command(most), command(most + 1), *lists, say("done"))
    await run(context_window=10**6)
    ran, refused, listed, too_many, too_long = model.requests[-1].tool_results
    assert ran.startswith("ran") and "800,000 bytes" in refused
    assert "50 of 50" in listed and "<= 50" in too_many and "200 characters" in too_long


@slow
async def test_a_mailbox_fills_up_and_is_then_delivered_whole(runner, run, model):
    model.respond(lambda request: say("ok"))
    await run()
    runtime, most = runner._runtime, steer.MAX_UNREAD

    def fill(tx):
        for number in range(most - 1):
            mailbox.post(tx, "s", Say(f"<{number}>"))

    await runtime.db.write(fill)
    key = "k" * steer.MAX_KEY_LENGTH
    assert "200" in (await steer.send(runtime, "s", Say("no"), key + "k")).reason
    assert await steer.send(runtime, "s", Say(f"<{most - 1}>"), key)
    assert "1,000 unread" in (await steer.send(runtime, "s", Say("no"), None)).reason
    # A sender who repeats an accepted message must not hear that it was refused.
    assert await steer.send(runtime, "s", Say(f"<{most - 1}>"), key)
    await run("next")
    text = model.requests[-1].text
    assert [text.count(f"<{number}>") for number in range(most)] == [1] * most


@slow
@pytest.mark.parametrize("character", ["x", "é", "\n", "\x1b"])
async def test_the_longest_message_passes_through_the_api(daemon, model, character):  # noqa: F811
    """JSON spells some characters in six bytes, and the limit is on the text all the same."""
    model.respond(lambda request: say("ok"))
    await daemon.start(options={"context_window": 10**8})
    text = "ab" + character * ((MAX_TEXT_BYTES - 2) // len(character.encode()))
    status, reply = await daemon.ask("POST", "/api/sessions/s/messages", {"text": text + "x"})
    assert status == 400 and "2,000,000 bytes" in reply["error"]
    await daemon.post("/api/sessions/s/messages", text=text)


@slow
async def test_the_page_takes_images_up_to_their_limit(daemon, model, project, configure):  # noqa: F811
    async def send(size):
        images = [png(9, 9).ljust(each, b"\0") for each in (size // 2, size - size // 2)]
        body = {"key": f"key-{size}", "text": "go", "cwd": str(project)}
        body["images"] = [base64.b64encode(each).decode() for each in images]
        return await daemon.ask("POST", "/web/sessions", body)

    configure(f'model = "{model.name}"\nbase_url = "{model.url}"')
    model.respond(lambda request: say("ok"))
    status, reply = await send(10_000_001)
    assert status == 400 and "10,000,000 bytes" in reply["error"]
    assert (await send(10_000_000))[0] == 200


@slow
async def test_a_webhook_takes_a_body_up_to_its_limit(daemon, model, project):  # noqa: F811
    async def deliver(size):
        body = b"x" * size
        signature = "sha256=" + hmac.new(b"secret", body, "sha256").hexdigest()
        headers = {"X-Hub-Signature-256": signature}
        return await daemon.ask("POST", "/hooks/n", data=body, headers=headers)

    model.respond(lambda request: say("ok"))
    options, trigger = {"model": model.name, "base_url": model.url}, definition.Webhook("secret")
    await operations.add(daemon.runtime, loop(cwd=str(project), trigger=trigger, options=options))
    status, reply = await deliver(triggers.MAX_WEBHOOK_BYTES + 1)
    assert status == 400 and "1,000,000 bytes" in reply["error"]
    assert await deliver(triggers.MAX_WEBHOOK_BYTES) == (202, {"outcome": "queued"})
    await daemon.until("/api/loops/n/history", lambda fired: fired[0]["outcome"] == "completed")
