import asyncio
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.loops.recipes.conftest import git
from treadle.cli.recipes import recipe
from treadle.core.errors import UsageError
from treadle.loops import queries
from treadle.loops.recipes import catalog, operations
from treadle.testing import say

TOML = 'description = "Mine"\nlevel = "report"\nevery = "1h"\nfetch = \'sh "$RECIPE/find"\'\n'


@pytest.fixture
def mine(tmp_path):
    (folder := tmp_path / "mine").mkdir()
    (folder / "recipe.toml").write_text(TOML + '[settings]\nword = "one"\n')
    (folder / "playbook.md").write_text("Look.\n")
    (folder / "find").write_text("echo Found $RECIPE_WORD")
    return folder


def test_eight_are_shipped(home):
    found, problems = catalog.list_recipes(home)
    assert (len(found), problems) == (8, [])


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("level", "levle", "Did you mean level"),
        ("report", "root", "level cannot be"),
        ("every", 'cron = "* * * * *"\nevery', "either `every` or `cron`"),
        ("1h", "hourly", "not a duration"),
        ("fetch", 'source = "issues"\nfetch', "either `source` or `fetch`"),
        ("fetch", 'playbooks = ["../other.md"]\nfetch', "no playbook"),
        ("fetch", 'options.input = "~/.netrc"\nfetch', "cannot have `input`"),
        ("fetch", 'options.base_url = "http://a.invalid"\nfetch', "cannot have `base_url`"),
    ],
)
def test_a_faulty_recipe_names_its_fault(mine, old, new, complaint):
    (path := mine / "recipe.toml").write_text(TOML.replace(old, new))
    with pytest.raises(UsageError, match=complaint):
        catalog.read_recipe(path)


def test_a_recipe_reads_the_same_as_windows_saves_it(mine):
    clean = catalog.read_recipe(path := mine / "recipe.toml")
    path.write_text(path.read_text().replace("level", "Level"), "utf-8-sig", newline="\r\n")
    assert catalog.read_recipe(path) == clean


def test_installing_from_git_and_removing(mine, home):
    git(mine, "init")
    git(mine, "add", ".")
    git(mine, "commit", "-m", "Begin")
    assert catalog.install(home, mine.as_uri()).playbook == "Look."
    with pytest.raises(UsageError, match="already installed"):
        catalog.install(home, str(mine))
    (mine / "link").symlink_to(mine / "find")
    folder = Path(catalog.install(home, str(mine), replace=True).folder)
    assert sorted(each.name for each in folder.iterdir()) == ["find", "playbook.md", "recipe.toml"]
    (mine / "playbook.md").unlink()
    (mine / "playbook.md").symlink_to(mine / "find")
    with pytest.raises(UsageError, match="is a link"):
        catalog.install(home, str(mine), replace=True)
    assert catalog.recipe_named(home, "mine").playbook == "Look."
    catalog.remove(home, "MINE")
    assert "mine" not in catalog.list_recipes(home).items


def test_an_edited_copy_hides_the_shipped_recipe_until_it_is_removed(home):
    assert CliRunner().invoke(recipe, ["edit", "pr-watch"]).exit_code == 0
    (home / "recipes/pr-watch/playbook.md").write_text("My way.")
    assert CliRunner().invoke(recipe, ["show", "pr-watch"]).output.endswith("My way.\n")
    catalog.remove(home, "pr-watch")
    assert catalog.recipe_named(home, "pr-watch").shipped
    with pytest.raises(UsageError, match="comes with Treadle"):
        catalog.remove(home, "pr-watch")


@pytest.mark.slow
async def test_a_recipe_s_own_command_finds_its_work(cook, fire, mine, home, model):
    catalog.install(home, str(mine))
    await cook("mine")
    model.script(say("seen"))
    assert [(await fire()).outcome for _ in range(2)] == ["completed", "quiet"]
    await cook("mine", settings={"Word": "two"}, replace=True)
    assert (await fire()).outcome == "completed"
    assert "Found two" in model.requests[1].messages[-1].text


async def test_nothing_is_added_without_a_yes_to_what_was_shown(forge, runtime, model, project):
    flags = ["-C", str(project), "--model", model.name, "--base-url", model.url]
    done = await asyncio.to_thread(CliRunner().invoke, recipe, ["add", "pr-watch", *flags])
    assert "--yes" in str(done.exception)
    assert all(part in done.output for part in ("level     report", "every 1h", "recipes fetch"))
    options = {"model": model.name, "base_url": model.url}
    request = operations.RecipeRequest(recipe="pr-watch", cwd=str(project), options=options)
    shown = await operations.preview(runtime, request)
    (catalog.editable(runtime.home, "pr-watch") / "playbook.md").write_text("Other.")
    with pytest.raises(UsageError, match="no longer what was previewed"):
        await operations.add(runtime, request, shown.digest)
    assert await queries.listed(runtime) == []


async def test_a_yes_holds_however_long_the_preview_was_read(
    forge, runtime, model, project, monkeypatch
):
    options = {"model": model.name, "base_url": model.url}
    request = operations.RecipeRequest(recipe="pr-watch", cwd=str(project), options=options)
    shown, later = await operations.preview(runtime, request), time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await operations.add(runtime, request, shown.digest)).name == "pr-watch"


async def test_settings_are_checked_before_the_night(cook):
    with pytest.raises(UsageError, match="needs the setting measure"):
        await cook("autoresearch")
    with pytest.raises(UsageError, match="lower or higher"):
        await cook("autoresearch", settings={"measure": "x", "better": "less"})
    with pytest.raises(UsageError, match="Did you mean label"):
        await cook("issue-loop", settings={"labl": "x"})
