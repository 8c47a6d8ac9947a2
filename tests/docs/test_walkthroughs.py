"""The manual's examples do what their pages say, taken from the pages as they are written."""

import json
import shutil
import subprocess

import pytest

from tests.docs.pages import DOCS, blocks
from tests.harness import PATIENCE, until
from treadle.testing import bash, call, say

PRICE = "[providers.openai-chat.models.scripted]\nprice = { input = 1, output = 1 }\n"


def example(page, language, holding=""):
    (text,) = [t for p, t in blocks(language) if p == DOCS / f"{page}.md" and holding in t]
    return text


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


async def test_the_kernels_graph_ranks_the_causes_of_the_bugs(run, model, project):
    put(project / "reports", "It crashes.\n\nThank you!")
    model.script(call("python", code=example("tools", "python", "llm_map")))
    model.script(say('"bug"'), when="Classify:\nIt crashes.")
    model.script(say('"other"'), when="Classify:\nThank you!")
    model.script(say("A null pointer."), when="Find the cause")
    model.respond(lambda request: say(request.first), when="Rank these")
    result = await run(input=[str(project / "reports")])
    assert result.text == "Rank these by severity:\n['A null pointer.']"


async def test_the_hooks_lint_and_refuse(run, model, configure):
    # The webhook's address is not ours to call.
    configure(example("mcp-and-hooks", "toml", "[[hooks]]").rpartition("[[hooks]]")[0])
    model.script(
        bash("echo terraform"), call("write", path="a.py", content="import os\n"), say(".")
    )
    await run()
    refused, linted = model.requests[-1].tool_results
    assert "Leave terraform to CI." in refused
    assert "F401" in linted


async def test_the_patch_applies(run, model, project):
    put(project / "app.py", 'def greet():\n    print("hi")\n')
    put(project / "old.py", "")
    model.script(call("apply_patch", input=example("tools", "", "Begin Patch")), say("."))
    await run(tools=["apply_patch"])
    assert {file.name: file.read_text() for file in project.iterdir()} == {
        "notes.txt": "a line\n",
        "main.py": 'def greet():\n    print("hello")\n',
    }


async def test_the_skill_the_template_and_the_role_reach_the_model(run, model, project):
    put(
        project / ".treadle/skills/release/SKILL.md", example("instructions", "markdown", "release")
    )
    put(project / ".treadle/prompts/fix.md", example("instructions", "markdown", "$1"))
    put(
        project / ".treadle/agents/reviewer.md",
        example("instructions", "markdown", "You review code"),
    )
    model.script(say("."))
    await run('/fix src/app.py "the login test"', role="reviewer")
    (request,) = model.requests
    assert request.first == "Change @src/app.py so that the login test passes."
    assert "Cut a release." in request.system and "You review code." in request.system
    assert set(request.tools) == {"read", "grep", "find"}


def reply(request):
    """A model that writes one new file for each prompt, in whichever seat it has."""
    if request.messages[-1].role == "tool" or not request.tools:
        return say("Done.")
    if "plan" in request.tools:
        steps = [{"id": "one", "task": "Do it.", "review": False}]
        return say("Done.") if request.step else call("plan", steps=steps)
    return call("write", path=f"work{request.step}", content="x\n")


@pytest.fixture
def shell(model, project, configure, monkeypatch):
    """Types lines in a repository whose `make test` fails until the model has worked."""
    if not shutil.which("make"):
        pytest.skip("make is not installed")

    def shell(lines):
        argv = ["bash", "-ec", lines]
        done = subprocess.run(argv, cwd=project, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        return done.stdout

    monkeypatch.setenv("TREADLE_MODEL", model.name)
    monkeypatch.setenv("TREADLE_BASE_URL", model.url)
    monkeypatch.setenv("BROWSER", "true")
    configure(PRICE)
    model.respond(reply)
    put(project / "Makefile", "test:\n\ttest -e work0\n")
    put(project / "tests/test_work.py", "def test_work():\n    open('work0').close()\n")
    shell("git init -q; git add .; git commit -qm Begin")
    yield shell
    assert model.refusals == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "holding", "shown"),
    [
        ("worktrees", "--worktree", "+++ b/work0"),
        ("teams", "treadle merge api", "merged treadle/api"),
        ("goals", "make the tests pass", "Done."),
        ("budgets", "--session big", "Done.\nDone."),
    ],
)
def test_a_pages_commands_work(shell, project, page, holding, shown):
    assert shown in shell("exec 2>&1\n" + example(page, "sh", holding))
    assert sorted(file.name for file in project.glob("work*")) == ["work0"]


@pytest.mark.slow
def test_the_first_loop_reports_and_changes_nothing(shell, model, project, configure):
    configure('until = "make test"\n' + PRICE)
    assert "completed" in shell("exec 2>&1\n" + example("loops", "sh", "loop run tests"))
    assert "test -e work0" in model.requests[0].first
    assert not list(project.glob("work*"))


@pytest.mark.slow
def test_the_first_hour_keeps_one_run_and_undoes_the_other(shell, project):
    put(project / ".venv/bin/pytest", "#!/bin/sh\nmake test\n")
    (project / ".venv/bin/pytest").chmod(0o755)
    steps = (example("first-hour", "sh", each) for each in ("--until", "diff", "undo"))
    shown = shell("exec 2>&1\n" + "".join(steps))
    for words in ("verified, on tree", "+++ b/work0", "run 2: Mention it in the README"):
        assert words in shown
    assert [file.name for file in project.glob("work*")] == ["work0"]


@pytest.mark.slow
def test_the_first_night_ends_in_checked_work_that_merges(shell, project):
    def step(holding):
        return shell("exec 2>&1\n" + example("first-night", "sh", holding))

    def statuses():
        return [each["status"] for each in json.loads(shell("treadle sessions --json"))]

    shell(example("first-night", "sh", "init").strip() + " --yes")
    try:
        step("--attempts")
        step("loop add")
        until(lambda: statuses() == ["completed", "completed"], "the run and the team")
    finally:
        shell("treadle service stop")
    report = step("treadle report")
    assert "next: treadle merge sizes" in report and "next: treadle merge conjunction" in report
    assert report.count("passed make test") == 2
    assert list(project.glob("work*")) == []
    assert "merged treadle/sizes" in step("treadle merge")
    assert (project / "work0").exists()


@pytest.mark.slow
def test_another_agents_command_works_where_it_is(shell, model, project):
    put(project / ".claude/commands/explain.md", "What does $ARGUMENTS do?")
    model.script(say("Little."))
    assert shell(example("switching", "sh", "/explain")) == "Little.\n"
    assert model.requests[0].first == "What does this project do?"
