import math
import os
import shutil
import subprocess

import pytest

from tests.attempts.support import JUDGE, attempts
from tests.pull_requests.conftest import CHECK, commit, hook
from tests.pull_requests.github import HOST, TOKEN, git
from tests.teams.scene import Team, step
from treadle import Conflict, TreadleError, UsageError, slash
from treadle.cleanup.gc import remove_merged_worktrees
from treadle.core.errors import Settled
from treadle.testing import bash, call, say

pytestmark = pytest.mark.slow


def changes(github, branch="treadle/s", bare=None):
    """The files that the pull request shows as changed."""
    return git(bare or github.remote, "diff", "--name-only", f"main...{branch}").split()


async def test_verified_work_gets_one_commit_and_one_pull_request(github, work, project):
    session = await work(answer="Correct the answer\n\nIt was one short.")
    done = await session.pull_request(draft=True)
    (pull,) = github.pulls
    assert (done.status, done.url, done.notices) == ("opened", pull["url"], [])
    assert (pull["title"], pull["draft"], pull["baseRefName"]) == (
        "Correct the answer",
        True,
        "main",
    )
    tree = git(github.remote, "rev-parse", "treadle/s^{tree}")
    assert pull["body"].startswith("It was one short.\n")
    assert f"**Verified** on tree `{tree}`\n  - `{CHECK}` passed" in pull["body"]
    assert git(github.remote, "log", "--format=%s", "main..treadle/s") == "Correct the answer"
    state = await session.work()
    assert (state.state, state.tree, state.pull_request) == ("verified", tree, done.url)
    assert not git(project, "status", "--porcelain")

    github.requests.clear()
    assert (await session.pull_request()).status == "unchanged"
    assert github.pushes() == [done.commit]
    assert all(request.startswith("GET") for request in github.requests)


async def test_a_message_with_only_a_subject_is_described_by_its_answer(github, work):
    await work(answer="It was one short, @bob.\n\n```commit\nCorrect the answer\n```")
    session = await work("true", answer="Yes, I am sure.\n\n```commit\nNothing\n```")
    await session.pull_request()
    (pull,) = github.pulls
    assert pull["title"] == "Correct the answer"
    assert pull["body"].startswith("It was one short, @&#8203;bob.\n\n<!--")


async def test_an_attempt_that_is_chosen_instead_updates_the_pull_request(
    github, run, model, runner
):
    scripts = ([bash(f"echo 4{n} > answer; touch only{n}"), say(f"Use {n}")] for n in (2, 3))
    attempts(model, *scripts)
    model.script(call("choose", attempt=1), when=JUDGE)
    await run(mode="auto", until=CHECK, attempts=2)
    session = runner.session("s")
    first = await session.pull_request()

    assert (await session.choose_attempt(2)).work.state == "verified"
    assert changes(github) == ["answer", "only2"]
    second = await session.pull_request()
    assert changes(github) == ["answer", "only3"] and len(github.pulls) == 1
    assert git(github.remote, "rev-parse", f"{second.commit}^") == first.commit


async def test_more_work_is_pushed_and_a_persons_edits_stay(github, work):
    session = await work()
    first = await session.pull_request()
    (pull,) = github.pulls
    pull["body"] = f"Mine, above.\n{pull['body']}\nMine, below.".replace("\n", "\r\n")
    await work("echo 2 > other", "Count the other")
    second = await session.pull_request()
    assert (second.status, github.pushes()) == ("updated", [first.commit, second.commit])
    assert git(github.remote, "log", "-1", "--format=%B", "treadle/s") == "Count the other"
    assert pull["body"].startswith("Mine, above.\r\n") and pull["body"].endswith("\r\nMine, below.")
    assert second.commit in pull["body"] and first.commit not in pull["body"]

    await session.undo()
    await session.pull_request()
    assert changes(github) == ["answer"] and len(github.pushes()) == 3


async def test_the_receipt_has_the_whole_tree_of_sessions_and_no_secret(
    github, start, model, runner, project, configure, monkeypatch
):
    configure("[providers.openai-chat.models.scripted]\nprice = {input = 100, output = 100}\n")
    outside = f"test -d {project} -a -d {os.environ['HOME']}/.config -a x != {TOKEN}"
    model.script(call("bash", command=outside, unsandboxed=True), say("ok"), when="<child>")
    answer = f"Correct the answer for @octocat\n\nSee {project}/answer, @org/team <!-- {TOKEN}"
    model.script(bash("echo 42 > answer"), call("agent", task="<child>"), say(answer))
    options = {"mode": "auto", "worktree": True, "until": CHECK, "protect": "other"}
    run = await start(**options)
    assert (await run.wait()).status == "waiting"
    await run.session.answer("allow")
    result = await (await runner.resume("s")).wait()
    assert result.status == "completed"
    await run.session.pull_request()
    (pull,) = github.pulls
    assert "- Protected files: 1\n  - `other`" in pull["body"]
    assert "- Approvals: 1\n  - allowed: `bash: test -d . -a -d ~/.config" in pull["body"]
    assert "- Commands outside the sandbox: 1\n  - `test -d . " in pull["body"]
    assert f"- Model: `{model.name}`" in pull["body"] and "with 1 child session" in pull["body"]
    assert f"for {result.usage.tokens:,} tokens" in pull["body"] and "- Cost: $" in pull["body"]
    message = git(github.remote, "log", "-1", "--format=%B", "treadle/s")
    for leak in (TOKEN, str(project.parent)):
        assert leak not in pull["body"] + message
    assert "@octocat" not in pull["title"] + message and "@org" not in pull["body"] + message


async def test_failed_work_is_refused_and_a_forced_push_says_so(github, start, model):
    model.script(bash("echo 0 > answer"), call("give_up", reason="It cannot be done"))
    await (run := await start(mode="auto", worktree=True, until=CHECK)).wait()
    with pytest.raises(TreadleError, match="--force") as refusal:
        await run.session.pull_request()
    assert not isinstance(refusal.value, UsageError)
    assert not github.pulls and not github.pushes()
    await run.session.pull_request(force=True)
    assert "**Forced**" in github.pulls[0]["body"] and "Verified" not in github.pulls[0]["body"]


async def test_work_with_no_check_says_so_and_stale_work_is_refused(github, work):
    session = await work(until=None)
    seen = await session.work()
    await work("echo 2 > other", until=None)
    with pytest.raises(Settled):
        await session.pull_request(expect=seen.version)
    await session.pull_request(expect=(await session.work()).version)
    assert "**Unchecked**: the session has no check" in github.pulls[0]["body"]


async def test_the_users_unpushed_commits_stay_at_home(github, work, project):
    commit(project, "Private notes", notes="mine\n")
    session = await work()
    git(project, "checkout", "-b", "another", "origin/main")
    done = await session.pull_request()
    assert "Left out 1 commit of yours" in done.notices[0] and "Private notes" in done.notices[0]
    await work("echo 2 > other")
    await session.pull_request()
    assert changes(github) == ["answer", "other"]
    assert "notes" not in git(github.remote, "rev-list", "--objects", "--all")
    tree = git(github.remote, "rev-parse", "treadle/s^{tree}")
    assert f"**Verified** on tree `{tree}`" in github.pulls[0]["body"]
    await session.undo(runs=2)
    assert (await session.work()).state == "empty"


@pytest.mark.parametrize("needed", [{"answer": "40\n"}, {"notes": "mine\n"}])
async def test_work_that_needs_unpushed_commits_waits_for_them(github, work, project, needed):
    commit(project, "Private", **needed)
    session = await work(until=f"test -e {next(iter(needed))}")
    with pytest.raises(TreadleError, match=r"builds on commits of yours|test -e notes"):
        await session.pull_request()
    assert not github.pushes()
    git(project, "push")
    assert (await session.pull_request()).notices == []


async def test_a_remote_that_is_ahead_gets_the_tree_that_passed(github, work, elsewhere, project):
    session = await work()
    elsewhere("main", "Move on", other="3\n")
    await session.pull_request()
    assert git(github.remote, "rev-parse", "treadle/s^{tree}") == (await session.work()).tree
    assert changes(github) == ["answer"]
    assert git(project, "rev-parse", "origin/main") == git(project, "rev-parse", "main")


async def test_others_commits_are_never_overwritten(github, work, elsewhere, home):
    session = await work()
    await session.pull_request()
    theirs = elsewhere("treadle/s", "Add a note", note="theirs\n")
    await work("echo 2 > other")
    await session.pull_request()
    assert git(github.remote, "rev-parse", "treadle/s^") == theirs
    assert changes(github) == ["answer", "note", "other"]

    theirs = elsewhere("treadle/s", "Differ", answer="44\n")
    await work("echo 45 > answer")
    with pytest.raises(Conflict, match="git pull --no-rebase origin treadle/s"):
        await session.pull_request(force=True)
    assert git(github.remote, "rev-parse", "treadle/s") == theirs
    git(
        home / "worktrees/s/work",
        "pull",
        "--no-rebase",
        "--no-edit",
        "-Xours",
        "origin",
        "treadle/s",
    )
    await session.pull_request()
    assert git(github.remote, "show", "treadle/s:answer") == "45"
    assert changes(github) == ["answer", "note", "other"]


async def test_a_merge_at_home_takes_nothing_out_of_the_pull_request(github, work, project):
    session = await work()
    await session.pull_request()
    git(project, "merge", "--no-ff", "--no-edit", "treadle/s")
    await work("echo 2 > other")
    await session.pull_request()
    assert changes(github) == ["answer", "other"]


async def test_a_name_that_is_taken_is_left_alone(github, work, elsewhere):
    theirs = elsewhere("treadle/s", "Another session", other="5\n")
    assert (await (await work()).pull_request()).branch == "treadle/s-2"
    assert github.pushes() == [theirs]


async def test_a_branch_that_was_pushed_by_hand_is_used(github, work, project):
    session = await work()
    git(project, "push", "origin", "treadle/s")
    done = await session.pull_request()
    assert (done.branch, github.pushes()) == ("treadle/s", [done.commit])


async def test_after_a_merge_later_work_gets_a_new_pull_request(github, work):
    session = await work()
    await session.pull_request()
    github.close(merge=True)
    assert (await session.pull_request()).status == "merged"
    assert (await session.work()).text == "merged into main"
    await work("echo 43 > answer", "Go one further")
    done = await session.pull_request()
    assert (done.status, done.number, done.branch) == ("opened", 2, "treadle/s-2")
    assert git(github.remote, "log", "--format=%s", "main..treadle/s-2") == "Go one further"
    assert git(github.remote, "rev-parse", "treadle/s-2^") == git(
        github.remote, "rev-parse", "main"
    )


async def test_a_closed_pull_request_is_replaced_only_by_force(github, work):
    session = await work()
    await session.pull_request()
    github.close(merge=False)
    with pytest.raises(UsageError, match="is closed"):
        await session.pull_request()
    assert (await session.pull_request(force=True)).number == 2


async def test_a_fork_reaches_its_parent_only_once_that_is_chosen(github, work, project):
    github.host("them/project", project, "upstream")
    git(project, "push", "upstream", "main")
    done = await (await work()).pull_request()
    assert "/me/project/" in done.url and "gh repo set-default" in done.notices[0]
    git(project, "config", "remote.upstream.gh-resolved", "base")
    session = await work(session="t")
    assert (await session.pull_request()).url == f"https://{HOST}/them/project/pull/2"
    assert (await session.pull_request()).status == "unchanged"
    assert github.pulls[1]["head_repository"] == "me/project"
    assert not github.pushes("treadle/t", "them/project")


async def test_what_is_missing_is_named_and_nothing_is_pushed(
    github, work, project, runtime, tmp_path, monkeypatch
):
    session = await work()

    async def refused(words, **options):
        with pytest.raises(UsageError, match=words):
            await session.pull_request(**options)
        assert not github.pushes()

    await refused("origin has no branch nowhere", base="nowhere")
    await refused("cannot name a branch", base="\0")
    github.outage = 502
    await refused("HTTP 502")
    github.outage = None
    (github.config / "hosts.yml").write_text(f"{HOST}:\n  user: me\n  oauth_token: expired\n")
    await refused("gh auth login")
    (github.config / "hosts.yml").unlink()
    await refused("gh auth login")
    (programs := tmp_path / "bin").mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    monkeypatch.setattr(runtime, "env", {**runtime.env, "PATH": str(programs)})
    await refused("gh is not installed")
    git(project, "remote", "set-url", "origin", github.remote)
    await refused("names no repository")
    git(project, "remote", "remove", "origin")
    await refused("has no remote")


async def test_a_session_with_no_branch_or_no_change_is_refused(github, work):
    with pytest.raises(UsageError, match="nothing for a pull request"):
        await (await work("true")).pull_request()
    with pytest.raises(UsageError, match="--worktree"):
        await (await work(session="t", worktree=False)).pull_request()


async def test_a_push_that_the_remote_refused_is_made_later_with_the_same_commit(github, work):
    session = await work()
    (github.remote / "refuse-pre").touch()
    with pytest.raises(UsageError, match="pre-receive hook declined"):
        await session.pull_request()
    (github.remote / "refuse-pre").unlink()
    assert [(await session.pull_request()).commit] == github.pushes()


async def test_a_rebase_on_the_remote_is_built_on(github, work, elsewhere):
    session = await work()
    await session.pull_request()
    base = elsewhere("main", "Move on", other="3\n")
    tree = git(github.remote, "merge-tree", "--write-tree", base, "treadle/s")
    rebased = git(github.remote, "commit-tree", tree, "-p", base, "-m", "Rebased")
    git(github.remote, "update-ref", "refs/heads/treadle/s", rebased)
    await work("echo 43 > answer")
    await session.pull_request()
    assert git(github.remote, "log", "-1", "--format=%P", "treadle/s") == rebased
    assert git(github.remote, "show", "treadle/s:answer", "treadle/s:other") == "43\n3"


async def test_a_branch_that_was_made_anew_takes_nothing_back(github, work, project, runtime):
    session = await work()
    await session.pull_request()
    git(project, "branch", "mine", "treadle/s")
    assert await remove_merged_worktrees(runtime, math.inf)
    await work("echo 2 > other")
    await session.pull_request()
    assert changes(github) == ["answer", "other"]


async def test_the_slash_command_asks_first(github, work, runtime, project):
    await work()
    answers = [False, True]

    async def confirm(question, diff):
        assert "Push treadle/s and open a pull request? The work is verified" in question
        return answers.pop(0)

    context = slash.CommandContext(runtime, project, "s", confirm=confirm)
    assert (await slash.submit(context, "/pr")).text == "Nothing was pushed."
    assert not github.pushes()
    said = (await slash.submit(context, "/pr --draft")).text
    assert github.pulls[0]["url"] in said and github.pulls[0]["draft"]


def test_a_teams_task_gets_a_pull_request(github, agent, model):
    Team(model).steps = [step("a"), step("b")]
    flags = ("--model", model.name, "--base-url", model.url, "--session", "s", "--until", CHECK)
    assert agent.cli("team", "run", *flags, "Add two files").code == 0
    assert agent.cli("pr", "s", "--follow").code == 2 and not github.pushes()
    assert agent.cli("pr", "s").code == 0
    assert len(changes(github)) == 2 and "**Verified**" in github.pulls[0]["body"]
    assert "child sessions" in github.pulls[0]["body"]


async def test_what_is_pushed_has_been_through_the_hooks_and_is_signed(
    github, work, project, tmp_path
):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"])
    signing = {"gpg.format": "ssh", "user.signingKey": tmp_path / "key", "commit.gpgSign": "true"}
    for setting in signing.items():
        git(project, "config", *setting)
    hook(project, "pre-commit", "echo tidy >> answer; git add answer")
    hook(project, "commit-msg", 'printf "\\nReviewed: no\\n" >> "$1"')
    session = await work()
    await session.pull_request()
    pushed = git(github.remote, "cat-file", "commit", "treadle/s")
    assert "gpgsig" in pushed and pushed.endswith("Reviewed: no")
    assert git(github.remote, "show", "treadle/s:answer") == "42\ntidy"
    assert f"**Verified** on tree `{pushed.split()[1]}`" in github.pulls[0]["body"]
    assert (await session.pull_request()).status == "unchanged"


async def test_the_pre_push_hook_sees_the_commit_and_can_refuse_it(github, work, project, tmp_path):
    script = f"""touch {tmp_path}/escaped; read mine commit theirs before
    test "$1 $theirs $commit" = "origin refs/heads/treadle/s $(git rev-parse HEAD)" || exit 9
    ! grep 42 answer"""
    hook(project, "pre-push", script)
    session = await work()
    with pytest.raises(TreadleError, match=r"pre-push hook refused the commit \(exit status 1\)"):
        await session.pull_request(force=True)
    assert not github.pushes()
    await work("echo 43 > answer")
    assert [(await session.pull_request()).commit] == github.pushes()
    assert not (tmp_path / "escaped").exists()


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
async def test_large_files_reach_the_remote(github, work, project):
    git(project, "lfs", "install", "--local")
    git(project, "config", "lfs.url", f"file://{github.remote}")
    commit(project, "Track data", **{".gitattributes": "*.bin filter=lfs -text\n"})
    git(project, "push")
    await (await work("echo 42 > answer; echo large > data.bin")).pull_request()
    assert "oid sha256:" in git(github.remote, "show", "treadle/s:data.bin")
    stored = [path for path in (github.remote / "lfs/objects").rglob("*") if path.is_file()]
    assert [path.read_text() for path in stored] == ["large\n"]
