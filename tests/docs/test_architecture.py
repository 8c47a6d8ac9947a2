"""docs/architecture.md is true: its paths exist, its layers are lint's, and its feature works."""

import re
import sys
import tomllib

import treadle
from tests.docs.pages import CHECKOUT, DOCS, blocks
from treadle.app import registry
from treadle.core import keys
from treadle.runtime.feature_hooks import FeatureHooks
from treadle.store import log
from treadle.testing import call, say

PAGE = DOCS / "architecture.md"
SOURCE = CHECKOUT / "src/treadle"


def first_column(heading):
    table = PAGE.read_text().partition(heading)[2].partition("|---")[2].partition("\n\n")[0]
    return [re.findall(r"`(\w+)`", row.split("|")[1]) for row in table.splitlines()[1:]]


def test_each_file_that_it_names_exists():
    named = set(re.findall(r"`([\w/]+\.py)`", PAGE.read_text()))
    missing = {
        name for name in named if not ((SOURCE / name).exists() or (CHECKOUT / name).exists())
    }
    assert missing == {"bookmarks/__init__.py", "bookmarks/feature.py"}


def test_its_layers_are_those_that_lint_checks():
    contracts = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["importlinter"]
    (layers,) = (each["layers"] for each in contracts["contracts"] if "layers" in each)
    rows = [set(row) for row in reversed(first_column("## Where things are"))]
    assert rows == [set(layer.split(" | ")) for layer in layers]


def test_it_lists_each_method_of_a_feature():
    methods = {name for name, each in vars(FeatureHooks).items() if callable(each)}
    assert {name for row in first_column("## Features") for name in row} == methods


async def test_its_feature_is_one_package_and_one_row(run, runner, model, tmp_path, monkeypatch):
    package, feature, row = (code for page, code in blocks("python") if page == PAGE)
    (folder := tmp_path / "source/bookmarks").mkdir(parents=True)
    (folder / "__init__.py").write_text(package)
    (folder / "feature.py").write_text(feature)
    monkeypatch.setattr(treadle, "__path__", [*treadle.__path__, str(folder.parent)])
    exec(row, table := {"Row": registry.Row})
    monkeypatch.setattr(registry, "FEATURES", (*registry.FEATURES, *table["FEATURES"]))
    marks = call("bookmark", path="a.py") + call("bookmark", path="b.py")
    model.script(marks, say("Done."))

    async def bookmarks(id):
        return (await runner._runtime.db.read(log.load, id)).notes.get("bookmarks")

    try:
        assert (await run(mode="auto", tools=["bookmark"])).status == "completed"
        await runner.session("s").fork(id="copy")
        await runner.session("s").undo()
        assert (await bookmarks("copy"), await bookmarks("s")) == (["a.py", "b.py"], None)
    finally:
        keys.NOTES.pop("bookmarks", None)
        for name in ("treadle.bookmarks", "treadle.bookmarks.feature"):
            sys.modules.pop(name, None)
