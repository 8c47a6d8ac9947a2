import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.workspace.support import arm, commit, git, picture, write
from treadle.workspace import snapshots
from treadle.workspace.git import GitError
from treadle.workspace.snapshots import cache, changes, store_for, take
from treadle.workspace.snapshots import restore as restoring

NAMES = ["a", "b c", "-d\n", ":(x)*", *(["\udcff"] if sys.platform == "linux" else [])]
paths = st.lists(st.sampled_from(NAMES), min_size=1, max_size=3).map("/".join)
files = st.tuples(
    st.sampled_from([b"", b"x\r\n", b"y\r\n", b"$Id$\n\0\xff"]),
    st.sampled_from([0o644, 0o600, 0o755, 0o700, 0o444, 0o664, 0o654]),
)
links = st.sampled_from(["a", "..", "nowhere"])
edits = st.lists(st.tuples(paths, files | links | st.none()), max_size=6)


def carry_out(folder, steps):
    for name, what in steps:
        path = folder / name
        for above in reversed(Path(name).parents[:-1]):
            if (folder / above).is_symlink() or (folder / above).is_file():
                (folder / above).unlink()
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        if path.is_symlink() or not isinstance(what, tuple):
            path.unlink(missing_ok=True)
        if isinstance(what, str):
            path.symlink_to(what)
        elif what:
            if path.exists():
                path.chmod(0o600)
            if not path.exists() or path.read_bytes() != what[0]:
                path.write_bytes(what[0])
            path.chmod(what[1])


def everything(folder):
    folders = [path for path in folder.rglob("*") if path.is_dir() and not path.is_symlink()]
    return picture(folder), {path for path in folders if ".git" not in path.parts}


def restore(store, start, end):
    wanted, _ = changes.between(store, start, end)
    assert not restoring.conflicts(store.top, wanted)
    restoring.apply(store, wanted, store.metadata(end).modes)


def recorded(store):
    return set(store.git.fields("ls-tree", "-rz", "--name-only", take(store).tree))


@pytest.mark.parametrize("examples", [8, pytest.param(150, marks=pytest.mark.slow)])
def test_undo_and_redo_restore_bytes_modes_and_links_exactly(home, project, examples):
    @settings(max_examples=examples, suppress_health_check=list(HealthCheck))
    @given(edits, edits)
    @example([("a", (b"x", 0o644))], [("a", (b"x", 0o600))])
    @example([("a/a", (b"x", 0o600)), ("b c/a", (b"y", 0o644))], [("a", "b c")])
    def check(first, second):
        folder = Path(tempfile.mkdtemp(dir=project))
        write(folder, {".gitattributes": "* text=auto eol=lf ident\n", ".gitignore": "b c\n"})
        store = store_for(home, folder)
        carry_out(folder, first)
        was, before = everything(folder), take(store)
        carry_out(folder, second)
        became, after = everything(folder), take(store)
        restore(store, after, before)
        assert everything(folder) == was
        restore(store, before, after)
        assert everything(folder) == became

    check()


def test_the_users_repository_is_neither_changed_nor_obeyed(home, project, tmp_path, monkeypatch):
    commit(project, {".gitattributes": "* filter=x diff=x\n", "a": "1\n"})
    arm(project, trap := tmp_path / "ran")
    shutil.copy(project / ".git/config", Path.home() / ".gitconfig")
    monkeypatch.setenv("GIT_INDEX_FILE", str(project / ".git/index"))
    own, store = picture(project / ".git"), store_for(home, project)
    before = take(store)
    write(project, {"a": "2\r\n"})
    patch = changes.patch(store, changes.between(store, before, take(store))[0])
    assert b"-1\n+2\r\n" in patch
    assert picture(project / ".git") == own and not trap.exists()


def test_ignore_files_count_from_the_top_and_tracked_files_are_kept(home, project):
    commit(project, {".gitignore": "*.log\n", "sub/tracked.log": "", "beside": ""})
    write(project, {"sub/x.log": "", "sub/new": "", "sub/mine": "", ".git/info/exclude": "mine"})
    assert recorded(store_for(home, project / "sub")) == {"sub/tracked.log", "sub/new"}


def test_a_worktree_has_its_repositorys_excludes_and_its_own_index(home, project):
    commit(project, {".gitignore": "*.log\n", "tracked.log": ""})
    git(project, "worktree", "add", "-q", "linked")
    write(project, {"linked/mine": "", ".git/info/exclude": "mine"})
    assert recorded(store_for(home, project / "linked")) == {".gitignore", "tracked.log"}


def test_a_checkout_that_ignores_the_whole_folder_has_no_say(home, project):
    commit(project, {".gitignore": "*\n"})
    write(project, {"work/a": ""})
    assert recorded(store_for(home, project / "work")) == {"a"}


def test_repositories_within_are_recorded_as_files(home, project):
    write(project, {"one/two/a": "", "one/.gitignore": "x", "one/x": ""})
    commit(project / "one", {"b": ""})
    git(project / "one/two", "init", "-q")
    git(project, "init", "-q", "empty")
    assert recorded(store_for(home, project)) == {"one/.gitignore", "one/b", "one/two/a"}


def test_a_deleted_private_folder_comes_back_private(home, project):
    write(project, {"keys/a": ""})
    (project / "keys").chmod(0o700)
    before = take(store := store_for(home, project))
    shutil.rmtree(project / "keys")
    restore(store, take(store), before)
    assert (project / "keys").stat().st_mode & 0o777 == 0o700


def test_a_folder_with_files_of_the_users_is_not_replaced(home, project):
    write(project, {"a": "file"})
    before = take(store := store_for(home, project))
    carry_out(project, [("a/b", (b"", 0o644))])
    after = take(store)
    write(project, {"a/mine": ""})
    assert restoring.conflicts(project, changes.between(store, after, before)[0]) == {"a"}


def test_sessions_share_a_store_and_a_stale_lock_stops_none(project):
    write(project, {"a": ""})
    os.mkfifo(project / "pipe")
    store = store_for(project / "home", project)
    take(store)
    (store.path / "index.lock").touch()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(recorded, [store] * 3)) == [{"a"}] * 3


def test_the_users_home_is_refused(home):
    with pytest.raises(GitError, match="far more than a project"):
        take(store_for(home, Path.home().resolve()))


@pytest.mark.parametrize("pack_from", [0, 500])
def test_pruning_frees_only_what_is_old(home, project, monkeypatch, pack_from):
    monkeypatch.setattr(cache, "PACK_FROM_FILES", pack_from)
    write(project, {"a": "old"})
    old = take(store := store_for(home, project))
    blob = store.git.text("rev-parse", f"{old.tree}:a")
    os.utime(store.path / "refs/snapshots" / old.tree, (0, 0))
    write(project, {"a": "new"})
    new = take(store)
    assert snapshots.prune(home, 1) == 1
    assert store.git.run("cat-file", "-e", blob, ok=(0, 1)).returncode == 1
    with pytest.raises(GitError, match="treadle gc"):
        store.metadata(old)
    assert store.git.text("show", f"{new.tree}:a") == "new"
    assert snapshots.prune(home, time.time() + 60) == 1
    assert not list(store.path.glob("*index*"))
    assert take(store) == new and store.git.text("show", f"{new.tree}:a") == "new"


@pytest.mark.parametrize("name", ["index", "sharedindex.*"])
@pytest.mark.parametrize("left", [b"", bytes(200), None], ids=["empty", "zeros", "missing"])
def test_an_index_that_a_power_cut_tore_is_made_again(home, project, name, left):
    write(project, {"a": "1", "b": "2"})
    before = take(store := store_for(home, project))
    for path in store.path.glob(name):
        path.unlink() if left is None else path.write_bytes(left)
    assert take(store) == before


def test_shared_indexes_that_are_no_longer_used_do_not_pile_up(home, project):
    store, earlier = store_for(home, project), time.time() - 2 * 3600
    for round in range(4):
        for path in store.path.glob("sharedindex.*"):
            os.utime(path, (earlier, earlier))
        write(project, {f"{round}-{n}": "" for n in range(5)})
        take(store)
    assert len(list(store.path.glob("sharedindex.*"))) <= 2
    assert len(recorded(store)) == 20
