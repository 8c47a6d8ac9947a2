"""Undo takes back what the run did, and asks where it cannot tell."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import until
from tests.workspace.support import commit, git, picture, write
from treadle.cleanup import gc
from treadle.core.errors import UsageError
from treadle.sessions import fork as branches
from treadle.store import log
from treadle.testing import bash, call, say
from treadle.undo import operations
from treadle.undo.intervals import UndoRequest
from treadle.undo.plan import Doubtful
from treadle.undo.timeline import TAKEN_BACK
from treadle.workspace import snapshots
from treadle.workspace.snapshots import restore
from treadle.workspace.worktrees.merging import Conflict

slow = pytest.mark.slow
TEXT = "".join(f"{number}\n" for number in range(9))


@pytest.fixture
def play(model, run):
    """Runs the turns in the default mode. A function among them is the user, between two calls."""

    def play(*turns, **options):
        left = [*turns, say("done")]

        def respond(request):
            while callable(left[0]):
                left.pop(0)()
            return left.pop(0)

        model.respond(respond)
        return run(**{"mode": "auto"} | options)

    return play


@pytest.fixture
def undo(runner):
    async def undo(session="s", **request):
        return (await operations.undo(runner._runtime, session, UndoRequest(**request)))[1]

    return undo


def texts(folder):
    return {name: content.decode() for name, (content, _) in picture(folder).items()}


async def seqs(runner, type):
    return [r.seq for r in await runner._runtime.db.read(log.read, "s") if r.type == type]


async def appears(path):
    async with asyncio.timeout(60):
        while not path.exists():
            await asyncio.sleep(0.01)


@slow
async def test_what_the_user_does_between_effects_stays(play, undo, runner, project):
    write(project, {"both": TEXT})

    def user():
        write(project, {"thesis.md": "mine", "both": "top\n" + (project / "both").read_text()})

    await play(bash("echo run >> both"), user, call("write", path="made", content="x"))
    patch = (await operations.diff(runner._runtime, "s")).patch()
    assert b"+run\n" in patch and b"top" not in patch and b"thesis" not in patch
    was = picture(project)
    await undo()
    assert texts(project) == {"thesis.md": "mine", "both": f"top\n{TEXT}"}
    await undo(redo=True)
    assert picture(project) == was


@slow
async def test_an_edit_of_the_runs_own_line_is_a_conflict(play, undo, project):
    write(project, {"a": "old\n"})
    await play(bash("echo run > a"), lambda: write(project, {"a": "mine\n"}), bash("touch b"))
    with pytest.raises(Conflict):
        await undo()
    assert (await undo(keep_edits=True)).edited == {"a"} and texts(project) == {"a": "mine\n"}


@pytest.mark.parametrize("killed", [pytest.param(each, marks=slow) for each in (False, True)])
def test_a_file_written_while_the_run_is_parked_or_dead_stays(agent, model, killed):
    model.script(
        bash("touch made"), bash("touch began; sleep 60") if killed else call("ask", question="?")
    )
    process = agent.start("go", "--mode", "auto")
    process.kill_when(exists="began") if killed else process.wait()
    agent.write("thesis.md", "mine")
    agent.cli("stop", "s")
    if killed:
        refused = agent.cli("undo")
        assert refused.code == 1 and "thesis.md" in refused.err and "--yes" in refused.err
        assert "  made (" not in refused.err and (agent.project / "made").exists()
    assert agent.cli("undo", *["--keep-edits"] * killed).code == 0
    assert set(texts(agent.project)) == {"thesis.md", *["began"] * killed}


@slow
async def test_a_branch_switched_in_mid_run_is_not_switched_back(play, undo, project):
    commit(project, {"a": "main\n"})
    git(project, "checkout", "-qb", "other")
    commit(project, {"a": "other\n", "b": "other\n"})
    git(project, "checkout", "-q", "main")
    await play(
        bash("touch one"), lambda: git(project, "checkout", "-q", "other"), bash("touch two")
    )
    await undo()
    assert git(project, "status", "--short", "--branch") == "## other"


@slow
async def test_two_sessions_in_one_checkout(start, model, undo, project, tmp_path):
    waits = "touch began; until [ -e go ]; do sleep 0.02; done; touch first"
    model.script(bash(waits), say("done"), when="one")
    writes = call("write", path="by-tool", content="x")
    model.script(writes, bash("touch by-command"), say("done"), when="two")
    first = await start("one", mode="auto")
    await appears(project / "began")
    await (await start("two", session="t", mode="auto")).wait()
    write(project, {"go": ""})
    await first.wait()
    with pytest.raises(Doubtful) as raised:
        await undo()
    assert list(raised.value.doubts) == ["by-command"]
    await undo(keep_edits=True)
    assert set(texts(project)) == {"by-tool", "by-command"}


@slow
async def test_beside_a_job_only_what_changed_before_its_end_is_in_doubt(play, undo, project, home):

    def user():
        write(project, {"go": ""})
        status = until(lambda: next(home.glob("jobs/[!.]*/status"), None))
        thesis = project / "thesis.md"
        until(lambda: thesis.touch() or thesis.stat().st_ctime > status.stat().st_mtime)

    job = bash("until [ -e go ]; do sleep 0.02; done; touch built", background=True)
    await play(job, user, call("write", path="made", content="x"), say("waiting"))
    with pytest.raises(Doubtful) as raised:
        await undo()
    assert list(raised.value.doubts) == ["built", "go"] and (project / "made").exists()
    await undo(yes=True)
    assert set(texts(project)) == {"thesis.md"}


@slow
async def test_what_a_hook_and_a_check_change_is_the_runs(play, undo, project, configure):
    configure(
        '[[hooks]]\non = "after_call"\ntools = ["write"]\ncommand = "echo tidy >> a; touch b"'
    )
    await play(call("write", path="a", content="x\n"), until="touch c; test -e a")
    assert set(texts(project)) == {"a", "b", "c"}
    await undo()
    assert texts(project) == {}


@slow
async def test_file_tools_scan_the_tree_once_in_a_run(play, undo, project, monkeypatch):
    scans, take = [], snapshots.take
    monkeypatch.setattr(
        snapshots, "take", lambda *a, **k: scans.append(k["only"] is None) or take(*a, **k)
    )
    await play(*(call("write", path=name, content="x") for name in "abcd"))
    assert sum(scans) == 1
    assert list((await undo()).files) == list("abcd") and texts(project) == {}


@slow
async def test_undo_goes_to_any_step_and_redo_comes_back(play, undo, runner, project):
    commit(project, {"a": "0\n"})
    steps = [bash(f"echo {number} > a; git commit -qam {number}") for number in (1, 2, 3, 4)]
    await play(steps[0], steps[1] + steps[2], steps[3])
    results, intents = await seqs(runner, "tool_result"), await seqs(runner, "intent")
    whole = (await runner._runtime.db.read(log.load, "s")).history

    async def check(number, turns):
        history = (await runner._runtime.db.read(log.load, "s")).history
        assert texts(project) == {"a": f"{number}\n"} and not git(project, "status", "--short")
        assert git(project, "rev-list", "--count", "HEAD") == str(number + 1)
        assert len(history) == turns and history[:-1] == whole[: turns - 1]
        return history[-1].text

    await undo(to=intents[3])
    await check(3, 6)
    await undo(to=results[1])
    assert await check(2, 6) == TAKEN_BACK
    with pytest.raises(UsageError, match="already been taken back"):
        await undo(to=results[2])
    await undo(redo=True)
    await undo(redo=True)
    await check(4, len(whole))
    await undo(to=results[0])
    await check(1, 3)
    assert (await play(bash("touch b"))).status == "completed"
    await undo(runs=2)
    assert texts(project) == {"a": "0\n"} and git(project, "rev-list", "--count", "HEAD") == "1"


@slow
async def test_what_undo_removed_can_be_recovered_after_the_next_run(
    play, undo, runner, project, tmp_path
):
    write(project, {".gitignore": ".env", ".env": "old"})
    await play(bash("echo new > .env; mkdir d; echo made > d/a"))
    await undo()
    await play(bash("touch later"))
    await operations.recover(runner._runtime, "s", tmp_path / "out")
    (folder,) = (tmp_path / "out").iterdir()
    assert texts(folder) == {".env": "new\n", "d/a": "made\n"}


@slow
async def test_a_failed_undo_can_be_finished_after_gc(play, undo, runner, project, monkeypatch):
    write(project, {"a": "old"})
    await play(bash("echo new > a"))
    with monkeypatch.context() as patch:
        patch.setattr(restore, "_put", lambda *_: Path("/dev/full").write_text("x"))
        with pytest.raises(UsageError, match="finishes the work"):
            await undo()
    await gc.collect(runner._runtime, 0)
    await undo()
    assert texts(project) == {"a": "old"}
    assert (await play()).status == "completed"


@slow
async def test_a_fork_in_a_worktree_starts_from_that_steps_files(play, undo, runner, project):
    commit(project, {"a": "0\n"})
    edit = call("write", path="b", content="b")
    await play(bash("echo 1 > a"), edit, bash("rm a; touch c"), worktree=True)
    results = await seqs(runner, "tool_result")
    stages = [{"a": "0\n"}, {"a": "1\n"}, {"a": "1\n", "b": "b"}, {"b": "b", "c": ""}]
    for at, files in zip([2, *results], stages, strict=True):
        fork = await branches.fork(runner._runtime, "s", at)
        assert texts(Path(fork.settings.cwd)) == files


@slow
async def test_in_a_worktree_undo_takes_the_runs_commits_off_its_branch(play, undo, project):
    commit(project, {"a": "0\n"})
    await play(bash("echo 1 > a; git commit -qam one"), bash("touch b"), worktree=True)
    tip = git(project, "rev-parse", "treadle/s")
    await undo()
    assert git(project, "rev-parse", "treadle/s") == git(project, "rev-parse", "main") != tip
    await undo(redo=True)
    assert git(project, "rev-parse", "treadle/s") == tip


@slow
@pytest.mark.parametrize("later", [(), (bash("touch b"),)])
async def test_the_users_commit_in_a_worktree_stays(play, undo, project, home, later):
    def user():
        (theirs,) = home.glob("worktrees/*/*/made")
        commit(theirs.parent, {"mine": ""})

    commit(project, {"a": "0\n"})
    await play(bash("touch made; git add made; git commit -qm run"), user, *later, worktree=True)
    await undo()
    assert "A change" in git(project, "log", "--format=%s", "main..treadle/s")
    assert git(project, "diff", "--name-only", "main", "treadle/s") == "mine"


@slow
async def test_undo_restores_the_kernels_variables_or_says_that_it_cannot(
    play, undo, model, runner
):
    def cell(code):
        return call("python", code=code)

    await play(cell("x = 1"))
    await play(cell("x = 2; y = 3"))
    await undo()
    await undo(redo=True)
    await undo()
    await play(cell("print(x, 'y' in globals())"), cell("x = 5"))
    assert "1 False" in model.requests[-1].text
    await undo(to=(await seqs(runner, "tool_result"))[-2])
    await play()
    assert "could not be restored" in model.requests[-1].text


@slow
def test_at_a_terminal_undo_shows_the_doubtful_files_and_asks(agent, model):
    model.script(bash("touch began; sleep 60"))
    agent.start("go", "--mode", "auto").kill_when(exists="began")
    agent.cli("stop", "s")
    at_terminal = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) >> 8)"
    agent.program = [sys.executable, "-c", at_terminal, *agent.program]
    asked = agent.cli("undo", stdin=b"y\n")
    assert "began (it changed" in asked.out and "Take these back too?" in asked.out
    assert asked.code == 0 and texts(agent.project) == {}


@pytest.fixture(params=["files", "reftable"])
def any_refs(request, project):
    """A repository in each of git's ways to keep refs."""
    if request.param == "reftable":
        made = subprocess.run(["git", "init", "-qb", "main", "--ref-format=reftable", project])
        if made.returncode:
            pytest.skip("this git does not have that format")


@slow
@pytest.mark.usefixtures("any_refs")
@pytest.mark.parametrize(
    "adds",
    [
        bash("echo same > f; git add f; git commit -qm run"),
        call("write", path="f", content="same\n"),
    ],
)
async def test_a_file_that_the_users_other_branch_tracks_too_stays(play, undo, project, adds):
    commit(project, {"a": "main\n"})
    git(project, "checkout", "-qb", "other")
    commit(project, {"f": "same\n", "b": ""})
    git(project, "checkout", "-q", "main")
    await play(adds, bash("touch made"))
    git(project, "checkout", "-qf", "other")
    with pytest.raises(Doubtful) as raised:
        await undo()
    assert "f" in raised.value.doubts and "made" not in raised.value.doubts
    await undo(keep_edits=True)
    assert git(project, "status", "--short", "--branch") == "## other"
    assert texts(project)["f"] == "same\n"
    # Reftables are kept as a whole, so there the user's switch leaves the run's commit too.
    if not (project / ".git/reftable").exists():
        assert git(project, "rev-list", "--count", "main") == "1"


@slow
@pytest.mark.usefixtures("any_refs")
async def test_a_switch_of_branch_that_brings_no_file_raises_no_doubt(play, undo, project):
    commit(project, {"a": "main\n"})
    await play(bash("touch f; git add f; git commit -qm run"), bash("git checkout -qb runs"))
    await undo()
    assert git(project, "status", "--short", "--branch") == "## main"
    await play(bash("echo run > a"))
    git(project, "checkout", "-qb", "mine")
    await undo()
    assert texts(project) == {"a": "main\n"}


@slow
async def test_an_exempt_folder_that_a_command_deleted_is_named(play, undo, project):
    ours = {".venv/pyvenv.cfg": "", "node_modules/x/a.js": "", "__pycache__/a.pyc": ""}
    commit(project, {".gitignore": ".venv\n.tox\n.next\n"})
    write(project, {**ours, ".next/page": ""})
    await play(
        bash("mkdir .tox; touch .tox/log"),
        bash("rm -r .venv .tox __pycache__ node_modules"),
        bash("echo > .gitignore"),
    )
    assert set((await undo()).not_covered) == {".venv/", "node_modules/"}


@slow
@pytest.mark.parametrize("mode", ["auto", "full"])
@pytest.mark.parametrize("work", ["true", "echo 1 > a; git commit -qam two; touch c"])
async def test_undo_puts_a_worktree_back_on_its_branch(play, undo, project, home, mode, work):
    commit(project, {"a": "0\n"})
    await play(bash("touch b; git add b; git commit -qm one"), worktree=True, mode=mode)
    await play(bash("git checkout -qb side"), bash(work), mode=mode)
    tree = home / "worktrees/s/work"

    def seen():
        return git(tree, "status", "--short", "--branch"), git(tree, "rev-parse", "HEAD")

    left, tip = seen(), git(project, "rev-parse", "treadle/s")
    assert "treadle/s" not in left[0]
    await undo()
    assert seen() == ("## treadle/s", tip)
    await undo(redo=True)
    assert seen() == left
    await undo()
    await play(bash("touch d; git add d; git commit -qm three"), mode=mode)
    assert git(project, "log", "--format=%s", "main..treadle/s").split() == ["three", "one"]


@slow
@pytest.mark.usefixtures("any_refs")
async def test_a_worktree_goes_back_from_a_branch_that_the_run_made(play, undo, project, home):
    commit(project, {"a": "0\n"})
    await play(bash("git checkout -qb side; touch b"), worktree=True, mode="full")
    await undo()
    assert git(home / "worktrees/s/work", "status", "--short", "--branch") == "## treadle/s"


@slow
def test_what_the_user_saved_during_a_command_is_named_and_can_be_had_back(agent, model):
    agent.write("thesis.md", "old")
    model.script(bash("touch began; until [ -e go ]; do sleep 0.02; done"), say("done"))
    running = agent.start("go", "--mode", "auto").when(exists="began")
    write(agent.project, {"thesis.md": "saved meanwhile", "go": ""})
    running.wait()
    said = agent.cli("undo")
    assert "changed thesis.md" in said.out + said.err and "--recover" in said.out + said.err
    agent.cli("undo", "--redo")
    assert agent.read("thesis.md") == "saved meanwhile"


@slow
async def test_a_worktree_that_the_user_took_off_its_branch_stays_there(play, undo, project, home):
    commit(project, {"a": "0\n"})
    await play(bash("git checkout -q --detach; touch b"), worktree=True)
    git(tree := home / "worktrees/s/work", "checkout", "-qb", "mine")
    await undo()
    assert git(tree, "status", "--short", "--branch") == "## mine"


@slow
async def test_the_runs_branch_that_the_user_merged_and_left_keeps_its_files(play, undo, project):
    commit(project, {"a": ""})
    await play(bash("git checkout -qb runs; touch f; git add f; git commit -qm run"))
    git(project, "checkout", "-q", "main")
    git(project, "merge", "-q", "runs")
    await undo(keep_edits=True)
    assert git(project, "status", "--short", "--branch") == "## main" and "f" in texts(project)
