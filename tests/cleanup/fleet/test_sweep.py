"""What `gc` and `delete` free of fleet sessions. The worker is in this process."""

import asyncio
import os
import shutil
import subprocess
import time

import pytest
from msgspec.structs import replace

from tests.fleet.rig import git, publish
from treadle.app.wiring import open_runtime
from treadle.cleanup import delete, gc
from treadle.cleanup.fleet import refs
from treadle.cleanup.fleet.rules import DAY
from treadle.clones import OTHER_START
from treadle.clones.arrival import make_checkout
from treadle.core.errors import UsageError
from treadle.core.mail import Say
from treadle.sessions import steer
from treadle.store import log, sessions
from treadle.testing import bash, call, say
from treadle.work.discard import discard
from treadle.worktrees.feature import move_to_worktree, worktree_for

pytestmark = [pytest.mark.fleet, pytest.mark.slow]


class Scene:
    def __init__(self, laptop, worker, start, model, remote):
        self.laptop, self.worker, self.remote = laptop, worker, remote
        self._start, self._model = start, model

    async def run(self, *turns, worker=None):
        from treadle.fleet.takeover import take_over

        self._model.script(*turns)
        if await self.laptop.db.read(sessions.get, "s"):
            await steer.send(self.laptop, "s", Say("more"), None)
        else:
            await (await self._start(fleet=True, mode="auto")).wait()
        await (await take_over(worker or self.worker, "s")).left()
        return await self.laptop.db.read(sessions.find, "s")

    async def gc(self, older_than=14 * DAY, on=None, **flags):
        """Returns the reasons for which clones and refs stay."""
        report = await gc.collect(on or self.worker, older_than, **flags)
        return " ".join(each.reason for each in report.also_kept if each.kind in ("clone", "ref"))

    def refs(self):
        return git(self.remote, "for-each-ref", "--format=%(refname)", "refs/treadle").split()

    def held(self, pattern="worktrees/*"):
        return list(self.worker.home.glob(pattern))

    def forget(self):
        """The remote drops what no ref keeps, and the worker loses its mirror."""
        git(self.remote, "gc", "--quiet", "--prune=now")
        shutil.rmtree(self.worker.home / "mirrors")

    def refuse(self, condition):
        (hook := self.remote / "hooks/update").write_text(f"#!/bin/sh\n! {condition}\n")
        hook.chmod(0o755)
        git(self.remote, "config", "core.hooksPath", str(hook.parent))
        return hook


@pytest.fixture
def store(database_url, monkeypatch):
    pytest.importorskip("temporalio")
    monkeypatch.setenv("TREADLE_DATABASE_URL", database_url)


def as_worker(runtime):
    from treadle.fleet.worker import make_worker

    make_worker(runtime, asyncio.Event())
    return runtime


@pytest.fixture
async def scene(store, runtime, start, model, project, tmp_path):
    publish(project, remote := tmp_path / "remote.git")
    git(remote, "symbolic-ref", "HEAD", "refs/heads/main")
    async with open_runtime(tmp_path / "worker") as worker:
        yield Scene(runtime, as_worker(worker), start, model, remote)


WORK = (bash("echo one > made"), say("done"))
MORE = (bash("cp made copy"), say("done"))


async def test_all_but_the_branch_goes_and_a_later_run_starts_from_that(scene):
    await scene.run(*WORK)
    assert await scene.gc(dry_run=True) == ""
    assert scene.refs() and scene.held() and scene.held("jobs/[0-9a-f]*")

    await scene.gc()
    assert scene.refs() == scene.held() == scene.held("jobs/[!.]*") == []
    assert scene.held("snapshots/*") == scene.held("sandbox/[0-9a-f]*") == []
    scene.forget()
    assert (await scene.run(*MORE)).status == "completed"
    assert git(scene.remote, "show", "treadle/s:copy") == "one"


@pytest.mark.parametrize("how", ["--no-ff", "--squash"])
async def test_a_later_run_starts_after_the_branch_was_merged_and_deleted(scene, project, how):
    await scene.run(*WORK)
    git(project, "fetch", "origin")
    git(project, "merge", how, "--no-commit", "origin/treadle/s")
    git(project, "commit", "--message", "Take it")
    git(project, "push", "origin", "main", ":treadle/s")
    await scene.gc()
    assert scene.refs() == []
    scene.forget()
    assert (await scene.run(*MORE)).status == "completed"
    assert git(scene.remote, "show", "treadle/s:copy") == "one"


@pytest.mark.parametrize("how", ["discarded", "old"])
async def test_work_whose_branch_was_deleted_goes_and_the_next_run_is_told(scene, how):
    await scene.run(*WORK)
    git(scene.remote, "update-ref", "-d", "refs/heads/treadle/s")
    assert "is on no branch" in await scene.gc()
    assert len(scene.refs()) == 1
    if how == "discarded":
        await discard(scene.laptop, "s")
    await scene.gc(0 if how == "old" else DAY)
    assert scene.refs() == []
    scene.forget()
    assert (await scene.run(say("done"))).status == "completed"
    state = await scene.laptop.db.read(log.load, "s")
    assert OTHER_START.get(state) == git(scene.remote, "rev-parse", "main")
    assert "starts from the remote's default branch" in str(state.history)


async def test_a_ref_goes_once_its_work_is_on_the_branch_beside(scene, project):
    git(project, "commit", "--allow-empty", "--message", "Theirs")
    git(project, "push", "origin", "HEAD:refs/heads/treadle/s")
    git(project, "reset", "--hard", "HEAD^")
    await scene.run(*WORK)
    assert git(scene.remote, "show", "treadle/s+v2:made") == "one"
    assert await scene.gc() == ""
    assert scene.refs() == []


@pytest.mark.parametrize(
    "command",
    [
        "git switch -c other && git add . && git commit -m Other && git switch -",
        "git stash -u",
        "git init inner && mv only inner",
    ],
)
async def test_work_that_no_push_takes_keeps_its_clone(scene, command):
    as_me = "export GIT_{0}_NAME=Test GIT_{0}_EMAIL=test@example.invalid; "
    setup = as_me.format("AUTHOR") + as_me.format("COMMITTER")
    await scene.run(*WORK)
    (clone,) = scene.held()
    script = f"{setup}echo here > only && {command}"
    await asyncio.to_thread(subprocess.run, script, shell=True, cwd=clone / "work", check=True)
    assert "never reached the remote" in await scene.gc()
    await scene.gc(0)
    assert scene.held() == []


async def test_a_team_leaves_a_local_worktree_of_its_name_alone(scene, project):
    row = replace(await scene.run(*WORK), kind=sessions.TEAM)
    local = worktree_for(scene.worker.home, "s")
    await move_to_worktree(scene.worker.home, "s", replace(row.settings, cwd=str(project)))
    (local.path / "mine").write_text("x")
    with pytest.raises(UsageError, match="another session named s"):
        await make_checkout(scene.worker, row)
    await scene.gc()
    assert (local.path / "mine").exists()


async def test_an_unfinished_run_keeps_its_ref_and_clone(scene):
    assert (await scene.run(WORK[0], call("ask", question="Which?"))).status == "waiting"
    assert "has an unfinished run" in await scene.gc(0)
    assert len(scene.refs()) == len(scene.held()) == 1


async def test_work_on_no_branch_stays_until_it_is_deleted_from_any_machine(scene):
    scene.refuse('test "$1" = refs/heads/treadle/s')
    assert (await scene.run(*WORK)).status == "failed"
    assert "is on no branch" in await scene.gc(0)
    (ref,) = scene.refs()

    planned = await delete.plan(scene.laptop, "s")
    assert ref in planned.loss
    away = scene.remote.rename(scene.remote.with_name("away"))
    await delete.delete(scene.laptop, planned)
    away.rename(scene.remote)
    await scene.gc(on=scene.laptop)
    assert scene.refs() == list(scene.laptop.home.glob("deleted-refs/*")) == []


async def test_unpushed_files_keep_a_clone_until_its_session_is_deleted(scene, tmp_path):
    await scene.run(*WORK)
    (clone,) = scene.held()
    (clone / "work/late").write_text("x")
    assert "never reached the remote" in await scene.gc()

    await delete.delete(scene.laptop, await delete.plan(scene.laptop, "s"))
    without = {k: v for k, v in os.environ.items() if k != "TREADLE_DATABASE_URL"}
    async with open_runtime(scene.worker.home, without) as other_store:
        assert "does not know session s" in await scene.gc(DAY, on=other_store)
    await scene.gc()
    assert scene.held() == scene.held("jobs/[!.]*") == []


async def test_a_clone_that_was_left_with_changes_gets_a_grace(scene, tmp_path):
    await scene.run(*WORK)
    (clone,) = scene.held()
    (clone / "work/lost").write_text("x")
    async with open_runtime(tmp_path / "second") as second:
        await scene.run(*MORE, worker=as_worker(second))
    (half_made := clone.with_name("s@0123abcd")).mkdir()
    reasons = await scene.gc()
    assert "has moved away" in reasons and "in the making" in reasons
    os.utime(half_made, (0, time.time() - 2 * 3600))
    await scene.gc()
    assert scene.held() == [clone]
    await scene.gc(0)
    assert scene.held() == []


async def test_only_this_stores_refs_go_and_only_where_they_were_seen(scene):
    await scene.run(*WORK)
    (ref,) = scene.refs()
    last, tree = git(scene.remote, "rev-parse", ref, "main^{tree}").split()

    def snapshot(*parents):
        return git(scene.remote, "commit-tree", "-p", "main", *parents, "-m", "Snapshot", tree)

    foreign = {"refs/treadle/other/1": snapshot(), "refs/treadle/s/0": snapshot()}
    for name, commit in {**foreign, "refs/treadle/s/1": snapshot("-p", last)}.items():
        git(scene.remote, "update-ref", name, commit)
    moved = refs.delete_refs(str(scene.remote), {ref: snapshot()})
    assert "stale info" in moved[ref]

    hook = scene.refuse("true")
    assert "did not delete it" in await scene.gc()
    hook.unlink()
    assert "not known to have pushed" in await scene.gc()
    assert scene.refs() == list(foreign)


async def test_a_mirror_goes_when_it_is_idle_or_old(scene):
    for file, days in (("used", 15), ("content/HEAD", 31)):
        await scene.run(*WORK)
        await scene.gc()
        (mirror,) = scene.held("mirrors/*/")
        os.utime(mirror / file, (0, time.time() - days * DAY))
        await scene.gc()
        assert not mirror.exists()


async def test_delete_warns_of_work_that_is_only_in_a_clone(scene):
    await scene.run(bash("echo one > made; git stash -qu"), say("done"))
    assert "only a worker's clone of s" in (await delete.plan(scene.laptop, "s")).loss
    await scene.run(bash("git stash pop -q"), say("done"))
    assert not (await delete.plan(scene.laptop, "s")).unmerged


async def test_a_merge_puts_the_work_through_the_users_filters(scene, project, runner):
    (project / ".git/info/attributes").write_text("made filter=marked\n")
    git(project, "config", "filter.marked.clean", "sed s/^/x/")
    git(project, "config", "filter.marked.smudge", "sed s/^x//")
    await scene.run(*WORK)
    await runner.session("s").merge()
    assert (git(project, "show", "HEAD:made"), (project / "made").read_text()) == ("xone", "one\n")
    await scene.run(*MORE)
    await runner.session("s").merge()
    assert [git(project, "show", f"HEAD:{name}") for name in ("made", "copy")] == ["xone", "one"]
