"""Tasks from a real repository's history."""

import json
import os
from pathlib import Path

import msgspec
import pytest

from tests.evals.sources.history import checkout, commit, files_in, state_of
from tests.teams.scene import git
from treadle.core.errors import UsageError
from treadle.evals.results import SkippedTask
from treadle.evals.sources.commits import from_commits
from treadle.evals.task import EvalTask
from treadle.goals import protected_files


def both(text, folder=""):
    return {f"{folder}calc.py": text, f"{folder}tests/test_calc.py": text}


def found(folder, until="true", **options):
    return list(from_commits(folder, until=[until], **options))


def assert_the_fix_is_allowed(task, folder):
    """Takes the baseline as a run does, and applies the fix."""
    checkout(task, folder, task.tests)
    before, _ = protected_files.take_baseline("run", task.cwd(folder), task.protect, task.until)
    (folder.parent / "fix").write_bytes(task.fix.encode())
    git(folder, "apply", "--whitespace=nowarn", "../fix")
    assert protected_files.differences(task.cwd(folder), before, folder) == []


def test_the_two_patches_make_the_commit_whatever_it_holds(project, tmp_path):
    first = {"old.py": "moved\n" * 9, "gone.py": "x", "link": "x", "latin.c": b"\xe9\n"}
    commit(project, "First", both("0\n") | first | {".gitattributes": "*.c diff=loud\n"})
    (project / "link").unlink()
    (project / "link").symlink_to("calc.py")
    (project / "tests/code").symlink_to("../calc.py")
    odd = {'a "b"\n.py': "x", os.fsdecode(b"tests/\xff.py"): "x", "tests/a.png": b"\0\1"}
    moved = {"old.py": None, "new.py": "moved\n" * 9, "gone.py": None, "latin.c": b"\xe8\n"}
    commit(project, "Draft", both("diff --git a/x b/x\r\n") | odd | moved)
    (tmp_path / "message").write_bytes(
        b"Mend caf\xe9\r\n\r\nNote: why\r\n\r\nSigned-off-by: A <a@example.invalid>\r\n"
        b"(cherry picked from commit 0123abc)\r\n"
    )
    git(project, "config", "i18n.commitEncoding", "ISO-8859-1")
    git(project, "commit", "-q", "--amend", "--cleanup=verbatim", "-F", tmp_path / "message")
    config = Path.home() / ".gitconfig"
    config.write_text(
        "[diff]\nnoprefix = true\nexternal = false\norderFile = /none\n"
        '[diff "loud"]\ntextconv = false\n[log]\nshowSignature = true\n[color]\nui = always\n'
    )
    before = state_of(project)

    (task,) = found(project)

    assert state_of(project) == before
    config.unlink()
    assert task.prompt == "Mend café\n\nNote: why"
    assert msgspec.json.decode(msgspec.json.encode(task), type=EvalTask) == task
    whole = checkout(task, tmp_path / "whole", task.tests, task.fix)
    assert whole == git(project, "rev-parse", "HEAD^{tree}")
    assert_the_fix_is_allowed(task, tmp_path / "run")
    assert "a/calc.py" not in task.tests and "tests/" not in task.fix


@pytest.mark.slow
def test_only_usable_commits_of_both_tests_and_code_are_tasks(project, tmp_path):
    commit(project, "Root", both("0\n") | {"tests/test_old.py": ""})
    git(project, "checkout", "-qb", "side")
    commit(project, "On a branch", both("1\n"))
    git(project, "checkout", "-q", "main")
    commit(project, "Code and a deleted test", {"latest.py": "1", "tests/test_old.py": None})
    git(project, "merge", "-q", "--no-ff", "side", "-m", "Merge")
    commit(project, "Tests and prose", {"tests/test_a.py": "", "README.md": ""})
    commit(project, "", both("0\n"))
    commit(project, "Once more", both("1\n"))
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
    commit(project, "Large", both("2\n") | {"tests/big.bin": pointer})
    commit(project, "Huge", both("3\n") | {f"vendor/{number}.c": "" for number in range(300)})
    commit(project / "inner", "Inner", {"a": ""})
    commit(project, "Submodule", both("4\n"))

    tasks = found(project)

    assert [getattr(each, "reason", None) or each.prompt for each in tasks] == [
        "it changes the submodule inner",
        "it changes over 300 files",
        "it changes tests/big.bin, which is kept in Git LFS",
        "Once more",
        "its message is empty",
        f"it makes the same change as {tasks[3].id}",
    ]
    git(tmp_path, "clone", "-q", "--depth=1", project.as_uri(), "shallow")
    assert "git fetch --unshallow" in found(tmp_path / "shallow")[0].reason
    git(project, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-qn", "--filter=blob:none", project.as_uri(), "partial")
    before = state_of(tmp_path / "partial")
    assert all(isinstance(each, SkippedTask) for each in found(tmp_path / "partial"))
    assert state_of(tmp_path / "partial") == before


def test_a_subfolder_has_its_own_tasks_and_protect_names_the_tests(project):
    commit(project, "Root", both("0", "a/") | both("0", "b/"))
    commit(project, "In a", both("1", "a/") | {"a/checks/x.py": "", "a/checks/free.py": ""})
    commit(project, "In b", both("2", "b/"))

    (task,) = found(project / "a")
    assert (task.prompt, task.directory, task.protect) == ("In a", "a", ("./tests/**",))
    (task,) = found(project / "a", protect=[f"{project}/a/checks", "!free.py"])
    assert (files_in(task.tests), task.protect) == (["a/checks/x.py"], ("./checks", "!free.py"))


def test_guarded_settings_come_with_the_tests_and_the_rest_of_their_files_does_not(
    project, tmp_path
):
    def files(word, indent=1):
        package = {"main": f"answer-{word}", "scripts": {"test": f"make {word}"}}
        return both(word) | {
            "package.json": json.dumps(package, indent=indent),
            "Makefile": f"{word}:\n\tsh ci/run.sh\n",
            "ci/run.sh": f"echo {word}\n",
            "pyproject.toml": f"a = 'answer-{word}'\n[tool.pytest.ini_options]\nb = '{word}'\n",
        }

    commit(project, "Root", files("old"))
    commit(project, "Fix", files("new"))

    (task,) = found(project, "npm test")

    assert "answer-new" not in task.tests
    assert files_in(task.fix) == ["calc.py", "package.json", "pyproject.toml"]
    assert_the_fix_is_allowed(task, tmp_path / "run")
    git(tmp_path / "run", "add", "-A")
    assert git(tmp_path / "run", "write-tree") == git(project, "rev-parse", "HEAD^{tree}")
    commit(project, "On one line", files("newer", indent=None))
    assert "package.json is to both" in found(project, "npm test")[0].reason


def test_a_folder_with_no_history_is_refused_at_once(project):
    with pytest.raises(UsageError, match="in no git repository"):
        from_commits(project)
    git(project, "init", "-q")
    with pytest.raises(UsageError, match="no commit yet"):
        from_commits(project)
