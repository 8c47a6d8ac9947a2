import pytest

from treadle.workspace.git import Git, GitError


def test_a_silent_failure_still_has_a_reason(project):
    with pytest.raises(GitError, match=r"git config failed: exit status 1$"):
        Git(project).run("config", "--get", "no.such")
