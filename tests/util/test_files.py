import os
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.util.files import Resolver, real_path, remove_trees, replace_file, replacing


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_file_is_private(tmp_path):
    replace_file(path := tmp_path / "config.toml", b"new")
    assert (path.read_bytes(), mode_of(path)) == (b"new", 0o600)


def test_a_link_stays_a_link_and_its_file_keeps_its_mode(tmp_path):
    (real := tmp_path / "real.toml").write_bytes(b"old")
    real.chmod(0o640)
    (link := tmp_path / "config.toml").symlink_to(real)
    replace_file(link, b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), mode_of(real)) == (b"new", 0o640)


def test_a_refused_file_leaves_the_old_one_and_nothing_else(tmp_path):
    (folder := tmp_path / "settings").mkdir()
    (path := folder / "config.toml").write_bytes(b"old")

    def refuse(draft):
        raise ValueError(draft.read_text())

    with pytest.raises(ValueError, match="new"):
        replace_file(path, b"new", check=refuse)
    assert {each.name: each.read_bytes() for each in folder.iterdir()} == {"config.toml": b"old"}


def test_a_named_draft_clears_away_the_one_that_a_crash_left(project):
    (project / "draft").symlink_to(project / "elsewhere")
    with replacing(project / "file", draft_name="draft") as file:
        file.write(b"new")
    assert {each.name: each.read_bytes() for each in project.iterdir()} == {"file": b"new"}


def test_a_read_only_tree_goes_and_what_it_links_to_is_untouched(project):
    (kept := project / "kept").mkdir()
    (shared := kept / "file").touch(0o444)
    (inner := project / "tree/closed/inner").mkdir(parents=True)
    (inner / "hard").hardlink_to(shared)
    (inner / "soft").symlink_to(kept)
    for folder, mode in ((kept, 0o555), (inner, 0o555), (inner.parent, 0)):
        folder.chmod(mode)
    remove_trees(project / "tree", project / "absent")
    assert [*project.iterdir()] == [kept]
    assert (mode_of(kept), mode_of(shared)) == (0o555, 0o444)


def test_paths_resolved_together_are_what_each_is_alone(tmp_path):
    (tmp_path / "a/a").mkdir(parents=True)
    (tmp_path / "file").touch()
    links = {"in": "a/a", "a/up": "..", "a/a/top": "/", "loop": "loop", "lost": "gone/a"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    names = st.sampled_from(["a", "file", "in", "up", "top", "loop", "lost", "gone", "..", ".", ""])
    paths = st.lists(names, max_size=5).map(lambda parts: "/".join([str(tmp_path), *parts]))
    # Python 3.11's own answer for `loop//a` is `/a`.
    paths = paths.filter(lambda path: not ("loop" in path and "//" in path))

    @given(st.lists(paths, max_size=5))
    def check(paths):
        alone = dict.fromkeys(map(os.path.realpath, paths))
        assert [*map(str, Resolver().all(paths))] == [*alone]

    @given(paths)
    def check_alone(path):
        assert real_path(path) == os.path.realpath(path)

    check()
    check_alone()
    assert str(Resolver().one("/gone" * 5000)) == "/gone" * 5000
