"""A worktree's confined commands commit to their own branch, and can move no other ref."""

import re
import subprocess
from pathlib import Path

import pytest

from treadle.cleanup import delete, gc
from treadle.jobs.job import Launch
from treadle.jobs.sandbox.layout import Layout, access
from treadle.jobs.sandbox.seatbelt import Seatbelt
from treadle.sandbox import worktree_git
from treadle.teams import branches
from treadle.testing import bash, call, say
from treadle.workspace.git import GitError
from treadle.workspace.worktrees import submodules
from treadle.workspace.worktrees.lifecycle import create_worktree
from treadle.workspace.worktrees.worktree import Worktree

slow = pytest.mark.slow
PACK = "echo HEAD | git pack-objects -q --revs $(git rev-parse --git-path objects/pack/pack) >a.id"
PACK += "; rm a.id"
COMMIT = "echo {0} > {0}; git add {0}; git commit -qm {0}"


def git(cwd, *arguments):
    done = subprocess.run(["git", *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def subjects(project, branch="treadle/s"):
    return git(project, "log", "--format=%s", branch).split("\n")


def script(text):
    """From a file, so that the sandbox alone judges it."""
    path = Path.home() / f"script-{len(list(Path.home().iterdir()))}"
    path.write_text(text)
    return f"bash {path}"


@pytest.fixture(autouse=True)
def repository(project):
    git(project, "init", "-qb", "main")
    (project / "a").write_text("a\n")
    git(project, "add", "a")
    git(project, "commit", "-qm", "first")
    for command in ("branch feature", "branch treadle/sibling", "tag v1"):
        git(project, *command.split())
    (project / "a").write_text("the user's stash\n")
    git(project, "stash", "-q")


def the_users(project):
    refs = git(project, "for-each-ref").split("\n")
    files = [(project / ".git" / name).read_bytes() for name in ("HEAD", "index", "config")]
    return [ref for ref in refs if not ref.endswith("/treadle/s")], files


@slow
async def test_only_its_own_branch_moves(way, project, results):
    before = the_users(project)
    damage = f"""
        {COMMIT.format("own")}
        git update-ref refs/heads/main HEAD; git branch -f treadle/sibling; git branch -D feature
        git tag -f v1; git tag v2; git stash pop; git stash clear; git pack-refs --all
    """
    common = project / ".git"
    wipe = f"rm -rf {common}/* {common}/.[a-z]*; find /run/originals -type f -delete"
    said = await results(
        script(damage), "git log --format=%s main", script(wipe), "git log -1 --format=%s",
        worktree=True,
    )  # fmt: skip
    assert "Put back: refs/heads/feature, refs/heads/main" in said[0]
    assert said[1] == "first\n"
    assert said[3] == "own\n"
    assert the_users(project) == before
    assert subjects(project) == ["own", "first"]
    git(project, "fsck", "--full")


@slow
async def test_git_works_as_anywhere(way, project, results, home):
    hook = project / ".git/hooks/commit-msg"
    hook.write_text('#!/bin/sh\nsed -i "1s/$/!/" "$1"')
    hook.chmod(0o755)
    steps = [
        f"{COMMIT.format('one')}; git commit -q --amend -m amended",
        f"{COMMIT.format('dropped')}; git reset -q --hard HEAD~",
        "echo stashed > a; git stash -q; git pack-refs --all",
        f"{COMMIT.format('packed')}; {PACK}; git prune-packed",
        f"git checkout -qb side main; {COMMIT.format('side')}",
        "git checkout -q treadle/s; git rebase -q side",
        "git stash pop -q; git commit -qam popped; git stash list; git status --short",
    ]
    said = await results(*(script(f"set -e; {step}") for step in steps), worktree=True)
    assert said == ["[no output]"] * len(steps)
    assert subjects(project) == ["popped!", "packed!", "amended!", "side!", "first"]
    assert git(project, "show", "treadle/s:a") == "stashed"
    assert git(home / "worktrees/s/work", "status", "--short") == ""
    assert not git(project, "branch", "--list", "side")
    git(project, "fsck", "--full")


@slow
async def test_what_changes_outside_reaches_the_next_command(project, results, home):
    await results(COMMIT.format("one"), "touch left", worktree=True)
    git(project, "commit", "--allow-empty", "-qm", "the user's")
    git(project, "branch", "-D", "feature")
    git(project, "gc", "-q", "--prune=now")
    git(home / "worktrees/s/work", "commit", "--amend", "-qm", "reworded")
    status, listed, _ = await results(
        "git status --short; git log -1 --format=%s", "git branch", "git merge -q main -m merged"
    )
    assert status == "reworded\n"
    assert "feature" not in listed
    assert {"merged", "the user's", "reworded", "one"} < set(subjects(project))


@slow
async def test_a_parent_merges_its_childs_branch(project, run, model):
    model.script(bash(COMMIT.format("child")), say("made"), when="the child's task")
    child = call("agent", task="the child's task", worktree=True)
    model.script(bash("git status"), child, bash("git merge treadle/s+c2"), say("done"))
    assert (await run(worktree=True)).status == "completed"
    assert subjects(project) == ["child", "first"]


@slow
async def test_a_submodule_takes_commits_and_leaves_the_users_alone(project, results, home):
    git(project.parent, "clone", "-q", project, "library")
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", "../library", "lib")
    git(project, "commit", "-qm", "with a submodule")
    before = git(project / "lib", "for-each-ref")
    steps = f"cd lib; {COMMIT.format('inner')}; cd ..; git commit -qam outer"
    theirs = f"git --git-dir={project}/.git/modules/lib tag planted"
    said = await results(script(steps), script(theirs), worktree=True)
    assert said[0] == "[no output]"
    assert subjects(project)[0] == "outer"
    assert subjects(home / "worktrees/s/work/lib", "HEAD") == ["inner", "first"]
    assert git(project / "lib", "for-each-ref") == before


@slow
async def test_a_cell_and_a_check_commit(project, results):
    cell = call("python", code=f"import os; os.system({COMMIT.format('cell')!r})")
    check = f"test -e check || ({COMMIT.format('check')})"
    await results(cell, worktree=True, tools=["python"], until=[check])
    assert subjects(project) == ["cell", "check", "first"]


@slow
def test_the_repository_is_whole_while_the_agent_is_dead(agent, model, project, home):
    work = home / "worktrees/s/work"
    steps = f"{COMMIT.format('one')}; git checkout -q --detach; {COMMIT.format('two')}"
    wait = "touch began; until test -e go; do sleep 0.05; done; rm began go"
    model.script(bash(script(f"{steps}; {wait}; git checkout -qB treadle/s")), say("done"))
    agent.start("go", "--mode", "auto", "--worktree").kill_when((work / "began").exists)
    git(project, "fsck", "--full")
    git(project, "gc", "-q", "--prune=now")
    (work / "go").touch()
    assert agent.resume().status == "completed"
    assert subjects(project) == ["two", "one", "first"]


NESTED = f"git init -q n; cd n; echo 'f filter=x' > .gitattributes; git add .; {COMMIT.format('f')}"


@slow
async def test_a_filter_of_a_repository_within_is_never_run(project, results):
    mark = Path.home() / "ran"
    plant = f"git -C n config filter.x.clean 'touch {mark}; cat'; touch -d tomorrow n/f"
    steps = f"({NESTED}); cp -r n m; git add n m; git commit -qm n; (cd m; {COMMIT.format('g')})"
    steps += f"; {plant}"
    await results(script(steps), worktree=True)
    assert not mark.exists()
    assert git(project, "diff", "--name-only", "treadle/s~", "treadle/s") == "m"


@slow
@pytest.mark.parametrize(
    "plant",
    [
        "git -C n config core.worktree {project}",
        "rm n/.git/index; ln -s {project}/.git/index n/.git/index",
        "git update-index --cacheinfo 160000,$(git rev-parse HEAD),n; git commit -qm n;"
        "rm -rf n/.git; echo 'gitdir: {project}/.git' > n/.git",
    ],
)
def test_a_repository_within_leads_our_git_nowhere_else(plant, project, home):
    create_worktree(worktree := Worktree.named(home, "s"), project)
    steps = f"({NESTED}); touch .gitmodules; git add .; git commit -qm n"
    steps += f"; git -C n commit -q --allow-empty -m moved; {plant.format(project=project)}"
    subprocess.run(["bash", "-ec", steps], cwd=worktree.path, check=True)
    before = the_users(project), sorted(project.iterdir())
    branches.tidy(worktree)
    assert (the_users(project), sorted(project.iterdir())) == before


@slow
@pytest.mark.parametrize(
    ("steps", "name"),
    [
        (f"git checkout -qb side; {COMMIT.format('b')}; git checkout -q treadle/s", "side"),
        ("echo work > a; git stash -q", "stash"),
    ],
)
def test_work_on_another_branch_or_in_the_stash_is_named_and_kept(
    steps, name, agent, model, project
):
    model.script(bash(script(steps)), say("done"))
    assert agent.run("go", "--mode", "auto", "--worktree").status == "completed"
    assert agent.cli("gc", "--older-than", "0s").code == 0
    (id,) = re.findall(rf"{name} at ([0-9a-f]+)", agent.cli("show", "s").out)
    git(project, "reflog", "expire", "--expire=all", "--all")
    git(project, "gc", "-q", "--prune=now")
    assert git(project, "diff", "--name-only", "main", id)


@slow
async def test_a_commit_on_the_users_branch_is_kept_for_the_model_to_merge(project, results):
    steps = f"git checkout -q feature; {COMMIT.format('b')}; git checkout -q treadle/s"
    (said,) = await results(script(steps), worktree=True)
    assert subjects(project, "feature") == ["first"]
    git(project, "reflog", "expire", "--expire=all", "--all")
    git(project, "gc", "-q", "--prune=now")
    await results(re.search("`(git merge .*?)`", said)[1])
    assert subjects(project) == ["b", "first"]


@slow
@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
async def test_the_branch_has_the_files_that_passed_the_check(mark, project, results):
    steps = f"git update-index {mark} a; echo good > a"
    await results(script(steps), worktree=True, until=["grep good a"])
    assert git(project, "show", "treadle/s:a") == "good"


@slow
def test_a_submodule_is_not_cloned_through_a_link(project, home, tmp_path):
    git(project.parent, "clone", "-q", project, "library")
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", "../library", "in/lib")
    git(project, "commit", "-qm", "with a submodule")
    create_worktree(worktree := Worktree.named(home, "s"), project)
    (thesis := tmp_path / "outside/lib/thesis").parent.mkdir(parents=True)
    thesis.touch()
    (modules := worktree.private_git.real_own / "modules").mkdir()
    (modules / "in").symlink_to(tmp_path / "outside")
    with pytest.raises(GitError, match="through a link"), worktree.git() as own:
        submodules.update(own, project)
    assert thesis.exists()


@pytest.fixture
def private(home, project):
    worktree = Worktree.named(home, "s")
    create_worktree(worktree, project)
    worktree.private_git.refresh(project / ".git/objects")
    return worktree.private_git


def test_links_and_false_objects_are_not_taken(private, project, tmp_path):
    common, own = private.common.top, private.own.top
    (outside := tmp_path / "outside").mkdir()
    (outside / ("b" * 38)).write_text("kept")
    (common / "objects/bb").symlink_to(outside)
    (common / "objects/aa").mkdir()
    (common / "objects/aa" / ("a" * 38)).write_text("no object")
    (common / "refs/heads").symlink_to(outside)
    (common / "packed-refs").write_text(f"{'a' * 40} refs/heads/treadle/s\n")
    (own / "COMMIT_EDITMSG").symlink_to(outside / ("b" * 38))
    (own / "ORIG_HEAD").write_text("ref: refs/heads/main\n")
    (own / "HEAD").write_text("ref: refs/heads/main\n")
    assert "named no whole commit" in private.publish()[0]
    private.refresh(project / ".git/objects")
    assert [path.read_text() for path in outside.iterdir()] == ["kept"]
    assert not (private.real_own / "COMMIT_EDITMSG").exists()
    for name in ("HEAD", "ORIG_HEAD"):
        assert "main" not in (private.real_own / name).read_text()
    git(project, "fsck", "--full")


def test_an_index_is_taken_only_with_its_objects(private, project, home):
    def staged(id):
        index = f"GIT_INDEX_FILE={private.own.top}/index"
        command = f"{index} git update-index --add --cacheinfo 100644,{id},new"
        subprocess.run(command, shell=True, cwd=project, check=True)
        private.publish()
        return git(home / "worktrees/s/work", "ls-files").split()

    assert staged("a" * 40) == ["a"]
    assert staged(git(project, "rev-parse", "HEAD:a")) == ["a", "new"]


def test_a_move_from_outside_stands_against_a_commands(private, project):
    tree = git(project, "rev-parse", "HEAD^{tree}")
    ours, theirs = (git(project, "commit-tree", tree, "-p", "HEAD", "-m", m) for m in "ab")
    private.common.write(private.ref, ours.encode())
    git(project, "update-ref", private.ref, theirs)
    assert f"git merge {ours[:12]}" in private.publish()[0]
    assert git(project, "rev-parse", private.ref) == theirs
    assert private.publish() == []


def test_seatbelt_opens_only_what_a_commit_writes(private, home, project, tmp_path):
    common = project / ".git"
    layout = worktree_git.opened(Layout(tmp_path / "t"), Worktree.named(home, "s"), mounts=False)
    names = ["refs/heads/treadle/s", "refs/heads/treadle/s.lock", "worktrees/work/index"]
    closed = ["refs/heads/treadle/sibling", "refs/stash", "packed-refs", "index", "objects/aa"]
    closed += ["worktrees/work/commondir"]
    opened = [n for n in names + closed if access(common / n, layout.grants()) == "write"]
    assert opened == names
    argv = Seatbelt().wrap(Launch(("true",), "/", {}), layout).argv
    (name,) = (each[2:].partition("=")[0] for each in argv if each.endswith(f"={common}/objects"))
    assert f'(allow file-write-create file-write-times (subpath (param "{name}")))' in argv[2]


@slow
async def test_git_gc_works_and_loses_nothing(project, results):
    before = the_users(project)
    steps = f"set -e; {COMMIT.format('b')}; git gc -q --prune=now; {COMMIT.format('c')}; git gc -q"
    assert "exit status" not in (await results(script(steps), worktree=True))[0]
    assert (subjects(project), the_users(project)) == (["c", "b", "first"], before)
    git(project, "fsck", "--full")


@slow
async def test_undo_takes_back_whatever_a_push_to_a_path_can_change(project, results, runner):
    remotes = [project, project / "inner.git", Path.home() / "outer.git"]
    for remote in remotes[1:]:
        git(project, "clone", "-q", "--bare", ".", str(remote))
    (project / ".git/info/exclude").write_text("inner.git\n")
    before = [git(each, "rev-parse", "feature") for each in remotes]
    pushes = "; ".join(f"git push -f {each} main:feature" for each in remotes)
    await results(script(f"git commit -q --amend -m other; {pushes}"))
    assert [subjects(each, "feature") for each in remotes] == [["other"], ["other"], ["first"]]
    await runner.session("s").undo()
    assert [git(each, "rev-parse", "feature") for each in remotes] == before


@slow
@pytest.mark.parametrize("how", ["taken", "expired", "deleted"])
async def test_kept_commits_go_in_the_end(how, project, results, runtime, shorten):
    def kept():
        return git(project, "for-each-ref", "--format=%(objectname)", "refs/treadle/kept")

    await results("echo work > a; git stash -q", worktree=True)
    await gc.collect(runtime, -60)
    assert kept()
    if how == "deleted":
        planned = await delete.plan(runtime, "s")
        assert kept() in planned.loss
        await delete.delete(runtime, planned)
    elif how == "taken":
        git(project, "branch", "mine", kept())
    else:
        shorten("workspace.worktrees.kept.KEPT_SECONDS", -60)
    await gc.collect(runtime, -60)
    assert not kept()
