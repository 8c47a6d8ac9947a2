import py_compile
import shutil

import pytest

from tests.settings.support import commit_all, git, put, skill, vouch
from treadle.core.errors import UsageError
from treadle.settings import trust


@pytest.fixture(autouse=True)
def trusted(home, project):
    put(project / ".treadle/config.toml", 'mode = "full"')
    put(project / ".treadle/hooks/check.py", "pass")
    vouch(home, project)
    assert trust.is_trusted(home, project)


@pytest.mark.parametrize(
    "name",
    [
        ".treadle/config.toml",
        ".treadle/hooks/check.py",
        ".treadle/plugins/new.py",
        ".mcp.json",
        ".treadle/agents/a.md",
        ".claude/agents/a.md",
    ],
)
def test_a_change_takes_trust_away_and_is_named(name, home, project):
    put(project / name, "# changed")
    assert not trust.is_trusted(home, project)
    now = trust.fingerprint(home, project)
    assert list(dict(now.items() ^ trust.last_trusted(home, project, now).items())) == [name]


def test_a_removal_takes_trust_away(home, project):
    (project / ".treadle/hooks/check.py").unlink()
    assert not trust.is_trusted(home, project)


def test_code_skills_and_templates_can_change(home, project):
    put(project / "main.py", "")
    put(project / ".treadle/prompts/a.md", "Hello")
    skill(project / ".treadle/skills", "pdf")
    assert trust.is_trusted(home, project)


def test_only_bytecode_that_python_checks_against_its_source_is_passed_over(home, project):
    source, modes = project / ".treadle/hooks/check.py", py_compile.PycInvalidationMode
    py_compile.compile(source, invalidation_mode=modes.TIMESTAMP)
    assert trust.is_trusted(home, project)
    py_compile.compile(source, invalidation_mode=modes.UNCHECKED_HASH)
    assert not trust.is_trusted(home, project)


def test_a_link_stands_for_what_it_leads_to(home, project):
    script = put(project / "scripts/lint", "one")
    (project / ".treadle/scripts").symlink_to(script.parent)
    vouch(home, project)
    script.write_text("two")
    assert not trust.is_trusted(home, project)


def test_looping_links_end_the_walk(home, project, monkeypatch):
    monkeypatch.setattr(trust, "MAX_ENTRIES", 100)
    for name in "ab":
        (project / ".treadle" / name).symlink_to(".")
    assert not trust.is_trusted(home, project)
    with pytest.raises(UsageError, match="too many"):
        trust.fingerprint(home, project)


def test_a_worktree_with_the_same_files_is_trusted_and_revoked_with_its_repository(home, project):
    commit_all(project)
    tree = project.with_name("tree")
    git(project, "worktree", "add", tree)
    assert trust.is_trusted(home, tree)
    put(tree / ".treadle/hooks/check.py", "other")
    assert not trust.is_trusted(home, tree)
    vouch(home, tree)
    assert trust.is_trusted(home, tree) and trust.is_trusted(home, project)
    assert trust.revoke(home, tree)
    assert not trust.is_trusted(home, project)


def test_a_copy_is_not_trusted_even_if_it_claims_to_be_a_worktree(home, project):
    commit_all(project)
    git(project, "worktree", "add", project.with_name("tree"))
    assert not trust.is_trusted(home, shutil.copytree(project, project.with_name("copy")))
    claimant = shutil.copytree(project.with_name("tree"), project.with_name("claimant"))
    assert not trust.is_trusted(home, claimant)


def test_a_damaged_record_trusts_nothing_and_can_be_replaced(home, project):
    next((home / "trust").iterdir()).write_text("{")
    assert not trust.is_trusted(home, project)
    vouch(home, project)
    assert trust.is_trusted(home, project)
