"""Runs the tests that `tests.json` lists, and exits with 0 only if each is reported to have passed.

This file is copied into a task, where the project's own Python runs it, which may be as old as 3.6.
"""

import json
import os
import re
import subprocess
import sys

MAX_SHOWN = 20
MAX_OUTPUT_CHARS = 20000
# An expected failure counts as a pass, as in SWE-bench's harness.
PYTEST_PASS = re.compile(r"(?:PASSED|XFAIL) (.+)")
PYTEST_FAILURE = re.compile(r"(?:FAILED|ERROR) (.+)")
UNITTEST_NAME = re.compile(r"(\w+) \(([\w.]+?)(?:\.\1)?\)")
UNITTEST_PASS = re.compile(r"(?:^| \.\.\. +)(?:ok|OK|expected failure)$")


def pytest_names(pattern: "re.Pattern[str]", output: str) -> "set[str]":
    """Returns each spelling that SWE-bench has for the tests in a summary."""
    names: set[str] = set()
    for found in filter(None, map(pattern.match, output.split("\n"))):
        whole = found.group(1).rstrip()
        cut = whole.split()[0]
        names.update((whole, whole.split(" - ")[0], cut, cut.rpartition("::")[2]))
        # These are its spellings for Matplotlib, and for Requests, Pylint and Pydicom.
        names.add(cut.replace("MouseButton.LEFT", "1").replace("MouseButton.RIGHT", "3"))
        bracketed = re.match(r"(.*?)\[(.*)\]", cut)
        if bracketed:
            name, option = bracketed.groups()
            is_path = re.fullmatch(r"/(?!/)[^*]*", option)
            names.add(f"{name}[{'/' + option.rpartition('/')[2] if is_path else option}]")
    return names


def unittest_passes(output: str) -> "set[str]":
    """Returns the tests that passed, by name and by docstring, which SWE-bench goes by too."""
    passed: set[str] = set()
    names: list[str] = []
    for line in map(str.strip, output.split("\n")):
        found = UNITTEST_NAME.match(line)
        if found:
            # From Python 3.11 on, the test's own name is in the brackets too.
            name, case = found.groups()
            names = [f"{name} ({case})", f"{name} ({case}.{name})"]
        if " ... " in line + " ":
            names.append((line + " ").split(" ... ")[0])
        if UNITTEST_PASS.search(line):
            passed.update(names)
            names = []
    return passed


def main() -> int:
    with open(os.path.join(os.path.dirname(__file__), "tests.json"), encoding="utf-8") as file:
        plan = json.load(file)
    own = os.path.join(".venv", "bin", "python")
    command = [own if os.path.exists(own) else sys.executable, *plan["arguments"]]
    # The checkout's code comes before any that is installed.
    paths = filter(None, (os.getcwd(), os.environ.get("PYTHONPATH")))
    env = dict(os.environ, PYTHONPATH=os.pathsep.join(paths), PYTHONIOENCODING="utf-8")
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=env)
    output = done.stdout.decode(errors="replace")
    if plan["runner"] == "pytest":
        passed = pytest_names(PYTEST_PASS, output) - pytest_names(PYTEST_FAILURE, output)
    else:
        passed = unittest_passes(output)
    missing = [name for name in plan["tests"] if name not in passed]
    lines = [f"{len(plan['tests']) - len(missing)} of {len(plan['tests'])} required tests passed."]
    if missing:
        quiet = re.sub(r"(?m)^(?:PASSED .*|.* \.\.\. ok)\n", "", output)
        lines = [quiet[-MAX_OUTPUT_CHARS:], *lines, "Among those that did not:"]
    sys.stdout.buffer.write("\n".join([*lines, *missing[:MAX_SHOWN], ""]).encode())
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
