"""Each flow in Chromium, by keyboard: on a light desktop and on a dark phone."""

import re

import pytest

from tests.server.web.user import MARKUP, begin, expect, press, sees, send
from tests.teams.scene import Team, make_repository, step
from treadle.testing import bash, call, say

pytestmark = pytest.mark.browser


def test_approve_a_diff_then_undo_merge_fork_and_search(page, model, project, agent):
    make_repository(project)
    model.script(
        say(MARKUP) + call("write", path="new.txt", content=f"{MARKUP}\n"),
        call("ask", question=MARKUP, options=[MARKUP, "no"]),
        say(f"Written. ![x](http://127.0.0.1:1/x) {MARKUP}"),
    )
    sees(page, "All clear")
    begin(page, project, f"needle {MARKUP}", mode="ask", check="Work in a worktree")
    session = page.url
    press(page, "Inbox", "link")
    sees(page, f"+{MARKUP}", ".diff")
    press(page, "Allow")
    press(page, MARKUP)
    sees(page, "Written.")
    assert model.last_tool_result.endswith(MARKUP)

    page.goto(session)
    sees(page, re.compile(r"asked: .*answered: allow.*@@", re.DOTALL), ".call")
    send(page, "/diff")
    sees(page, f"+{MARKUP}", "#notices")
    press(page, "Undo")
    press(page, "Yes")
    sees(page, "undid 1 run: “needle", "#log")
    expect(page.get_by_label("Message")).to_have_value(f"needle {MARKUP}")
    send(page, "/undo redo")
    sees(page, "Redone", "#notices")
    agent.cli("merge", session.rpartition("/")[2])
    sees(page, "merged into main", ".pinned")
    assert (project / "new.txt").read_text() == f"{MARKUP}\n"
    send(page, "/nonsense")
    sees(page, "there is no command /nonsense", "#toast")
    press(page, "Fork")
    sees(page, "forked from")

    page.goto("/sessions")
    page.get_by_role("searchbox").fill(f"NEEDLE {MARKUP}")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("q="))
    expect(page.locator(".row")).to_have_count(2)
    sees(page, MARKUP)
    press(page, "Spend", "link")
    sees(page, "By model")


def test_a_second_tap_while_the_page_loads_starts_nothing(page, model, project):
    model.script(say("Done."))
    posts = []
    page.on("request", lambda sent: sent.method == "POST" and posts.append(sent.url))
    page.goto("/new")
    page.get_by_label("What should be done?").fill("once")
    page.get_by_label("Folder").fill(str(project))
    # A browser stays where it is on a 204, as it does while a slow page loads.
    page.route(re.compile("/sessions/"), lambda route: route.fulfill(status=204), times=1)
    with page.expect_response(lambda got: got.status == 204):
        press(page, "Start")
    page.keyboard.press("Enter")
    page.goto("/sessions")
    expect(page.locator(".row")).to_have_count(1)
    assert len(posts) == 1


def test_a_restart_and_a_lost_reply_leave_no_gap_and_no_repeat(page, served, model, project):
    wait = "echo began; until [ -e go ]; do sleep 0.05; done; echo ended"
    model.script(say("First.") + bash(wait), say("Second.") + bash("sleep 600"))
    begin(page, project, "build")
    sees(page, "First.")
    expect(page.locator(".call")).to_have_count(1)
    served.kill()
    expect(page.locator("#offline")).to_be_visible()
    served.up()

    def lose_the_reply(route):
        route.fetch()
        route.abort()

    page.route("**/say", lose_the_reply, times=1)
    send(page, "steer once")
    expect(page.get_by_label("Message")).to_have_value("")
    (project / "go").touch()
    sees(page, "Second.")
    press(page, "Stop")
    sees(page, "stopped", "#log .status")
    streamed = page.locator("#log").inner_text().split()
    assert [streamed.count(word) for word in ("First.", "steer", "Second.")] == [1, 1, 1]
    page.reload()
    assert page.locator("#log").inner_text().split() == streamed


def test_a_long_history_loads_in_pages_and_a_command_confirms(page, model, project):
    (project / "a").write_text("a")
    reads = [say(f"step-{n}.") + call("read", path="a", limit=n + 1) for n in range(110)]
    model.script(*reads, call("write", path="b", content="agent"), say("Finished."))
    begin(page, project, "read")
    sees(page, "completed", ".pinned")
    page.reload()
    assert "step-0." not in page.locator("#log").text_content()
    press(page, "Load earlier", "link")
    sees(page, "step-0.")
    numbers = re.findall(r"step-(\d+)", page.locator("#log").text_content())
    assert numbers == [str(n) for n in range(110)]

    (project / "b").write_text("mine")
    send(page, "/undo")
    sees(page, "Leave those as they are", "#notices")
    press(page, "Yes")
    sees(page, "Kept as you edited them", "#notices")
    assert (project / "b").read_text() == "mine"


def test_a_loop_is_written_run_edited_and_its_findings_settled(page, model, project):
    make_repository(project)
    found = [call("report", key=key, text=f"{key} {MARKUP}", evidence=MARKUP) for key in "ab"]
    firing = [found[0] + found[1] + call("note", text=MARKUP), say("Looked.")]
    model.respond(lambda asked: firing[asked.step] if "report" in asked.tools else say("On it."))
    page.goto("/loops")
    page.locator("summary", has_text="Write a loop").press("Enter")
    for label, text in {"Name": "nightly", "Schedule": "1d", "Folder": project}.items():
        page.get_by_label(label, exact=True).fill(str(text))
    page.get_by_role("textbox", name="Prompt").fill(f"</textarea>{MARKUP}")
    press(page, "Add")
    sees(page, "Next firings")
    press(page, "Run now")
    sees(page, "Looked.")
    sees(page, MARKUP, "#notes")
    press(page, "Pause")
    sees(page, "paused")
    page.locator("summary", has_text="Edit").press("Enter")
    page.get_by_role("textbox", name="Schedule").fill("0 7 * * 1-5")
    press(page, "Save")
    sees(page, "cron 0 7 * * 1-5")

    page.goto("/")
    press(page, "Dismiss")
    sees(page, "1 waiting")
    press(page, "Work on it")
    sees(page, "On it.")


def test_a_teams_plan_is_approved_and_a_step_shows_its_diff(page, model, project):
    make_repository(project)
    Team(model).steps = [step("one", check="true"), step("two", "one", task=f"<do two>{MARKUP}")]
    begin(page, project, MARKUP, "team", check="approve the plan")
    press(page, "Allow")
    sees(page, "The report.")
    expect(page.locator(".graph a.done")).to_have_count(2)
    page.locator(".graph a").first.press("Enter")
    sees(page, "one", ".file ins")
    assert "two.txt" not in page.locator(".files").text_content()
    page.go_back()
    page.locator(".graph a").last.press("Enter")
    sees(page, "two", ".file ins")
    assert "one.txt" not in page.locator(".files").text_content()
    press(page, "Reviewer", "link")
    sees(page, "verdict", "#log")


def test_the_manager_starts_a_task_whose_room_and_planner_are_in_view(page, model, project, agent):
    make_repository(project)
    team = Team(model)
    team.steps = [step("one"), step("ship", "one", gate=True)]
    team.work["one"] = [call("room", action="post", text=MARKUP) + bash("touch one")]
    team.orders["brief"] = say("I will be brief.")
    creating = call("task_create", project="project", goal="Add a file")
    model.script(creating, *map(say, ["Queued.", "It is done.", "You are welcome."]), when="Manage")
    page.goto("/teams")
    press(page, "Talk to the manager", "link")
    sees(page, "none yet")
    agent.cli("project", "add", str(project))
    page.get_by_label("What should be done?").fill("Manage this")
    page.get_by_label("Folder").fill(str(project))
    press(page, "Start")
    sees(page, "Queued.")
    sees(page, "waiting", ".tasks")
    press(page, "Add a file", "link")
    sees(page, MARKUP)
    send(page, "Keep it brief")
    sees(page, "Keep it brief", ".user")
    sees(page, "I will be brief.")
    assert page.evaluate("innerHeight + scrollY >= document.body.scrollHeight - 1")
    press(page, "Allow")
    sees(page, "The report.")

    press(page, "Teams", "link")
    press(page, "Talk to the manager", "link")
    sees(page, "It is done.")
    sees(page, "completed", ".tasks")
    send(page, "Thanks")
    sees(page, "You are welcome.")


def test_a_phone_pairs_by_a_tap_and_is_revoked(page, browser, agent):
    link = agent.cli("pair", "--json").json["url"]
    with browser.new_context() as preview, browser.new_context() as other:
        preview.new_page().goto(link)
        phone = other.new_page()
        phone.goto(link)
        phone.get_by_label("Name this device").fill(MARKUP)
        press(phone, "Sign in")
        sees(phone, "All clear")
        page.goto("/settings")
        sees(page, "max_steps")
        page.locator(".row", has_text=MARKUP).get_by_role("button").press("Enter")
        sees(phone, "not signed in")
    press(page, "Run the doctor", "link")
    sees(page, "python")
