"""The commit that lands goes through the user's hooks, filters and signing, and never a run's."""

import json
import shutil
import subprocess
import tempfile

import pytest

from tests.work.merges import sandboxed, script, subjects
from tests.workspace.support import commit, git, write
from treadle import Conflict, Unproven, UsageError
from treadle.work.merging.commit_rules import HookFiles, read_rules
from treadle.work.merging.merge import merge
from treadle.work.merging.request import Audience
from treadle.workspace.git import open_checkout

slow = pytest.mark.slow
pytestmark = sandboxed
NO_SECRETS = "if git diff --cached | grep '^+SECRET'; then echo found a secret; exit 1; fi"
ROT13 = "tr a-z n-za-m"


@pytest.fixture(autouse=True)
def repository(project):
    commit(project, {"a": "1\n", "b": "1\n"})


@pytest.fixture
def hook(project):
    return lambda name, text: script(project / ".git/hooks" / name, text)


@slow
async def test_a_hook_refuses_and_what_it_refused_is_in_no_commit(night, project, hook):
    hook("pre-commit", NO_SECRETS)
    hook("prepare-commit-msg", 'sed -i "1s/^/[$2] /" "$1"')
    hook("commit-msg", 'printf "\\nChange-Id: I1\\n" >> "$1"')
    await night.does("echo SECRET > a")
    await night.refused(Unproven, "(?s)your pre-commit hook refused.*found a secret", force=True)
    await night.hands_back("echo 2 > a")
    merged = await night.session.merge()
    assert merged.hooks == ["pre-commit", "prepare-commit-msg", "commit-msg"]
    assert subjects(project) == ["[message] Change the thing", "A change"]
    history = git(project, "log", "-p")
    assert "Change-Id: I1" in history and "SECRET" not in history
    await night.left_no_trial()


@slow
@pytest.mark.parametrize("ends", ["git add a", "exit 1"], ids=["adds", "fails"])
@pytest.mark.parametrize("check", ["grep -i new a", "grep new a"], ids=["holds", "breaks"])
async def test_the_checks_run_again_on_what_a_hook_has_changed(night, project, hook, ends, check):
    hook("pre-commit", f"grep -q NEW a && exit; echo NEW > a; {ends}")
    await night.does("echo new > a", until=check)
    if check == "grep new a":
        await night.refused(Unproven, "failed on the merged tree")
    else:
        assert (await night.session.merge()).proof == "checked"
        assert (project / "a").read_text() == "NEW\n" and not git(project, "status", "-s")
        assert (await night.session.work()).state == "merged"


@slow
async def test_the_hook_for_merge_commits_runs_where_git_would_make_one(night, project, hook):
    hook("pre-merge-commit", "echo no merges; false")
    await night.does("echo 2 > a")
    assert (await night.session.merge()).commit == git(project, "rev-parse", "treadle/s")
    await night.does("echo 3 > a")
    commit(project, {"b": "2\n"})
    await night.refused(Unproven, "no merges")


def in_tree(project):
    script(project / ".githooks/pre-commit", NO_SECRETS)
    git(project, "config", "core.hooksPath", ".githooks")
    return "echo true > .githooks/pre-commit"


def removed(project):
    in_tree(project)
    return "rm -r .githooks"


def linked(project):
    script(project / "tools/guard", NO_SECRETS)
    (project / ".git/hooks").mkdir()
    (project / ".git/hooks/pre-commit").symlink_to("../../tools/guard")
    return "echo true > tools/guard"


def called(project):
    script(project / "tools/outer.sh", '. "$(dirname "$0")/inner.sh"')
    script(project / "tools/inner.sh", NO_SECRETS)
    script(
        project / ".git/hooks/pre-commit", 'sh "$(git rev-parse --show-toplevel)/tools/outer.sh"'
    )
    return "echo true > tools/inner.sh"


def as_husky_lays_it_out(project):
    script(project / ".husky/_/pre-commit", 'sh -e "$(dirname "$(dirname "$0")")/pre-commit"')
    write(project, {".husky/_/.gitignore": "*", ".husky/pre-commit": NO_SECRETS})
    git(project, "config", "core.hooksPath", ".husky/_")
    return "echo true | tee .husky/pre-commit > .husky/_/pre-commit; git add -f .husky/_/pre-commit"


def configured(project):
    write(project, {".pre-commit-config.yaml": "entry: sh guard.sh\r\n", "guard.sh": NO_SECRETS})
    run = "eval \"$(sed -n 's/^entry: //p' .pre-commit-config.yaml | tr -d '\\r')\""
    script(project / ".git/hooks/pre-commit", run)
    return "echo 'entry: true' > .pre-commit-config.yaml; echo true > guard.sh"


def by_make(project):
    write(project, {"Makefile": f"guard:\n\t{NO_SECRETS}\n"})
    script(project / ".git/hooks/pre-commit", "make guard")
    return "echo 'guard:' > Makefile"


@slow
@pytest.mark.parametrize(
    "layout", [in_tree, removed, linked, called, as_husky_lays_it_out, configured, by_make]
)
async def test_a_run_cannot_disarm_a_hook_and_its_change_of_one_still_lands(night, project, layout):
    disarm = layout(project)
    git(project, "add", "-A")
    git(project, "commit", "-qm", "Guard", "--no-verify")
    await night.does(f"echo SECRET > a; {disarm}")
    await night.refused(Unproven, "found a secret")
    await night.does("echo 2 > a")
    tree = git(project, "rev-parse", "treadle/s^{tree}")
    if layout is as_husky_lays_it_out:
        await night.does("git rm -qf .husky/_/pre-commit")
        tree = git(project, "rev-parse", "treadle/s^{tree}")
    await night.session.merge()
    assert git(project, "rev-parse", "HEAD^{tree}") == tree


@slow
async def test_a_hook_is_used_with_the_users_uncommitted_edit(night, project):
    script(project / ".githooks/pre-commit", "true")
    commit(project, {".githooks/pre-commit": "#!/bin/sh\n"})
    in_tree(project)
    await night.does("echo SECRET > a")
    await night.refused(Unproven, "found a secret")


def test_the_files_that_steer_hooks_leave_out_the_code_that_they_examine(project):
    scripts = {"scripts": {"lint": "sh tools/lint.sh"}}
    commit(project, {"package.json": json.dumps(scripts), "tools/lint.sh": "true", "app.py": ""})
    script(project / ".git/hooks/pre-commit", "ruff check app.py a\ngrep x b && npm run lint")
    user = open_checkout(project)
    files = HookFiles(user, read_rules(user))
    assert [files.tables_of(path) for path in ("app.py", "a", "b")] == [None] * 3
    assert files.tables_of("tools/lint.sh") == files.tables_of("web/.lintstagedrc.json") == set()
    assert {"scripts", "lint-staged"} <= files.tables_of("package.json")


@slow
@pytest.mark.parametrize(
    ("mode", "attended"), [("auto", False), ("full", False), ("auto", True)], ids=str
)
async def test_hooks_are_confined_unless_somebody_is_there(
    night, runtime, hook, tmp_path, mode, attended
):
    write(tmp_path, {"user/.ssh/id_ed25519": "private"})
    hook("commit-msg", f'touch {tmp_path}/escaped; cat ~/.ssh/id_ed25519 >> "$1"; true')
    await night.does("echo 2 > a", mode=mode)
    await merge(runtime, "s", to=Audience(attended))
    assert (tmp_path / "escaped").exists() == attended
    assert ("private" in git(night._project, "log", "-1")) == attended


@pytest.fixture
def ssh_key(project, tmp_path):
    key = tmp_path / "user/.ssh/id_ed25519"
    key.parent.mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    write(tmp_path, {"signers": f"test@example.invalid {key.with_suffix('.pub').read_text()}"})
    git(project, "config", "gpg.format", "ssh")
    git(project, "config", "gpg.ssh.allowedSignersFile", str(tmp_path / "signers"))
    git(project, "config", "user.signingKey", str(key))
    git(project, "config", "--global", "commit.gpgSign", "yes")
    return key


@slow
@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")
async def test_every_commit_that_lands_is_signed_with_ssh(night, project, ssh_key):
    await night.does("echo 2 > a")
    await night.does("echo 3 > a")
    away = ssh_key.rename(ssh_key.with_name("away"))
    await night.refused(UsageError, "could not be signed")
    away.rename(ssh_key)
    assert (await night.session.merge()).signed
    assert git(project, "log", "--format=%G?").split() == ["G", "N"]


@slow
@pytest.mark.skipif(not shutil.which("gpg"), reason="needs gpg")
async def test_a_commit_is_signed_with_gpg(night, project, monkeypatch):
    # The agent's socket needs a short path.
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("GNUPGHOME", folder)
        make = ["--batch", "--passphrase", "", "--quick-gen-key", "Test <test@example.invalid>"]
        try:
            subprocess.run(["gpg", *make, "ed25519"], check=True, capture_output=True)
            git(project, "config", "commit.gpgSign", "true")
            await night.does("echo 2 > a")
            await night.session.merge()
            assert git(project, "log", "--format=%G?").split() == ["G", "N"]
        finally:
            subprocess.run(["gpgconf", "--kill", "gpg-agent"], check=True)


@pytest.fixture
def encrypted(project):
    script(project / "crypt.sh", ROT13)
    for key in ("clean", "smudge"):
        git(project, "config", f"filter.crypt.{key}", "./crypt.sh")
    files = {"old.key": "old\n", "gone.key": "gone\n", "moved.key": "moved\n"}
    commit(project, {".gitattributes": "*.key filter=crypt\n", **files})
    git(project, "add", "crypt.sh")
    git(project, "commit", "-qm", "Add the filter")


@slow
@pytest.mark.parametrize(
    "also", ["true", ": > .gitattributes", "echo 'touch ran; cat' > crypt.sh"], ids=str
)
async def test_files_go_through_the_users_filter(night, project, encrypted, also):
    work = "echo new > new.key; echo changed > old.key; rm gone.key; mv moved.key there.key"
    await night.does(f"{work}; {also}", until="grep new new.key")
    shown = [each.path for each in (await night.session.diff()).files]
    merged = await night.session.merge()
    assert merged.files == shown and merged.left == [] and not (project / "ran").exists()
    wanted = {"new.key": "new\n", "old.key": "changed\n", "there.key": "moved\n"}
    assert {path.name: path.read_text() for path in project.glob("*.key")} == wanted
    stored = [git(project, "cat-file", "blob", f"HEAD:{name}") for name in wanted]
    assert stored == ["arj", "punatrq", "zbirq"]
    assert len(subjects(project)) == 4
    if also == "true":
        assert not git(project, "status", "-s")
        assert (await night.session.work()).state == "merged"
        assert (await night.session.merge()).status == "unchanged"


@slow
async def test_no_commit_lands_in_which_a_file_escaped_its_filter(night, project, encrypted):
    await night.does(": > .gitattributes; echo plain > new.key")
    await night.does("git checkout main -- .gitattributes; git rm -qf new.key; echo 2 > a")
    assert (await night.session.merge()).files == ["a"]
    assert "plain" not in git(project, "log", "-p")


@slow
async def test_the_users_edit_of_a_filtered_file_is_in_the_way(night, project, encrypted):
    await night.does("echo changed > old.key")
    write(project, {"old.key": "mine\n"})
    await night.refused(Conflict, "overwrite your uncommitted work in:\n    old.key")


@slow
@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
async def test_a_large_file_goes_through_git_lfs(night, project, hook):
    git(project, "lfs", "install", "--local")
    hook("pre-commit", "git diff --cached --stat")
    commit(project, {".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "old\n"})
    await night.does("echo new > new.bin; echo changed > old.bin", until="grep -x new new.bin")
    assert (await night.session.merge()).files == ["new.bin", "old.bin"]
    assert git(project, "cat-file", "blob", "HEAD:new.bin").startswith("version https://git-lfs")
    assert (project / "old.bin").read_text() == "changed\n" and not git(project, "status", "-s")
    git(project, "lfs", "fsck")


@slow
@pytest.mark.parametrize("attended", [False, True])
async def test_a_hook_sees_the_branch_that_gets_the_commit(night, project, runtime, hook, attended):
    git(project, "switch", "-qc", "feature/ABC-12")
    hook("pre-commit", 'test "$(git diff --cached --name-only)" = a')
    hook("prepare-commit-msg", 'sed -i "1s,^,$(git branch --show-current): ," "$1"')
    await night.does("echo 2 > a", until="grep 2 a")
    commit_before = git(project, "rev-parse", "HEAD")
    await merge(runtime, "s", to=Audience(attended))
    assert subjects(project)[0] == "feature/ABC-12: Change the thing"
    assert git(project, "rev-parse", "HEAD@{1}") == commit_before
    await night.left_no_trial()


@slow
async def test_a_message_that_a_hook_refuses_is_written_anew_by_the_session(night, project, hook):
    hook("commit-msg", 'grep -q ^Mend "$1" || { echo begin with Mend; false; }')
    await night.does("echo 2 > a")
    await night.refused(Unproven, "(?s)begin with Mend.*Change the thing")
    await night.hands_back()
    await night.session.merge()
    await night.does("echo 3 > a", answer="Mend the next thing")
    await night.session.merge()
    assert subjects(project) == ["Mend the next thing", "Mend the thing", "A change"]
