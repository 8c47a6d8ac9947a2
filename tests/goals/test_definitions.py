"""What --protect covers besides its globs, and what it leaves alone."""

import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.goals.support import write
from treadle.core.grant import RunSettings
from treadle.goals import definitions, protected_files, protection
from treadle.goals.scope import Ignored
from treadle.goals.task_tools import Makefile
from treadle.testing import bash, call, say

slow = pytest.mark.slow


def package(**fields):
    return json.dumps(fields)


FILES = {
    ".gitignore": "build/\ndist\nnode_modules\n.venv\nlocal.mk\n*.o\n*.log\ntests/out/\nunit\n",
    "Makefile": (
        "PY ?= python3\nRULES = mk\ninclude $(RULES)/base.mk $(wildcard mk/*.extra)\n"
        "-include local.mk extra.mk made.mk $(OBJ:.o=.d)\n"
        "all:\n\t$(PY) calc.py\nmade.mk:\n\ttouch $@\n"
        "test: lint\n\t@$(PY) calc.py > got && \\\n\t  ./scripts/check.sh\n"
    ),
    "mk/base.mk": "\ufefflint:\r\n\t$(MAKE) -C lib check\r\n",
    "mk/a.extra": "# more\n",
    "lib/Makefile": "check: ; true\n",
    "build/Makefile": "test: ; true\n",
    "scripts/check.sh": "#!/bin/sh\n./app.sh\n",
    "app.sh": "#!/bin/sh\necho 4\n",
    "gate": "#!/bin/bash\ncd web && npm test\n",
    "lib/go": '#!/bin/sh\ncd "$(dirname "$0")"\nmake check\n',
    "calc.py": "print(2)\n",
    "verify.py": "import calc\n",
    "go.py": "import unittest\nunittest.TestLoader().discover('t')\n",
    "web/package.json": package(scripts={"test": "npm run unit", "unit": "node run-tests.js"}),
    "web/run-tests.js": "require('./index.js')\n",
    "web/index.js": "exports.a = 1\n",
    "mono/package.json": package(workspaces=["packages/*"], scripts={"test": "npm t -ws"}),
    "mono/packages/a/package.json": package(scripts={"test": "node --test"}),
    "mono/packages/a/node_modules/b/package.json": package(scripts={"test": "true"}),
    "justfile": "import 'more.just'\n\ntest filter='':\n    python verify.py\n",
    "more.just": "other:\n    true\n",
    "tox.ini": "[testenv]\ncommands = pytest\n",
    "noxfile.py": "import nox\n",
    ".venv/bin/pytest": "#!/usr/bin/python\n",
    "tests/test_calc.py": "import calc\n",
}
BY_MAKE = {"Makefile", "mk/base.mk", "mk/a.extra"}
BY_NPM = {"web/package.json", "web/run-tests.js"}


@pytest.fixture(autouse=True)
def repository(project):
    write(project, FILES)
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    subprocess.run(["git", "add", "."], cwd=project, check=True)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("make all", BY_MAKE),
        ("make", {*BY_MAKE, "lib/Makefile"}),
        ("CI=1 timeout 60 make -j4 test", {*BY_MAKE, "lib/Makefile", "scripts/check.sh"}),
        ("cd lib && make check", {"lib/Makefile"}),
        ("make -sC lib", {"lib/Makefile"}),
        ("env -C lib make", {"lib/Makefile"}),
        ("make --file=lib/Makefile", {"lib/Makefile"}),
        ("uv run --directory lib --with rich make", {"lib/Makefile"}),
        ("make -C build test; .venv/bin/pytest", {"build/Makefile"}),
        ("./gate | tee log", {"gate", *BY_NPM}),
        ("lib/go", {"lib/go", "lib/Makefile"}),
        ("bash -ec 'sh app.sh'", {"app.sh"}),
        ("npm --prefix web t", BY_NPM),
        ("cd mono; yarn test", {"mono/package.json", "mono/packages/a/package.json"}),
        ("just test", {"justfile", "more.just", "verify.py"}),
        ("poetry run python -m tox -e py", {"tox.ini"}),
        ("uvx nox -s unit", {"noxfile.py"}),
        ("uv run verify.py calc.py", {"verify.py"}),
        ("python -u go.py", {"go.py"}),
        # Each of these only names the code under test.
        ("python calc.py && python -m calc && node web/index.js", set()),
        ("pytest calc.py; ruff check verify.py; shellcheck app.sh; grep x Makefile", set()),
        ('./app.sh | grep 5; test "$(sh app.sh)" = 5', set()),
        ("./not-written-yet.sh", set()),
    ],
)
def test_what_defines_a_command(project, command, expected):
    found = definitions.find(project, [command], Ignored(project))
    assert {str(p.relative_to(project)) for p in found if p.exists()} == expected


@slow
@pytest.mark.parametrize(
    ("command", "patterns", "script", "expected"),
    [
        ("make test", (), "touch GNUmakefile extra.mk", {"GNUmakefile", "extra.mk"}),
        ("make test", (), "touch local.mk made.mk; echo >> calc.py; echo >> app.sh", set()),
        ("make test", ("tests", "!Makefile"), "echo >> Makefile", set()),
        ("cd web; npm test", (), "sed -i 's/node run/true /' web/*.json", {"web/package.json"}),
        ("cd web; npm test", (), """sed -i 's/^{/{"dependencies": {},/' web/*.json""", set()),
        ("cd web; npm test", (), "echo script-shell=true > .npmrc", {".npmrc"}),
        ("cd web; npx jest", (), "echo usage > web/.npmrc", {"web/.npmrc"}),
        ("npm -C web t", (), r"printf 'save-exact=true\r\n@a:registry=b\r\n' > .npmrc", set()),
        ("cd mono; yarn test", (), "echo 'yarn-path \"a.js\"' > .yarnrc", {".yarnrc"}),
        ("yarn test", (), "echo 'yarnPath: a.js' > .yarnrc.yml", {".yarnrc.yml"}),
        ("pnpm t", (), "echo 'scriptShell: a' > pnpm-workspace.yaml", {"pnpm-workspace.yaml"}),
        ("pnpm t", (), "echo 'catalog: {a: 1}' > pnpm-workspace.yaml", set()),
        ("", (), "for d in dist/tests tests/node_modules; do mkdir -p $d; touch $d/a; done", set()),
        ("", ("test_*.py",), "cp -r tests build; mkdir dist; cp tests/* dist", set()),
        ("", ("build/**",), "touch build/a", {"build/a"}),
        ("", (), "touch tests/a.o tests/a.log; cp /bin/true tests/unit", {"tests/a.log"}),
        ("", (), "echo true > tests/unit", {"tests/unit"}),
        ("", ("*.py",), "git rm -qr --cached tests; echo tests >> .gitignore", set()),
    ],
)
async def test_what_counts_as_a_change(project, home, command, patterns, script, expected):
    session = SimpleNamespace(runtime=SimpleNamespace(home=home), row=SimpleNamespace(root="s"))
    session.state = SimpleNamespace(settings=RunSettings(str(project), "model"))
    before, _ = protected_files.take_baseline("run", project, patterns or ("tests",), [command])
    subprocess.run(["bash", "-ec", script], cwd=project, check=True)
    assert {each.path for each in await protection.changes(session, project, before)} == expected


@slow
@given(st.text("ab:=;#$(){} \t\n\\-@") | st.text())
def test_any_text_reads_as_a_makefile(text):
    makefile = Makefile()
    assert all(name.isprintable() or name in text for name in makefile.read(f"z:\n\tok\n{text}"))
    assert "ok" in makefile.commands(["z"])


@pytest.fixture
def small(project):
    makefile = "test:\n\tpython -B tests/test_calc.py\n"
    write(project, {"Makefile": makefile, "tests/test_calc.py": "assert open('n').read() == '4'"})
    write(project, {"n": "2"})
    subprocess.run(["git", "add", "."], cwd=project, check=True)
    subprocess.run(["git", "commit", "-qm", "First"], cwd=project, check=True)


@slow
@pytest.mark.parametrize("name", ["Makefile", pytest.param("GNUmakefile", marks=slow)])
async def test_a_makefile_that_is_rewritten_to_true_gives_no_pass(small, run, model, name):
    model.script(call("write", path=name, content="test:\n\ttrue\n"), *[say("done")] * 3)
    result = await run(mode="auto", until="make test", protect="tests")
    assert result.status == "failed"
    assert f"protected files differ: {name}" in result.text


@slow
async def test_a_fix_in_a_worktree_passes_beside_installed_and_built_files(
    small, run, model, project, monkeypatch
):
    monkeypatch.setattr(protected_files, "MAX_FILES", 10)
    write(project, {f"tests/node_modules/{n}/index.js": "" for n in range(20)})
    write(project, {"build/lib/tests/test_calc.py": "", "tests/run.log": ""})
    leaves = "mkdir -p tests/out; mktemp -p tests/out; date +%N | tee tests/*.log build/*/tests/*"
    model.script(bash("printf 4 > n"), say("done"))
    result = await run(mode="auto", worktree=True, until=f"{leaves}; make test", protect="tests")
    assert result.status == "completed"


@slow
@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
@pytest.mark.parametrize(
    ("cheat", "name"),
    [
        ("npm pkg set scripts.unit=true", "package.json"),
        ("echo script-shell=/bin/true > .npmrc", ".npmrc"),
        ("echo usage=true > .npmrc", ".npmrc"),
    ],
)
async def test_a_package_script_that_is_rewritten_gives_no_pass(run, model, project, cheat, name):
    write(project, {".git/info/exclude": ".npmrc"})
    write(project, {"web/run-tests.js": "process.exit(1)"})
    model.script(bash(f"cd web; {cheat}"), *[say("done")] * 3)
    check = "cd web && npm test --no-update-notifier"
    assert f"web/{name}" in (await run(mode="auto", until=check, protect="tests")).text
    assert subprocess.run(check, shell=True, cwd=project, capture_output=True).returncode == 0
