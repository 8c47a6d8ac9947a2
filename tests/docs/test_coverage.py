"""What the code offers is in the manual."""

import re

import msgspec.inspect
import pytest

from tests.docs.pages import CHECKOUT, DOCS, PAGES
from treadle.settings.config import ConfigFile

SOURCES = sorted((CHECKOUT / "src").rglob("*.py"))
# The manual has no place for what passes only between Treadle's own processes.
PRIVATE_VARIABLES = {"TREADLE_WEBHOOK"}


def in_sources(pattern):
    """Importing every feature to ask it would take seconds."""
    return {name for file in SOURCES for name in re.findall(pattern, file.read_text(), re.M)}


def missing(names, *pages):
    """Those that stand in no code span or block of these pages."""
    span = re.compile(r"(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)", re.DOTALL)
    code = " ".join(found[2] for page in pages for found in span.finditer(page.read_text()))
    assert names
    return sorted(set(names) - set(re.findall(r"\w+", code)))


def keys(kind):
    for field in getattr(kind, "fields", ()):
        yield field.encode_name
        yield from keys(field.type)
    for name in ("type", "item_type", "value_type"):
        if hasattr(kind, name):
            yield from keys(getattr(kind, name))
    for member in getattr(kind, "types", ()):
        yield from keys(member)


def test_the_configuration_page_has_every_option_and_table():
    assert missing(ConfigFile.__optional_keys__, DOCS / "configuration.md") == []


def test_every_key_of_every_table_is_on_some_page():
    assert missing(set(keys(msgspec.inspect.type_info(ConfigFile))), *PAGES) == []


@pytest.mark.parametrize(
    ("pattern", "page"),
    [
        (r'^    name = "(\w+)"\n    description\b', "tools.md"),
        (r'"(TREADLE_[A-Z_]+)"', "configuration.md"),
        (r'Route\(\s*"[A-Z]+",\s*"[^"]*/(\w+)"', "library.md"),
    ],
    ids=["tools", "variables", "routes"],
)
def test_a_reference_page_is_complete(pattern, page):
    assert missing(in_sources(pattern) - PRIVATE_VARIABLES, DOCS / page) == []
