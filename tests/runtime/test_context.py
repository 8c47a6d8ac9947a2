"""A request extends the one before it, whatever happens in between."""

import os
import random
from contextlib import suppress
from datetime import date
from itertools import count

import pytest

from tests.teams.scene import git
from tests.undo.support import Held, events
from treadle.core import events as ev
from treadle.core.content import Text, Thinking
from treadle.core.errors import UsageError
from treadle.core.grant import RunSettings
from treadle.core.mail import Change
from treadle.models.profiles import PROFILES
from treadle.sessions import change as adjusting
from treadle.sessions import compact as compacting
from treadle.sessions import fork as branches
from treadle.store import log, sessions
from treadle.testing import bash, call, fail, say, think
from treadle.undo import operations
from treadle.undo.intervals import UndoRequest

CLAUDE = f"anthropic/{PROFILES['anthropic'].models[0]}"
# A default model on each API, and another model of the same provider.
MODELS = {
    "anthropic": (CLAUDE, "anthropic/claude-opus-5-5"),
    "openai": (f"openai/{PROFILES['openai'].models[0]}", "openai/gpt-6.2"),
    "google": (f"google/{PROFILES['google'].models[0]}", "google/gemini-3-flash-preview"),
    "openai-chat": ("openai-chat/scripted", "openai-chat/other"),
}
BOUND = "messages.1.content.0: The block is bound to a different conversation"
SIDE_QUESTION = "What is going on?"
OPTIONS = [
    *({}, {}, {"until": "true"}, {"plan": True}, {"mode": "read-only"}, {"mode": "auto"}),
    *({"tools": ["read", "ls"]}, {"think": "high"}, {"think": "off"}),
]


@pytest.fixture(autouse=True)
def keys(home, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(name, "a-made-up-key")


@pytest.fixture
def claude(run):
    async def claude(prompt="go", **options):
        return await run(prompt, **{"model": CLAUDE, "mode": "auto"} | options)

    return claude


def thoughts(request):
    blocks = [block for message in request.body["messages"] for block in message["content"]]
    return [block["thinking"] for block in blocks if block["type"] == "thinking"]


def continues(request, earlier):
    """Chat Completions has one user message between replies, so an unanswered one can grow."""
    at = len(earlier.messages) - 1
    only_the_last = request.difference(earlier) == earlier.blocks[-1].path
    grown = only_the_last and request.messages[at].text.startswith(earlier.last)
    return request.api == "chat" and grown


class Story:
    """A user who does random things to a session, between runs and while the model is asked."""

    def __init__(self, seed, api, runner, model, project):
        self.dice = random.Random(seed)
        self.runner, self.model, self.project = runner, model, project
        self.runtime, self.models = runner._runtime, list(MODELS[api])
        self.session, self.numbers = "s", count()
        # The request that the next one must extend, or None after something that may change it.
        self.last = None
        self.compared, self.faults, self.told = 0, [], []
        self.held, self.compacting, self.steps_left = None, False, 0
        model.respond(self.respond)

    def respond(self, request):
        asides = self.compacting or SIDE_QUESTION in request.text
        if self.last and set(request.tools) <= set(self.last.tools):
            self.compared += 1
            if (place := request.difference(self.last)) and not continues(request, self.last):
                self.faults.append(f"{place} changed after: {self.told}")
        thought = think(f"thought {next(self.numbers)}")
        if asides:
            return thought + say("In short.")
        self.last = request
        if held := self.held:
            self.held = None
            held(request)
        self.steps_left -= 1
        return thought + (self.work() if self.steps_left > 0 else say("Done. " * 200))

    def work(self):
        number = next(self.numbers)
        return self.dice.choice(
            [
                call("write", path=f"file{number}", content="text"),
                say("Looking.") + call("ls") + call("read", path=f"missing{number}"),
                call("submit_plan", plan=f"Plan {number}."),
                call("todo", items=[{"text": f"Step {number}"}]),
            ]
        )

    def pick(self, *actions):
        action = self.dice.choice(actions)
        self.told.append(action.__name__)
        return action()

    async def play(self, rounds):
        for _ in range(rounds):
            await self.run()
            for _ in range(self.dice.randrange(3)):
                with suppress(UsageError):
                    await self.pick(
                        *(self.undo, self.redo, self.fork, self.compact, self.switch_model),
                        *(self.edit_instructions, self.consult, self.change_mode),
                    )

    async def run(self):
        options = self.dice.choice(OPTIONS)
        self.told.append(options)
        self.steps_left = self.dice.randint(2, 4)
        held = self.held = Held(None)
        where = {"model": self.models[0], "base_url": self.model.url, "cwd": self.project}
        run = await self.runner.start("Work.", session=self.session, **where, **options)
        await held.reached()
        for _ in range(self.dice.randrange(3)):
            await self.pick(
                *(self.steer, self.change_mode, self.plan, self.reload, self.consult, self.crash)
            )
        held.release()
        result = await run.wait()
        while result.status in ("waiting", "interrupted"):
            for question in result.questions:
                await run.answer("allow", question=question.id)
            result = await (await self.runner.resume(self.session)).wait()
        assert result.status == "completed", (result.text, self.told)

    async def change(self, **fields):
        await adjusting.adjust(self.runtime, self.session, Change(**fields))

    async def steer(self):
        await self.runner.session(self.session).send(f"Also this: {next(self.numbers)}.")

    async def change_mode(self):
        await self.change(mode=self.dice.choice(["read-only", "ask", "auto", "full"]))

    async def plan(self):
        await self.change(plan=True)

    async def edit_instructions(self):
        (self.project / "AGENTS.md").write_text(f"Follow rule {next(self.numbers)}.")

    async def reload(self):
        await self.edit_instructions()
        await self.change(reload=True)

    async def consult(self):
        assert (await self.runner.session(self.session).consult(SIDE_QUESTION)).text == "In short."

    async def crash(self):
        """The runner lets go and records nothing, so the next one has only the log."""
        if driver := self.runtime.drivers.get(self.session):
            driver.let_go()
            await driver.left()

    async def fork(self):
        self.session = (await branches.fork(self.runtime, self.session)).id

    async def undo(self, redo=False):
        await operations.undo(self.runtime, self.session, UndoRequest(redo=redo, keep_edits=True))
        self.last = None

    async def redo(self):
        await self.undo()
        await self.undo(redo=True)

    async def compact(self):
        self.compacting = True
        if await compacting.compact(self.runtime, self.session) != "unchanged":
            self.last = None
        self.compacting = False

    async def switch_model(self):
        self.models.reverse()
        await self.change(model=self.models[0])
        self.last = None


SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 13))]


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("api", MODELS)
async def test_each_request_extends_the_last_and_none_is_refused(api, seed, runner, model, project):
    story = Story(f"{api}{seed}", api, runner, model, project)
    await story.play(rounds=8)
    assert story.faults == [] and model.refusals == []
    assert [each.outcome.dropped for each in model.requests if each.outcome.dropped] == []
    assert story.compared > len(model.requests) / 2


async def test_a_change_is_a_notice_and_the_grant_enforces_it(claude, model, project):
    write = call("write", path="a", content="x")
    model.script(think("one") + say("ok"), think("two") + write, say("no"), write, say("done"))
    await claude()
    await claude(mode="read-only")
    assert not (project / "a").exists()
    await claude()
    assert (project / "a").exists()
    first, second, third, fourth, _ = model.requests
    assert "read-only" not in first.system and "This session is read-only" in second.last
    assert "Nothing ran" in third.last
    assert "no longer hold:\n- This session is read-only" in fourth.last
    assert fourth.extends(third) and thoughts(fourth)[:2] == ["one", "two"]


async def test_a_goal_comes_and_goes_as_a_notice(claude, model):
    model.respond(lambda request: say("ok"))
    for options in ({}, {"until": "test -d ."}, {}, {}):
        await claude(**options)
    first, second, third, fourth = model.requests
    assert "test -d ." in second.last and "- When you end your turn" in third.last
    assert fourth.last == "go" and fourth.system == first.system


async def test_a_new_tool_starts_a_context_without_the_old_reasoning(claude, model):
    model.script(think("one") + say("ok"), think("two") + call("ls"), say("done"))
    await claude(tools=["read"])
    await claude(tools=["read", "ls"])
    assert [each.tools for each in model.requests] == [["read"], *[["read", "ls"]] * 2]
    assert thoughts(model.requests[-1]) == ["two"]


async def test_a_new_context_corrects_the_notices_that_stay_in_its_history(claude, model):
    model.respond(lambda request: say("ok"))
    await claude()
    await claude(mode="read-only")
    await claude(model=MODELS["anthropic"][1])
    assert "no longer hold:\n- This session is read-only" in model.requests[-1].last


async def test_undo_goes_back_to_the_context_and_its_reasoning(claude, model, runner):
    model.script(think("one") + say("ok"), say("done"))
    await claude(tools=["read"])
    await claude()
    await operations.undo(runner._runtime, "s", UndoRequest())
    await claude(tools=["read"])
    first, _, last = model.requests
    assert last.extends(first) and thoughts(last) == ["one"]


async def test_refused_reasoning_is_dropped_once_and_the_run_goes_on(start, model):
    model.script(think("one") + call("ls"), fail(400, BOUND), think("two") + call("ls"), say("ok"))
    run = await start(model=CLAUDE, mode="auto")
    assert (await run.wait()).status == "completed"
    assert len(await events(run, "reasoning_dropped")) == 1
    assert thoughts(model.requests[-1]) == ["two"]


async def test_a_refusal_that_dropping_does_not_mend_ends_the_run(claude, model):
    model.script(think("one") + call("ls"), *[fail(400, BOUND)] * 5)
    result = await claude()
    assert result.status == "failed" and "bound to a different" in result.text
    assert len(model.requests) == 3


async def test_a_key_in_the_instructions_is_neither_sent_nor_stored(claude, model, project, home):
    (project / "AGENTS.md").write_text(f"The key is {os.environ['ANTHROPIC_API_KEY']}.")
    model.script(say("ok"))
    await claude()
    assert "The key is [redacted]." in model.requests[0].system
    assert not any(b"a-made-up-key" in path.read_bytes() for path in home.glob("*.db*"))


async def test_a_plan_outside_plan_mode_asks_nobody(claude, model):
    model.script(call("submit_plan", plan="Do it."), say("done"))
    assert (await claude()).status == "completed"
    assert "not plan mode" in model.last_tool_result


async def test_a_session_with_no_recorded_context_goes_on(claude, model, runner, project):
    """Its reasoning was signed under a system prompt that nobody knows any more."""
    signed = Thinking("old", {"signature": "of another prefix"})
    stored = [
        ev.RunStarted(RunSettings(str(project), CLAUDE, model.url)),
        ev.Message("go"),
        ev.Reply(CLAUDE, (signed, Text("Earlier."))),
        ev.RunEnded("failed", BOUND, resumable=True),
    ]

    def store(tx):
        sessions.create(tx, "s", "chat", "go")
        log.append(tx, sessions.acquire(tx, "s", None), stored)

    await runner._runtime.db.write(store)
    model.respond(lambda request: say("Later."))
    assert (await claude("more")).text == "Later."
    (request,) = model.requests
    assert thoughts(request) == [] and "Earlier." in request.text


@pytest.mark.slow
def test_the_prompt_outlives_a_kill_although_all_that_it_tells_of_has_changed(agent, model):
    agent.write("AGENTS.md", "Use tabs.")
    model.script(think("one") + bash("touch began; sleep 1"), say("done"))
    agent.start("go", "--model", CLAUDE, "--mode", "auto").kill_when(exists="began")
    agent.write("AGENTS.md", "Use spaces.")
    assert agent.resume().status == "completed"
    first, second = model.requests
    assert second.extends(first) and thoughts(second) == ["one"]
    assert "Use spaces." in second.last and second.system.endswith("Files here: AGENTS.md")


async def test_only_a_worktree_is_told_that_it_may_commit(claude, model, project):
    git(project, "init", "--quiet")
    git(project, "commit", "--quiet", "--allow-empty", "--message=First")
    model.respond(lambda request: say("ok"))
    await claude()
    await claude(session="t", worktree=True)
    here, there = (request.system for request in model.requests)
    assert "not commit" in here and "may commit" not in here
    assert "may commit" in there and "not commit" not in there


async def test_a_run_that_passes_midnight_is_told_the_new_date(claude, model, monkeypatch):
    class Calendar:
        def today():
            return date(2031, 3, 2 if model.requests else 1)

    monkeypatch.setattr("treadle.runtime.feature_set.date", Calendar)
    model.script(think("hm") + call("ls"), say("done"))
    await claude()
    first, second = model.requests
    assert "2031-03-01" in first.system and second.extends(first)
    assert "2031-03-02" in second.last
