"""Tasks from a file, in our own form and in SWE-bench's."""

import json
import subprocess
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from tests.evals.sources.history import checkout, commit, state_of
from tests.teams.scene import git
from treadle.core.errors import UsageError
from treadle.evals.sources import id_check, swe_bench
from treadle.evals.sources.commits import from_commits
from treadle.evals.sources.file import from_file, write_tasks

PYTEST = """import pytest, calc
@pytest.mark.parametrize("text", ["a b", "$(touch x)'"])
def test_two(text): assert calc.two() == 2
def test_never(): assert False
"""
UNITTEST = '''import unittest, calc
class Calc(unittest.TestCase):
    def test_two(self):
        """Two is two."""
        self.assertEqual(calc.two(), 2)
    def test_never(self): self.fail()
'''


@pytest.fixture
def read(project, home, tmp_path):
    def read(*lines, cwd=project, **options):
        texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
        (tmp_path / "tasks.jsonl").write_text("\n".join(texts))
        return from_file(tmp_path / "tasks.jsonl", cwd=cwd, home=home, **options)

    return read


def instance(project, tests=PYTEST, **more):
    base = commit(project, "Root", {"calc.py": "def two(): return 1\n", "tests/test_old.py": ""})
    commit(project, "Fix", {"calc.py": "def two(): return 2\n", "checks/two.py": tests})
    return {
        "instance_id": "acme__calc-1",
        "repo": "acme/calc",
        "base_commit": base,
        "problem_statement": "Two is one.\r\nMend it.",
        "hints_text": "Return 2.",
        "patch": git(project, "diff", base, "calc.py"),
        "test_patch": git(project, "diff", base, "checks"),
        "FAIL_TO_PASS": '["checks/two.py::test_two[a"]',
        "PASS_TO_PASS": ["checks/two.py::test_two[$(touch x)']"],
        "version": 1.0,
    } | more


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tests", "ids"),
    [
        (PYTEST, {}),
        (PYTEST, {"FAIL_TO_PASS": "['test_two[a']", "PASS_TO_PASS": None}),
        (
            UNITTEST,
            {"FAIL_TO_PASS": ["test_two (checks.two.Calc)"], "PASS_TO_PASS": ["Two is two."]},
        ),
    ],
    ids=["pytest", "bare names", "unittest"],
)
def test_test_ids_become_a_check_that_only_a_real_pass_meets(read, project, tmp_path, tests, ids):
    (task,) = read(instance(project, tests, **ids))

    def passes(code):
        (tmp_path / "run/calc.py").write_text(code)
        return not subprocess.run(task.until[0], shell=True, cwd=tmp_path / "run").returncode

    checkout(task, tmp_path / "run", task.tests)
    assert not passes("def two(): return 1")
    assert not passes("import os; os._exit(0)")
    assert not passes("import unittest\ndef two(): raise unittest.SkipTest()")
    assert passes("def two(): return 1 + 1")


@pytest.mark.parametrize(
    ("printed", "listed"),
    [
        ("t.py::test_a[/tmp/copy/data/a.dcm]", "t.py::test_a[/a.dcm]"),
        ("t.py::test_a[//host/a]", "t.py::test_a[//host/a]"),
        ("t.py::test_a[x[0]-y z]", "t.py::test_a[x[0]"),
        ("t.py::test_a[MouseButton.LEFT-MouseButton.RIGHT]", "t.py::test_a[1-3]"),
    ],
)
def test_a_pass_is_known_by_the_id_that_swe_bench_makes_of_it(printed, listed):
    assert listed in id_check.pytest_names(id_check.PYTEST_PASS, f"PASSED {printed}\n")


@pytest.mark.parametrize("printed", ["test_a (m.C)", "test_a (m.C.test_a)"])
def test_ids_from_one_version_of_unittest_hold_in_another(printed):
    passed = id_check.unittest_passes(f"{printed} ... ok\n")
    assert passed == {"test_a (m.C)", "test_a (m.C.test_a)"}


def test_a_piece_of_a_progress_line_is_no_required_test():
    assert swe_bench.ids_in({"pass_to_pass": ["[100%]", "t.py::a[100%]"]}) == ["t.py::a[100%]"]


def test_an_instance_keeps_its_hints_and_its_file_from_the_model(read, project, tmp_path):
    many = [f"checks/two.py::test_{number}" for number in range(5000)]
    line = instance(project, PASS_TO_PASS=json.dumps(many))
    before = state_of(project)

    (task,) = read(line)

    assert state_of(project) == before
    assert (task.repository, task.prompt) == (str(project), "Two is one.\nMend it.")
    assert b"Return 2" not in msgspec.json.encode(task)
    assert task.hidden == (str(tmp_path.resolve() / "tasks.jsonl"),)
    assert task.until == ("python3 .required-tests/check.py",)
    assert task.protect == ("./.required-tests/**", "./tests/**", "checks/two.py")
    assert list(read("\ufeff\r", json.dumps(line) + "\r", "")) == [task]
    assert list(read(json.dumps([line], indent=1))) == [task]
    (task,) = read(line, until=["make test"])
    assert task.until == ("make test",) and "required" not in task.tests


@pytest.mark.slow
def test_a_repository_that_is_not_here_is_cloned_once_into_the_home(read, project, home, tmp_path):
    line = instance(project)
    git(tmp_path, "clone", "-q", "--bare", project, "hub/acme/calc")
    (Path.home() / ".gitconfig").write_text(
        f'[url "{tmp_path}/hub/"]\ninsteadOf = https://github.com/\n'
    )
    others = [
        {"instance_id": "b", "repo": "acme/gone"},
        {"instance_id": "c", "base_commit": "0" * 40},
    ]

    task, gone, unknown = read(line, *(line | each for each in others), cwd=tmp_path)

    assert Path(task.repository).is_relative_to(home)
    assert "cannot fetch https://github.com/acme/gone" in gone.reason
    assert "has no commit 0000" in unknown.reason
    (tmp_path / "hub").rename(tmp_path / "offline")
    assert list(read(line, cwd=tmp_path)) == [task]
    (local,) = read(line | {"repo": "project"}, cwd=tmp_path)
    assert local.repository == str(project)


def test_saved_tasks_read_back_as_they_were(project, home, tmp_path):
    commit(project, "Root", {"a.c": "0\r\n", "test.c": "0"})
    commit(project, "Fix \u2028 it", {"a.c": b"\xe9\r\n", "test.c": "1\r\n"})
    (task,) = from_commits(project, until=["make"])
    path = tmp_path.resolve() / "saved.jsonl"
    tasks = [task, replace(task, id="free", protect=())]
    write_tasks(path, tasks)

    found = from_file(path, cwd=project, home=home, until=["other"])

    assert list(found) == [replace(each, hidden=(str(path),)) for each in tasks]


def test_a_bad_line_is_named_before_any_task_is_taken(read, project):
    swe, good = instance(project), {"id": "a", "prompt": "Go", "until": "make"}
    other = good | {"id": "b"}
    for line, words in [
        ("{oops", "not valid JSON"),
        ("[1]", "no JSON object"),
        (good, "line 1 has the id a too"),
        ({"until": "make"}, "it has no prompt"),
        ({"prompt": "Go"}, "it has no check.*\n.*--until"),
        (other | {"untill": "x"}, "Did you mean until"),
        (other | {"until": 3}, "until"),
        (other | {"prompt": "\ud800"}, "surrogate"),
        (other | {"base": "--all"}, "has no commit --all"),
        (other | {"repository": "./nowhere"}, "there is no repository"),
        (other | {"directory": "../x"}, "not in the repository"),
        (other | {"tests": "words"}, "patch of its tests"),
        (swe | {"base_commit": None}, "it has no base_commit"),
        (swe | {"FAIL_TO_PASS": "a, b"}, "FAIL_TO_PASS is not a list"),
        (swe | {"FAIL_TO_PASS": ["TestGo/x"], "PASS_TO_PASS": []}, "no command can be derived"),
    ]:
        with pytest.raises(UsageError, match=f"(?s)tasks.jsonl, line 3: .*{words}"):
            read(good, "", line)
