"""More of the manual's numbers: how far a recipe looks, on a real remote and a stand-in forge."""

import subprocess

import pytest

from tests.loops.conftest import fire, runtime  # noqa: F401
from tests.loops.recipes.conftest import cook, forge, git  # noqa: F401
from tests.loops.recipes.test_shipped import NOW
from treadle.testing import say

pytestmark = pytest.mark.slow
ISSUE = {"body": "", "url": "u", "state": "OPEN", "labels": [{"name": "treadle"}], "comments": []}
ISSUE |= {"updatedAt": NOW}


def issues(count):
    return [ISSUE | {"number": number, "title": f"<ticket {number}>"} for number in range(count)]


def pulls(branches, count):
    usual = {"url": "u", "state": "OPEN", "isCrossRepository": False}
    return [usual | {"headRefName": f"{branches}other{number}"} for number in range(count)]


@pytest.fixture
def told(fire, model):  # noqa: F811
    async def told():
        model.respond(lambda request: say("done"))
        assert (await fire()).outcome == "completed"
        return model.requests[0].text

    return told


async def test_issues_and_commits(forge, cook, told):  # noqa: F811
    commit = (
        "commit refs/heads/main\ncommitter T <t@example.invalid> now\ndata <<.\n<commit {}>\n.\n"
    )
    first, *rest = map(commit.format, range(201))
    command = ["git", "-C", forge.remote, "fast-import", "--quiet", "--date-format=now"]
    subprocess.run(command, input="".join([first, "from main^0\n", *rest]), text=True, check=True)
    forge.set(issue=issues(101))
    await cook("daily-digest")
    text = await told()
    assert (text.count("<ticket "), text.count("<commit ")) == (100, 200)
    assert "<ticket 0>" not in text and "<commit 0>" not in text


async def test_repositories(forge, cook, told):  # noqa: F811
    release = {"tag_name": "v2", "html_url": "u", "body": "", "prerelease": False}
    names = [f"a/r{number}" for number in range(31)]
    forge.set(
        api={
            f"github.com/repos/{name}/releases": [release | {"published_at": NOW}] for name in names
        }
    )
    await cook("ecosystem", settings={"repos": ",".join(names)})
    text = await told()
    assert [name for name in names if f"{name} v2" not in text] == ["a/r30"]


@pytest.mark.parametrize("newer", [0, 100])
async def test_open_pull_requests(forge, cook, fire, told, newer):  # noqa: F811
    """The loop's own count however many of other people's are newer."""
    await cook("issue-loop")
    forge.set(issue=issues(1), pr=pulls("treadle/watch/", 3) + pulls("theirs/", newer))
    assert "Waiting for" in (await fire()).text
    forge.set(pr=pulls("treadle/watch/", 2))
    assert "<ticket 0>" in await told()
