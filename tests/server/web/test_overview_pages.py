"""Spend and settings in Chromium, and a pass over the pages by keyboard in dark mode."""

import re
import sqlite3
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import pytest

from tests.server.web.pages import fill, tap
from tests.server.web.user import expect, sees
from tests.teams.scene import Team, make_repository, step
from treadle.testing import call, say

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("config")]

AUDIT = Path(__file__).with_name("audit.js").read_text()


def test_yesterdays_spend_by_model_against_its_cap(page, agent, model, home, config):
    config("[budget]\ndaily_cost = 5")
    model.respond(lambda asked: say("Done."))
    agent.cli("run", "The dear one", "--session", "dear")
    agent.cli("loop", "add", "free", "Look.", "--every", "1d", "-m", "openai-chat/unpriced")
    agent.cli("loop", "run", "free")
    yesterday = (date.today() - timedelta(1)).isoformat()
    with closing(sqlite3.connect(home / "store.db")) as store, store:
        store.execute("UPDATE spend SET day = ?, cost_usd = 4 * (cost_usd > 0)", [yesterday])
    agent.cli("run", "The cheap one")
    page.goto("/spend")
    sees(page, "today of the daily cap of $5.00", "#cap")
    page.get_by_role("link", name=yesterday).click()
    sees(page, re.compile(r"\$4.00\+ of the daily cap of \$5.00.*80%", re.DOTALL), "#cap")
    expect(page.get_by_role("link", name="Yesterday")).to_have_attribute("aria-current", "true")
    sees(page, re.compile(rf"{model.name}\s*\$4.00.*unpriced\s*cost unknown", re.S), "#by-model")
    sees(page, re.compile(r"free\s*cost unknown"), "#by-loop")
    expect(page.locator("#costly")).not_to_contain_text("The cheap one")
    page.locator("#costly a").first.press("Enter")
    page.wait_for_url("**/sessions/dear")
    told = agent.cli("stats", "--day", "yesterday", "--by", "loop", "--json").json
    assert [(each["name"], each["cost_usd"]) for each in told["by_loop"]] == [("free", None)]
    page.goto("/spend")
    page.get_by_label("Day", exact=True).fill("2020-02-29")
    tap(page, "Show")
    sees(page, "Saturday 29 February 2020")
    sees(page, "Nothing spent")


def test_a_typo_in_the_config_leaves_devices_and_projects(page, browser, agent, project, config):
    make_repository(project)
    config("[budget]\ndaily_cots = 1")
    page.goto("/settings")
    sees(page, "Did you mean daily_cost", "#config-error")
    tap(page, "Pair a device")
    sees(page, "/pair#", "#link")
    assert page.get_by_alt_text("QR code").evaluate("it => it.decode().then(() => it.naturalWidth)")
    with browser.new_context() as other:
        phone = other.new_page()
        phone.goto(page.locator("#link").inner_text())
        phone.get_by_label("Name this device").fill("Pocket")
        phone.keyboard.press("Enter")
        page.locator(".row", has_text="Pocket").get_by_role("button").press("Enter")
        expect(phone.locator("main")).to_contain_text("not signed in")

    fill(page, {"Repository": project.parent, "Name": "Shop"})
    tap(page, "Register")
    sees(page, "is in no git repository", "#toast")
    fill(page, {"Repository": project})
    tap(page, "Register")
    sees(page, str(project), "[data-live=projects]")
    assert agent.cli("project", "list", "--json").json == [{"name": "shop", "path": str(project)}]
    page.once("dialog", lambda dialog: dialog.accept())
    tap(page, "Remove")
    sees(page, "projects that you register", "[data-live=projects]")


def test_every_control_is_reached_by_keyboard_and_all_text_reads_in_the_dark(
    page, agent, model, project
):
    make_repository(project)
    team = Team(model)
    team.steps = [step("a", check="echo fine"), step("b", "a")]
    team.work["b"] = [call("give_up", reason="No idea.")]
    agent.cli("team", "run", "Build the shop", "--session", "s")
    agent.cli("loop", "add", "tests", "Look.", "--cron", "0 9 * * *", "--until", "true")
    page.emulate_media(color_scheme="dark")
    loops = ("/loops", "/loops/tests", "/recipes/autoresearch")
    teams = ("/teams", "/teams/s", "/teams/s/steps/a", "/teams/s/steps/b")
    for path in (*loops, *teams, "/spend", "/spend?day=today", "/settings"):
        page.goto(path)
        page.evaluate("""addEventListener("focusin", ({ target }) => {
          target.reached = true;
          if (target.matches("details:not([open]) > summary")) target.click();
        })""")
        page.locator("main").focus()
        for _ in range(200):
            page.keyboard.press("Tab")
            if not page.evaluate("Boolean(document.activeElement.closest('main'))"):
                break
        assert page.evaluate(AUDIT) == [], path
