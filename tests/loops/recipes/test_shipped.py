"""Each shipped recipe, from its fetch to its pull request or finding."""

import subprocess
import time

import pytest

from tests.attempts.support import JUDGE, attempts
from tests.harness import until
from tests.loops.recipes.conftest import git
from tests.pull_requests.github import CANCELLATIONS
from treadle.core.errors import UsageError
from treadle.daemon.discovery import address_of
from treadle.inbox import items
from treadle.testing import bash, call, say

pytestmark = pytest.mark.slow
MEND = (bash("echo 42 > answer"), say("The answer was off by one."))
REPORT = (call("report", key="k", text="look"), say("done"))
NOW = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 60))
LONG_AGO = "2001-01-01T00:00:00Z"


def told(model, request=0):
    return "\n".join(message.text for message in model.requests[request].messages)


def test_red_ci_gives_one_pull_request_although_the_daemon_is_killed(forge, agent, model, home):
    def outcomes():
        return [
            each["outcome"] for each in agent.cli("loop", "history", "ci-sweeper", "--json").json
        ]

    forge.ci("success")
    flags = ("--model", model.name, "--base-url", model.url, "--every", "1s", "--yes")
    added = agent.cli("recipe", "add", "ci-sweeper", *flags)
    assert added.code == 0, added.err
    model.script(*MEND)
    (forge.folder / "hold").touch()
    daemon = agent.spawn("serve", "--port=0").when(lambda: address_of(home))
    until(lambda: "quiet" in outcomes())
    assert not model.requests
    forge.ci("success", "failure")
    daemon.kill_when(lambda: forge.pulls)
    (forge.folder / "hold").unlink()
    assert "completed" not in outcomes()
    agent.spawn("serve", "--port=0")
    until(
        lambda: "completed" in (seen := outcomes()) and "quiet" in seen[: seen.index("completed")]
    )
    assert forge.proposed() == {"answer": "42"}
    assert forge.pulls[0]["body"] == "The answer was off by one."
    assert len(model.requests) == 2
    assert "expected 42, got 41" in told(model)
    assert agent.read("answer") == "41\n"


@pytest.mark.parametrize("fault", ["refuse", "lose"])
async def test_a_failed_publication_is_finished_with_no_model(forge, cook, fire, model, fault):
    forge.ci("failure")
    await cook("ci-sweeper")
    model.script(*MEND)
    (forge.folder / fault).touch()
    assert (await fire()).outcome == "failed"
    (forge.folder / fault).unlink()
    assert "pull/1" in (await fire()).text
    assert forge.proposed() == {"answer": "42"}
    assert len(model.requests) == 2


async def test_only_the_branch_s_latest_run_counts_and_only_once(forge, cook, fire, model):
    await cook("ci-sweeper")
    forge.ci("failure", "success")
    assert (await fire()).outcome == "quiet"
    forge.ci("failure", event="pull_request")
    assert (await fire()).outcome == "quiet"
    forge.ci("failure")
    model.script(say("an outage"))
    assert [(await fire()).outcome for _ in range(2)] == ["completed", "quiet"]
    assert not forge.pulls


async def test_a_cancelled_run_is_red_only_if_a_job_ran_out_of_time(forge, cook, fire, model):
    def cancel(why):
        replies = {
            "actions/runs/0/jobs": {"jobs": [{"id": 7, "conclusion": "cancelled"}]},
            "check-runs/7/annotations": [{"message": CANCELLATIONS[why]}],
            "actions/jobs/7/logs": "test_hangs",
        }
        forge.set(api={f"github.com/repos/me/project/{at}": it for at, it in replies.items()})
        forge.ci("cancelled")

    await cook("ci-sweeper")
    cancel("cancelled")
    assert (await fire()).outcome == "quiet"
    cancel("timed_out")
    model.script(say("it hangs"))
    assert (await fire()).outcome == "completed"
    assert "tests: timed_out" in told(model) and "test_hangs" in told(model)


async def test_an_issue_s_words_stay_text_and_private_commits_stay_home(
    forge, cook, fire, model, project
):
    title = "--web $(touch owned) `touch owned`"
    issue = {"title": title, "body": "make it 42", "url": "u", "state": "OPEN"}
    issue |= {"labels": [{"name": "treadle"}], "comments": [{"author": None, "body": "please"}]}
    forge.set(issue=[issue | {"number": 6, "labels": []}, issue | {"number": 7}])
    forge.commit("Private", {"diary": "dear"})
    await cook("issue-loop")
    model.script(say("unclear"))
    assert [(await fire()).outcome for _ in range(2)] == ["completed", "quiet"]
    forge.set(issue=[issue | {"number": 7, "body": "in the file answer"}])
    model.script(*MEND, when="in the file answer")
    assert (await fire()).outcome == "completed"
    assert forge.proposed() == {"answer": "42"}
    assert forge.pulls[0]["title"] == f"{title} (#7)"
    forge.set(issue=[issue | {"number": 7, "body": "edited again"}])
    assert (await fire()).outcome == "quiet"
    assert not (project / "owned").exists()


async def test_pr_watch_speaks_when_a_pull_request_moves(forge, cook, fire, model, runtime):
    checks = [{"name": "unit", "conclusion": "FAILURE"}, {"context": "cla", "state": "ERROR"}]
    pull = {"number": 3, "title": "Go", "url": "u", "author": {"login": "a"}, "state": "OPEN"}
    pull |= {"isDraft": False, "headRefOid": "1", "reviewDecision": "", "mergeable": "UNKNOWN"}
    forge.set(pr=[pull | {"statusCheckRollup": [*checks, {"name": "lint", "conclusion": ""}]}])
    await cook("pr-watch")
    model.script(*REPORT)
    assert [(await fire()).outcome for _ in range(2)] == ["completed", "quiet"]
    assert '"failing": ["cla", "unit"]' in told(model)
    assert [item.text for item in await items.items(runtime)] == ["look"]
    forge.set(pr=[pull | {"statusCheckRollup": []}])
    assert (await fire()).outcome == "completed"


async def test_deps_sweeper_updates_a_copy_without_the_token(forge, cook, fire, model, project):
    forge.push("Lock", {"Cargo.lock": "left 1\n"})
    (cargo := forge.folder / "cargo").write_text('#!/bin/sh\necho "left 2$GH_TOKEN" > Cargo.lock')
    cargo.chmod(0o755)
    await cook("deps-sweeper")
    model.script(say("left goes to 2"))
    assert [(await fire()).outcome for _ in range(2)] == ["completed", "quiet"]
    assert "+left 2" in told(model)
    assert forge.proposed() == {"Cargo.lock": "left 2"}
    assert git(project, "status", "--porcelain") == ""


async def test_deps_sweeper_keeps_the_folder_s_name_and_go_s_vendored_copy(
    forge, cook, fire, model, project
):
    (project / "vendor").mkdir()
    forge.push("Lock", {"package-lock.json": "project\n", "vendor/modules.txt": "left 1\n"})
    scripts = {"npm": 'basename "$PWD" > package-lock.json', "go": "touch vendor/new.go litter"}
    for name, script in scripts.items():
        (forge.folder / name).write_text(f"#!/bin/sh\n{script}")
        (forge.folder / name).chmod(0o755)
    await cook("deps-sweeper")
    model.script(say("updated"))
    assert (await fire()).outcome == "completed"
    assert forge.proposed() == {"vendor/new.go": ""}


async def test_daily_digest_covers_what_is_new(forge, cook, fire, model):
    issue = {"number": 1, "state": "CLOSED", "url": "u", "updatedAt": NOW, "title": "Fresh"}
    forge.set(issue=[issue, issue | {"updatedAt": LONG_AGO, "title": "Stale"}])
    await cook("daily-digest")
    model.script(*REPORT)
    assert [(await fire()).outcome for _ in range(2)] == ["completed", "quiet"]
    assert "Test: Begin" in told(model)
    assert "#1 CLOSED Fresh" in told(model)
    assert "Stale" not in told(model)


async def test_changelog_draft_waits_while_its_pull_request_is_open(forge, cook, fire, model):
    forge.push("Release", {"CHANGELOG.md": "# Changes\n"})
    await cook("changelog-draft")
    assert (await fire()).outcome == "quiet"
    forge.push("Add wings", {"wings": "2"})
    model.script(bash("echo '- Wings' >> CHANGELOG.md"), say("done"))
    assert (await fire()).outcome == "completed"
    assert "Add wings" in told(model)
    assert "Test: Release" not in told(model)
    assert forge.proposed() == {"CHANGELOG.md": "# Changes\n- Wings"}
    forge.push("Add fins", {"fins": "2"})
    assert "Waiting for" in (await fire()).text


async def test_ecosystem_follows_named_and_linked_repositories(forge, cook, fire, model):
    forge.push("Depend", {"go.mod": "require github.com/a/dep v1\n// github.com/no/such\n"})
    new = {"tag_name": "v2", "html_url": "u", "body": None, "prerelease": False}
    new |= {"published_at": NOW}
    old = new | {"tag_name": "v1", "published_at": LONG_AGO}
    releases = {"a/dep": [new, old], "b/rival": [new]}
    forge.set(api={f"github.com/repos/{name}/releases": each for name, each in releases.items()})
    await cook("ecosystem", settings={"repos": "b/rival"})
    model.script(*REPORT)
    assert [(await fire()).outcome for _ in range(2)] == ["completed", "quiet"]
    assert "b/rival v2 u\n\n\na/dep v2 u" in told(model)
    assert "a/dep v1" not in told(model)


async def test_autoresearch_proposes_only_what_measures_better(forge, cook, fire, model):
    await cook("autoresearch", settings={"measure": "echo took $(cat answer)$GH_TOKEN ms"})
    worse = (bash("echo 50 > answer"), say("faster!"))
    model.script(*worse, bash("git checkout answer"), say("nothing helped"))
    assert (await fire()).outcome == "completed"
    assert "from 41 to 50. That is no better" in told(model, 2)
    assert not forge.pulls
    forge.push("Move on", {"other": ""})
    tip = git(forge.remote, "rev-parse", "main")
    model.script(bash("echo 7 > answer"), say("41 to 7"), when=tip)
    assert (await fire()).outcome == "completed"
    assert forge.proposed() == {"answer": "7"}


async def test_a_recipe_with_attempts_proposes_the_winner_once(forge, cook, fire, model):
    asked = {"options": {"attempts": 2}, "settings": {"measure": "cat answer"}}
    with pytest.raises(UsageError, match="level act"):
        await cook("autoresearch", level="act", **asked)
    await cook("autoresearch", **asked)
    attempts(model, *([bash(f"echo {n} > answer"), say(f"41 to {n}")] for n in (9, 7)))
    model.script(call("choose", attempt=2), when=JUDGE)
    assert (await fire()).outcome == "completed"
    assert forge.proposed() == {"answer": "7"}


@pytest.fixture
def prompt_of_a_firing(fire, model):
    async def prompt_of_a_firing():
        model.respond(lambda request: say("done"))
        assert (await fire()).outcome == "completed"
        return model.requests[0].text

    return prompt_of_a_firing


ISSUE = {"body": "", "url": "u", "state": "OPEN", "labels": [{"name": "treadle"}], "comments": []}
ISSUE |= {"updatedAt": NOW}


def issues(count):
    return [ISSUE | {"number": number, "title": f"<ticket {number}>"} for number in range(count)]


async def test_a_digest_has_the_latest_issues_and_commits(forge, cook, prompt_of_a_firing):
    commit = (
        "commit refs/heads/main\ncommitter T <t@example.invalid> now\ndata <<.\n<commit {}>\n.\n"
    )
    first, *rest = map(commit.format, range(201))
    command = ["git", "-C", forge.remote, "fast-import", "--quiet", "--date-format=now"]
    subprocess.run(command, input="".join([first, "from main^0\n", *rest]), text=True, check=True)
    forge.set(issue=issues(101))
    await cook("daily-digest")
    text = await prompt_of_a_firing()
    assert (text.count("<ticket "), text.count("<commit ")) == (100, 200)
    assert "<ticket 0>" not in text and "<commit 0>" not in text


async def test_ecosystem_looks_at_thirty_repositories(forge, cook, prompt_of_a_firing):
    release = {"tag_name": "v2", "html_url": "u", "body": "", "prerelease": False}
    names = [f"a/r{number}" for number in range(31)]
    forge.set(
        api={
            f"github.com/repos/{name}/releases": [release | {"published_at": NOW}] for name in names
        }
    )
    await cook("ecosystem", settings={"repos": ",".join(names)})
    text = await prompt_of_a_firing()
    assert [name for name in names if f"{name} v2" not in text] == ["a/r30"]


def pulls(branches, count):
    usual = {"url": "u", "state": "OPEN", "isCrossRepository": False}
    return [usual | {"headRefName": f"{branches}other{number}"} for number in range(count)]


@pytest.mark.parametrize("newer", [0, 100])
async def test_open_pull_requests_hold_a_loop_back(forge, cook, fire, prompt_of_a_firing, newer):
    """The loop's own count however many of other people's are newer."""
    await cook("issue-loop")
    forge.set(issue=issues(1), pr=pulls("treadle/watch/", 3) + pulls("theirs/", newer))
    assert "Waiting for" in (await fire()).text
    forge.set(pr=pulls("treadle/watch/", 2))
    assert "<ticket 0>" in await prompt_of_a_firing()
