"""What a person does on the page, and what they see there."""

import re

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = '"><img src=//127.0.0.1:1/x id=injected>'


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=role == "button").first.press("Enter")


def sees(page, text, within="main"):
    expect(page.locator(within).first).to_contain_text(text)
    assert page.locator("#injected").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def has_touch(page):
    return page.evaluate("navigator.maxTouchPoints > 0")


def tap_at(page, x, y):
    (page.touchscreen.tap if has_touch(page) else page.mouse.click)(x, y)


def enter(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Control+Enter" if has_touch(page) else "Enter")


def send(page, text):
    expect(page.locator(".composer")).not_to_have_attribute("aria-busy", "true")
    enter(page, text)


def begin(page, project, text, kind="chat", mode="", check=None):
    page.goto(f"/new?kind={kind}")
    page.get_by_label("What should be done?").fill(text)
    page.get_by_label("Folder").fill(str(project))
    page.locator("[name=mode]").select_option(mode)
    if check:
        page.get_by_label(check).press("Space")
    press(page, "Start")
    page.wait_for_url(re.compile("/(sessions|teams)/"))
    return page.url.rpartition("/")[2]


class Finger:
    """Taps one spot, whatever is there. The page's clock moves only when this says so."""

    def __init__(self, page, control):
        self._page, self._now = page, page.evaluate("Date.now()") / 1000
        self.posts = []
        page.on("request", lambda sent: sent.method == "POST" and self.posts.append(sent.url))
        # Playwright scrolls the page about while it waits for a button to take a pointer.
        expect(page.locator("[data-settling]")).to_have_count(0)
        control.hover()
        box = control.bounding_box()
        self._spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def tap(self, after=0.0):
        self.rest(after)
        expect(self._page.locator("[data-settling]")).to_have_count(0)
        tap_at(self._page, *self._spot)

    def rest(self, seconds):
        self._now += seconds
        self._page.clock.set_fixed_time(self._now)

    def is_over(self, control):
        box, (x, y) = control.bounding_box(), self._spot
        return 0 < x - box["x"] < box["width"] and 0 < y - box["y"] < box["height"]
