import pytest

from treadle.workspace.git import Blob, Git, GitError


def test_a_silent_failure_still_has_a_reason(project):
    with pytest.raises(GitError, match=r"git config failed: exit status 1$"):
        Git(project).run("config", "--get", "no.such")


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
