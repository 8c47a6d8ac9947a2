import math
import shutil

import pytest

from tests.workspace.support import arm, commit, git, picture, write
from treadle.workspace.git import GitError, open_checkout
from treadle.workspace.worktrees import merging
from treadle.workspace.worktrees.commits import commit_all
from treadle.workspace.worktrees.lifecycle import create_worktree, prune_worktrees
from treadle.workspace.worktrees.merging import Conflict
from treadle.workspace.worktrees.worktree import Worktree

LINES = "1\n2\n3\n4\n5\n"


@pytest.fixture
def tree(home, project):
    commit(project, {"a": LINES, "b": "b\n", "c": "c\n", ".gitignore": "*.log\n"})
    create_worktree(made := Worktree.named(home, "s"), project)
    return made


def merge(project):
    user = open_checkout(project)
    head = user.text("rev-parse", "HEAD")
    return merging.into_checkout(user, head, merging.merge_commit(user, head, "treadle/s", "Merge"))


def test_a_merge_keeps_what_is_staged_unstaged_and_untracked(tree, project):
    commit(tree.path, {"a": LINES.replace("1", "one"), "new": ""})
    commit(project, {"a": LINES.replace("5", "five")})
    write(project, {"b": "staged\n", "c": "unstaged\n", "d": ""})
    git(project, "add", "b")
    status = git(project, "status", "--porcelain")
    assert merge(project) == ["a", "new"]
    assert (project / "a").read_text() == "one\n2\n3\n4\nfive\n"
    assert git(project, "status", "--porcelain") == status
    assert git(project, "rev-parse", "HEAD^2") == git(tree.path, "rev-parse", "HEAD")
    assert merge(project) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("theirs", "mine", "how"),
    [
        ("a", "a", "committed"),
        ("a", "a", "unstaged"),
        ("a", "a", "only staged"),
        ("x.log", "x.log", "unstaged"),
        ("x.log", "x.log/kept", "unstaged"),
        ("x.log/new", "x.log", "unstaged"),
    ],
)
def test_a_conflict_changes_nothing_and_names_the_file(tree, project, theirs, mine, how):
    commit(tree.path, {theirs: "theirs\n", "b": "fine\n"})
    (commit if how == "committed" else write)(project, {mine: "mine\n"})
    if how == "only staged":
        git(project, "add", "a")
        write(project, {"a": LINES})
    was = picture(project), git(project, "ls-files", "-s"), git(project, "rev-parse", "HEAD")
    with pytest.raises(Conflict) as raised:
        merge(project)
    assert raised.value.paths == [theirs]
    assert was == (picture(project), git(project, "ls-files", "-s"), git(project, "rev-parse", "@"))


def test_a_merge_that_git_left_half_written_is_finished(tree, project):
    git(tree.path, "rm", "-q", "c")
    commit(tree.path, {"a": "new a\n", "b": "new b\n", "d/e": "e\n"})
    write(project, {"a": "new a\n", "d/e": "e\n"})
    (project / "b").unlink()
    (project / "c").unlink()
    merge(project)
    assert picture(project) == picture(tree.path) and not git(project, "status", "--porcelain")


def test_a_folder_that_became_a_link_is_committed_and_merged(home, project):
    commit(project, {"d/e": "", "f/e": "other"})
    create_worktree(tree := Worktree.named(home, "s"), project)
    for top in (tree.path, project):
        shutil.rmtree(top / "d")
        (top / "d").symlink_to("f")
    git(tree.path, "init", "-q", "inner")
    assert commit_all(tree, "Work") == ["inner/"]
    assert merge(project) == ["d", "d/e"] and not git(project, "status", "--porcelain")


def test_a_branch_takes_a_merge_once_with_no_checkout(tree, project):
    commit(tree.path, {"b": "theirs\n"})
    commit(project, {"c": "ours\n"})
    git(project, "branch", "task")
    first, again = (
        merging.into_branch(open_checkout(project), "task", "treadle/s", "Merge") for _ in range(2)
    )
    assert first == again == git(project, "rev-parse", "task")
    assert git(project, "show", "task:b") == "theirs" and (project / "b").read_text() == "b\n"


def test_no_program_that_the_repository_names_is_run(home, project, tmp_path):
    commit(project, {".gitattributes": "*.bin filter=x\n* diff=x\n", "a": "", "old.bin": "1"})
    arm(project, trap := tmp_path / "ran")
    create_worktree(tree := Worktree.named(home, "s"), project)
    write(tree.path, {"a": "new", "new.bin": "must not be committed raw"})
    assert commit_all(tree, "Work") == ["new.bin"]
    assert merge(project) == ["a"] and not trap.exists()


def test_nothing_is_committed_to_another_branch(tree):
    git(tree.path, "switch", "-qc", "release")
    with pytest.raises(GitError, match="off its branch"):
        commit_all(tree, "Work")


def test_a_branch_of_the_users_is_not_taken_over(tree, home, project):
    git(project, "branch", "treadle/mine")
    for name, fault in (("mine", "already a branch"), ("a..b", "cannot name a branch")):
        with pytest.raises(GitError, match=fault):
            create_worktree(Worktree.named(home, name), project)


def test_only_worktrees_with_no_unmerged_work_are_removed(tree, home, project):
    write(tree.path, {"new": ""})
    assert prune_worktrees(home, math.inf) == []
    commit_all(tree, "Work")
    assert prune_worktrees(home, math.inf) == []
    merge(project)
    assert prune_worktrees(home, math.inf, {tree}) == prune_worktrees(home, 0) == []
    assert prune_worktrees(home, math.inf) == [tree]
    assert not tree.path.exists() and git(project, "branch") == "* main"
