"""What a step does to ignored files reaches the task, whatever ran beside it."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest

from tests.teams.scene import step
from tests.workspace.support import commit, git, picture, write
from tests.workspace.worktrees.test_populate import SITE, populated
from treadle.teams import branches
from treadle.testing import bash

IGNORES = {".gitignore": "node_modules/\n.venv/\ngen/\n*.log\n.env\n"}
# Discards a worktree, and is killed before its Nth change of a name or start of a program.
KILLED = """
import itertools, os, pathlib, signal, sys
from treadle.teams import branches
count = itertools.count()
def hook(event, arguments):
    if event in ("os.rename", "os.utime") or event == "subprocess.Popen" and arguments[0] != "git":
        if next(count) == int(sys.argv[3]):
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
branches.discard(branches.Worktree(pathlib.Path(sys.argv[1])), sys.argv[2])
"""


def run(folder, command):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def finish(own, task, command):
    run(own.path, f"set -e; {command}; touch {own.folder.name}")
    handed = branches.hand_in(own, task, "Work", "")
    assert branches.merge(task, own, handed.commit, "Merge") is None
    branches.discard(own, handed.commit)
    assert not own.path.exists()


def side_by_side(home, project, *commands):
    """Returns the task, and the worktree of a step that comes after them all."""
    task = populated(home, project, "t")
    workers = [populated(home, task.path, f"t+{n}") for n in range(len(commands))]
    for own, command in zip(workers, commands, strict=True):
        finish(own, task, command)
    return task, populated(home, task.path, "t+next")


def texts(folder):
    return {name: content.decode().strip() for name, (content, _) in picture(folder).items()}


@pytest.mark.parametrize(("word", "status"), [("1", "failed"), ("2", "completed")])
@pytest.mark.slow
async def test_the_final_check_reads_what_a_step_generated(word, status, team, task, project):
    commit(project, IGNORES | {"schema": "1\n", "tests/a": ""})
    write(project, {"gen/out": "1\n"})
    team.steps = [step("b")]
    team.work = {"b": [bash("echo 2 > schema; cp schema gen/out; touch tests/run.log")]}
    result = await task(mode="auto", until=f"grep {word} gen/out", protect=["tests"])
    assert result.status == status, result.text


@pytest.mark.slow
def test_generated_files_add_up_and_rivals_are_dropped(home, project):
    commit(project, IGNORES)
    write(project, {f"gen/{name}": "0" for name in ("b", "c", "both", "gone", "kept", "grows")})
    same = "echo 1 > gen/same; echo 1 >> .env"
    first = f"{same}; echo b > gen/b; echo b > gen/both; rm gen/gone; echo $PWD > one.log"
    second = (
        f"{same}; echo c | tee gen/c gen/both; rm gen/grows; mkdir gen/grows; touch gen/grows/x"
    )
    for each in side_by_side(home, project, first, second, "echo d > gen/both"):
        wanted = {"b": "b", "c": "c", "same": "1", "kept": "0", "grows/x": ""}
        assert texts(each.path / "gen") == wanted
        assert (each.path / "one.log").read_text() == f"{each.path}\n"
        assert (each.path / ".env").read_text() == "1\n"


def test_what_was_built_without_another_steps_source_is_older_than_it(home, project):
    commit(project, IGNORES | {"source": "1"})
    task, _ = side_by_side(home, project, "echo 2 > source", "cp source built.log")
    run(task.path, "test -e built.log -a source -nt built.log")


@pytest.mark.slow
def test_a_spare_keeps_what_is_right_and_gets_the_rest(home, project):
    commit(project, IGNORES)
    write(project, {f"node_modules/{name}/package.json": "1" for name in "abc"})
    task = populated(home, project, "t")
    one, two = (populated(home, task.path, f"t+{name}") for name in ("one", "two"))
    numbers = {(each.path / "node_modules/a/package.json").stat().st_ino for each in (one, two)}
    finish(one, task, "echo 2 > node_modules/b/package.json")
    finish(two, task, "rm -r node_modules/c")
    for later in (populated(home, task.path, f"t+{name}") for name in ("three", "four")):
        assert texts(later.path / "node_modules") == {"a/package.json": "1", "b/package.json": "2"}
        assert (later.path / "node_modules/a/package.json").stat().st_ino in numbers


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
def test_what_npm_did_in_each_step_adds_up(home, project, tmp_path):
    for name, version in ("a1", "a2", "b1", "c1", "d1"):
        about = {"name": name, "version": f"{version}.0.0", "bin": {name: "index.js"}}
        code = f"#!/usr/bin/env node\nconsole.log('{name}{version}')"
        write(tmp_path / "package", {"package.json": json.dumps(about), "index.js": code})
        run(tmp_path, f"tar czf {name}{version}.tgz package")
    npm = "npm --offline --no-audit --no-update-notifier"
    write(project, {"package.json": "{}"})
    run(project, f"{npm} install {tmp_path}/a1.tgz {tmp_path}/d1.tgz")
    needs = {name: f"file:{tmp_path}/{name}1.tgz" for name in "ad"}
    (project / "package-lock.json").unlink()
    commit(project, IGNORES | {"package.json": json.dumps({"dependencies": needs})})
    install = f"{npm} install --no-save"
    upgrades = f"{install} {tmp_path}/a2.tgz {tmp_path}/b1.tgz"
    anew = f"rm -r node_modules; {install} {tmp_path}/c1.tgz"
    for each in side_by_side(home, project, upgrades, anew, f"{npm} remove --no-package-lock d"):
        assert run(each.path, "for x in node_modules/.bin/*; do $x; done") == "a2\nb1\nc1\n"
        seen = json.loads(run(each.path, f"{npm} ls --json || true"))["dependencies"]
        assert {name: it["version"][0] for name, it in seen.items()} == dict(["a2", "b1", "c1"])


def wheel(folder, name, version, package):
    about = f"{name}-{version}.dist-info"
    files = {
        f"{package}/__init__.py": f"def main(): print('{name}{version}', __file__)",
        f"{package}/only{version}.py": "",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/entry_points.txt": f"[console_scripts]\n{name}={package.replace('/', '.')}:main",
    }
    files[f"{about}/RECORD"] = "".join(f"{path},,\n" for path in files)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)


@pytest.mark.slow
def test_what_pip_did_in_each_step_adds_up(home, project, tmp_path):
    for name, version in ("a1", "a2", "a3", "b1", "c1", "d1"):
        wheel(tmp_path, name, version, {"a": "a", "d": "other/d"}.get(name, f"shared/{name}"))
    pip = f"{sys.executable} -m pip --python .venv/bin/python"
    install = f"{pip} install --no-index --find-links {tmp_path}"
    commit(project, IGNORES)
    run(project, f"{sys.executable} -m venv --without-pip .venv && {install} a==1 d")
    steps = (f"{install} a==2 b", f"{install} a==3 c; {pip} uninstall -y d")
    task, later = side_by_side(home, project, *steps)
    assert not (task.path / ".venv" / SITE / "other").exists()
    for each in (task, later):
        assert run(each.path, f"{pip} freeze").split() == ["a==3", "b==1", "c==1"]
        said = run(each.path, "for x in .venv/bin/?; do $x; done").split()
        assert said[::2] == ["a3", "b1", "c1"]
        site = each.path / ".venv" / SITE
        assert all(path.startswith(str(site)) for path in said[1::2])
        assert [path.name for path in site.glob("a/only*")] == ["only3.py"]


@pytest.mark.slow
def test_a_handover_that_is_killed_at_any_point_ends_the_same(home, project):
    commit(project, IGNORES)
    write(project, {f"node_modules/{name}/package.json": "1" for name in "abc"} | {"gen/x": "1"})
    work = "cd node_modules; mv c d; echo 2 | tee b/package.json ../gen/x"
    for point in itertools.count():
        task = populated(home, project, f"t{point}")
        own = populated(home, task.path, f"t{point}+w")
        run(own.path, work)
        tip = git(own.path, "rev-parse", "HEAD")
        argv = [sys.executable, "-c", KILLED, own.folder, tip, str(point)]
        code = subprocess.run(argv).returncode
        branches.discard(own, tip)
        for each in (task, populated(home, task.path, f"t{point}+next")):
            wanted = {"a/package.json": "1", "b/package.json": "2", "d/package.json": "1"}
            assert texts(each.path / "node_modules") == wanted
            assert texts(each.path / "gen") == {"x": "2"}
        assert not os.path.exists(own.path)
        if code != -signal.SIGKILL:
            break
    assert code == 0
    assert point > 10
