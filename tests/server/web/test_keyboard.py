"""The main pages by keyboard alone, and their contrast in both colour schemes."""

import pytest

from tests.server.web.user import expect, sees
from tests.teams.scene import make_repository
from treadle.testing import call, say

pytestmark = pytest.mark.browser

FOCUSED = """() => {
  const it = document.activeElement;
  const name = it.ariaLabel ?? it.labels?.[0]?.textContent ?? it.textContent;
  const box = it.getClientRects()[0];
  const top = box && document.elementFromPoint(box.x + box.width / 2, box.y + 6);
  const isMarked = getComputedStyle(it).outlineStyle !== "none" || Boolean(it.closest(".composer"));
  return {name: name.trim(), isControl: it !== document.body, isSeen: isMarked && it.contains(top)};
}"""
# Lists the texts whose contrast with all that is behind them is under the 4.5 that WCAG asks for.
FAINT = """() => {
  const paint = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const luminance = (colours) => {
    for (const colour of colours) { paint.fillStyle = colour; paint.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((value) => value / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (it) =>
    (it ? [...behind(it.parentElement), getComputedStyle(it).backgroundColor] : []);
  return [...document.body.querySelectorAll("*")].filter((it) => {
    const hasText = [...it.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
    if (!hasText || !it.checkVisibility()) return false;
    const ratio = luminance(behind(it)) / luminance([getComputedStyle(it).color]);
    return Math.max(ratio, 1 / ratio) < 4.5;
  }).map((it) => it.outerHTML.slice(0, 80));
}"""


def choose(page, name, then="Enter"):
    """Tabs to a control. Each one on the way has a name, and shows that it has the focus."""
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(FAINT) == []
    for _ in range(60):
        page.keyboard.press("Tab")
        expect(page.locator(":focus[data-settling]")).to_have_count(0)
        focused = page.evaluate(FOCUSED)
        assert not focused["isControl"] or (focused["name"] and focused["isSeen"]), focused
        if focused["isControl"] and name in focused["name"]:
            return then and page.keyboard.press(then)
    pytest.fail(f"Tab does not reach {name}")


def test_a_run_is_started_approved_found_undone_and_deleted_by_keyboard(page, model, project):
    make_repository(project)
    edit = call("edit", path="shared.txt", edits=[{"old_text": "base", "new_text": "new"}])
    model.script(edit, say("It is **done**."))
    choose(page, "New session")
    sees(page, "What should be done?")
    for name, text in {"What should": "Tidy up", "Folder": str(project), "Mode": "ask"}.items():
        choose(page, name, then=None)
        if name == "Mode":
            # "Model" comes first.
            choose(page, name, then=None)
        page.keyboard.type(text)
    choose(page, "Start")
    sees(page, "+new", ".asks")
    choose(page, "Inbox")
    sees(page, "1 waiting")
    choose(page, "Allow")
    sees(page, "It is")
    choose(page, "Sessions")
    sees(page, "Running", ".top ~ .statuses")
    choose(page, "Tidy up")
    sees(page, "unchecked", ".pinned")
    choose(page, "Undo")
    expect(page.locator(".notice")).to_be_focused()
    choose(page, "Yes")
    sees(page, "undone", ".pinned")
    assert (project / "shared.txt").read_text() == "base\n"
    choose(page, "Delete")
    sees(page, "for good?", "#notices")
    choose(page, "Yes")
    sees(page, "No sessions yet")
