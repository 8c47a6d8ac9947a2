import contextlib
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from treadle.workspace import folder_scan, git_state
from treadle.workspace.git import GitError
from treadle.workspace.git_state import capture, disk, objects
from treadle.workspace.snapshots import store_for

ENV = {
    "GIT_AUTHOR_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@localhost",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@localhost",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_OPTIONAL_LOCKS": "0",
}
PROJECT = """
git init -q -b main {options} . && echo one >a && echo one >b && git add . && git commit -qm one
git tag -a v1 -m v1 && git checkout -qb feature && echo two >a && git commit -qam two
git checkout -q main && git gc -q && git branch loose $(git commit-tree -m loose HEAD^{{tree}})
for n in 1 2 3; do echo stash$n >a; git stash -qm s$n; done
echo staged >b && git add b && echo later >c && git add -N c && echo x >>.git/info/exclude
"""
PICTURE = """
git symbolic-ref -q HEAD || git rev-parse HEAD
git for-each-ref; git stash list --format='%H %gs'; git ls-files -s -v; git diff --cached --raw
cat .git/info/exclude .git/config; ls .git | grep -E 'MERGE_HEAD|rebase|shallow'
git fsck --full --no-dangling 2>&1
"""
EVERY_OBJECT = "for f in $(find .git/objects -type f); do chmod u+w $f; {}; done"
COMMANDS = [
    "rm -rf .git/*",
    "rm -rf .git",
    "rm -rf .git; echo gitdir: /nowhere >.git",
    "rm -rf .git; git init -q; git add .; git commit -qm anew",
    "rm -rf .git/refs",
    "rm -rf .git/refs; ln -s .. .git/refs",
    "rm -rf .git/objects/pack",
    "rm .git/objects/pack/*.idx",
    "rm .git/index",
    "chmod -R 0 .git",
    EVERY_OBJECT.format(": >$f"),
    EVERY_OBJECT.format("printf xx | dd of=$f bs=1 seek=14 conv=notrunc"),
    "for f in $(find .git -type f); do chmod u+w $f; echo junk >$f; done",
    "git commit -qam run; git gc -q; chmod u+w .git/objects/pack/*; truncate -s 99 .git/*/*/*.pack",
    "git commit -qam run; " + EVERY_OBJECT.format(": >$f"),
    "echo junk >>.git/packed-refs",
    "echo junk >.git/refs/heads/feature",
    "git branch -D feature loose; git tag -d v1",
    "git branch -D feature; git branch feature/inner",
    "git branch -m main trunk",
    "git stash clear",
    "git stash drop stash@{1}",
    "git stash drop stash@{2}; git stash drop stash@{1}",
    "git reset -q --hard; git stash; git stash pop",
    "echo run >a; git stash",
    "git reflog expire --expire=now --all; git gc -q --prune=now",
    "git commit -qam run",
    "git commit -q --amend -m amended",
    "git reset -q --hard feature",
    "git checkout -qf --detach v1",
    "git reset -q --hard; echo three >a; git commit -qam three; git merge feature",
    "git reset -q --hard; echo four >a; git commit -qam four; git rebase feature",
    "git update-index --split-index; git rm -qf --cached a",
    "git update-index --index-version 4 --skip-worktree a",
    "git pack-refs --all",
    "git rev-parse main >.git/shallow",
    "touch .git/index.lock",
]


class Checkout:
    def __init__(self, folder, home):
        self.folder, self.store = folder, store_for(home, folder)

    def sh(self, script, check=True):
        env = os.environ | ENV | {"GIT_CEILING_DIRECTORIES": str(self.folder.parent)}
        options = {"cwd": self.folder, "env": env, "capture_output": True, "text": True}
        done = subprocess.run(["sh", "-ec" if check else "-c", script], **options)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def picture(self):
        return self.sh(PICTURE, check=False)

    def record(self, confined=True):
        return git_state.record(self.store, confined)

    def run(self, script):
        """What the script changed."""
        before = self.record()
        self.sh(script, check=False)
        return git_state.between(self.store, before, self.record())

    def undo(self, *steps):
        return git_state.apply(self.store, backwards(*steps))


def backwards(*steps):
    total = {}
    for name, change in (each for step in steps for each in step.items()):
        total[name] = git_state.GitChange(total.get(name, change).before, change.after)
    return {name: each.reversed() for name, each in total.items() if each.before != each.after}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    made = Checkout(tmp_path_factory.mktemp("template"), tmp_path_factory.mktemp("unused"))
    made.sh(PROJECT.format(options=""))
    return made.folder


@pytest.fixture
def checkout(template, tmp_path):
    return Checkout(shutil.copytree(template, tmp_path / "project"), tmp_path / "treadle")


@pytest.fixture
def empty(tmp_path):
    (tmp_path / "project").mkdir()
    return Checkout(tmp_path / "project", tmp_path / "treadle")


def slow(values, but=()):
    return [each if each in but else pytest.param(each, marks=pytest.mark.slow) for each in values]


@pytest.mark.parametrize("command", slow(COMMANDS, but=["rm -rf .git/*"]))
def test_a_command_is_taken_back(checkout, command):
    was, logged = checkout.picture(), checkout.sh("git reflog --all --format='%H %gs'")
    changes = checkout.run(command)
    assert not git_state.conflicts(checkout.store, backwards(changes))
    for _ in range(2):
        assert not checkout.undo(changes)
        assert checkout.picture() == was
    assert {*logged.split("\n")} <= {*checkout.sh("git reflog --all --format='%H %gs'").split("\n")}
    checkout.sh("git commit -qam more --allow-empty; git gc -q")


class Crash(Exception):
    pass


@pytest.mark.parametrize("seed", slow(range(20), but=[0]))
def test_random_commands_among_the_users_work_are_taken_back(checkout, seed, monkeypatch):
    chance, steps, theirs = random.Random(seed), [], []
    was = checkout.picture()
    monkeypatch.setattr(objects, "BUNDLE_FROM_OBJECTS", chance.choice([1, 1000]))
    for number in range(chance.randint(1, 4)):
        steps.append(checkout.run(chance.choice(COMMANDS)))
        works = checkout.sh("git fsck >&2 && git rev-parse v1 && echo ok", check=False)
        if works.endswith("ok\n") and chance.random() < 0.6:
            commit = f"$(git commit-tree -m mine{number} -p v1^0 v1^{{tree}})"
            checkout.sh(f"git branch mine{number} {commit}")
            theirs.append(checkout.sh(f"git for-each-ref refs/heads/mine{number}"))

    replacing, writes = disk.replacing, iter(range(chance.randint(0, 25)))

    def crashing(*args, **options):
        if next(writes, None) is None:
            raise Crash
        return replacing(*args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(disk, "replacing", crashing)
        with contextlib.suppress(Crash):
            checkout.undo(*steps)
    assert not checkout.undo(*steps)
    now = checkout.picture()
    for line in theirs:
        assert line in now
        now = now.replace(line, "")
    assert now == was


def test_another_form_of_the_same_state_is_no_change(checkout):
    script = "touch a; git update-index --refresh --split-index; git pack-refs --all; git repack -d"
    assert checkout.run(script) == {}


def test_recording_starts_no_process_and_gives_the_same_id(checkout, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert checkout.record() == checkout.record() != ""
    assert (checkout.store.path / "history").stat().st_mode & 0o077 == 0


def test_changes_have_names_for_people(checkout):
    changes = checkout.run("git checkout -qb new; git rm -q --cached a; git tag -d v1")
    assert {*changes} == {"HEAD", "branch new", "index: a", "tag v1"}


def test_the_users_later_work_stays(checkout):
    changes = checkout.run("git stash drop stash@{1}; git rm -q --cached a; git branch -D feature")
    checkout.sh("echo mine >d; git add d; git stash store -m mine $(git rev-parse stash@{1})")
    assert not checkout.undo(changes)
    listed = checkout.sh(
        "git stash list --format=%gs; git ls-files; git log -1 --format=%s feature"
    )
    assert listed.split("\n") == ["mine", *(f"On main: s{n}" for n in "321"), *"abcd", "two", ""]


@pytest.mark.slow
def test_a_branch_that_the_user_has_moved_since_is_a_conflict(checkout):
    changes = checkout.run("git branch -f feature v1; git branch made")
    checkout.sh("git branch -f feature loose; git checkout -q made")
    assert checkout.undo(changes) == {"branch feature", "branch made"}
    script = "git for-each-ref --format='%(subject)' refs/heads/feature refs/recovered"
    assert checkout.sh(script) == "loose\ntwo\n"


@pytest.mark.slow
def test_a_deleted_branch_is_back_although_the_user_has_pruned_it(checkout):
    was, changes = checkout.picture(), checkout.run("git branch -D loose")
    checkout.sh("git gc -q --prune=now")
    checkout.undo(changes)
    assert checkout.picture() == was


@pytest.mark.slow
def test_a_lock_of_another_git_is_respected(checkout):
    changes = checkout.run("git rm -q --cached a")
    checkout.sh("touch .git/index.lock")
    with pytest.raises(GitError, match="another git holds"):
        checkout.undo(changes)


@pytest.mark.slow
def test_a_new_repository_goes_and_can_come_back(empty):
    assert empty.record() == ""
    changes = empty.run("git init -q; echo a >a; git add a; git commit -qm one")
    was = empty.picture()
    assert not empty.undo(changes)
    assert os.listdir(empty.folder) == ["a"]
    git_state.apply(empty.store, changes)
    assert empty.picture() == was


@pytest.mark.slow
def test_a_new_repository_stays_once_the_user_has_worked_in_it(empty):
    changes = empty.run("git init -q; git commit -qm one --allow-empty")
    empty.sh("git branch mine")
    was = empty.picture()
    assert empty.undo(changes) == {*changes}
    assert empty.picture() == was


@pytest.mark.slow
@pytest.mark.parametrize("options", ["--object-format=sha256", "--ref-format=reftable"])
@pytest.mark.parametrize("command", COMMANDS[:2] + COMMANDS[10:13] + COMMANDS[17:32:3])
def test_other_formats_are_kept(empty, options, command):
    if not empty.sh(f"git init {options} ../probe", check=False):
        pytest.skip("this git does not have that format")
    empty.sh(PROJECT.format(options=options))
    was = empty.picture()
    assert not empty.undo(empty.run(command))
    assert empty.picture() == was


@pytest.mark.slow
def test_submodules_worktrees_nested_repositories_and_lfs_are_kept(checkout):
    checkout.sh("""
        git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library m
        git -C m commit -qm unpushed --allow-empty; git worktree add -q ../other feature
        echo staged >../other/a; git -C ../other add a
        git init -q deep/inner; git -C deep/inner commit -qm inner --allow-empty
        id=$(echo large | git hash-object --stdin >/dev/null; echo large | sha256sum | cut -c-64)
        at=.git/lfs/objects/$(echo $id | cut -c1-2)/$(echo $id | cut -c3-4)
        mkdir -p $at; echo large >$at/$id
    """)
    script = "for at in m ../other deep/inner; do git -C $at log; git -C $at ls-files -s; done"
    script += "; cat .git/lfs/objects/*/*/*"
    was = checkout.sh(script)
    assert not checkout.undo(checkout.run("find . -mindepth 1 -delete"))
    assert checkout.sh(script) == was


@pytest.mark.slow
def test_a_run_in_the_users_linked_worktree_is_covered(checkout, tmp_path):
    checkout.sh("git worktree add -q ../other feature")
    other, was = Checkout(tmp_path / "other", tmp_path / "treadle"), checkout.picture()
    assert not other.undo(other.run("git commit -m x --allow-empty; rm -rf .git ../project/.git/*"))
    assert checkout.picture() == was
    assert other.sh("git log -1 --format=%s; git status -s") == "two\n"


@pytest.mark.slow
def test_a_commit_in_another_worktree_meanwhile_is_not_the_commands(checkout):
    checkout.sh("git worktree add -q ../other feature")
    assert {*checkout.run("git tag v2; cd ../other; echo x >a; git commit -qam x")} == {"tag v2"}


@pytest.mark.slow
def test_a_link_that_a_command_writes_is_not_followed(checkout, tmp_path):
    (tmp_path / "plain").mkdir()
    plain, was = Checkout(tmp_path / "plain", tmp_path / "treadle"), checkout.picture()
    changes = plain.run(f"echo gitdir: {checkout.folder}/.git >.git")
    assert {*changes} == {".git"}
    plain.undo(changes)
    assert (os.listdir(plain.folder), checkout.picture()) == ([], was)


@pytest.mark.slow
def test_a_large_pack_is_linked_only_while_commands_are_confined(checkout, monkeypatch):
    monkeypatch.setattr(capture, "LARGE_PACK_BYTES", 1)
    was, [pack] = checkout.picture(), checkout.folder.glob(".git/objects/pack/*.pack")
    before = checkout.record()
    assert any(map(pack.samefile, checkout.store.path.rglob("*.pack")))
    assert pack in git_state.protected_paths(checkout.store)
    checkout.record(confined=False)
    checkout.sh(EVERY_OBJECT.format(": >$f"))
    checkout.undo(git_state.between(checkout.store, before, checkout.record(confined=False)))
    assert checkout.picture() == was


@pytest.mark.slow
def test_a_sparse_index_and_a_shallow_clone_are_kept(checkout, tmp_path_factory):
    checkout.sh("mkdir in out; echo 1 >in/f; echo 2 >out/f; git add in out; git commit -qm more")
    clone = Checkout(tmp_path_factory.mktemp("clone"), checkout.store.path.parents[1])
    clone.sh(f"git clone -q --depth 1 file://{checkout.folder} .")
    clone.sh("git config advice.sparseIndexExpanded no; git sparse-checkout set --sparse-index in")
    was = clone.picture()
    assert not clone.undo(clone.run("rm -rf .git"))
    assert (clone.picture(), clone.sh("git status -s")) == (was, "")


@pytest.mark.parametrize("command", slow(["rm -rf .git", EVERY_OBJECT.format(": >$f")]))
def test_many_loose_objects_are_kept_in_one_file(checkout, command, tmp_path):
    checkout.sh("for n in $(seq 300); do echo $n >f$n; done; git add .")
    was, first = checkout.picture(), checkout.record()
    assert len(list(checkout.store.path.rglob("*"))) < 100
    checkout.run("git tag passing; git tag -d passing; git pack-refs --all")
    changes = checkout.run(command)
    git_state.prune(tmp_path / "treadle", float("inf"), {first})
    assert not checkout.undo(changes)
    assert checkout.picture() == was


def test_a_destroyed_repository_is_a_state(checkout):
    before = checkout.record()
    checkout.sh("rm -rf .git")
    assert checkout.record() not in ("", before)


@pytest.mark.slow
def test_an_overwritten_object_among_many_is_mended(checkout, monkeypatch):
    monkeypatch.setattr(capture, "MAX_CHECKED_OBJECTS", 0)
    monkeypatch.setattr(capture, "SAMPLE_OF_OBJECTS", 0)
    monkeypatch.setattr(folder_scan, "TICK_NS", 0)
    was = checkout.picture()
    assert checkout.run(EVERY_OBJECT.format("case $f in */pack/*) ;; *) : >$f; esac")) == {}
    git_state.repair_objects(checkout.store)
    assert checkout.picture() == was


@pytest.mark.slow
def test_pruning_frees_all_but_what_the_remaining_records_need(checkout, tmp_path):
    was, first = checkout.picture(), checkout.record()
    checkout.sh("echo passing | git hash-object -w --stdin; git tag passing")
    second = checkout.record()
    checkout.sh("rm -rf .git/*")
    third = checkout.record()

    def files():
        return {path for path in Path(checkout.store.path, "history").rglob("*") if path.is_file()}

    held = files()
    assert git_state.prune(tmp_path / "treadle", float("inf"), {first, third}) == 1
    assert any("pools" in path.parts for path in held - files())
    with pytest.raises(GitError, match="may have freed"):
        git_state.between(checkout.store, first, second)
    checkout.undo(git_state.between(checkout.store, first, third))
    assert checkout.picture() == was
    git_state.prune(tmp_path / "treadle", float("inf"))
    assert [path.name for path in files()] == ["lock"]
