"""`demo`: the real agent is killed in the middle of a command, and resumed."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from treadle.core.errors import TreadleError
from treadle.testing import Request, ScriptedModel, Turn, bash, call, say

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


@click.command()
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
        try:
            _await_effect(project / "effects.log", agent)
        finally:
            agent.kill()
            agent.wait()
        narrate(f"kill -9 {agent.pid}: the agent is dead, in the middle of that command.")
        status = launch(["resume", "demo"], project, env).wait()
        _verify(project, model, status)


def make_project(folder: Path, files: dict[str, str]) -> Path:
    project = folder / "shop"
    project.mkdir()
    for name, text in files.items():
        (project / name).write_text(text)
    if shutil.which("git"):
        subprocess.run(["git", "init", "--quiet"], cwd=project, capture_output=True, check=False)
    return project


def demo_environment(folder: Path, model: ScriptedModel) -> dict[str, str]:
    """None of the user's keys, settings or sessions are within its reach."""
    kept = ("PATH", "LANG", "LC_ALL", "TERM", "NO_COLOR", "PYTHONPATH", "LD_LIBRARY_PATH")
    return {name: os.environ[name] for name in kept if name in os.environ} | {
        "HOME": str(folder),
        "TREADLE_HOME": str(folder / "home"),
        "TREADLE_MODEL": model.name,
        "TREADLE_BASE_URL": model.url,
    }


def launch(arguments: list[str], project: Path, env: dict[str, str]) -> subprocess.Popen[bytes]:
    click.secho(f"\n$ treadle {shlex.join(arguments)}", bold=True)
    return subprocess.Popen(
        [sys.executable, "-m", "treadle", *arguments],
        cwd=project,
        env=env,
        stdin=subprocess.DEVNULL,
        # The progress already holds the answer.
        stdout=subprocess.DEVNULL,
        stderr=sys.stdout,
    )


def narrate(text: str) -> None:
    click.secho(f"== {text}", fg="magenta")


def _conclude(request: Request) -> Turn:
    passed = request.last.rstrip().endswith("OK")
    return say("The discount is now taken off, and the test passes." if passed else "It fails.")


def _await_effect(effects: Path, agent: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not effects.exists():
        if agent.poll() is not None or time.monotonic() > deadline:
            raise TreadleError("the demo's command never began", "Run `treadle doctor`.")
        time.sleep(0.05)


def _verify(project: Path, model: ScriptedModel, status: int) -> None:
    runs = len((project / "effects.log").read_text().splitlines())
    tested = subprocess.run(CHECK, shell=True, cwd=project, capture_output=True, check=False)
    checks = {
        f"the command ran once (effects.log has {runs} line)": runs == 1,
        "the model got the command's real output": "Ran 1 test" in model.last_tool_result,
        "the run completed, and the test passes": status == 0 and tested.returncode == 0,
    }
    click.echo()
    for claim, holds in checks.items():
        click.secho(f"{'ok    ' if holds else 'FAILED'} {claim}", fg="green" if holds else "red")
    if not all(checks.values()):
        raise TreadleError("the demo failed", "Run `treadle doctor`, and please report this.")
