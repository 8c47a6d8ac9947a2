"""What a snapshot keeps beside the files that git would commit, and what it does with too much."""

import asyncio
import os
import random
import shutil
import tempfile
import threading
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.workspace.snapshots.test_snapshots import carry_out, everything, recorded, restore
from tests.workspace.support import commit, git, write
from treadle.workspace import snapshots
from treadle.workspace.folder_scan import TICK_NS
from treadle.workspace.git import GitError
from treadle.workspace.locks import interruptible, locked
from treadle.workspace.snapshots import (
    cache,
    changes,
    incremental,
    large_files,
    limits,
    store_for,
    take,
    uncopied,
    users_index,
)
from treadle.workspace.snapshots import restore as restoring

slow = pytest.mark.slow
MB = 1 << 20


@pytest.fixture
def store(home, project):
    return store_for(home, project)


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def undo(store, before):
    after = take(store)
    found, _ = changes.between(store, before, after)
    wanted = {path: change.reversed() for path, change in found.items()}
    assert not restoring.conflicts(store.top, wanted)
    restoring.apply(store, wanted, store.metadata(before).modes)
    return found


def stored_bytes(store):
    return b"".join(
        [
            store.git.run("cat-file", "--batch-all-objects", "--batch").stdout,
            *(path.read_bytes() for path in store.path.glob("chunks/*")),
        ]
    )


def test_ignored_and_denied_files_come_back_and_enter_no_tree_or_patch(store, project):
    def denied(path):
        return path.endswith(".pem")

    commit(project, {".gitignore": ".env\ndata/\n", "a": "1\n", "key.pem": "secret-1"})
    write(project, {".env": "secret-2", "data/dev.sqlite": "secret-3"})
    (project / "logs").mkdir()
    was, before = everything(project), take(store, denied)
    assert store.git.text("ls-tree", "-r", "--name-only", before.tree) == ".gitignore\na"
    git(project, "clean", "-qfdx")
    write(project, {"a": "2\n", "key.pem": "secret-4"})
    found, unknown = changes.between(store, before, after := take(store, denied))
    assert {path for path in found if found[path].private} == {".env", "data/dev.sqlite", "key.pem"}
    patch = changes.patch(store, found, binary=True)
    assert b"+2" in patch and b"secret" not in patch and not unknown
    restore(store, after, before)
    assert everything(project)[1] == was[1]
    assert [(project / name).read_text() for name in (".env", "key.pem")] == [
        "secret-2",
        "secret-1",
    ]
    assert store.path.stat().st_mode & 0o077 == 0


@slow
def test_an_ignored_file_that_is_moved_to_a_tracked_place_goes_back(store, project):
    write(project, {".gitignore": "notes\n", "notes": "mine"})
    was, before = everything(project), take(store)
    (project / "notes").rename(project / "README")
    undo(store, before)
    assert everything(project) == was


@slow
def test_a_change_to_the_ignore_rules_changes_no_other_file(store, project):
    write(project, {".gitignore": ".env\nenv/\n", ".env": "KEY=1", "a": "", "env/pyvenv.cfg": ""})
    before = take(store)
    write(project, {".gitignore": "a\n"})
    assert recorded(store) == {".gitignore", ".env", "env/pyvenv.cfg"}
    assert list(undo(store, before)) == [".gitignore"]
    assert take(store).tree == before.tree


@slow
def test_files_change_sides_with_the_rules_and_the_index(store, project):
    commit(project, {".gitignore": "*.log\n"})
    write(project, {"a.log": "", "b": "", "c": ""})
    assert recorded(store) == {".gitignore", "b", "c"}
    write(Path.home(), {"ignore": "c\n", ".gitconfig": "[core]\nexcludesFile = ~/ignore\n"})
    git(project, "add", "-f", "a.log")
    tree = take(store, lambda path: path.endswith("/b"), rules="b").tree
    assert store.git.text("ls-tree", "--name-only", tree).split() == [".gitignore", "a.log"]


@slow
def test_only_what_tools_make_is_exempt(store, project):
    commit(project, {".gitignore": "build\ndata\nenv\ntarget\n", "old/node_modules/patched": ""})
    kept = {"build/notes": "", "data/a": "", "mine/pyvenv.cfg": ""}
    kept |= {"data/pyvenv.cfg": "", "data/bin/mine": ""}
    exempt = {"data/lib/python3/a": ""}
    exempt |= {"env/pyvenv.cfg": "", "target/CACHEDIR.TAG": "", "a/node_modules/b": ""}
    write(project, kept | exempt)
    paths = {*kept, *exempt, "old/node_modules/patched"}
    assert changes.lookup(store, take(store), paths).keys() == paths - exempt.keys()


@slow
def test_a_folder_of_the_users_is_not_exempt_for_a_marker_that_the_run_adds(store, project):
    write(project, {".gitignore": "data\n", "data/notes": "mine"})
    was, before = everything(project), take(store)
    (project / "data/notes").rename(project / "data/pyvenv.cfg")
    undo(store, before)
    assert everything(project) == was


@slow
def test_loose_data_in_a_tracked_folder_is_bounded_too(store, project, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 4 * MB)
    commit(project, {"theirs/.gitkeep": "", "made/.gitkeep": ""})
    write(project, {f"theirs/{n}": "x" * 150_000 for n in range(40)})
    was, before = everything(project), take(store)
    assert recorded(store) == {"theirs/.gitkeep", "made/.gitkeep"}
    write(project, {f"made/{n}": "x" * 150_000 for n in range(40)})
    assert len(recorded(store)) == 2 + 4 * MB // 150_000
    undo(store, before)
    assert everything(project) == was


@slow
def test_git_finds_the_changes_to_old_files_among_many(store, project, monkeypatch):
    monkeypatch.setattr(incremental, "FEW_FILES", 0)
    write(project, {".gitignore": "db\n", "a": "1", "b": "1", "db": "1"})
    time.sleep(incremental.RACY_SECONDS)
    was, before = everything(project), take(store)
    write(project, {"a": "2", "db": "2"})
    (project / "b").chmod(0o600)
    assert list(undo(store, before)) == ["a", "b", "db"]
    assert everything(project) == was


@slow
def test_a_few_private_files_among_many_are_watched_without_git(store, project, monkeypatch):
    monkeypatch.setattr(incremental, "FEW_FILES", 2)
    monkeypatch.setattr(incremental, "RACY_SECONDS", 0)
    write(project, {".gitignore": "*.db\n", "a": "1", "b": "1", "old.db": "1"})
    # With the last of these they are many too, and go to git.
    for name in ("old.db", "second.db", "third.db", "old.db"):
        write(project, {name: "1"})
        time.sleep(2 * TICK_NS / 1e9)
        was, before = everything(project), take(store)
        assert take(store) == before
        write(project, {"old.db": "22", "a": "22"})
        assert list(undo(store, before)) == ["a", "old.db"]
        assert everything(project) == was


@slow
@pytest.mark.parametrize("name", ["--refresh", ":(top)a", "\udcff"])
def test_a_change_that_keeps_size_and_time_is_seen_under_any_name(store, project, name):
    try:
        (file := project / name).write_text("1")
    except OSError:
        pytest.skip("this file system refuses the name")
    status, before = file.stat(), take(store)
    file.write_text("2")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert list(undo(store, before)) == [name] and file.read_text() == "1"


def test_a_snapshot_that_breaks_off_leaves_no_change_marked_as_seen(store, project):
    def interrupt(path):
        raise KeyboardInterrupt

    write(project, {"a": ""})
    take(store)
    write(project, {"b": ""})
    time.sleep(2 * TICK_NS / 1e9)
    with pytest.raises(KeyboardInterrupt):
        take(store, interrupt)
    assert recorded(store) == {"a", "b"}


@slow
def test_an_empty_folder_stays_and_one_that_the_run_made_goes(store, project):
    (project / "uploads").mkdir()
    was, before = everything(project), take(store)
    write(project, {"uploads/new/a": ""})
    (project / "made/deep").mkdir(parents=True)
    assert list(undo(store, before)) == ["made/deep/", "uploads/new/a"]
    assert everything(project) == was


@slow
def test_a_few_paths_are_recorded_alone_even_in_the_home(home):
    folder = Path.home().resolve()
    write(folder, {"a": "1", "node_modules/b": "1", "other": "1"})
    store, paths = store_for(home, folder), [folder / "a", "node_modules/b", "new", "/outside"]
    before = take(store, only=paths)
    write(folder, {"a": "2", "node_modules/b": "2", "other": "2", "new": "2"})
    restore(store, take(store, only=paths), before)
    assert [(folder / name).read_text() for name in ("a", "node_modules/b", "other")] == list("112")
    assert not (folder / "new").exists()


@slow
def test_a_file_that_grows_out_of_the_tree_is_restored(store, project):
    (project / "grows").write_bytes(content := bytes(19_000_000))
    before = take(store)
    os.truncate(project / "grows", 21_000_000)
    assert recorded(store) == set()
    assert changes.patch(store, undo(store, before)) == b""
    assert (project / "grows").read_bytes() == content


@slow
def test_a_database_costs_only_what_changed_and_only_so_often(store, project, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECOPIED_BYTES", 10 * MB)
    write(project, {".gitignore": "db\n"})
    (project / "db").write_bytes(content := noise(8 * MB))
    before = take(store)
    for step in range(6):
        with (project / "db").open("r+b") as file:
            file.write(noise(100, step + 1))
        take(store)
    assert len(list(store.path.glob("chunks/*"))) == 8 + 3
    assert uncopied(store) == {"db": limits.TOO_BUSY}
    undo(store, before)
    assert (project / "db").read_bytes() == content


@slow
def test_no_large_copy_is_made_on_a_disk_that_is_nearly_full(store, project, monkeypatch):
    monkeypatch.setattr(large_files, "free_bytes", lambda store: MB)
    write(project, {"a": ""})
    (project / "big").write_bytes(noise(3 * MB))
    assert recorded(store) == {"a"} and uncopied(store) == {"big": limits.NO_SPACE}


@slow
@pytest.mark.parametrize("size", [0, 50_000], ids=["many", "heavy"])
def test_large_data_leaves_the_rest_covered(store, project, monkeypatch, size):
    monkeypatch.setattr(limits, *(("MAX_BYTES", MB) if size else ("MAX_FILES", 20)))

    def data(folder):
        return {f"{folder}/{n}/x": "x" * size for n in range(30)}

    write(project, {"app/main.py": "1", **data("app/theirs")})
    was, before = everything(project), take(store)
    assert list(uncopied(store)) == ["app/theirs/"]
    write(project, {"app/main.py": "2", **data("made")})
    became, after = everything(project), take(store)
    assert list(undo(store, before)) == ["app/main.py", "made/"]
    assert everything(project) == was
    restore(store, before, after)
    assert everything(project) == became


@slow
@pytest.mark.parametrize("changed", [False, True])
def test_undo_never_removes_a_moved_file_of_which_there_is_no_copy(store, project, changed):
    (project / "huge").touch()
    os.truncate(project / "huge", limits.MAX_COPIED_FILE_BYTES + 1)
    before = take(store)
    (project / "huge").rename(project / "moved")
    if changed:
        os.truncate(project / "moved", limits.MAX_COPIED_FILE_BYTES + 2)
    undo(store, before)
    assert os.listdir(project) == ["moved" if changed else "huge"]


@slow
@pytest.mark.parametrize("objects", ["loose", "packed", "picked", "split"])
def test_a_first_snapshot_trusts_only_what_git_stored_unchanged(
    store, project, monkeypatch, objects
):
    monkeypatch.setattr(users_index, "SEED_FROM_FILES", 0)
    monkeypatch.setattr(users_index, "MAX_COPIED_PACK_BYTES", 0 if objects == "picked" else MB)
    git(project, "init", "-q")
    git(project, "config", "filter.swap.clean", "tr ab ba")
    files = {".gitattributes": "crlf text\nswap filter=swap\n", "crlf": "a\r\n", "swap": "ab"}
    files |= dict.fromkeys(["plain", "stale", "assumed", "sparse", "gone"], "1")
    commit(project, files)
    git(project, "update-index", "--assume-unchanged", "assumed")
    git(project, "update-index", "--skip-worktree", "sparse")
    time.sleep(1.1)
    write(project, dict.fromkeys(["stale", "assumed", "sparse"], "2") | {"intended": "3"})
    (project / "gone").unlink()
    (project / "plain").chmod(0o600)
    git(project, "add", "-N", "intended")
    git(project, *(["update-index", "--split-index"] if objects == "split" else ["status"]))
    if objects != "loose":
        git(project, "gc", "-q")
    before = take(store)
    shutil.rmtree(project / ".git")
    was = everything(project)
    for path in list(project.iterdir()):
        path.unlink()
    undo(store, before)
    assert everything(project) == was


@slow
def test_a_snapshot_does_not_wait_for_one_that_is_stuck(store, project, monkeypatch):
    monkeypatch.setattr(cache, "PATIENCE_SECONDS", 0.05)
    write(project, {"a": ""})
    first = take(store)
    with cache.cache_of(store):
        assert take(store) == first


@slow
def test_dropping_leaves_no_trace_and_spares_what_others_need(store, project):
    write(project, {".gitignore": "*.db\n", "a": "shared"})
    theirs = take(store)
    write(project, {"small.db": "private-1", "big.db": "private-2" * MB})
    ours = take(store)
    assert ours.tree == theirs.tree and b"private-1" in stored_bytes(store)
    snapshots.drop(store, [ours, theirs], keep=[theirs])
    assert b"private" not in stored_bytes(store) and b"shared" in stored_bytes(store)
    with pytest.raises(GitError):
        store.metadata(ours)
    assert snapshots.prune(store.path.parents[1], time.time() + 60, keep=[theirs]) == 0
    assert store.metadata(theirs) and take(store) == ours


@slow
async def test_a_wait_for_a_lock_ends_when_its_caller_is_cancelled(tmp_path):
    began, ended = threading.Event(), threading.Event()

    def wait():
        began.set()
        with pytest.raises(GitError, match="interrupted"), locked(tmp_path / "lock"):
            pass
        ended.set()

    with locked(tmp_path / "lock"):
        task = asyncio.create_task(interruptible(wait))
        await asyncio.to_thread(began.wait)
        task.cancel()
        assert await asyncio.to_thread(ended.wait, 30)


@slow
@pytest.mark.parametrize("git_watches", [False, True])
def test_a_snapshot_from_the_cache_is_what_a_first_one_would_be(
    home, project, monkeypatch, git_watches
):
    if git_watches:
        monkeypatch.setattr(incremental, "FEW_FILES", 0)
    names = st.sampled_from(["a", "b", "node_modules", ".gitignore"])
    paths = st.lists(names, min_size=1, max_size=3).map("/".join)
    files = st.tuples(st.sampled_from([b"a\n", b"b\n", b"*\n"]), st.sampled_from([0o644, 0o700]))
    rounds = st.lists(st.lists(st.tuples(paths, files | st.none()), max_size=4), max_size=4)

    def contents(store):
        facts = store.metadata(take(store))
        private = facts.private_tree or changes.EMPTY_TREE
        return facts.tree, private, facts.empty, facts.disposable

    @settings(max_examples=10, suppress_health_check=list(HealthCheck))
    @given(rounds)
    def check(rounds):
        folder = Path(tempfile.mkdtemp(dir=project))
        for steps in rounds:
            carry_out(folder, steps)
            time.sleep(2 * TICK_NS / 1e9)
            fresh = store_for(Path(tempfile.mkdtemp(dir=project)), folder)
            assert contents(store_for(home, folder)) == contents(fresh)

    check()
