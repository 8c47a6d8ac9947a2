import time

import pytest

from tests.workspace.support import commit
from treadle.workspace import remote_clones
from treadle.workspace.git import Blob, Git, GitError


def test_a_silent_failure_still_has_a_reason(project):
    with pytest.raises(GitError, match=r"git config failed: exit status 1$"):
        Git(project).run("config", "--get", "no.such")


def test_git_waits_for_a_worktree_that_another_git_is_adding(project, tmp_path, monkeypatch):
    commit(project, {"a": "1"})
    git = Git(project)
    git.run("worktree", "add", str(tmp_path / "theirs"))
    half_written = project / ".git/worktrees/theirs/commondir"
    half_written.write_text("")
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with pytest.raises(GitError, match="commondir"):
        git.run("worktree", "add", "--detach", str(tmp_path / "ours"))
    monkeypatch.setattr(time, "sleep", lambda seconds: half_written.write_text("../..\n"))
    git.run("worktree", "add", "--detach", str(tmp_path / "ours"))
    assert (tmp_path / "ours/a").exists()


def test_many_pairs_are_compared_as_each_is_alone_and_a_lost_one_is_left_out(project):
    git = Git(project)
    git.run("init")
    one, two = (git.text("hash-object", "-w", "--stdin", input=text) for text in (b"1", b"2"))
    contents = [{}, {"a": one, "x:\ny": one}, {"a": two, "b/c": one}]
    empty, first, second = (
        git.edited_tree(None, {path: Blob("100644", id) for path, id in files.items()})
        for files in contents
    )
    pairs = [(first, first), (empty, first), (second, second), (first, second), (empty, empty)]
    found = git.many_tree_changes([*pairs[:2], ("1" * 40, first), *pairs])
    assert found == {pair: git.tree_changes(*pair) for pair in pairs}
    assert sorted(found[first, second]) == ["a", "b/c", "x:\ny"]
    assert git.many_tree_changes([]) == {}


def test_a_remote_is_reached_with_the_users_own_ssh_command(project, tmp_path, monkeypatch):
    commit(project, {"a": "1"})
    # It runs here what ssh would run on the host. Plain ssh is not to be started at all.
    (tmp_path / "ssh").write_text("#!/bin/sh\nexit 255\n")
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("GIT_SSH_VARIANT", "simple")
    monkeypatch.setenv("GIT_SSH_COMMAND", """sh -c 'eval "$2"' ssh""")
    listed = remote_clones.list_refs(f"localhost:{project}", "HEAD")
    assert listed == {"HEAD": Git(project).commit_id("HEAD")}
