"""Which repository a recipe's `gh` works on, and forges that are not the usual one."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.loops.recipes.conftest import git
from tests.loops.recipes.test_shipped import MEND, NOW, REPORT, told
from treadle.core.errors import UsageError
from treadle.pull_requests.forge import repository_at
from treadle.testing import say

slow = pytest.mark.slow
ENTERPRISE = "git.corp.invalid"


@pytest.fixture
def enterprise(forge, monkeypatch):
    forge.move(f"ssh://git@{ENTERPRISE}:2222/me/project.git", f"{ENTERPRISE}/me/project")
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", "forge-token")
    return forge


@pytest.mark.parametrize(
    ("url", "named"),
    [
        ("https://github.com/me/project", "github.com/me/project"),
        ("https://me@WWW.GitHub.com/Me/next.js.git/", "github.com/Me/next.js"),
        ("git@github.com:me/.github.git", "github.com/me/.github"),
        ("org-1@github.com:/me/project", "github.com/me/project"),
        ("github.com:42/project", "github.com/42/project"),
        ("ssh://git@ssh.github.com:443/me/project.git", "github.com/me/project"),
        ("git+ssh://git@corp.ghe.com/me/project", "corp.ghe.com/me/project"),
        (f"https://{ENTERPRISE}:8443/me/project.git", f"{ENTERPRISE}/me/project"),
        (f"https://{ENTERPRISE}/mirror/me/project", "None"),
        ("-oProxyCommand=x:me/project", "None"),
        ("file:///me/project", "None"),
        ("/me/project.git", "None"),
        ("work/me/project", "None"),
    ],
)
def test_a_url_names_a_repository(url, named):
    assert str(repository_at(url)) == named


@given(st.from_regex(r"[a-z0-9][a-z0-9-]{0,5}/[a-z0-9_.-]{1,8}", fullmatch=True))
def test_no_name_is_mangled(name):
    assert repository_at(f"https://github.com/{name}.git") == ("github.com", name)


@pytest.mark.skipif(not shutil.which("ssh"), reason="needs ssh")
def test_an_alias_of_ssh_s_is_followed(forge):
    (forge.folder / "config").write_text("Host work\n  HostName ssh.github.com\n  Port 443\n")
    wrapper = f'#!/bin/sh\nexec {shutil.which("ssh")} -F {forge.folder}/config "$@"'
    (forge.folder / "ssh").write_text(wrapper)
    (forge.folder / "ssh").chmod(0o755)
    assert str(repository_at("git@work:me/project.git")) == "github.com/me/project"


@slow
async def test_a_pull_request_goes_to_origin_whatever_gh_would_choose(
    enterprise, cook, fire, model, runtime
):
    runtime.env = {**runtime.env, "GH_REPO": "them/project"}
    enterprise.ci("failure")
    await cook("ci-sweeper")
    model.script(*MEND)
    assert (await fire()).outcome == "completed"
    assert "expected 42, got 41" in told(model)
    assert enterprise.proposed() == {"answer": "42"}


@slow
async def test_one_server_s_token_is_not_sent_to_another(enterprise, cook, fire, runtime):
    runtime.env = {**runtime.env, "GH_HOST": "other.corp.invalid"}
    await cook("pr-watch")
    assert "gh auth login" in (await fire()).text


async def test_an_origin_that_gh_cannot_name_is_refused(forge, cook, project):
    git(project, "remote", "set-url", "origin", forge.remote)
    with pytest.raises(UsageError, match="gh would work on another remote"):
        await cook("pr-watch")


@slow
async def test_a_recipe_s_own_fetch_asks_origin(forge, cook, fire, model, home):
    (folder := home / "recipes/mine").mkdir(parents=True)
    (folder / "playbook.md").write_text("Look.")
    terms = {"description": "d", "level": "report", "every": "1h"}
    terms["fetch"] = "gh issue list --json=title"
    (folder / "recipe.toml").write_text("".join(f'{k} = "{v}"\n' for k, v in terms.items()))
    forge.set(issue=[{"title": "Of the fork", "state": "OPEN"}])
    await cook("mine")
    model.script(say("seen"))
    assert (await fire()).outcome == "completed"
    assert "Of the fork" in told(model)


@slow
async def test_ecosystem_asks_each_repository_s_own_forge(enterprise, cook, fire, model):
    enterprise.push("Depend", {"go.mod": "require github.com/a/dep v1\n"})
    new = {"tag_name": "v2", "html_url": "u", "body": "", "prerelease": False, "published_at": NOW}
    names = ("github.com/repos/a/dep", "github.com/repos/b/rival", f"{ENTERPRISE}/repos/c/ours")
    enterprise.set(api={f"{name}/releases": [new] for name in names})
    await cook("ecosystem", settings={"repos": "github.com/b/rival, c/ours"})
    model.script(*REPORT)
    assert (await fire()).outcome == "completed"
    assert all(f"{name} v2" in told(model) for name in ("a/dep", "b/rival", "c/ours"))


@slow
async def test_daily_digest_works_where_issues_are_off(forge, cook, fire, model):
    pull = {"number": 1, "state": "MERGED", "url": "u", "updatedAt": NOW, "title": "Fresh"}
    forge.set(issue=None, pr=[pull])
    await cook("daily-digest")
    model.script(*REPORT)
    assert (await fire()).outcome == "completed"
    assert "#1 MERGED Fresh" in told(model)


@slow
async def test_issue_loop_says_that_issues_are_off(forge, cook, fire):
    forge.set(issue=None)
    await cook("issue-loop")
    fired = await fire()
    assert fired.outcome == "failed" and "has disabled issues" in fired.text


def busy_pull(number):
    checks = [{"name": f"tests ({n})", "conclusion": "SUCCESS"} for n in range(50)]
    checks += [{"name": f"lint ({n})", "conclusion": "FAILURE"} for n in range(40 * (number == 1))]
    url = f"https://github.com/an-organisation/a-busy-project/pull/{number}"
    pull = {"number": number, "title": "long " * 50, "url": url, "author": {"login": "a-person"}}
    pull |= {"state": "OPEN", "isDraft": False, "headRefOid": "1" * 40, "mergeable": "MERGEABLE"}
    return pull | {"reviewDecision": "REVIEW_REQUIRED", "statusCheckRollup": checks}


@slow
async def test_pr_watch_covers_a_busy_repository(forge, cook, fire, model):
    pulls = [busy_pull(number) for number in range(1, 101)]
    pulls[50]["times_out"] = True
    forge.set(pr=pulls)
    await cook("pr-watch")
    model.script(*REPORT)
    assert (await fire()).outcome == "completed"
    lines = [json.loads(line) for line in told(model).splitlines() if line.startswith('{"number"')]
    assert len(lines) == 100
    assert [line["number"] for line in lines if "unknown" in line] == [51]
    assert lines[-1]["failing"] == ["lint (0)", "lint (1)", "lint (10)", "and 37 more"]

    forge.set(pr=[pulls[50]])
    assert (await fire()).outcome == "failed"
