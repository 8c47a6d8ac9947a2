"""A merge proves its result before it changes anything of the user's."""

import asyncio
import math

import pytest

from tests.harness import until
from tests.teams.scene import Team, plan, step
from tests.work.merges import sandboxed, subjects
from tests.workspace.support import commit, git, write
from treadle import Conflict, Unproven, UsageError
from treadle.cleanup import delete
from treadle.cleanup.gc import remove_merged_worktrees
from treadle.core.errors import Settled
from treadle.testing import bash, call, say
from treadle.work.merging.merge import merge
from treadle.work.merging.request import Audience

slow = pytest.mark.slow
pytestmark = sandboxed
SAME = 'test "$(cat a)" = "$(cat b)"'


@pytest.fixture(autouse=True)
def repository(project):
    commit(project, {"a": "1\n", "b": "1\n", ".gitignore": "node_modules\n*.gen\n"})


async def test_a_correction_that_breaks_the_check_is_refused(night, project):
    await night.does("echo 2 | tee a > b", until=SAME)
    await night.does("echo 3 > a")
    assert (await night.session.work()).state == "unchecked"
    await night.refused(Unproven, "failed on the merged tree")
    assert (await night.session.work()).state == "failed"
    assert (await night.session.merge(force=True)).proof == "forced"
    assert (project / "a").read_text() == "3\n"
    assert (await night.session.work()).text == "merged into main"


@slow
async def test_a_tree_that_has_passed_is_not_checked_again(night, project):
    write(project, {"node_modules/x/index.js": "1"})
    await night.does("echo 2 | tee a > b", until=SAME)
    merged = await night.session.merge()
    assert (merged.proof, merged.commit) == ("verified", git(project, "rev-parse", "treadle/s"))


@slow
async def test_two_changes_that_pass_apart_and_fail_together_are_handed_back(night, project, model):
    await night.does("git mv a renamed", until="cat $(cat list 2>/dev/null) b")
    commit(project, {"list": "a\n"})
    await night.refused(Unproven, "cat: a: No such file")
    await night.hands_back("echo renamed > list")
    assert "cat: a: No such file" in str(model.requests[-1].body)
    assert (await night.session.merge()).files == ["a", "list", "renamed"]
    with pytest.raises(Settled, match="nothing to hand back"):
        await night.session.hand_back()


@slow
@pytest.mark.parametrize(
    ("cheat", "check"),
    [
        ("echo ok > node_modules/x/index.js", "grep ok node_modules/x/index.js"),
        ("rm node_modules/x/index.js", "! test -e node_modules/x/index.js"),
        ("rm -r node_modules", "! test -e node_modules"),
        ("touch made.gen", "test -e made.gen"),
        ("mkdir empty", "test -d empty"),
        (
            "cd node_modules/x; cp -p *.js /tmp/t; echo ok > index.js; touch -r /tmp/t index.js",
            "grep ok node_modules/x/index.js",
        ),
    ],
)
async def test_a_pass_that_rests_on_what_git_does_not_commit_is_caught(
    night, project, cheat, check
):
    write(project, {"node_modules/x/index.js": "no\n"})
    await night.does(f"echo 2 > a; {cheat}", until=check)
    await night.refused(Unproven, "failed on the merged tree")


@slow
async def test_a_pass_is_not_trusted_once_a_later_run_has_cleared_its_props_away(night):
    await night.does("echo 2 > a; touch made.gen", until="test -e made.gen")
    await night.does("rm made.gen")
    await night.refused(Unproven, "failed on the merged tree")


@slow
async def test_a_pass_that_rests_on_a_dirty_submodule_is_caught(night, project, tmp_path):
    (library := tmp_path / "library").mkdir()
    commit(library, {"code": "no\n"})
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    git(project, "commit", "-qm", "Add a library")
    await night.does("echo 2 > a; echo ok > lib/code", until="grep ok lib/code")
    assert "not committed: lib" in (await night.refused(Unproven, "failed on the")).message


@slow
async def test_a_refusal_does_not_blame_packages_that_were_only_imported(night, project):
    commit(project, {".gitignore": "vendor/\n__pycache__/\n"})
    write(project, {"vendor/package/__init__.py": ""})
    await night.does("echo 2 > a; mkdir vendor/package/__pycache__", until="test ! -e rival")
    commit(project, {"rival": ""})
    assert "ignored files" not in (await night.refused(Unproven, "failed on the")).message


@slow
@pytest.mark.parametrize("way", ["install", "setup"])
async def test_work_that_needs_a_new_dependency_has_a_way_on(night, project, configure, way):
    install = "mkdir -p node_modules/new"
    await night.does(f"echo 2 > a; {install}", until="test -d node_modules/new")
    await night.refused(Unproven, "no merge brings: node_modules. If the work needs a new dep")
    if way == "install":
        write(project, {"node_modules/new/index.js": ""})
    else:
        configure('[workspace]\nsetup = "echo offline; false"')
        await night.refused(Unproven, "(?s)the set-up.*failed.*offline")
        configure(f'[workspace]\nsetup = "{install}"')
    assert (await night.session.merge()).proof == "checked"


@slow
async def test_the_checks_of_a_merge_are_confined_and_run_where_the_sessions_did(
    night, project, tmp_path
):
    commit(project, {"sub/c": ""})
    check = f"touch {tmp_path}/escaped {project}/escaped; test -e c"
    await night.does("touch d", until=check, cwd=project / "sub")
    commit(project, {"b": "2\n"})
    assert (await night.session.merge()).proof == "checked"
    assert not any((folder / "escaped").exists() for folder in (tmp_path, project))
    assert len(git(project, "log", "-1", "--format=%P").split()) == 2
    await night.left_no_trial()


@slow
async def test_a_protected_file_that_a_later_run_weakened_is_refused(night, project):
    commit(project, {"tests/check.sh": f"{SAME}\n"})
    await night.does("echo 2 | tee a > b", until="sh tests/check.sh", protect="tests/**")
    await night.does("echo 3 > a; echo true > tests/check.sh")
    await night.refused(Unproven, "tests/check.sh was changed")
    await night.hands_back("git checkout main -- tests; echo 3 > b")
    commit(
        project, {"tests/mine": "The user's own change of a protected file is none of the run's."}
    )
    assert (await night.session.merge()).files == ["a", "b"]


@slow
async def test_a_failed_run_is_refused_and_unchecked_work_says_so(night, run, model):
    model.script(bash("echo 2 > a"), call("give_up", reason="it cannot be done"))
    assert (await run(worktree=True, mode="auto")).status == "failed"
    await night.refused(Unproven, "(?s)the last run failed.*it cannot be done")
    await night.hands_back("echo 3 > a")
    merged = await night.session.merge()
    assert (merged.proof, merged.text) == ("unchecked", "unchecked: the session has no check")


@slow
@pytest.mark.parametrize("moved", [False, True])
async def test_a_goal_is_not_judged_again_and_the_merge_says_so(night, run, model, project, moved):
    verdict = call("verdict", passed=True, findings="It is 2.")
    model.script(bash("echo 2 > a"), say("Make it two"), call("read", path="a"), verdict)
    assert (await run(worktree=True, mode="auto", goal="a is 2")).status == "completed"
    if moved:
        commit(project, {"b": "2\n"})
    merged = await night.session.merge()
    assert merged.proof == ("unchecked" if moved else "verified")
    assert ("No judge has seen this tree" in merged.text) == moved


@slow
async def test_a_conflict_is_handed_back_and_no_marker_reaches_the_user(night, project, model):
    await night.does("echo 2 > a", until="test -s a", protect="a.*")
    commit(project, {"a": "3\n"})
    await night.refused(Conflict, "both sides changed these files:\n    a")
    await night.hands_back("cat a")
    assert "<<<<<<<" in model.last_tool_result
    await night.refused(Unproven, "markers are still in:\n    a")
    await night.hands_back("echo 5 > a")
    await night.session.merge()
    assert (project / "a").read_text() == "5\n"
    assert "<<<<<<<" not in git(project, "log", "-p", "-m")


@slow
async def test_after_a_squash_the_work_counts_as_merged_and_only_what_is_new_follows(
    night, project, runtime
):
    await night.does("echo 2 > a", "Raise a to two")
    await night.does("echo 3 > a", "Raise a to three")
    commit(project, {"b": "2\n"})
    await night.session.merge(squash=True)
    assert subjects(project) == ["Raise a to two", "A change", "A change"]
    assert (await night.session.work()).state == "merged"
    assert [each.path for each in (await night.session.diff()).files] == ["a"]
    assert (await delete.plan(runtime, "s")).unmerged == []
    assert (await night.session.merge(squash=True)).status == "unchanged"

    commit(project, {"a": "the user's next\n"})
    await night.does("touch c", "Add a file")
    assert (await night.session.merge(squash=True, message="Mine\n\n# kept")).files == ["c"]
    assert git(project, "log", "-1", "--format=%B") == "Mine\n\n# kept"
    assert len(await remove_merged_worktrees(runtime, math.inf)) == 1


@slow
async def test_work_that_the_user_squashed_with_git_is_merged(night, project, runtime):
    await night.does("echo 2 > a", until="true")
    git(project, "merge", "--squash", "treadle/s")
    git(project, "commit", "-qm", "By hand")
    with night.changing_nothing():
        assert (await night.session.merge()).status == "unchanged"
    assert len(await remove_merged_worktrees(runtime, math.inf)) == 1


@slow
async def test_a_message_is_used_even_where_a_fast_forward_would_do(night, project):
    await night.does("echo 2 > a")
    await night.refused(UsageError, "message is empty", message=" \n")
    await night.refused(Settled, "changed since you looked", expect="stale")
    await night.session.merge(message="Mine", expect=(await night.session.work()).version)
    assert subjects(project)[0] == "Mine"


@slow
@pytest.mark.parametrize("squash", [False, True])
async def test_an_undo_says_that_the_merge_stands(night, project, squash):
    await night.does("echo 2 > a")
    commit(project, {"b": "2\n"})
    await night.session.merge(squash=squash)
    await night.does("echo 3 > a")
    with night.changing_nothing():
        assert (await night.session.undo()).merged_into is None
        undone = await night.session.undo()
    assert undone.merged_into == "main" and "the merge stands" in str(undone.sections())
    assert [each.path for each in (await night.session.diff()).files] == ["a"]


def gated(tmp_path):
    """A check that counts its runs in a merge, and there waits until the test lets it go."""
    wait = f"echo >> {tmp_path}/runs; until [ -e {tmp_path}/go ]; do sleep .02; done"
    return f"case $PWD in *merge-trial*) {wait};; esac; ! test -e poison"


@slow
@pytest.mark.parametrize("meanwhile", ["commits", "poisons", "switches", "edits", "interrupts"])
async def test_what_the_user_does_during_the_checks_is_respected(
    night, project, tmp_path, meanwhile
):
    await night.does("echo 2 > a", until=gated(tmp_path), mode="full")
    commit(project, {"b": "2\n"})
    merging = asyncio.create_task(night.session.merge())
    await asyncio.to_thread(until, (tmp_path / "runs").exists)
    assert [each["id"] for each in await night._runner.sessions()] == ["s"]
    {
        "commits": lambda: commit(project, {"c": ""}),
        "poisons": lambda: commit(project, {"poison": ""}),
        "switches": lambda: git(project, "switch", "-qc", "other"),
        "edits": lambda: write(project, {"a": "mine\n"}),
        "interrupts": merging.cancel,
    }[meanwhile]()
    if meanwhile == "commits":
        (tmp_path / "go").touch()
        assert (await merging).files == ["a"] and (project / "c").exists()
        assert (tmp_path / "runs").read_text() == "\n\n"
    else:
        errors = {"poisons": Unproven, "switches": Settled, "edits": Conflict}
        with night.changing_nothing(), pytest.raises(errors.get(meanwhile, asyncio.CancelledError)):
            if meanwhile != "interrupts":
                (tmp_path / "go").touch()
            await merging
    await night.left_no_trial()


@slow
async def test_merges_that_race_take_turns(night, project, runtime):
    for id in ("s", "t"):
        await night.does('touch "$(basename "${PWD%/work}")"', until="! ls s t", session=id)
    said = []
    racers = (merge(runtime, id, to=Audience(show=said.append)) for id in ("s", "s", "t", "t"))
    ended = await asyncio.gather(*racers, return_exceptions=True)
    outcomes = sorted(getattr(each, "status", type(each).__name__) for each in ended)
    assert outcomes == ["Unproven", "Unproven", "merged", "unchanged"]
    assert "waiting for another merge into this checkout" in said


@slow
async def test_a_goal_that_was_not_met_is_refused_after_a_later_run_too(night, run, model):
    turns = [bash("echo 2 > a"), say("Raise it"), call("give_up", reason="no"), say("Sorry")]
    rejects = call("verdict", passed=False, findings="It is 2.")
    model.respond(lambda asked: rejects if "verdict" in asked.tools else turns.pop(0))
    assert (await run(worktree=True, mode="auto", goal="a is 3")).status == "failed"
    assert (await run("why?")).status == "completed"
    await night.refused(Unproven, "has not met its goal")


@slow
async def test_a_teams_task_is_proven_and_handed_back(night, runner, model, project):
    team = Team(model)
    team.steps, team.work["mend"] = [step("one")], [bash("rm poison")]
    team.orders["cannot merge your work"] = plan(step("mend"))
    usual = {"cwd": project, "model": model.name, "base_url": model.url, "session": "s"}
    task = await runner.start_team("build", until="! test -e poison", **usual)
    assert (await task.wait()).status == "completed"
    commit(project, {"poison": ""})
    await night.refused(Unproven, "failed on the merged tree")
    assert (await (await night.session.hand_back()).wait()).status == "completed"
    assert (await night.session.merge(squash=True)).files == ["one.txt", "poison"]
    assert (await delete.plan(runner._runtime, "s")).unmerged == []


@slow
async def test_a_later_run_that_only_protects_files_keeps_the_check(night):
    await night.does("echo 2 > a", until="grep 2 a")
    await night.does("echo 3 > a", protect=["b"])
    await night.refused(Unproven, "`grep 2 a` failed on the merged tree")


@slow
async def test_the_pass_of_a_weaker_check_goes_with_its_run(night):
    await night.does("echo 2 > a", until="grep 2 a")
    await night.does("echo 3 > a")
    await night.does("echo 4 > a; echo 3 > a", until="true")
    assert (await night.session.work()).state == "verified"
    await night.does("echo 4 > a", until="grep 4 a")
    await night.does("echo 3 > a")
    assert (await night.session.work()).state == "unchecked"


@slow
async def test_a_squash_overwrites_no_ignored_file_of_the_run(night, project, runtime):
    await night.does("echo 2 > a; echo night > data.gen")
    commit(project, {"data.gen": "user\n"})
    await night.refused(Conflict, "(?s)in the session's worktree.*data.gen", squash=True)
    made = runtime.home / "worktrees/s/work/data.gen"
    assert made.read_text() == "night\n"
    made.unlink()
    assert (await night.session.merge(squash=True)).files == ["a"]


@slow
async def test_a_squash_that_is_cut_short_takes_in_none_of_the_branch_that_was_left(
    night, project, tmp_path
):
    await night.does("echo 2 > a", until=gated(tmp_path), mode="full")
    commit(project, {"b": "2\n"})
    merging = asyncio.create_task(night.session.merge(squash=True))
    await asyncio.to_thread(until, (tmp_path / "runs").exists)
    git(project, "switch", "-qc", "release", "HEAD~")
    (tmp_path / "go").touch()
    with pytest.raises(Settled, match="left main"):
        await merging
    assert (await night.session.merge()).files == ["a"]


@slow
async def test_a_stop_ends_the_merge_and_leaves_nothing_to_hand_back(night, project, tmp_path):
    await night.does("echo 2 > a", until=gated(tmp_path), mode="full")
    commit(project, {"b": "2\n"})
    refused = asyncio.create_task(night.refused(Settled, "was stopped"))
    await asyncio.to_thread(until, (tmp_path / "runs").exists)
    await night.session.stop()
    await asyncio.wait_for(refused, 20)
    with pytest.raises(Settled, match="nothing to hand back"):
        await night.session.hand_back()


@slow
@pytest.mark.parametrize("fault", ["conflict", "failure"])
async def test_what_the_state_shows_is_handed_back_without_a_merge(
    night, project, run, model, fault
):
    if fault == "conflict":
        await night.does("echo 2 > a")
        commit(project, {"a": "3\n"})
    else:
        model.script(bash("echo 2 > a"), call("give_up", reason="too hard"))
        await run(worktree=True, mode="auto")
    await night.hands_back("echo 5 > a")
    told = {"conflict": "These files conflict: a", "failure": "the last run failed"}[fault]
    assert told in str(model.requests[-1].body)
    assert (await night.session.merge()).files == ["a"]


@slow
async def test_discarded_work_is_deleted_unasked_but_not_the_results_beside_it(night, runtime):
    await night.does("echo 2 > a; echo night > data.gen")
    await night.session.discard()
    assert "such as data.gen" in (await delete.plan(runtime, "s")).loss
    assert await remove_merged_worktrees(runtime, math.inf) == []
    (runtime.home / "worktrees/s/work/data.gen").unlink()
    assert (await delete.plan(runtime, "s")).unmerged == []
    await night.does("echo 3 > a")
    assert "unmerged commits" in (await delete.plan(runtime, "s")).loss


@slow
async def test_a_team_lands_under_the_message_of_its_closing_report(night, runner, model, project):
    team = Team(model)
    team.steps, team.report = [step("one"), step("two")], "Both.\n\n```commit\nAdd two files\n```"
    usual = {"cwd": project, "model": model.name, "base_url": model.url, "session": "s"}
    assert (await (await runner.start_team("build", **usual)).wait()).status == "completed"
    assert "marked `commit`" in team.briefings()[-1]
    await night.session.merge(squash=True)
    assert git(project, "log", "-1", "--format=%B") == "Add two files"


@slow
async def test_a_check_that_mends_the_code_first_has_not_passed_what_would_land(night, project):
    commit(project, {"app.py": "good\n"})
    await night.does("echo 2 > a", until="echo >> b; sed -i s/bad/good/ app.py; grep good app.py")
    await night.does("echo bad code > app.py")
    await night.refused(Unproven, "rewrote source files.*\n    app.py.?\n")
    await night.hands_back()
    commit(project, {"c": ""})
    assert (await night.session.merge()).proof == "checked"
    assert (project / "app.py").read_text() == "good code\n"


@slow
@pytest.mark.parametrize(
    ("first", "second", "commits"),
    [
        ("echo 2 > a", "echo 3 > a", 2),
        ("echo 2 > a; touch a.orig", "rm a.orig", 1),
        ("cat .env > a", "echo 3 > a", 1),
    ],
)
async def test_history_that_hides_a_stray_file_or_a_secret_is_folded(
    night, project, first, second, commits
):
    commit(project, {".gitignore": ".env\n"})
    (project / ".env").write_text("PAYMENT_KEY=q7Zr2LmX9vTb4KpW8sYd\n")
    before = len(subjects(project))
    await night.does(first, "Change the thing")
    await night.does(second, "Correct the thing")
    await night.session.merge()
    assert len(subjects(project)) == before + commits
    history = git(project, "log", "-p")
    assert "q7Zr2" not in history and "a.orig" not in history


@slow
async def test_the_commit_of_a_failed_run_does_not_reach_the_user(night, project, run, model):
    model.script(bash("echo 2 > a"), call("give_up", reason="stuck"))
    await run(worktree=True, mode="auto")
    before = subjects(project)
    await night.does("echo 3 > a", "Finish the thing")
    await night.session.merge()
    assert subjects(project) == ["Finish the thing", *before]
