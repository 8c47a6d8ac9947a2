"""A task's page and a step's in Chromium, on a desktop and on a phone."""

import re

import pytest

from tests.harness import until
from tests.server.web.pages import fill, tap, unfold
from tests.server.web.user import expect, sees
from tests.teams.scene import Team, files, make_repository, step
from treadle.testing import bash, call, fail, say

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("config")]


@pytest.fixture
def team(model, project):
    make_repository(project)
    return Team(model)


def begin(page, agent, *flags):
    started = agent.cli("team", "run", "Build the shop", "--session", "s", "--detach", *flags)
    assert started.code == 0, started.err
    page.goto("/teams/s")


def test_a_step_shows_each_attempts_verdict_and_all_of_its_diff(page, agent, team):
    team.steps = [step("cart", check="head -1 n")]
    team.work["cart"] = [
        bash("echo first > n"),
        bash("(echo second; seq -f 'line %030g' 2000) > n"),
    ]
    team.review = lambda asked: call(
        "verdict",
        passed="+second" in asked.text,
        findings="Good." if "+second" in asked.text else "No `total`.",
    )
    begin(page, agent, "--until", "test -f n")
    sees(page, "The work is verified", ".work")
    expect(page.get_by_role("button", name="Merge")).to_have_count(0)
    expect(page.locator(".work a")).to_have_attribute("href", "/sessions/s/changes")
    page.locator(".graph a").click()
    sees(page, re.compile(r"passed.*head -1 n\sfirst.*rejected.*No total", re.DOTALL), ".attempt")
    expect(page.locator(".attempt").last).to_contain_text(
        re.compile(r"head -1 n\ssecond.*passed.*Good.*merged", re.DOTALL)
    )
    expect(page.locator(".file ins").last).to_have_text(f"line {2000:030}")


def test_a_failed_step_is_retried_another_skipped_and_the_room_posted_to(
    page, agent, team, project
):
    team.steps = [step("a", review=False), step("b", "a", review=False)]
    team.work["a"] = [call("give_up", reason="No idea."), bash("touch a.txt")]
    begin(page, agent)
    sees(page, "these steps failed", ".reason")
    unfold(page, "Post to the room")
    fill(page, {"Your post": "Use tabs."})
    tap(page, "Post")
    sees(page, re.compile("You.*everyone.*Use tabs.", re.DOTALL), "article")
    expect(page.get_by_label("Your post")).to_have_value("")
    page.goto("/teams/s/steps/a")
    sees(page, "Its worker gave up: No idea.", ".attempt")
    team.work["b"] = [call("give_up", reason="Nor I.")]
    fill(page, {"Advice for the worker": "Try touch."})
    tap(page, "Retry")
    sees(page, "done", ".facts")
    assert "The user says: Try touch." in team.requests("a")[-1].text
    page.goto("/teams/s/steps/b")
    sees(page, "failed", ".facts")
    assert "Use tabs." in team.requests("b")[-1].text
    page.once("dialog", lambda dialog: dialog.accept())
    tap(page, "Skip")
    sees(page, "skipped", ".facts")
    page.goto("/teams/s")
    sees(page, "completed", ".facts")
    assert "a.txt" in files(project)


def test_a_task_says_why_it_failed_or_is_held_up_and_resumes(page, agent, team, config):
    team.steps = [step("a", review=False), step("ship", "a", gate=True)]
    team.work["a"] = [fail(402, "Your balance is empty.")]
    begin(page, agent)
    sees(page, "Your balance is empty.", ".reason")
    sees(page, "halted", ".graph")
    assert re.search("halted.*balance.*treadle resume s", agent.cli("team", "show", "s").out, re.S)
    team.work["a"] = [fail(503, "Overloaded.")]
    tap(page, "Resume")
    sees(page, re.compile("waiting for the provider.*Overloaded"), ".reason")
    sees(page, "awaiting provider", ".graph")
    sees(page, "awaiting provider", ".facts")
    shown = agent.cli("team", "show", "s").out
    assert "waiting for the provider" in shown and "halted" not in shown
    team.work["a"] = [bash("touch a.txt")]
    sees(page, "Gate ship")

    config("[budget]\ndaily_cots = 1")
    tap(page, "Allow")
    sees(page, "daily_cots", ".reason")
    assert "daily_cots" in agent.cli("team", "show", "s").out
    tap(page, "Resume")
    sees(page, "Did you mean daily_cost", "#toast")
    config()
    sees(page, "The report.")


def test_a_wide_plan_stays_where_it_was_scrolled(page, agent, team):
    team.steps = [step("s0", gate=True), *(step(f"s{n + 1}", f"s{n}", gate=True) for n in range(7))]
    begin(page, agent)
    sees(page, "Gate s0")
    page.locator(".graph").evaluate("plan => plan.scrollLeft = 400")
    agent.cli("answer", "s", "allow")
    expect(page.locator(".graph a.done")).to_have_count(1)
    sees(page, "Gate s1")
    assert page.locator(".graph").evaluate("plan => plan.scrollLeft") == 400


def test_a_paused_task_goes_back_to_the_queue_and_the_managers_reply_is_in_view(
    page, agent, team, model, config
):
    config("[queue]\ntasks = 1")
    team.steps = [step("ship", gate=True)]
    create = call("task_create", project="project", goal="Add a file")
    model.script(create + create + create + create + create, say("All are queued."), when="Manage")
    model.respond(lambda asked: say("Noted."), when="Manage")
    agent.cli("project", "add")
    agent.cli("manager", "Manage this")
    page.goto("/sessions/manager")
    sees(page, "All are queued.")
    reply = page.get_by_text("All are queued.")
    expect(reply).to_be_in_viewport(ratio=1)
    assert reply.bounding_box()["y"] >= page.locator(".pinned").bounding_box()["height"]

    first, second, *_ = (each["id"] for each in agent.cli("tasks", "--json").json)
    page.goto(f"/teams/{second}")
    tap(page, "Pause")
    sees(page, "paused", ".facts")
    for path in (f"/teams/{second}", "/teams", "/sessions", "/sessions/manager", "/"):
        page.goto(path)
        expect(page.locator(".status", has_text=re.compile("paused", re.I))).to_have_count(1)
        expect(page.locator(".status", has_text=re.compile("limit", re.I))).to_have_count(0)
    page.goto(f"/teams/{second}")
    tap(page, "Resume")
    sees(page, "queued", ".facts")
    assert [each["detached"] for each in agent.cli("tasks", "--json").json][:2] == [True, False]
    agent.cli("stop", first)
    sees(page, "Gate ship")
    until(lambda: len(team.requests("planner")) == 2)
