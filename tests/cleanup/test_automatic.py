import asyncio
import subprocess

import pytest

from tests.harness import until
from treadle.cleanup import delete
from treadle.cleanup.gc import collect
from treadle.cli.export import play_back
from treadle.core.content import Usage
from treadle.jobs.job import Launch
from treadle.sessions.statistics import cells, stats
from treadle.store import log, sessions, spend
from treadle.testing import bash, call, say
from treadle.work.merging import merge

# An age that even what was written a moment ago has.
ANY_AGE = -60


def freed(report, kind):
    return [item.name for item in report.freed if item.kind == kind]


async def test_stats_sum_by_day_model_and_project(runtime):
    def charge(tx):
        spend.add(tx, spend.Charge("b", "s", "/p", "priced", Usage(100, 50, 10, 0.5)))
        tx.run("UPDATE spend SET day = '2001-01-01'")
        spend.add(tx, spend.Charge("b", "s", "/p", "priced", Usage(100, 100, 10, 0.25)))
        spend.add(tx, spend.Charge("b", "t", "/q", "local", Usage(100, 0, 10)))

    assert (await stats(runtime, [], spend.Period()))[0].requests == 0
    await runtime.db.write(charge)
    total, by = await stats(runtime, ["day", "model", "project"], spend.Period())
    assert (total.requests, total.cost_usd, total.unpriced) == (3, 0.75, 1)
    models = [(row.name, row.cost_usd, row.cache_hit_rate) for row in by["model"]]
    assert models == [("priced", 0.75, 0.75), ("local", None, 0)]
    assert [cells(row)[-1] for row in (total, *by["model"])] == ["$0.75+", "$0.75", "cost unknown"]
    assert [row.output_tokens for row in (*by["day"], *by["project"])] == [10, 20, 20, 10]
    assert (await stats(runtime, [], spend.Period(spend.today())))[0].cost_usd == 0.25


async def test_a_replay_gives_the_log_and_does_nothing(runtime, run, model, project):
    model.script(bash("echo x >> effects"), say("done"))
    await run()
    played = [record async for record in play_back(runtime, "s", speed=1000)]
    assert played == await runtime.db.read(log.read, "s")
    assert (len(model.requests), (project / "effects").read_text()) == (2, "x\n")


async def test_gc_frees_only_what_is_old_and_a_dry_run_nothing(runtime, run, model):
    model.script(bash("echo output; touch made"), say("done"))
    await run()
    await runtime.db.write(lambda tx: log.copy(tx, sessions.find(tx, "s"), "c", "consult", 1))
    assert [item.kind for item in (await collect(runtime, 3600, dry_run=True)).freed] == ["consult"]
    (job,) = (runtime.job_client.job(path.name) for path in runtime.job_client.folder.glob("[!.]*"))
    await job.wait_gone()
    planned = await collect(runtime, ANY_AGE, dry_run=True)
    assert [item.kind for item in planned.freed] == ["job", "snapshot", "consult"]
    assert (await collect(runtime, ANY_AGE)).freed == planned.freed
    assert not job.state().claimed
    assert not (await collect(runtime, ANY_AGE)).freed
    assert (await runtime.db.read(sessions.find, "s")).text == "done"


async def test_gc_keeps_jobs_that_run_or_whose_result_is_not_recorded(
    runner, runtime, start, model, project
):
    wait = "echo x >> effects; until [ -e go ]; do sleep 0.02; done; echo built"
    model.script(bash(wait), say("done"))
    await start()
    await asyncio.to_thread(until, (project / "effects").exists)
    (driver,) = runtime.drivers.values()
    driver.let_go()
    await driver.left()
    (key,) = (path.name for path in runtime.job_client.folder.glob("[!.]*"))
    assert (await collect(runtime, ANY_AGE)).kept == {key: "it still runs"}

    (project / "go").touch()
    hook = runtime.job_client.job("hook-1")
    await hook.start(Launch(["/bin/sh", "-c", ":"], "/", {}))
    await asyncio.gather(hook.wait_gone(), runtime.job_client.job(key).wait_gone())
    report = await collect(runtime, ANY_AGE)
    assert (set(report.kept), report.freed) == ({key, "hook-1"}, [])
    assert (await (await runner.resume("s")).wait()).status == "completed"
    assert "built" in model.last_tool_result and (project / "effects").read_text() == "x\n"
    assert set(freed(await collect(runtime, ANY_AGE), "job")) == {key, "hook-1"}


@pytest.mark.slow
async def test_gc_frees_a_worktree_only_once_it_is_merged(runtime, run, model, project):
    subprocess.run("git init -q; git commit -qm a --allow-empty", shell=True, cwd=project)
    model.script(call("write", path="a", content="x"), say("done"))
    await run(worktree=True)
    assert not freed(await collect(runtime, ANY_AGE), "worktree")
    await merge.merge(runtime, "s")
    planned = freed(await collect(runtime, ANY_AGE, dry_run=True), "worktree")
    assert planned and freed(await collect(runtime, ANY_AGE), "worktree") == planned
    assert not list(runtime.home.glob("worktrees/*/work"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("made", "is_work"), [("results/scores.csv", True), ("dist/app.js", False), ("a.log", False)]
)
async def test_a_worktree_stays_while_its_results_are_in_no_commit(
    made, is_work, runtime, run, model, project
):
    (project / ".gitignore").write_text("results/\ndist/\n*.log\n.env\n")
    (project / ".env").write_text("PORT=1\n")
    (project / "Makefile").touch()
    subprocess.run("git init -q; git add .; git commit -qm a", shell=True, cwd=project)
    model.script(bash(f"mkdir -p $(dirname {made}); echo 1 > {made}"), say("done"))
    await run(worktree=True, mode="auto")
    assert bool((await delete.plan(runtime, "s")).unmerged) == is_work
    await collect(runtime, ANY_AGE)
    assert bool(list(runtime.home.glob(f"worktrees/*/work/{made}"))) == is_work


@pytest.mark.slow
async def test_deleting_a_session_spares_the_snapshots_of_a_damaged_one(runtime, run, model):
    model.script(bash("touch first"), say("done"), bash("touch second"), say("done"))
    await run(mode="auto")
    before = set(runtime.home.glob("snapshots/*/refs/snapshots/*"))
    await run(mode="auto", session="other")
    damage = "UPDATE events SET checksum = 0 WHERE session = 's' AND seq = 1"
    await runtime.db.write(lambda tx: tx.run(damage))
    await delete.delete(runtime, await delete.plan(runtime, "other"))
    assert before and all(path.exists() for path in before)
