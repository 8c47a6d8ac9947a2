"""SWE-bench's form of a task, and the check that its test ids stand for."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from treadle.core.errors import UsageError
from treadle.evals.sources.id_check import UNITTEST_NAME

# In the task's copy. Thousands of ids fit in no command line, so they come in a file.
CHECK_FOLDER = ".required-tests"
CHECK = f"python3 {CHECK_FOLDER}/check.py"

# Our name for each of its keys. The others, such as `hints_text`, are never read.
KEYS = {
    "instance_id": "id",
    "problem_statement": "prompt",
    "repo": "repository",
    "base_commit": "base",
    "test_patch": "tests",
    "patch": "fix",
}
ID_KEYS = ("fail_to_pass", "pass_to_pass")
# Some tasks list a piece of pytest's progress line as a test.
_PROGRESS = re.compile(r"\[ *\d+%\]")
_PYTEST_FILE = re.compile(r"(\w[^:]*\.py)::")


def ids_in(record: Mapping[str, Any]) -> list[str]:
    """Returns the tests that must pass. Each key holds a list, or the text of one."""
    ids: list[str] = []
    for key in ID_KEYS:
        listed = record.get(key) or []
        if isinstance(listed, str):
            listed = _parsed(listed)
        if not isinstance(listed, list) or not all(isinstance(each, str) for each in listed):
            hint = 'Write it as ["tests/test_a.py::test_one"].'
            raise UsageError(f"{key.upper()} is not a list of test ids", hint)
        ids += listed
    named = filter(None, map(str.strip, ids))
    return list(dict.fromkeys(each for each in named if not _PROGRESS.fullmatch(each)))


def check_patch(ids: Sequence[str], repository: str, test_files: Sequence[str]) -> str:
    """Returns a patch that adds what `CHECK` runs. `test_files` are those that the task changes."""
    modules = [path for path in test_files if path.endswith(".py")]
    files = {found[1] for found in map(_PYTEST_FILE.match, ids) if found}
    classes = {found[2] for found in map(UNITTEST_NAME.fullmatch, ids) if found}
    if not files and all(re.fullmatch(r"test\w*(?:\[.*)?", each) for each in ids):
        # SymPy's ids are bare names.
        files = {f"./{path}" for path in modules}
    if files:
        options = ("-rA", "--color=no", "--tb=short", "--continue-on-collection-errors")
        runner, arguments = "pytest", ["-m", "pytest", *options, *sorted(files)]
    elif re.search(r"\bdjango(?:\.git)?/?$", repository) and (classes or modules):
        labels = {each.rpartition(".")[0] for each in classes}
        # A test that is named by its docstring says nothing of where it is.
        own = (path for path in modules if re.match(r"tests/.+/test[^/]*$", path))
        labels |= {path[len("tests/") : -len(".py")].replace("/", ".") for path in own}
        options = ("--verbosity=2", "--settings=test_sqlite", "--parallel=1", "--noinput")
        runner, arguments = "unittest", ["tests/runtests.py", *options, *sorted(labels)]
    elif classes:
        runner, arguments = "unittest", ["-m", "unittest", "-v", *sorted(classes)]
    else:
        raise UsageError(
            f"no command can be derived from test ids such as {ids[0]!r}",
            "Only pytest's and unittest's are known. Give --until COMMAND, or the task an `until`.",
        )
    plan = json.dumps({"runner": runner, "arguments": arguments, "tests": ids}, indent=1)
    program = resources.files(__package__).joinpath("id_check.py").read_text(encoding="utf-8")
    return _adding("check.py", program) + _adding("tests.json", plan)


def _parsed(text: str) -> object:
    # Some sets hold a list as Python prints it.
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text.strip())
        except (ValueError, SyntaxError, RecursionError, TypeError):
            continue
    return None


def _adding(name: str, text: str) -> str:
    path, lines = f"{CHECK_FOLDER}/{name}", text.splitlines()
    heading = f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n"
    return f"{heading}@@ -0,0 +1,{len(lines)} @@\n" + "".join(f"+{line}\n" for line in lines)
