import math
from pathlib import Path

import pytest

from tests.workspace.support import commit, git
from treadle import Unproven
from treadle.cleanup.gc import remove_merged_worktrees
from treadle.client import queries
from treadle.core.errors import Settled, UsageError
from treadle.testing import bash, call, say

CHECK = "echo looking; grep -q good a"


@pytest.fixture(autouse=True)
def repository(project):
    commit(project, {"a": "bad\n", "b": "1\n"})


@pytest.fixture
def session(runner):
    return runner.session("s")


@pytest.fixture
def marks(runtime):
    async def marks():
        return await queries.marks(runtime, await queries.roots(runtime))

    return marks


async def worktree_of(session):
    return Path((await session.info()).worktree)


@pytest.mark.slow
async def test_a_pass_belongs_to_one_tree(run, model, session, project, marks):
    model.script(bash("echo good > a"), say("ok"), bash("echo worse > a"), say("ok"))
    await run(worktree=True, until=CHECK, mode="auto")
    work = await session.work()
    assert (work.state, work.target, work.checks) == ("verified", "main", [CHECK])
    assert work.tree == git(project, "rev-parse", "treadle/s^{tree}")
    assert [(each.passed, each.output) for each in work.results] == [(True, "looking\n")]
    assert await marks() == {"s": "verified"}

    await run()
    corrected = await session.work()
    assert corrected.text == "unchecked: it is not the tree that passed"
    assert corrected.checks == [CHECK] and corrected.version != work.version
    assert await marks() == {"s": "unchecked"}

    await session.undo()
    assert (await session.work()).state == "verified"
    assert await marks() == {"s": "partly undone"}
    (await worktree_of(session) / "b").write_text("edited by hand\n")
    assert (await session.work()).state == "unchecked"
    assert "+edited by hand" in (await session.diff()).patch
    assert git(await worktree_of(session), "status", "--porcelain").strip() == "M b"


@pytest.mark.slow
async def test_work_in_the_checkout_is_verified_until_a_file_changes(run, model, session, project):
    model.script(bash("echo good > a"), say("ok"))
    await run(until=CHECK, mode="auto")
    work = await session.work()
    assert (work.state, work.branch, work.target) == ("verified", None, None)
    (project / "b").write_text("2\n")
    assert (await session.work()).state == "unchecked"
    with pytest.raises(UsageError, match="no branch to discard"):
        await session.discard()


@pytest.mark.slow
async def test_a_failed_check_is_kept_with_its_output(run, model, session, project, marks):
    model.script(bash("echo worse > a"), say("ok"), call("give_up", reason="cannot"))
    await run(worktree=True, until=CHECK, mode="auto")
    work = await session.work()
    assert work.text == f"failed: `{CHECK}` failed: exit status 1"
    assert [(each.passed, each.output) for each in work.results] == [(False, "looking\n")]
    assert await marks() == {"s": "failed"}
    assert git(project, "log", "-1", "--format=%s", "treadle/s") == "WIP: Update a"


@pytest.mark.slow
async def test_a_pass_on_what_cannot_be_committed_verifies_nothing(run, model, session):
    nested = "git init -q lib && echo good > lib/a && echo 2 > b"
    model.script(bash(nested), say("ok"))
    assert (await run(worktree=True, until="grep -q good lib/a")).status == "completed"
    assert (await session.work()).state == "unchecked"
    diff = await session.diff()
    assert [each.path for each in diff.files] == ["b"]
    assert [each.path for each in diff.not_covered] == ["lib/"]


@pytest.mark.slow
async def test_a_forks_diff_is_what_its_merge_brings(run, model, session, project, marks):
    model.script(bash("echo good > a; echo 2 > b; touch c"), say("ok"))
    await run(worktree=True, until=CHECK, mode="auto")
    fork = await session.fork(id="f")
    # The user has made one of the changes already, and another of their own.
    commit(project, {"b": "2\n", "d": ""})
    diff = await fork.diff()
    assert [str(each) for each in diff.files] == ["changed a", "added c"]
    assert diff.work.state == "verified" and (await marks())["f"] == "fork, verified"
    before = git(project, "rev-parse", "HEAD")
    await fork.merge()
    assert diff.patch.strip() == git(project, "diff", before, "HEAD")
    assert (await fork.work()).text == "merged into main"


@pytest.mark.slow
async def test_what_the_user_does_with_git_counts(run, model, session, project):
    model.script(say("nothing"), bash("echo good > a"), say("ok"))
    await run(worktree=True)
    assert (await session.work()).state == "empty"
    await run()
    commit(project, {"a": "mine\n"})
    diff = await session.diff()
    assert diff.work.conflicts == ["a"] and "-bad\n+good\n" in diff.patch
    git(project, "reset", "-q", "--hard", "HEAD^")
    git(project, "merge", "-q", "treadle/s")
    diff = await session.diff()
    assert diff.work.text == "merged into main" and "+good" in diff.patch


@pytest.mark.slow
async def test_discarded_work_stays_so_until_it_changes(run, model, session, runtime, project):
    model.script(bash("touch one"), say("ok"), bash("touch two"), say("ok"))
    await run(worktree=True)
    seen = (await session.work()).version
    assert (await session.discard(expect=seen)).state == "discarded"
    assert (await session.discard(expect=seen)).state == "discarded"
    await run()
    assert (await session.work()).state == "unchecked"
    with pytest.raises(Settled, match="changed since you looked"):
        await session.discard(expect=seen)
    assert await remove_merged_worktrees(runtime, math.inf) == []

    await session.discard()
    assert await remove_merged_worktrees(runtime, 0) == []
    assert len(await remove_merged_worktrees(runtime, math.inf)) == 1
    assert not git(project, "branch", "--list", "treadle/s")
    assert (await session.work()).state == "discarded"


@pytest.mark.slow
async def test_the_commit_is_described_by_the_answer_in_the_logs_style(run, model, project):
    git(project, "commit", "-q", "--allow-empty", "-m", "fix(core): keep {braces}")
    message = "fix(a): make it good\n\n# It was bad."
    model.script(
        bash("echo good > a; touch a.orig"), say(f"All is well.\n```commit\n{message}\n```")
    )
    await run("please mend it", worktree=True, mode="auto")
    assert len(model.requests) == 2 and "> fix(core): keep {braces}" in model.requests[0].system
    assert (
        git(project, "log", "-1", "--format=%B", "treadle/s") == f"{message}\n\nTreadle-Session: s"
    )


@pytest.mark.slow
def test_every_command_gives_the_same_state(agent, model):
    model.script(bash("echo good > a; touch debug.log"), say("ok"))
    ran = agent.run("go", "--worktree", "--mode", "auto", "--until", CHECK)
    assert "these new files look stray: debug.log" in ran.out + ran.err
    work = agent.cli("diff", "s", "--json").json["work"]
    assert (work["state"], work["strays"]) == ("verified", ["debug.log"])
    assert f"the work is {work['text']}" in agent.cli("diff", "s").err
    assert f"the work is {work['text']}" in agent.cli("show", "s").out
    assert agent.cli("discard", "s", "--json").json["state"] == "discarded"
    assert agent.cli("sessions", "--json").json[0]["work"] == "discarded"


@pytest.mark.slow
async def test_merging_the_undoing_of_a_merge_needs_the_checks_too(run, model, session, project):
    model.script(bash("echo good > a"), say("ok"))
    await run(worktree=True, until=CHECK, mode="auto")
    await session.merge(squash=True)
    await session.undo()
    with pytest.raises(Unproven, match="failed on the merged tree"):
        await session.merge()
    assert (project / "a").read_text() == "good\n"


@pytest.mark.slow
async def test_a_worktree_with_no_record_of_its_start_is_known_as_merged(
    run, model, session, project
):
    model.script(bash("echo good > a"), say("ok"))
    await run(worktree=True)
    (await worktree_of(session)).with_name("copy.json").unlink()
    git(project, "merge", "-q", "treadle/s")
    assert (await session.work()).text == "merged into main"
