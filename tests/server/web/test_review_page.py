"""The review page in Chromium: on a light desktop and on a dark phone."""

import re
import shutil

import pytest

from tests.harness import until
from tests.pictures import png
from tests.pull_requests.github import GitHub
from tests.server.web.conftest import SCREENS
from tests.server.web.user import has_touch, send
from tests.teams.scene import git, make_repository
from treadle.testing import bash, call, say

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.browser

PAGE = "/sessions/s/changes"
MARKUP = '"><img src=x id=injected>'
SOURCE = "".join(f"value_{number} = {number}\n" for number in range(1, 101))
CHECK = "echo looking; grep -q good answer.txt"


@pytest.fixture(autouse=True)
def repository(project):
    (project / "values.py").write_text(SOURCE)
    make_repository(project)


@pytest.fixture
def work(agent, model):
    """Has the session `s` run one command, in its worktree and in the default mode."""

    def work(command, *flags):
        model.script(bash(command), say("Change the files"))
        assert agent.run("go", "--mode", "auto", "--worktree", *flags).status == "completed"

    return work


def sees(page, text, within="#state"):
    expect(page.locator(within).first).to_contain_text(text)
    assert page.locator("#injected").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def decide(page, opener, label):
    button(page.locator("#state"), opener).press("Enter")
    button(page.locator("dialog[open]"), label).press("Enter")


def file(page, path):
    return page.locator(f'.file[data-path="{path}"]')


def test_all_of_a_long_diff_behind_a_lock_file_can_be_read(page, work, project, served):
    (project / "logo.png").write_bytes(png(3, 2))
    git(project, "add", ".")
    git(project, "commit", "-qm", "Logo")
    work(
        "seq -f 'package %g' 3000 > a.lock; seq 6000 > huge;"
        " seq -f 'a line of the long patch, number %g' 2100 > long;"
        f" git mv logo.png icon.png; cp icon.png copy.png; echo '{MARKUP}' > '<b>';"
        r" printf 'ok\342\200\256no\r\n' > sly.js; sed -i 's/= 50/= 5000/' values.py"
    )
    page.goto(PAGE)
    assert "package 3000" in page.request.get(served.url + PAGE).text()
    expect(page.get_by_text("package 3000")).to_be_hidden()
    file(page, "a.lock").get_by_text("lock file").click()
    button(file(page, "huge"), "Load the diff").click()
    for path, last in [("a.lock", "package 3000"), ("long", "number 2100"), ("huge", "6000")]:
        row = file(page, path).locator("ins").last
        row.evaluate("row => row.scrollIntoView()")
        expect(row).to_be_visible()
        sees(page, last, f'[data-path="{path}"] .rows:last-child ins:last-child')
    sees(page, MARKUP, '[data-path="<b>"] ins')
    sees(page, "reorder text", '[data-path="sly.js"]')
    expect(page.locator("[data-code='U+202E'], [data-code=CR]")).to_have_count(2)
    page.locator(".images img").scroll_into_view_if_needed()
    expect(page.locator(".images img")).to_have_js_property("naturalWidth", 3)

    page.keyboard.press("t")
    page.keyboard.type("VALU\n")
    values = file(page, "values.py")
    expect(values.locator("ins .n.w")).to_have_text("5000")
    button(values, "More lines above").click()
    button(values, "26 lines").click()
    button(values, "47 lines").click()
    new = SOURCE.replace("= 50", "= 5000").splitlines()
    expect(values.locator("[data-new]")).to_have_text(new)
    numbers = values.locator("[data-new]").evaluate_all("all => all.map(it => +it.dataset.new)")
    assert numbers == list(range(1, 101))


def test_a_fork_shows_what_its_merge_brings_and_then_stays_merged(page, work, agent, project):
    work("for n in $(seq 15); do echo $n > file$n; done")
    assert agent.cli("fork", "s", "--session", "f").code == 0
    page.goto("/sessions/f/changes")
    shown = page.locator(".file").evaluate_all("all => all.map(it => it.dataset.path)")
    expect(page.locator(".steps a")).to_have_count(15)
    button(page, "Merge").click()
    sees(page, re.compile("Merge into main.*15 files", re.DOTALL), "#merge")
    assert not (project / "file1").exists()
    page.get_by_label("Squash").check()
    page.get_by_label("Commit message").fill("Add fifteen files")
    button(page, "Merge into main").click()
    sees(page, "Merged into main", "#state h2")
    assert git(project, "log", "-1", "--format=%s") == "Add fifteen files"
    assert sorted(shown) == git(project, "diff", "--name-only", "HEAD^", "HEAD").split()
    for _ in range(2):
        sees(page, "Merged into main", "#state h2")
        expect(page.locator(".file")).to_have_count(15)
        expect(page.locator("#state button, #bar .stale")).to_have_count(0)
        page.reload()


def test_a_correction_is_unchecked_and_refused_until_it_is_mended(page, work, model, project):
    work("echo good > answer.txt", "--until", CHECK)
    page.goto(PAGE)
    sees(page, "Verified", "#state h2")
    page.locator("#state summary").click()
    expect(page.locator("#state pre")).to_have_text("looking")

    button(page, "Merge").click()
    work("echo bad > answer.txt")
    sees(page, "Reload it first", "#merge")
    expect(button(page, "Merge into main")).to_have_count(0)
    button(page, "Cancel").click()
    sees(page, "The work has changed", "#bar")
    sees(page, "good", ".file ins")
    page.get_by_role("link", name="Reload").click()
    sees(page, "bad", ".file ins")
    sees(page, re.compile("Unchecked.*passed, on an earlier version", re.DOTALL))

    decide(page, "Merge", "Merge into main")
    sees(page, re.compile("Not merged.*looking", re.DOTALL), ".refusal")
    assert "--force" not in page.locator("#state").inner_text()
    assert not (project / "answer.txt").exists()
    model.script(bash("echo good again > answer.txt"), say("Mend the answer"))
    button(page, "Hand back to the agent").press("Enter")
    sees(page, "The work has changed", "#bar")
    page.reload()
    sees(page, "Verified", "#state h2")
    decide(page, "Discard", "Discard the work")
    sees(page, "Discarded", "#state h2")
    page.reload()
    sees(page, "Discarded", "#state h2")
    assert not (project / "answer.txt").exists()


def test_a_conflict_is_handed_back_with_no_merge_tried(page, work, model, project):
    work("sed -i 's/= 50$/= 0/' values.py")
    (project / "values.py").write_text(SOURCE.replace("= 50\n", "= -1\n"))
    git(project, "commit", "-qam", "Lower it")
    page.goto("/sessions/s")
    send(page, "/diff")
    page.get_by_role("link", name="Review all the changes").click()
    sees(page, "Conflicts with main in values.py")
    if has_touch(page):
        for is_open in (True, False):
            button(page, "Files").tap()
            expect(page.locator("#tree")).to_be_visible(visible=is_open)
    model.script(bash("sed -i '/^<<<</d; /^====/,/^>>>>/d' values.py"), say("Keep zero"))
    button(page, "Hand back to the agent").click()
    sees(page, "The work has changed", "#bar")
    assert "These files conflict: values.py" in model.requests[-1].text
    page.reload()
    expect(page.locator("del, ins")).to_have_text(["value_50 = -1", "value_50 = 0"])
    expect(button(page, "Hand back to the agent")).to_have_count(0)


def test_a_failed_run_is_handed_back_with_no_merge_tried(page, agent, model):
    model.script(bash("echo bad > answer.txt"), call("give_up", reason="I cannot"))
    agent.run("go", "--mode", "auto", "--worktree", "--until", CHECK)
    page.goto(PAGE)
    sees(page, re.compile("Failed.*is refused unless you force it", re.DOTALL))
    model.script(bash("echo good > answer.txt"), say("Mend the answer"))
    button(page, "Hand back to the agent").click()
    sees(page, "Verified", "#state h2")


def test_a_slow_merge_shows_its_progress_and_can_be_forced_if_refused(page, work, project, home):
    # It passes in the worktree. With the user's newer commit, it waits and then fails.
    check = "[ ! -e users ] || { touch waits; while [ -e waits ]; do sleep 0.1; done; false; }"
    work("echo new > new", "--until", check)
    (project / "users").write_text("theirs\n")
    git(project, "add", ".")
    git(project, "commit", "-qm", "Meanwhile")
    page.goto(PAGE)
    decide(page, "Merge", "Merge into main")
    sees(page, "Merging into main", ".progress")
    page.reload()
    sees(page, re.compile("Merging into main.*users", re.DOTALL), ".progress")
    expect(page.locator("#state button")).to_have_count(0)
    until(lambda: list(home.glob("worktrees/**/waits")))[0].unlink()
    sees(page, "Not merged", ".refusal")
    button(page, "Merge").press("Enter")
    page.locator("#merge").get_by_label("Force it").check()
    button(page, "Merge into main").press("Enter")
    sees(page, "Merged into main", "#state h2")
    assert (project / "new").exists()


@pytest.mark.parametrize("page", list(SCREENS)[-1:], indirect=True)
def test_a_merge_that_a_kill_cut_off_says_so(page, work, project, home, served):
    check = "[ ! -e users ] || { touch waits; while [ -e waits ]; do sleep 0.1; done; }"
    work("echo new > new", "--until", check)
    (project / "users").write_text("theirs\n")
    git(project, "add", ".")
    git(project, "commit", "-qm", "Meanwhile")
    page.goto(PAGE)
    decide(page, "Merge", "Merge into main")
    waits = until(lambda: list(home.glob("worktrees/**/waits")))[0]
    served.kill()
    served.up()
    sees(page, re.compile("merge was cut off.*changed nothing", re.DOTALL), "#state")
    assert not (project / "new").exists()
    waits.unlink()
    decide(page, "Merge", "Merge into main")
    sees(page, "Merged into main", "#state h2")
    expect(page.locator(".cut-off")).to_have_count(0)


@pytest.mark.skipif(not shutil.which("gh"), reason="needs gh")
def test_a_pull_request_names_where_it_goes_and_stays_on_the_page(page, work, project, tmp_path):
    work("echo good > answer.txt", "--until", CHECK)
    page.goto(PAGE)
    button(page, "Pull request").press("Enter")
    sees(page, "has no remote", "#pr")
    page.keyboard.press("Escape")
    with GitHub(tmp_path / "github") as github:
        github.host("me/project", project)
        git(project, "push", "origin", "main:trunk")
        git(project, "config", "branch.main.merge", "refs/heads/trunk")
        button(page, "Pull request").press("Enter")
        sees(page, re.compile("into trunk of .*me/project"), "#pr")
        page.get_by_label("As a draft").check()
        page.get_by_label("Follow it").check()
        button(page, "Push and open").press("Enter")
        sees(page, "follows it")
        page.reload()
        [pull] = github.pulls
        assert (pull["baseRefName"], pull["draft"], github.faults) == ("trunk", True, [])
        expect(page.locator("#state a")).to_have_attribute("href", pull["url"])


def test_a_review_by_keyboard_survives_a_reload_and_is_sent_once(page, work, model, agent):
    work("sed -i 's/= 20$/= 2/; s/= 80$/= 8/' values.py; echo good > answer.txt", "--until", CHECK)
    page.goto(PAGE)
    for key in ("n", "v", "]", "]", "Shift+J", "c"):
        page.keyboard.press(key)
    page.keyboard.type(f"Keep 80. {MARKUP}")
    page.keyboard.press("Control+Enter")
    page.keyboard.press("e")
    expect(page.locator('[data-new="100"]')).to_have_count(1)
    page.locator('del[data-old="20"]').click(position={"x": 10, "y": 8})
    page.keyboard.type("Half typed")
    page.reload()
    sees(page, "1 of 2 viewed", "#viewed")
    expect(page.locator('[data-new="80"] + .comment textarea')).to_have_value(f"Keep 80. {MARKUP}")

    # The first answer is lost on its way back, and the page is reloaded.
    model.script(bash("sed -i 's/80 = 8$/80 = 80/' values.py"), say("Keep 80"))
    answered = []
    page.route("**/comments", lambda route: answered.append(route.fetch()), times=1)
    page.keyboard.press("r")
    expect(page.locator("#drafts li")).to_have_count(2)
    page.get_by_label("Anything else").fill("Nearly.")
    page.keyboard.press("Control+Enter")
    until(lambda: page.wait_for_timeout(20) or answered)
    page.reload()
    expect(page.locator(".comment.sent")).to_have_count(2)
    expect(page.locator("#drafted")).to_be_hidden()
    sees(page, "Verified", "#state h2")
    [told] = [it["text"] for it in agent.log() if "Nearly." in it.get("text", "")]
    assert (
        f"## values.py:80\n\n```diff\n-value_80 = 80\n+value_80 = 8\n```\n\nKeep 80. {MARKUP}"
        in told
    )
    assert "values.py:20 (numbered as before your change)" in told

    page.get_by_role("link", name="Since").press("Enter")
    expect(page.locator("del, ins")).to_have_text(["value_80 = 8", "value_80 = 80"])
    sees(page, f"Keep 80. {MARKUP}", "del + .comment")
    page.keyboard.press("]")
    page.keyboard.press("s")
    page.wait_for_url(re.compile("#event-"))
    expect(page.locator(".call", has_text="80 = 80").first).to_be_in_viewport()
