"""Where a fleet session's work is read on a machine that has no clone of it."""

from types import SimpleNamespace

import pytest

from tests.workspace.support import commit, git
from treadle.clones import WORKSPACE, Workspace
from treadle.core.grant import RunSettings
from treadle.work.fleet.repositories import find_repository
from treadle.workspace.git import Git


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
def test_the_home_can_fetch_from_a_remote_with_either_hash(project, tmp_path, monkeypatch, hashes):
    git(project, "init", "-q", "-b", "main", f"--object-format={hashes}")
    commit(project, {"a": "1"})
    start = git(project, "rev-parse", "HEAD").strip()
    settings = WORKSPACE.set(RunSettings("/nowhere", ""), Workspace(str(project), start, "", ""))
    monkeypatch.chdir("/")
    found = find_repository(tmp_path / "reader", SimpleNamespace(settings=settings), None)
    found.fetch(start)
    assert not found.is_users and Git(found.top).commit_id(start)
