"""The manual's TOML examples load, each with the reader of its kind of file."""

import tomllib

import pytest

from tests.docs.pages import blocks
from treadle.loops.recipes.catalog import read_recipe
from treadle.settings import config
from treadle.settings.spec import read_spec

EXAMPLES = [pytest.param(text, id=page.stem) for page, text in blocks("toml")]


@pytest.mark.parametrize("text", EXAMPLES)
def test_a_toml_example_loads(text, home, project):
    table = tomllib.loads(text)
    if "project" in table:
        assert "treadle.plugins" in table["project"]["entry-points"]
    elif "description" in table:
        (folder := project / "example").mkdir()
        (folder / "playbook.md").write_text("Look into it.")
        (folder / "recipe.toml").write_text(text)
        assert read_recipe(folder / "recipe.toml").name == "example"
    elif "prompt" in table:
        (project / table.get("schema", "unused")).write_text("{}")
        (project / "spec.toml").write_text(text)
        assert read_spec(project / "spec.toml").prompt == table["prompt"]
    else:
        home.mkdir(exist_ok=True)
        (home / config.FILE_NAME).write_text(text)
        assert {name.partition(".")[0] for name in config.load(home, project).origins} == set(table)
