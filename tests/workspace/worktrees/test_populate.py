"""A worktree has what the user's checkout needs to run its tests, and runs its own code."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import treadle
from tests.workspace.support import commit, git, picture, write
from treadle.testing import bash, call, say
from treadle.workspace.worktrees import copying, ignored, python_env
from treadle.workspace.worktrees.commits import commit_all
from treadle.workspace.worktrees.lifecycle import create_worktree, drop_copies, prune_worktrees
from treadle.workspace.worktrees.populate import populate
from treadle.workspace.worktrees.working_copy import WorkingCopy, translate
from treadle.workspace.worktrees.worktree import Worktree

CHECK = "python -c 'import shop; assert shop.PRICE == 2, shop.__file__'"
SITE = f"lib/python{sysconfig.get_python_version()}/site-packages"


def make_venv(path, files=()):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
    write(path / SITE, dict(files))
    return path


def activate(monkeypatch, venv):
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    monkeypatch.setenv("PATH", f"{venv}/bin:{os.environ['PATH']}")


def set_price(price):
    return call("write", path="src/shop/__init__.py", content=f"PRICE = {price}\n")


def read_price():
    return call("read", path="src/shop/__init__.py")


def populated(home, project, name="w", denied=(), show=lambda done, total: None):
    worktree = Worktree.named(home, name)
    cwd = create_worktree(worktree, project)
    populate(worktree, cwd, os.environ, map(str, denied), show)
    return worktree


@pytest.fixture
def shop(project):
    ignores = ".venv/\n.env\nbuild/\ndata/\nnode_modules/\n__pycache__/\n"
    files = {"src/shop/__init__.py": "PRICE = 2\n", "pyproject.toml": "", ".gitignore": ignores}
    commit(project, files)
    return project


@pytest.fixture
def run(model, project):
    """Each run has a new runner, which sees the variables that the test has set by then."""

    async def run(**options):
        usual = {"model": model.name, "base_url": model.url, "cwd": project, "session": "s"}
        async with treadle.Runner() as runner:
            return await (await runner.start("go", **(usual | options))).wait()

    return run


def inside(project, outside, monkeypatch):
    activate(monkeypatch, make_venv(project / ".venv", {"shop.pth": f"{project}/src\n"}))


def outside(project, outside, monkeypatch):
    activate(monkeypatch, make_venv(outside / "venv", {"shop.pth": f"{project}/src\n"}))


def linked(project, outside, monkeypatch):
    venv = make_venv(outside / "venv", {"shop.pth": f"{project}/src\n"})
    (project / "env").symlink_to(venv)
    activate(monkeypatch, project / "env")


def not_ignored(project, outside, monkeypatch):
    activate(monkeypatch, make_venv(project / "venv", {"shop.pth": f"{project}/src\n"}))
    (project / "venv/.gitignore").unlink(missing_ok=True)


def only_on_the_path(project, outside, monkeypatch):
    venv = make_venv(outside / "conda", {"shop.pth": f"{project}/src\r\n"})
    monkeypatch.setenv("PATH", f"{venv}/bin:{os.environ['PATH']}")


def not_editable(project, outside, monkeypatch):
    activate(monkeypatch, make_venv(project / ".venv", {"shop/__init__.py": "PRICE = 2\n"}))


def compiled(project, outside, monkeypatch):
    files = {"shop/__init__.py": "PRICE = 2\n", "shop/fast.so": ""}
    activate(monkeypatch, make_venv(project / ".venv", files))


def linked_package(project, outside, monkeypatch):
    activate(monkeypatch, make_venv(project / ".venv"))
    (project / ".venv" / SITE / "shop").symlink_to(project / "src/shop")
    write(project, {".git/info/exclude": "*.so", "src/shop/fast.so": ""})


def by_variable(project, outside, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{project}/src")


def by_another_spelling(project, outside, monkeypatch):
    (outside / "alias").symlink_to(project)
    make_venv(project / ".venv", {"shop.pth": f"{outside}/alias/src\n"})
    activate(monkeypatch, outside / "alias/.venv")


LAYOUTS = [inside, outside, linked, not_ignored, only_on_the_path, not_editable, compiled]
LAYOUTS += [linked_package, by_variable, by_another_spelling]


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_command_imports_the_worktrees_code(layout, shop, home, monkeypatch):
    layout(shop, Path.home(), monkeypatch)
    worktree = populated(home, shop)
    write(worktree.path, {"src/shop/__init__.py": "PRICE = 3\n"})
    env = worktree.copy.environment(os.environ)
    program = "python -c 'import shop; print(shop.PRICE)'"
    said = subprocess.check_output(program, shell=True, cwd=worktree.path, env=env, text=True)
    assert said == "3\n"
    assert commit_all(worktree, "Raise the price") == []
    assert git(worktree.path, "diff", "--name-only", "main") == "src/shop/__init__.py"


@pytest.mark.parametrize("mode", ["auto", "full"])
@pytest.mark.slow
async def test_broken_code_fails_although_the_checkout_passes(mode, shop, run, model, monkeypatch):
    inside(shop, None, monkeypatch)
    before = picture(shop)
    model.script(read_price(), set_price(1), *[say("done")] * 4)
    result = await run(mode=mode, worktree=True, until=CHECK)
    assert result.status == "failed"
    assert "work/src/shop/__init__.py" in result.text
    assert picture(shop) == before


@pytest.mark.slow
async def test_a_fix_passes_although_the_checkout_fails(shop, run, model, monkeypatch):
    commit(shop, {"src/shop/__init__.py": "PRICE = 1\n"})
    outside(shop, Path.home(), monkeypatch)
    before = picture(Path.home() / "venv")
    model.script(read_price(), set_price(2), bash('touch "$VIRTUAL_ENV/added"'), say("done"))
    result = await run(worktree=True, until=f"cd {shop} && {CHECK}")
    assert result.status == "completed"
    assert model.last_tool_result == "[no output]"
    assert picture(Path.home() / "venv") == before


@pytest.mark.parametrize("first", [inside, lambda *_: None])
@pytest.mark.slow
async def test_a_later_shell_with_another_python_still_runs_the_worktrees_code(
    first, shop, run, model, monkeypatch
):
    first(shop, None, monkeypatch)
    model.script(say("done"), bash("python -c 'import shop; print(shop.__file__)'"), say("done"))
    await run(mode="full", worktree=True)
    outside(shop, Path.home(), monkeypatch)
    await run(mode="full")
    assert model.last_tool_result.endswith("/s/work/src/shop/__init__.py\n")


@pytest.mark.slow
async def test_a_check_can_make_scratch_files_in_the_home(shop, run, model, monkeypatch):
    write(Path.home(), {"dotfiles/rc": "mine"})
    (Path.home() / ".rc").symlink_to("dotfiles/rc")
    monkeypatch.setenv("TERM", "xterm")
    model.script(bash("mkdir ~/.runner"), say("done"))
    check = "mkdir ~/.runner && grep mine ~/.rc && ! touch ~/.rc && ! ls ~/.treadle"
    result = await run(worktree=True, until=f"{check} && test $TERM = xterm")
    assert result.status == "completed", result.text
    assert "HOME=$TMPDIR" in model.last_tool_result
    assert not (Path.home() / ".runner").exists()


@pytest.mark.parametrize("home_as", ["~", "$HOME", '"${HOME}"', "{}"])
def test_a_command_leads_to_the_worktree_however_it_spells_the_home(home_as, home):
    copy = WorkingCopy(moves={f"{Path.home()}/shop": f"{home}/w"})
    command = copy.command(
        f"echo {home_as.replace('{}', str(Path.home()))}/shop/a", str(Path.home())
    )
    assert subprocess.check_output(command, shell=True, text=True) == f"{home}/w/a\n"


@pytest.mark.parametrize("mode", ["auto", "full"])
@pytest.mark.slow
async def test_a_python_that_only_the_check_names_runs_the_worktrees_code(mode, shop, run, model):
    venv = make_venv(Path.home() / "unknown", {"shop.pth": f"{shop}/src\n"})
    model.script(read_price(), set_price(30), *[say("done")] * 4)
    result = await run(mode=mode, worktree=True, until=f"{venv}/bin/{CHECK}")
    assert "AssertionError" in result.text and "work/src/shop/__init__.py" in result.text


@pytest.mark.slow
async def test_a_compiled_package_that_the_setup_installs_does_not_stand_in(
    shop, run, model, configure, monkeypatch
):
    commit(shop, {"src/shop/fast.c": ""})
    activate(monkeypatch, make_venv(shop / ".venv"))
    configure(SETUP.format(f"cp -r src/shop .venv/{SITE}; touch .venv/{SITE}/shop/fast.so"))
    check = "python -c 'import os, shop.new; os.stat(shop.__path__[0] + \"/fast.so\")'"
    model.script(bash("touch src/shop/new.py"), say("done"))
    assert (await run(worktree=True, until=check)).status == "completed"
    assert git(shop, "diff", "--name-only", "main", "treadle/s") == "src/shop/new.py"


def test_an_installed_namespace_package_does_not_stand_in(project, home, monkeypatch):
    commit(project, {"pyproject.toml": "", "lib/acme/shop/__init__.py": "", ".gitignore": ".venv"})
    activate(monkeypatch, make_venv(project / ".venv", {"acme/shop/__init__.py": ""}))
    worktree = populated(home, project)
    assert worktree.copy.python_path == (f"{worktree.path}/lib",)


@pytest.mark.slow
async def test_a_dependency_beside_the_checkout_is_found_and_not_written(shop, run, model):
    write(shop.parent, {"library/code": "1", "other/code": "1"})
    commit(shop, {"web/package.json": '{"dependencies": {"a": "file:../../library"}}'})
    model.script(say("done"))
    check = "grep 1 ../library/code && ! touch ../library/code && ! cat ../other/code ../origin"
    result = await run(worktree=True, until=check)
    assert result.status == "completed", result.text


@pytest.mark.slow
async def test_a_checkout_inside_another_gets_the_packages_that_node_finds(shop, run, model):
    commit(shop, {"package.json": "{}"})
    write(shop, {"node_modules/a/index.js": "1"})
    git(shop, "worktree", "add", "-q", "build/feature")
    model.script(say("done"))
    check = "grep 1 ../node_modules/a/index.js && touch ../node_modules/b"
    result = await run(worktree=True, cwd=shop / "build/feature", until=check)
    assert result.status == "completed", result.text
    assert os.listdir(shop / "node_modules") == ["a"]


@pytest.mark.slow
async def test_ignored_source_that_the_model_wrote_is_merged_or_named(shop, run, model, agent):
    write(shop, {"build/made.py": "1"})
    files = ("src/shop/data/table.py", "build/made.py", "data/notes.txt")
    made = bash("mkdir src/build; touch src/build/a.py")
    writes = [call("write", path=path, content="2") for path in files]
    model.script(call("read", path=files[1]), *writes, made, say("done"), say("done"))
    assert (await run(worktree=True, until=f"test -e {files[0]}")).status == "completed"
    assert files[0] in model.requests[-1].last and files[1] in model.requests[-1].last
    assert git(shop, "diff", "--name-only", "main", "treadle/s") == files[0]
    ending = "since copied or set up: build/made.py. Not committed, since git ignores it: src/build"
    assert ending in agent.cli("show", "s").out


def test_a_link_to_the_checkout_gives_way_to_a_copy_and_a_damaged_record_to_a_new(shop, home):
    write(shop, {"node_modules/a": "1"})
    create_worktree(worktree := Worktree.named(home, "w"), shop)
    (worktree.path / "node_modules").symlink_to(shop / "node_modules")
    (worktree.folder / "copy.json").write_text("")
    assert populated(home, shop).copy.brought == ("node_modules",)
    assert picture(worktree.path) == picture(shop)


@pytest.mark.slow
async def test_an_active_environment_that_the_check_names_by_its_path(
    shop, run, model, monkeypatch
):
    outside(shop, shop.parent, monkeypatch)
    commit(shop, {"Makefile": f"test:\n\t{shop.parent}/venv/bin/{CHECK}\n"})
    model.script(say("done"))
    result = await run(worktree=True, until=["make test", f"../venv/bin/{CHECK}"])
    assert result.status == "completed", result.text


@pytest.mark.slow
async def test_the_users_stash_cannot_be_taken(shop, run, model):
    write(shop, {"pyproject.toml": "# mine"})
    git(shop, "stash")
    before = git(shop, "stash", "list")
    model.script(bash("git stash; git stash pop; git stash clear"), say("done"))
    await run(worktree=True)
    assert git(shop, "stash", "list") == before


@pytest.mark.slow
async def test_a_layout_that_still_leads_to_the_checkout_never_passes(shop, run, model):
    where = str(shop).encode().hex()
    commit(shop, {"check.py": f"open(bytes.fromhex('{where}') + b'/src/shop/__init__.py')\n"})
    model.script(*[say("done")] * 4)
    result = await run(worktree=True, until="python check.py")
    assert result.status == "failed"
    assert f"{shop}/src/shop" in result.text


async def test_a_file_tool_is_sent_from_the_checkout_to_the_worktree(shop, run, model, home):
    model.script(call("write", path=f"{shop}/new.py", content="x"), say("done"))
    assert (await run(worktree=True)).status == "completed"
    assert f"Change {home}/worktrees/s/work/new.py" in model.last_tool_result
    assert not (shop / "new.py").exists()


def test_scripts_and_links_lead_to_the_worktree(shop, tmp_path):
    venv = make_venv(shop / ".venv")
    write(venv, {"bin/tool": f"#!{venv}/bin/python -E\nimport sys\nprint(sys.prefix)\n"})
    (venv / "bin/tool").chmod(0o755)
    write(shop, {"node_modules/a/index.js": "", "build/CMakeCache.txt": f"HOME={shop}\n"})
    (shop / "build/program").write_bytes(b"\0" + bytes(shop))
    os.utime(shop / "build/CMakeCache.txt", (5, 5))
    links = {"whole": shop / "src", "relative": "../src", "sibling": "../../user"}
    for name, target in links.items():
        (shop / "node_modules" / name).symlink_to(target)

    top = populated(tmp_path / "a home", shop).path
    assert subprocess.check_output(top / ".venv/bin/tool", text=True) == f"{top}/.venv\n"
    reached = {name: (top / "node_modules" / name).resolve() for name in links}
    assert reached == {"whole": top / "src", "relative": top / "src", "sibling": Path.home()}
    assert (top / "build/CMakeCache.txt").read_text() == f"HOME={top}\n"
    assert (top / "build/CMakeCache.txt").stat().st_mtime == 5
    assert (top / "build/program").read_bytes() == b"\0" + bytes(shop)


def test_an_environment_that_poetry_finds_by_the_path_is_activated(shop, home):
    name = f"shop-{python_env.folder_mark(shop)}-py3.11"
    make_venv(Path.home() / ".cache/pypoetry/virtualenvs" / name)
    worktree = populated(home, shop)
    venv = Path(worktree.copy.environment(os.environ)["VIRTUAL_ENV"])
    assert venv.name == name and venv.is_relative_to(worktree.folder) and venv.is_dir()


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "echo > .gitignore",
        "git add -f .env data",
        "git switch -qc side; git add -f .env; git commit -qm A; git switch -q -; git merge side",
        "git add -f .env; git commit -qm One; touch more; git add more; git commit -qm Two",
    ],
)
def test_nothing_that_was_brought_is_ever_in_a_commit(command, shop, home):
    write(shop, {".env": "KEY=1\n", "data/a.csv": "1\n"})
    worktree = populated(home, shop)
    subprocess.run(f"touch new; {command}", shell=True, cwd=worktree.path, check=True)
    assert commit_all(worktree, "Work") == []
    touched = git(worktree.path, "log", "--format=", "--name-only", "main..").split()
    assert "new" in touched and not {".env", "data/a.csv"} & set(touched)
    assert ("more" in touched) == ("more" in command)
    assert (worktree.path / ".env").read_text() == "KEY=1\n"


def test_a_new_file_in_a_folder_that_is_no_longer_ignored_is_work(shop, home):
    write(shop, {"data/a.csv": "1\n", "node_modules/a": ""})
    worktree = populated(home, shop)
    write(worktree.path, {".gitignore": "", "data/schema.json": "{}", "node_modules/b": ""})
    commit_all(worktree, "Work")
    assert git(worktree.path, "diff", "--name-only", "main") == ".gitignore\ndata/schema.json"


@pytest.mark.slow
async def test_a_guarding_hook_keeps_the_users_programs(shop, run, model, configure, monkeypatch):
    inside(shop, None, monkeypatch)
    hook = '[[hooks]]\non = "{0}"\ncommand = "command -v python > ~/{0}"\n'
    configure(hook.format("before_call") + hook.format("after_call"))
    model.script(bash("true"), say("done"))
    await run(worktree=True)
    assert (Path.home() / "before_call").read_text() == f"{shop}/.venv/bin/python\n"
    assert (Path.home() / "after_call").read_text().endswith("/s/work/.venv/bin/python\n")


@pytest.mark.slow
async def test_a_quick_edit_of_the_same_length_is_not_hidden_by_bytecode(shop, run, model):
    file = "src/shop/__init__.py"
    edit = f"touch -r {file} /tmp/was; echo PRICE = 1 > {file}; touch -r /tmp/was {file}"
    model.script(bash(edit), *[say("done")] * 4)
    assert (await run(until=f"cd src && {CHECK}")).status == "failed"


def test_what_is_too_large_is_named_and_can_be_included(shop, home, monkeypatch):
    monkeypatch.setattr(ignored, "MAX_ENTRY_BYTES", 10)
    write(shop, dict.fromkeys(["data/big", "data/small/a", "build/x", "node_modules/a"], "x" * 11))
    (shop / ".worktreeinclude").write_bytes(b"\xef\xbb\xbfdata/small\r\n\r\n# why\r\n/build\r\n")
    copy = populated(home, shop).copy
    assert sorted(copy.brought) == ["build", "data/small", "node_modules"]
    assert list(copy.left_out) == ["data"] and ".worktreeinclude" in copy.left_out["data"]


def test_dependencies_that_do_not_fit_are_used_in_place(shop, home, monkeypatch):
    inside(shop, None, monkeypatch)
    monkeypatch.setattr(ignored, "MAX_TOTAL_BYTES", 10)
    worktree = populated(home, shop)
    env = worktree.copy.environment(os.environ)
    assert (env["VIRTUAL_ENV"], env["PYTHONPATH"]) == (f"{shop}/.venv", f"{worktree.path}/src")


async def test_what_a_rule_hides_is_not_copied(shop, run, model, home, configure):
    write(shop, {".env": "1", "data/private/a": "2", "data/open": "3"})
    configure(f'[permissions]\ndeny = ["read({shop}/.env)", "read({shop}/data/private)"]')
    model.script(say("done"))
    await run(worktree=True)
    worktree = Worktree.named(home, "s")
    assert set(picture(worktree.path)) - set(git(shop, "ls-files").split()) == {"data/open"}
    assert sorted(worktree.copy.left_out) == [".env", "data/private"]


def test_another_checkout_in_an_ignored_folder_is_not_copied(shop, home):
    git(shop, "worktree", "add", "-q", "build/other")
    write(shop, {"build/kept": ""})
    assert os.listdir(populated(home, shop).path / "build") == ["kept"]


def test_a_copy_that_fills_the_disk_gives_the_room_back(shop, home, monkeypatch):
    write(shop, {"node_modules/a": "x"})
    monkeypatch.setattr(copying, "CP", ("sh", "-c", "cp .gitignore /dev/full", "cp"))
    monkeypatch.chdir(shop)
    with pytest.raises(copying.DiskFull, match="Make room"):
        populated(home, shop)
    assert Worktree.named(home, "w").copy is None and not (home / "worktrees/w/staging").exists()


def test_a_full_disk_does_not_cost_a_worktree_its_dependencies(shop, home, monkeypatch):
    write(shop, {"node_modules/a": "x"})
    full = shutil.disk_usage(shop)._replace(free=0)
    with monkeypatch.context() as patch, pytest.raises(copying.DiskFull):
        patch.setattr(shutil, "disk_usage", lambda path: full)
        populated(home, shop)
    assert (populated(home, shop).path / "node_modules/a").read_text() == "x"


def test_a_copy_that_was_cut_off_is_made_again(shop, home, monkeypatch):
    monkeypatch.setattr(copying, "BATCH_FILES", 2)
    write(shop, {f"node_modules/{n}/{m}": "x" for n in "abc" for m in "def"})

    def cut(done, total):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        populated(home, shop, show=cut)
    assert not (home / "worktrees/w/work/node_modules").exists()
    assert picture(populated(home, shop).path) == picture(shop)


@pytest.fixture
def library(shop, tmp_path):
    inner, outer = tmp_path / "inner", tmp_path / "library"
    for each, files in ((inner, {"deep": "1"}), (outer, {"code": "1", ".gitignore": "made\n"})):
        each.mkdir()
        commit(each, files)
    for parent, child, name in ((outer, inner, "inner"), (shop, outer, "vendor/library")):
        git(parent, "-c", "protocol.file.allow=always", "submodule", "add", "-q", child, name)
        git(parent, "commit", "-qm", "Add a submodule")
    git(shop, "-c", "protocol.file.allow=always", "submodule", "update", "--init", "--recursive")
    write(shop, {"vendor/library/made": "2"})
    return "vendor/library"


def test_submodules_are_there_and_leave_with_the_worktree(shop, home, library):
    worktree = populated(home, shop)
    assert picture(worktree.path) == picture(shop)
    assert git(worktree.path, "status", "--porcelain") == ""
    drop_copies(worktree)
    assert prune_worktrees(home, float("inf")) == [worktree]


@pytest.mark.slow
@pytest.mark.parametrize("then", ["true", "git commit -qam Mine"])
def test_work_in_a_submodule_is_reported_and_kept(then, shop, home, library):
    worktree, before = populated(home, shop), picture(shop / ".git/modules", leave_out="")
    subprocess.run(f"echo 2 > code; {then}", shell=True, cwd=worktree.path / library, check=True)
    assert commit_all(worktree, "Work") == [library]
    assert picture(shop / ".git/modules", leave_out="") == before
    assert prune_worktrees(home, float("inf")) == []


def test_a_pointer_that_a_merge_moved_is_not_moved_back(shop, home, library):
    worktree = populated(home, shop)
    commit(shop / library, {"code": "2"})
    git(shop, "commit", "-qam", "Move it")
    git(worktree.path, "merge", "main")
    assert commit_all(worktree, "Work") == [library]
    assert git(shop, "diff", "main", worktree.branch) == ""


@pytest.mark.slow
async def test_a_child_and_a_fork_get_what_their_origin_installed(
    shop, run, model, home, monkeypatch, agent
):
    outside(shop, Path.home(), monkeypatch)
    install = bash(f'echo "VALUE = 7" > "$VIRTUAL_ENV/{SITE}/extra.py"')
    where = bash("python -c 'import extra, shop; print(extra.VALUE, shop.__file__)'")
    child = call("agent", task="look", worktree=True)
    model.script(install, child, where, say("done"), where, say("done"))
    await run(worktree=True)
    shown = agent.cli("show", "s~c2", "--json").out
    assert f"7 {home}/worktrees/s+c2/work/src/shop" in shown
    agent.cli("fork", "s", "--session", "f")
    assert (await run(session="f")).text == "done"
    assert model.last_tool_result.startswith(f"7 {home}/worktrees/f/work/src/shop")


SETUP = '[workspace]\nsetup = "{}"\n'


@pytest.mark.slow
async def test_setup_runs_once_and_what_it_makes_is_not_committed(shop, run, model, configure):
    configure(SETUP.format("echo ran >> made"))
    model.script(bash("cat made; touch new"), say("done"), bash("cat made"), say("done"))
    await run(worktree=True)
    await run()
    assert model.last_tool_result == "ran\n"
    assert git(shop, "diff", "--name-only", "main", "treadle/s") == "new"


@pytest.mark.slow
def test_setup_runs_once_through_a_crash(shop, agent, model, configure, home):
    configure(SETUP.format("echo ran >> made; until test -e go; do sleep 0.05; done"))
    model.script(bash("cat made"), say("done"))
    work = home / "worktrees/s/work"
    agent.start("go", "--mode", "auto", "--worktree").kill_when((work / "made").exists)
    (work / "go").touch()
    assert agent.resume().status == "completed"
    assert model.last_tool_result == "ran\n"


@pytest.mark.slow
async def test_a_failed_setup_ends_the_run_unpaid(shop, run, runner, model, configure):
    configure(SETUP.format("touch half; echo no such package; exit 3"))
    result = await run(worktree=True)
    assert result.status == "failed" and "no such package" in result.text
    assert not model.requests
    configure(SETUP.format("true"))
    model.script(say("done"))
    assert (await (await runner.resume("s")).wait()).status == "completed"
    assert git(shop, "diff", "main", "treadle/s") == ""


@pytest.mark.slow
async def test_a_setup_that_comes_later_claims_no_earlier_work(shop, run, model, configure, home):
    model.script(say("done"), say("done"))
    await run(worktree=True)
    write(home / "worktrees/s/work", {"mine": ""})
    configure(SETUP.format("touch made"))
    await run()
    assert git(shop, "diff", "--name-only", "main", "treadle/s") == "mine"


@pytest.mark.slow
async def test_a_projects_setup_needs_trust(shop, run, model, agent, home):
    commit(shop, {".treadle/config.toml": SETUP.format("touch made")})
    model.script(say("done"), say("done"))
    await run(worktree=True)
    agent.cli("trust", "--yes")
    await run(worktree=True, session="t")
    assert [(home / f"worktrees/{id}/work/made").exists() for id in "st"] == [False, True]


names = st.text("abc.-_", min_size=1, max_size=4).filter(lambda name: name.strip("."))


@given(names, names, st.sampled_from(["", "=", ":", " ", "'", "file://", " -I"]))
def test_only_whole_paths_are_translated(name, more, before):
    old, moves = f"/top/{name}", {f"/top/{name}": "/new"}
    assert translate(f"{before}{old}/{more}", moves) == f"{before}/new/{more}"
    for other in (f"{old}x{more}", f"{old}-{more}", f"{old}.old", f"/x{old}"):
        assert translate(before + other, moves) == before + other


def test_a_route_is_no_path_in_a_checkout_at_the_root(shop):
    assert translate("/usr/bin /usr/login", {"/usr": "/new"}) == "/new/bin /usr/login"
