"""`demo`: the real agent, or a whole team, is killed in the middle of a command, and resumed."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import TextIO

import click
from msgspec.structs import replace

from treadle.cli.common import group_or
from treadle.core.errors import TreadleError
from treadle.testing import Request, ScriptedModel, Turn, bash, call, say
from treadle.workspace.git import DEFAULT_AUTHOR, open_checkout

PRICES = "def total(prices, discount):\n    return sum(prices) + discount\n"
TEST = """\
import unittest

from prices import total


class TotalTest(unittest.TestCase):
    def test_a_discount_is_taken_off(self):
        self.assertEqual(total([40, 60], discount=10), 90)
"""
CHECK = f"{shlex.quote(sys.executable)} -B -m unittest"
# The line in the file is the side effect that must not be repeated.
SLOW_CHECK = f"echo deployed >> effects.log; sleep 2; {CHECK}"
PATIENCE_SECONDS = 60

MENU = "bread 3\ncake 4\ntea 2"
TEAM_STEPS = [
    {"id": "tea", "task": "Add tea to the menu.", "check": "grep -q '^tea [0-9]' menu.txt"},
    {"id": "cake", "task": "Add cake to the menu.", "check": "grep -q '^cake [0-9]' menu.txt"},
    {"id": "prices", "task": "Are the prices final?", "after": ["tea", "cake"], "gate": True},
    {"id": "poster", "task": "Make a poster.", "after": ["prices"], "check": "test -s poster.txt"},
]
# Each worker's first attempt, and its second.
TEAM_WORK = {
    "Add tea to the menu.": ("echo tea >> menu.txt", "printf 'bread 3\\ntea 2\\n' > menu.txt"),
    "Add cake to the menu.": (
        "echo baked >> {effects}; sleep 2; echo cake 400 >> menu.txt",
        "printf 'bread 3\\ncake 4\\n' > menu.txt",
    ),
    "Make a poster.": ("cp menu.txt poster.txt",) * 2,
}


@group_or
def demo() -> None:
    """Watch a run survive kill -9. It needs no key and no network."""
    with tempfile.TemporaryDirectory(prefix="treadle-demo-") as folder, ScriptedModel() as model:
        project = make_project(Path(folder), {"prices.py": PRICES, "test_prices.py": TEST})
        env = demo_environment(Path(folder), model)
        model.script(
            say("I'll look at the code first.") + call("read", path="prices.py"),
            say("The discount is added, where it should be taken off.")
            + call("edit", path="prices.py", edits=[{"old_text": "+", "new_text": "-"}]),
            bash(SLOW_CHECK),
            _conclude,
        )
        narrate("The model here is a script. The agent, its commands and the kill are real.")
        narrate("A temporary repository has a failing test.")
        agent = launch(["run", "--session", "demo", "make the tests pass"], project, env)
        _kill_at(project / "effects.log", agent)
        status = launch(["resume", "demo"], project, env).wait()
        _verify(project, model, status)


@demo.command()
def team() -> None:
    """Watch a team survive a failed check, a review, a conflict, a gate and kill -9."""
    with tempfile.TemporaryDirectory(prefix="treadle-demo-") as folder, ScriptedModel() as model:
        project = make_project(Path(folder), {"menu.txt": "bread 3\n"})
        env, effects = demo_environment(Path(folder), model), Path(folder, "effects.log")
        git = open_checkout(project).with_env(HOME=folder, GIT_CONFIG_GLOBAL=os.devnull)
        git = replace(git, config={**git.config, **DEFAULT_AUTHOR})
        git.run("add", "--all")
        git.run("commit", "--message", "Open the shop")
        model.respond(partial(_team_reply, effects))
        narrate("The models here are a script. The team, its git and the kill are real.")
        flags = ["--session", "demo", "--mode", "full", "--until", "test -s poster.txt"]
        _kill_at(effects, launch(["team", "run", *flags, "add tea and cake"], project, env))
        launch(["resume", "demo"], project, env).wait()
        narrate("The gate holds the last step. No process has to wait for the answer.")
        launch(["team", "show", "demo"], project, env, sys.stdout).wait()
        launch(["answer", "demo", "allow"], project, env).wait()
        status = launch(["resume", "demo"], project, env).wait()
        launch(["team", "show", "demo"], project, env, sys.stdout).wait()
        poster = git.text("show", "treadle/demo:poster.txt", ok=(0, 128))
        untouched = (project / "menu.txt").read_text() == "bread 3\n"
        _report(
            {
                "the command that the kill cut into ran once": effects.read_text() == "baked\n",
                "the task completed, with everyone's work": status == 0 and poster == MENU,
                "your checkout is as it was": untouched and not git.uncommitted_paths(),
            }
        )


def _team_reply(effects: Path, request: Request) -> Turn:
    if request.messages[-1].role == "tool":
        return say("Done.")
    if "plan" in request.tools:
        report = say("Tea and cake are on the menu and the poster, each checked and reviewed.")
        return report if request.step else call("plan", steps=TEAM_STEPS)
    if "verdict" in request.tools:
        if "+cake 400" in request.first:
            return call("verdict", passed=False, findings="A cake at 400 will not sell.")
        return call("verdict", passed=True)
    if "conflicts" in request.last:
        return call("write", path="menu.txt", content=f"{MENU}\n")
    first, again = TEAM_WORK[request.first.partition("\n")[0]]
    return bash(again if request.step else first.format(effects=shlex.quote(str(effects))))


def make_project(folder: Path, files: dict[str, str]) -> Path:
    project = folder / "shop"
    project.mkdir()
    for name, text in files.items():
        (project / name).write_text(text)
    if shutil.which("git"):
        subprocess.run(["git", "init", "--quiet"], cwd=project, capture_output=True, check=False)
    return project


def demo_environment(folder: Path, model: ScriptedModel) -> dict[str, str]:
    """Gives variables that keep the user's keys, settings and sessions out of reach."""
    kept = ("PATH", "LANG", "LC_ALL", "TERM", "NO_COLOR", "PYTHONPATH", "LD_LIBRARY_PATH")
    return {name: os.environ[name] for name in kept if name in os.environ} | {
        "HOME": str(folder),
        "TREADLE_HOME": str(folder / "home"),
        "TREADLE_MODEL": model.name,
        "TREADLE_BASE_URL": model.url,
        # Its commands are the script's own.
        "TREADLE_ALLOW_NO_SANDBOX": "1",
    }


def launch(
    arguments: list[str], project: Path, env: dict[str, str], out: TextIO | None = None
) -> subprocess.Popen[bytes]:
    click.secho(f"\n$ treadle {shlex.join(arguments)}", bold=True)
    return subprocess.Popen(
        [sys.executable, "-m", "treadle", *arguments],
        cwd=project,
        env=env,
        stdin=subprocess.DEVNULL,
        # The progress already holds the answer.
        stdout=out or subprocess.DEVNULL,
        stderr=sys.stdout,
    )


def narrate(text: str) -> None:
    click.secho(f"== {text}", fg="magenta")


def _conclude(request: Request) -> Turn:
    passed = request.last.rstrip().endswith("OK")
    return say("The discount is now taken off, and the test passes." if passed else "It fails.")


def _kill_at(effects: Path, agent: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    try:
        while not effects.exists():
            if agent.poll() is not None or time.monotonic() > deadline:
                raise TreadleError("the demo's command never began", "Run `treadle doctor`.")
            time.sleep(0.05)
    finally:
        agent.kill()
        agent.wait()
    narrate(f"kill -9 {agent.pid}: the agent is dead, in the middle of that command.")


def _verify(project: Path, model: ScriptedModel, status: int) -> None:
    runs = len((project / "effects.log").read_text().splitlines())
    tested = subprocess.run(CHECK, shell=True, cwd=project, capture_output=True, check=False)
    checks = {
        f"the command ran once (effects.log has {runs} line)": runs == 1,
        "the model got the command's real output": "Ran 1 test" in model.last_tool_result,
        "the run completed, and the test passes": status == 0 and tested.returncode == 0,
    }
    _report(checks)


def _report(checks: dict[str, bool]) -> None:
    click.echo()
    for claim, holds in checks.items():
        click.secho(f"{'ok    ' if holds else 'FAILED'} {claim}", fg="green" if holds else "red")
    if not all(checks.values()):
        raise TreadleError("the demo failed", "Run `treadle doctor`, and please report this.")
