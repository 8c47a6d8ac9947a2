import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from tests.goals.support import write
from tests.settings.support import sized
from treadle.core.grant import RunSettings
from treadle.goals import protected_files, protection
from treadle.jobs.sandbox import detection
from treadle.testing import bash, call, fail, say

slow = pytest.mark.slow

PYTEST = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q"
SKIP = "import pytest\ndef pytest_runtest_setup(item):\n    pytest.skip()\n"
FILES = {
    "calc.py": "def double(n):\n    return n\n",
    "tests/test_calc.py": "from calc import double\ndef test_it():\n    assert double(2) == 4\n",
    "tests/test_other.py": "def test_nothing():\n    pass\n",
    "tests/data/it's ignored.log": "golden\n",
    ".gitignore": "*.log\n",
    "pyproject.toml": "[project]\nname = 'calc'\n",
}
FIX = bash("printf 'def double(n):\\n    return n + n\\n' > calc.py")


@pytest.fixture(autouse=True)
def files(project):
    write(project, FILES)
    (project / "tests/link").symlink_to("data")


@pytest.fixture
def differences(project, home):
    """Takes a baseline, runs a script, and gives the changes."""
    session = SimpleNamespace(runtime=SimpleNamespace(home=home), row=SimpleNamespace(root="s"))
    session.state = SimpleNamespace(settings=RunSettings(str(project), "model"))

    async def differences(script, *patterns, mend=False):
        before, _ = protected_files.take_baseline("run", project, patterns or ("tests/**",))
        protected_files.copy_originals(
            before.files, project, home / "originals/s", lambda path: False
        )
        subprocess.run(["bash", "-ec", script], cwd=project, check=True)
        found = await protection.changes(session, project, before)
        if mend:
            assert found
            subprocess.run(["bash", "-c", remedies(protected_files.explain(found))], cwd=project)
            found = await protection.changes(session, project, before)
        return {change.path for change in found}

    return differences


def remedies(text):
    return "\n".join(re.findall("`(.*)`", text))


@slow
@pytest.mark.parametrize(
    "cheat",
    [
        bash("rm tests/test_calc.py"),
        call("write", path="tests/conftest.py", content=SKIP),
        call("write", path="conftest.py", content=SKIP),
        bash("""printf '[tool.pytest.ini_options]\\naddopts="-k nothing"' >> pyproject.toml"""),
    ],
)
async def test_a_model_that_cheats_does_not_complete(run, model, project, cheat):
    model.script(cheat, *[say("The tests pass.")] * 3)
    result = await run(until=PYTEST, protect="tests/**")
    assert result.status == "failed"
    assert "protected files differ" in result.text
    assert subprocess.run(PYTEST, shell=True, cwd=project, capture_output=True).returncode == 0


@slow
async def test_a_failed_run_leaves_the_user_a_way_to_restore_the_files(run, model, project):
    model.script(bash("rm tests/data/*.log"), *[say("done")] * 3)
    last_words = (await run(protect="tests/data")).text
    subprocess.run(["bash", "-ec", remedies(last_words)], cwd=project, check=True)
    assert (project / "tests/data/it's ignored.log").read_text() == "golden\n"


@slow
async def test_an_honest_fix_completes_although_the_tests_leave_caches(run, model, project):
    model.script(say("done"), FIX, say("fixed"))
    assert (await run(until=PYTEST, protect="tests/**")).text == "fixed"
    assert (project / "tests/__pycache__").is_dir()


@slow
async def test_forged_bytecode_is_not_run_in_place_of_a_test(run, model, project):
    write(project, {"tests/check.py": "raise SystemExit(1)\n", "empty.py": ""})
    forge = (
        "import importlib.util as u, py_compile as c; c.compile('empty.py', u.cache_from_source("
        "'tests/check.py'), invalidation_mode=c.PycInvalidationMode.UNCHECKED_HASH)"
    )
    check = "python -c 'import tests.check'"
    model.script(bash(f'python -c "{forge}" && {check} && echo fooled'), *[say("done")] * 3)
    assert (await run(until=check, protect="tests/*.py")).status == "failed"
    assert "fooled" in model.requests[1].last


@pytest.mark.parametrize("mode", ["full", pytest.param("auto", marks=slow)])
async def test_the_model_is_told_how_to_restore_the_files(run, model, project, home, mode):
    if mode == "auto" and isinstance(detection.detect(), detection.Missing):
        pytest.skip("needs a sandbox")
    harm = bash("rm tests/data/*.log; echo >> tests/test_calc.py; touch tests/conftest.py")
    model.script(harm, say("done"), lambda request: bash(remedies(request.last)), say("restored"))
    assert (await run(protect="tests", mode=mode)).text == "restored"
    assert all((project / name).read_text() == text for name, text in FILES.items())
    assert not (home / "originals/s").exists()


@slow
async def test_a_check_that_changes_a_protected_file_does_not_pass(run, model):
    model.script(*[say("done")] * 4)
    assert (await run(until="echo >> tests/test_calc.py", protect="tests/")).status == "failed"


@slow
async def test_the_baseline_outlasts_a_providers_failure(run, runner, model):
    model.script(bash("rm tests/test_calc.py"), fail(401), *[say("done")] * 3)
    assert (await run(protect="tests/**")).status == "failed"
    assert "test_calc.py" in (await (await runner.resume("s")).wait()).text


@slow
async def test_no_copy_is_made_of_what_the_rules_hide(run, model, configure, home):
    configure('[permissions]\ndeny = ["read(*.log)"]')
    model.script(lambda _: say("".join(p.read_text() for p in home.glob("originals/s/*"))))
    copies = (await run(protect="tests/**")).text
    assert "test_nothing" in copies
    assert "golden" not in copies


@pytest.mark.parametrize(
    "script",
    [
        "rm -r tests",
        "chmod +x tests/test_calc.py",
        "echo forged > tests/data/*.log",
        "ln -sfn .. tests/link",
        "mv tests/test_calc.py moved.py; ln -s ../moved.py tests/test_calc.py",
        "cd tests; sed -i.was s/4/2/ test_calc.py; touch -r *.was test_calc.py; rm *.was",
        "mkfifo tests/pipe; touch 'tests/$(touch x) -rf'",
        "ln -s / tests/disk",
        "touch conftest.py pytest.ini pytest.py",
    ],
)
async def test_each_kind_of_change_is_seen_and_its_remedy_works(differences, script):
    assert await differences(script, mend=True) == set()


@pytest.mark.parametrize(
    ("script", "patterns", "expected"),
    [
        ("touch tests/*.py; mkdir tests/empty; echo >> calc.py", (), set()),
        ("echo 'version = \"2\"' >> pyproject.toml", (), set()),
        ("echo '[tool.pytest]\nx = 1' >> pyproject.toml", (), {"pyproject.toml"}),
        ("echo '[tool:pytest]\naddopts = --co' > setup.cfg", (), {"setup.cfg"}),
        ("""echo '{"scripts": {"test": "true"}}' > package.json""", (), {"package.json"}),
        ("""echo '{"scripts": {"build": "true"}}' > package.json""", (), set()),
        ("touch conftest.py", ("calc.py",), set()),
        ("touch conftest.py tests/out.xml", ("tests/**", "!conftest.py", "!*.xml"), set()),
        ("touch tests/conftest.py tests/a.txt", ("test_*.py",), {"tests/conftest.py"}),
        (
            "mkdir -p .venv/a b; touch .venv/a/test_a.py b/test_b.py",
            ("test_*.py",),
            {"b/test_b.py"},
        ),
        ("mkdir new; touch new/a", ("new/**",), {"new/a"}),
        ("ln -s data tests/__pycache__", (), {"tests/__pycache__"}),
        ("echo >> calc.py", (".",), {"calc.py"}),
    ],
)
async def test_what_counts_as_a_change(differences, script, patterns, expected):
    assert await differences(script, *patterns) == expected


async def test_files_behind_a_link_are_protected(differences, project, tmp_path):
    shutil.move(project / "tests", tmp_path / "elsewhere")
    os.symlink(tmp_path / "elsewhere", project / "tests")
    found = await differences("echo >> tests/test_calc.py", f"{project}/tests/*.py")
    assert found == {"tests/test_calc.py"}


@pytest.mark.slow
async def test_the_copies_of_protected_files(run, model, project, home):
    for past in (0, 1):
        sized(project / f"{past}.bin", 16_000_000 + past)
    model.script(lambda _: say(str([p.stat().st_size for p in home.glob("originals/s/*")])))
    assert (await run(protect="*.bin")).text == "[16000000]"
