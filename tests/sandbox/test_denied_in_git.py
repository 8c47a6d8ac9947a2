"""Ordinary git work succeeds beside tracked files that the sandbox hides, and leaves them alone."""

import json
import subprocess

import pytest

from treadle.sandbox.git_index import Index
from treadle.testing import bash, call, say

pytestmark = pytest.mark.slow
DENIED = {
    ".env.example": "EXAMPLE=hush\n",
    "private/x": "hush\n",
    "private/deep er/run.sh": "hush\n",
    "private/empty": "",
    "kube.yaml": "token: hush\n",
    "user/.npmrc": "//registry.example/:_authToken=npm_hush0123456789abcdefghijklmnopqrstuv\n",
}
WORK = """set -e
echo b >> a; git stash -q; git stash pop -q; git checkout -q .; git reset -q --hard
echo c > c; git stash -qu; git stash pop -q; git add -A; git commit -qm added
echo d >> a; git commit -qam changed; git reset -q HEAD~; git commit -qam changed; git clean -fdq
echo "status: [$(git status --short)]"
"""


@pytest.fixture(autouse=True)
def tracked_credentials(project, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(project / "kube.yaml"))
    monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(project / "user/.npmrc"))


def git(cwd, *arguments):
    done = subprocess.run(["git", *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.rstrip()


def commit(project, *options):
    git(project, "init", "-qb", "main", *options)
    rules = {"permissions": {"deny": ["Read(.env.*)", "Read(./private/**)"]}}
    for name, text in {**DENIED, "a": "a\n", ".claude/settings.json": json.dumps(rules)}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    (project / "private/deep er/run.sh").chmod(0o755)
    (project / "private/link").symlink_to("x")
    git(project, "add", "-A")
    git(project, "commit", "-qm", "first")


@pytest.mark.parametrize("worktree", [False, True])
async def test_git_work_leaves_denied_files_as_they_were(way, project, results, worktree):
    commit(project)
    if not worktree:
        (project / "private/x").write_text("hush, and not committed\n")
        (project / ".env.local").write_text("hush\n")
    before = git(project, "status", "--short"), git(project, "diff")
    looking = "grep -r hush .; git log -p; git diff; git grep hush HEAD; cat priv*/x .env.e*"
    work, seen, shown = await results(WORK, looking, "git show HEAD:private/x", worktree=worktree)
    assert "status: []" in work and "exit status" not in work, work
    assert "hush" not in seen and "+d" in seen, seen
    assert "unsandboxed" not in work and "forbids" in shown
    branch = "treadle/s" if worktree else "main"
    assert git(project, "diff", "--name-status", f"{branch}~2", branch) == "M\ta\nA\tc"
    assert (git(project, "status", "--short"), git(project, "diff")) == before
    assert {line[0] for line in git(project, "ls-files", "-v").splitlines()} == {"H"}
    git(project, "fsck")


async def test_a_check_adds_everything_and_reads_none_of_it(project, run, model):
    commit(project)
    model.script(bash("echo b >> a"), say("done"))
    check = "git add -A && ! cat priv*/x && grep b a"
    assert (await run(worktree=True, until=[check])).status == "completed"
    assert git(project, "diff", "--name-status", "main", "treadle/s") == "M\ta"


async def test_a_reviewer_sees_no_change_in_them(way, project, results):
    commit(project)
    (status,) = await results('echo "[$(git status --short; git diff)]"', mode="read-only")
    assert "[]" in status


async def test_with_the_cache_lost_git_fails_and_deletes_nothing(project, results):
    commit(project)
    lost, after = await results("git read-tree HEAD; git commit -am lost", "git add -A; echo $?")
    assert "exit status" in lost and "\n0" in f"\n{after}"
    assert git(project, "log", "--format=%s") == "first"
    assert git(project, "status", "--short") == ""


@pytest.mark.parametrize(("version", "algorithm"), [(2, "sha1"), (3, "sha256"), (4, "sha1")])
def test_each_form_of_index_is_read_and_stays_valid(project, version, algorithm):
    commit(project, f"--object-format={algorithm}")
    (project / ("long" * 50)).touch()
    git(project, "add", *["-N"] * (version > 2), "long" * 50)
    git(project, "update-index", f"--index-version={version}")
    before = git(project, "ls-files", "-s"), git(project, "status", "--short")
    index = Index(project / ".git/index", algorithm)
    entries = index.entries([b"private"])
    names = git(project, "ls-files", "private").splitlines()
    assert [each.name.decode() for each in entries] == names
    (other := project / ".git/other").write_text("five\n")
    index.cache({entries[-1]: other.stat()})
    assert f"ino: {other.stat().st_ino}" in git(project, "ls-files", "--debug", "private/x")
    git(project, "fsck")
    assert (git(project, "ls-files", "-s"), git(project, "status", "--short")) == before


async def test_a_review_after_a_run_finds_only_the_runs_change(project, results, runner, model):
    commit(project)
    await results("echo b >> a")
    model.script(call("submit_review", summary="Fine.", findings=[]), when="+b")
    await runner.review(model=model.name, base_url=model.url, cwd=project)
    asked = model.requests[-1].text
    assert "+b" in asked and "private/x" not in asked and "hush" not in asked


def branch_off(project):
    """Makes a branch that changes, adds and removes closed files, and one open file."""
    commit(project)
    git(project, "checkout", "-qb", "other")
    for name in ("a", ".env.example", "kube.yaml", "private/new", ".claude/settings.json"):
        with open(project / name, "a") as file:
            file.write("\n")
    git(project, "rm", "-q", "private/x")
    git(project, "add", "-A")
    git(project, "commit", "-qm", "second")
    git(project, "checkout", "-q", "main")


async def test_a_checkout_in_a_worktree_reverts_no_closed_file(project, results):
    branch_off(project)
    said, _ = await results("git checkout -qB treadle/s other", "echo b > b", worktree=True)
    assert git(project, "diff", "--name-status", "other", "treadle/s") == "A\tb"
    assert "up to date" in said


async def test_the_index_is_no_way_to_write_a_closed_file(project, results):
    branch_off(project)
    forge = "git update-index --cacheinfo 100644,$(echo x | git hash-object -w --stdin),kube.yaml"
    (said,) = await results(f"{forge}; git rm -q --cached '*.example'", worktree=True)
    assert "as they were: .env.example, kube.yaml" in said
    assert git(project, "diff", "main", "treadle/s") == ""


async def test_in_the_users_checkout_the_files_that_stay_behind_are_named(project, results):
    branch_off(project)
    (said,) = await results("git checkout -q other 2>/dev/null")
    assert "as they were: .claude/settings.json, .env.example, kube.yaml, private/new" in said
    assert (project / "kube.yaml").read_text() == DENIED["kube.yaml"]
