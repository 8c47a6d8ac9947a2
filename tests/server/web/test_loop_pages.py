"""Loops and recipes in Chromium, on a desktop and on a phone."""

import re

import pytest

from tests.server.web.pages import fill, tap, unfold
from tests.server.web.user import expect, sees
from tests.teams.scene import git, make_repository
from treadle.jobs.sandbox.detection import Missing, detect
from treadle.testing import call, say

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("config")]


def stored(agent, name):
    return agent.cli("loop", "show", name, "--json").json["loop"]


def with_origin(folder):
    if isinstance(found := detect(), Missing):
        pytest.skip(str(found))
    folder.mkdir(exist_ok=True)
    make_repository(folder)
    git(folder, "remote", "add", "origin", str(folder))
    return folder


def test_a_loop_from_paris_keeps_its_zone_and_a_stale_page_overwrites_nothing(
    page, agent, model, project
):
    zone = {"timezoneId": "Europe/Paris"}
    page.context.new_cdp_session(page).send("Emulation.setTimezoneOverride", zone)
    page.goto("/loops")
    unfold(page, "Write a loop")
    expect(page.get_by_label("Time zone")).to_have_value("Europe/Paris")
    usual = {"Name": "tests", "Prompt": "Look.", "Folder": project, "Schedule": "30 9 * * 1-5"}
    fill(page, usual | {"Model": model.name, "Daily cap, in dollars": "lots", "Pre-check": "true"})
    tap(page, "Add")
    sees(page, "“Daily cap, in dollars” cannot be 'lots'", "#toast")
    fill(page, {"Daily cap, in dollars": "2.5"})
    tap(page, "Add")
    sees(page, re.compile(r"(Mon|Tue|Wed|Thu|Fri) \d+ \w+ 20\d\d, 09:30 Europe/Paris"), "#upcoming")
    loop = stored(agent, "tests")
    assert (loop["trigger"]["tz"], loop["daily_cost"], loop["when"]) == (
        "Europe/Paris",
        2.5,
        "true",
    )
    assert loop["options"]["model"] == model.name

    unfold(page, "Edit")
    agent.cli("loop", "edit", "tests", "The newer prompt.")
    fill(page, {"Schedule": "0 7 * * *"})
    with page.expect_navigation():
        tap(page, "Save")
    sees(page, "07:00 Europe/Paris", "#upcoming")
    assert stored(agent, "tests")["prompt"] == "The newer prompt."

    unfold(page, "Edit")
    agent.cli("loop", "edit", "tests", "The newest prompt.")
    fill(page, {"Prompt": "Mine."})
    tap(page, "Save")
    sees(page, "was changed elsewhere", "#toast")
    page.reload()
    sees(page, "It is now:\nThe newest prompt.", ".changed")
    expect(page.get_by_role("textbox", name="Prompt")).to_have_value("Mine.")
    assert stored(agent, "tests")["prompt"] == "The newest prompt."


def test_a_webhook_shows_its_secret_once(page, agent, project):
    page.goto("/loops")
    unfold(page, "Write a loop")
    fill(page, {"Name": "hook", "Prompt": "Look.", "Folder": project})
    page.get_by_label("Fires").select_option("On a webhook")
    expect(page.get_by_role("textbox", name="Schedule")).to_be_hidden()
    tap(page, "Add")
    sees(page, re.compile("[0-9a-f]{48}"), "#secret")
    secret = page.locator("#secret").inner_text()
    tap(page, "Open the loop", "link")
    sees(page, "POST /hooks/hook")
    assert secret not in page.content()
    unfold(page, "Edit")
    fill(page, {"Prompt": "Look again."})
    tap(page, "Save")
    sees(page, "Look again.", ".terms")
    assert agent.cli("loop", "edit", "hook", "--json").json["trigger"]["secret"] == secret


def test_a_recipe_is_added_at_the_level_that_its_form_says(page, agent, project):
    with_origin(project)
    page.goto("/loops")
    tap(page, "daily-digest", "link")
    fill(page, {"Folder": project})
    page.get_by_label("Level").select_option("act")
    tap(page, "Preview")
    sees(page, "Add this loop, at the level act", "#preview")
    page.get_by_label("Level").select_option("report")
    expect(page.get_by_role("button", name="at the level act")).to_have_count(0)
    tap(page, "Add this loop, at the level report")
    sees(page, "report, from the recipe daily-digest", "dl.card")
    assert stored(agent, "daily-digest")["options"]["mode"] == "read-only"
    sees(page, "no writing, no network", "dl.card")
    page.goto("/loops")
    sees(page, "level report")
    agent.cli("loop", "edit", "daily-digest", "--online")
    page.goto("/loops/daily-digest")
    sees(page, "may do more than that level allows", "dl.card")


def test_deps_sweeper_warns_first_and_goes_into_two_projects(page, agent, project, tmp_path):
    for folder, name in ((project, "deps-sweeper"), (tmp_path / "My Shop", "deps-sweeper-my-shop")):
        (with_origin(folder) / "Cargo.lock").touch()
        page.goto("/recipes/deps-sweeper")
        fill(page, {"Folder": folder})
        tap(page, "Preview")
        sees(page, re.compile("with the network and no sandbox.*cargo update"), "#preview dd")
        tap(page, "Add this loop, at the level propose")
        page.wait_for_url(f"**/loops/{name}")
        assert stored(agent, name)["cwd"] == str(folder)


def test_a_loop_with_a_removed_ones_name_starts_clean(page, agent, model, project):
    model.respond(
        lambda asked: say("Fresh.") if "anew" in asked.text else call("ask", question="?")
    )
    agent.cli("loop", "add", "watch", "Look.", "--every", "1d")
    page.goto("/loops/watch")
    tap(page, "Run now")
    sees(page, "waiting", "[data-live=past]")
    page.once("dialog", lambda dialog: dialog.accept())
    tap(page, "Remove")
    sees(page, "No loops yet")
    unfold(page, "Write a loop")
    fill(page, {"Name": "watch", "Prompt": "Look anew.", "Folder": project, "Schedule": "1d"})
    tap(page, "Add")
    sees(page, "It has not fired yet.")
    tap(page, "Run now")
    sees(page, "Fresh.", "[data-live=past]")
    expect(page.locator("[data-live=past] .row")).to_have_count(1)
