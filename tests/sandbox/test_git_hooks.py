"""A run cannot change what git runs at the user's next commit, wherever the hooks are kept."""

import sys

import pytest

from tests.runtime.test_sandboxing import pytestmark as needs_sandbox
from tests.runtime.test_sandboxing import scripted
from tests.work.merges import script
from tests.workspace.support import commit, git, write
from treadle.testing import bash, call, say

pytestmark = [needs_sandbox, pytest.mark.slow]


@pytest.mark.parametrize(
    ("setting", "hook"),
    [
        ("tools/hooks", "tools/hooks/pre-commit"),
        (".husky/_", ".husky/pre-commit"),
        (".", "pre-commit"),
        (None, "tools/lint"),
    ],
)
async def test_a_tracked_hook_is_read_only_and_a_file_tool_asks(setting, hook, run, model, project):
    script(project / hook, "true")
    commit(project, {"a": ""})
    if setting:
        git(project, "config", "core.hooksPath", setting)
    else:
        (project / ".git/hooks").mkdir(exist_ok=True)
        (project / ".git/hooks/pre-commit").symlink_to(f"../../{hook}")
    damage = f"echo false >> {hook}; rm {hook}; mv tools other; touch made"
    edit = call("read", path=hook), call("write", path=hook, content="false")
    model.script(scripted(damage), *edit, say("done"))
    assert "among git's hooks" in str((await run(mode="auto")).questions)
    assert (project / hook).read_text() == "#!/bin/sh\ntrue\n" and (project / "made").exists()


async def test_in_a_worktree_a_hook_is_work_like_any_other(run, model, project):
    commit(project, {".githooks/pre-commit": ""})
    git(project, "config", "core.hooksPath", ".githooks")
    edit = call("write", path=".githooks/pre-push", content="true")
    model.script(scripted("echo true > .githooks/pre-commit"), edit, say("done"))
    assert (await run(mode="auto", worktree=True)).status == "completed"
    assert len(git(project, "diff", "--name-only", "HEAD", "treadle/s").split()) == 2


@pytest.mark.skipif(sys.platform == "darwin", reason="Seatbelt has no mounts")
async def test_husky_can_install_itself_again_and_changes_nothing(run, model, project):
    script(project / ".husky/pre-commit", '. "$(dirname "$0")/_/husky.sh"')
    write(project, {".husky/_/husky.sh": "touch hooked\n", ".husky/_/.gitignore": "*"})
    commit(project, {"a": ""})
    git(project, "config", "core.hooksPath", ".husky")
    install = "mkdir -p .husky/_ && echo false > .husky/_/husky.sh && touch installed"
    model.script(bash(f"git commit --allow-empty -m a; {install}"), say("done"))
    await run(mode="auto")
    assert (project / "hooked").exists() and (project / "installed").exists()
    assert (project / ".husky/_/husky.sh").read_text() == "touch hooked\n"
