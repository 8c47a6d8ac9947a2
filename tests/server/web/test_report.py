import pytest

from tests.workspace.support import commit
from treadle.testing import bash, say

pytestmark = pytest.mark.browser


def test_the_report_has_each_runs_figures_and_leads_to_its_changes(page, agent, model, project):
    from playwright.sync_api import expect

    commit(project, {"a": "1\n"})
    model.respond(lambda request: say("Done.") if request.step else bash("seq 3 > a"))
    agent.run("Count <b>higher</b>", "--worktree", "--until", f"true {'w' * 40}", "--mode", "auto")
    agent.run("Take this back", "--session", "u")
    agent.cli("fork", "u", "--session", "f")
    agent.cli("undo", "u")
    agent.run("Go on", "--session", "f")
    page.reload()
    run = page.locator(".run", has_text="Count <b>higher</b>")
    for words in ("verified", "treadle/s · 1 file +2 -0 · $", "treadle merge s"):
        expect(run).to_contain_text(words)
    expect(page.locator(".run").first).to_contain_text("Count <b>higher</b>")
    expect(page.locator(".run .status.undone")).to_have_count(1)
    expect(page.get_by_role("link", name="fork of u")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert run.evaluate("run => run.scrollWidth <= run.clientWidth")
    run.get_by_role("link", name="Changes").click()
    page.wait_for_url("**/sessions/s/changes")
