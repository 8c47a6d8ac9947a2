"""Uses Treadle until its home holds one of everything. Only the model is scripted."""

import asyncio
import base64
import json
import os
import shutil
import sqlite3
from contextlib import chdir, closing
from pathlib import Path
from unittest.mock import patch

from tests.frozen.command import cli, cli_json, cli_lines
from tests.frozen.stored import EXPORT, HOME, HOSTED, PROJECT, STORE
from tests.harness import until
from tests.pull_requests.github import GitHub
from tests.teams.scene import Team, git, plan, step
from treadle.app.wiring import open_runtime
from treadle.bots import tables
from treadle.core import mail
from treadle.daemon import devices
from treadle.inbox import notifications
from treadle.sessions.caller import CallerResources
from treadle.settings import choices
from treadle.store import mailbox
from treadle.testing import bash, call, empty, fail, say, think
from treadle.work.diffs.comments import Comment, Reviewed, send_comments

CONFIG = """\
max_steps = 200

[permissions]
deny = ["read(.env)"]

[kernel]
idle_timeout = 1
"""
USERS_FILES = {
    "agents/careful.md": "---\ndescription: Takes care.\nmax_steps: 50\n---\nTake care.\n",
    "prompts/greet.md": "Greet $1.\n",
    "skills/tidy/SKILL.md": "---\nname: tidy\ndescription: Tidies.\n---\nTidy up.\n",
    "recipes/news/playbook.md": "<news>\n",
    "recipes/news/recipe.toml": (
        'description = "Reads the commits"\nlevel = "report"\nsource = "commits"\nevery = "1d"\n'
        '[settings]\nfile = "CHANGELOG.md"\n'
    ),
}
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
BUILD = "touch began; until [ -e go ]; do sleep 0.05; done; echo built $((6 * 7)) | tee -a effects"


def finish_what_was_under_way(model, project):
    model.respond(lambda request: say("Finished."))
    assert cli_lines("resume", "apart")[-1]["text"] == "Finished."
    Team(model).work["b"] = [say("I did b.")]
    assert cli_lines("resume", "crew")[-1]["status"] == "completed"
    assert git(project, "show", "treadle/apart:apart.txt") == "once"
    assert git(project, "show", "treadle/crew:b.txt") == "once"


class Scenes:
    def __init__(self, root: Path, agent):
        self.root, self.home, self.project = root, root / HOME, root / PROJECT
        self.agent, self.model, self.hosted = agent, agent.model, root / HOSTED
        self.usual = ["--model", self.model.name, "--base-url", self.model.url, "--mode", "full"]

    def play(self):
        self.furnish()
        self.team()
        self.history()
        self.kernel()
        self.questions()
        self.loop()
        self.files()
        self.attempts()
        self.endings()
        self.evaluation()
        self.hosted_project()
        self.manager()
        self.rows_of_the_daemon()
        self.damage()
        self.under_way()
        self.crashes()
        # These hold only the sandbox's mount points, which are named for this machine's folders.
        for folder in self.home.glob("sandbox/*/tmp/*"):
            shutil.rmtree(folder)

    def run(self, session, *turns, flags=(), code=0):
        self.model.script(*turns, when=f"<{session}>")
        cli("run", *self.usual, "--session", session, *flags, f"<{session}>", code=code)

    def furnish(self):
        self.home.mkdir(parents=True)
        (self.home / "config.toml").write_text(CONFIG)
        for name, text in USERS_FILES.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)
        choices.remember_model(self.home, choices.Choice("ollama/chosen"), None, reorder=True)
        self.agent.write(".treadle/config.toml", "max_steps = 100\n")
        self.agent.write("notes.txt", "first\n")
        (self.project / "pixel.png").write_bytes(PIXEL)
        git(self.project, "init", "--quiet", "--initial-branch=main", "--template=")
        git(self.project, "add", ".")
        git(self.project, "commit", "--quiet", "--message=First")
        cli("trust", "--yes")

    def team(self):
        team = Team(self.model)
        team.steps = [step("a")]
        team.work["a"] = [call("room", action="post", text="Begun.") + bash("echo a > a.txt")]
        cli("team", "run", *self.usual, "--session", "team", "Write a.txt")
        self.model.respond(lambda request: say("A summary."))

    def history(self):
        self.model.script(say("The child's answer."), when="<child>")
        self.run(
            "talk",
            think("Where to begin?") + call("todo", items=[{"text": "Look", "status": "done"}]),
            call("read", path="pixel.png"),
            fail(400, "invalid image"),
            think("A helper could look.") + call("agent", task="<child>"),
            fail(400, "The block is bound to a different conversation"),
            bash("sleep 1; echo beside", background=True),
            *[say("Looked. " * 40)] * 4,
        )
        cli("name", "talk", "A long talk")
        cli("run", *self.usual, "--session", "talk", "--mode", "read-only", "Once more.")
        cli("undo", "talk")
        cli("compact", "talk")
        cli("fork", "talk", "--session", "copy")
        cli("export", "talk", "--format", "jsonl", "--output", self.root / EXPORT)

    def kernel(self):
        cells = ["tools.ls()\nllm('Sum up.')\nimport os\nos._exit(1)", "final('Computed.')"]
        turns = [call("python", code=code) for code in cells]
        self.run("cells", *turns, flags=["--tools", "python,ls", "--input", "notes.txt"])

    def questions(self):
        write = call("write", path="allowed.txt", content="allowed\n")
        self.run("ruled", write, say("Written."), flags=["--mode", "ask"], code=3)
        cli("answer", "ruled", "always")
        cli("resume", "ruled")
        ask = call("ask", question="Which colour?", options=["red", "blue"])
        for session in ("asking", "answered", "halted"):
            self.run(session, ask, code=3)
        cli("answer", "answered", "red")
        cli("stop", "halted")
        cli("send", "asking", "An unread message.", "--key", "unread")

    def loop(self):
        report = call("report", key="stale", text="The notes are stale.", evidence="notes.txt")
        self.model.script(report + call("note", text="Looked once."), say("Done."), when="<watch>")
        cli("loop", "add", "watch", "--cron", "0 3 * * *", "--tz", "UTC", *self.usual, "<watch>")
        cli("loop", "run", "watch")

    def files(self):
        write = call("write", path="aside.txt", content="aside\n")
        self.run("aside", write, say("Written."), flags=["--worktree"])
        self.run(
            "edit",
            bash("echo second > notes.txt"),
            say("Edited."),
            flags=["--until", "true", "--protect", "pixel.png"],
        )

    def attempts(self):
        self.run(
            "tried",
            think("One line will do.") + bash("echo tried > tried.txt"),
            say("Tried."),
            flags=["--attempts", "2", "--until", "test -e tried.txt"],
        )

    def endings(self):
        self.run("hopeless", call("give_up", reason="No idea."), code=1)
        self.run("patient", fail(529), empty(), say("At last."))
        stumbles = [call("read", path=f"missing-{number}") for number in range(4)]
        lesson = say('{"text": "Look first."}')
        self.run("learns", *stumbles, say("Done."), lesson, flags=["--propose-lessons"])

    def evaluation(self):
        checks = {"unmet": "test -f met", "met": "true"}
        tasks = [{"id": id, "prompt": "<eval>", "until": until} for id, until in checks.items()]
        (file := self.root / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
        self.model.script(bash("touch met"), say("Made."), when="<eval>")
        # The log names each toolchain on PATH, which must not be this machine's own.
        with patch.dict(os.environ, PATH=os.defpath):
            cli("eval", *self.usual, "--tasks", file, "--session", "measured")

    def hosted_project(self):
        """What the morning does with work, and a recipe, in a repository that has an origin."""
        git(self.root, "init", "--quiet", "--initial-branch=main", "--template=", HOSTED)
        git(self.hosted, "commit", "--quiet", "--allow-empty", "--message=Begin")
        with GitHub(self.root / "github") as github, chdir(self.hosted):
            github.host("me/project", self.hosted)
            self.merges()
            git(self.hosted, "push", "--quiet", "origin", "main")
            self.comments()
            cli("pr", "proposed")
            self.model.script(say("No news."), when="<news>")
            cli("recipe", "add", "news", *self.usual, "--yes")
            cli("loop", "run", "news")
        # The sign-in is the stand-in's, and git's sample hooks are not ours to keep.
        shutil.rmtree(github.config)
        shutil.rmtree(github.repositories["me/project"] / "hooks")

    def merges(self):
        for session in ("landed", "dropped", "refused"):
            flags = ["--worktree", "--until", f"test -e {session} && test ! -e clash"]
            self.run(session, bash(f"touch {session}"), say("Made."), flags=flags)
        cli("merge", "landed")
        cli("discard", "dropped")
        (self.hosted / "clash").touch()
        git(self.hosted, "add", "clash")
        git(self.hosted, "commit", "--quiet", "--message=Clash")
        cli("merge", "refused", code=1)

    def comments(self):
        """A reviewer's finding, and then the user's comment, as the review page sends it."""
        turns = [bash("echo 41 > answer"), say("Made."), bash("echo 42 > answer"), say("Mended.")]
        self.run("proposed", *turns, flags=["--worktree", "--role", "careful"])
        found = [{"file": "answer", "line": 1, "severity": "high", "text": "Off by one."}]
        # The reviewer is told the run's prompt too, and the longer match wins.
        verdict = call("submit_review", summary="Read.", findings=found)
        self.model.script(verdict, when="Review the ")
        cli("review", "proposed", *self.usual, "--session", "reviewed", "--fail-on", "never")
        trees = [
            git(self.hosted, "rev-parse", f"{r}^{{tree}}") for r in ("main", "treadle/proposed")
        ]
        said = [Comment("answer", 1, 1, False, ["+41"], "Make it 42.")]

        async def send():
            async with open_runtime() as runtime:
                caller = CallerResources()
                await send_comments(runtime, "proposed", Reviewed(*trees), "", said, "key", caller)
                await runtime.drivers["proposed"].left()

        asyncio.run(send())

    def manager(self):
        cli("project", "add", self.project, "--name", "shop")
        create = call("task_create", project="shop", goal="Open the shop")
        self.model.script(create, say("Queued."), when="<manage>")
        cli("manager", *self.usual, "<manage>")

    def rows_of_the_daemon(self):
        """These take a browser, a chat service or a race to make, so the store is called."""
        (finding,) = [each for each in cli_json("inbox") if each.get("key") == "stale"]
        bodies = [mail.Stop(1), mail.JobDone("gone", "exit status 0"), mail.Compact("the notes")]

        def write(tx, home):
            tables.follow(tx, peer := tables.Peer("telegram", "1"), "talk", 1)
            tables.post(tx, peer, "greeting", "An unsent letter.")
            notifications._reserve(tx, finding["id"], home)
            for body in (*bodies, mail.Change(think="low")):
                mailbox.post(tx, "halted", body)

        async def store():
            async with open_runtime() as runtime:
                await devices.pair(runtime, await devices.new_code(runtime), "A phone", "")
                await devices.new_code(runtime)
                await runtime.db.write(write, runtime.job_client.home)

        asyncio.run(store())

    def damage(self):
        self.run("mended", say("Mended."))
        with closing(sqlite3.connect(self.root / STORE)) as store, store:
            store.execute("UPDATE events SET at = 0 WHERE session = 'mended' AND seq = 2")
        cli("store", "repair", "mended")

    def under_way(self):
        """A worktree's run and a team's worker have each had one effect, and die in a request."""
        late = say("Too late.").with_delay(60)

        def waits(words):
            return lambda: any(words in r.first and r.step for r in self.model.requests)

        self.model.script(bash("echo once >> apart.txt"), late, when="<apart>")
        self.agent.start("<apart>", "--session", "apart", "--worktree").kill_when(waits("<apart>"))
        self.model.script(bash("echo once >> b.txt"), late, when="<do b>")
        self.model.script(plan(step("b")), say("Over to you."), when="<crew>")
        crew = self.agent.spawn("team", "run", *self.usual, "--session", "crew", "<crew>")
        crew.kill_when(waits("<do b>"))

    def crashes(self):
        """One run dies in a command, which then finishes. Another dies in a request."""
        self.model.script(bash(BUILD), when="<build>")
        self.agent.start("<build>", "--session", "build").kill_when(exists="began")
        self.agent.write("go", "")
        jobs = [path.parent for path in self.home.glob("jobs/*/keeper.lock")]
        until(lambda: all((job / "status").exists() for job in jobs))
        self.model.script(say("Too late.").with_delay(60), when="<cut>")
        cut = self.agent.start("<cut>", "--session", "cut", "--max-tokens", "1000000")
        cut.kill_when(lambda: "<cut>" in self.model.requests[-1].first)
