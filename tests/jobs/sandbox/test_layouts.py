"""Layouts, git's folders and the Seatbelt profile's text."""

import os
import re
import shutil
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.jobs.job import Launch
from treadle.jobs.sandbox import session_resources, temp_folders
from treadle.jobs.sandbox.bubblewrap import Bubblewrap, trial
from treadle.jobs.sandbox.detection import detect
from treadle.jobs.sandbox.layout import Layout, access
from treadle.jobs.sandbox.seatbelt import Seatbelt
from treadle.settings.tables import SandboxConfig
from treadle.util import git_folders
from treadle.util.files import under

PATH = st.lists(st.sampled_from("ab"), min_size=1, max_size=4).map(lambda names: Path("/", *names))
PATHS = st.lists(PATH, max_size=3).map(tuple)


@given(PATHS, PATHS, PATHS, PATH)
def test_no_nesting_opens_what_is_protected_or_hidden(writable, protected, hidden, path):
    grants = Layout(Path("/t"), writable, protected, hidden).grants()
    if under(path, protected) or not under(path, writable):
        assert access(path, grants) != "write"
    if path in hidden or (under(path, hidden) and not under(path, writable)):
        assert access(path, grants) == "hide"


@given(PATH, st.lists(PATH | st.just(Path("/")), max_size=3).map(tuple))
def test_under_agrees_with_pathlib(path, folders):
    assert under(path, folders) == any(map(path.is_relative_to, folders))


def test_a_command_starts_though_another_worktree_has_just_gone(project, tmp_path):
    if not isinstance(backend := detect(), Bubblewrap):
        pytest.skip("needs bubblewrap")
    (other := project / ".git/worktrees/other").mkdir(parents=True)
    (other / "gitdir").touch()
    (temp := tmp_path / "temp").mkdir()
    layout = Layout(temp, (project,), tuple(git_folders.control_files(project / ".git")))
    launch = backend.wrap(Launch(("/bin/sh", "-c", ":"), project, {}), layout, None)
    shutil.rmtree(other)
    assert trial(tuple(launch.argv)) == ""


def profile(**parts):
    """The profile with each parameter in its place."""
    launch = Seatbelt().wrap(Launch(("sh", "-c", "x"), "/w", {}), Layout(Path("/h/t"), **parts))
    assert launch.argv[-4:] == ("--", "sh", "-c", "x")
    assert launch.env["TMPDIR"] == "/h/t"
    text = re.sub(r";.*", "", launch.argv[2])
    assert text.count("(") == text.count(")")
    values = dict(each.removeprefix("-D").split("=", 1) for each in launch.argv[3:-4])
    return re.sub(r'\(param "(\w+)"\)', lambda found: values[found[1]], text)


def test_seatbelts_deeper_rules_come_later_and_so_win():
    text = profile(writable=(Path("/w"),), protected=(Path("/w/g/hooks"),), hidden=(Path("/h"),))
    rules = [
        "(deny default)",
        "(allow file-read* file-write* (subpath /w))",
        "(deny file-read* file-write* (subpath /h))",
        "(allow file-read* file-write* (subpath /h/t))",
        "(deny file-write* (subpath /w/g/hooks))",
        "(deny file-write-unlink (literal /w/g))",
        "(allow file-read-metadata (literal /h))",
    ]
    assert sorted(rules, key=text.index) == rules


def test_seatbelt_opens_the_network_only_when_asked():
    assert re.findall(r'\(allow (.*) \(\w+ ip "\*:\*"', profile()) == ["network-bind"]
    assert "trustd" not in profile(offline=True)
    assert '(remote ip "*:*")' in profile(network=True)


def test_seatbelt_shares_the_machines_temporary_files_but_no_project_or_socket(monkeypatch):
    monkeypatch.setattr(temp_folders, "shared", lambda: (Path("/T"),))
    text = profile(needed=(Path("/T/p"),), writable=(Path("/T/p/out"),))
    rules = [
        "(allow file-write* (subpath /T))",
        "(deny file-write* (subpath /T/p))",
        "(allow file-read* file-write* (subpath /T/p/out))",
    ]
    assert sorted(rules, key=text.index) == rules
    assert "unix-socket (subpath /T))" not in text


def test_seatbelt_lets_a_command_through_a_hidden_checkout_and_not_list_it():
    checkouts = (Path("/c"),)
    text = profile(hidden=checkouts, checkouts=checkouts, writable=(Path("/c/.git"),))
    assert [line for line in text.splitlines() if re.search(r"file-read.* /c\)", line)] == [
        "(deny file-read* file-write* (subpath /c))",
        "(allow file-read-metadata (literal /c))",
    ]
    assert "(allow file-read* file-write* (subpath /c/.git))" in text


def test_a_path_is_never_part_of_a_seatbelt_profile():
    layout = Layout(Path('/t")) (allow default'))
    assert "allow default" not in Seatbelt().wrap(Launch(("sh",), "/", {}), layout).argv[2]


def test_a_git_file_that_names_a_strange_repository_is_not_believed(project, tmp_path):
    (own := tmp_path / "other/.git/worktrees/a").mkdir(parents=True)
    (own.parents[1] / "objects").mkdir()
    (own.parents[1] / "HEAD").touch()
    (project / ".git").write_text(f"gitdir: {own}\r\n")
    assert git_folders.git_folder(project) is None
    (own / "gitdir").write_text(f"{project}/.git\n")
    assert git_folders.git_folder(project) == own.parents[1]


def test_a_folder_that_poses_as_a_worktrees_record_opens_nothing_above_it(tmp_path):
    (root := tmp_path / "worktrees/a").mkdir(parents=True)
    (root / ".git").write_text("gitdir: .")
    (root / "gitdir").write_text(".git")
    assert git_folders.git_folder(root) is None


def test_a_submodules_controls_count_too(project):
    (module := project / ".git/modules/libs/a").mkdir(parents=True)
    (module / "config").touch()
    assert {module / "config", module / "hooks"} <= set(git_folders.control_files(project / ".git"))


def test_only_long_unused_temporary_folders_are_swept(home):
    for name in ("old", "new"):
        (home / "sandbox" / name / "tmp").mkdir(parents=True)
    os.utime(home / "sandbox/old", (0, 0))
    session_resources.sweep(home)
    assert os.listdir(home / "sandbox") == ["new"]


@pytest.mark.parametrize(
    ("table", "said"),
    [({"writable": ["cache"]}, "must begin with"), ({"enabled": False, "required": True}, "both")],
)
def test_a_senseless_table_is_refused(table, said):
    with pytest.raises(msgspec.ValidationError, match=said):
        msgspec.convert(table, SandboxConfig)
