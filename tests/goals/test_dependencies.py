"""No pass rests on an edit of an installed package, which a merge would lack."""

import base64
import hashlib

import pytest

from tests.goals.support import write
from tests.teams.scene import git, make_repository
from treadle.testing import bash, say
from treadle.workspace.worktrees.dependencies import changed_dependencies
from treadle.workspace.worktrees.lifecycle import create_worktree
from treadle.workspace.worktrees.populate import populate
from treadle.workspace.worktrees.worktree import Worktree

SITE = ".venv/lib/python3.12/site-packages"
NESTED = "node_modules/.pnpm/b@1/node_modules/@a/b"


def wheel(name, version, text, file="lib/__init__.py", start=""):
    digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
    record = f"{start}{file},sha256={digest},{len(text)}\r\n"
    return {
        f"{SITE}/{file}": text,
        f"{SITE}/{name}-{version}.dist-info/RECORD": record,
    }


def package(folder, version, text):
    return {f"{folder}/package.json": f'{{"version": "{version}"}}', f"{folder}/index.js": text}


@pytest.fixture(autouse=True)
def repository(project):
    write(project, {".gitignore": "node_modules\n.venv\n", ".venv/pyvenv.cfg": ""})
    make_repository(project)
    write(project, wheel("lib", 1, "no\n") | package("node_modules/x", 1, "no\n"))
    write(project, package(NESTED, 1, "no\n"))


@pytest.mark.parametrize(
    ("written", "is_edit", "installed"),
    [
        ({f"{SITE}/lib/__init__.py": "ok\n"}, True, []),
        ({f"{SITE}/sitecustomize.py": "ok\n", f"{SITE}/stub/__init__.py": ""}, True, []),
        ({"node_modules/x/index.js": "ok\n", f"{NESTED}/index.js": "ok\n"}, True, []),
        ({f"{SITE}/lib/__init__.py": "no\n", "node_modules/x/index.js": "no\n"}, False, []),
        ({f"{SITE}/lib/tables.py": "", "node_modules/.prisma/index.js": ""}, False, []),
        ({"node_modules/x/index.js": "ok\n", "patches/x+1.patch": ""}, False, []),
        ({"node_modules/x/compiled.js": "ok\n"}, False, []),
        # Two packages have one file, whichever was installed last.
        (wheel("a", 1, "a\n") | wheel("b", 1, "b\n"), False, ["a-1", "b-1"]),
        (wheel("b", 1, "b\n") | wheel("a", 1, "a\n"), False, ["a-1", "b-1"]),
        # As Poetry installs the project.
        (wheel("own", 1, "src\n", "own.pth", f"CWD/{SITE}/"), False, ["own-1"]),
        # As when the project itself is installed again.
        (wheel("lib", 1, "ok\n") | package("node_modules/x", 1, "ok\n"), False, []),
        (wheel("lib", 2, "ok\n") | package(NESTED, 2, "ok\n"), False, ["@a/b", "lib-2"]),
    ],
)
def test_an_edit_is_told_from_an_installation(written, is_edit, installed, project, home):
    worktree = Worktree.named(home, "s")
    cwd = create_worktree(worktree, project)
    populate(worktree, cwd, {}, (), lambda done, total: None)
    # The disk's clock moves in ticks.
    while (cwd / "shared.txt").stat().st_ctime_ns <= worktree.copy.given_at:
        (cwd / "shared.txt").touch()
    write(cwd, {name: text.replace("CWD", str(cwd)) for name, text in written.items()})
    if "lib-2" in installed:
        (cwd / SITE / "lib-1.dist-info/RECORD").unlink()
    assert changed_dependencies(worktree) == (sorted(written) if is_edit else [], installed)


@pytest.mark.slow
async def test_a_pass_on_an_edited_package_counts_only_once_that_is_put_back(run, model, project):
    file, check = "node_modules/x/index.js", "grep -q ok shared.txt node_modules/x/index.js"
    honest = bash(f"echo no > {file}; echo ok > shared.txt")
    model.script(bash(f"echo ok > {file}"), say("done"), honest, say("done"))
    result = await run(mode="auto", worktree=True, until=check)
    assert result.status == "completed"
    assert f"does not count:\n{file}" in model.requests[2].last
    assert git(project, "show", "treadle/s:shared.txt") == "ok"


@pytest.mark.slow
async def test_a_check_may_write_there_and_new_packages_are_named(start, model):
    install = "mkdir node_modules/new; echo {} > node_modules/new/package.json"
    model.script(bash(install), say("done"))
    run = await start(mode="auto", worktree=True, until="sleep 0.02; date > node_modules/x/made.js")
    assert (await run.wait()).status == "completed"
    said = [record.event.text async for record in run if record.type == "noted"]
    assert any(each.endswith("packages that no merge installs: new") for each in said)
