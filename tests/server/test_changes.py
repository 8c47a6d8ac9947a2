"""What the review page's HTML holds, and what its comments become, with no browser."""

import asyncio
import json

import pytest
from bs4 import BeautifulSoup

from tests.teams.scene import Team, git, make_repository, step
from treadle.testing import bash, call, say

pytestmark = pytest.mark.slow

NUMBERS = "".join(f"line {number}\n" for number in range(1, 41))
BRANCH = {"mode": "auto", "options": {"worktree": True}}


@pytest.fixture(autouse=True)
def repository(project):
    (project / "numbers.txt").write_text(NUMBERS)
    make_repository(project)


async def read(daemon, path="/sessions/s/changes"):
    async with daemon.http.get(path) as response:
        assert response.status == 200, await response.text()
        return BeautifulSoup(await response.text(), "html.parser")


def changed(page):
    signs = {"ins": "+", "del": "-"}
    return {
        file["data-path"]: [signs[row.name] + row.get_text() for row in file.select("ins, del")]
        for file in page.select(".file")
    }


def steps(page, path):
    file = page.find(attrs={"data-path": path})
    return [[link.get_text().split(" #")[0] for link in it("a")] for it in file.select(".steps")]


def comments_for(page, text="Say it better.", path="numbers.txt", **more):
    form = page.select_one("#send form")
    comment = {"path": path, "first": 2, "last": 2, "removed": False, "quote": ["+two ```"]}
    trees = {"old": form["data-old"], "new": form["data-new"]}
    return {"key": "k" * 8, "summary": "", "comments": [comment | {"text": text}]} | trees | more


async def send(daemon, body):
    return await daemon.post("/web/sessions/s/changes/comments", **body)


def edit(old, new):
    edits = [{"old_text": f"{old}\n", "new_text": f"{new}\n"}]
    return call("read", path="numbers.txt") + call("edit", path="numbers.txt", edits=edits)


@pytest.mark.parametrize("where", [BRANCH, {"mode": "auto"}], ids=["branch", "checkout"])
async def test_each_hunk_links_to_the_edit_or_command_that_wrote_it(daemon, model, where):
    moves = bash("mv numbers.txt moved.txt; chmod +x shared.txt")
    model.script(edit("line 2", "two"), bash("sed -i /^line.30/d numbers.txt"), moves, say("Done"))
    await daemon.start(**where)
    await daemon.reaches("completed")
    page = await read(daemon)
    assert changed(page) == {"moved.txt": ["-line 2", "+two", "-line 30"], "shared.txt": []}
    assert steps(page, "moved.txt") == [["edit"], ["bash: sed -i /^line.30/d numbers.…"]]
    assert steps(page, "shared.txt") == [["bash: mv numbers.txt moved.txt; c…"]]
    assert "plain file → executable" in page.get_text()
    link = page.select_one(".steps a")["href"]
    assert (await read(daemon, link)).find(id=link.partition("#")[2])
    assert bool(page.select("[data-opens=merge]")) == (where is BRANCH)


async def test_a_file_that_has_no_diff_in_the_checkout_is_named(daemon, model, project):
    (project / ".gitignore").write_text("notes\n")
    model.script(bash("echo private > notes; echo public > new"), say("Done"))
    await daemon.start(mode="auto")
    await daemon.reaches("completed")
    page = await read(daemon)
    assert changed(page) == {"new": ["+public"]}
    assert "notes it is ignored" in page.select_one(".asks").get_text()

    # Its snapshot is in the same store as the file that is shown.
    shown = page.select_one(".file")["data-new"]
    hidden = shown.replace(*(git(project, "hash-object", name) for name in ("new", "notes")))
    for path in ("file?", "lines?first=1&last=1&shift=0&", "image?type=png&"):
        field = "blob" if "image" in path else "new"
        for name, status in ((shown, 200), (hidden, 400), (hidden.rpartition("-")[0], 400)):
            async with daemon.http.get(f"/web/sessions/s/changes/{path}{field}={name}") as got:
                assert got.status == status and b"private" not in await got.read()


@pytest.mark.parametrize("where", [BRANCH, {"mode": "auto"}], ids=["branch", "checkout"])
async def test_comments_land_once_and_the_page_then_shows_what_changed_since(
    daemon, model, project, where
):
    first = [edit("line 2", "two"), bash("echo a > kept; echo b > dropped"), say("Done")]
    model.script(*first, edit("two", "TWO"), bash("rm dropped"), say("Better"))
    options = where.get("options", {}) | {"until": ["grep -qi two numbers.txt"]}
    await daemon.start(mode="auto", options=options)
    await daemon.reaches("completed")
    body = comments_for(await read(daemon))
    await asyncio.gather(send(daemon, body), send(daemon, body))
    await daemon.reaches("completed", text="Better")
    await send(daemon, body)

    told = [each.text for each in model.requests[-1].messages if "Say it better." in each.text]
    assert len(told) == 1
    assert "## numbers.txt:2\n\n````diff\n+two ```\n````\n\nSay it better." in told[0]
    assert (await daemon.get("/api/sessions/s/work"))["state"] == "verified"
    (project / "users.txt").write_text("The user's own.\n")
    git(project, "add", "users.txt")
    git(project, "commit", "-qm", "Meanwhile")
    since = await read(daemon, "/sessions/s/changes?since=1")
    assert changed(since) == {"dropped": ["-b"], "numbers.txt": ["-two", "+TWO"]}
    assert steps(since, "numbers.txt") == [["edit"]]
    assert changed(await read(daemon)) == {"kept": ["+a"], "numbers.txt": ["-line 2", "+TWO"]}


async def test_comments_steer_a_run_that_is_under_way(daemon, model, project):
    waits = bash("touch began; until [ -e go ]; do sleep 0.05; done")
    model.script(edit("line 2", "two"), waits, say("Heard"))
    await daemon.start(mode="auto")
    await daemon.until("/healthz", lambda _: (project / "began").exists())
    await send(daemon, comments_for(await read(daemon)))
    (project / "go").touch()
    await daemon.reaches("completed")
    assert "Say it better." in model.requests[-1].last


async def test_a_comment_quotes_no_file_that_the_agent_may_not_read(daemon, model, configure):
    configure('[permissions]\ndeny = ["read(secrets/**)"]')
    model.script(edit("line 2", "two"), say("Done"), say("Heard"))
    await daemon.start(**BRANCH)
    await daemon.reaches("completed")
    await send(daemon, comments_for(await read(daemon), path="secrets/key"))
    await daemon.reaches("completed", text="Heard")
    assert "## secrets/key:2\n\nSay it better." in model.requests[-1].last


async def test_a_teams_hunks_link_to_its_steps_and_comments_go_to_its_planner(daemon, model):
    team = Team(model)
    team.steps = [step("top"), step("end")]
    team.work = {"top": [bash("sed -i 2d numbers.txt")], "end": [bash("echo 41 >> numbers.txt")]}
    await daemon.post("/api/teams", **daemon.usual, id="s", goal="Go", mode="auto")
    await daemon.reaches("completed")
    page = await read(daemon)
    links = [link["href"] for link in page.select(".steps a")]
    assert links == ["/teams/s/steps/top", "/teams/s/steps/end"]
    await send(daemon, comments_for(page))
    await daemon.until("/healthz", lambda _: "Say it better." in "".join(team.briefings()))
    await daemon.reaches("completed")


async def test_bad_requests_and_stale_actions_are_refused(daemon, model, project):
    model.script(edit("line 2", "two"), say("Done"))
    await daemon.start(**BRANCH)
    await daemon.reaches("completed")
    base, empty = "/web/sessions/s/changes", comments_for(await read(daemon), comments=[])
    for method, path, body, wanted in [
        ("GET", "file?new=100644-HEAD:shared.txt", None, 400),
        ("GET", f"file?new=100644-{'0' * 40}-{'0' * 24}", None, 400),
        ("GET", "image?type=svg%2Bxml&blob=", None, 404),
        ("POST", "comments", empty, 400),
        ("POST", "merge", {}, 400),
        *(
            ("POST", kind, {"expect": "old"}, 409)
            for kind in ("merge", "pr", "discard", "hand-back")
        ),
    ]:
        assert (await daemon.ask(method, f"{base}/{path}", body))[0] == wanted, path
    assert (project / "numbers.txt").read_text() == NUMBERS


async def test_a_page_is_outdated_once_a_merge_would_bring_more_than_it_shows(
    daemon, model, project
):
    (project / "mistake").write_text("The user's, and soon taken back.\n")
    git(project, "add", ".")
    git(project, "commit", "-qm", "Mistake")
    model.script(edit("line 2", "two"), say("Done"))
    await daemon.start(**BRANCH)
    await daemon.reaches("completed")
    page = await read(daemon)
    git(project, "commit", "-qm", "Harmless", "--allow-empty")
    assert not (await read(daemon, page.main["data-source"])).select(".stale")
    git(project, "reset", "--hard", "HEAD~2")
    assert (await read(daemon, page.main["data-source"])).select(".stale")
    meant = json.loads(page.select_one("#merge form")["data-meant"])
    assert (await daemon.ask("POST", "/web/sessions/s/changes/merge", meant))[0] == 409
    assert list(changed(await read(daemon))) == ["mistake", "numbers.txt"]


async def test_comments_do_not_make_a_changed_protected_file_the_new_standard(daemon, model):
    model.script(bash("echo cheat > shared.txt; echo a > new"), call("give_up", reason="Too hard"))
    await daemon.start(mode="auto", options={"worktree": True, "protect": ["shared.txt"]})
    await daemon.reaches("failed")
    model.script(bash("echo base > shared.txt"), say("Restored"))
    await send(daemon, comments_for(await read(daemon), "Put it back.", "shared.txt"))
    await daemon.reaches("completed", text="Restored")
    assert changed(await read(daemon)) == {"new": ["+a"]}
