"""What the tests of the pages of loops, spend, teams and settings share."""

from tests.server.web.user import expect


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
