"""A merge works in each kind of repository and checkout that git has."""

import pytest

from tests.work.merges import sandboxed, script
from tests.workspace.support import commit, git, write
from treadle import Conflict

pytestmark = [sandboxed, pytest.mark.slow]


@pytest.mark.parametrize("rule", ["autocrlf", "attributes"])
async def test_a_file_that_was_committed_with_crlf_is_no_uncommitted_work(night, project, rule):
    commit(project, {"old": "1\r\n", "edited": "1\r\n"})
    if rule == "autocrlf":
        git(project, "config", "core.autocrlf", "true")
    else:
        commit(project, {".gitattributes": "* text=auto\n"})
    await night.does("printf '2\\r\\n' | tee -a edited >> old")
    write(project, {"edited": "mine\r\n"})
    assert (await night.refused(Conflict, "uncommitted work")).paths == ["edited"]
    write(project, {"edited": "1\r\n"})
    await night.session.merge()
    assert (project / "old").read_bytes() == b"1\r\n2\r\n" and not git(project, "status", "-s")


@pytest.mark.parametrize("kind", ["sha256", "sparse"])
async def test_the_diff_is_what_lands(night, project, kind):
    if kind == "sha256":
        git(project, "init", "-q", "-b", "main", "--object-format=sha256")
    commit(project, {"a": "1\n", "in/x": "1", "out/y": "1"})
    if kind == "sparse":
        git(project, "sparse-checkout", "set", "--sparse-index", "in")
    script(project / ".git/hooks/pre-commit", "git diff --cached --stat")
    await night.does("echo 2 > a; rm in/x; mkdir -p out new; touch out/z new/n", until="grep 2 a")
    assert (await night.session.work()).state == "verified"
    commit(project, {"b": "2\n"})
    shown = [each.path for each in (await night.session.diff()).files]
    assert (await night.session.merge()).files == shown == ["a", "in/x", "new/n", "out/z"]
    assert not git(project, "status", "-s")
    assert git(project, "ls-files").split() == ["a", "b", "new/n", "out/y", "out/z"]


async def test_a_merge_into_a_detached_head_lasts_while_head_has_it(night, project):
    commit(project, {"a": "1\n"})
    git(project, "switch", "-q", "--detach")
    await night.does("echo 2 > a")
    await night.session.merge()
    assert (await night.session.work()).text == "merged into HEAD"
    git(project, "switch", "-q", "main")
    assert (await night.session.work()).state == "unchecked"


async def test_orig_head_leads_back_to_before_the_merge(night, project):
    commit(project, {"a": "1\n"})
    git(project, "reset", "-q", "HEAD")
    commit(project, {"b": "1\n"})
    before = git(project, "rev-parse", "HEAD")
    await night.does("echo 2 > a")
    await night.session.merge()
    assert git(project, "rev-parse", "ORIG_HEAD") == before
