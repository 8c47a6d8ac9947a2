"""Confined commands in the user's own repository, and undo after them."""

import os

import pytest

from tests.workspace.support import commit, git, picture
from tests.workspace.test_git_state import EVERY_OBJECT, PROJECT, Checkout
from treadle.undo import operations
from treadle.undo.intervals import UndoRequest
from treadle.workspace import git_state
from treadle.workspace.git_state import capture
from treadle.workspace.git_state.capture import LARGE_PACK_BYTES, FolderCopier

OVERWRITE = "for f in .git/objects/pack/*.pack; do chmod u+w $f; : >$f; done"
DESTROY = f"{OVERWRITE}; mv .git/objects/pack .git/moved; rm -rf .git/objects"


@pytest.fixture
def pack(project):
    (project / "data").write_bytes(os.urandom(LARGE_PACK_BYTES))
    commit(project, {"a": "one\n"})
    git(project, "-c", "core.compression=0", "add", "data")
    git(project, "commit", "-qm", "Data")
    git(project, "gc", "-q")
    git(project, "rm", "-q", "data")
    git(project, "commit", "-qm", "No data")
    git(project, "gc", "-q")
    [path] = project.glob(".git/objects/pack/*.pack")
    return path


def script(project, text):
    """In a file, so that the sandbox alone judges it."""
    (project / "script").write_text(text)
    return "sh script"


@pytest.mark.slow
async def test_git_works_beside_a_linked_pack(results, project, pack):
    steps = """set -e; git gc -q; git checkout -qb side; echo two >b; git add b; git commit -qm two
        echo three >b; git stash -q; git stash pop -q; git commit -qam three
        git checkout -q main; echo four >a; git commit -qam four; git rebase -q main side
        git clone -q --no-local . "$TMPDIR/copy"; git -C "$TMPDIR/copy" commit -qm far --allow-empty
        git -c fetch.unpackLimit=1 fetch -q "$TMPDIR/copy" side:far
        git gc -q --prune=now; git gc -q; git repack -qad; git maintenance run --quiet
        git fsck --no-dangling; git log -1 --format=%s far"""
    [result] = await results(script(project, steps))
    assert result.strip() == "far"
    assert pack.stat().st_nlink == 2


@pytest.mark.slow
@pytest.mark.parametrize("guarded_files", [capture.MAX_GUARDED_FILES, 0])
async def test_a_linked_pack_is_out_of_reach(results, project, pack, guarded_files, monkeypatch):
    monkeypatch.setattr(capture, "MAX_GUARDED_FILES", guarded_files)
    await results(script(project, DESTROY))
    assert pack.stat().st_nlink == 2
    git(project, "fsck", "--full")


@pytest.mark.slow
async def test_what_can_be_neither_copied_nor_linked_is_out_of_reach(results, project, monkeypatch):
    commit(project, {"a": "one\n"})
    git(project, "gc", "-q")
    [pack] = project.glob(".git/objects/pack/*.pack")
    monkeypatch.setattr(capture, "LARGE_PACK_BYTES", pack.stat().st_size)
    monkeypatch.setattr(capture, "MAX_COPY_BYTES", 0)
    monkeypatch.setattr(FolderCopier, "_link", lambda self, name: False)
    await results(script(project, DESTROY))
    git(project, "fsck", "--full")


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "rm -rf .git/*",
        "find . -mindepth 1 -delete",
        "git branch -D loose; git stash clear; git reflog expire --expire=now --all; git prune",
        "git reset -q --hard; git stash; git stash pop; git gc -q --prune=now",
        EVERY_OBJECT.format(": >$f"),
    ],
)
async def test_undo_brings_back_what_a_script_destroys(results, runner, project, home, command):
    checkout, call = Checkout(project, home), script(project, command)
    checkout.sh(PROJECT.format(options=""))
    was = checkout.picture(), picture(project)
    await results(call)
    assert checkout.picture() != was[0]
    await operations.undo(runner._runtime, "s", UndoRequest())
    assert (checkout.picture(), picture(project)) == was


@pytest.mark.slow
async def test_a_linked_pack_is_copied_before_a_run_in_full_mode(results, runner, project, pack):
    await results("touch made")
    assert pack.stat().st_nlink == 2
    await results(script(project, OVERWRITE), session="other", mode="full")
    assert pack.stat().st_size == 0
    await operations.undo(runner._runtime, "other", UndoRequest())
    git(project, "fsck", "--full")


@pytest.mark.slow
async def test_the_work_of_a_run_in_a_worktree_is_no_change_here(results, project, home):
    commit(project, {"a": "one\n"})
    checkout = Checkout(project, home)
    for text in ("two", "three"):
        before = checkout.record()
        await results(f"echo {text} >a; git commit -qam {text}; echo {text} >b", worktree=True)
        assert text in git(project, "log", "--all", "--format=%s")
        assert git_state.between(checkout.store, before, checkout.record()) == {}
