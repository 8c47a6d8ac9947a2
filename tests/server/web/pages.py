"""What the tests of the pages of loops, spend, teams and settings share."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def config(served, home):
    """The daemon's config, in the default mode. It returns a way to add to that."""
    path = home / "config.toml"
    usual = path.read_text().replace('mode = "full"\n', "")
    path.write_text(usual)
    return lambda more="": path.write_text(f"{usual}\n{more}\n")


def tap(page, name, role="button"):
    """Presses a control as a person does, who does not tap twice within a second."""
    expect(page.locator("#shield")).to_have_count(0)
    page.get_by_role(role, name=name, exact=role == "button").first.click()


def unfold(page, heading):
    page.locator("summary", has_text=heading).first.press("Enter")


def fill(page, fields):
    for label, text in fields.items():
        page.get_by_role("textbox", name=label, exact=True).or_(
            page.get_by_role("combobox", name=label, exact=True)
        ).first.fill(str(text))


def sees(page, text, within="main"):
    expect(page.locator(within).first).to_contain_text(text)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
