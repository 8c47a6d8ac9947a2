"""No tap does what the user did not see, and no form loses what was typed."""

import re

import pytest

from tests.harness import until
from tests.pictures import png
from tests.server.web.user import (
    MARKUP,
    Finger,
    begin,
    button,
    enter,
    expect,
    press,
    sees,
    send,
    tap_at,
)
from tests.teams.scene import Team, git, make_repository, step
from treadle.testing import bash, call, say

pytestmark = pytest.mark.browser


def test_a_double_tap_allows_one_of_two_and_a_reason_always_denies(page, model, project):
    for name in "abc":
        model.script(bash(f"touch {name}"), say("Done."), when=f"make {name}")
        begin(page, project, f"make {name}", mode="ask")
        sees(page, f"touch {name}", ".asks")
    page.goto("/")
    page.get_by_label("Deny, and say why").last.fill("not on a Friday")
    finger = Finger(page, button(page, "Allow").first)
    finger.tap()
    expect(page.locator(".asks")).to_have_count(2)
    assert finger.is_over(button(page, "Allow").first)
    for _ in range(3):
        finger.tap(after=0.6)
    sees(page, "Only the first tap counted", "#ignored")
    finger.rest(1)
    until((project / "a").exists)
    assert len(finger.posts) == 1

    page.reload()
    button(page, "Deny").last.click()
    until(
        lambda: any("Their reason: not on a Friday" in r.messages[-1].text for r in model.requests)
    )
    expect(page.locator(".asks")).to_have_count(1)
    page.get_by_label("Deny, and say why").fill("Always")
    page.keyboard.press("Enter")
    until(lambda: any('Their reason: "Always"' in r.messages[-1].text for r in model.requests))
    assert sorted(path.name for path in project.iterdir()) == ["a"]


def test_a_button_that_slides_in_by_itself_takes_no_tap_at_first(page, model, project, agent):
    ids = []
    for name in "ab":
        model.script(bash(f"touch {name}"), say("Done."), when=f"make {name}")
        ids.append(begin(page, project, f"make {name}", mode="ask"))
        sees(page, f"touch {name}", ".asks")
    page.clock.install()
    page.goto("/")
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    box = button(page, "Allow").first.bounding_box()
    agent.cli("answer", ids[0], "deny")
    until(lambda: page.clock.run_for(100) or page.locator(".asks").count() == 1)
    assert button(page, "Allow").bounding_box() == box
    posts = []
    page.on("request", lambda sent: sent.method == "POST" and posts.append(sent.url))
    tap_at(page, box["x"] + 9, box["y"] + 9)
    sees(page, "This has just changed", "#ignored")
    page.clock.run_for(2000)
    assert posts == []
    tap_at(page, box["x"] + 9, box["y"] + 9)
    until((project / "b").exists)


def test_a_double_tap_dismisses_one_finding_and_offline_work_says_so(page, model, project, agent):
    found = [call("report", key=key, text=f"found {key}", evidence="seen") for key in "ab"]
    firing = [found[0] + found[1], say("Looked.")]
    model.respond(lambda asked: firing[asked.step] if "report" in asked.tools else say("On it."))
    agent.cli("loop", "add", "nightly", "--every", "1d", "--offline", "look")
    agent.cli("loop", "run", "nightly")
    sees(page, "2 waiting")
    sees(page, "will be offline", "article")
    finger = Finger(page, button(page, "Dismiss").first)
    finger.tap()
    sees(page, "1 waiting")
    assert finger.is_over(button(page, "Dismiss"))
    finger.tap(after=0.3)
    finger.rest(1)
    button(page, "Work on it").click()
    sees(page, "offline", ".pinned")
    assert [url.rpartition("/")[2] for url in finger.posts] == ["dismiss", "claim"]


def test_stop_twice_only_stops_and_undo_asks_and_takes_back_one_run(page, model, project):
    make_repository(project)
    model.script(
        *(call("write", path="whole", content="1"), say("Done.")),
        *(call("write", path="half", content="2"), bash("echo began; sleep 600")),
    )
    begin(page, project, "first", mode="auto", check="Work in a worktree")
    sees(page, "unchecked", ".pinned")
    send(page, "second")
    sees(page, "began", ".output")
    address, finger = page.url, Finger(page, button(page, "Stop"))
    finger.tap()
    expect(button(page, "Undo")).to_be_visible()
    finger.tap(after=0.6)
    finger.rest(1)
    sees(page, "stopped", ".pinned")
    assert (len(finger.posts), page.url) == (1, address)

    finger = Finger(page, button(page, "Undo"))
    finger.tap()
    sees(page, re.compile("Undo the run “second”.*half", re.DOTALL), "#notices")
    finger.tap(after=0.3)
    finger.rest(1)
    assert len(finger.posts) == 1 and "undid" not in page.locator("#log").inner_text()
    button(page, "Yes").dblclick()
    sees(page, "undone", ".pinned")
    assert page.locator("#log").inner_text().count("undid 1 run") == 1
    branch = f"treadle/{address.rpartition('/')[2]}"
    assert git(project, "ls-tree", "--name-only", branch).split() == ["shared.txt", "whole"]


def test_a_new_task_keeps_its_fields_through_a_reload_a_switch_and_an_error(page, model, project):
    make_repository(project)
    Team(model).steps = [step("one")]
    typed = {"What should be done?": MARKUP, "Folder": str(project), "Check": "test -e one.txt"}
    typed |= {"Model": model.name, "Cost cap": "lots"}
    page.goto("/new")
    for label, text in typed.items():
        page.get_by_label(label).fill(text)
    page.reload()
    page.get_by_label("Images").set_input_files(
        {"name": "shot.png", "mimeType": "image/png", "buffer": png(8, 8)}
    )
    press(page, "A team", "link")
    sees(page, "Ask me to approve the plan")
    press(page, "Start")
    sees(page, "“Cost cap” cannot be 'lots'", "#toast")
    for label, text in typed.items():
        expect(page.get_by_label(label)).to_have_value(text)
    page.get_by_label("Cost cap").fill("$2,50")
    press(page, "Start")
    page.wait_for_url("**/teams/*")
    sees(page, "The report.")
    assert any(message.images for message in model.requests[0].messages)
    page.goto(page.url.replace("teams", "sessions"))
    sees(page, "verified", ".pinned")
    page.goto("/new")
    expect(page.get_by_label("What should be done?")).to_have_value("")


def test_a_command_shows_its_output_and_stops_and_a_message_outlasts_a_reload(page, model, project):
    model.script(say("Ready."))
    begin(page, project, "wait", mode="auto")
    sees(page, "completed", ".pinned")
    send(page, "!echo $((6*7)); sleep 600; touch late")
    sees(page, "42", "#notices")
    page.get_by_label("Message").fill(MARKUP)
    page.reload()
    expect(page.get_by_label("Message")).to_have_value(MARKUP)
    sees(page, "42", "#notices")
    button(page, "Stop").click()
    sees(page, "stopped", "#notices .status")
    sees(page, "The user ran this command", "#log")
    assert not (project / "late").exists()
    send(page, "!echo $((7*8))")
    sees(page, "56", "#notices")
    page.reload()
    expect(page.get_by_label("Message")).to_have_value("")


def test_a_message_entered_behind_a_slow_one_follows_it_once(page, model, project):
    model.respond(lambda asked: say("Noted."))
    begin(page, project, "hello", mode="auto")
    held = []
    page.route("**/say", lambda route: held.append(route), times=1)
    for text in ("first", "first", "second", "second"):
        enter(page, text)
    until(lambda: page.wait_for_timeout(20) or held)
    held[0].continue_()
    sees(page, "second", "#log")
    expect(page.get_by_label("Message")).to_have_value("")
    assert re.findall("first|second", page.locator("#log").inner_text()) == ["first", "second"]


def test_a_draft_shows_what_was_changed_elsewhere_meanwhile(page, agent):
    agent.cli("loop", "add", "nightly", "--every", "1d", "the first prompt")
    page.goto("/loops/nightly")
    page.locator("details:has(#loop) > summary").click()
    page.get_by_label("Prompt").fill("my draft")
    agent.cli("loop", "edit", "nightly", "the newer prompt")
    page.reload()
    expect(page.get_by_label("Prompt")).to_have_value("my draft")
    expect(page.locator("#loop .changed")).to_be_visible()
    sees(page, "the newer prompt", "#loop .changed")


def test_a_used_link_and_then_a_good_one_sign_in(browser, page, agent):
    used, good = (agent.cli("web", "--no-open").out.strip() for _ in range(2))
    page.goto(used)
    sees(page, "All clear")
    with browser.new_context(viewport=page.viewport_size) as context:
        tab = context.new_page()
        tab.goto(used)
        sees(tab, "has been used", "#toast")
        tab.goto(good)
        sees(tab, "All clear")
    assert page.goto("/no/such/page").status == 404
    press(page, "Go to the inbox", "link")
    sees(page, "All clear")
